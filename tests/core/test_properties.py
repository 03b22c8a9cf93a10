import msgspec
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import Ward, form
from wardwatch.stream.core.kinds import KINDS
from wardwatch.stream.core.sealing import breaks_seal, seal, unseal
from wardwatch.stream.core.timeline import build_runs
from wardwatch.stream.core.visits import history_of
from wardwatch.stream.settings import Settings

SITES = st.sampled_from([Settings(), Settings(rules="paper")])


@st.composite
def histories(draw):
    """Gaps sit on the rules' edges, and ids repeat, so that corrections and conflicts are common."""
    hours, forms = 0, []
    for number in range(draw(st.integers(1, 18))):
        hours += draw(st.sampled_from([0, 1, 6, 7, 24, 25, 168, 169, 240, 241, 1441]))
        forms.append(
            form(
                draw(st.sampled_from(["admission", "admission", "discharge", "stay", *KINDS])),
                hours,
                draw(st.sampled_from([[], ["J18.9"], ["J18.9"], ["J20.9"], ["I10"]])),
                event_id=str(draw(st.sampled_from([number, number, number, number // 2]))),
                version=draw(st.sampled_from([1, 1, 2])),
                retracted=draw(st.sampled_from([False] * 7 + [True])),
                visit_id=draw(st.sampled_from([None, None, None, "a", "b"])),
                bound=draw(st.booleans()),
            )
        )
    return forms


def final(ward):
    cases = [msgspec.structs.replace(case, revision=0) for case in ward.cases]
    return cases, history_of(build_runs(ward.chart.forms, ward.settings.case_rules))


@given(histories(), SITES, st.randoms(use_true_random=False))
def test_shuffling_and_repeating_events_changes_no_final_case_or_visit(forms, site, random):
    arrivals = forms + random.choices(forms, k=len(forms))
    random.shuffle(arrivals)
    ward = Ward(site)
    for arrival in arrivals:
        ward.receive(arrival)
    assert final(ward) == final(Ward(site).receive(*forms))
    published = {output.key: output.record for output in ward.outputs}
    assert {key: record for key, record in published.items() if record} == {case.case_id: case for case in ward.cases}


@given(histories(), SITES, st.randoms(use_true_random=False))
def test_sealing_old_runs_changes_no_case_score_or_alert(forms, site, random):
    arrivals = sorted(enumerate(forms), key=lambda pair: pair[0] + random.choice([0, 0, 0, 3, 20]))
    plain, sealing, pasts = Ward(site), Ward(site), []
    for _, arrival in arrivals:
        new = site.reader.read(arrival).form
        if breaks_seal(sealing.chart, [new]):
            unseal(sealing.chart, pasts)
            pasts = []
        risk = random.choice([0.1, 0.9])
        for ward in (plain, sealing):
            ward.now = max(ward.now, new.time)
            ward.receive(arrival).score(risk)
        if past := seal(sealing.chart, sealing.last.runs, sealing.now, min_forms=1):
            pasts.append(past)
    unseal(sealing.chart, pasts)
    assert final(sealing) == final(plain)
    assert sorted(map(repr, sealing.outputs)) == sorted(map(repr, plain.outputs))


def test_ten_years_of_forms_leave_only_the_last_few_to_read():
    ward, pasts = Ward(), []
    for month in range(120):
        ward.at(month * 720 + 48).receive(
            form("admission", month * 720, ["J18.9"]), form("discharge", month * 720 + 48)
        )
        pasts += filter(None, [seal(ward.chart, ward.last.runs, ward.now)])
        assert len(ward.chart.forms) <= 34
    unseal(ward.chart, pasts)
    assert len(ward.cases) == 120
