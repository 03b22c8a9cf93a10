"""Measuring the given models on patients whom they have not seen."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from wardwatch.models.bundle import load_bundle
from wardwatch.models.errors import UserError
from wardwatch.stream.scoring import load_models
from wardwatch.stream.settings import Settings
from wardwatch.training.diagnoses.examples import read_histories
from wardwatch.training.diagnoses.train import evaluate
from wardwatch.training.histories import Patients
from wardwatch.training.membership import unseen_by
from wardwatch.training.risk.baselines import fit_baseline
from wardwatch.training.risk.evaluate import evaluate_risk
from wardwatch.training.risk.examples import build_cohort
from wardwatch.training.risk.recipes import Recipe


def evaluate_models(
    patients: Patients, settings: Settings, baseline_patients: Patients | None, baselines: Sequence[str]
) -> dict[str, Any]:
    models, rules = load_models(settings), settings.case_rules
    if not (models.risk or models.diagnoses):
        raise UserError("there is nothing to evaluate: give --risk-model, --diagnosis-model or both")
    results: dict[str, Any] = {"synthetic": any("synthetic" in events[0].form.tags for events in patients.values())}
    bundles = {kind: load_bundle(folder, kind) for kind, folder in settings.model_folders.items()}
    if model := models.risk:
        unseen = unseen_by(bundles["risk"], patients)
        if in_sample := not (cohort := build_cohort(unseen, rules, model.admission_only)).examples:
            unseen, cohort = patients, build_cohort(patients, rules, model.admission_only)
        if not cohort.examples:
            raise UserError(f"no case can be evaluated. Cases: {dict(cohort.flow) or 'none'}")
        scorers = {}
        if baseline_patients:
            others = {patient: events for patient, events in baseline_patients.items() if patient not in unseen}
            training = build_cohort(others, rules, model.admission_only)
            recipe = replace(Recipe(**bundles["risk"].training["recipe"]), test_share=0)
            scorers = {kind: fit_baseline(kind, training, recipe, model.device) for kind in baselines}
        threshold = model.threshold if settings.alerts.threshold is None else settings.alerts.threshold
        overlap = {"left_out": len(patients) - len(unseen), "in_sample": in_sample}
        results["risk"] = evaluate_risk(model, cohort, scorers, threshold) | overlap
    if diagnoses := models.diagnoses:
        unseen = unseen_by(bundles["diagnoses"], patients)
        if in_sample := not (histories := read_histories(unseen, rules)):
            unseen, histories = patients, read_histories(patients, rules)
        overlap = {"left_out": len(patients) - len(unseen), "in_sample": in_sample and bool(histories)}
        named = {"model_version": diagnoses.version, "demo": diagnoses.demo}
        results["diagnoses"] = named | overlap | evaluate(diagnoses, histories)
    return results
