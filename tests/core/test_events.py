import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import Ward, form
from wardwatch.stream.core.rejections import reject, rejected_input
from wardwatch.stream.formats.messages import decode
from wardwatch.stream.settings import Settings

SETTINGS = Settings()
READER = SETTINGS.reader
GOOD = form("admission", 0, ["J18.9"], text="SECRET")


def changed(**fields):
    return orjson.dumps(GOOD | fields)


@pytest.mark.parametrize(
    ("raw", "reason"),
    [
        (b"", "not valid JSON"),
        (b'{"text": "SECRET', "not valid JSON"),
        (changed().replace(b"SECRET", b"SECRET\xff"), "UTF-8"),
        (b"[" * 5000 + b"]" * 5000, "depth"),
        (b"null", "Expected `object`, got `null`"),
        (b"{}", "missing required field `patient_id`"),
        (changed(text="SECRET" * 200_000), "limit of 1,000,000 bytes"),
        (changed(patient_id=None), "patient_id: Expected"),
        (changed(patient_id=" "), "patient_id: is empty"),
        (changed(patient_id=True), "patient_id: Expected"),
        (changed(event_id="SECRET" * 50), "event_id: Expected `str` of length <= 256"),
        (changed(form_name=""), "form_name: is missing or empty"),
        (changed(text=["SECRET"]), "text: Expected"),
        (changed(time="SECRET"), "time: is not an ISO 8601"),
        (changed(time="01/02/2024"), "time: is not an ISO 8601"),
        (changed(time="0001-01-01T00:00:00+10:00"), "time: its year"),
        (changed(time="2024-03-01T08:00:00"), "no time zone is configured"),
        (changed(received_at="9999-01-01T00:00Z"), "received_at: its year"),
        (changed(icd_codes="J18.9"), "icd_codes: Expected"),
        (changed(icd_codes=[486]), "icd_codes[0]: Expected"),
        (changed(icd_version="SECRET"), "icd_version: must be 9 or 10"),
        (changed(version=-1), "version: Expected"),
        (changed(retracted="false"), "retracted: Expected"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_gets_a_reason_that_names_field_and_cause_but_no_value(raw, reason):
    decoded = decode(raw, SETTINGS)
    assert not decoded.events and reason in decoded.reason and "SECRET" not in decoded.reason


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text() | st.datetimes().map(str),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=5,
)
FIELDS = [*GOOD, "icd_version", "version", "retracted", "received_at", "clinic_id", "ward", "visit_id", "tags"]


@given(st.binary() | st.dictionaries(st.sampled_from(FIELDS), JSON, max_size=3).map(lambda fields: changed(**fields)))
def test_any_message_is_either_an_event_that_the_rules_take_or_a_dead_letter_that_keeps_it(raw):
    if decode(raw, SETTINGS).events:
        assert len(Ward().receive(orjson.loads(raw)).chart.forms) == 1
    assert rejected_input(reject("reason", "source", raw).record) == raw


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("ADMISSION", "admission"),
        ("Discharge  Summary", "discharge"),
        ("progress_note", "stay"),
        ("Chest X-Ray", "radiology"),
        ("H&P", "admission"),
        ("Lab Results", "lab"),
        ("Aufnahme", "admission"),
        ("Discharge planning", "other"),
    ],
)
def test_form_names_map_to_types(name, kind):
    event = Settings(forms={"admission": ("aufnahme",)}).reader.read(GOOD | {"form_name": name})
    assert (event.form.kind, event.mapped) == (kind, kind != "other")


@pytest.mark.parametrize(
    ("code", "version", "pneumonia", "respiratory"),
    [
        ("j18.9", 10, True, True),
        (" J12.82 ", 10, True, True),
        ("J10.1", 10, False, True),
        ("J10.08", 10, True, True),
        ("J10", 10, False, True),
        ("U07.1", 10, True, True),
        ("J17.0*", 10, True, True),
        ("K21", 10, False, False),
        ("486", 9, True, True),
        ("486", None, True, True),
        ("J18.9", 9, True, True),
        ("487.1", 9, False, True),
        ("997.31", 9, True, True),
        ("520", 9, False, False),
        ("J 18.9", 10, True, True),
        ("I10,J18.9", 10, True, True),
        ("B59+ J17.3*", 10, True, True),
        ("J18,9 Pneumonia", 10, True, True),
        ("48500005", 9, False, False),
        ("???", 10, False, False),
    ],
)
def test_code_sets_hold_the_codes_below_them(code, version, pneumonia, respiratory):
    read = READER.read(GOOD | {"icd_codes": [code], "icd_version": version}).form
    assert (read.pneumonia, read.respiratory) == (pneumonia, respiratory)


def test_v_and_e_codes_follow_the_version():
    assert READER.read(GOOD | {"icd_codes": ["E849.7", "V58"], "icd_version": 9}).form.codes == ("9:E8497", "9:V58")
    assert READER.read(GOOD | {"icd_codes": ["E84.9"]}).form.codes == ("10:E849",)


def test_one_form_spelt_two_ways_gets_one_default_id():
    plain = {name: value for name, value in GOOD.items() if name != "event_id"}
    respelt = plain | {"time": "2024-03-01 09:00", "icd_codes": ["j189"], "ward": None, "unknown": 1}
    berlin = Settings(timezone="Europe/Berlin").reader
    assert berlin.read(respelt).form == berlin.read(plain).form
    assert berlin.read(plain | {"text": "other"}).form.event_id != berlin.read(plain).form.event_id


@pytest.mark.parametrize(
    ("entry", "codes"),
    [
        ("J18.9: Pneumonia", ("10:J189",)),
        ("J18.9^Pneumonia^I10", ("10:J189",)),
        ("Pneumonia (J18.9)", ("10:J189",)),
        ("E53.8 Vitamin B12 deficiency", ("10:E538",)),
        ("I10 and J18", ("10:I10", "10:J18")),
    ],
)
def test_a_title_neither_hides_a_code_nor_adds_one(entry, codes):
    assert READER.read(GOOD | {"icd_codes": [entry]}).form.codes == codes
