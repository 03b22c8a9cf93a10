"""A score as a FHIR R4 RiskAssessment."""

import re
from typing import Any

from wardwatch.stream.core.records import RiskRecord

NAME = "risk-fhir"
_FHIR_ID = re.compile(r"[A-Za-z0-9.-]{1,64}")


def risk_assessment(score: RiskRecord) -> dict[str, Any]:
    """One resource a case. Each new score is a new version of it."""
    subject: dict[str, Any] = {"type": "Patient", "identifier": {"value": score.patient_id}}
    if _FHIR_ID.fullmatch(score.patient_id):
        subject["reference"] = f"Patient/{score.patient_id}"
    meta: dict[str, Any] = {"versionId": str(score.revision), "lastUpdated": score.scored_at}
    if score.demo:
        meta["security"] = [{"system": "http://terminology.hl7.org/CodeSystem/v3-ActReason", "code": "HTEST"}]
    outcome = {"text": "Death or invasive ventilation in this episode of pneumonia"}
    return {
        "resourceType": "RiskAssessment",
        "id": score.case_id,
        "meta": meta,
        "status": "final",
        "method": {"text": f"Wardwatch {score.model_version}"},
        "subject": subject,
        "occurrenceDateTime": score.as_of,
        "prediction": [{"outcome": outcome, "probabilityDecimal": round(score.risk, 4)}],
    }
