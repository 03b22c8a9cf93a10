"""CSV and TSV exports, as people save them: any usual separator, a title above the header, dates spelt many ways."""

import csv
import logging
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from datetime import datetime
from functools import cached_property
from itertools import islice
from typing import IO, NamedTuple

from dateutil import parser

from wardwatch.models.errors import UserError
from wardwatch.stream.core.events import BadEvent
from wardwatch.stream.formats.adapting import Document
from wardwatch.stream.settings import Settings

log = logging.getLogger(__name__)

_SEPARATORS = ",\t;|"
_HEADER_WITHIN = 50
_USUAL_COLUMNS = {
    "patient_id": ("patient", "mrn"),
    "time": ("datetime", "timestamp", "form time", "date time", "form date", "date"),
    "form_name": ("form", "form type"),
    "authority": ("assigning authority",),
    "text": ("form text", "note text", "report text", "note"),
    "icd_codes": ("icd code", "icd", "icd10", "icd10 code", "icd10 codes", "icd9", "icd9 code", "diagnosis code"),
    "clinic_id": ("clinic",),
    "event_id": ("form id",),
    **dict.fromkeys(
        (
            "icd_version",
            "snomed_codes",
            "version",
            "retracted",
            "received_at",
            "ward",
            "visit_id",
            "tags",
            "merged_into",
        ),
        (),
    ),
}
_REQUIRED = ("patient_id", "time", "form_name")
_FLAGS = dict.fromkeys(("true", "yes", "y", "1"), True) | dict.fromkeys(("false", "no", "n", "0"), False)
_DAY_OR_MONTH_FIRST = re.compile(r"(\d\d?)([/.-])(\d\d?)\2(\d\d(?:\d\d)?)\b")
_HAS_A_CLOCK = re.compile(r"\d:\d\d|\d ?[ap]m\b", re.IGNORECASE)
_ROUNDED_BY_A_SPREADSHEET = re.compile(r"\d[.,]\d+E\+\d+")


class Row(NamedTuple):
    line: int
    cells: dict[str, str]  # by field; only those that are filled
    surplus: list[str]  # filled cells beyond the header's


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


class Table:
    def __init__(
        self,
        name: str,
        opener: Callable[[], AbstractContextManager[IO[str]]],
        columns: Mapping[str, Sequence[str]],
        required: Sequence[str],
        date_order: str | None,
    ) -> None:
        """`columns` gives each field's possible headings, the likeliest first."""
        self._name, self._opener, self._required, self._date_order = name, opener, required, date_order
        self._columns = {field: [_plain(name) for name in names] for field, names in columns.items()}

    def rows(self) -> Iterator[Row]:
        csv.field_size_limit(16_000_000)
        line = 0
        try:
            separator, above, places, headings = self._header
            code_names = self._columns.get("icd_codes", ())
            more_codes = [
                at
                for at, name in enumerate(headings)
                if (name in code_names or name.rstrip("0123456789") in code_names) and at != places.get("icd_codes")
            ]
            with self._opener() as file:
                reader = csv.reader(
                    islice(file, above + 1, None), delimiter=separator, skipinitialspace=True, strict=True
                )
                for cells in reader:
                    line = above + 1 + reader.line_num
                    filled = {
                        field: cells[at].strip()
                        for field, at in places.items()
                        if at < len(cells) and cells[at].strip()
                    }
                    if filled and not all(_plain(value) in self._columns[field] for field, value in filled.items()):
                        if more := [cells[at] for at in more_codes if at < len(cells)]:
                            filled["icd_codes"] = ";".join([filled.get("icd_codes", ""), *more])
                        # In a TSV that quotes nothing, a stray quote swallows the rows up to the next one.
                        swallowed = [
                            c for c in cells if separator == "\t" and "\n" in c and c.count("\t") >= len(headings) - 1
                        ]
                        yield Row(line, filled, swallowed + [cell for cell in cells[len(headings) :] if cell.strip()])
        except UnicodeDecodeError:
            raise UserError(f"{self._name} is not UTF-8; save it as CSV UTF-8") from None
        except csv.Error as error:
            raise UserError(
                f"{self._name}, after line {line}: a quote is unmatched, or a cell is huge ({error})"
            ) from None

    def moment(self, written: str) -> str:
        """In ISO 8601. What cannot be read comes back as it was, to be rejected with its row."""
        written = re.sub(r"(?:GMT|UTC)(?=[+-])", "", written)  # dateutil reads GMT+1 as POSIX does, the other way
        numeric = _DAY_OR_MONTH_FIRST.match(written)
        if re.match(r"\d{4}-\d\d-\d\d", written) and not re.search(r"(?i)[ap]m|utc|gmt|[ t]\d:| [+-]", written):
            return written
        day_first = bool(numeric) and self._is_day_first
        with suppress(ValueError, OverflowError):
            # Two defaults give one result only when the text itself has a year, a month and a day.
            one, other = (
                parser.parse(written, default=datetime(year, n, n), dayfirst=day_first, tzinfos=_named_zone)
                for year, n in ((2000, 1), (2004, 2))
            )
            if one == other and not (numeric and int(numeric[1]) != (one.day if day_first else one.month)):
                return (
                    one.isoformat()
                    if _HAS_A_CLOCK.search(written) or one.hour or one.minute
                    else one.date().isoformat()
                )
        return written

    @cached_property
    def _is_day_first(self) -> bool:
        if self._date_order:
            return self._date_order == "day-first"
        orders, dotted, short = set(), True, set()
        for row in self.rows():
            for field, cell in row.cells.items():
                if field != "text" and (found := _DAY_OR_MONTH_FIRST.match(cell)):
                    orders |= {first for first, part in ((True, found[1]), (False, found[3])) if int(part) > 12}
                    dotted = dotted and found[2] == "."
                    if len(found[1]) == len(found[4]) == 2:
                        short.add((found[1], found[4]))
        # 24/03/01 may be year first too, unless the first part varies more than the last, as days do beside years.
        firsts, lasts = {first for first, _ in short}, {last for _, last in short}
        if orders == {True} and short and not dotted and len(firsts) <= len(lasts) and max(lasts) <= "31":
            raise UserError(
                f"{self._name}: its dates are ambiguous, as their two-digit year could be first or last. "
                "Save them with four digits, or set date_order if the year is last"
            )
        if len(orders) == 1 or (dotted and not orders):
            return orders != {False}
        why = "some put the day first and some the month" if orders else "none shows which is the day"
        raise UserError(f"{self._name}: its dates are ambiguous, as {why}. Set date_order to day-first or month-first")

    @cached_property
    def _header(self) -> tuple[str, int, dict[str, int], list[str]]:
        """The separator, how many lines lie above the header, each field's column, and all the headings."""
        with self._opener() as file:
            lines = list(islice(file, _HEADER_WITHIN))
        best: tuple[str, int, dict[str, int], list[str]] = (",", 0, {}, [])
        for above, line in enumerate(lines):
            for separator in _SEPARATORS:
                headings = [
                    _plain(cell) for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
                ]
                places = {
                    field: headings.index(found[0])
                    for field, names in self._columns.items()
                    if (found := [name for name in names if name in headings])
                }
                if len(places) > len(best[2]):
                    best = separator, above, places, headings
                    if "time" in places and "date" in headings and headings[places["time"]] == "time":
                        places["date"] = headings.index("date")
                        self._columns["date"] = ["date"]
        if missing := [field for field in self._required if field not in best[2]]:
            raise UserError(
                f"{self._name} has no column for {', '.join(missing)}. Name the site's headings under [columns]"
            )
        for field in ("text", "icd_codes"):
            if (
                field in self._columns
                and field not in best[2]
                and not any(h.startswith("icd") for h in best[3] if field != "text")
            ):
                log.warning(
                    "%s has no column for %s. If it should, name its heading under [columns]", self._name, field
                )
        return best


