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
from wardwatch.training.membership import held_out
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
        whole = build_cohort(patients, rules, model.admission_only)
        unseen = held_out(bundles["risk"], patients, {example.patient_id for example in whole.examples})
        cohort = whole if unseen is patients else build_cohort(unseen, rules, model.admission_only)
        if in_sample := not cohort.examples:
            unseen, cohort = patients, whole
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
        everyone = read_histories(patients, rules)
        unseen = held_out(bundles["diagnoses"], patients, everyone)
        if in_sample := not (histories := {name: own for name, own in everyone.items() if name in unseen}):
            unseen, histories = patients, everyone
        overlap = {"left_out": len(patients) - len(unseen), "in_sample": in_sample and bool(histories)}
        named = {"model_version": diagnoses.version, "demo": diagnoses.demo}
        results["diagnoses"] = named | overlap | evaluate(diagnoses, histories)
    return results
