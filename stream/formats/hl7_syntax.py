"""HL7 v2 as segments and values. python-hl7 splits a message; this adds what real senders need around it."""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta, timezone
from functools import partial
from typing import Any

import hl7

from wardwatch.stream.core.events import BadEvent

# A byte-order mark, MLLP's start of block and blank lines may all come first.
START = re.compile(rb"(?:\xef\xbb\xbf|[\x0b\s])*(?:MSH|FHS|BHS)[^\w\s]")
MAX_DELIMITERS = 500_000

_NEXT_MESSAGE = re.compile(rb"(?:^|(?<=[\r\n\x0b\x1c]))(?:\xef\xbb\xbf)?(?=MSH[^\w\s]{4})")
_ENVELOPE = re.compile(rb"(?:\xef\xbb\xbf)?(?:FHS|BHS|BTS|FTS)(?:[^\w\s]|$)")
_SEGMENT = re.compile(r"[A-Z][A-Z0-9]{2}(?:[^\w\s]|$)")
# Table 0211. UTF-8 is a superset of ASCII, the standard's default.
_CHARSETS = {"": "utf-8", "ASCII": "utf-8", "UNICODE UTF-8": "utf-8", "UNICODE": "utf-8", "UTF-8": "utf-8"}
_CHARSETS |= {f"8859/{part}": f"iso8859-{part}" for part in (*range(1, 10), 15)}
_CHARSETS |= {"ISO-8859-1": "iso8859-1", "WINDOWS-1252": "cp1252", "CP1252": "cp1252"}
_TIME = re.compile(r"(\d{8})(?:(\d\d)(\d\d)?(\d\d)?(\.\d{1,6})?)?([+-]\d{4})?")


def split_messages(raw: bytes) -> Iterator[bytes]:
    """The messages of a batch or a stream, without their framing."""
    for part in _NEXT_MESSAGE.split(raw):
        lines = (line.strip(b"\x0b\x1c") for line in part.splitlines())
        if message := b"\r".join(line for line in lines if line.strip() and not _ENVELOPE.match(line)):
            yield message


def _as_is(sequence: list[Any], **_: Any) -> list[Any]:
    return sequence


class _PlainLists(hl7.Factory):  # type: ignore[misc]
    """Building and indexing the library's own containers takes longer than its parsing."""

    create_message = create_field = create_repetition = create_component = _as_is
    create_segment = partial(_as_is)  # the parser knows a segment by this function's identity


class Segment:
    def __init__(self, fields: Any, message: "Message") -> None:
        self._fields, self._message = fields, message
        self.name: str = fields[0][0] if fields else ""

    def get(self, field: int, component: int = 1, part: int = 1, repeat: int = 1) -> str:
        """Counted from 1, as the standard does. What is absent, or HL7's null, is empty."""
        value = self._fields[field] if field < len(self._fields) else ""
        for position in (repeat, component, part):
            if isinstance(value, str):
                value = value if position == 1 else ""
            else:
                value = value[position - 1] if position <= len(value) else ""
        return "" if value == '""' else self._message.unescape(value).strip()

    def repeats(self, field: int) -> range:
        return range(1, len(self._fields[field]) + 1 if field < len(self._fields) else 1)

    def prose(self, field: int) -> str:
        """A line a repeat. Senders forget to escape ^ and & in prose, so they are kept as typed."""
        repeats = (self._message.as_typed(self._fields[field][number - 1]) for number in self.repeats(field))
        return "\n".join(self._message.unescape(line) for line in repeats if line != '""').strip()

    def time(self, field: int) -> str | None:
        """In ISO 8601. A time without an offset takes that of MSH-7, which the standard makes the default."""
        # Senders fill an unknown time with zeros, and the standard allows a year or a month alone.
        if not (written := self.get(field)).strip("0") or (written.isdigit() and len(written) in (4, 6)):
            return None
        try:
            if not (found := _TIME.fullmatch(written)):
                raise ValueError
            day, hour, minute, second, fraction, offset = found.groups()
            moment = datetime.fromisoformat(f"{day}T{hour or '00'}{minute or '00'}{second or '00'}{fraction or ''}")
            if offset := offset or self._message.offset:
                away = timedelta(hours=int(offset[:3]), minutes=int(offset[0] + offset[3:]))
                moment = moment.replace(tzinfo=timezone(away))
        except ValueError:
            raise BadEvent(f"{self.name}-{field}: is not an HL7 time such as 20240301080000+0100") from None
        return moment.isoformat() if hour else moment.date().isoformat() + moment.isoformat()[19:]


class Message:
    def __init__(self, raw: bytes) -> None:
        if not re.match(rb"MSH[!-/:-@[-`{-~]{5}", raw):
            raise BadEvent("MSH: the message does not begin with it and its encoding characters")
        if sum(raw.count(raw[index : index + 1]) for index in (3, 4, 5, 7)) + raw.count(b"\r") > MAX_DELIMITERS:
            raise BadEvent(f"the message has more than {MAX_DELIMITERS:,} fields and components")
        header = raw.partition(b"\r")[0].split(raw[3:4])
        named = header[17].split(raw[5:6])[0].decode("latin-1").strip().upper() if len(header) > 17 else ""
        if (charset := _CHARSETS.get(named)) is None:
            raise BadEvent("MSH-18: is not ASCII, UNICODE UTF-8 or an 8859 character set")
        try:
            text = raw.decode(charset)
        except UnicodeDecodeError:
            raise BadEvent(
                f"MSH-18: the message is not in {charset}, which is what it declares or the default"
            ) from None
        field, component, repeat, escape, part = list(text[3:8])
        self._charset, self._escape = charset, escape
        self._escaped = {"F": field, "S": component, "R": repeat, "E": escape, "T": part, "H": "", "N": ""}
        self._sequence = re.compile(
            rf"{re.escape(escape)}([FSRETHN]|X(?:[0-9A-Fa-f]{{2}})+|\.[a-z]{{2}}[ +-]*\d*){re.escape(escape)}"
        )
        # A line that is no segment is the rest of a report that had a bare line break in it.
        lines = (
            f"\r{line}" if _SEGMENT.match(line) and line[3:4] in (field, "") else f"\n{line}"
            for line in text.split("\r")
        )
        try:
            self.segments = [Segment(fields, self) for fields in hl7.parse("".join(lines), factory=_PlainLists)]
        except (hl7.HL7Exception, IndexError, AssertionError):
            raise BadEvent("MSH: its encoding characters cannot be used") from None
        self.header = self.segments[0]
        sent = _TIME.fullmatch(self.header.get(7))
        self.offset = sent[6] if sent else None

    def first(self, name: str) -> Segment:
        return next((segment for segment in self.segments if segment.name == name), Segment([], self))

    def as_typed(self, repeat: str | list[Any]) -> str:
        if isinstance(repeat, str):
            return repeat
        return self._escaped["S"].join(c if isinstance(c, str) else self._escaped["T"].join(c) for c in repeat)

    def unescape(self, text: str) -> str:
        """Not python-hl7's, which logs the text that it cannot read and drops all after a lone backslash."""
        return self._sequence.sub(self._replace, text) if self._escape in text else text

    def _replace(self, found: re.Match[str]) -> str:
        code = found[1]
        if code[0] == "X":
            return bytes.fromhex(code[1:]).decode(self._charset, "replace")
        return self._escaped.get(code, "\n" if code[:3] in (".br", ".sp", ".ce") else " ")
