"""Patients' lives as forms: clinic visits, admissions, refusals, readmissions, and paperwork that is late or wrong."""

import heapq
import math
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from random import Random
from typing import Any

from wardwatch.training.simulator.notes import INTUBATED, Presentation, Writer

Document = dict[str, Any]

START = datetime(2024, 1, 1, tzinfo=UTC)
_ADMISSIONS_A_DAY = 20
# Code, name, prevalence at 70, and the acute condition that it leads to.
_CHRONIC = (
    ("I10", "hypertension", 0.45, "I63.9"),
    ("E11.9", "type 2 diabetes", 0.25, "L03.115"),
    ("J44.9", "COPD", 0.15, "J44.1"),
    ("I50.9", "heart failure", 0.14, "I50.23"),
    ("N18.3", "chronic kidney disease", 0.14, "N17.9"),
    ("I48.91", "atrial fibrillation", 0.12, "I63.9"),
    ("M17.9", "osteoarthritis", 0.2, "S72.001A"),
    ("F03.90", "dementia", 0.07, "N39.0"),
)
_PNEUMONIAS = ("J18.9", "J18.9", "J15.9", "J13", "J12.9", "U07.1", "U07.1", "U07.1")
_NAMES = {
    "admission": ("Admission note", "History and Physical", "admission"),
    "stay": ("Progress note", "Ward round"),
    "radiology": ("Chest X-ray", "Chest CT", "Radiology report"),
    "lab": ("Lab results", "Blood chemistry"),
    "discharge": ("Discharge summary",),
    "rejection": ("Refusal of hospitalization",),
    "visit": ("Outpatient visit", "GP visit"),
    "other": ("Dietitian referral",),
}


def simulate(patients: int, seed: int, late_signal: bool = False) -> Iterator[Document]:
    """In order of `received_at`. With `late_signal`, no admission note says anything of use in its first 512 tokens."""
    waiting: list[tuple[datetime, int, int, Document]] = []
    for number in range(patients):
        arrives = START + timedelta(days=number / _ADMISSIONS_A_DAY)
        # Nobody who arrives later has a form before this, so these can go and memory stays bounded.
        while waiting and waiting[0][0] < arrives - timedelta(days=_Life.EARLIEST_DAYS):
            yield heapq.heappop(waiting)[-1]
        for index, form in enumerate(_Life(seed, number, late_signal).live(arrives)):
            heapq.heappush(waiting, (form["received_at"], number, index, form))
    yield from (entry[-1] for entry in sorted(waiting))


