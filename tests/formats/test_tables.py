import pytest

from tests.helpers import read_lines, wardwatch
from wardwatch.models.errors import UserError
from wardwatch.stream.formats.files import read_events
from wardwatch.stream.settings import Settings

CLEAN = (
    "Patient ID,Clinic ID,Form name,Form text,ICD code,Time\n"
    '007,01,admission,"Fever, cough\nand ""chills""",038.9,2024-03-01 08:00\n'
    "007,01,discharge,,486,2024-03-14 16:30\n"
)


def read(tmp_path, text, **settings):
    (tmp_path / "a.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    rejected = []
    events = [event for event, _ in read_events([tmp_path / "a.csv"], Settings(timezone="UTC", **settings), rejected)]
    return events, [output.record.reason for output in rejected]


def dated(first, second):
    return CLEAN.replace("2024-03-01 08:00", first).replace("2024-03-14 16:30", second)


def test_the_papers_layout_keeps_leading_zeros(tmp_path):
    (first, _), rejected = read(tmp_path, CLEAN)
    assert (first.patient_id, first.form.clinic_id, first.form.codes, rejected) == ("007", "01", ("9:0389",), [])
    assert first.text == 'Fever, cough\nand "chills"'


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";").replace("Fever;", "Fever,"),
        "sep=;\n" + CLEAN.replace(",", ";").replace("Fever;", "Fever,").replace("038.9", "038,9"),
        "\ufeff" + CLEAN.replace("0\n", "0\r\n"),
        CLEAN.replace("Patient ID,Clinic ID", " PATIENT_ID , clinic-id"),
        "Forms export, March\n\n,,,,,\n" + CLEAN + ",,,,,\n\n",
        CLEAN + CLEAN.partition("\n")[0],
        dated("01/03/2024 08:00", "14/03/2024 16:30"),
        dated("3/1/24 8:00 AM", "3/14/24 4:30 PM"),
        dated("01.03.2024 08:00", "14.03.2024 16:30:00"),
        dated("1 Mar 2024 08:00", '"March 14, 2024 4:30 pm"'),
        dated("2024/03/01 08:00", "2024-03-14 16:30 UTC"),
        dated("01/03/2024,8:00", "14/03/2024,16:30").replace("Time", "Date,Time"),
    ],
)
def test_a_table_as_people_save_it_gives_the_clean_result(tmp_path, text):
    assert read(tmp_path, text) == read(tmp_path, CLEAN)


def test_ambiguous_dates_need_a_setting(tmp_path):
    text = dated("01/03/2024 08:00", "02/03/2024 16:30")
    with pytest.raises(UserError, match=r"ambiguous.*date_order"):
        read(tmp_path, text)
    assert read(tmp_path, text, date_order="day-first")[0][0] == read(tmp_path, CLEAN)[0][0]


def test_a_two_digit_year_that_may_come_first_is_not_read_as_a_day(tmp_path):
    with pytest.raises(UserError, match="year could be first or last"):
        read(tmp_path, dated("24/03/01 08:00", "24/03/14 16:30"))
    assert read(tmp_path, dated("01/03/24 08:00", "14/03/24 16:30")) == read(tmp_path, CLEAN)


def test_a_site_names_its_own_columns(tmp_path):
    text = CLEAN.replace("Patient ID", "Fallnr")
    with pytest.raises(UserError, match="no column for patient_id"):
        read(tmp_path, text)
    assert read(tmp_path, text, columns={"patient_id": "FALLNR"}) == read(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ("1.23457E+11,01,lab,,,2024-03-01", "scientific notation"),
        ("007,01,lab,one, two,,2024-03-01", "more cells than the header"),
        ("007,01,lab,,,45352.33", "time: is not"),
        ("007,01,lab,,,March 2024", "time: is not"),
        ("007,01,lab,,,1 Mar 2024 08:00 CST", "time: is not"),
    ],
)
def test_a_damaged_row_is_rejected_and_the_rest_are_read(tmp_path, row, reason):
    events, (rejected,) = read(tmp_path, CLEAN + row)
    assert len(events) == 2 and reason in rejected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("utf-16"), "UTF-16"),
        (CLEAN.encode() + b"\xe9", "not UTF-8"),
        (CLEAN + '007,01,lab,"open', "quote"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, content)


def test_one_row_a_case_is_imported(tmp_path):
    (tmp_path / "k.csv").write_text(
        "Patient ID;Case ID;Hospitalization date;Admission reports;ICD diagnoses;ALV placement date;Death date\n"
        "1;a;01.03.2020 08:00;[['01.03.2020 09:00', 'Fever']];"
        "[{'date': '01.03.2020 09:00', 'code': 'U07.1'}];04.03.2020;\n"
    )
    wardwatch("import", "dataset-k", "k.csv", "--out", "k.jsonl")
    wardwatch("replay", "k.jsonl", "--timezone", "UTC", "--out", "out")
    assert [(c["status"], c["outcome"], len(c["window_event_ids"])) for c in read_lines("out/cases.jsonl")] == [
        ("closed", True, 3)
    ]


def test_an_authority_keeps_two_patients_apart_and_every_code_column_counts(tmp_path):
    rows = "Authority,Patient,Form,Time,ICD code 1,ICD code 2\n"
    rows += "A,1001,lab,2024-03-01 08:00 GMT+1,I10,J18.9\nB,1001,lab,2024-03-01 07:00,,"
    (one, other), _ = read(tmp_path, rows)
    assert (one.patient_id, other.patient_id, one.form.codes) == ("A/1001", "B/1001", ("10:I10", "10:J189"))
    assert one.form.time == other.form.time
