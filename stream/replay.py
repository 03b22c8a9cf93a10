"""The whole pipeline over files, with no broker and no Redis. Its clock is `received_at`."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

import msgspec

from wardwatch.stream.core.chart import Chart
from wardwatch.stream.core.forms import Event
from wardwatch.stream.core.kinds import WINDOW_KINDS
from wardwatch.stream.core.merges import Charts, current_chart, file_all, group_by_patient
from wardwatch.stream.core.records import RECORD_TYPES, Output
from wardwatch.stream.core.rejections import CONFLICT, reject
from wardwatch.stream.core.review import Scored, Window, review, unscored_windows
from wardwatch.stream.core.times import DAY
from wardwatch.stream.formats import fhir_output
from wardwatch.stream.formats.files import Message, create_private, progress, read_events
from wardwatch.stream.scoring import Models, predict_diagnoses, score_windows, whole_history
from wardwatch.stream.settings import Settings

# Patients are independent, so this many move through their histories side by side and share the models' batches.
_SIDE_BY_SIDE = 128
_BELIEVABLE_JUMP = 90 * DAY


@dataclass
class Replayed:
    records: dict[str, list[Any]] = field(default_factory=lambda: {name: [] for name in RECORD_TYPES})
    events: int = 0
    patients: int = 0
    unmapped: Counter[str] = field(default_factory=Counter)
    admitted: Counter[str] = field(default_factory=Counter)  # patients in hospital at the end, by how they are coded

    def write(self, folder: Path) -> None:
        for name, records in self.records.items():
            with create_private(folder / f"{name}.jsonl") as file:
                file.write(msgspec.json.Encoder().encode_lines(records))


class _Patient(msgspec.Struct):
    charts: Charts  # more than one only where records are merged
    moments: list[tuple[int, list[Event]]]  # what arrived when, the earliest last
    texts: dict[int, str]


def replay(paths: Sequence[Path], settings: Settings, models: Models) -> Replayed:
    result = Replayed()
    rejected: list[Output] = []
    all_events: list[Event] = []
    # Only a form whose id comes again can be in conflict, so only then is its input kept.
    seen: set[tuple[str, str]] = set()
    repeats: dict[int, Message] = {}
    for event, message in read_events(paths, settings, rejected):
        if models.risk is None or event.form.kind not in WINDOW_KINDS:
            event = msgspec.structs.replace(event, text="")
        all_events.append(event)
        if (key := (event.patient_id, event.form.event_id)) in seen:
            repeats[id(event)] = message
        seen.add(key)
        if not event.mapped:
            result.unmapped[event.form.name] += 1
    histories = list(group_by_patient(all_events).values())
    result.patients, result.events = len(histories), len(all_events)
    for events in histories if repeats else ():
        conflicts = (repeats[id(event)] for event in file_all({}, events)[1] if id(event) in repeats)
        rejected += [reject(CONFLICT, message.source, message.raw) for message in conflicts]

    end = feed_clock(all_events, settings.case_rules.gap)
    timed: list[tuple[int, Output]] = []
    with progress(name="replaying", unit=" patients", total=len(histories)) as bar:
        for start in range(0, len(histories), _SIDE_BY_SIDE):
            patients = [_plan(events, end, models) for events in histories[start : start + _SIDE_BY_SIDE]]
            timed += _live_through(patients, settings, models)
            _conclude([chart for patient in patients for chart in patient.charts.values()], settings, models, result)
            bar.update(len(patients))
    timed.sort(key=lambda pair: pair[0])
    for output in [*(output for _, output in timed), *rejected]:
        if output.record is not None:
            result.records[output.name].append(output.record)
    if settings.fhir_output:
        result.records[fhir_output.NAME] = list(map(fhir_output.risk_assessment, result.records["risk"]))
    return result


def chart_from_files(paths: Sequence[Path], patient_id: str, settings: Settings) -> Chart:
    """One patient as `replay` leaves them when it has no model."""
    events = [msgspec.structs.replace(event, text="") for event, _ in read_events(paths, settings, [])]
    for own in group_by_patient(events).values():
        if any(patient_id in (event.patient_id, event.merged_into) for event in own):
            patient = _plan(own, feed_clock(events, settings.case_rules.gap), Models())
            _live_through([patient], settings, Models())
            return current_chart(patient.charts, patient_id)
    return Chart(patient_id)


def feed_clock(events: Iterable[Event], gap: int) -> int | None:
    """How far the feed as a whole has got, such that one mistyped date cannot move it.

    A clinical time needs the support of a second form within `gap`. A `received_at` of its own is a machine's
    stamp, and is believed unless it lies months beyond everything else.
    """
    forms = {(e.patient_id, e.form.event_id): (e.received_at, e.received_at != e.form.time) for e in events}
    for (later, stamped), (earlier, _) in pairwise(sorted(forms.values(), reverse=True)):
        if stamped and later - earlier <= _BELIEVABLE_JUMP:
            return later
        if later - earlier <= gap:
            return earlier
    return None


def _plan(events: list[Event], end: int | None, models: Models) -> _Patient:
    events = sorted(events, key=lambda event: event.received_at)
    last = events[-1].received_at if end is None else max(end, events[-1].received_at)
    if models.risk is None:  # nothing is scored on the way, so only the final state matters
        moments = [(last, events)]
    else:
        moments = [(now, list(arrived)) for now, arrived in groupby(events, lambda event: event.received_at)]
        moments.append((last, []))
    return _Patient(
        {},
        moments[::-1],
        {event.form.text_digest: event.text for event in events if event.text},
    )


def _live_through(patients: list[_Patient], settings: Settings, models: Models) -> list[tuple[int, Output]]:
    """Returns the scores and alerts, each with its time."""
    timed: list[tuple[int, Output]] = []

    def look_at(chart: Chart, now: int, *scores: Scored) -> None:
        outputs = review(chart, settings.case_rules, settings.alerts, now, scores).outputs
        timed.extend((now, output) for output in outputs if output.name != "cases")

    while patients := [patient for patient in patients if patient.moments]:
        waiting: list[tuple[_Patient, int, Window]] = []
        for patient in patients:
            windows: list[Window] = []
            while patient.moments and not windows:
                now, events = patient.moments.pop()
                file_all(patient.charts, events)
                for chart in patient.charts.values():
                    look_at(chart, now)
                    windows += unscored_windows(chart) if models.risk else []
            waiting += [(patient, now, window) for window in windows]
        if models.risk and waiting:
            texts = [[patient.texts[form.text_digest] for form in window.forms] for patient, _, window in waiting]
            scores = score_windows(models.risk, [window for *_, window in waiting], texts, settings.alerts)
            for (patient, now, window), scored in zip(waiting, scores, strict=True):
                look_at(patient.charts[window.patient_id], now, scored)
    return timed


def _conclude(charts: list[Chart], settings: Settings, models: Models, result: Replayed) -> None:
    result.records["cases"] += [tracked.record for chart in charts for tracked in chart.cases]
    result.admitted.update(chart.coding for chart in charts if chart.coding)
    if models.diagnoses:
        histories = {chart.patient_id: whole_history(chart, settings.case_rules) for chart in charts}
        for chart, record in zip(charts, predict_diagnoses(models.diagnoses, histories).values(), strict=True):
            if record is not None:
                record.revision = chart.revision
                result.records["diagnoses"].append(record)
