"""Reading and writing files of events, one JSON object a line, gzipped or not."""

import gzip
import io
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

import orjson
from tqdm import tqdm

from wardwatch.models.errors import UserError
from wardwatch.stream.core.events import MAX_EVENT_BYTES, BadEvent, EventReader
from wardwatch.stream.core.forms import Event
from wardwatch.stream.core.records import Output
from wardwatch.stream.core.rejections import reject


class Message(NamedTuple):
    path: Path
    line: int
    raw: bytes

    @property
    def source(self) -> str:
        return f"{self.path}:{self.line}"


def progress(items: Iterable[Any] | None = None, *, name: str, **options: Any) -> "tqdm[Any]":
    """A bar on a terminal, a line every half minute in a log, and nothing for a job that ends quickly."""
    interval = 0.2 if os.isatty(2) else 30
    return tqdm(items, desc=name, delay=2, mininterval=interval, maxinterval=60, leave=False, **options)


def create_private(path: Path) -> IO[bytes]:
    """These files hold patient data, so only their owner may read them."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600))


def read_messages(paths: Sequence[Path]) -> Iterator[Message]:
    for path in paths:
        if not path.exists() or path.is_dir():
            raise UserError(f"{path} is not a file")
    with progress(name="reading", unit=" messages", unit_scale=True) as bar:
        for path in paths:
            with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
                try:
                    for number, line in enumerate(_lines(cast(IO[bytes], file)), 1):
                        if line := line.removeprefix(b"\xef\xbb\xbf").strip():
                            bar.update()
                            yield Message(path, number, line)
                except (EOFError, gzip.BadGzipFile) as error:
                    raise UserError(f"{path} is not a whole gzip file: {type(error).__name__}") from None


def _lines(file: IO[bytes]) -> Iterator[bytes]:
    """A line past the limit is cut just beyond it, where it will be refused, so that it cannot fill the memory."""
    # Latin-1 maps bytes to characters one to one: this splits at any line ending and changes nothing else.
    text = io.TextIOWrapper(file, encoding="latin-1")
    while line := text.readline(MAX_EVENT_BYTES + 8):
        rest = line
        while rest and not rest.endswith("\n"):
            rest = text.readline(MAX_EVENT_BYTES)
        yield line.encode("latin-1")


def read_events(paths: Sequence[Path], reader: EventReader, rejected: list[Output]) -> Iterator[tuple[Event, Message]]:
    for message in read_messages(paths):
        try:
            yield reader.decode(message.raw), message
        except BadEvent as error:
            rejected.append(reject(str(error), message.source, message.raw))


def write_events(events: Iterable[dict[str, Any]], path: Path) -> int:
    count = 0
    with create_private(path) as plain, gzip.open(plain, "wb", 3) if path.suffix == ".gz" else plain as file:
        for event in progress(events, name="writing", unit=" events", unit_scale=True):
            file.write(orjson.dumps(event, option=orjson.OPT_APPEND_NEWLINE))
            count += 1
    return count
