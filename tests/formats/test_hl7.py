import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.writers import hl7, segment
from wardwatch.stream.core.cases import find_case
from wardwatch.stream.core.merges import charts_of
from wardwatch.stream.core.times import to_datetime
from wardwatch.stream.formats.files import read_events
from wardwatch.stream.formats.messages import decode
from wardwatch.stream.settings import Settings
from wardwatch.training.histories import runs_of

STAY = segment("PV1", _2="I", _3="4B", _19="77", _44="202403010800")
ADMIT = hl7("ADT^A01", STAY, segment("DG1", _3="J18.9^Pneumonia^I10"), segment("DG1", _2="I9", _3="E8497"))
LATER = "20240305120000+0000"
TO_ICU = hl7("ADT^A02", segment("EVN", _6=LATER), segment("PV1", _2="I", _3="MICU", _19="77"))


def events(*messages, settings=None):
    decoded = [decode(m if isinstance(m, bytes) else m.encode(), settings or Settings()) for m in messages]
    assert not [problem for one in decoded for problem in one.problems]
    return [event for one in decoded for event in one.events]


def kinds(*messages):
    """Of the current forms, whichever way round the messages come."""
    one, other = (
        sorted(f.kind for chart in charts_of(events(*order)) for f in chart.forms if not f.retracted)
        for order in (messages, messages[::-1])
    )
    assert one == other
    return one


def test_an_admission_has_its_authority_time_ward_and_each_codes_own_system():
    (event,) = events(ADMIT)
    assert (event.patient_id, event.form.kind, event.form.ward, event.text) == (
        "NORTH/1001",
        "admission",
        "4B",
        "Pneumonia",
    )
    assert (event.form.codes, str(to_datetime(event.form.time))) == (
        ("10:J189", "9:E8497"),
        "2024-03-01 08:00:00+00:00",
    )
    assert events(hl7("ADT^A01", STAY, segment("DG1", _3="233604007^^SCT")))[0].form.pneumonia


@pytest.mark.parametrize(
    "raw",
    [
        ADMIT.replace("\r", "\n").encode(),
        ADMIT.replace("\r", "\r\n").encode() + b"\r\n\r\n",
        b"\xef\xbb\xbf" + ADMIT.encode(),
        b"\x0b" + ADMIT.encode() + b"\r\x1c\r",
        f"FHS|^~\\&|EHR\rBHS|^~\\&|EHR\r{ADMIT}\rBTS|1\rFTS|1".encode(),
        ADMIT.replace("|", "#").replace("^", "$").encode(),
    ],
    ids=["LF", "CRLF", "BOM", "MLLP", "batch", "other delimiters"],
)
def test_every_framing_gives_the_same_event_on_the_topic_and_in_a_file(raw, tmp_path):
    assert events(raw) == events(ADMIT)
    (tmp_path / "feed.txt").write_bytes(raw + b"\n" + raw)
    assert [event for event, _ in read_events([tmp_path / "feed.txt"], Settings(), [])] == events(ADMIT, ADMIT)


