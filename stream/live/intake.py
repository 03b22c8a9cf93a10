"""The intake job: forms in; state, cases and requests for the models out."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Mapping, Sequence
from functools import partial
from typing import Any

import msgspec

from wardwatch.stream.core.chart import Hold, file_events, note_arrival
from wardwatch.stream.core.forms import Event
from wardwatch.stream.core.kinds import WINDOW_KINDS
from wardwatch.stream.core.merges import link_of
from wardwatch.stream.core.rejections import CONFLICT, reject
from wardwatch.stream.core.sealing import breaks_seal
from wardwatch.stream.core.times import DAY, MINUTE, SECOND
from wardwatch.stream.formats.messages import decode
from wardwatch.stream.live import metrics
from wardwatch.stream.live.clock import wall_clock
from wardwatch.stream.live.ledger import Ledger, letter_of
from wardwatch.stream.live.merging import merge_patients
from wardwatch.stream.live.precedence import Precedence
from wardwatch.stream.live.source import Batch
from wardwatch.stream.live.store import LAST_LIVE_FORM, Partition, Patient, Progress, patient_key
from wardwatch.stream.live.topics import BACKFILL_HEADER

BATCH_SIZE = 20_000
COMMIT_SIZE = 4000
# Forms that waited longer than this, or are part of such a backlog, may already be overtaken by a discharge.
_BACKLOG = COMMIT_SIZE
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


async def take_batch(ledger: Ledger, precedence: Precedence, batch: Batch) -> None:
    """A commit at a time. The next one's forms are read while Redis and Kafka work on the last."""
    records, now = batch.records, wall_clock()
    late_before = now if batch.lag + len(records) > _BACKLOG else now - _BEHIND
    # Only the last commit moves the offsets, but each must notice a Redis that has lost writes.
    floors = {partition: Progress(reached.floor, 0) for partition, reached in batch.progress.items()}
    live_keys = {record.key for record in records if not _is_backfill(record)}
    if history := [record for record in records if record.key not in live_keys]:
        if live_keys and len(records) <= _BACKLOG:
            live = [record for record in records if record.key in live_keys]
            await _file_counted(ledger, await _read(ledger, live, late_before), floors)
            precedence.expect_scoring()
            records = history
        await precedence.stand_aside()
    reading: Awaitable[list[Arrival]] = _read(ledger, records[:COMMIT_SIZE], late_before)
    for end in range(COMMIT_SIZE, len(records), COMMIT_SIZE):
        filing = _file_counted(ledger, await reading, floors)
        reading = asyncio.ensure_future(_read(ledger, records[end : end + COMMIT_SIZE], late_before))
        await filing
    await _file_counted(ledger, await reading, batch.progress)


async def _read(ledger: Ledger, records: Sequence[Any], late_before: int) -> list[Arrival]:
    settings, arrivals, rejected, skipped = ledger.settings, [], [], 0
    for count, record in enumerate(records, 1):
        decoded = decode(raw := record.value or b"", settings)
        for event in decoded.events:
            arrivals.append(Arrival(event, record, _hold_of(record, late_before)))
        if decoded.problems:
            rejected.append(letter_of(reject(decoded.reason, source_of(record), raw)))
        skipped += len(decoded.skipped)
        if count % 50 == 0 or len(raw) > 20_000:
            await asyncio.sleep(0)  # the other jobs, and the group's heartbeat, run on this loop too
    # Dead letters need no outbox: until the batch is acknowledged, Kafka still has their input.
    await ledger.sender.send([(letter, 1) for letter in rejected])
    metrics.count_letters(rejected)
    metrics.EVENTS.labels("rejected").inc(len(rejected))
    metrics.EVENTS.labels("skipped").inc(skipped)
    return arrivals


async def _file_counted(ledger: Ledger, arrivals: list[Arrival], progress: Mapping[Partition, Progress]) -> None:
    accepted = await file_arrivals(ledger, arrivals, progress)
    metrics.EVENTS.labels("accepted").inc(accepted)
    metrics.EVENTS.labels("unchanged").inc(len(arrivals) - accepted)
    metrics.UNMAPPED.inc(sum(not arrival.event.mapped for arrival in arrivals))


def _is_backfill(record: Any) -> bool:
    return BACKFILL_HEADER in dict(record.headers)


def _hold_of(record: Any, late_before: int) -> Hold | None:
    return "backfill" if _is_backfill(record) else "behind" if record.timestamp * 1000 < late_before else None


