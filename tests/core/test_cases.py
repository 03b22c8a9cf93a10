import pytest

from tests.helpers import DATA, PNEUMONIA, Ward, form, read_lines, withdrawn
from wardwatch.stream.core.rules import CaseSettings
from wardwatch.stream.core.visits import history_of
from wardwatch.stream.replay import replay
from wardwatch.stream.scoring import Models
from wardwatch.stream.settings import Settings

PAPER = Settings(rules="paper")
FIELDS = ("event_ids", "status", "well_formed", "outcome", "window_event_ids")


def cases_in(name, settings):
    found = {}
    for case in replay([DATA / f"{name}.events.jsonl"], settings, Models()).records["cases"]:
        found.setdefault(case.patient_id, []).append({field: getattr(case, field) for field in FIELDS})
    return found


@pytest.mark.parametrize("name", ["rules", "mentions"])
def test_replay_gives_exactly_the_expected_cases(name):
    expected = {row["patient_id"]: row["cases"] for row in read_lines(DATA / f"{name}.expected.jsonl") if row["cases"]}
    assert cases_in(name, Settings()) == expected


def test_the_paper_preset_turns_each_addition_off():
    found = cases_in("rules", PAPER)
    assert not {"scored-at-admission", "feed-without-stay-forms", "dies-before-first-round"} & found.keys()
    assert found["quiet-long-stay"][0]["event_ids"] == ["a", "b"]
    assert found["death-timed-at-discharge"][0]["outcome"] is False
    assert found["moved-to-intensive-care"][0]["event_ids"] == ["a", "b", "d", "c"]
    assert found["code-arrives-after-admission"][0]["event_ids"] == ["c", "d", "e"]
    assert found["code-arrives-after-admission"][0]["window_event_ids"] == []


@pytest.mark.parametrize(
    ("hours", "status"), [(6, "open"), (6.01, "open"), (7 * 24, "open"), (7 * 24 + 0.01, "closed")]
)
def test_a_readmission_within_seven_days_continues_the_case(hours, status):
    ward = Ward().receive(form("admission", 0, PNEUMONIA), form("discharge", 48), form("admission", 48 + hours))
    assert ward.cases[0].status == status
    assert ward.cases[0].window_event_ids == [f"admission@{48 + hours}" if 6 < hours <= 168 else "admission@0"]


@pytest.mark.parametrize(("hours", "outcome"), [(24, True), (24.01, False)])
def test_a_death_within_a_day_of_discharge_belongs_to_the_case(hours, outcome):
    ward = Ward().receive(form("admission", 0, PNEUMONIA), form("discharge", 48), form("death", 48 + hours))
    assert ward.cases[0].outcome is outcome


@pytest.mark.parametrize(("days", "forms"), [(60, 2), (60.01, 1)])
def test_a_quiet_stay_lasts_sixty_days_at_most(days, forms):
    assert len(Ward().receive(form("admission", 0, PNEUMONIA), form("stay", days * 24)).cases[0].event_ids) == forms


def test_a_discharge_timed_with_its_own_admission_stands():
    assert Ward().receive(form("admission", 0, PNEUMONIA), form("discharge", 0)).cases == []


def test_intensive_care_is_an_outcome_only_by_setting():
    forms = form("admission", 0, PNEUMONIA), form("icu", 30)
    assert not Ward().receive(*forms).cases[0].outcome
    assert Ward(Settings(cases=CaseSettings(icu_is_outcome=True))).receive(*forms).cases[0].outcome


def test_a_case_that_ceases_is_withdrawn_and_one_that_returns_has_a_higher_revision():
    admission = form("admission", 0, PNEUMONIA)
    ward = Ward().receive(admission).receive(withdrawn(admission)).receive(admission | {"version": 3})
    first, gone, back = ward.outputs
    assert (gone.key, gone.record, back.key) == (first.key, None, first.key)
    assert back.record.revision > first.record.revision


def test_a_case_goes_stale_after_exactly_ten_silent_days():
    ward = Ward().receive(form("admission", 0, PNEUMONIA))
    due = ward.chart.due
    assert not ward.at(240).cases[0].stale and due == ward.now + 1
    assert ward.at(240.001).cases[0].stale and ward.chart.due is None


def test_a_case_without_a_score_says_why():
    assert Ward().receive(form("stay", 0, PNEUMONIA)).cases[0].not_scored_reason == "no_admission_form"
    assert Ward().receive(form("admission", 0, PNEUMONIA, text=" ")).cases[0].not_scored_reason == "no_text"
    ward = Ward().receive(form("admission", 0, PNEUMONIA))
    assert ward.cases[0].not_scored_reason == "awaiting_model"
    assert ward.score(0.1).cases[0].not_scored_reason is None
    assert ward.receive(form("discharge", 48), form("admission", 96)).cases[0].not_scored_reason == "awaiting_model"


def test_only_a_change_to_the_windows_text_asks_for_a_score():
    ward = Ward().receive(admission := form("admission", 0, PNEUMONIA)).score(0.1)
    assert not ward.receive(
        form("stay", 5), form("lab", 25), admission | {"version": 2, "ward": "B"}
    ).last.window_changed
    assert ward.receive(form("lab", 24)).last.window_changed


@pytest.mark.parametrize(("codes", "coding"), [([], "none"), (["I10"], "other"), (PNEUMONIA, "pneumonia")])
def test_admitted_patients_are_counted_by_how_far_they_are_coded(codes, coding):
    ward = Ward().receive(form("admission", 0, codes))
    assert ward.chart.coding == coding
    assert ward.receive(form("discharge", 48)).chart.coding is None


def test_forms_group_into_visits_by_id_then_hospitalization_then_day():
    ward = Ward().receive(
        form("visit", -900, ["I10"], visit_id=9),
        form("lab", -800, ["E11"], visit_id="9"),
        form("visit", -500, ["J45"], visit_id="2"),
        form("visit", -99, ["K21"]),
        form("lab", -98, ["D50"]),
        form("visit", -50),
        form("admission", 0, PNEUMONIA, visit_id="7"),
        form("diagnosis", 60, ["N17"]),
    )
    visits = history_of(ward.last.runs).coded
    assert [v.codes for v in visits] == [("10:E11", "10:I10"), ("10:J45",), ("10:D50", "10:K21"), ("10:J189", "10:N17")]
    assert [visit.complete for visit in visits] == [True, True, True, False]


def test_a_day_is_the_sites_day():
    forms = form("visit", 15, ["I10"]), form("visit", 17, ["E11"])  # either side of midnight in UTC
    assert len(history_of(Ward().receive(*forms).last.runs).coded) == 2
    assert len(history_of(Ward(Settings(timezone="America/New_York")).receive(*forms).last.runs).coded) == 1
