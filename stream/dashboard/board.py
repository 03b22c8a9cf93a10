"""The ward as the output topics tell it. Records may come twice, late, or ahead of their case."""

import uuid
from datetime import datetime, timedelta
from typing import Literal

import msgspec

from wardwatch.stream.core.alerts import ACTIVE
from wardwatch.stream.core.records import AlertRecord, CaseRecord, NotScored, RiskRecord
from wardwatch.stream.live.store import patient_key


class Row(msgspec.Struct):
    """A patient in hospital with a pneumonia case."""

    key: str
    patient_id: str
    case_id: str
    state: Literal["scored", "not_scored", "ventilated"]
    not_scored_reason: NotScored | None
    score: RiskRecord | None
    previous_risk: float | None
    alert: AlertRecord | None  # only while it is active
    clinic_id: str | None
    ward: str | None
    admitted_at: datetime | None
    last_form_at: datetime
    coded_late: bool
    stale: bool


class Changes(msgspec.Struct):
    cursor: str
    whole: bool  # these are all the rows, and any others are to be dropped
    patients: list[Row]
    gone: list[str]


class _Known(msgspec.Struct):
    cases: dict[str, CaseRecord] = {}
    scores: dict[tuple[int, str], RiskRecord] = {}  # by revision and case
    alerts: dict[str, AlertRecord] = {}
    unscored_at: dict[str, int] = {}  # by case, its last revision with no score; those before it are void
    revision: int = 0


class Board:
    def __init__(self, window: timedelta) -> None:
        self._window = window
        self._known: dict[str, _Known] = {}
        self._cases: dict[str, tuple[int, str | None]] = {}  # each case's revision, and its patient unless withdrawn
        self._touched: set[str] = set()
        # In the order of their last change, so that a subscriber's cursor is all the state that it needs.
        self._rows: dict[str, tuple[int, Row | None]] = {}
        self._run, self._sequence, self._horizon = uuid.uuid4().hex[:12], 0, 0

    def take_case(self, case_id: str, revision: int, record: CaseRecord | None) -> None:
        seen, owner = self._cases.get(case_id, (-1, None))
        if revision <= seen:
            return
        self._cases[case_id] = revision, record.patient_id if record else None
        if record is not None:
            known = self._touch(record.patient_id, revision)
            known.cases[case_id] = record
            if record.not_scored_reason:
                known.unscored_at[case_id] = revision
        elif owner is not None:
            self._touch(owner, revision).cases.pop(case_id, None)

    def take_score(self, record: RiskRecord) -> None:
        self._touch(record.patient_id, record.revision).scores[record.revision, record.case_id] = record

    def take_alert(self, record: AlertRecord) -> None:
        alerts = self._touch(record.patient_id, record.revision).alerts
        if record.revision > alerts.setdefault(record.alert_id, record).revision:
            alerts[record.alert_id] = record

    def refresh(self) -> bool:
        """Bring the rows up to date with what has been taken. Returns whether any changed."""
        before = self._sequence
        for patient_id in self._touched:
            key = patient_key(patient_id)
            if (row := self._row(key, self._known[patient_id])) != self.row(key):
                self._sequence += 1
                self._rows.pop(key, None)
                self._rows[key] = self._sequence, row
        self._touched.clear()
        return self._sequence != before

    def row(self, key: str) -> Row | None:
        return self._rows.get(key, (0, None))[1]

    def scores(self, patient_id: str) -> list[RiskRecord]:
        return [score for _, score in sorted(self._known.get(patient_id, _Known()).scores.items())]

    def since(self, cursor: str | None) -> Changes:
        """Everything, when the cursor is from another run of the dashboard, or too old."""
        run, _, number = (cursor or "").partition("-")
        seen = int(number) if run == self._run and number.isdecimal() and len(number) < 20 else -1
        changes = Changes(f"{self._run}-{self._sequence}", not self._horizon <= seen <= self._sequence, [], [])
        for key, (sequence, row) in reversed(self._rows.items()):
            if sequence <= seen and not changes.whole:
                break
            if row is not None:
                changes.patients.append(row)
            elif not changes.whole:
                changes.gone.append(key)
        changes.patients.sort(key=_rank)
        return changes

    def forget(self, before_revision: int) -> None:
        """Those who left the board, or went stale, long ago. Revisions follow the clock's milliseconds."""
        self.refresh()
        old = [name for name, known in self._known.items() if known.revision < before_revision]
        for patient_id in old:
            if (row := self.row(patient_key(patient_id))) and _may_have_left(row):
                self._touch(patient_id, 0).cases.clear()
        self.refresh()
        for patient_id in old:
            if self.row(key := patient_key(patient_id)) is None:
                del self._known[patient_id]
                self._horizon = max(self._horizon, self._rows.pop(key, (0, None))[0])
        self._cases = {
            case_id: (revision, owner)
            for case_id, (revision, owner) in self._cases.items()
            if revision >= before_revision or owner in self._known
        }

    def _touch(self, patient_id: str, revision: int) -> _Known:
        self._touched.add(patient_id)
        known = self._known.setdefault(patient_id, _Known())
        known.revision = max(known.revision, revision)
        return known

    def _row(self, key: str, known: _Known) -> Row | None:
        alert = max((a for a in known.alerts.values() if a.state in ACTIVE), key=lambda a: a.revision, default=None)
        alerted = alert and alert.admitted_at

        def has_alert(case: CaseRecord) -> bool:
            return alert is not None and (case.case_id == alert.case_id or case.admitted_at == alerted)

        # A case can lack its admission form, or seem to have lapsed through a mistyped date, and still be in a bed.
        present = [
            case
            for case in known.cases.values()
            if case.in_hospital or has_alert(case) or (case.status != "closed" and not case.stale)
        ]
        if not present:
            return None
        case = max(present, key=lambda case: (has_alert(case), case.in_hospital, case.started_at, case.revision))
        void = known.unscored_at.get(case.case_id, 0)
        own = [s for (revision, name), s in sorted(known.scores.items()) if name == case.case_id and revision > void]
        reason = case.not_scored_reason or (None if own else "awaiting_model")
        # Another model's score would show as a change in the patient.
        earlier = [
            s
            for s in own[:-1]
            if case.admitted_at and s.as_of >= case.admitted_at and s.model_version == own[-1].model_version
        ]
        return Row(
            key=key,
            patient_id=case.patient_id,
            case_id=case.case_id,
            state="ventilated" if case.ventilated else "not_scored" if reason else "scored",
            not_scored_reason=reason,
            score=None if reason else own[-1],
            previous_risk=earlier[-1].risk if earlier and not reason else None,
            alert=alert,
            clinic_id=case.clinic_id,
            ward=case.ward,
            admitted_at=case.admitted_at,
            last_form_at=case.last_form_at,
            coded_late=case.admitted_at is not None and case.pneumonia_coded_at - case.admitted_at > self._window,
            stale=case.stale,
        )


def _may_have_left(row: Row) -> bool:
    return row.stale and row.alert is None


def _rank(row: Row) -> tuple[bool, bool, float, str]:
    """An unknown risk goes first, where it cannot be taken for a low one."""
    return _may_have_left(row), row.state == "ventilated", -(row.score.risk if row.score else 2), row.patient_id
