"""The intake job: forms in; state, cases and requests for the models out."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from wardwatch.stream.core.chart import file_events, note_arrival
from wardwatch.stream.core.events import BadEvent
from wardwatch.stream.core.forms import Event
from wardwatch.stream.core.kinds import WINDOW_KINDS
from wardwatch.stream.core.rejections import CONFLICT, reject
from wardwatch.stream.core.sealing import breaks_seal
from wardwatch.stream.core.times import DAY, MINUTE, SECOND
from wardwatch.stream.live import metrics
from wardwatch.stream.live.ledger import Ledger, letter_of
from wardwatch.stream.live.source import Batch
from wardwatch.stream.live.store import Hold, Patient, Progress, patient_key, wall_clock
from wardwatch.stream.live.topics import BACKFILL_HEADER

BATCH_SIZE = 2000
# Forms that waited longer than this, or have a batch's worth behind them, may already be overtaken by a discharge.
_BEHIND = 5 * MINUTE
# A model may be reading a text at the moment when it is corrected.
_REPLACED_TEXT_SECONDS = 600


class Arrival(msgspec.Struct, gc=False):
    event: Event
    record: Any  # the Kafka record; None for a form from an archive
    hold: Hold | None
    text_age: int = 0  # how much of its text's retention is already used


def source_of(record: Any) -> str:
    return f"{record.topic}:{record.partition}:{record.offset}:{record.timestamp}"


async def take_batch(ledger: Ledger, batch: Batch) -> None:
    decode, now = ledger.settings.reader.decode, wall_clock()
    late_before = now if batch.lag > BATCH_SIZE else now - _BEHIND
    arrivals, rejected = [], []
    for record in batch.records:
        raw = record.value or b""
        try:
            event = decode(raw)
        except BadEvent as error:
            rejected.append(letter_of(reject(str(error), source_of(record), raw)))
            continue
        backfill = bool(record.headers) and any(name == BACKFILL_HEADER for name, _ in record.headers)
        arrivals.append(
            Arrival(
                event, record, "backfill" if backfill else "behind" if record.timestamp * 1000 < late_before else None
            )
        )
    # Dead letters need no outbox: until the batch is acknowledged, Kafka still has their input.
    await ledger.sender.send([(letter, 1) for letter in rejected])
    accepted = await file_arrivals(ledger, arrivals, {p.partition: reached for p, reached in batch.progress.items()})
    metrics.count_letters(rejected)
    for result, count in {
        "accepted": accepted,
        "unchanged": len(arrivals) - accepted,
        "rejected": len(rejected),
    }.items():
        metrics.EVENTS.labels(result).inc(count)
    metrics.UNMAPPED.inc(sum(not arrival.event.mapped for arrival in arrivals))


async def file_arrivals(
    ledger: Ledger, arrivals: Sequence[Arrival], progress: Mapping[int, Progress], silent: bool = False
) -> int:
    """Returns how many changed a chart. With `silent`, nothing is published."""
    by_id: dict[str, list[Arrival]] = defaultdict(list)
    for arrival in arrivals:
        by_id[arrival.event.patient_id].append(arrival)
    by_key = {patient_key(patient_id): own for patient_id, own in by_id.items()}
    accepted: dict[str, int] = {}

    def edit(patient: Patient) -> bool:
        accepted[patient.key] = _file(ledger, patient, by_key[patient.key])
        if silent:
            patient.letters.clear()
        return bool(accepted[patient.key] or patient.letters)

    def needs_past(patient: Patient) -> bool:
        return breaks_seal(patient.chart, (arrival.event.form for arrival in by_key[patient.key]))

    await ledger.update(list(by_key), edit, needs_past, progress)
    return sum(accepted.values())


def is_erased(record: Any, erased_before: Mapping[int, int]) -> bool:
    return record is not None and record.offset < erased_before.get(record.partition, 0)


def _file(ledger: Ledger, patient: Patient, arrivals: list[Arrival]) -> int:
    chart, store = patient.chart, ledger.store
    if patient.erased_before:
        arrivals = [arrival for arrival in arrivals if not is_erased(arrival.record, patient.erased_before)]
    filed = file_events(chart, [arrival.event for arrival in arrivals])
    if not filed.accepted and not filed.conflicting:
        return 0
    chart.patient_id = arrivals[0].event.patient_id
    arrival_of = {id(arrival.event): arrival for arrival in arrivals}
    for event in filed.conflicting:
        if record := arrival_of[id(event)].record:
            patient.letters.append(letter_of(reject(CONFLICT, source_of(record), record.value)))
    for form in filed.replaced:
        if form.text_digest and form.kind in WINDOW_KINDS:
            patient.commands.append(("EXPIRE", store.text_key(patient.key, form), _REPLACED_TEXT_SECONDS, "LT"))
    retention, holds, replaced = round(ledger.settings.text_retention_days * DAY), set(), set(map(id, filed.replaced))
    for event in filed.accepted:
        arrival, form = arrival_of[id(event)], event.form
        note_arrival(chart, form, live=arrival.hold is None)
        holds.add(arrival.hold)
        readable = form.text_digest and form.kind in WINDOW_KINDS and not form.retracted and id(form) not in replaced
        if readable and (seconds := (retention - arrival.text_age) // SECOND) > 0:
            patient.commands.append(("SET", store.text_key(patient.key, form), event.text, "EX", seconds))
    patient.commands += [("ZADD", store.key(f"held:{hold}"), wall_clock(), patient.key) for hold in holds if hold]
    ledger.review(patient, urgent=holds != {"backfill"})
    return len(filed.accepted)
