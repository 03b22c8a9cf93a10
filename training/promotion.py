"""Whether a candidate is at least as good as the active model, on patients whom neither has seen."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from wardwatch.models.bundle import Bundle
from wardwatch.models.device import choose_device
from wardwatch.models.errors import UserError
from wardwatch.models.gndp.model import DiagnosisModel
from wardwatch.models.longformer.model import RiskModel
from wardwatch.stream.accuracy import measure
from wardwatch.stream.settings import Settings
from wardwatch.training.diagnoses.examples import read_histories
from wardwatch.training.diagnoses.train import MIN_PATIENTS, evaluate
from wardwatch.training.histories import Patients
from wardwatch.training.membership import unseen_by
from wardwatch.training.risk.examples import MOMENTS, build_cohort
from wardwatch.training.risk.train import MIN_OF_EACH_OUTCOME


class Figure(NamedTuple):
    name: str
    active: float
    candidate: float
    higher_is_better: bool = True

    @property
    def shortfall(self) -> float:
        return self.active - self.candidate if self.higher_is_better else self.candidate - self.active


@dataclass
class Comparison:
    patients: int
    left_out: int  # as one of the models may have learnt from them
    figures: list[Figure]


def compare(active: Bundle, candidate: Bundle, patients: Patients, settings: Settings) -> Comparison:
    unseen = unseen_by(active, unseen_by(candidate, patients))
    figures = _risk_figures if active.kind == "risk" else _diagnosis_figures
    try:
        found = figures((active, candidate), unseen, settings, choose_device(settings.device))
    except _TooFew as needed:
        raise UserError(
            f"a comparison needs {needed}. Of these {len(patients)} patients, {len(unseen)} are new to both models. "
            "Give later events, or train with --test-share"
        ) from None
    return Comparison(len(unseen), len(patients) - len(unseen), found)


class _TooFew(Exception):
    pass


def _risk_figures(
    bundles: tuple[Bundle, Bundle], patients: Patients, settings: Settings, device: torch.device
) -> list[Figure]:
    """Over both moments together, since both are served."""
    results = []
    for bundle in bundles:
        model = RiskModel.from_bundle(bundle, device, settings.precision)
        examples = build_cohort(patients, settings.case_rules, model.admission_only).examples
        outcomes = sum(example.outcome for example in examples)
        if min(outcomes, len(examples) - outcomes) < MIN_OF_EACH_OUTCOME:
            raise _TooFew(f"{MIN_OF_EACH_OUTCOME} held-out cases with an outcome and as many without")
        pairs = [(e.readings[moment], e.outcome) for e in examples for moment in MOMENTS if moment in e.readings]
        risks = [scored.risk for scored in model.score([reading for reading, _ in pairs])]
        results.append(measure(np.array([outcome for _, outcome in pairs]), np.array(risks)))
    old, new = results
    return [Figure("AUROC", old["auroc"], new["auroc"]), Figure("Brier score", old["brier"], new["brier"], False)]


def _diagnosis_figures(
    bundles: tuple[Bundle, Bundle], patients: Patients, settings: Settings, device: torch.device
) -> list[Figure]:
    if len({bundle.config["labels"] for bundle in bundles}) > 1:
        raise UserError("the two models predict different sets of categories, so they cannot be compared")
    histories = read_histories(patients, settings.case_rules)
    old, new = (evaluate(DiagnosisModel.from_bundle(bundle, device), histories) for bundle in bundles)
    if min(old["patients"], new["patients"]) < MIN_PATIENTS:
        raise _TooFew(f"{MIN_PATIENTS} held-out patients with two or more coded visits")
    return [Figure(f"accuracy@{k}", old["accuracy"][k], new["accuracy"][k]) for k in (5, 10)]
