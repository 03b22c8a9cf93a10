"""Dead letters."""

from base64 import b64decode, b64encode

from xxhash import xxh3_128_hexdigest

from wardwatch.stream.core.events import MAX_EVENT_BYTES
from wardwatch.stream.core.records import Output, RejectedRecord

CONFLICT = "event_id, version: two different forms share them; one was kept, by a rule that ignores arrival order"


def reject(reason: str, source: str, raw: bytes) -> Output:
    """`source` locates the input, so that a repeat of it has the same id."""
    kept = raw[:MAX_EVENT_BYTES]
    record = RejectedRecord(xxh3_128_hexdigest(source.encode()), 1, reason, source, "", "utf-8", len(kept) < len(raw))
    try:
        record.input = kept.decode()
    except UnicodeDecodeError:
        record.input, record.input_encoding = b64encode(kept).decode(), "base64"
    return Output("rejected", record.rejection_id, record)


def rejected_input(record: RejectedRecord) -> bytes:
    return b64decode(record.input) if record.input_encoding == "base64" else record.input.encode()
