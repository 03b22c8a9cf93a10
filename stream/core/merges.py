"""Two records found to be one patient. Which id survives depends on the merges alone, never on their order."""

from collections.abc import Iterable, Sequence

from wardwatch.stream.core.chart import Chart, Link, Merger, file_events, pool_forms
from wardwatch.stream.core.forms import Event

Charts = dict[str, Chart]


def link_of(event: Event) -> Link | None:
    is_merge = event.merged_into and event.merged_into != event.patient_id
    return Link(event.form.time, event.patient_id, str(event.merged_into)) if is_merge else None


def members_of(chart: Chart) -> set[str]:
    """The other ids that this chart knows to be its patient's."""
    links = chart.merger.links if chart.merger else []
    return {name for link in links for name in (link.old, link.new)} | (
        {chart.merged_into} if chart.merged_into else set()
    )


def current_chart(charts: Charts, patient_id: str) -> Chart:
    chart = charts.get(patient_id) or charts.setdefault(patient_id, Chart(patient_id))
    while chart.merged_into:
        chart = charts[chart.merged_into]
    return chart


def merge(charts: Charts, link: Link) -> list[Chart]:
    """The charts that changed, the survivor's last. The others are left without forms, and point to it."""
    old, new = current_chart(charts, link.old), current_chart(charts, link.new)
    joined = [old] if old is new else [old, new]
    links = {known for chart in joined if chart.merger for known in chart.merger.links}
    if link in links:
        return []
    merger = Merger(sorted(links | {link}), {})
    survivor = charts[_surviving_id(merger.links)]
    for chart in joined:
        merger.sources |= chart.merger.sources if chart.merger else {chart.patient_id: chart.forms}
        survivor.holds |= chart.holds
        survivor.in_bed_at = max((at for at in (survivor.in_bed_at, chart.in_bed_at) if at is not None), default=None)
        chart.forms, chart.merger, chart.merged_into = [], None, survivor.patient_id
    survivor.merger, survivor.merged_into = merger, None
    pool_forms(survivor)
    return [chart for chart in joined if chart is not survivor] + [survivor]


def file_all(charts: Charts, events: Sequence[Event]) -> tuple[list[Chart], list[Event]]:
    """For charts that are all in memory. Returns those that were touched, and the events in conflict."""
    touched: Charts = {}
    forms: dict[str, list[Event]] = {}
    for link in filter(None, map(link_of, events)):
        touched |= {chart.patient_id: chart for chart in merge(charts, link)}
    for event in events:
        if not event.merged_into:
            forms.setdefault(current_chart(charts, event.patient_id).patient_id, []).append(event)
    conflicting = [event for name, own in forms.items() for event in file_events(charts[name], own).conflicting]
    return list((touched | {name: charts[name] for name in forms}).values()), conflicting


def charts_of(events: Sequence[Event]) -> list[Chart]:
    """One chart for each patient, when all of `events` are known."""
    return [chart for chart in file_all({}, events)[0] if not chart.merged_into]


def group_by_patient(events: Iterable[Event]) -> dict[str, list[Event]]:
    """Under the id that survives all their merges."""
    by_id: dict[str, list[Event]] = {}
    charts: Charts = {}
    for event in events:
        by_id.setdefault(event.patient_id, []).append(event)
        if link := link_of(event):
            merge(charts, link)
    patients: dict[str, list[Event]] = {}
    for name, own in by_id.items():
        patients.setdefault(current_chart(charts, name).patient_id if name in charts else name, []).extend(own)
    return patients


def _surviving_id(links: list[Link]) -> str:
    """One that was never merged away. When merges disagree or go in a circle, the latest decides."""
    replaced = {link.old for link in links}
    return next((link.new for link in reversed(links) if link.new not in replaced), links[-1].new)
