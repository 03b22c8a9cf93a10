"""What a peer does with one form: the same pure core that Wardwatch's intake calls."""

import msgspec

from wardwatch.stream.core.chart import Chart, file_events, note_arrival
from wardwatch.stream.core.forms import Event
from wardwatch.stream.core.kinds import WINDOW_KINDS
from wardwatch.stream.core.review import review
from wardwatch.stream.live.clock import wall_clock
from wardwatch.stream.settings import load_settings

settings = load_settings()
_decode, _encode = msgspec.msgpack.Decoder(Chart).decode, msgspec.msgpack.Encoder().encode
_to_json = msgspec.json.Encoder().encode


def step(stored: bytes | None, event: Event) -> tuple[bytes | None, list[tuple[str, bytes | None]]]:
    """The chart to store, if it changed, and the case records to publish."""
    chart, now = _decode(stored) if stored else Chart(event.patient_id), wall_clock()
    if not file_events(chart, [event]).accepted:
        return None, []
    note_arrival(chart, event.form, "backfill", now)
    outputs = review(chart, settings.case_rules, settings.alerts, now).outputs
    return _encode(chart), [(output.key, output.record and _to_json(output.record)) for output in outputs]


def text_key(event: Event) -> str | None:
    """For text that the risk model may read."""
    return f"text:{event.form.digest:x}" if event.form.text_digest and event.form.kind in WINDOW_KINDS else None