def _named_zone(name: str | None, offset: int | None) -> int | None:
    if name and offset is None:
        raise ValueError("an abbreviation such as CST names more than one zone")
    return offset


def event_table(name: str, opener: Callable[[], AbstractContextManager[IO[str]]], settings: Settings) -> Table:
    if unknown := settings.columns.keys() - _USUAL_COLUMNS.keys():
        raise UserError(f"bad setting: [columns] names {', '.join(sorted(unknown))}, which events do not have")
    named = settings.columns
    columns = {field: [named[field]] if field in named else [field, *usual] for field, usual in _USUAL_COLUMNS.items()}
    return Table(name, opener, columns, [*_REQUIRED, *named], settings.date_order)


def event_of(row: Row, table: Table) -> Document:
    """Cells stay text, so ids and codes keep their leading zeros."""
    if row.surplus:
        raise BadEvent("the row has more cells than the header: a separator or a quote in a cell is not escaped")
    document: Document = dict(row.cells)
    for field in ("patient_id", "event_id", "visit_id"):
        if _ROUNDED_BY_A_SPREADSHEET.fullmatch(document.get(field, "")):
            raise BadEvent(f"{field}: a spreadsheet has rounded it to scientific notation; export the column as text")
    if (authority := document.pop("authority", None)) and "patient_id" in document:
        document["patient_id"] = f"{authority}/{document['patient_id']}"
    if "date" in document:
        day, clock = document.pop("date"), document.get("time", "")
        document["time"] = day if not clock else clock if len(clock) > 16 else f"{table.moment(day)[:10]} {clock}"
    for field in {"time", "received_at"} & document.keys():
        document[field] = table.moment(document[field])
    for field in {"version", "icd_version"} & document.keys():
        if whole := re.fullmatch(r"(\d{1,16})(?:[.,]0+)?", document[field]):
            document[field] = int(whole[1])
    if "retracted" in document:
        document["retracted"] = _FLAGS.get(document["retracted"].lower(), document["retracted"])
    for field in {"icd_codes", "snomed_codes", "tags"} & document.keys():
        separators = r"[;|]|,(?=\D|\d{3})" if field == "icd_codes" else r"[;|,]"
        document[field] = [part for entry in re.split(separators, document[field]) if (part := entry.strip(" []'\""))]
    return document