def test_two_hospitals_patient_1001_are_two_patients():
    ids = ["1001^^^A", "1001^^^B", "9^^^SSA^SS~1001^^^&1.2.3&ISO^MR", "1001"]
    found = [events(hl7("ADT^A01", STAY, patient=patient))[0].patient_id for patient in ids]
    assert found == ["A/1001", "B/1001", "1.2.3/1001", "GENERAL/1001"]


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        ([hl7("ADT^A11", STAY, sent=LATER)], []),
        ([hl7("ADT^A03", STAY)], ["admission", "discharge"]),
        ([hl7("ADT^A03", segment("PV1", _19="77", _36="20"))], ["admission", "death", "discharge"]),
        ([hl7("ADT^A03", segment("PV1", _19="77", _36="20", _45=LATER)), hl7("ADT^A13", STAY)], ["admission"]),
        ([hl7("ADT^A03", segment("PV1", _19="77", _36="20")), hl7("ADT^A13", STAY)], ["admission"]),
        ([hl7("ADT^A03", segment("PV1", _2="O"))], ["admission"]),
        ([hl7("ADT^A06", STAY, sent=LATER)], ["admission", "admission"]),
        ([hl7("ADT^A03", segment("PV1", _19="77", _36="21", _45="00000000"))], ["admission", "discharge"]),
        ([hl7("ADT^A08", segment("PID", _3="1001^^^NORTH", _29=LATER, _30="Y"), patient="")], ["admission", "death"]),
        ([hl7("ADT^A08", STAY, segment("DG1", _3="I10"))], ["admission", "diagnosis"]),
        ([hl7("ADT^A02", segment("PV1", _3="MICU")), hl7("ADT^A02", STAY)], ["admission", "icu", "stay"]),
        ([TO_ICU], ["admission", "icu"]),
        ([TO_ICU, hl7("ADT^A12", segment("EVN", _6=LATER), STAY)], ["admission"]),
        ([TO_ICU, hl7("ADT^A12", segment("EVN", _6="20240306120000+0000"), STAY)], ["admission", "icu"]),
        ([hl7("ADT^A04", segment("PV1", _2="E", _19="76"))], ["admission", "visit"]),
        ([hl7("ADT^A08", STAY, segment("PR1", _3="5A1945Z", _5=LATER))], ["admission", "ventilation"]),
        ([hl7("ADT^A08", STAY, segment("PR1", _3="5A09357^CPAP"))], ["admission"]),
    ],
)
def test_what_follows_an_admission(later, expected):
    assert kinds(ADMIT, *later) == expected


def result(status, *observations, sent="20240301120000+0000", **options):
    return hl7(
        "ORU^R01",
        segment("OBR", _3="55", _4="1^Bloods", _7="202403010900", _25=status),
        *observations,
        sent=sent,
        **options,
    )


def test_results_are_rendered_corrected_and_withdrawn():
    first = result(
        "F",
        "OBX|1|NM|2^CRP||14.9|mg/dL",
        "OBX|2|SN|3^Troponin||<^0.01",
        "OBX|3|CWE|4^Swab||P^Positive~R^Repeat",
        "NTE|1||Haemolysed",
    )
    assert events(first)[0].text == "Bloods\nCRP: 14.9 mg/dL\nTroponin: <0.01\nSwab: Positive, Repeat\nHaemolysed"
    old, new = events(first, result("C", "OBX|1|NM|2^CRP||1.49"))
    assert old.form.event_id == new.form.event_id and new.form.version > old.form.version
    assert kinds(first, result("X")) == kinds(first, result("C", segment("OBX", _2="NM", _5="1", _11="W"))) == []


def test_narrative_keeps_its_escapes_repeats_and_character_set():
    report = result(
        "F", "OBX|1|FT|||Left \\T\\ right\\.br\\a \\F\\ b^c~Größe \\X41\\ C:\\temp\nloose line", charset="8859/1"
    )
    (event,) = events(report.replace("Bloods", "Chest X-ray").encode("latin-1"))
    assert (event.form.kind, event.text) == (
        "radiology",
        "Chest X-ray\nLeft & right\na | b^c\nGröße A C:\\temp\nloose line",
    )


def document(trigger, number, kind="PR", parent="", visit=STAY):
    return hl7(
        f"MDM^{trigger}",
        visit,
        segment("TXA", _2=kind, _4="202403020800", _12=number, _13=parent),
        "OBX|1|TX|||Intubated.",
    )


def test_documents_are_replaced_and_cancelled_and_never_end_a_stay_that_goes_on():
    assert kinds(document("T02", "1"), document("T10", "2", "DI", parent="1")) == ["radiology"]
    assert kinds(document("T02", "1"), document("T11", "1")) == []
    assert kinds(document("T02", "1"), document("T03", "1")) == kinds(document("T02", "1", "DS")) == ["stay"]
    assert kinds(document("T02", "1", "HP", visit=segment("PV1", _2="O"))) == ["diagnosis"]


def test_a_merge_names_the_old_record_and_the_new():
    (event,) = events(hl7("ADT^A40", "MRG|900"))
    assert (event.patient_id, event.merged_into) == ("NORTH/900", "NORTH/1001")


