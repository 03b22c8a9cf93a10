"""The importers, on small tables made here in each source's layout, and the simulator."""

from collections import Counter
from statistics import median

import openpyxl
import pytest

from wardwatch.models.errors import UserError
from wardwatch.stream.settings import Settings
from wardwatch.training.diagnoses.examples import read_histories
from wardwatch.training.histories import patients_of
from wardwatch.training.importers import diabetes130, eicu, mimic3, mimic4, montefiore, synpuf
from wardwatch.training.risk.examples import build_cohort
from wardwatch.training.simulator.hospital import simulate

RULES = Settings().case_rules


def patients(documents):
    return patients_of(documents, Settings())


def tables(folder, **files):
    for name, text in files.items():
        (folder / f"{name}.csv").write_text("\n".join(line.strip() for line in text.strip().splitlines()))
    return folder


def codes(documents):
    return [[visit.codes for visit in visits] for visits in read_histories(patients(documents), RULES).values()]


def test_montefiore_gives_survivors_and_the_dead_the_same_first_day(tmp_path):
    common = dict.fromkeys(montefiore.HISTORY | montefiore.FINDINGS | montefiore.VITALS | montefiore.LABS, 0)
    common |= {"Age": 71, "CHF": 1, "Temp": -17.8, "OsSats": 91, "CrctProtein": 14.9, "Derivation cohort": 1}
    rows = [common | {"LOS": 0, "Death": 1, "Severity": 9}, common | {"LOS": 30, "Death": 0, "Severity": 1}]
    book = openpyxl.Workbook()
    for line in [list(rows[0]), *(list(row.values()) for row in rows)]:
        book.active.append(line)
    book.save(tmp_path / "table.xlsx")
    dies, lives = build_cohort(patients(montefiore.events(tmp_path)), RULES).examples
    assert (dies.outcome, lives.outcome, dies.tags) == (True, False, ("derivation",))
    assert dies.readings == lives.readings
    assert lives.readings["24h"].texts == (
        "Age 71. History: heart failure. Findings: none. Oxygen saturation 91.",
        "CRP 14.9.",
    )


def test_diabetes130_restores_leading_zeros_and_orders_by_encounter_number(tmp_path):
    tables(tmp_path, diabetic_data="""
        encounter_id,patient_nbr,age,gender,time_in_hospital,discharge_disposition_id,diag_1,diag_2,diag_3
        100,7,[60-70),Male,3,11,38,V58,?
        99,7,[60-70),Male,1,1,250.01,?,?""")  # fmt: skip
    assert codes(diabetes130.events(tmp_path)) == [[("9:25001",), ("9:038", "9:V58")]]
    assert list(diabetes130.events(tmp_path))[-1]["form_name"] == "death"


ADMISSIONS = """SUBJECT_ID,HADM_ID,ADMITTIME,DISCHTIME,DEATHTIME
    1,9,2150-01-01 08:00:00,2150-01-05 12:00:00,
    1,2,2150-03-01 08:00:00,2150-03-04 12:00:00,2150-03-04 12:00:00"""


def test_mimic3_keeps_notes_inside_their_stay_and_out_of_the_window_until_stored(tmp_path):
    tables(tmp_path, ADMISSIONS=ADMISSIONS, DIAGNOSES_ICD="HADM_ID,ICD9_CODE\n9,4019\n2,486", NOTEEVENTS="""
        ROW_ID,HADM_ID,CHARTDATE,CHARTTIME,STORETIME,CATEGORY,DESCRIPTION,ISERROR,TEXT
        1,2,2150-03-01,2150-03-01 10:00:00,,Radiology,Chest,,Opacity.
        2,2,2150-03-01,2150-03-01 11:00:00,2150-03-03 11:00:00,Radiology,Chest,,Stored late.
        3,2,2150-03-01,2150-03-01 12:00:00,,Radiology,Chest,1,Wrong patient.
        4,2,2150-03-01,,,Discharge summary,Report,,Died.""")  # fmt: skip
    assert codes(mimic3.events(tmp_path)) == [[("9:4019",), ("9:486",)]]
    (example,) = build_cohort(patients(mimic3.events(tmp_path)), RULES).examples
    assert example.outcome and not example.alertable_at and example.readings["24h"].texts == ("Opacity.",)


