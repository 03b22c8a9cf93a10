"""The alert policy. One alert belongs to one hospitalization, whatever becomes of its case's id."""

from typing import Annotated

import msgspec
from msgspec.structs import replace

from wardwatch.stream.core.chart import Alert, Chart, Score, TrackedCase
from wardwatch.stream.core.ids import stable_id
from wardwatch.stream.core.records import AlertRecord, AlertState, Probability
from wardwatch.stream.core.timeline import Hospitalization
from wardwatch.stream.core.times import DAY, to_datetime, to_instant

ACTIVE = ("raised", "escalated", "acknowledged")
_REMEMBERED_FORMS = 8


class AlertPolicy(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    threshold: Probability | None = None  # None takes the model's own
    clear_ratio: Probability = 0.75  # an alert resolves below this share of the threshold
    escalation_step: Annotated[float, msgspec.Meta(gt=0, le=1)] = 0.15


class Stay(msgspec.Struct):
    """A hospitalization as the policy sees it."""

    hospitalization: Hospitalization
    case: TrackedCase | None
    score: Score | None  # of its window's present text


def update_alerts(chart: Chart, stays: list[Stay], policy: AlertPolicy, now: int) -> list[AlertRecord]:
    """Bring the chart's alerts up to date, and return the records of those that changed."""
    published = {alert.record.alert_id: _news(alert) for alert in chart.alerts}
    owned: dict[int, Alert] = {}
    # When two hospitalizations turn out to be one, an alert that staff are looking at is the one to keep.
    for alert in sorted(chart.alerts, key=lambda a: (a.record.state == "retracted", a.record.state not in ACTIVE)):
        index = _find_stay(alert, stays)
        if index is None:
            _close(
                alert,
                "retracted",
                "its record was merged into another" if chart.merged_into else "its admission was withdrawn",
            )
        elif owned.setdefault(index, alert) is not alert:
            _close(alert, "retracted", "its hospitalization is part of another, which has an alert")
    for index, stay in enumerate(stays):
        if index in owned:
            _follow(owned[index], stay, chart, policy, now)
        elif stay.case and stay.score and _may_page(stay, chart, now) and _is_high(stay.score, policy):
            chart.alerts.append(_raise(chart, stay.hospitalization, stay.case, stay.score, policy, now))
    changed = [alert for alert in chart.alerts if _news(alert) != published.get(alert.record.alert_id)]
    return [_stamp(alert, chart, now) for alert in changed]


def acknowledge(chart: Chart, alert_id: str, user: str, now: int) -> AlertRecord | None:
    """None when the chart has no such alert waiting for it."""
    for alert in chart.alerts:
        if alert.record.alert_id == alert_id and alert.record.state in ("raised", "escalated"):
            alert.record = replace(
                alert.record, state="acknowledged", acknowledged=True, acknowledged_by=user, reason="acknowledged"
            )
            return _stamp(alert, chart, now)
    return None


def restore_alert(published: list[AlertRecord]) -> Alert:
    """An alert as staff last saw it, from the records that it gave."""
    records = sorted(published, key=lambda record: record.revision)
    paged = [record for record in records if record.state in ("raised", "escalated")] or records
    return Alert(replace(records[-1]), paged[-1].risk, list(dict.fromkeys(r.admission_event_id for r in records)))


def _news(alert: Alert) -> tuple[str, float]:
    """A new case id alone is no news: a second `raised` would page again. The next record carries it."""
    return alert.record.state, alert.record.risk


def _follow(alert: Alert, stay: Stay, chart: Chart, policy: AlertPolicy, now: int) -> None:
    hospitalization, score = stay.hospitalization, stay.score
    # Its first forms stay first, so that it returns to them if an earlier stay, joined for a while, parts again.
    alert.event_ids = list(dict.fromkeys(alert.event_ids[:_REMEMBERED_FORMS] + _first_ids(hospitalization)))
    if stay.case is None:
        return _close(alert, "retracted", "its case is no longer a case")
    alert.record = replace(
        alert.record,
        case_id=stay.case.record.case_id,
        admitted_at=to_datetime(hospitalization.admission.time),
        admission_event_id=hospitalization.admission.event_id,
    )
    if hospitalization.ventilated:
        return _close(alert, "resolved", "the patient is ventilated")
    if hospitalization.is_over(now):
        return _close(alert, "resolved", "the hospitalization has ended")
    if score is None:
        return None
    if alert.record.state not in ACTIVE:
        if _may_page(stay, chart, now) and _is_high(score, policy):
            # An earlier acknowledgement covers the risk that was acknowledged, not a higher one.
            seen = alert.record.acknowledged and score.risk < alert.paged_risk + policy.escalation_step
            _restate(alert, "acknowledged" if seen else "raised", "reopened: at risk, in hospital", score, policy)
    elif score.risk < _threshold(score, policy) * policy.clear_ratio:
        _restate(alert, "resolved", "risk has fallen well below the threshold", score, policy)
    elif score.risk >= alert.paged_risk + policy.escalation_step and _may_page(stay, chart, now):
        _restate(alert, "escalated", "risk has risen further", score, policy)
    return None


def _may_page(stay: Stay, chart: Chart, now: int) -> bool:
    hospitalization = stay.hospitalization
    known_live = chart.in_bed_at is not None and chart.in_bed_at >= hospitalization.admission.time
    return not (
        hospitalization.is_over(now)
        or hospitalization.ventilated
        or stay.case is None
        or stay.case.record.stale
        or "behind" in chart.holds
        or ("backfill" in chart.holds and not known_live)
    )


def _find_stay(alert: Alert, stays: list[Stay]) -> int | None:
    for event_id in alert.event_ids:
        for index, stay in enumerate(stays):
            if any(form.event_id == event_id for form in stay.hospitalization.forms):
                return index
    # An admission that is withdrawn and sent again under another id is still the same stay.
    admitted = to_instant(alert.record.admitted_at)
    near = (i for i, stay in enumerate(stays) if abs(stay.hospitalization.admission.time - admitted) <= DAY)
    return next((index for index in near if not stays[index].hospitalization.ended), None)


def _raise(
    chart: Chart, stay: Hospitalization, case: TrackedCase, score: Score, policy: AlertPolicy, now: int
) -> Alert:
    record = AlertRecord(
        alert_id=stable_id(chart.patient_id, "alert", stay.admission.event_id),
        case_id=case.record.case_id,
        patient_id=chart.patient_id,
        revision=chart.revision,
        state="raised",
        risk=score.risk,
        threshold=_threshold(score, policy),
        reason="risk is at or above the threshold",
        at=to_datetime(now),
        admitted_at=to_datetime(stay.admission.time),
        admission_event_id=stay.admission.event_id,
        acknowledged=False,
        model_version=score.model_version,
        demo=score.demo,
        passages=score.passages,
    )
    # This admission once began a hospitalization that a late form joined to another, whose alert kept the id.
    while any(alert.record.alert_id == record.alert_id for alert in chart.alerts):
        record.alert_id = stable_id(record.alert_id)
    return Alert(record, score.risk, _first_ids(stay))


def _restate(alert: Alert, state: AlertState, reason: str, score: Score, policy: AlertPolicy) -> None:
    pages = state in ("raised", "escalated")
    if pages:
        alert.paged_risk = score.risk
    alert.record = replace(
        alert.record,
        state=state,
        reason=reason,
        risk=score.risk,
        threshold=_threshold(score, policy),
        acknowledged=alert.record.acknowledged and not pages,
        acknowledged_by=None if pages else alert.record.acknowledged_by,
        model_version=score.model_version,
        demo=score.demo,
        passages=score.passages,
    )


def _close(alert: Alert, state: AlertState, reason: str) -> None:
    if alert.record.state != state:
        alert.record = replace(alert.record, state=state, reason=reason)


def _stamp(alert: Alert, chart: Chart, now: int) -> AlertRecord:
    alert.record = replace(alert.record, revision=chart.revision, at=to_datetime(now))
    return alert.record


def _first_ids(stay: Hospitalization) -> list[str]:
    return [form.event_id for form in stay.forms[:_REMEMBERED_FORMS]]


def _threshold(score: Score, policy: AlertPolicy) -> float:
    return score.threshold if policy.threshold is None else policy.threshold


def _is_high(score: Score, policy: AlertPolicy) -> bool:
    return score.risk >= _threshold(score, policy)
