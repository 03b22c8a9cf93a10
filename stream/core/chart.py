"""All that is kept about one patient, and how a form enters it.

These types are stored by position: new fields go last, with a default.
"""

from collections.abc import Iterable
from itertools import groupby
from operator import attrgetter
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
    forecasts: dict[str, float] = {}  # by model version, the last risk given before anything of the outcome was known
    outdated: bool = False  # the result stands, but another model is now served

    @property
    def has_unread_text(self) -> bool:
        return self.window_digest not in (0, self.scored_digest)

    @property
    def needs_score(self) -> bool:
        return self.outdated or self.has_unread_text

    @property
    def is_current(self) -> bool:
        return self.record.in_hospital and not self.record.stale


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


class Link(msgspec.Struct, frozen=True, order=True, array_like=True):
    time: int
    old: str
    new: str


class Merger(msgspec.Struct, array_like=True):
    links: list[Link]
    sources: dict[str, list[Form]]  # by the id under which they were sent, since event ids are unique only there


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
    merger: Merger | None = None  # when set, `forms` is derived from it
    merged_into: str | None = None
    waiting_since: int | None = None  # when the form came that left a patient in hospital waiting for the risk model

    def advance(self, now: int) -> None:
        """Revisions follow the clock's milliseconds, so they keep growing even when state has been rebuilt."""
        self.revision = max(self.revision + 1, now // 1000)


class Filed(msgspec.Struct):
    accepted: list[Event] = []
    replaced: list[Form] = []
    conflicting: list[Event] = []


def file_events(chart: Chart, events: Iterable[Event]) -> Filed:
    filed = Filed()
    if chart.merger is None:
        chart.forms = _file(chart.forms, events, filed)
        return filed
    sources = chart.merger.sources
    for origin, own in groupby(sorted(events, key=attrgetter("patient_id")), attrgetter("patient_id")):
        sources[origin] = _file(sources.get(origin, []), own, filed)
    pool_forms(chart)
    return filed


def pool_forms(chart: Chart) -> None:
    """A merged chart's forms. When two records use one id for different forms, the old record's gets a prefix."""
    assert chart.merger is not None
    forms: dict[str, Form] = {}
    for origin in sorted(chart.merger.sources, key=lambda origin: (origin != chart.patient_id, origin)):
        for form in chart.merger.sources[origin]:
            rival = forms.setdefault(form.event_id, form)
            if not _is_same_form(form, rival):
                renamed = msgspec.structs.replace(form, event_id=f"{origin}/{form.event_id}")
                forms[renamed.event_id] = renamed
            elif supersedes(form, rival):
                forms[form.event_id] = form
    chart.forms = list(forms.values())


def _is_same_form(one: Form, other: Form) -> bool:
    """After a merge, a hospital corrects the old record's forms under the new id."""
    bare_withdrawal = any(form.retracted and form.kind == "other" for form in (one, other))
    alike = bare_withdrawal or (one.kind == other.kind and abs(one.time - other.time) <= DAY)
    return one.digest == other.digest or (one.version != other.version and alike)


def _file(current: list[Form], events: Iterable[Event], filed: Filed) -> list[Form]:
    forms = {form.event_id: form for form in current}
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
    return list(forms.values())


def note_arrival(chart: Chart, form: Form, hold: Hold | None, now: int) -> None:
    if hold:
        chart.holds.add(hold)
    if hold != "backfill" and form.kind in ("admission", "stay", "icu") and form.time <= now + DAY:
        chart.in_bed_at = form.time if chart.in_bed_at is None else max(chart.in_bed_at, form.time)
