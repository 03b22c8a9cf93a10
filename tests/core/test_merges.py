from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import PNEUMONIA, form, merger, read_lines, wardwatch, withdrawn, write_lines
from wardwatch.stream.core.merges import charts_of, file_all
from wardwatch.stream.settings import Settings

READ = Settings().reader.read


def current(charts):
    return {c.patient_id: {(f.event_id, f.digest) for f in c.forms if not f.retracted} for c in charts if c.forms}


def ids(*documents):
    return {name: sorted(i for i, _ in forms) for name, forms in current(charts_of(list(map(READ, documents)))).items()}


def test_a_chain_ends_under_the_last_id_and_ids_that_clash_are_kept_apart():
    forms = [form("lab", hour, patient_id=name, event_id="x") for hour, name in enumerate("abc")]
    assert ids(*forms, merger("b", "c"), merger("a", "b")) == {"c": ["a/x", "b/x", "x"]}


def test_the_old_records_form_can_be_withdrawn_under_either_id():
    lab = form("lab", 0, patient_id="a")
    assert (
        ids(lab, merger("a", "b"), withdrawn(lab))
        == ids(lab, merger("a", "b"), withdrawn(lab) | {"patient_id": "b"})
        == {"b": []}
    )


def test_when_merges_go_in_a_circle_the_latest_decides():
    assert list(ids(form("lab", 0, patient_id="a"), merger("b", "a", 2), merger("a", "b", 1))) == ["a"]


NAMES = st.sampled_from("abcd")
DOCUMENTS = st.builds(merger, NAMES, NAMES, st.integers(0, 2)) | st.builds(
    form,
    st.just("lab"),
    st.sampled_from([0, 1, 99]),
    patient_id=NAMES,
    event_id=st.sampled_from("xy"),
    version=st.integers(1, 2),
)


@given(st.lists(DOCUMENTS, max_size=10), st.randoms(use_true_random=False))
def test_the_order_of_merges_and_forms_changes_nothing(documents, random):
    events, charts = list(map(READ, documents)), {}
    for event in random.sample(events * 2, 2 * len(events)):
        file_all(charts, [event])
    assert current(charts.values()) == current(charts_of(events))


def test_replay_withdraws_the_old_records_alert_and_joins_the_case(tmp_path, models):
    documents = [form("admission", 0, PNEUMONIA, patient_id="a"), merger("a", "b", 5), form("stay", 30, patient_id="a")]
    (tmp_path / "wardwatch.toml").write_text("[alerts]\nthreshold = 0")
    wardwatch("replay", write_lines(tmp_path / "a.jsonl", documents), "--risk-model", models[0], "--out", "out")
    assert [(case["patient_id"], case["status"]) for case in read_lines("out/cases.jsonl")] == [("b", "open")]
    assert [(a["patient_id"], a["state"]) for a in read_lines("out/alerts.jsonl")] == [
        ("a", "raised"),
        ("a", "retracted"),
        ("b", "raised"),
    ]
