"""All that is kept about one patient, and how a form enters it.

These types are stored by position: new fields go last, with a default.
"""

from collections.abc import Iterable
from typing import Literal

import msgspec

from wardwatch.stream.core.forms import Event, Form, conflicts, supersedes
from wardwatch.stream.core.records import AlertRecord, CaseRecord, NotScored, Passage
from wardwatch.stream.core.times import DAY

# How far an admitted patient is coded. Only those with a pneumonia code are scored.
Coding = Literal["none", "other", "pneumonia"]

# Why a patient's alerts must wait: a discharge may be further down a back-fill, or down intake's own backlog.
Hold = Literal["backfill", "behind"]


class Score(msgspec.Struct, frozen=True, array_like=True):
    risk: float
    threshold: float
    model_version: str
    demo: bool
    tokens: int
    truncated: bool
    passages: list[Passage] = []


class TrackedCase(msgspec.Struct, array_like=True):
    record: CaseRecord  # as last published
    window_digest: int  # of the text that the model should read; 0 when there is none
    scored_digest: int = 0  # of the text that it last read
    result: Score | NotScored = "awaiting_model"

    @property
    def needs_score(self) -> bool:
        return self.window_digest not in (0, self.scored_digest)


class Alert(msgspec.Struct, array_like=True):
    record: AlertRecord  # as last published
    paged_risk: float  # when it was last raised or escalated
    event_ids: list[str]  # its hospitalization's first forms, by which it is found again after corrections


class Seal(msgspec.Struct, array_like=True):
    """What a chart remembers of the old runs that have been put away."""

    first_time: int  # of the first form that is not put away
    first_event_id: str
    event_marks: bytes
    unscored: bool


class Chart(msgspec.Struct, array_like=True):
    patient_id: str
    revision: int = 0
    forms: list[Form] = []  # retracted ones too, so that an older version arriving late stays withdrawn
    cases: list[TrackedCase] = []
    alerts: list[Alert] = []
    visits_digest: int = 0
    predicted_digest: int = 0  # of the visits and the model behind the last prediction
    holds: set[Hold] = set()
    in_bed_at: int | None = None  # the latest clinical time at which a live form showed the patient in hospital
    due: int | None = None  # when the clock alone will next change it
    coding: Coding | None = None  # None when not in hospital
    seal: Seal | None = None

    def advance(self, now: int) -> None:
        """Revisions follow the clock's milliseconds, so they keep growing even when state has been rebuilt."""
        self.revision = max(self.revision + 1, now // 1000)


class Filed(msgspec.Struct):
    accepted: list[Event] = []
    replaced: list[Form] = []
    conflicting: list[Event] = []


def file_events(chart: Chart, events: Iterable[Event]) -> Filed:
    filed = Filed()
    forms = {form.event_id: form for form in chart.forms}
    for event in events:
        new = event.form
        if (old := forms.get(new.event_id)) is not None:
            if conflicts(new, old):
                filed.conflicting.append(event)
            # The same form again is still taken when new settings read it differently.
            if new == old or supersedes(old, new):
                continue
            filed.replaced.append(old)
        forms[new.event_id] = new
        filed.accepted.append(event)
    chart.forms = list(forms.values())
    return filed


def note_arrival(chart: Chart, form: Form, hold: Hold | None, now: int) -> None:
    if hold:
        chart.holds.add(hold)
    if hold != "backfill" and form.kind in ("admission", "stay", "icu") and form.time <= now + DAY:
        chart.in_bed_at = form.time if chart.in_bed_at is None else max(chart.in_bed_at, form.time)
