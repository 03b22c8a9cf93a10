"""What MIMIC-III and MIMIC-IV share: admissions, codes, intensive care, ventilation and notes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from wardwatch.training.importers.tables import form, read_table

_INVASIVE_VENTILATION = {"9670", "9671", "9672", "5A1935Z", "5A1945Z", "5A1955Z"}


@dataclass
class Stay:
    patient_id: str
    visit_id: str
    admitted: datetime
    left: datetime

    def form(self, event_id: str, time: datetime, name: str, text: str = "", **fields: Any) -> dict[str, Any]:
        """Whatever belongs to a stay is timed inside it, so that it cannot open or end another."""
        time = min(max(time, self.admitted), self.left)
        return form(self.patient_id, f"{self.visit_id}-{event_id}", time, name, text, visit_id=self.visit_id, **fields)


def moment(text: str) -> datetime:
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def structured_events(path: Path, prefix: str, stays: dict[str, Stay]) -> Iterator[dict[str, Any]]:
    """Fills `stays`, by admission id, as it goes."""
    for row in read_table(path, "admissions", "subject_id", "hadm_id", "admittime", "dischtime", "deathtime"):
        admitted = moment(row["admittime"])
        stay = Stay(f"{prefix}-{row['subject_id']}", row["hadm_id"], admitted, max(admitted, moment(row["dischtime"])))
        stays[stay.visit_id] = stay
        facts = [row.get(column, "") for column in ("admission_type", "admission_location", "diagnosis")]
        yield stay.form("admission", admitted, "admission", ". ".join(fact.capitalize() for fact in facts if fact))
        yield stay.form("end", stay.left, "death" if row["deathtime"] else "discharge")
    codes: dict[tuple[str, int], list[str]] = defaultdict(list)
    for row in read_table(path, "diagnoses_icd", "hadm_id"):
        if code := _code(row):
            codes[row["hadm_id"], int(row.get("icd_version", 9))].append(code)
    for (visit, version), own in codes.items():
        if stay_of := stays.get(visit):
            yield stay_of.form(f"icd{version}", stay_of.left, "diagnosis", icd_codes=own, icd_version=version)
    for stay, row in _of_stays(read_table(path, "icustays", "hadm_id", "intime", optional=True), stays):
        yield stay.form(f"icu-{row.get('icustay_id') or row['stay_id']}", moment(row["intime"]), "icu")
    for stay, row in _of_stays(read_table(path, "procedures_icd", "hadm_id", "seq_num", optional=True), stays):
        if _code(row) in _INVASIVE_VENTILATION:
            when = moment(row["chartdate"]) if row.get("chartdate") else stay.left
            yield stay.form(f"ventilation-{row['seq_num']}", when, "ventilation")


def note_events(
    rows: Iterable[dict[str, str]], stays: dict[str, Stay], kind_of: Callable[[dict[str, str]], str]
) -> Iterator[dict[str, Any]]:
    for stay, row in _of_stays(rows, stays):
        if row.get("iserror") in ("1", "1.0"):
            continue
        kind = kind_of(row)
        # A note with only a date may have been written at any hour of it.
        written = moment(row["charttime"]) if row["charttime"] else moment(row["chartdate"]).replace(hour=23, minute=59)
        note = stay.form(
            f"note-{row.get('note_id') or row['row_id']}",
            stay.left if kind == "discharge" else written,
            kind,
            row["text"],
        )
        yield note | {"received_at": max(note["time"], moment(row["storetime"]) if row["storetime"] else written)}


def _of_stays(rows: Iterable[dict[str, str]], stays: dict[str, Stay]) -> Iterator[tuple[Stay, dict[str, str]]]:
    return ((stays[row["hadm_id"]], row) for row in rows if row["hadm_id"] in stays)


def _code(row: dict[str, str]) -> str:
    return (row.get("icd_code") or row.get("icd9_code") or "").strip()
