import pytest

from benchmarks.writers import write_hospital
from tests.helpers import wardwatch
from wardwatch.stream.core.cases import find_case
from wardwatch.stream.core.visits import history_of
from wardwatch.stream.settings import Settings
from wardwatch.training.histories import read_patients, runs_of

SETTINGS = Settings()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    write_hospital(folder := tmp_path_factory.mktemp("formats"), patients=150, seed=9)
    return folder


def summary(path):
    """Event ids differ between formats, so forms are known by their times."""
    rules, found = SETTINGS.case_rules, {}
    for patient, events in read_patients([path], SETTINGS).items():
        runs = runs_of(events, rules)
        cases = [
            (
                case.status,
                bool(case.outcome_forms(rules)),
                case.is_well_formed(rules),
                {form.time for form in case.forms},
                {form.time for form in case.window(rules)},
            )
            for case in filter(None, (find_case(run, rules) for run in runs))
        ]
        found[patient] = cases, history_of(runs).coded, history_of(runs).died
    return found


@pytest.mark.parametrize("name", ["a.hl7", "a.ndjson", "a.csv", "a.tsv.gz"])
def test_every_format_gives_the_same_cases_outcomes_and_visits(files, name):
    expected = summary(files / "a.jsonl")
    assert sum(len(cases) for cases, *_ in expected.values()) > 100
    assert summary(files / name) == expected


def test_check_and_explain_read_any_format(files):
    said = wardwatch("check", files / "a.hl7")
    assert "of 150 patient ids" in said and "Dietitian referral" in said and "Rejected" not in said
    said = wardwatch("explain", "SIM/sim9-000003", "--events", files / "a.ndjson")
    assert "Rule 1:" in said and "Presents with" not in said
