"""From a message's bytes to an event, or to the reason why it is none."""

import re
from collections.abc import Mapping
from datetime import datetime, tzinfo
from functools import lru_cache
from typing import Annotated, Any, Literal

import msgspec
import orjson
from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

from wardwatch.stream.core.codes import read_codes
from wardwatch.stream.core.forms import RANKS, Event, Form
from wardwatch.stream.core.kinds import FormNames
from wardwatch.stream.core.mentions import MentionFinder
from wardwatch.stream.core.rules import Rules
from wardwatch.stream.core.times import to_instant

MAX_EVENT_BYTES = 1_000_000
# De-identified data sets shift their dates past 2200.
YEARS = range(1900, 2301)

_ENDINGS = ("discharge", "death", "rejection")
_DATE_ONLY = re.compile(r"(\d{4}-?\d\d-?\d\d)(Z|[+-]\d\d:\d\d)?")

_Short = Annotated[str, msgspec.Meta(max_length=256)]
_Id = _Short | int


class BadEvent(ValueError):
    """Its message names the field and the cause, never the value, which may identify a patient."""


class _Fields(msgspec.Struct):
    patient_id: _Id
    time: _Short
    form_name: _Short | None = None
    merged_into: _Id | None = None
    text: Annotated[str, msgspec.Meta(max_length=MAX_EVENT_BYTES)] | None = None
    icd_codes: Annotated[tuple[_Short, ...], msgspec.Meta(max_length=1000)] | None = None
    snomed_codes: Annotated[tuple[_Id, ...], msgspec.Meta(max_length=1000)] | None = None
    icd_version: Literal[9, 10, "9", "10"] | None = None
    event_id: _Id | None = None
    version: Annotated[int, msgspec.Meta(ge=0, le=2**53)] | None = None
    retracted: bool | None = None
    bound: bool | None = None
    received_at: _Short | None = None
    clinic_id: _Id | None = None
    ward: _Id | None = None
    visit_id: _Id | None = None
    tags: Annotated[tuple[_Short, ...], msgspec.Meta(max_length=100)] | None = None


def known_fields(document: dict[str, Any]) -> dict[str, Any]:
    """For writing an event out again. What else it holds is unchecked, and may be nested too deep to write."""
    return {name: value for name, value in document.items() if name in _Fields.__struct_fields__}


def parse_json(raw: bytes) -> Any:
    try:
        return orjson.loads(raw.removeprefix(b"\xef\xbb\xbf"))
    except orjson.JSONDecodeError as error:
        raise BadEvent(f"not valid JSON: {error.msg} at character {error.pos}") from None


class EventReader:
    def __init__(
        self,
        rules: Rules,
        names: FormNames,
        mentions: MentionFinder,
        zones: Mapping[str | None, tzinfo],
        icd_version: int,
    ) -> None:
        """`zones` holds each source's zone by `clinic_id`, and the site's under None."""
        self._rules = rules
        self._mentions = mentions
        self._zones = zones
        self._icd_version = icd_version
        self.kind_of = lru_cache(4096)(names.kind_of)
        self._read_entry = lru_cache(65536)(self._classify_entry)

    def read(self, document: Any) -> Event:
        try:
            fields = msgspec.convert(document, _Fields)
        except msgspec.ValidationError as error:
            raise BadEvent(explain_invalid(error)) from None
        patient_id, merged_into = _word(fields.patient_id), _word(fields.merged_into)
        name = "other" if merged_into else (fields.form_name or "").strip()
        if patient_id is None:
            raise BadEvent("patient_id: is empty")
        if not name:
            raise BadEvent("form_name: is missing or empty")
        if merged_into and fields.retracted:
            raise BadEvent("retracted: a merge cannot be undone")
        kind = self.kind_of(name)
        place = _word(fields.clinic_id), _word(fields.ward), _word(fields.visit_id)
        zone = self._zones.get(place[0]) or self._zones.get(None)
        moment = _moment("time", fields.time, zone, ends_the_day=kind in _ENDINGS)
        time = to_instant(moment)
        text = fields.text or ""
        text_digest = xxh3_64_intdigest(text.encode()) if text and not text.isspace() else 0
        codes, pneumonia, respiratory = (
            self._codes(fields) if fields.icd_codes or fields.snomed_codes else ((), False, False)
        )
        tags = fields.tags or ()
        content = orjson.dumps((time, name.casefold(), text_digest, codes, place, tags))
        form = Form(
            _word(fields.event_id) or xxh3_128_hexdigest(content)[:24],
            time,
            RANKS.get(kind or "other", 0),
            kind or "other",
            name,
            1 if fields.version is None else fields.version,
            bool(fields.retracted),
            xxh3_64_intdigest(content),
            text_digest,
            (moment.astimezone(zone) if zone else moment).toordinal(),
            codes,
            pneumonia,
            respiratory,
            self._mentions.affirmed(text, moment.year) if kind == "stay" or kind == "discharge" else (),
            *place,
            tags,
            bool(fields.bound and place[2]),
        )
        received_at = to_instant(_moment("received_at", fields.received_at, zone, True)) if fields.received_at else time
        return Event(patient_id, form, text, received_at, kind is not None, merged_into)

    def _codes(self, fields: _Fields) -> tuple[tuple[str, ...], bool, bool]:
        version = int(fields.icd_version or self._icd_version)
        found = {code for entry in fields.icd_codes or () for code in self._read_entry(entry, version)}
        found.update(self._classify(f"sct:{str(code).strip()}") for code in fields.snomed_codes or ())
        return tuple(sorted(c[0] for c in found)), any(c[1] for c in found), any(c[2] for c in found)

    def _classify_entry(self, written: str, version: int) -> list[tuple[str, bool, bool]]:
        return [self._classify(code) for code in read_codes(written, version)] if written.strip() else []

    def _classify(self, code: str) -> tuple[str, bool, bool]:
        """The code, whether it is pneumonia, and whether it is respiratory."""
        pneumonia = code in self._rules.pneumonia
        return code, pneumonia, pneumonia or code in self._rules.respiratory


def _moment(field: str, value: str, zone: tzinfo | None, ends_the_day: bool) -> datetime:
    """A date alone is that day's start, or its end for what must come after the day's other forms."""
    value = value.strip().upper()
    if len(value) <= 16 and (day := _DATE_ONLY.fullmatch(value)):
        value = f"{day[1]}T{'23:59:59' if ends_the_day else '00:00:00'}{day[2] or ''}"
    try:
        moment = datetime.fromisoformat(value)
    except ValueError:
        raise BadEvent(f"{field}: is not an ISO 8601 time such as 2024-03-01T08:00:00+01:00") from None
    if moment.year not in YEARS:
        raise BadEvent(f"{field}: its year is outside {YEARS[0]} to {YEARS[-1]}")
    if moment.tzinfo is not None:
        return moment
    if zone is None:
        raise BadEvent(f"{field}: has no UTC offset, and no time zone is configured (set WARDWATCH_TIMEZONE)")
    return moment.replace(tzinfo=zone)


def _word(value: str | int | None) -> str | None:
    return None if value is None else str(value).strip() or None


def explain_invalid(error: msgspec.ValidationError) -> str:
    cause, _, path = str(error).rpartition(" - at `$.")
    if not cause:
        return f"not a form event: {error}"
    if cause.startswith("Invalid enum value"):  # the one message that quotes its input
        cause = "must be 9 or 10"
    return f"{path.rstrip('`')}: {cause}"
