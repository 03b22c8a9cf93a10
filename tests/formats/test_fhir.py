import json
from base64 import b64encode

import orjson
import pytest
from fhir.resources.R4B.riskassessment import RiskAssessment
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import PNEUMONIA, form, read_lines, wardwatch, write_lines
from wardwatch.stream.core.cases import find_case
from wardwatch.stream.core.merges import charts_of
from wardwatch.stream.formats.files import read_events
from wardwatch.stream.formats.messages import decode
from wardwatch.stream.settings import Settings
from wardwatch.training.histories import runs_of

SITE = Settings()
IN, OUT = "2024-03-01T08:00:00Z", "2024-03-09T08:00:00Z"


def concept(code, system="http://snomed.info/sct", text=""):
    return {"coding": [{"system": system, "code": code}], "text": text}


def resource(kind, **fields):
    return {"resourceType": kind, "id": "1", "subject": {"reference": "Patient/7"}} | fields


ENCOUNTER = resource("Encounter", status="in-progress", period={"start": IN}) | {"class": {"code": "IMP"}}
FINISHED = ENCOUNTER | {"status": "finished", "period": {"start": IN, "end": OUT}}
CONDITION = resource("Condition", code=concept("J18.9", "http://hl7.org/fhir/sid/icd-10"), recordedDate=IN)
VENTILATION = resource("Procedure", status="completed", code=concept("26763009"), performedPeriod={"start": OUT})
CRP = resource(
    "Observation",
    status="final",
    code={"text": "CRP"},
    effectiveDateTime=IN,
    valueQuantity={"value": 14.9, "unit": "mg/dL"},
)


def note(text, **fields):
    content = [
        {
            "attachment": {
                "contentType": "text/plain; charset=iso-8859-1",
                "data": b64encode(text.encode("latin-1")).decode(),
            }
        }
    ]
    return resource("DocumentReference", status="current", type=concept("34117-2"), date=IN, content=content) | fields


def events(*resources, settings=SITE):
    decoded = [decode(orjson.dumps(one), settings) for one in resources]
    assert not [problem for one in decoded for problem in one.problems]
    return [event for one in decoded for event in one.events]


@pytest.mark.parametrize(
    ("resources", "expected"),
    [
        ([ENCOUNTER, FINISHED], ["admission", "discharge"]),
        ([FINISHED | {"hospitalization": {"dischargeDisposition": concept("exp")}}], ["admission", "death"]),
        ([FINISHED | {"meta": {"versionId": "9"}}, ENCOUNTER | {"meta": {"versionId": "10"}}], ["admission"]),
        ([FINISHED, ENCOUNTER | {"status": "entered-in-error"}], []),
        ([FINISHED | {"class": {"code": "AMB"}}], ["visit"]),
        ([FINISHED | {"partOf": {"reference": "Encounter/0"}, "type": [{"text": "ICU stay"}]}], ["icu", "stay"]),
        (
            [
                CONDITION | {"meta": {"versionId": "3"}},
                resource("Condition", verificationStatus=concept("entered-in-error")),
            ],
            [],
        ),
        ([CONDITION, CONDITION | {"verificationStatus": concept("refuted")}], []),
        ([VENTILATION], ["ventilation"]),
        ([VENTILATION | {"status": "not-done"}], []),
        ([VENTILATION | {"code": concept("47545007", text="CPAP")}], []),
        ([VENTILATION | {"code": concept("40617009", text="Non-invasive ventilation")}], []),
        ([VENTILATION | {"code": concept("112798008"), "reasonCode": [{"text": "General anaesthesia"}]}], []),
        ([CRP, CRP | {"status": "entered-in-error"}], []),
        (
            [
                note("a"),
                note("b", id="2", relatesTo=[{"code": "replaces", "target": {"reference": "DocumentReference/1"}}]),
            ],
            ["diagnosis"],
        ),
        ([resource("Patient", id="7", deceasedDateTime=OUT)], ["death"]),
    ],
)
def test_resources_give_these_current_forms_in_either_order(resources, expected):
    for order in (resources, resources[::-1]):
        assert sorted(f.kind for chart in charts_of(events(*order)) for f in chart.forms if not f.retracted) == expected


def test_text_comes_from_values_and_from_base64():
    assert [event.text for event in events(CRP, note("Fièvre"))] == ["CRP: 14.9 mg/dL", "Fièvre"]


def test_two_patients_with_the_same_first_day_give_the_same_input_though_a_note_tells_the_whole_stay():
    def window(*ending):
        found = events(FINISHED, CONDITION, CRP, *ending)
        case = find_case(runs_of(found, SITE.case_rules)[0], SITE.case_rules)
        return [form.text_digest for form in case.window(SITE.case_rules) if form.text_digest]

    whole_stay = note("Later died.", context={"period": {"start": IN, "end": OUT}})
    assert window() == window(whole_stay, resource("Patient", id="7", deceasedDateTime=OUT))


