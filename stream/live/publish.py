"""Sending forms to the hospital's topic."""

import logging
import math
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import orjson

from wardwatch.stream.core.events import MAX_EVENT_BYTES, BadEvent, known_fields, parse_json
from wardwatch.stream.core.forms import Form
from wardwatch.stream.core.times import HOUR, to_datetime
from wardwatch.stream.formats.files import read_events, read_messages
from wardwatch.stream.live import clients
from wardwatch.stream.live.clock import wall_clock
from wardwatch.stream.live.topics import BACKFILL_HEADER
from wardwatch.stream.settings import Settings

log = logging.getLogger(__name__)

_IN_FLIGHT = 5000
# Live forms queue behind back-fill, so back-fill keeps at most about this much ahead of the workers.
_LEAD_ALONE, _LEAD_BESIDE_LIVE = 1000, 60
_LIVE_SECONDS = 300  # after another producer was last seen
_PATIENCE_SECONDS = 5


class FormSender:
    def __init__(self, producer: Any, settings: Settings, backfill: bool) -> None:
        self._producer, self._topic = producer, settings.kafka.forms_topic
        self._headers = [(BACKFILL_HEADER, b"1")] if backfill else []
        self._unanswered: deque[Any] = deque()
        self.ends: dict[int, int] = {}  # by partition, the offset after the last form that the broker has taken
        self.sent = 0
        self._others_seen_at = -math.inf

    @property
    def lead(self) -> int:
        return _LEAD_BESIDE_LIVE if time.monotonic() - self._others_seen_at < _LIVE_SECONDS else _LEAD_ALONE

    def send(self, raw: bytes) -> None:
        """Bad input is sent too: the worker gives the verdict, and keeps it as a dead letter."""
        key = None
        with suppress(BadEvent, KeyError, TypeError):
            if isinstance(patient := parse_json(raw)["patient_id"], str | int):
                key = str(patient).strip()[:256].encode()
        self._unanswered.append(self._producer.send(self._topic, raw, key, self._headers))
        self.sent += 1
        if len(self._unanswered) > _IN_FLIGHT:
            self._await_oldest()

    def flush(self) -> None:
        while self._unanswered:
            self._await_oldest()

    def _await_oldest(self) -> None:
        taken = self._unanswered.popleft().get(timeout=150)
        if self.ends.get(taken.partition, taken.offset) != taken.offset:
            self._others_seen_at = time.monotonic()
        self.ends[taken.partition] = taken.offset + 1


@contextmanager
def form_sender(settings: Settings, backfill: bool = False) -> Iterator[FormSender]:
    with clients.producer(settings) as producer:
        yield (sender := FormSender(producer, settings, backfill))
        sender.flush()


def publish(messages: Iterable[bytes], settings: Settings, backfill: bool = False) -> int:
    with clients.admin(settings) as admin:
        if settings.kafka.forms_topic not in admin.list_topics():
            clients.ensure_topics(settings)
        with form_sender(settings, backfill) as sender:
            stalled_at: dict[int, int] | None = None
            paced = 0
            for raw in messages:
                sender.send(raw)
                if backfill and sender.sent - paced >= sender.lead:
                    paced, stalled_at = sender.sent, _let_workers_catch_up(sender, admin, settings, stalled_at)
    return sender.sent


def _let_workers_catch_up(
    sender: FormSender, admin: Any, settings: Settings, stalled_at: dict[int, int] | None
) -> dict[int, int] | None:
    """Returns the workers' offsets if they are not moving: with no worker running there is nobody to wait for."""
    sender.flush()
    last, moved_at = None, time.monotonic()
    while True:
        done = clients.acknowledged_forms(admin, settings)
        if sum(max(0, end - done.get(partition, 0)) for partition, end in sender.ends.items()) <= sender.lead:
            return None
        if done != last:
            last, moved_at = done, time.monotonic()
        if done == stalled_at or time.monotonic() - moved_at > _PATIENCE_SECONDS:
            return done
        time.sleep(0.01)


def from_files(paths: Sequence[Path], settings: Settings) -> Iterator[bytes]:
    """A message too large for Kafka's usual limit, such as a whole patient's Bundle, goes as its events."""
    for message in read_messages(paths, settings):
        if len(message.raw) <= MAX_EVENT_BYTES:
            yield message.raw
            continue
        decoded = message.decode(settings)
        yield from (orjson.dumps(known_fields(document)) for document in decoded.documents)
        if decoded.problems:
            log.warning("%s: %s", message.source, decoded.reason)
            yield message.raw[: MAX_EVENT_BYTES + 1]  # enough of it to leave a dead letter


def for_trial(
    paths: Sequence[Path], settings: Settings, shift_to_now: bool, first_hours: float | None
) -> Iterator[bytes]:
    """The files' messages, cut some hours after each patient's first admission, and moved so that the last is now."""
    forms: dict[str, list[Form]] = {}
    for event, _ in read_events(paths, settings, []):
        if not (event.form.retracted or event.merged_into):
            forms.setdefault(event.patient_id, []).append(event.form)
    lasts = {}
    for patient, own in forms.items():
        times = [form.time for form in own]
        began = min((form.time for form in own if form.kind == "admission"), default=min(times))
        lasts[patient] = max(at for at in times if first_hours is None or at <= began + first_hours * HOUR)
    now = wall_clock()
    for message in read_messages(paths, settings):
        decoded = message.decode(settings)
        if not decoded.events:
            yield message.raw
        for event, document in zip(decoded.events, decoded.documents, strict=True):
            last = lasts.get(event.patient_id, event.form.time)
            if event.form.time <= last or event.merged_into or event.form.retracted:
                # The default id would change with the time.
                moved = {
                    "event_id": event.form.event_id,
                    "time": to_datetime(event.form.time + now - last),
                    "received_at": None,
                }
                yield orjson.dumps(known_fields(document) | (moved if shift_to_now else {}))