def test_mimic4_mixes_both_icd_versions(tmp_path):
    (tmp_path / "hosp").mkdir()
    tables(tmp_path / "hosp", admissions=ADMISSIONS, diagnoses_icd="hadm_id,icd_code,icd_version\n9,E8497,9\n2,E849,10")
    assert codes(mimic4.events(tmp_path)) == [[("9:E8497",), ("10:E849",)]]
    with pytest.raises(UserError, match=r"has no patient\.csv"):
        list(eicu.events(tmp_path))


def test_synpuf_drops_continuation_segments(tmp_path):
    tables(tmp_path, Inpatient_Claims="""
        DESYNPUF_ID,CLM_ID,SEGMENT,CLM_ADMSN_DT,NCH_BENE_DSCHRG_DT,ICD9_DGNS_CD_1,ICD9_DGNS_CD_2
        A,1,1,20090101,20090103,486,
        A,1,2,20090101,20090103,4019,
        A,2,1,20090501,20090503,4280,2724""")  # fmt: skip
    assert codes(synpuf.events(tmp_path)) == [[("9:486",), ("9:2724", "9:4280")]]


def test_eicu_keeps_true_timings_and_counts_only_invasive_ventilation(tmp_path):
    tables(
        tmp_path,
        patient="""patientunitstayid,uniquepid,patienthealthsystemstayid,hospitaladmitoffset,hospitaldischargeoffset,\
hospitaldischargeyear,hospitaldischargestatus,hospitalid,gender,age,unittype,unitadmitsource
            1,a,10,-60,9000,2014,Alive,5,Male,70,MICU,Floor
            2,b,20,-60,9000,2014,Alive,5,Male,70,MICU,Floor""",
        diagnosis="""patientunitstayid,diagnosisoffset,diagnosisstring,icd9code
            1,5,lung|pneumonia,"486, J18.9"
            2,5,lung|pneumonia,486""",
        lab="patientunitstayid,labresultoffset,labresultrevisedoffset,labname,labresulttext\n1,10,60,BUN,31\n1,1400,1500,BUN,50",
        treatment="""patientunitstayid,treatmentoffset,treatmentstring
            1,2000,pulmonary|ventilation|mechanical ventilation
            2,2000,pulmonary|ventilation|mechanical ventilation|non-invasive ventilation""",
        admissionDx="patientunitstayid,admitdxenteredoffset",
        pastHistory="patientunitstayid,pasthistoryoffset,pasthistoryenteredoffset",
        physicalExam="patientunitstayid,physicalexamoffset",
        respiratoryCare="airwaytype,respcarestatusoffset",
        apacheApsVar="intubated",
    )
    ventilated, masked = build_cohort(patients(eicu.events(tmp_path)), RULES).examples
    assert (ventilated.outcome, masked.outcome) == (True, False)
    assert ventilated.readings["24h"].texts[1:] == ("lung: pneumonia", "BUN 31")


def test_the_simulator_is_seeded_and_has_every_kind_of_trouble():
    forms = list(simulate(600, 3))
    assert forms == list(simulate(600, 3)) != list(simulate(600, 4))
    assert [form["received_at"] for form in forms] == sorted(form["received_at"] for form in forms)
    events = [event for own in patients(forms).values() for event in own]
    assert len(Counter(event.form.kind for event in events)) == 12
    assert any(e.form.retracted for e in events) and any(e.form.version > 1 and not e.form.retracted for e in events)
    examples = build_cohort(patients(forms), RULES).examples
    words = sorted(len(" ".join(e.distinct_readings[-1].texts).split()) for e in examples)
    assert 400 < median(words) < 700 and words[-1] > 1800
    assert 0.1 < sum(example.outcome for example in examples) / len(examples) < 0.3
