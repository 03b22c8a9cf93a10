"""The risk model on held-out cases: beside baselines, by clinic, period and disease, and as a source of alerts."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from wardwatch.models.inputs import Reading
from wardwatch.models.longformer.model import RiskModel
from wardwatch.models.longformer.passages import Span, split_passages
from wardwatch.stream.accuracy import measure
from wardwatch.stream.core.times import HOUR, to_datetime
from wardwatch.training.risk.baselines import Scorer
from wardwatch.training.risk.curves import curves_of
from wardwatch.training.risk.examples import MOMENTS, Cohort, Example
from wardwatch.training.risk.metrics import interval, risks_at, score_readings

SMALLEST_GROUP = 10
_EXPLAINED_CASES = 200
_GROUPINGS: dict[str, Callable[[Example], Sequence[str]]] = {
    "clinic": lambda example: [example.clinic_id or "unknown"],
    "period": lambda example: [f"{(day := to_datetime(example.admitted_at)).year} H{(day.month + 5) // 6}"],
    "disease": lambda example: ["COVID-19" if example.covid else "other pneumonia"],
    "tag": lambda example: example.tags,
}


def evaluate_risk(model: RiskModel, cohort: Cohort, baselines: dict[str, Scorer], threshold: float) -> dict[str, Any]:
    examples = cohort.examples
    risk_of = score_readings(model, examples)
    results: dict[str, Any] = {
        "model_version": model.version,
        "demo": model.demo,
        "rules": [
            {"rule": rule, "finding": words, "runs": runs} for (rule, words), runs in sorted(cohort.rules.items())
        ],
        "flow": dict(cohort.flow),
        "moments": {},
    }
    for moment in MOMENTS:
        scored, risks = risks_at(risk_of, examples, moment)
        readings, outcomes = [e.readings[moment] for e in scored], np.array([e.outcome for e in scored], bool)
        result = results["moments"][moment] = measure(outcomes, risks)
        if "auroc" in result:
            result["auroc_interval"] = auroc_interval(outcomes, risks)
            result["baselines"] = {name: compare(outcomes, risks, score(readings)) for name, score in baselines.items()}
            result["groups"] = {name: _by_group(scored, risks, grouping) for name, grouping in _GROUPINGS.items()}
            result["curves"] = curves_of(outcomes, risks, SMALLEST_GROUP)
    results["alerts"] = _alerts(cohort, risk_of, threshold)
    high = [reading for reading, risk in risk_of.items() if risk >= threshold]
    results["passages"] = _removal_test(model, high[:: max(1, len(high) // _EXPLAINED_CASES)])
    return results


def auroc_interval(outcomes: np.ndarray, risks: np.ndarray, less: np.ndarray | None = None) -> list[float]:
    """With `less`, of the paired difference."""

    def statistic(rows: np.ndarray) -> float:
        if outcomes[rows].all() or not outcomes[rows].any():
            return np.nan
        return roc_auc_score(outcomes[rows], risks[rows]) - (
            0 if less is None else roc_auc_score(outcomes[rows], less[rows])
        )

    return interval(statistic, len(outcomes))


def compare(outcomes: np.ndarray, risks: np.ndarray, theirs: np.ndarray) -> dict[str, Any]:
    return measure(outcomes, theirs) | {"auroc_margin_interval": auroc_interval(outcomes, risks, theirs)}


def _by_group(
    examples: list[Example], risks: np.ndarray, grouping: Callable[[Example], Sequence[str]]
) -> dict[str, Any]:
    rows = defaultdict(list)
    for row, example in enumerate(examples):
        for name in grouping(example):
            rows[name].append(row)
    outcomes = np.array([example.outcome for example in examples])
    patients = {name: {examples[row].patient_id for row in own} for name, own in rows.items()}
    hidden = hidden_groups(patients, {example.patient_id for example in examples})
    return {
        name: {"suppressed": True} if name in hidden else measure(outcomes[own], risks[own])
        for name, own in sorted(rows.items())
    }


def hidden_groups(patients: dict[str, set[str]], everyone: set[str]) -> set[str]:
    """The small ones, and then the next smallest until the total less the shown groups singles nobody out."""
    shown = sorted((name for name in patients if len(patients[name]) >= SMALLEST_GROUP), key=lambda n: len(patients[n]))
    while shown and 0 < len(everyone.difference(*(patients[name] for name in shown))) < SMALLEST_GROUP:
        shown.pop(0)
    return patients.keys() - shown


def _alerts(cohort: Cohort, risk_of: dict[Reading, float], threshold: float) -> dict[str, Any]:
    """A case that was not scored, or had no pneumonia code within its window, counts as a missed one."""
    examples = cohort.examples
    raised_at = [
        min((at for moment, at in e.alertable_at.items() if risk_of[e.readings[moment]] >= threshold), default=None)
        for e in examples
    ]
    outcomes, alerted = np.array([e.outcome for e in examples], bool), np.array([at is not None for at in raised_at])
    leads = [(e.outcome_at - at) / HOUR for e, at in zip(examples, raised_at, strict=True) if e.outcome_at and at]
    coded, late = cohort.flow["coded within 24 hours"], cohort.flow["coded later"]
    quartiles = np.quantile(leads, [0.25, 0.5, 0.75]).tolist() if len(leads) >= SMALLEST_GROUP else None
    return {
        "threshold": threshold,
        "alerts_per_100_cases": float(100 * alerted.mean()),
        "alerts_per_100_admissions_of_any_cause": float(100 * alerted.sum() / cohort.admissions),
        "precision": float(outcomes[alerted].mean()) if alerted.any() else None,
        "sensitivity_among_scored": float(alerted[outcomes].mean()) if outcomes.any() else None,
        "sensitivity_among_all_cases": int((alerted & outcomes).sum()) / cohort.outcomes if cohort.outcomes else None,
        "share_coded_within_24_hours": coded / (coded + late),
        "lead_time_hours_median": quartiles and quartiles[1],
        "lead_time_hours_quartiles": quartiles and quartiles[::2],
    }


def _removal_test(model: RiskModel, readings: list[Reading]) -> dict[str, Any]:
    """Does taking out the passages that an alert names lower the risk more than taking out as many at random?"""
    if not readings:
        return {"cases": 0}
    random, scores = np.random.default_rng(0), model.score(readings, explain_from=0)
    named, chance = [], []
    for reading, score in zip(readings, scores, strict=True):
        spans, _ = split_passages(reading.texts, model.text.encode(reading.texts))
        named.append(_without(reading, score.passages))
        chance.append(
            _without(reading, [spans[index] for index in random.permutation(len(spans))[: len(score.passages)]])
        )
    whole, less_named, less_random = (
        np.array([s.risk for s in own]) for own in (scores, model.score(named), model.score(chance))
    )
    return {
        "cases": len(readings),
        "risk_drop_without_named": float((whole - less_named).mean()),
        "risk_drop_without_random": float((whole - less_random).mean()),
        "difference_interval": interval(lambda rows: (less_random - less_named)[rows].mean(), len(readings)),
    }


def _without(reading: Reading, spans: Sequence[Span]) -> Reading:
    texts = list(reading.texts)
    for index, start, end in sorted(spans, reverse=True):
        texts[index] = texts[index][:start] + texts[index][end:]
    return reading._replace(texts=tuple(texts))
