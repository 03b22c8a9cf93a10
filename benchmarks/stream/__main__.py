"""Intake against textbook Faust and Quix Streams, then latency and growth, on real Kafka and Redis.

It needs the `benchmarks` extra, and an otherwise idle machine.
"""

import argparse
import json
import tempfile
from pathlib import Path
from random import Random

import torch

from benchmarks.stream.growth import one_more_form
from benchmarks.stream.intake import hospital, run_intake
from benchmarks.stream.latency import BURST, Trial, default_sized_model
from benchmarks.timing import hardware
from wardwatch.deploy.services import Services, running_services
from wardwatch.stream.settings import Settings

PARTS = ("faust", "quix", "latency", "growth")


def compare(label: str, forms: list[bytes], peers: list[str], services: Services, folder: Path) -> dict[str, float]:
    runs = {}
    for contender in ("Wardwatch", *peers):
        runs[contender] = run_intake(contender, forms, services, folder)
        print(f"{label:9} {contender:9} {runs[contender]}", flush=True)
        if runs[contender].cases != runs["Wardwatch"].cases:
            raise SystemExit(f"{contender} ended with other cases than Wardwatch")
    print(f"{label:9} all ended with the same {len(runs['Wardwatch'].cases):,} cases")
    return {f"{peer.lower()}_ratio": runs["Wardwatch"].rate / runs[peer].rate for peer in peers}


def latency(forms: list[bytes], services: Services, folder: Path) -> dict[str, float]:
    (history := folder / "history.jsonl").write_bytes(b"\n".join(forms))
    trial = Trial(services, folder, default_sized_model(folder / "model"))
    with trial.cluster:
        rate = trial.capacity() / 2
        print(f"latency at {rate:.1f} admissions a second, half of capacity: {(alone := trial.stream(300, rate))}")
        print(f"a burst of {BURST} forms takes {(passes := trial.passes_for_bursts(20)):.1f} model passes")
        beside, pace = trial.stream_beside_backfill(150, rate, history)
        print(f"beside a back-fill of {pace:,.0f} forms a second: {beside}", flush=True)
    return {
        "overhead_p50_ms": alone.overhead_p50,
        "overhead_p99_ms": alone.rest_p99,
        "backfill_latency_ratio": beside.median / alone.median,
        "passes_saved": 1 - passes / BURST,
    }


def growth(patients: int, services: Services, folder: Path) -> dict[str, float]:
    runs = []
    for count in (patients, 10 * patients):
        runs.append(run := run_intake("Wardwatch", hospital(count, seed=21), services, folder))
        print(f"{count:,} patients: {run}  Redis {run.redis_bytes / count:,.0f} bytes a patient", flush=True)
    costs = one_more_form(services, folder)
    for name, (wait, cpu, megabytes) in costs.items():
        print(f"one more form, {name}: {wait:.1f} ms to its case record, CPU {cpu:.1f} ms, worker {megabytes:.0f} MB")
    usual, *larger = (wait for wait, *_ in costs.values())
    return {"growth_patients_ratio": runs[0].rate / runs[1].rate, "growth_forms_ratio": max(larger) / usual}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--patients", type=int, default=13_200, help="the default gives over 200,000 forms")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    forms, figures = hospital(options.patients, seed=20), {}
    print(f"{hardware(torch.device('cpu'))}; {len(forms):,} forms of {sum(map(len, forms)) // len(forms)} bytes")
    with tempfile.TemporaryDirectory() as name, running_services(Path(name) / "services", Settings()) as services:
        folder = Path(name)
        if peers := [peer for peer in ("Quix", "Faust") if peer.lower() in options.only]:
            figures |= compare("in order", forms, peers, services, folder)
        if "quix" in options.only:  # the worst case for batching: a patient's forms are hardly ever in one batch
            shuffled = Random(0).sample(forms, len(forms))
            figures["shuffled_quix_ratio"] = compare("shuffled", shuffled, ["Quix"], services, folder)["quix_ratio"]
        if "latency" in options.only:
            figures |= latency(forms, services, folder)
        if "growth" in options.only:
            figures |= growth(options.patients // 2, services, folder)
    print(json.dumps({name: round(value, 2) for name, value in figures.items()}))


if __name__ == "__main__":
    main()
