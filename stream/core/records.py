"""What subscribers receive. The published JSON Schemas are generated from these types."""

from datetime import datetime
from typing import Annotated, Literal

import msgspec

from wardwatch.stream.core.cases import Status

Probability = Annotated[float, msgspec.Meta(ge=0, le=1)]
NotScored = Literal["no_admission_form", "no_text", "awaiting_model", "text_expired", "model_failed"]
AlertState = Literal["raised", "escalated", "acknowledged", "resolved", "retracted"]
AuditAction = Literal["login", "logout", "view_board", "view_patient", "acknowledge", "grant", "revoke"]


class Passage(msgspec.Struct, frozen=True):
    """Characters `start` up to, but not including, `end` of a form's text."""

    event_id: str
    start: int
    end: int


class CaseRecord(msgspec.Struct):
    """A pneumonia or COVID-19 case."""

    case_id: str
    patient_id: str
    revision: int
    event_ids: list[str]
    status: Status
    well_formed: bool
    outcome: bool
    window_event_ids: list[str]
    not_scored_reason: NotScored | None
    stale: bool
    started_at: datetime
    last_form_at: datetime
    admitted_at: datetime | None
    pneumonia_coded_at: datetime
    in_hospital: bool
    ventilated: bool
    clinic_id: str | None
    ward: str | None


class RiskRecord(msgspec.Struct):
    """The risk of death or invasive ventilation, from the text of a case's window."""

    case_id: str
    patient_id: str
    revision: int
    as_of: datetime
    scored_at: datetime
    risk: Probability
    model_version: str
    demo: bool
    tokens: int
    truncated: bool


class AlertRecord(msgspec.Struct):
    """A change to the alert of one hospitalization."""

    alert_id: str
    case_id: str
    patient_id: str
    revision: int
    state: AlertState
    risk: Probability
    threshold: Probability
    reason: str
    at: datetime
    admitted_at: datetime
    admission_event_id: str
    acknowledged: bool
    model_version: str
    demo: bool
    passages: list[Passage]
    acknowledged_by: str | None = None


class Prediction(msgspec.Struct):
    category: str
    title: str
    probability: Probability
    new: bool


class DiagnosesRecord(msgspec.Struct):
    """The likeliest diagnoses at a patient's next visit, best first."""

    patient_id: str
    revision: int
    visits: int
    visit_complete: bool
    model_version: str
    demo: bool
    unknown_codes: int
    predictions: list[Prediction]


class RejectedRecord(msgspec.Struct):
    """Input that was not used. This is the only output that can hold form text."""

    rejection_id: str
    revision: int
    reason: str
    source: str
    input: str
    input_encoding: Literal["utf-8", "base64"]
    input_truncated: bool


class AuditRecord(msgspec.Struct):
    """Something that a person or a program did with patient data, or with access to it."""

    audit_id: str
    revision: int
    at: datetime
    user: str
    action: AuditAction
    patient_id: str | None = None
    alert_id: str | None = None
    subject: str | None = None  # the user whose access was granted or revoked


Record = CaseRecord | RiskRecord | AlertRecord | DiagnosesRecord | RejectedRecord | AuditRecord
RECORD_TYPES: dict[str, type[Record]] = {
    "cases": CaseRecord,
    "risk": RiskRecord,
    "alerts": AlertRecord,
    "diagnoses": DiagnosesRecord,
    "rejected": RejectedRecord,
}
# With those that only the live system gives.
TOPIC_TYPES = RECORD_TYPES | {"shadow": RiskRecord, "audit": AuditRecord}


class Output(msgspec.Struct):
    name: str  # a key of TOPIC_TYPES
    key: str
    record: Record | None  # None withdraws the key
