"""Restoring Redis from the forms in Kafka and in archives, without paging anyone a second time."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

import msgspec

from wardwatch.models.errors import UserError
from wardwatch.stream.core.alerts import restore_alert
from wardwatch.stream.core.records import AlertRecord, Output
from wardwatch.stream.formats.files import progress, read_events
from wardwatch.stream.formats.messages import decode
from wardwatch.stream.live import clients
from wardwatch.stream.live.clock import wall_clock
from wardwatch.stream.live.erasure import Erasure, apply_erasure, read_erasures
from wardwatch.stream.live.intake import COMMIT_SIZE, Arrival, file_arrivals
from wardwatch.stream.live.ledger import Ledger, request
from wardwatch.stream.live.store import FORMAT, OUTBOX_LEASE, REBUILDING, Patient, Progress, patient_key
from wardwatch.stream.live.topics import WORK_LANES, Letter, topic
from wardwatch.stream.settings import Settings

log = logging.getLogger(__name__)


async def rebuild(ledger: Ledger, archives: Sequence[Path], partial: bool) -> int:
    """Returns the number of patients. What Redis still holds is kept, since filing a form twice changes nothing."""
    settings, store = ledger.settings, ledger.store
    await store.check(may_be_new=False)
    clients.ensure_topics(settings)
    erasures = read_erasures(settings)
    with clients.read_topic(settings, settings.kafka.forms_topic) as forms:
        if any(forms.starts.values()) and not (archives or partial):
            raise UserError(
                "Kafka no longer has the oldest forms. Name archives that hold them, or accept the gap with --partial"
            )
        for archive in archives:
            if not archive.is_file():
                raise UserError(f"{archive} is not a file")
        # Workers stop on seeing this, and will not start until it is undone.
        await store.redis.set(store.key("format"), REBUILDING)
        store.expected_format = REBUILDING
        while unsent := await store.adopt_overdue(by=wall_clock() + 2 * OUTBOX_LEASE):
            await ledger.deliver(*unsent)
        for key, erasure in erasures.items():
            await apply_erasure(ledger, key, erasure, once=True)
        arrivals = iter(progress(_arrivals(settings, archives, forms, erasures), name="rebuilding", unit=" forms"))
        while batch := list(islice(arrivals, COMMIT_SIZE)):
            await file_arrivals(ledger, batch, {}, silent=True)
        ends = dict(forms.ends)
    # Every request that is still needed is made again below, so those already in the topics count as done.
    with clients.consumer(settings) as consumer:
        for lane in chain(*WORK_LANES.values()):
            ends |= clients.TopicReader(consumer, topic(settings, lane)).ends
    await ledger.mark({partition: Progress(0, end) for partition, end in ends.items()})
    patients = await _publish_afresh(ledger)
    await store.redis.set(store.key("format"), FORMAT)
    return patients


def _arrivals(
    settings: Settings, archives: Sequence[Path], forms: clients.TopicReader, erasures: dict[str, Erasure]
) -> Iterator[Arrival]:
    now = wall_clock()
    rejected: list[Output] = []
    for event, _ in read_events(archives, settings, rejected):
        erasure = erasures.get(patient_key(event.patient_id))
        if erasure is None or erasure.at < event.received_at <= now:
            yield Arrival(event, None, "backfill", max(0, now - event.received_at))
    if rejected:
        log.warning("%d lines of the archives are not events; `wardwatch replay` gives the reasons", len(rejected))
    for record in forms.records():
        for event in decode(record.value or b"", settings).events:  # the workers make the dead letters
            yield Arrival(event, record, "backfill", max(0, now - record.timestamp * 1000))


async def _publish_afresh(ledger: Ledger) -> int:
    """Takes the alerts from their topic, which is what staff have seen, and brings the other outputs up to date."""
    settings, store = ledger.settings, ledger.store
    alerts = _published_alerts(settings)
    with clients.read_topic(settings, topic(settings, "cases")) as reader:
        stray = {key for key, present in {r.key.decode(): bool(r.value) for r in reader.records()}.items() if present}
    patients = set()

    def edit(patient: Patient) -> bool:
        chart = patient.chart
        if not (chart.forms or chart.merged_into):
            return False
        chart.alerts = [restore_alert(history) for history in alerts[chart.patient_id].values()]
        if chart.merged_into:
            ledger.withdraw(patient)
            return True
        patients.add(patient.key)
        chart.predicted_digest = 0
        chart.holds.add("backfill")
        cases = list(chart.cases)
        for tracked in cases:
            tracked.record.event_ids = []  # so that the review finds it changed, and publishes it
            stray.discard(tracked.record.case_id)
        ledger.review(patient, urgent=False)
        patient.commands.append(("ZADD", store.key("held:backfill"), wall_clock(), patient.key))
        if any(tracked.needs_score for tracked in cases):
            request("risk", patient, urgent=any(tracked.is_current for tracked in cases))
        if chart.visits_digest:
            request("diagnoses", patient, urgent=False)
        return True

    keys = await store.scan("chart:")
    for start in progress(range(0, len(keys), 500), name="publishing", unit=" batches"):
        await ledger.update(keys[start : start + 500], edit, needs_past=lambda patient: True)
    await ledger.sender.send([(Letter("cases", case_id, None), wall_clock() // 1000) for case_id in stray])
    return len(patients)


def _published_alerts(settings: Settings) -> dict[str, dict[str, list[AlertRecord]]]:
    """Each alert's records, by patient and id."""
    alerts: dict[str, dict[str, list[AlertRecord]]] = defaultdict(lambda: defaultdict(list))
    with clients.read_topic(settings, topic(settings, "alerts")) as reader:
        for message in reader.records():
            record = msgspec.json.decode(message.value, type=AlertRecord)
            alerts[record.patient_id][record.alert_id].append(record)
    return alerts
