"""Montefiore's COVID-19 inpatients (Altschul et al., 2020): one row a patient, rendered as forms."""

import warnings
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import openpyxl

from wardwatch.models.errors import UserError
from wardwatch.training.importers.tables import find_file, form

NOTICE = (
    "The source has no prose and no times. Forms are rendered from its columns, and every time is invented: "
    "admission and laboratory forms on the first day, then a stay form, then death or discharge after at least "
    "two days. Length of stay, severity score and race are in no form. Tags: derivation, validation."
)

HISTORY = {
    "MI": "myocardial infarction",
    "PVD": "peripheral vascular disease",
    "CHF": "heart failure",
    "CVD": "cerebrovascular disease",
    "DEMENT": "dementia",
    "COPD": "COPD",
    "DM Complicated": "complicated diabetes",
    "DM Simple": "diabetes",
    "Renal Disease": "renal disease",
    "OldSyncope": "syncope",
    "OldOtherNeuro": "other neurological disease",
    "OtherBrnLsn": "brain lesion",
}
FINDINGS = {"All CNS": "neurological signs", "Stroke": "stroke", "Seizure": "seizure"}
VITALS = {"OsSats": "Oxygen saturation", "Temp": "Temperature", "MAP": "Mean arterial pressure"}
LABS = {
    "Ddimer": "D-dimer",
    "Plts": "Platelets",
    "INR": "INR",
    "BUN": "BUN",
    "Creatinine": "Creatinine",
    "Sodium": "Sodium",
    "Glucose": "Glucose",
    "AST": "AST",
    "ALT": "ALT",
    "WBC": "WBC",
    "Lympho": "Lymphocytes",
    "IL6": "IL-6",
    "Ferritin": "Ferritin",
    "CrctProtein": "CRP",
    "Procalcitonin": "Procalcitonin",
    "Troponin": "Troponin",
}
_FIRST_ADMISSION = datetime(2020, 3, 1, 8, tzinfo=UTC)


def read_rows(path: Path) -> list[dict[str, Any]]:
    """By patient. A missing measurement, which the source writes as zero (or as 0 °F), is None."""
    with warnings.catch_warnings(action="ignore"):  # about spreadsheet features that hold no data
        sheet = openpyxl.load_workbook(find_file(path, "*.xlsx"), read_only=True, data_only=True).worksheets[0]
        header, *lines = sheet.iter_rows(values_only=True)
    needed = {"Derivation cohort", "LOS", "Death", "Age", *HISTORY, *FINDINGS, *VITALS, *LABS}
    if missing := needed - set(header):
        raise UserError(f"{path} is not the Montefiore table: it lacks the columns {', '.join(sorted(missing))}")
    # Of the two columns named Age, the later holds years and wins.
    rows: list[dict[str, Any]] = [dict(zip(map(str, header), line, strict=True)) for line in lines if any(line)]
    for number, row in enumerate(rows, 1):
        row |= {column: None for column in VITALS | LABS if not row[column] or row[column] < 0}
        row["patient_id"] = f"montefiore-{number:04}"
    return rows


def events(path: Path) -> Iterator[dict[str, Any]]:
    for number, row in enumerate(read_rows(path)):
        admitted = _FIRST_ADMISSION + timedelta(minutes=14 * number)
        common: dict[str, Any] = {
            "clinic_id": "montefiore",
            "tags": ["derivation" if row["Derivation cohort"] else "validation"],
        }
        history, findings = (", ".join(v for k, v in names.items() if row[k]) for names in (HISTORY, FINDINGS))
        admission = (
            f"Age {row['Age']}. History: {history or 'none'}. Findings: {findings or 'none'}. {_values(row, VITALS)}"
        )
        patient = row["patient_id"]
        yield form(patient, "admission", admitted, "admission", admission.strip(), icd_codes=["U07.1"], **common)
        yield form(patient, "lab", admitted + timedelta(hours=2), "lab", _values(row, LABS) or "No results.", **common)
        yield form(patient, "stay", admitted + timedelta(hours=30), "stay", **common)
        ended = admitted + timedelta(days=max(2, min(row["LOS"], 60)))
        yield form(patient, "end", ended, "death" if row["Death"] else "discharge", **common)


def _values(row: dict[str, Any], names: dict[str, str]) -> str:
    return " ".join(f"{name} {row[column]:.5g}." for column, name in names.items() if row[column] is not None)
