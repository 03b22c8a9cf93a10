"""One patient's page: the chart and its text from Redis, with the scores that the board has seen."""

from collections.abc import Iterator
from datetime import datetime
from typing import Literal

import msgspec

from wardwatch.stream.core.chart import Score
from wardwatch.stream.core.forms import Form, sort_key
from wardwatch.stream.core.kinds import Kind
from wardwatch.stream.core.records import AlertRecord, CaseRecord, DiagnosesRecord, Passage, RiskRecord
from wardwatch.stream.core.times import to_datetime, to_instant
from wardwatch.stream.dashboard.board import Board, Row
from wardwatch.stream.live.store import Store, patient_key
from wardwatch.stream.settings import Settings

MOST_FORMS = 500


class Part(msgspec.Struct):
    text: str
    drives_risk: bool


class Entry(msgspec.Struct):
    event_id: str
    time: datetime
    kind: Kind
    name: str
    codes: list[str]
    in_window: bool
    # Only the window's text is given out.
    text: list[Part] | Literal["expired"] | None


class Page(msgspec.Struct):
    key: str
    patient_id: str
    row: Row | None  # None once the patient has left the board
    case: CaseRecord
    window_ends_at: datetime | None
    forms: list[Entry]
    forms_left_out: int
    scores: list[RiskRecord]
    threshold: float | None
    being_scored: bool
    alerts: list[AlertRecord]
    diagnoses: DiagnosesRecord | None


async def page_of(key: str, store: Store, board: Board, settings: Settings) -> Page | None:
    """A merged record gives its survivor's page."""
    (patient,) = await store.load_whole([key])
    while patient.chart.merged_into:
        (patient,) = await store.load_whole([patient_key(patient.chart.merged_into)])
    chart, row, rules = patient.chart, board.row(patient.key), settings.case_rules
    if not chart.cases:
        return None
    tracked = next((t for t in chart.cases if row and t.record.case_id == row.case_id), chart.cases[-1])
    case, score = tracked.record, tracked.result if isinstance(tracked.result, Score) else None
    in_window = set(case.window_event_ids)
    shown = in_window.union(case.event_ids[-MOST_FORMS:])
    forms = sorted((form for form in chart.forms if form.event_id in shown), key=sort_key)
    readable = [form for form in forms if form.event_id in in_window and form.text_digest]
    texts = dict(zip(readable, await store.texts([(patient.key, form) for form in readable]), strict=True))
    # A score's spans fit only the text that it read.
    passages = score.passages if score and not tracked.has_unread_text else []

    def entry(form: Form) -> Entry:
        own = [passage for passage in passages if passage.event_id == form.event_id]
        text: list[Part] | Literal["expired"] | None = None
        if form in texts:
            text = list(_parts(kept, own)) if (kept := texts[form]) else "expired"
        codes = list(map(_as_written, form.codes))
        return Entry(
            form.event_id, to_datetime(form.time), form.kind, form.name, codes, form.event_id in in_window, text
        )

    began = to_instant(case.admitted_at) if case.admitted_at else None
    first_read = to_datetime(readable[0].time) if readable else None
    prediction = await store.prediction(patient.key)
    return Page(
        key=patient.key,
        patient_id=chart.patient_id,
        row=row,
        case=case,
        window_ends_at=None if began is None else to_datetime(began + rules.window),
        forms=list(map(entry, forms)),
        forms_left_out=len(set(case.event_ids) - shown),
        scores=[s for s in board.scores(chart.patient_id) if first_read and first_read <= s.as_of <= case.last_form_at],
        threshold=score.threshold if score and settings.alerts.threshold is None else settings.alerts.threshold,
        being_scored=tracked.has_unread_text,
        alerts=[alert.record for alert in chart.alerts if alert.record.admitted_at >= case.started_at],
        diagnoses=msgspec.json.decode(prediction, type=DiagnosesRecord) if prediction else None,
    )


def _as_written(code: str) -> str:
    system, _, bare = code.partition(":")
    stem = 4 if system == "9" and bare.startswith("E") else 3
    return f"{bare[:stem]}.{bare[stem:]}" if system in ("9", "10") and bare[stem:] else bare


def _parts(text: str, passages: list[Passage]) -> Iterator[Part]:
    """Cut here, since a browser counts characters differently."""
    done = 0
    for passage in sorted(passages, key=lambda passage: passage.start):
        yield Part(text[done : passage.start], False)
        yield Part(text[max(done, passage.start) : passage.end], True)
        done = max(done, passage.end)
    yield Part(text[done:], False)
