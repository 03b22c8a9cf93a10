"""Reading files of events in any format, and writing them as JSON lines."""

import bz2
import gzip
import os
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import IO, Any, NamedTuple

import orjson
from tqdm import tqdm

from wardwatch.models.errors import UserError
from wardwatch.stream.core.events import BadEvent
from wardwatch.stream.core.forms import Event
from wardwatch.stream.core.records import Output
from wardwatch.stream.core.rejections import reject
from wardwatch.stream.formats import hl7_syntax, tables
from wardwatch.stream.formats.messages import MAX_COMPOUND_BYTES, Decoded, decode
from wardwatch.stream.settings import Settings

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open}
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_HL7_MESSAGE = re.compile(rb"(?:\xef\xbb\xbf|[\x0b\x1c])*MSH[^\w\s]{4}")
# One JSON value spread over many lines: a list, or an object that does not close on the line where it opens.
_SPREAD_JSON = re.compile(rb'\s*(?:\[\s*[{\]]|\{\s*?[\r\n]|\{[^\r\n]*[,\[{] *[\r\n]+[ \t]*")')


class Message(NamedTuple):
    path: Path
    line: int
    raw: bytes
    problem: str | None = None  # what only the file's layout shows to be wrong with it

    @property
    def source(self) -> str:
        return f"{self.path}:{self.line}"

    def decode(self, settings: Settings) -> Decoded:
        return Decoded(problems=[self.problem]) if self.problem else decode(self.raw, settings)


def progress(items: Iterable[Any] | None = None, *, name: str, **options: Any) -> "tqdm[Any]":
    """A bar on a terminal, a line every half minute in a log, and nothing for a job that ends quickly."""
    interval = 0.2 if os.isatty(2) else 30
    return tqdm(items, desc=name, delay=2, mininterval=interval, maxinterval=60, leave=False, **options)


def create_private(path: Path) -> IO[bytes]:
    """These files hold patient data, so only their owner may read them."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600))


def open_text(path: Path, encoding: str = "utf-8-sig") -> IO[str]:
    return _OPENERS.get(path.suffix.lower(), open)(path, "rt", encoding=encoding, newline="")


def read_lines(path: Path) -> Iterator[Message]:
    """Those that are not blank. One past the limit is cut just beyond it, so that it cannot fill the memory."""
    # Latin-1 maps bytes to characters one to one: this splits at any line ending and changes nothing else.
    with open_text(path, "latin-1") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_COMPOUND_BYTES + 8), ""), 1):
            rest = line
            while rest and not rest.endswith(("\n", "\r")):
                rest = file.readline(MAX_COMPOUND_BYTES)
            if raw := line.encode("latin-1").removeprefix(_BYTE_ORDER_MARK).strip():
                yield Message(path, number, raw)


def read_messages(paths: Sequence[Path], settings: Settings) -> Iterator[Message]:
    """Each as it would go to Kafka. A table's rows become JSON events."""
    for path in paths:
        if not path.is_file():
            raise UserError(f"{path} is not a file")
    messages = chain.from_iterable(_file_messages(path, settings) for path in paths)
    return iter(progress(messages, name="reading", unit=" messages", unit_scale=True))


def read_events(paths: Sequence[Path], settings: Settings, rejected: list[Output]) -> Iterator[tuple[Event, Message]]:
    for message in read_messages(paths, settings):
        decoded = message.decode(settings)
        if decoded.problems:
            rejected.append(reject(decoded.reason, message.source, message.raw))
        for event in decoded.events:
            yield event, message


def _file_messages(path: Path, settings: Settings) -> Iterator[Message]:
    try:
        with open_text(path, "latin-1") as file:
            start = file.read(65536).encode("latin-1").removeprefix(_BYTE_ORDER_MARK)
        if start.startswith((b"\xff\xfe", b"\xfe\xff", b"PK\x03\x04")):
            raise UserError(f"{path} is UTF-16, a workbook or a zip file; save it as UTF-8 text")
        suffixes = set(path.name.lower().split(".")[1:])
        if hl7_syntax.START.match(start) or "hl7" in suffixes:
            yield from _hl7_messages(path)
        elif _SPREAD_JSON.match(start) and not suffixes & {"csv", "tsv"}:
            yield from _json_values(path)
        elif start.lstrip()[:1] in b"{" or suffixes & {"json", "jsonl", "ndjson"}:
            yield from read_lines(path)
        else:
            yield from _table_rows(path, settings)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise UserError(f"{path} is not a whole compressed file: {type(error).__name__}") from None


def _hl7_messages(path: Path) -> Iterator[Message]:
    def finished() -> Iterator[Message]:
        return (Message(path, first, raw) for raw in hl7_syntax.split_messages(b"\r".join(segments)))

    segments: list[bytes] = []
    first = size = 1
    for line in read_lines(path):
        if _HL7_MESSAGE.match(line.raw):
            yield from finished()
            segments, first, size = [], line.line, 0
        if size <= MAX_COMPOUND_BYTES:
            segments.append(line.raw)
            size += len(line.raw)
    yield from finished()


def _json_values(path: Path) -> Iterator[Message]:
    """The file is one value. A list gives a message an item, and `line` then counts items."""
    with open_text(path, "latin-1") as file:
        raw = file.read(20 * MAX_COMPOUND_BYTES).encode("latin-1").removeprefix(_BYTE_ORDER_MARK)
    try:
        value = orjson.loads(raw)
        items = [orjson.dumps(item) for item in (value if isinstance(value, list) else [value])]
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):  # JSON lines whose first is broken look the same
        yield from (
            read_lines(path) if ".json" not in path.suffixes else [Message(path, 1, raw[: MAX_COMPOUND_BYTES + 8])]
        )
    else:
        yield from (Message(path, number, item) for number, item in enumerate(items, 1))


def _table_rows(path: Path, settings: Settings) -> Iterator[Message]:
    table = tables.event_table(str(path), lambda: open_text(path), settings)
    for row in table.rows():
        try:
            yield Message(path, row.line, orjson.dumps(tables.event_of(row, table)))
        except BadEvent as error:  # in a shape that a worker will refuse too
            yield Message(
                path,
                row.line,
                orjson.dumps({"problem": str(error), "cells": row.cells, "more": row.surplus}),
                str(error),
            )


def write_events(events: Iterable[dict[str, Any]], path: Path) -> int:
    count = 0
    with create_private(path) as plain, gzip.open(plain, "wb", 3) if path.suffix == ".gz" else plain as file:
        for event in progress(events, name="writing", unit=" events", unit_scale=True):
            file.write(orjson.dumps(event, option=orjson.OPT_APPEND_NEWLINE))
            count += 1
    return count
