"""Death in Montefiore's published split: default `train risk` from text alone, beside every baseline.

    python -m benchmarks.montefiore PATH --cache DIR

Everything is fitted and tuned on the derivation half. The cache keeps models and scores, so a run can be resumed.
"""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import QuantileTransformer

from wardwatch.models.bundle import save_bundle
from wardwatch.models.longformer.model import RiskModel
from wardwatch.stream.accuracy import measure
from wardwatch.stream.settings import Settings
from wardwatch.training.histories import patients_of
from wardwatch.training.importers import montefiore
from wardwatch.training.risk.baselines import fit_baseline
from wardwatch.training.risk.examples import Cohort, build_cohort
from wardwatch.training.risk.metrics import interval
from wardwatch.training.risk.recipes import Recipe
from wardwatch.training.risk.train import train_risk

SEEDS = (0, 1, 2)
CPU = torch.device("cpu")
# The trees also get race, which the text leaves out.
COLUMNS = [
    "Age",
    "Black",
    "White",
    "Asian",
    "Latino",
    *montefiore.HISTORY,
    *montefiore.FINDINGS,
    *montefiore.VITALS,
    *montefiore.LABS,
]


def column_models() -> dict[str, tuple[object, list[str]]]:
    grid = {"max_depth": [2, 3, 5], "learning_rate": [0.02, 0.05], "max_iter": [150, 400]}
    trees = GridSearchCV(HistGradientBoostingClassifier(random_state=0), grid, scoring="neg_log_loss", cv=3)
    steps = make_pipeline(
        SimpleImputer(strategy="median", add_indicator=True), QuantileTransformer(), LogisticRegression(max_iter=1000)
    )
    logistic = GridSearchCV(steps, {"logisticregression__C": [0.1, 1, 10]}, scoring="neg_log_loss", cv=3)
    return {
        "boosted trees on columns": (trees, COLUMNS),
        "logistic on columns": (logistic, COLUMNS),
        "severity score": (LogisticRegression(), ["Severity"]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("path", type=Path)
    parser.add_argument("--cache", type=Path, required=True)
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    settings, rows = Settings(), {row["patient_id"]: row for row in montefiore.read_rows(options.path)}
    events = patients_of(montefiore.events(options.path), settings)
    examples = build_cohort(events, settings.case_rules).examples
    training, test = ([example for example in examples if tag in example.tags] for tag in ("derivation", "validation"))
    outcomes, readings = np.array([e.outcome for e in test]), [e.readings["24h"] for e in test]

    def cached(name: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
        if not (path := options.cache / f"{name}.npy").exists():
            np.save(path, compute())
        return np.load(path)

    def served(seed: int) -> np.ndarray:
        if not (folder := options.cache / f"model-{seed}").exists():
            started = time.monotonic()
            save_bundle(train_risk(Cohort(training), Recipe(seed=seed), CPU), folder)
            print(
                f"seed {seed} trained in {time.monotonic() - started:.0f} s on {torch.get_num_threads()} threads",
                flush=True,
            )
        model = RiskModel.load(folder, "cpu")
        parts = 1 / (1 + np.exp(-model.logits([model.text.encode(reading.texts) for reading in readings]).T))
        both = [
            [risk.risk for risk in model.score([e.readings[moment] for e in test])] for moment in ("24h", "admission")
        ]
        return np.concatenate([both, parts])

    def on_columns(model, columns: list[str]) -> np.ndarray:
        x, held = (
            np.array([[rows[e.patient_id][c] for c in columns] for e in part], float) for part in (training, test)
        )
        return model.fit(x, [e.outcome for e in training]).predict_proba(held)[:, 1]

    ours = np.stack([cached(f"served-{seed}", lambda seed=seed: served(seed)) for seed in SEEDS], 1)
    risks = dict(
        zip(("Wardwatch", "Wardwatch at admission", "its Longformer alone", "its direct path alone"), ours, strict=True)
    )
    for name, (model, columns) in column_models().items():
        risks[name] = cached(name, lambda model=model, columns=columns: on_columns(model, columns))[None]
    for kind in ("tfidf", "bert", "bert-avg", "bert-rnn"):
        risks[kind] = cached(kind, lambda kind=kind: fit_baseline(kind, Cohort(training), Recipe(), CPU)(readings))[
            None
        ]
    report(outcomes, risks)


def report(outcomes: np.ndarray, risks: dict[str, np.ndarray]) -> None:
    """Each row of a model's risks is one seed, and each figure is the mean over seeds."""

    def auroc(name: str, rows: np.ndarray) -> float:
        return np.mean([roc_auc_score(outcomes[rows], seed[rows]) for seed in risks[name]])

    print("| model | AUROC | Wardwatch less this | AUPRC | Brier gain | calibration slope |\n|" + " --- |" * 6)
    means = {}
    for name, seeds in risks.items():
        results = [measure(outcomes, seed) for seed in seeds]
        mean = means[name] = {key: float(np.mean([result[key] for result in results])) for key in results[0]}
        low, high = interval(lambda rows, name=name: auroc(name, rows), len(outcomes))
        least, most = interval(lambda rows, name=name: auroc("Wardwatch", rows) - auroc(name, rows), len(outcomes))
        gap = (
            f"{means['Wardwatch']['auroc'] - mean['auroc']:+.3f} ({least:+.3f} to {most:+.3f})"
            if name != "Wardwatch"
            else ""
        )
        rest = f"{mean['auprc']:.3f} | {mean['brier_gain']:.1%} | {mean['calibration_slope']:.2f}"
        print(f"| {name} | {mean['auroc']:.3f} ({low:.3f} to {high:.3f}) | {gap} | {rest} |")
    print(json.dumps(means["Wardwatch"] | {"trees_auroc": means["boosted trees on columns"]["auroc"]}))


if __name__ == "__main__":
    main()
