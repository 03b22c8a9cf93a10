"""Reading input back out of Kafka: forms for an archive, and dead letters for another try."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import msgspec

from wardwatch.stream.core.events import known_fields
from wardwatch.stream.core.records import RejectedRecord
from wardwatch.stream.core.rejections import CONFLICT, rejected_input
from wardwatch.stream.core.times import to_datetime
from wardwatch.stream.formats.messages import decode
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
            decoded = decode(record.value or b"", settings)
            skipped["rejected"] += len(decoded.problems)
            for event, document in zip(decoded.events, decoded.documents, strict=True):
                if (erasure := erasures.get(patient_key(event.patient_id))) and is_erased(record, erasure.before):
                    skipped["erased"] += 1
                elif document.get("received_at") or BACKFILL_HEADER in dict(record.headers):
                    yield known_fields(document)
                else:
                    yield known_fields(document) | {"received_at": to_datetime(record.timestamp * 1000)}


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
            decoded = decode(raw := rejected_input(record), settings)
            erased = (erasures.get(patient_key(event.patient_id)) for event in decoded.events)
            if record.input_truncated or decoded.problems:
                still_bad[record.reason if record.input_truncated else decoded.reason] += 1
            elif not any(erasure and message.timestamp * 1000 <= erasure.at for erasure in erased):
                yield raw
