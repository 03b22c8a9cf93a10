"""An evaluation as JSON, and as one HTML page that needs nothing else."""

import json
from pathlib import Path
from typing import Any

from jinja2 import Environment


def write_report(results: dict[str, Any], folder: Path) -> str:
    """Returns a summary for the terminal."""
    (folder / "metrics.json").write_text(json.dumps(results, indent=2), "utf-8")
    environment = Environment(autoescape=True, trim_blocks=True)
    environment.filters["figure"] = _figure
    template = environment.from_string(Path(__file__).with_name("report.html").read_text("utf-8"))
    (folder / "report.html").write_text(template.render(results, zip=zip), "utf-8")
    lines = ["These patients are synthetic."] if results["synthetic"] else []
    if any(results.get(name, {}).get("demo") for name in ("risk", "diagnoses")):
        lines.append("A DEMO model was evaluated.")
    for name in ("risk", "diagnoses"):
        if results.get(name, {}).get("in_sample"):
            lines.append(f"The {name} model LEARNT FROM ALL these patients: this is its fit to them, not its accuracy.")
        if left_out := results.get(name, {}).get("left_out"):
            lines.append(f"Left out {left_out} patients whom the {name} model may have learnt from.")
    for moment, result in results.get("risk", {}).get("moments", {}).items():
        lines.append(f"Risk at {moment}: {result['cases']} cases, AUROC {_figure(result.get('auroc'))}")
        lines += [f"  {name}: AUROC {_figure(own['auroc'])}" for name, own in result.get("baselines", {}).items()]
    if "diagnoses" in results:
        result = results["diagnoses"]
        lines.append(
            f"Next diagnoses: {result['patients']} patients, accuracy@5 {_figure(result.get('accuracy', {}).get(5))}"
        )
    return "\n".join([*lines, f"Wrote report.html and metrics.json to {folder}."])


def _figure(value: object) -> str:
    if isinstance(value, list):
        return " to ".join(map(_figure, value))
    return f"{value:.3f}" if isinstance(value, float) else f"{value:,}" if isinstance(value, int) else "n/a"
