"""Reading input back out of Kafka: forms for an archive, and dead letters for another try."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import msgspec

from wardwatch.stream.core.events import BadEvent, known_fields, parse_json
from wardwatch.stream.core.records import RejectedRecord
from wardwatch.stream.core.rejections import CONFLICT, rejected_input
from wardwatch.stream.core.times import to_datetime
from wardwatch.stream.live import clients
from wardwatch.stream.live.erasure import read_erasures
from wardwatch.stream.live.intake import is_erased
from wardwatch.stream.live.store import patient_key
from wardwatch.stream.live.topics import BACKFILL_HEADER, topic
from wardwatch.stream.settings import Settings


def exported_forms(settings: Settings, skipped: Counter[str]) -> Iterator[dict[str, Any]]:
    """Each form with the time at which it reached Kafka. Back-fill keeps its own, since that is when it was known."""
    erasures = read_erasures(settings)
    with clients.read_topic(settings, settings.kafka.forms_topic) as reader:
        for record in reader.records():
            try:
                event = settings.reader.read(document := parse_json(record.value or b""))
            except BadEvent:
                skipped["not events"] += 1
                continue
            if (erasure := erasures.get(patient_key(event.patient_id))) and is_erased(record, erasure.before):
                skipped["erased"] += 1
                continue
            if not document.get("received_at") and BACKFILL_HEADER not in dict(record.headers):
                document["received_at"] = to_datetime(record.timestamp * 1000)
            yield known_fields(document)


def mended_inputs(settings: Settings, still_bad: Counter[str]) -> Iterator[bytes]:
    """The dead letters' inputs that today's settings accept. Sending one twice changes nothing."""
    erasures = read_erasures(settings)
    seen = set()
    with clients.read_topic(settings, topic(settings, "rejected")) as reader:
        for message in reader.records():
            record = msgspec.json.decode(message.value, type=RejectedRecord)
            if record.reason == CONFLICT or record.rejection_id in seen:
                continue
            seen.add(record.rejection_id)
            try:
                if record.input_truncated:
                    raise BadEvent(record.reason)
                event = settings.reader.decode(raw := rejected_input(record))
            except BadEvent as error:
                still_bad[str(error)] += 1
                continue
            erasure = erasures.get(patient_key(event.patient_id))
            if erasure is None or message.timestamp * 1000 > erasure.at:
                yield raw
