"""Diabetes-130 (Strack et al., 2014): ten years of US inpatient encounters, with three ICD-9 codes each."""

import io
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from wardwatch.models.errors import UserError
from wardwatch.training.importers.tables import find_file, form, read_rows

NOTICE = (
    "The source has no prose and no dates. Each encounter becomes an admission form, rendered from age and sex and "
    "carrying its three codes, and a death or discharge form. Times are invented: encounters keep the order of "
    "their ids and lie 90 days apart, whatever came of them."
)

_TABLE = "diabetic_data.csv"
_CODES = ("diag_1", "diag_2", "diag_3")
_COLUMNS = ("encounter_id", "patient_nbr", "age", "gender", "time_in_hospital", "discharge_disposition_id", *_CODES)
_EXPIRED = {"11", "19", "20", "21"}
_FIRST_ADMISSION = datetime(1999, 1, 1, 8, tzinfo=UTC)


def events(path: Path) -> Iterator[dict[str, Any]]:
    patients: dict[str, list[dict[str, str]]] = defaultdict(list)
    for row in read_rows(io.StringIO(_read(find_file(path, _TABLE, "*.zip"))), _TABLE, *_COLUMNS):
        patients[row["patient_nbr"]].append({column: row[column] for column in _COLUMNS})
    for number, encounters in patients.items():
        patient = f"diabetes130-{number}"
        for position, row in enumerate(sorted(encounters, key=lambda row: int(row["encounter_id"]))):
            visit = row["encounter_id"]
            admitted = _FIRST_ADMISSION + timedelta(days=90 * position)
            text = f"{row['gender']}, aged {row['age'].strip('[)').replace('-', ' to ')}."
            codes = [_restore_zeros(row[column]) for column in _CODES if row[column] != "?"]
            yield form(
                patient, f"{visit}-in", admitted, "admission", text, icd_codes=codes, icd_version=9, visit_id=visit
            )
            ended = admitted + timedelta(days=int(row["time_in_hospital"]), hours=4)
            name = "death" if row["discharge_disposition_id"] in _EXPIRED else "discharge"
            yield form(patient, f"{visit}-out", ended, name, visit_id=visit)


def _read(path: Path) -> str:
    if path.suffix.lower() != ".zip":
        return path.read_text("utf-8-sig")
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            if name.endswith(_TABLE):
                return archive.read(name).decode("utf-8-sig")
    raise UserError(f"{path} has no {_TABLE}")


def _restore_zeros(code: str) -> str:
    """The source writes 038 as 38."""
    category, dot, detail = code.partition(".")
    return category.zfill(3) + dot + detail if category.isdigit() else code
