"""Between the core and the models: the one place where a window becomes a score and a history a prediction."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from wardwatch.models.errors import UserError
from wardwatch.models.inputs import Encounter, Reading
from wardwatch.stream.core.alerts import AlertPolicy
from wardwatch.stream.core.chart import Chart, Score
from wardwatch.stream.core.forms import Form
from wardwatch.stream.core.records import DiagnosesRecord, NotScored, Passage, Prediction
from wardwatch.stream.core.review import Scored, Window
from wardwatch.stream.core.rules import Rules
from wardwatch.stream.core.timeline import build_runs
from wardwatch.stream.core.times import DAY
from wardwatch.stream.core.visits import History, Visit, history_of
from wardwatch.stream.logs import stack_of
from wardwatch.stream.settings import Settings

if TYPE_CHECKING:
    from wardwatch.models.gndp.model import DiagnosisModel
    from wardwatch.models.longformer.model import RiskModel

log = logging.getLogger(__name__)
Input = TypeVar("Input")
Result = TypeVar("Result")


_RISK_PROBE = Reading(("fever",), True)
_DIAGNOSIS_PROBE = [Encounter(0, ("9:486",))]


@dataclass
class Models:
    risk: RiskModel | None = None
    diagnoses: DiagnosisModel | None = None
    shadow: RiskModel | None = None


def load_models(settings: Settings) -> Models:
    return Models(**{kind: load_model(kind, folder, settings) for kind, folder in settings.model_folders.items()})


def load_model(kind: str, folder: Path, settings: Settings) -> Any:
    """Imports torch only now. The model is run once, so that a broken one fails here and not on a patient."""
    if kind == "risk":
        from wardwatch.models.longformer.model import RiskModel

        risk = RiskModel.load(folder, settings.device, settings.precision)
        risk.score([_RISK_PROBE])
        return risk
    from wardwatch.models.gndp.model import DiagnosisModel

    diagnoses = DiagnosisModel.load(folder, settings.device)
    diagnoses.predict([_DIAGNOSIS_PROBE])
    return diagnoses


def check_not_demo(version: str, demo: bool, settings: Settings) -> None:
    if demo and not settings.allow_demo_models:
        raise UserError(
            f"{version} is a demo model, trained on simulated patients. For a trial, pass --allow-demo-models"
        )


def reading_of(forms: Sequence[Form], texts: Sequence[str], admission_only: bool) -> tuple[Reading, list[Form]]:
    """What the model reads of a window's forms with text, and which forms those are."""
    kept = [index for index, form in enumerate(forms) if form.kind == "admission"] if admission_only else []
    if kept:
        forms, texts = [forms[index] for index in kept], [texts[index] for index in kept]
    return Reading(tuple(texts), at_admission=forms[-1].kind == "admission"), list(forms)


def encounters_of(visits: Sequence[Visit]) -> list[Encounter]:
    return [Encounter(visit.time / DAY, visit.codes) for visit in visits]


def score_windows(
    model: RiskModel, windows: Sequence[Window], texts: Sequence[Sequence[str | None]], policy: AlertPolicy
) -> list[Scored]:
    """A text is None when its retention has run out. A score from part of a window could look falsely low."""
    results: list[Score | NotScored] = ["text_expired"] * len(windows)
    readable = {
        index: reading_of(window.forms, [text for text in own if text is not None], model.admission_only)
        for index, (window, own) in enumerate(zip(windows, texts, strict=True))
        if None not in own
    }
    threshold = model.threshold if policy.threshold is None else policy.threshold
    explained = threshold * policy.clear_ratio  # as long as an alert can stand, its score has passages
    readings = [reading for reading, _ in readable.values()]
    risks = _each_or_none(lambda batch: model.score(batch, explained), readings, _RISK_PROBE)
    for (index, (_, forms)), risk in zip(readable.items(), risks, strict=True):
        if risk is None:
            results[index] = "model_failed"
        else:
            passages = [Passage(forms[span.text].event_id, span.start, span.end) for span in risk.passages]
            results[index] = Score(
                risk.risk, model.threshold, model.version, model.demo, risk.tokens, risk.truncated, passages
            )
    return [Scored(window, result) for window, result in zip(windows, results, strict=True)]


def whole_history(chart: Chart, rules: Rules) -> History:
    assert chart.seal is None
    return history_of(build_runs(chart.forms, rules))


def predict_diagnoses(model: DiagnosisModel, histories: dict[str, History]) -> dict[str, DiagnosesRecord | None]:
    """By patient. None for one who has died or has no codes, or whose history breaks the model."""
    records: dict[str, DiagnosesRecord | None] = dict.fromkeys(histories)
    visits = {patient: coded for patient, history in histories.items() if not history.died and (coded := history.coded)}
    inputs = [encounters_of(own) for own in visits.values()]
    for (patient, own), forecast in zip(
        visits.items(), _each_or_none(model.predict, inputs, _DIAGNOSIS_PROBE), strict=True
    ):
        if forecast is not None:
            predictions = [Prediction(*prediction) for prediction in forecast.predictions]
            records[patient] = DiagnosesRecord(
                patient, 0, len(own), own[-1].complete, model.version, model.demo, forecast.unknown_codes, predictions
            )
    return records


def _each_or_none(
    run: Callable[[Sequence[Input]], list[Result]], inputs: Sequence[Input], probe: Input
) -> list[Result | None]:
    """One input that always breaks the model must not hold up the rest.

    If the model cannot run `probe` either, it is the model that is broken. That is raised, and nobody is set aside.
    """
    try:
        return list(run(inputs)) if inputs else []
    except Exception as error:
        log.error("the model failed on a batch of %d; trying them one by one\n%s", len(inputs), stack_of(error))
    return [_alone(run, one, probe) for one in inputs]


def _alone(run: Callable[[Sequence[Input]], list[Result]], one: Input, probe: Input) -> Result | None:
    for _ in range(2):  # a fault that passed just before the probe gets a second try
        try:
            return run([one])[0]
        except Exception:
            run([probe])
    log.error("one input breaks the model, and is set aside")
    return None
