"""The eICU Collaborative Research Database (Pollard et al., 2018), in full or its demo."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from wardwatch.training.importers.tables import form, read_table

NOTICE = (
    "Forms are rendered from pick-list entries and values. Times within a hospital stay are the source's, counted "
    "from its first admission to intensive care, which is the admission here. Calendar dates are invented. A "
    "patient whom APACHE records as intubated gets a ventilation form at the end of that first day."
)

Row = dict[str, str]
_FIRST_ADMISSION = datetime(2014, 1, 1, 8, tzinfo=UTC)
_DAY = 24 * 60


@dataclass
class _Unit:
    """One stay in intensive care. The source counts minutes from its start."""

    patient_id: str
    unit_id: str
    began: datetime
    admitted: datetime
    left: datetime
    common: dict[str, Any]

    def at(self, minutes: str | int) -> datetime:
        return self.began + timedelta(minutes=int(minutes))

    def form(self, event_id: str, time: datetime, name: str, text: str = "", **fields: Any) -> dict[str, Any]:
        # Bloods from before the admission keep their time. All else is inside the stay.
        time = min(time if name == "lab" else max(time, self.admitted), self.left)
        return form(self.patient_id, f"{self.unit_id}-{event_id}", time, name, text, **self.common, **fields)


def events(path: Path) -> Iterator[dict[str, Any]]:
    units: dict[str, _Unit] = {}
    yield from _stays(path, units)

    def grouped(
        table: str, name: str, time: str, entered: str, phrase: Callable[[Row], str]
    ) -> Iterator[dict[str, Any]]:
        """Rows entered at one moment are one form."""
        groups = defaultdict(list)
        for row in read_table(path, table, "patientunitstayid", time, entered):
            if row["patientunitstayid"] in units:
                groups[row["patientunitstayid"], int(row[time]), int(row[entered] or row[time])].append(row)
        for (unit_id, minute, known), rows in groups.items():
            unit, text = units[unit_id], "\n".join(dict.fromkeys(map(phrase, rows)))
            # Where both are given, the ICD-9 code comes first.
            codes = [row["icd9code"].split(",")[0] for row in rows if row.get("icd9code")]
            made = unit.form(f"{table}-{minute}-{known}", unit.at(minute), name, text, icd_codes=codes, icd_version=9)
            yield made | {"received_at": max(made["time"], unit.at(max(minute, known)))}

    yield from grouped(
        "admissiondx",
        "diagnosis",
        "admitdxenteredoffset",
        "admitdxenteredoffset",
        lambda r: _tail(r["admitdxpath"], "|", 2),
    )
    yield from grouped(
        "pasthistory",
        "diagnosis",
        "pasthistoryoffset",
        "pasthistoryenteredoffset",
        lambda r: _tail(r["pasthistorypath"], "/", 2),
    )
    yield from grouped(
        "diagnosis", "diagnosis", "diagnosisoffset", "diagnosisoffset", lambda r: _tail(r["diagnosisstring"], "|", 2)
    )
    yield from grouped("physicalexam", "lab", "physicalexamoffset", "physicalexamoffset", _finding)
    yield from grouped(
        "lab", "lab", "labresultoffset", "labresultrevisedoffset", lambda r: f"{r['labname']} {r['labresulttext']}"
    )
    for unit_id, minute in _ventilation_starts(path).items():
        if unit := units.get(unit_id):
            yield unit.form("ventilation", unit.at(minute), "ventilation")


def _stays(path: Path, units: dict[str, _Unit]) -> Iterator[dict[str, Any]]:
    patients: dict[str, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in read_table(
        path, "patient", "uniquepid", "patienthealthsystemstayid", "hospitaladmitoffset", "hospitaldischargeoffset"
    ):
        patients[row["uniquepid"]][row["patienthealthsystemstayid"]].append(row)
    for patient, stays in patients.items():
        admitted = _FIRST_ADMISSION
        for visit, rows in sorted(stays.items(), key=lambda stay: (stay[1][0]["hospitaldischargeyear"], stay[0])):
            first = max(rows, key=lambda row: int(row["hospitaladmitoffset"]))
            left = admitted + timedelta(minutes=max(1, int(first["hospitaldischargeoffset"])))
            common = {"visit_id": visit, "clinic_id": first["hospitalid"]}
            for row in rows:
                began = admitted + timedelta(
                    minutes=int(first["hospitaladmitoffset"]) - int(row["hospitaladmitoffset"])
                )
                units[row["patientunitstayid"]] = _Unit(
                    f"eicu-{patient}", row["patientunitstayid"], began, admitted, left, common
                )
            unit = units[first["patientunitstayid"]]
            text = f"{first['gender']}. Age {first['age']}. To {first['unittype']} from {first['unitadmitsource']}."
            yield unit.form("admission", admitted, "admission", text)
            yield unit.form("icu", admitted, "icu")
            # With no known status it stays open, and training leaves it out.
            if ending := {"Expired": "death", "Alive": "discharge"}.get(first["hospitaldischargestatus"]):
                yield unit.form("end", left, ending)
            admitted = left + timedelta(days=120)


def _ventilation_starts(path: Path) -> dict[str, int]:
    starts: dict[str, list[int]] = defaultdict(list)
    for row in read_table(path, "treatment", "treatmentstring", "treatmentoffset"):
        if "|mechanical ventilation" in row["treatmentstring"] and "non-invasive" not in row["treatmentstring"]:
            starts[row["patientunitstayid"]].append(int(row["treatmentoffset"]))
    for row in read_table(path, "respiratorycare", "airwaytype", "respcarestatusoffset"):
        if "ETT" in row["airwaytype"]:
            starts[row["patientunitstayid"]].append(int(row["respcarestatusoffset"]))
    for row in read_table(path, "apacheapsvar", "intubated"):
        if row["intubated"] == "1":
            starts[row["patientunitstayid"]].append(_DAY)
    return {unit_id: min(minutes) for unit_id, minutes in starts.items()}


def _tail(path: str, separator: str, parts: int) -> str:
    return ": ".join(path.split(separator)[-parts:])


def _finding(row: Row) -> str:
    name, value = _tail(row["physicalexampath"], "/", 2), row["physicalexamtext"]
    return name if name.endswith(value) else f"{name.removesuffix(': Current')} {value}"
