"""The layout of the paper's Dataset K: one row a case, with lists of dated reports."""

import ast
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from wardwatch.models.errors import UserError
from wardwatch.stream.formats.files import open_text
from wardwatch.stream.formats.tables import Row, Table
from wardwatch.training.importers.tables import find_file

NOTICE = (
    "Times are the source's, and need a time zone setting unless they have offsets. The layout has no discharge date, "
    "so a case with no death gets an invented discharge two days after its last form. Tag: covid-test-positive."
)

_LISTS = {
    "admission": "admission reports",
    "radiology": "radiology reports",
    "lab": "lab reports",
    "diagnosis": "icd diagnoses",
}
_COLUMNS = {
    "patient": ["patient id"],
    "case": ["case id"],
    "admitted": ["hospitalization date", "hospitalisation date"],
    "ventilation": ["alv placement date", "alv date"],
    "death": ["death date"],
    "test": ["covid-19 test result", "covid test"],
} | {kind: [name, f"list of {name}", f"list of {name} with dates"] for kind, name in _LISTS.items()}


def events(path: Path) -> Iterator[dict[str, Any]]:
    file = find_file(path, "*.csv", "*.tsv", "*.csv.gz", "*.tsv.gz")
    table = Table(str(file), lambda: open_text(file), _COLUMNS, ["patient", "case", "admitted", "admission"], None)
    for row in table.rows():
        try:
            yield from _case(row, table)
        except (ValueError, SyntaxError, KeyError, TypeError, RecursionError, MemoryError):
            raise UserError(
                f"{file}:{row.line} needs a patient id, a case id, readable dates, and lists like "
                '[["2020-03-01 08:00", "text"]] or [{"date": "2020-03-01 08:00", "text": "text"}]'
            ) from None


def _case(row: Row, table: Table) -> Iterator[dict[str, Any]]:
    cells = row.cells
    admitted = table.moment(cells["admitted"]) if "admitted" in cells else None
    forms = [("admission", admitted, "")] if admitted else []
    for kind in _LISTS:
        for item in ast.literal_eval(cells.get(kind, "[]")):
            date, value = (item["date"], item.get("text") or item["code"]) if isinstance(item, dict) else item
            forms.append((kind, table.moment(date), value))
    forms += [(kind, table.moment(cells[kind]), "") for kind in ("ventilation", "death") if kind in cells]
    if forms and "death" not in cells:
        last = max(
            (datetime.fromisoformat(time) for _, time, _ in forms), key=lambda moment: moment.replace(tzinfo=None)
        )
        forms.append(("discharge", (last + timedelta(days=2)).isoformat(), ""))
    positive = cells.get("test", "").lower() in ("positive", "pos", "1", "true", "yes", "detected", "+")
    common = {"patient_id": cells["patient"], "visit_id": cells["case"], "tags": ["covid-test-positive"] * positive}
    for number, (kind, time, value) in enumerate(forms):
        content = {"icd_codes": [value]} if kind == "diagnosis" else {"text": value}
        yield common | {"event_id": f"{cells['case']}-{number}", "time": time, "form_name": kind} | content
