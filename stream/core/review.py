"""After any change to a chart: derive its cases, visits and alerts afresh, and say what differs from before."""

from collections.abc import Iterable

import msgspec

from wardwatch.stream.core.alerts import AlertPolicy, Stay, update_alerts
from wardwatch.stream.core.cases import Case, find_case
from wardwatch.stream.core.chart import Chart, Coding, Score, TrackedCase
from wardwatch.stream.core.forms import Form
from wardwatch.stream.core.ids import digest_of, stable_id
from wardwatch.stream.core.records import CaseRecord, NotScored, Output, RiskRecord
from wardwatch.stream.core.rules import Rules
from wardwatch.stream.core.timeline import Run, build_runs
from wardwatch.stream.core.times import to_datetime, to_instant
from wardwatch.stream.core.visits import history_of


class Window(msgspec.Struct):
    """A request for a score. Only forms with text are in it."""

    patient_id: str
    case_id: str
    digest: int
    forms: list[Form]


class Scored(msgspec.Struct):
    window: Window
    result: Score | NotScored


class Review(msgspec.Struct):
    runs: list[Run]
    outputs: list[Output] = []
    window_changed: bool = False
    visits_changed: bool = False


def review(chart: Chart, rules: Rules, policy: AlertPolicy, now: int, scores: Iterable[Scored] = ()) -> Review:
    chart.advance(now)
    result = Review(build_runs(chart.forms, rules))
    for scored in scores:
        result.outputs += _take_score(chart, scored, now)

    known = {tracked.record.case_id: tracked for tracked in chart.cases}
    chart.cases = []
    stays: list[Stay] = []
    for run in result.runs:
        case = find_case(run, rules)
        tracked = _track(chart, case, known, result, rules, now) if case else None
        if chart.alerts or (tracked and isinstance(tracked.result, Score)):
            stays += _stays(run, case, tracked)
    result.outputs += [Output("cases", case_id, None) for case_id in known]
    if stays or chart.alerts:
        result.outputs += [Output("alerts", a.alert_id, a) for a in update_alerts(chart, stays, policy, now)]

    history = history_of(result.runs)
    # With old runs put away, even a form without codes may belong to one of their visits.
    visits_digest = digest_of((history, chart.seal is None)) if history.coded or chart.seal else 0
    result.visits_changed, chart.visits_digest = visits_digest != chart.visits_digest, visits_digest
    chart.due = _next_due(chart, result.runs, rules, now)
    chart.coding = _coding(result.runs, now)
    return result


def unscored_windows(chart: Chart) -> list[Window]:
    waiting = [tracked for tracked in chart.cases if tracked.needs_score]
    with_text = {form.event_id: form for form in chart.forms if form.text_digest} if waiting else {}
    return [
        Window(
            chart.patient_id,
            tracked.record.case_id,
            tracked.window_digest,
            [with_text[event_id] for event_id in tracked.record.window_event_ids if event_id in with_text],
        )
        for tracked in waiting
    ]


def take_shadow_score(chart: Chart, scored: Scored, now: int) -> list[Output]:
    """A candidate's score is published and judged like any other, but changes no case and no alert."""
    chart.advance(now)
    tracked = _case_for(chart, scored.window)
    return [] if tracked is None else _give_score("shadow", chart, tracked, scored, now)


def _take_score(chart: Chart, scored: Scored, now: int) -> list[Output]:
    tracked = _case_for(chart, scored.window)
    if tracked is None or not tracked.needs_score:  # another worker may have scored it while the model ran
        return []
    tracked.scored_digest, tracked.result, tracked.outdated = scored.window.digest, scored.result, False
    return _give_score("risk", chart, tracked, scored, now)


def _case_for(chart: Chart, window: Window) -> TrackedCase | None:
    """None when the window has changed while the model ran."""
    same = (t for t in chart.cases if t.record.case_id == window.case_id and t.window_digest == window.digest)
    return next(same, None)


