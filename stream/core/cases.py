"""The five rules that find a run's pneumonia case, and the window of text that the risk model reads."""

from bisect import bisect_left
from typing import Literal, NamedTuple

import msgspec

from wardwatch.stream.core.forms import Form
from wardwatch.stream.core.kinds import WINDOW_KINDS
from wardwatch.stream.core.rules import Rules
from wardwatch.stream.core.timeline import Hospitalization, Run

Status = Literal["provisional", "open", "closed"]


class Case(msgspec.Struct):
    run: Run
    forms: list[Form]
    status: Status
    hospitalizations: list[Hospitalization]  # those that begin in the case

    @property
    def latest_hospitalization(self) -> Hospitalization | None:
        return self.hospitalizations[-1] if self.hospitalizations else None

    def window(self, rules: Rules) -> list[Form]:
        return window_of(self.run, self.hospitalizations[-1], rules) if self.hospitalizations else []

    def outcome_forms(self, rules: Rules) -> list[Form]:
        """The forms that are, or that affirm, a death or ventilation."""
        events = {"death", "ventilation", "icu"} if rules.icu_is_outcome else {"death", "ventilation"}
        return [form for form in self.forms if form.kind in events or (form.affirms and events & set(form.affirms))]

    def is_well_formed(self, rules: Rules, by_mention: bool = False) -> bool:
        """The paper's test. With `by_mention`, an affirmed discharge or death stands in for the form."""
        if self.status != "closed" and not by_mention:
            return False
        first, last = self.forms[0].time, self.forms[-1].time
        ending = [form for form in self.forms if last - form.time <= rules.well_formed_end]
        ended = self.status == "closed" and any(form.kind in ("discharge", "death") for form in ending)
        said_so = by_mention and any("discharge" in form.affirms or "death" in form.affirms for form in ending)
        return (ended or said_so) and any(
            form.kind == "admission" and form.time - first <= rules.well_formed_admission for form in self.forms
        )


class Step(NamedTuple):
    rule: int
    words: str  # `{}` stands for the form
    form: Form

    def __str__(self) -> str:
        return f"Rule {self.rule}: {self.words.format(self.form.event_id)}."


def find_case(run: Run, rules: Rules, steps: list[Step] | None = None) -> Case | None:
    """`steps`, when it is given, collects what each rule did."""
    forms = run.forms

    def note(rule: int, words: str, position: int = 0) -> None:
        if steps is not None:
            steps.append(Step(rule, words, forms[position]))

    # 1. Start at the first respiratory code, (+) or at the admission before it.
    first = next((position for position, form in enumerate(forms) if form.respiratory), None)
    if first is None:
        note(1, "no form has a respiratory code, so there is no case")
        return None
    if rules.additions and (stay := run.within[first]) is not None:
        first = stay.start
    note(1, "the sequence starts at {}", first)

    # 2. End at the first standing discharge with no pneumonia code after it, (+) and no readmission.
    pneumonias = [position for position, form in enumerate(forms) if form.pneumonia]
    earliest = pneumonias[-1] if pneumonias else first
    end = next((d for d in run.standing_discharges if d >= earliest and not _is_readmitted(run, d, rules)), None)
    last = len(forms) - 1 if end is None else end
    note(2, "no discharge ends it, so it runs to {}" if end is None else "it ends at {}", last)

    # 3. Drop what comes before the last rejection that precedes any stay evidence.
    evidence = _first_between(run.stay_evidence, first, last)
    before_evidence = range(first, last + 1 if evidence is None else evidence)
    rejection = next((position for position in reversed(before_evidence) if forms[position].kind == "rejection"), None)
    first = first if rejection is None else rejection
    note(3, "no rejection cuts it" if rejection is None else "all before the rejection {} goes", first)

    # 4. No pneumonia code, no case.
    if (coded := _first_between(pneumonias, first, last)) is None:
        note(4, "it has no pneumonia code, so there is no case")
        return None
    note(4, "{} has a pneumonia code", coded)

    # 5. No stay evidence, no case, (+) unless the patient is still in hospital.
    in_hospital = run.leaves_in_hospital(last)
    if evidence is None and not (rules.additions and in_hospital):
        note(5, "it has no stay evidence, so there is no case")
        return None
    note(
        5,
        "no stay evidence yet, but still in hospital" if evidence is None else "{} shows a stay",
        evidence or 0,
    )

    own = forms[first : last + 1]
    discharged = not in_hospital and _first_between(run.standing_discharges, first, last) is not None
    closed = discharged or any(form.kind == "death" for form in own)
    status: Status = "closed" if closed else "provisional" if evidence is None else "open"
    return Case(run, own, status, [stay for stay in run.hospitalizations if first <= stay.start <= last])


def window_of(run: Run, stay: Hospitalization, rules: Rules) -> list[Form]:
    began = stay.admission.time
    earlier: list[Form] = []
    if rules.additions:  # (+) Films and bloods from the emergency department.
        for position in reversed(range(stay.start)):
            form = run.forms[position]
            if began - form.time > rules.before_admission:
                break
            if form.kind in ("radiology", "lab") and run.within[position] is None:
                earlier.append(form)
    return earlier[::-1] + [f for f in stay.forms if f.kind in WINDOW_KINDS and f.time - began <= rules.window]


def _is_readmitted(run: Run, discharge: int, rules: Rules) -> bool:
    if rules.additions:
        for position in range(discharge + 1, len(run.forms)):
            if run.forms[position].time - run.forms[discharge].time > rules.readmission:
                break
            if run.forms[position].kind == "admission":
                return True
    return False


def _first_between(positions: list[int], first: int, last: int) -> int | None:
    index = bisect_left(positions, first)
    return positions[index] if index < len(positions) and positions[index] <= last else None
