"""What the HL7 and FHIR adapters share: their result, their versions, and how they read codes and documents."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from wardwatch.stream.core.kinds import Kind
from wardwatch.stream.settings import Settings

Document = dict[str, Any]
System = Literal["icd9", "icd10", "snomed", "other"]

# Where two versions carry the same stamp, the later stage of a record's life wins.
OPEN, FINAL, CORRECTED, WITHDRAWN = range(4)
# A withdrawal is matched by id alone, so one that has no time needs none.
NO_TIME = "1900-01-01T00:00:00Z"

INTENSIVE_CARE = re.compile(r"\b[a-z]?(?:icu|itu)\d*\b|intensive care|critical care", re.IGNORECASE)
EXPIRED = re.compile(r"20|4[012]|exp\w*|died|dead|deceased", re.IGNORECASE)  # discharge dispositions
IMAGING = re.compile(r"\b(?:x-?ray|xr|cxr|ct|mri?|ultrasound|radiogra\w+|radiology|imaging)\b", re.IGNORECASE)
_NOT_INVASIVE = re.compile(r"non.?invasive|\b(?:cpap|bipap|niv)\b|ana?esthe|operative|surgery", re.IGNORECASE)
# Document types, by LOINC and by HL7's table 0270.
_DOCUMENT_KINDS: dict[str, Kind] = {
    **dict.fromkeys(["34117-2", "47039-3", "67851-6", "67852-4", "HP"], "admission"),
    **dict.fromkeys(["18842-5", "11490-0", "28655-9", "DS"], "discharge"),
    **dict.fromkeys(["11506-3", "34746-8", "PR"], "stay"),
    **dict.fromkeys(["18748-4", "68604-8", "DI"], "radiology"),
    "11502-2": "lab",
}


@dataclass
class Adapted:
    documents: list[Document] = field(default_factory=list)  # in the JSON event format
    problems: list[str] = field(default_factory=list)  # why some part gave none
    skipped: list[str] = field(default_factory=list)  # the types of the parts that are none of our business


def version_of(stamp: datetime | int, stage: int) -> int:
    if isinstance(stamp, datetime):
        stamp = max(0, round(stamp.timestamp() * 1000))
    return min(stamp * 4 + stage, 2**53)


def withdrawal(document: Document) -> Document:
    kept = {name: document[name] for name in ("patient_id", "event_id", "version", "clinic_id") if name in document}
    return kept | {"form_name": "other", "time": document.get("time") or NO_TIME, "retracted": True}


def system_of(name: str) -> System | None:
    """From HL7's table 0396, a FHIR system's URI, or an OID."""
    name = name.lower().replace("-", "").replace(" ", "")
    if name.startswith("i9") or "icd9" in name or name.endswith("113883.6.103"):
        return "icd9"
    if name.startswith("i10") or "icd10" in name or name.endswith(("113883.6.90", "113883.6.3")):
        return "icd10"
    return "snomed" if name.startswith(("sct", "snm")) or "snomed" in name or name.endswith("113883.6.96") else None


def code_fields(codings: Iterable[tuple[System, str]]) -> Document:
    """Each code with its own system, since one record can mix them."""
    prefixes = {"icd9": "ICD9|", "icd10": "ICD10|", "other": ""}
    found = [(system, code) for system, code in codings if code]
    return {
        "icd_codes": [prefixes[system] + code for system, code in found if system != "snomed"],
        "snomed_codes": [code for system, code in found if system == "snomed"],
    }


def note_within_a_stay(name: str, kind: Kind | None, inpatient: bool) -> str:
    """The form name for a note of a feed that has its own admissions and discharges: it must begin and end nothing."""
    if kind == "admission":
        return "diagnosis"  # whose text the risk model reads
    return ("stay" if inpatient else "visit") if kind in ("stay", "discharge") else name


def is_invasive_ventilation(codes: Iterable[str], title: str, settings: Settings, context: str = "") -> bool:
    known = {code.replace(".", "").upper() for code in settings.ventilation_codes}
    listed = any(code.replace(".", "").upper() in known for code in codes)
    named = settings.reader.kind_of(title[:256]) == "ventilation"
    return (listed or named) and not _NOT_INVASIVE.search(f"{title} {context}")


def name_document(titles: Iterable[str], codes: Iterable[str], settings: Settings) -> tuple[str, Kind | None]:
    """A form name and its type. An unknown title is kept, so that it is reported and a site can map it."""
    names = [*filter(None, titles), *(_DOCUMENT_KINDS.get(code, code) for code in codes if code)]
    name = next((name for name in names if settings.reader.kind_of(name[:256])), names[0] if names else "document")
    return name[:256], settings.reader.kind_of(name[:256])
