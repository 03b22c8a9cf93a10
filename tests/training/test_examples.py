import numpy as np
import pytest

from tests.helpers import PNEUMONIA, form, withdrawn
from wardwatch.models.errors import UserError
from wardwatch.models.gndp.graph import CodedVisit
from wardwatch.stream.core.merges import group_by_patient
from wardwatch.stream.settings import Settings
from wardwatch.training.diagnoses.examples import every_prefix, read_histories
from wardwatch.training.diagnoses.metrics import accuracy_at, precision_at
from wardwatch.training.risk.calibrate import choose_threshold
from wardwatch.training.risk.examples import build_cohort
from wardwatch.training.risk.recipes import Recipe
from wardwatch.training.risk.train import split

ADMISSION = form("admission", 0, PNEUMONIA, text="A")


def patients(*documents):
    return group_by_patient(map(Settings().reader.read, documents))


def cohort(*documents, rules="default"):
    return build_cohort(patients(*documents), Settings(rules=rules).case_rules)


def texts(example):
    return {moment: reading.texts for moment, reading in example.readings.items()}


def received(hours):
    return {"received_at": form("", hours)["time"]}


def test_input_is_only_what_had_been_received_by_the_moment_of_prediction():
    lab = form("lab", 2, text="L")
    (example,) = cohort(
        form("radiology", -1, text="X"),
        ADMISSION,
        ADMISSION | {"version": 2, "text": "A, and later died"} | received(90),
        lab,
        withdrawn(lab) | received(40),
        form("lab", 23, text="slow") | received(25),
        form("death", 80),
    ).examples
    assert texts(example) == {"admission": ("X", "A"), "24h": ("X", "A", "L")}
    assert example.outcome


def test_two_patients_with_the_same_first_day_have_the_same_input_whatever_follows():
    lives, dies = (cohort(ADMISSION, form("lab", 3), form(ending, 90)).examples[0] for ending in ("discharge", "death"))
    assert lives.readings == dies.readings and (lives.outcome, dies.outcome) == (False, True)


def test_an_outcome_before_the_prediction_is_left_out_and_counted_and_an_open_case_is_censored():
    found = cohort(ADMISSION, form("ventilation", 10), form("discharge", 90), ADMISSION | {"patient_id": "q"})
    assert [texts(example) for example in found.examples] == [{"admission": ("A",)}]
    assert (
        found.flow["left out at 24h: the outcome came first"]
        == found.flow["left out: still open, without outcome so far"]
        == 1
    )


def test_training_takes_the_first_hospitalization_with_stay_evidence():
    forms = (
        form("discharge", 3),
        form("admission", 48, PNEUMONIA, text="B"),
        form("discharge", 99),
        form("admission", 150),
        form("death", 200),
    )
    assert texts(cohort(ADMISSION, *forms).examples[0])["24h"] == ("B",)


def test_under_the_paper_preset_a_mention_stands_in_for_the_discharge_form():
    assert cohort(ADMISSION, form("stay", 50, text="Discharged home today."), rules="paper").examples
    assert not cohort(ADMISSION, form("stay", 50, text="To be discharged soon."), rules="paper").examples


def test_splits_never_share_a_patient():
    found = cohort(
        *(
            form(name, start + hours, PNEUMONIA, patient_id=str(n))
            for n in range(40)
            for start in (0, 900)
            for name, hours in (("admission", 0), ("death" if n % 2 and start else "discharge", 50))
        )
    )
    training, validation = ({example.patient_id for example in part} for part in split(found, Recipe()))
    assert (len(training), len(validation), len(training | validation)) == (34, 6, 40)


def test_the_threshold_meets_the_stated_precision_or_budget():
    peaks, outcomes = np.array([0.9, 0.8, 0.7, 0.7, 0.2]), np.array([True, False, True, False, False])
    assert choose_threshold(peaks, outcomes, Recipe(alert_budget=0.6)) == 0.8
    assert choose_threshold(peaks, outcomes, Recipe(alert_precision=0.5)) == 0.7
    with pytest.raises(UserError, match="no threshold"):
        choose_threshold(peaks, ~outcomes, Recipe(alert_precision=0.9))


def test_a_visit_in_progress_is_not_a_label():
    forms = form("visit", -900, ["I10"]), ADMISSION
    assert read_histories(patients(*forms), Settings().case_rules) == {}
    assert len(read_histories(patients(*forms, form("discharge", 50)), Settings().case_rules)["p"]) == 2


def test_every_visit_but_the_first_is_a_label_exactly_once():
    examples = list(every_prefix([CodedVisit(day, [], [], 0) for day in range(75)], 32))
    assert [visit.day for example in examples for visit in example.following] == list(range(1, 75))
    assert all(len(e.visits) <= 32 and e.visits[-1].day + 1 == e.following[-1].day for e in examples)


def test_the_papers_two_measures_on_a_worked_example():
    scores = np.array([[0.9, 0.8, 0.1, 0.2], [0.1, 0.2, 0.9, 0.8]])
    truths = np.array([[1, 0, 1, 1], [0, 0, 0, 1]], bool)
    # The top two find 1 of the first patient's 3 categories, and the second patient's only one.
    assert accuracy_at(scores, truths, 2) == 2 / 4
    assert precision_at(scores, truths, 2) == (1 / 2 + 1 / 1) / 2
