"""Training examples: what had been received at the moment of prediction, and what came after."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from wardwatch.models.inputs import Reading
from wardwatch.stream.core.cases import Case, Step, find_case, window_of
from wardwatch.stream.core.forms import Event, Form
from wardwatch.stream.core.rules import Rules
from wardwatch.stream.core.timeline import Hospitalization
from wardwatch.stream.scoring import reading_of
from wardwatch.training.histories import Patients, runs_of


@dataclass
class Example:
    patient_id: str
    outcome: bool
    # By moment of prediction. A moment is missing when the outcome came before it, or no text had.
    readings: dict[str, Reading]
    admitted_at: int
    # By moment, when an alert could have been raised. It has none when the pneumonia code came after the window.
    alertable_at: dict[str, int]
    outcome_at: int | None
    clinic_id: str | None
    tags: tuple[str, ...]
    covid: bool

    @property
    def distinct_readings(self) -> list[Reading]:
        return list({tuple(reading.texts): reading for reading in self.readings.values()}.values())


@dataclass
class Cohort:
    examples: list[Example] = field(default_factory=list)
    flow: Counter[str] = field(default_factory=Counter)  # how many cases there were, and why each was left out
    outcomes: int = 0  # among all cases, whether or not they became examples
    admissions: int = 0  # for any cause
    patient_ids: list[str] = field(default_factory=list)  # whether or not they have a case
    rules: Counter[tuple[int, str]] = field(default_factory=Counter)  # how many runs each rule treated in each way


MOMENTS = ("admission", "24h")
_COVID = ("10:U071", "10:U072")


def build_cohort(patients: Patients, rules: Rules, admission_only: bool = False) -> Cohort:
    cohort = Cohort(patient_ids=list(patients))
    for events in patients.values():
        for run in runs_of(events, rules):
            steps: list[Step] = []
            if case := find_case(run, rules, steps):
                _add(cohort, case, events, rules, admission_only)
            cohort.admissions += len(run.hospitalizations)
            cohort.rules.update((step.rule, step.words.format("a form")) for step in steps)
    return cohort


def _add(cohort: Cohort, case: Case, events: list[Event], rules: Rules, admission_only: bool) -> None:
    outcomes = case.outcome_forms(rules)
    label = "with outcome" if outcomes else "without outcome"
    cohort.flow["cases"] += 1
    cohort.outcomes += bool(outcomes)
    evidence = {case.run.forms[position].event_id for position in case.run.stay_evidence}
    stay = next((s for s in case.hospitalizations if any(form.event_id in evidence for form in s.forms)), None)
    if rules.additions and case.status != "closed":
        cohort.flow[f"left out: still open, {label} so far"] += 1
    elif not rules.additions and not case.is_well_formed(rules, by_mention=True):
        cohort.flow[f"left out: not well formed, {label}"] += 1
    elif stay is None:
        cohort.flow[f"left out: no admission that led to a stay, {label}"] += 1
    else:
        admission = stay.admission
        arrived = min(event.received_at for event in events if _is_version_of(event.form, admission))
        cutoffs = max(arrived, admission.time), max(arrived, admission.time + rules.window)
        readings = {}
        for moment, cutoff in zip(MOMENTS, cutoffs, strict=True):
            if outcomes and outcomes[0].time <= cutoff:
                cohort.flow[f"left out at {moment}: the outcome came first"] += 1
            elif reading := _reading_at(cutoff, stay, events, rules, admission_only):
                readings[moment] = reading
            else:
                cohort.flow[f"left out at {moment}: no text, {label}"] += 1
        codings = (e.received_at for e in events if e.form.pneumonia and e.form.time >= case.forms[0].time)
        coded_at = min(codings, default=cutoffs[1] + 1)
        coded = coded_at <= cutoffs[1]
        cohort.flow["coded within 24 hours" if coded else "coded later"] += 1
        if readings:
            tags = tuple(sorted({tag for form in case.forms for tag in form.tags}))
            covid = any(code in _COVID for form in case.forms for code in form.codes)
            alertable = {
                m: max(at, coded_at) for m, at in zip(MOMENTS, cutoffs, strict=True) if coded and m in readings
            }
            times = admission.time, alertable, outcomes[0].time if outcomes else None
            cohort.examples.append(
                Example(events[0].patient_id, bool(outcomes), readings, *times, admission.clinic_id, tags, covid)
            )


def _is_version_of(form: Form, final: Form) -> bool:
    """A merge can put a prefix on a form's id."""
    return form.event_id == final.event_id or form.digest == final.digest


def _reading_at(
    cutoff: int, stay: Hospitalization, events: list[Event], rules: Rules, admission_only: bool
) -> Reading | None:
    """The window that a worker would have built for this hospitalization at `cutoff`."""
    known = [event for event in events if event.received_at <= cutoff and event.form.time <= cutoff]
    texts = {event.form.text_digest: event.text for event in known}
    for run in reversed(runs_of(known, rules)):
        for then in run.hospitalizations:
            if any(_is_version_of(form, stay.admission) for form in then.forms):
                window = [form for form in window_of(run, then, rules) if form.text_digest]
                return (
                    reading_of(window, [texts[form.text_digest] for form in window], admission_only)[0]
                    if window
                    else None
                )
    return None


def readings_and_outcomes(examples: Sequence[Example]) -> tuple[list[Reading], np.ndarray]:
    pairs = [(reading, example.outcome) for example in examples for reading in example.distinct_readings]
    return [reading for reading, _ in pairs], np.array([outcome for _, outcome in pairs])
