"""Putting old runs away, so that an event costs what its own run costs and not what ten years of forms do.

No rule looks across the start of a run. While the first form of the open part stays as it is, and nothing arrives
before it, the sealed part can be left unread.
"""

from collections.abc import Iterable

import msgspec
from xxhash import xxh32_digest

from wardwatch.stream.core.alerts import ACTIVE
from wardwatch.stream.core.chart import Alert, Chart, Seal, TrackedCase
from wardwatch.stream.core.forms import Form
from wardwatch.stream.core.timeline import Run
from wardwatch.stream.core.times import to_instant

# Sealing fewer forms would cost more in round trips than it saves.
MIN_SEALED_FORMS = 32


class Past(msgspec.Struct, array_like=True):
    forms: list[Form]
    cases: list[TrackedCase]
    alerts: list[Alert]


def seal(chart: Chart, runs: list[Run], now: int, min_forms: int = MIN_SEALED_FORMS) -> Past | None:
    """Take out of a freshly reviewed chart the runs that neither the clock nor a new form is likely to change."""
    if not runs or len(chart.forms) - len(runs[-1].forms) < min_forms or chart.merger:
        return None
    first = next((run.forms[0] for run in reversed(runs) if run.forms[0].time <= now), None)
    if first is None:
        return None
    cases = [tracked for tracked in chart.cases if to_instant(tracked.record.started_at) < first.time]
    # A bound form counts at the time where its run has it.
    times = {form.event_id: form.time for run in runs for form in run.forms}
    open_ids = {form.event_id for form in chart.forms if times.get(form.event_id, form.time) >= first.time}
    past = Past(
        [form for form in chart.forms if form.event_id not in open_ids],
        cases,
        [alert for alert in chart.alerts if open_ids.isdisjoint(alert.event_ids)],
    )
    still_open = [form for form in chart.forms if form.event_id in open_ids]
    past_visits = {form.visit_id for form in past.forms}
    if (
        len(past.forms) < min_forms
        # Forms that a later correction could move across the seal.
        or first.bound
        or any(form.time < first.time or (form.visit_id and form.visit_id in past_visits) for form in still_open)
        or any(tracked.record.status != "closed" and not tracked.record.stale for tracked in cases)
        or any(alert.record.state in ACTIVE for alert in past.alerts)
    ):
        return None
    earlier = chart.seal or Seal(0, "", b"", False)
    chart.seal = Seal(
        first.time,
        first.event_id,
        earlier.event_marks + b"".join({mark: None for form in past.forms for mark in _marks(form)}),
        earlier.unscored or any(tracked.needs_score for tracked in cases),
    )
    chart.forms = still_open
    chart.cases = chart.cases[len(cases) :]
    chart.alerts = [alert for alert in chart.alerts if not open_ids.isdisjoint(alert.event_ids)]
    return past


def breaks_seal(chart: Chart, forms: Iterable[Form]) -> bool:
    """A false match of the short marks only costs a needless reading of the past."""
    kept = chart.seal
    return kept is not None and any(
        form.time <= kept.first_time
        or form.event_id == kept.first_event_id
        or any(m in kept.event_marks for m in _marks(form))
        for form in forms
    )


def unseal(chart: Chart, pasts: list[Past]) -> None:
    chart.forms = [form for past in pasts for form in past.forms] + chart.forms
    chart.cases = [tracked for past in pasts for tracked in past.cases] + chart.cases
    chart.alerts = [alert for past in pasts for alert in past.alerts] + chart.alerts
    chart.seal = None


def _marks(form: Form) -> list[bytes]:
    return [xxh32_digest(name.encode()) for name in (form.event_id, form.visit_id) if name]