async def file_arrivals(
    ledger: Ledger, arrivals: Sequence[Arrival], progress: Mapping[Partition, Progress], silent: bool = False
) -> int:
    """Returns how many changed a chart. With `silent`, nothing is published."""
    merged = 0
    waiting: dict[str, list[Arrival]] = defaultdict(list)
    for arrival in arrivals:
        if link := link_of(arrival.event):
            merged += await merge_patients(ledger, link, partial(_is_erased_for, arrival), silent)
        elif not arrival.event.merged_into:
            waiting[arrival.event.patient_id].append(arrival)
    accepted, waiting = await _file_or_forward(ledger, waiting, progress, silent)
    while waiting:
        more, waiting = await _file_or_forward(ledger, waiting, {}, silent)
        accepted += more
    return merged + accepted


async def _file_or_forward(
    ledger: Ledger, by_id: Mapping[str, list[Arrival]], progress: Mapping[Partition, Progress], silent: bool
) -> tuple[int, dict[str, list[Arrival]]]:
    """Returns how many were accepted, and those that must go on to the record into which theirs was merged."""
    names = {patient_key(patient_id): patient_id for patient_id in by_id}
    accepted: dict[str, int] = {}
    forwarded: dict[str, str] = {}

    def edit(patient: Patient) -> bool:
        name = names[patient.key]
        if patient.chart.merged_into:
            accepted[name], forwarded[name] = 0, patient.chart.merged_into
            return False
        patient.chart.patient_id = name
        accepted[name] = _file(ledger, patient, by_id[name])
        if silent:
            patient.letters.clear()
        return bool(accepted[name] or patient.letters)

    def needs_past(patient: Patient) -> bool:
        return breaks_seal(patient.chart, (arrival.event.form for arrival in by_id[names[patient.key]]))

    await ledger.update(list(names), edit, needs_past, progress)
    onward: dict[str, list[Arrival]] = defaultdict(list)
    for old, new in forwarded.items():
        onward[new] += by_id[old]
    return sum(accepted.values()), onward


def _is_erased_for(arrival: Arrival, patient: Patient) -> bool:
    return is_erased(arrival.record, patient.erased_before)


def is_erased(record: Any, erased_before: Mapping[int, int]) -> bool:
    return record is not None and record.offset < erased_before.get(record.partition, 0)


def _file(ledger: Ledger, patient: Patient, arrivals: list[Arrival]) -> int:
    chart, store, now = patient.chart, ledger.store, wall_clock()
    if patient.erased_before:
        arrivals = [arrival for arrival in arrivals if not is_erased(arrival.record, patient.erased_before)]
    filed = file_events(chart, [arrival.event for arrival in arrivals])
    if not filed.accepted and not filed.conflicting:
        return 0
    arrival_of = {id(arrival.event): arrival for arrival in arrivals}
    for event in filed.conflicting:
        if record := arrival_of[id(event)].record:
            patient.letters.append(letter_of(reject(CONFLICT, source_of(record), record.value)))
    in_use = {form.digest for form in chart.forms if not form.retracted} if filed.replaced else set()
    for form in filed.replaced:
        # Forms that differ only in their ids share one text.
        if form.text_digest and form.digest not in in_use:
            patient.commands.append(("EXPIRE", store.text_key(patient.key, form), _REPLACED_TEXT_SECONDS, "LT"))
    retention, holds, replaced = round(ledger.settings.text_retention_days * DAY), set(), set(map(id, filed.replaced))
    for event in filed.accepted:
        arrival, form = arrival_of[id(event)], event.form
        note_arrival(chart, form, arrival.hold, now)
        holds.add(arrival.hold)
        readable = form.text_digest and form.kind in WINDOW_KINDS and not form.retracted and id(form) not in replaced
        if readable and (seconds := (retention - arrival.text_age) // SECOND) > 0:
            patient.commands.append(("SET", store.text_key(patient.key, form), event.text, "EX", seconds))
    patient.commands += [("ZADD", store.key(f"held:{hold}"), now, patient.key) for hold in holds if hold]
    if holds - {"backfill"}:
        patient.commands.append(("SET", store.key(LAST_LIVE_FORM), now))
    first = arrivals[0].record
    ledger.review(patient, urgent=holds != {"backfill"}, arrived_at=first and first.timestamp * 1000)
    return len(filed.accepted)
