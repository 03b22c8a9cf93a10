import gzip

import pytest

from tests.formats.writers import as_fhir, as_hl7, as_table
from tests.helpers import wardwatch, write_lines
from wardwatch.stream.core.cases import find_case
from wardwatch.stream.core.visits import history_of
from wardwatch.stream.settings import Settings
from wardwatch.training.histories import read_patients, runs_of
from wardwatch.training.simulator.hospital import simulate

SETTINGS = Settings()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, forms = tmp_path_factory.mktemp("formats"), sorted(simulate(150, 9), key=lambda form: form["time"])
    messages, resources, stays = [], [], {}
    for form in forms:
        kind, patient = SETTINGS.reader.kind_of(form["form_name"]), form["patient_id"]
        if kind == "admission":
            stays[patient] = form["event_id"], form["time"]
        visit, admitted = (form["event_id"], None) if kind == "visit" else stays.get(patient, ("", None))
        form |= {"visit_id": visit if kind != "radiology" else ""}
        messages.append(as_hl7(form, kind))
        resources += as_fhir(form, kind, admitted)
        form |= {"patient_id": f"SIM/{patient}"}
    (folder / "a.hl7").write_text("\n".join(messages))
    (folder / "a.tsv.gz").write_bytes(gzip.compress(as_table(forms, "\t").encode()))
    (folder / "a.csv").write_text(as_table(forms))
    write_lines(folder / "a.ndjson", resources), write_lines(folder / "a.jsonl", forms)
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