class _Life:
    EARLIEST_DAYS = 300

    def __init__(self, seed: int, number: int, late_signal: bool) -> None:
        self._random = random = Random(f"{seed}:{number}")
        self._writer = Writer(random, late_signal)
        self._id = f"sim{seed}-{number:06}"
        self._age = round(min(99, max(18, random.gauss(66, 16))))
        self._chronic = [entry for entry in _CHRONIC if random.random() < entry[2] * self._age / 70]
        self._clinic = random.choice(("north", "north", "south", "east"))
        self._ward = random.choice("ABCD")
        self._forms: list[Document] = []

    def live(self, arrives: datetime) -> list[Document]:
        random = self._random
        for _ in range(random.randint(0, 2 + len(self._chronic))):
            self._visit(arrives - timedelta(days=random.uniform(12, self.EARLIEST_DAYS)))
        pneumonia = random.choice(_PNEUMONIAS) if random.random() < 0.75 else None
        now: datetime | None = arrives.replace(microsecond=0)
        while now is not None:
            now = self._episode(now, pneumonia)
            if now is not None and random.random() < 0.1:  # back within the week, to go on with treatment
                now += timedelta(days=random.uniform(1, 6))
            elif now is not None and random.random() < 0.2:
                now += timedelta(days=random.uniform(20, 120))
                pneumonia = random.choice(_PNEUMONIAS) if random.random() < 0.4 else None
            else:
                if now is not None and random.random() < 0.6:
                    self._visit(now + timedelta(days=random.uniform(5, 40)))
                break
        return self._forms

    def _episode(self, admitted: datetime, pneumonia: str | None) -> datetime | None:
        """Returns when the patient left, or None for one who died."""
        random, write = self._random, self._writer
        severity = random.gauss((self._age - 66) / 40 + 0.15 * (len(self._chronic) - 1.5), 0.9)
        complaint = "cough, fever and breathlessness" if pneumonia else "feeling generally unwell"
        patient = Presentation(self._age, severity, [entry[1] for entry in self._chronic], complaint)
        if pneumonia and random.random() < 0.06:
            self._add("admission", admitted, write.admission(patient, long=False), [pneumonia])
            self._add("rejection", admitted + timedelta(hours=1), "Admission is not needed. Treat at home.")
            if random.random() < 0.5:
                return admitted
            admitted += timedelta(days=random.uniform(1, 3))
        cause = pneumonia or random.choice([entry[3] for entry in self._chronic] or ["K52.9", "N39.0"])
        coded_late = pneumonia and random.random() < 0.15
        if random.random() < 0.25:
            self._add(
                "radiology",
                admitted - timedelta(hours=random.uniform(0.5, 3)),
                write.radiology(patient, bool(pneumonia)),
            )
        codes = [random.choice(("J20.9", "R05"))] if coded_late else [cause]
        self._add(
            "admission", admitted, write.admission(patient, long=bool(pneumonia)), codes + self._chronic_codes(0.5)
        )
        if pneumonia and random.random() < 0.04:  # the film does not bear the suspicion out
            self._add("radiology", admitted + timedelta(hours=1), write.radiology(patient, pneumonia=False))
            self._add("discharge", admitted + timedelta(hours=3), "Pneumonia is not confirmed. Discharged home.")
            return admitted
        for _ in range(random.randint(1, 3)):
            self._add("lab", admitted + timedelta(hours=random.uniform(0.5, 30)), write.lab(patient))
        if random.random() < 0.7:
            self._add(
                "radiology",
                admitted + timedelta(hours=random.uniform(1, 20)),
                write.radiology(patient, bool(pneumonia)),
            )
        if coded_late:
            self._add(
                "diagnosis", admitted + timedelta(hours=random.uniform(3, 40)), "Diagnosis revised: pneumonia.", [cause]
            )
        return self._stay(admitted, patient, cause, bool(pneumonia))

    def _stay(self, admitted: datetime, patient: Presentation, cause: str, pneumonia: bool) -> datetime | None:
        random = self._random
        # The second term is luck, which no text shows.
        odds = math.exp((-2.2 if pneumonia else -4) + 1.6 * patient.severity + random.gauss(0, 0.8))
        worsens = random.random() < odds / (1 + odds)
        days = 2 + min(25, round(random.lognormvariate(1.1 + 0.5 * worsens, 0.5)))
        ventilated_on = random.randint(1, days - 1) if worsens and random.random() < 0.7 else None
        for day in range(1, days):
            when = admitted + timedelta(days=day, hours=random.uniform(-4, 6))
            self._add("stay", when, INTUBATED if day == ventilated_on else self._writer.round())
            if day == ventilated_on and random.random() < 0.8:
                self._add("icu", when, "Transferred to intensive care.")
                self._add("ventilation", when, "Invasive ventilation started.")
            if random.random() < 0.03:
                self._add("other", when + timedelta(hours=2), "Seen by the dietitian.")
        left = admitted + timedelta(days=days, hours=random.uniform(0, 6))
        if worsens and (ventilated_on is None or random.random() < 0.5):
            self._add("death", left, "Death was confirmed.", [cause])
            return None
        if random.random() < 0.98:  # a few discharge forms are never written
            self._add("discharge", left, "Recovered, and discharged home.", [cause, *self._chronic_codes(0.9)])
        return left

    def _visit(self, when: datetime) -> None:
        self._add("visit", when, "Routine review in clinic.", self._chronic_codes(0.7) or ["Z00.00"])

    def _chronic_codes(self, share: float) -> list[str]:
        return [entry[0] for entry in self._chronic if self._random.random() < share]

    def _add(self, kind: str, when: datetime, text: str, codes: list[str] | None = None) -> None:
        random, when = self._random, when.replace(microsecond=0)
        delay = timedelta(minutes=round(random.uniform(120, 2400) if random.random() < 0.04 else random.uniform(1, 20)))
        form = {
            "patient_id": self._id,
            "event_id": f"f{len(self._forms):03}",
            "time": when,
            "received_at": when + delay,
            "form_name": random.choice(_NAMES.get(kind, (kind,))),
            "text": text,
            "icd_codes": codes or [],
            "clinic_id": self._clinic,
            "ward": None if kind == "visit" else self._ward,
            "tags": ["synthetic"],
        }
        self._forms.append(form)
        later = {"version": 2, "received_at": when + delay + timedelta(hours=random.randint(1, 12))}
        if kind in ("admission", "radiology") and random.random() < 0.04:
            self._forms.append(form | later | {"text": text + " Addendum: reviewed by the consultant, who agrees."})
        elif kind == "lab" and random.random() < 0.02:  # filed under the wrong patient
            self._forms.append(form | later | {"retracted": True})