def test_each_source_has_its_zone_and_a_date_alone_closes_at_the_days_end():
    site = Settings(timezone="UTC", timezones={"GENERAL": "europe/berlin"})

    def hour(trigger, **times):
        (event,) = events(hl7(f"ADT^{trigger}", segment("PV1", **times), sent="20241027"), settings=site)
        return f"{to_datetime(event.form.time):%d %H:%M}"

    assert hour("A01", _44="202410270230") == "27 00:30"  # the first of the repeated hour
    assert (hour("A01", _44="20241027"), hour("A03", _45="20241027")) == ("26 22:00", "27 22:59")


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (hl7("ADT^A01", STAY, patient=""), "PID-3: the message names no patient"),
        (ADMIT.replace("202403010800", "SECRET"), "PV1-44: is not an HL7 time"),
        (ADMIT.replace("+0000", ""), "no time zone is configured"),
        (hl7("ADT^A01", charset="SECRET"), "MSH-18"),
        (ADMIT + "é", "MSH-18: the message is not in utf-8"),
        (hl7("ADT^A11"), "PV1-19"),
        ("MSH|SECRET", "MSH"),
        ("MSH\xe2\x82\xac\xe2\x82\xac", "MSH"),
    ],
)
def test_a_bad_message_names_its_field(message, reason):
    decoded = decode(message.encode("latin-1"), Settings())
    assert reason in decoded.reason and "SECRET" not in decoded.reason


def test_an_irrelevant_message_is_skipped():
    decoded = decode(hl7("SIU^S12", patient="").encode(), Settings())
    assert (decoded.events, decoded.problems, decoded.skipped) == ([], [], ["HL7 SIU^S12"])


SITE = Settings(timezone="UTC")
SAMPLES = [
    ADMIT,
    hl7("ADT^A40", "MRG|9"),
    document("T10", "2", parent="1"),
    result("F", "OBX|1|ED|||^TEXT^^Base64^QQ=="),
]


@given(
    st.sampled_from(SAMPLES),
    st.lists(st.tuples(st.integers(3, 250), st.integers(0, 9), st.text('|^~\\&\r"X0-+ é', max_size=5)), max_size=4),
)
def test_a_damaged_message_is_read_skipped_or_rejected(message, edits):
    for at, cut, added in edits:
        message = message[:at] + added + message[at + cut :]
    decoded = decode(message.encode(), SITE)
    assert "could not be parsed" not in str(decoded.problems)
    assert decoded.events or decoded.skipped or decoded.problems


UNCODED, HOME = hl7("ADT^A01", STAY), hl7("ADT^A03", STAY, sent=LATER)
CODE, MONTHS_LATER = segment("DG1", _3="J18.9^^I10"), "20240905120000+0000"


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ([ADMIT, hl7("ADT^A03", segment("PV1", _2="E", _19="E1")), HOME], [("closed", False)]),
        ([ADMIT, hl7("ADT^A03", segment("PV1", _2="O", _19="77"), sent=LATER)], [("closed", False)]),
        ([UNCODED, HOME, hl7("ADT^A08", STAY, CODE, sent=MONTHS_LATER)], [("closed", False)]),
        ([UNCODED, HOME, hl7("BAR^P12", STAY, CODE, sent=MONTHS_LATER)], [("closed", False)]),
        ([hl7("ADT^A08", STAY, CODE), HOME], [("closed", False)]),
        ([ADMIT, document("T02", "1", "DS", visit=segment("PV1", _2="I", _19="77"))], [("open", True)]),
        (
            [
                ADMIT,
                HOME,
                hl7(
                    "ADT^A08",
                    segment("PID", _3="1001^^^NORTH", _30="Y"),
                    STAY + "|" + LATER,
                    patient="",
                    sent=MONTHS_LATER,
                ),
            ],
            [("closed", False)],
        ),
        ([ADMIT, HOME, hl7("ADT^A08", STAY, segment("PR1", _3="96.71", _5="20240301"))], [("closed", True)]),
        ([hl7("ADT^A01", STAY, segment("DG1", _3="48211^Hip fracture^IMO")), HOME], []),
    ],
    ids=[
        "emergency visit closed late",
        "changed to observation",
        "coded late",
        "coded by billing",
        "admitted by update",
        "draft summary",
        "death long after",
        "ventilation with a date only",
        "local code",
    ],
)
def test_habits_of_real_senders_give_the_right_case(messages, expected):
    rules = Settings().case_rules
    cases = filter(None, (find_case(run, rules) for run in runs_of(events(*messages), rules)))
    assert [(case.status, bool(case.outcome_forms(rules))) for case in cases] == expected
