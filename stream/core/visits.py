"""A patient's forms grouped into the visits that the next-diagnosis model reads."""

from collections.abc import Iterable

import msgspec

from wardwatch.stream.core.forms import Form
from wardwatch.stream.core.timeline import Run


class Visit(msgspec.Struct, array_like=True):
    time: int  # of its first form
    codes: tuple[str, ...]
    complete: bool  # false while the patient is in hospital, when more codes may come


class History(msgspec.Struct, array_like=True):
    visits: list[Visit]  # oldest first
    died: bool

    @property
    def coded(self) -> list[Visit]:
        return [visit for visit in self.visits if visit.codes]


def history_of(runs: Iterable[Run]) -> History:
    visits: dict[object, Visit] = {}
    codes: dict[object, set[str]] = {}
    died = False
    for run in runs:
        # A form that names no visit belongs to the one that its hospitalization names.
        stay_keys = {
            stay.start: _named_visit(stay.forms) or (stay.admission.event_id,) for stay in run.hospitalizations
        }
        going_on = {stay.start for stay in run.hospitalizations if stay.in_progress}
        for form, stay in zip(run.forms, run.within, strict=True):
            died = died or form.kind == "death"
            key = form.visit_id or (stay_keys[stay.start] if stay else form.day if form.codes else None)
            if key is None:
                continue
            if key not in visits:
                visits[key], codes[key] = Visit(form.time, (), True), set()
            if form.codes:
                codes[key].update(form.codes)
            if stay is not None and stay.start in going_on:
                visits[key].complete = False
    for visit, found in zip(visits.values(), codes.values(), strict=True):
        visit.codes = tuple(sorted(found))
    return History(list(visits.values()), died)


def _named_visit(forms: list[Form]) -> str | None:
    return next((form.visit_id for form in forms if form.visit_id), None)
