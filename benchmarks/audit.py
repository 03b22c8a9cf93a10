"""Comparing what a cluster stored and published with what `replay` gives for the same messages."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from random import Random

import msgspec
import orjson

from benchmarks.cluster import Cluster
from benchmarks.faulty_worker import POISON, faulty
from wardwatch.stream.core.alerts import ACTIVE
from wardwatch.stream.core.chart import Chart
from wardwatch.stream.core.merges import charts_of, group_by_patient
from wardwatch.stream.formats.files import read_events
from wardwatch.stream.live.topics import COMPACTED_OUTPUTS, REVISION_HEADER
from wardwatch.stream.replay import replay
from wardwatch.stream.scoring import load_models
from wardwatch.training.simulator.hospital import simulate

MARKER = "ZQXMARK"
TOLERANCE = 1e-4


def tiny_models(folder: Path) -> tuple[Path, Path]:
    """Real networks, trained in seconds."""
    from wardwatch.deploy.demo_models import train_demo_models
    from wardwatch.training.risk.recipes import FRESH_BASE, Recipe

    recipe = Recipe(FRESH_BASE, max_tokens=192, epochs=1, learning_rate=1e-3, validation_share=0.3, alert_budget=0.35)
    train_demo_models(folder / "risk", folder / "diagnoses", 200, recipe)
    return folder / "risk", folder / "diagnoses"


def live_feed(patients: int, seed: int) -> list[bytes]:
    """A hospital caught mid-stream, so that many patients are in bed now, with repeats and bad input mixed in.

    Every id and text carries a marker, which must never show in a log or a metric.
    """
    random, now = Random(seed), datetime.now(UTC)
    lives = defaultdict(list)
    for form in simulate(patients, seed):
        lives[form["patient_id"]].append(form)
    placed = []
    for forms in lives.values():
        forms = forms[: random.randint(1, len(forms))] if random.random() < 0.5 else forms
        shift, start = now - max(form["time"] for form in forms), random.random()
        for index, form in enumerate(forms):
            marked = {name: f"{form[name]} {MARKER}" for name in ("patient_id", "event_id", "text", "clinic_id")}
            if random.random() < 0.002:
                marked["text"] += f" {POISON}"
            raw = orjson.dumps(form | marked | {"time": form["time"] + shift, "received_at": None})
            placed.append((start + index / 100, raw))
            if random.random() < 0.03:
                placed.append((random.random(), raw))
            if random.random() < 0.005:
                bad = (raw[:-9], raw + b"\xff", raw.replace(b'"time":"', b'"time":"x' + MARKER.encode()))
                placed.append((random.random(), random.choice(bad)))
    return [raw for _, raw in sorted(placed)]


def audit(cluster: Cluster, feed: list[bytes], models: Sequence[Path] = (), switched: bool = False) -> Counter[str]:
    """How many things are lost or wrong, by kind. It is empty when all is well.

    With `switched`, a patient who has left hospital may have been scored by another model.
    """
    path = cluster.folder / "feed.jsonl"
    path.write_bytes(b"\n".join(feed))
    named = dict(zip(("risk_model", "diagnosis_model"), map(str, models or ()), strict=False))
    settings = msgspec.structs.replace(cluster.settings, **named)
    loaded = load_models(settings)
    if loaded.risk:
        loaded.risk.score = faulty(loaded.risk.score)
    expected = {name: msgspec.to_builtins(own) for name, own in replay([path], settings, loaded).records.items()}
    problems: Counter[str] = Counter()

    charts = cluster.charts()
    for patient, events in group_by_patient(e for e, _ in read_events([path], settings, [])).items():
        (chart,) = charts_of(events)
        problems["lost forms"] += len(set(chart.forms) - set(charts.get(patient, Chart("")).forms))
    letters = Counter(record["input"] for record in cluster.latest("rejected", "rejection_id").values())
    problems["lost dead letters"] += (Counter(record["input"] for record in expected["rejected"]) - letters).total()

    cases = {case["case_id"]: case for case in expected["cases"]}
    _compare("cases", cases, cluster.compacted("cases"), problems, ("revision", "stale"))
    predictions = {record["patient_id"]: record for record in expected["diagnoses"]}
    _compare("predictions", predictions, cluster.compacted("diagnoses"), problems, ("revision",))
    scored = {case_id for case_id, case in cases.items() if case["not_scored_reason"] is None}
    risks = {risk["case_id"]: risk for risk in expected["risk"] if risk["case_id"] in scored}
    live_risks = {case_id: risk for case_id, risk in cluster.latest("risk", "case_id").items() if case_id in scored}
    for case_id, risk in live_risks.items() if switched else ():
        case = cases[case_id]
        if (case["stale"] or not case["in_hospital"]) and risk["model_version"] != loaded.risk.version:
            risks[case_id] = risk
    _compare("scores", risks, live_risks, problems, ("revision", "scored_at", "as_of"))
    if loaded.risk:
        _check_alerts(cluster, cases, risks, loaded.risk.threshold, problems)
    _check_revisions(cluster, problems)
    return +problems


def _compare(kind: str, expected: dict, found: dict, problems: Counter[str], ignored: tuple[str, ...]) -> None:
    problems[f"lost {kind}"] += len(expected.keys() - found.keys())
    for key, record in found.items():
        problems[f"wrong {kind}"] += key not in expected or not all(
            _same(value, expected[key][name]) for name, value in record.items() if name not in ignored
        )


def _same(ours: object, theirs: object) -> bool:
    if isinstance(ours, float):
        return abs(ours - theirs) <= TOLERANCE
    if ours and isinstance(ours, list) and isinstance(ours[0], dict):  # predictions, where near ties may swap
        known = {p["category"]: p for p in theirs}
        return all(
            _same(p["probability"], q["probability"]) and p["new"] == known.get(p["category"], p)["new"]
            and _same(p["probability"], known.get(p["category"], theirs[-1])["probability"])
            for p, q in zip(ours, theirs, strict=True)
        )  # fmt: skip
    return ours == theirs


def _check_alerts(cluster: Cluster, cases: dict, risks: dict, threshold: float, problems: Counter[str]) -> None:
    """A busy worker may skip scores that `replay` gives, so alerts are held to what the final state demands."""
    alerts = cluster.latest("alerts", "alert_id").values()
    active = Counter(alert["patient_id"] for alert in alerts if alert["state"] in ACTIVE)
    floor, must, may = threshold * cluster.settings.alerts.clear_ratio, set(), set()
    for case_id, case in cases.items():
        if case["in_hospital"] and not case["ventilated"]:
            risk = risks.get(case_id, {}).get("risk")
            must |= {case["patient_id"]} if risk is not None and risk > threshold + TOLERANCE else set()
            may |= {case["patient_id"]} if risk is None or risk > floor - TOLERANCE else set()
    problems["lost alerts"] += len(must - active.keys())
    problems["wrong alerts"] += (active - Counter(may)).total()
    stays = Counter((alert["patient_id"], alert["admission_event_id"]) for alert in alerts)
    problems["wrong alerts"] += stays.total() - len(stays)


def _check_revisions(cluster: Cluster, problems: Counter[str]) -> None:
    for name in (*COMPACTED_OUTPUTS, "risk", "alerts", "rejected"):
        bodies, newest, last = {}, {}, {}
        for message in cluster.messages(name):
            revision = (
                orjson.loads(message.value)["revision"]
                if message.value
                else int(dict(message.headers)[REVISION_HEADER])
            )
            problems["wrong repeats"] += bodies.setdefault((message.key, revision), message.value) != message.value
            newest[message.key], last[message.key] = max(revision, newest.get(message.key, 0)), message.value
        if name in COMPACTED_OUTPUTS:
            problems["wrong endings"] += sum(last[key] != bodies[key, revision] for key, revision in newest.items())
