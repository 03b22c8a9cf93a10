"""What the importers share: finding a table, reading its rows and writing a form."""

import csv
import gzip
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from wardwatch.models.errors import UserError


def find_files(path: Path, *patterns: str) -> list[Path]:
    if not path.exists():
        raise UserError(f"{path} does not exist")
    candidates = sorted(path.rglob("*")) if path.is_dir() else [path]
    return [file for pattern in patterns for file in candidates if Path(file.name.lower()).match(pattern.lower())]


def find_file(path: Path, *patterns: str) -> Path:
    if not (found := find_files(path, *patterns)):
        raise UserError(f"{path} has no {' or '.join(patterns)}")
    return found[0]


def read_table(folder: Path, name: str, *columns: str, optional: bool = False) -> Iterator[dict[str, str]]:
    patterns = f"{name}.csv", f"{name}.csv.gz"
    if optional and not find_files(folder, *patterns):
        return
    path = find_file(folder, *patterns)
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig", newline="") as file:
        yield from read_rows(file, path.name, *columns)


def read_rows(lines: Iterable[str], name: str, *columns: str) -> Iterator[dict[str, str]]:
    """Column names are lower-cased: the full MIMIC-III shouts them and its demo does not."""
    csv.field_size_limit(10_000_000)
    rows = csv.DictReader(lines)
    rows.fieldnames = [column.strip().lower() for column in rows.fieldnames or ()]
    if missing := set(columns) - set(rows.fieldnames):
        raise UserError(f"{name} lacks the columns {', '.join(sorted(missing))}")
    return iter(rows)


def form(patient_id: str, event_id: str, time: datetime, name: str, text: str = "", **fields: Any) -> dict[str, Any]:
    return {"patient_id": patient_id, "event_id": event_id, "time": time, "form_name": name, "text": text} | fields