def _give_score(name: str, chart: Chart, tracked: TrackedCase, scored: Scored, now: int) -> list[Output]:
    window, result = scored.window, scored.result
    if not isinstance(result, Score):
        return []
    # History may hold the very patients that the model learnt from.
    if not (tracked.record.outcome or tracked.record.status == "closed" or "backfill" in chart.holds):
        tracked.forecasts = tracked.forecasts | {result.model_version: result.risk}
    record = RiskRecord(
        case_id=window.case_id,
        patient_id=chart.patient_id,
        revision=chart.revision,
        as_of=to_datetime(window.forms[-1].time),
        scored_at=to_datetime(now),
        risk=result.risk,
        model_version=result.model_version,
        demo=result.demo,
        tokens=result.tokens,
        truncated=result.truncated,
    )
    return [Output(name, window.case_id, record)]


def _track(
    chart: Chart, case: Case, known: dict[str, TrackedCase], result: Review, rules: Rules, now: int
) -> TrackedCase:
    window = case.window(rules)
    record = _describe(chart, case, window, rules, now)
    texts = [form.text_digest for form in window if form.text_digest]
    digest = digest_of((texts, case.hospitalizations[-1].admission.event_id)) if texts else 0
    tracked = TrackedCase(record, digest)
    before = known.pop(record.case_id, None)
    # A score stands while newer text waits for the model, but never for another hospitalization.
    if before and digest and (digest == before.scored_digest or before.record.admitted_at == record.admitted_at):
        tracked.scored_digest, tracked.result, tracked.outdated = before.scored_digest, before.result, before.outdated
    if not digest:
        record.not_scored_reason = "no_text" if window else "no_admission_form"
    elif not isinstance(tracked.result, Score):
        record.not_scored_reason = tracked.result
    if tracked.needs_score and not (before and before.needs_score and before.window_digest == digest):
        result.window_changed = True
    if before:
        record.revision, tracked.forecasts = before.record.revision, before.forecasts
    if not before or record != before.record:
        record.revision = chart.revision
        result.outputs.append(Output("cases", record.case_id, record))
    chart.cases.append(tracked)
    return tracked


def _describe(chart: Chart, case: Case, window: list[Form], rules: Rules, now: int) -> CaseRecord:
    forms, stay = case.forms, case.latest_hospitalization
    return CaseRecord(
        case_id=stable_id(chart.patient_id, forms[0].event_id),
        patient_id=chart.patient_id,
        revision=0,
        event_ids=[form.event_id for form in forms],
        status=case.status,
        well_formed=case.is_well_formed(rules),
        outcome=bool(case.outcome_forms(rules)),
        window_event_ids=[form.event_id for form in window],
        not_scored_reason=None,
        stale=case.status != "closed" and now - forms[-1].time > rules.stale,
        started_at=to_datetime(forms[0].time),
        last_form_at=to_datetime(forms[-1].time),
        admitted_at=to_datetime(stay.admission.time) if stay else None,
        pneumonia_coded_at=to_datetime(next(form.time for form in forms if form.pneumonia)),
        in_hospital=stay.in_progress if stay else False,
        ventilated=stay.ventilated if stay else False,
        clinic_id=next((form.clinic_id for form in reversed(forms) if form.clinic_id), None),
        ward=next((form.ward for form in reversed(forms) if form.ward), None),
    )


def _stays(run: Run, case: Case | None, tracked: TrackedCase | None) -> Iterable[Stay]:
    starts = {stay.start for stay in case.hospitalizations} if case else set()
    for stay in run.hospitalizations:
        if case is None or tracked is None or stay.start not in starts:
            yield Stay(stay, None, None)
        elif stay is case.latest_hospitalization and isinstance(tracked.result, Score) and not tracked.has_unread_text:
            yield Stay(stay, tracked, tracked.result)
        else:
            yield Stay(stay, tracked, None)


def _next_due(chart: Chart, runs: list[Run], rules: Rules, now: int) -> int | None:
    records = (tracked.record for tracked in chart.cases)
    moments = [to_instant(r.last_form_at) + rules.stale + 1 for r in records if r.status != "closed" and not r.stale]
    lapses = (run.hospitalizations[-1].lapsed_at for run in runs if run.hospitalizations)
    return min(moments + [lapse for lapse in lapses if lapse is not None and lapse > now], default=None)


def _coding(runs: list[Run], now: int) -> Coding | None:
    for run in reversed(runs):
        if run.hospitalizations and not (stay := run.hospitalizations[-1]).is_over(now):
            if any(form.pneumonia for form in run.forms):
                return "pneumonia"
            return "other" if any(form.codes for form in stay.forms) else "none"
    return None
