"""In words: why a patient is or is not a case, and was or was not scored."""

from collections.abc import Iterator

from wardwatch.stream.core.cases import Step, find_case
from wardwatch.stream.core.chart import Chart, Score, TrackedCase
from wardwatch.stream.core.forms import Form
from wardwatch.stream.core.merges import members_of
from wardwatch.stream.core.records import NotScored
from wardwatch.stream.core.rules import Rules
from wardwatch.stream.core.timeline import Run, build_runs
from wardwatch.stream.core.times import to_datetime

_WHY_NOT: dict[NotScored, str] = {
    "no_admission_form": "no admission form begins a hospitalization in this case, so it has no window",
    "no_text": "the forms of its window have no text",
    "awaiting_model": "no risk model has read its window yet",
    "text_expired": "its text had passed its retention before it could be scored",
    "model_failed": "the model fails on its text",
}


def explain(chart: Chart, rules: Rules) -> Iterator[str]:
    """For a whole chart that has been reviewed. It shows no form text."""
    withdrawn = sum(form.retracted for form in chart.forms)
    yield f"Patient {chart.patient_id}: {len(chart.forms) - withdrawn} current forms, {withdrawn} withdrawn."
    if others := members_of(chart) - {chart.patient_id}:
        yield f"Merged from {', '.join(sorted(others))}."
    tracked = {own.record.event_ids[0]: own for own in chart.cases}
    for number, run in enumerate(build_runs(chart.forms, rules), 1):
        yield f"\nRun {number}" + (", after a gap that ends the run before" if number > 1 else "")
        yield from (f"  {_describe(run, position, form)}" for position, form in enumerate(run.forms))
        steps: list[Step] = []
        case = find_case(run, rules, steps)
        yield from (f"  {step}" for step in steps)
        if case and (own := tracked.get(case.forms[0].event_id)):
            yield from (f"  {line}" for line in _verdict(own))
    for alert in chart.alerts:
        yield f"Alert {alert.record.alert_id} is {alert.record.state}: {alert.record.reason}."
    if chart.holds:
        yield f"New alerts wait for intake to catch up ({', '.join(sorted(chart.holds))})."


def _describe(run: Run, position: int, form: Form) -> str:
    stay = run.within[position]
    notes = {
        "pneumonia code": form.pneumonia,
        "respiratory code": form.respiratory and not form.pneumonia,
        "begins a hospitalization": stay is not None and stay.start == position,
        "stay evidence": position in run.stay_evidence,
        "does not stand": form.kind == "discharge" and position not in run.standing_discharges,
        f"affirms {' and '.join(form.affirms)}": bool(form.affirms),
    }
    what = [form.event_id, f"{form.name!r} is {form.kind}", *(code.partition(":")[2] for code in form.codes)]
    return f"{to_datetime(form.time):%Y-%m-%d %H:%M}Z  " + ", ".join(
        what + [note for note, holds in notes.items() if holds]
    )


def _verdict(tracked: TrackedCase) -> Iterator[str]:
    case = tracked.record
    status = f"{case.status} and stale" if case.stale else case.status
    yield f"Case {case.case_id} is {status}, with {'an' if case.outcome else 'no'} outcome."
    yield f"Window: {', '.join(case.window_event_ids) or 'none'}."
    if case.not_scored_reason:
        yield f"Not scored: {_WHY_NOT[case.not_scored_reason]}."
    elif isinstance(score := tracked.result, Score):
        yield f"Risk {score.risk:.3f} from {score.model_version}, whose threshold is {score.threshold:.3f}."