def test_a_bundle_resolves_uuids_and_keeps_its_good_entries_when_one_is_bad(tmp_path):
    subject = {"subject": {"reference": "urn:uuid:aa"}}
    entries = [
        {"fullUrl": "urn:uuid:aa", "resource": resource("Patient", id="7")},
        {"fullUrl": "urn:uuid:bb", "resource": ENCOUNTER | subject},
        {
            "resource": resource("Condition", code=concept("840539006"), encounter={"reference": "urn:uuid:bb"})
            | subject
        },
        {"resource": CRP | {"effectiveDateTime": "2024"}},
    ]
    (tmp_path / "bundle.json").write_text(json.dumps({"resourceType": "Bundle", "entry": entries}, indent=2))
    rejected = []
    found = [event for event, _ in read_events([tmp_path / "bundle.json"], SITE, rejected)]
    assert [(e.patient_id, e.form.visit_id, e.form.pneumonia) for e in found] == [("7", "1", False), ("7", "1", True)]
    assert rejected[0].record.reason.startswith("Observation.effectiveDateTime: has no day")


def test_two_servers_patient_1001_are_two_patients_and_the_sites_own_base_is_left_out():
    resources = [CRP | {"subject": {"reference": f"https://{name}.example/fhir/Patient/1001"}} for name in "ab"]
    assert [event.patient_id for event in events(*resources)] == ["a.example/fhir/1001", "b.example/fhir/1001"]
    assert events(resources[0], settings=Settings(fhir_base="https://a.example/fhir/"))[0].patient_id == "1001"


def test_replaced_by_is_a_merge():
    (event,) = events(resource("Patient", link=[{"type": "replaced-by", "other": {"reference": "Patient/7"}}]))
    assert (event.patient_id, event.merged_into) == ("1", "7")


ANYTHING = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(0, 9)
    | st.sampled_from(["", "x", IN, "Patient/1", "Bundle", "entered-in-error"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["coding", "code", "start", "reference", "resource", "versionId", "lastUpdated"]),
            inner,
            max_size=2,
        )
    ),
    max_leaves=4,
)


@given(
    st.sampled_from([FINISHED, CONDITION, VENTILATION, CRP, note("a"), {"resourceType": "Bundle", "entry": []}]),
    st.data(),
)
def test_a_damaged_resource_is_read_skipped_or_rejected(good, data):
    damage = data.draw(st.dictionaries(st.sampled_from([*good, "meta"]), ANYTHING, max_size=2))
    decoded = decode(orjson.dumps(good | damage), SITE)
    assert "could not be parsed" not in str(decoded.problems)
    assert decoded.events or decoded.skipped or decoded.problems or not (good | damage).get("entry")


def test_scores_are_valid_risk_assessments(tmp_path, models):
    (tmp_path / "wardwatch.toml").write_text("fhir_output = true")
    path = write_lines(
        tmp_path / "a.jsonl", [form("admission", 0, PNEUMONIA, patient_id=name) for name in ("7", "NORTH/7")]
    )
    wardwatch("replay", path, "--risk-model", models[0], "--out", "out")
    assessments = [RiskAssessment.model_validate(line) for line in read_lines("out/risk-fhir.jsonl")]
    assert [one.subject.reference for one in assessments] == ["Patient/7", None]
    assert float(assessments[0].prediction[0].probabilityDecimal) == round(read_lines("out/risk.jsonl")[0]["risk"], 4)


def test_a_condition_recorded_after_discharge_belongs_to_its_encounter_and_final_reasons_are_not_text():
    late = CONDITION | {"recordedDate": "2024-04-01T08:00:00Z", "encounter": {"reference": "Encounter/1"}}
    found = events(FINISHED | {"reasonCode": [{"text": "Cardiac arrest"}]}, late)
    assert find_case(runs_of(found, SITE.case_rules)[0], SITE.case_rules).status == "closed"
    assert not any(event.text for event in found)


def test_a_patient_is_one_across_bundles_by_identifier():
    def bundle(patient, reference):
        known = {"resourceType": "Patient", "identifier": [{"system": "H", "value": "1001"}]} | patient
        entries = [
            {"fullUrl": "urn:uuid:aa", "resource": known},
            {"resource": CRP | {"subject": {"reference": reference}}},
        ]
        return {"resourceType": "Bundle", "entry": entries}

    found = events(bundle({}, "urn:uuid:aa"), bundle({"id": "7"}, "Patient?identifier=H|1001"))
    assert [event.patient_id for event in found] == ["H/1001", "7"]
