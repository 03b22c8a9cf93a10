"""One pass over a patient's forms settles runs, hospitalizations, standing discharges and stay evidence."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator

import msgspec
from msgspec.structs import replace

from wardwatch.stream.core.forms import Form, sort_key
from wardwatch.stream.core.rules import Rules

_CONTINUES_A_STAY = frozenset({"stay", "icu", "ventilation", "discharge", "death"})
_PROVES_A_STAY = frozenset({"icu", "ventilation", "death"})


class Hospitalization(msgspec.Struct):
    start: int  # of its admission, among its run's forms
    forms: list[Form]
    ended: bool = False  # by a standing discharge, a rejection or a death
    lapsed_at: int | None = None  # when the next run began, if nothing had ended it

    @property
    def admission(self) -> Form:
        return self.forms[0]

    @property
    def in_progress(self) -> bool:
        return not self.ended and self.lapsed_at is None

    @property
    def ventilated(self) -> bool:
        return any(form.kind == "ventilation" for form in self.forms)

    def is_over(self, now: int) -> bool:
        """A lapse counts only once its time has come, so that a mistyped future date sends nobody home."""
        return self.ended or (self.lapsed_at is not None and self.lapsed_at <= now)


class Run(msgspec.Struct):
    """The lists of numbers hold positions in `forms`, in order."""

    forms: list[Form] = []
    within: list[Hospitalization | None] = []  # for each form, the hospitalization that holds it
    hospitalizations: list[Hospitalization] = []
    standing_discharges: list[int] = []
    stay_evidence: list[int] = []

    def leaves_in_hospital(self, position: int) -> bool:
        stay = self.within[position]
        return stay is not None and not (stay.ended and stay.forms[-1] is self.forms[position])


def build_runs(current_forms: Iterable[Form], rules: Rules) -> list[Run]:
    forms = [form for form in current_forms if not form.retracted]
    forms = sorted(_bind(forms) if any(form.bound for form in forms) else forms, key=sort_key)
    deaths = [form.time for form in forms if form.kind == "death"]
    admissions = [form.time for form in forms if form.kind == "admission"]
    runs: list[Run] = []
    stay: Hospitalization | None = None
    previous = 0
    for form in forms:
        kind, time = form.kind, form.time
        if not runs or (time - previous > rules.gap and not _is_quiet_stay(form, previous, stay, rules)):
            if stay is not None:
                stay.lapsed_at, stay = time, None
            runs.append(run := Run())
        previous, position = time, len(run.forms)
        if stay is None and kind == "admission":
            run.hospitalizations.append(stay := Hospitalization(position, []))
        run.forms.append(form)
        run.within.append(stay)
        stands = kind == "discharge" and _stands(time, stay, deaths, admissions, rules)
        if stands:
            run.standing_discharges.append(position)
        if kind == "stay" or (
            rules.additions  # (+)
            and stay is not None
            and (kind in _PROVES_A_STAY or time - run.forms[stay.start].time > rules.stay_after)
        ):
            run.stay_evidence.append(position)
        if stay is not None:
            stay.forms.append(form)
            if stands or kind == "rejection" or kind == "death":
                stay.ended, stay = True, None
    return runs


def _bind(forms: list[Form]) -> Iterator[Form]:
    """Move each bound form into its own stay. A bound discharge with no stay of its own must end nobody else's."""
    began: dict[str | None, int] = {}
    ended: dict[str | None, int] = {}
    for form in forms:
        if form.kind == "admission":
            began[form.visit_id] = min(form.time, began.get(form.visit_id, form.time))
        elif form.kind in ("discharge", "death"):
            ended[form.visit_id] = min(form.time, ended.get(form.visit_id, form.time))
    for form in forms:
        if form.bound and form.visit_id in began and form.kind != "discharge":
            yield replace(form, time=max(began[form.visit_id], min(form.time, ended.get(form.visit_id, form.time))))
        elif form.bound and form.visit_id not in began and form.kind == "discharge":
            yield replace(form, kind="visit", rank=0)
        else:
            yield form


def _is_quiet_stay(form: Form, previous: int, stay: Hospitalization | None, rules: Rules) -> bool:
    """(+) A feed without daily notes can be silent for weeks about a patient who is still in bed."""
    return (
        rules.additions
        and stay is not None
        and form.kind in _CONTINUES_A_STAY
        and form.time - previous <= rules.long_stay
    )


def _stands(time: int, stay: Hospitalization | None, deaths: list[int], admissions: list[int], rules: Rules) -> bool:
    """(+) A discharge does not stand when it is the paperwork of a death or of a move between units."""
    if not rules.additions:
        return True
    own_admission = stay is not None and stay.admission.time == time
    return (
        _count_within(deaths, time, rules.death_after_discharge) == 0
        and _count_within(admissions, time, rules.transfer) == own_admission
    )


def _count_within(times: list[int], start: int, span: int) -> int:
    return bisect_right(times, start + span) - bisect_left(times, start)
