from datetime import timedelta

from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import PNEUMONIA, Ward, form, withdrawn
from wardwatch.stream.dashboard.board import Board

ADMISSION = form("admission", 0, PNEUMONIA, ward="B")


def board_of(outputs, board=None):
    board = board or Board(timedelta(hours=24))
    for output, revision in outputs:
        if output.name == "cases":
            board.take_case(output.key, revision, output.record)
        else:
            (board.take_score if output.name == "risk" else board.take_alert)(output.record)
        board.refresh()
    return board


class Published(Ward):
    """Keeps each output with the revision that its header would carry."""

    def __init__(self):
        super().__init__()
        self.published = []

    def review(self, scores=()):
        super().review(scores)
        self.published += [(output, self.chart.revision) for output in self.last.outputs]
        return self

    @property
    def rows(self):
        return board_of(self.published).since(None).patients


def test_a_row_follows_the_patient_from_admission_to_discharge():
    ward = Published().receive(ADMISSION)
    assert [(row.state, row.not_scored_reason, row.score) for row in ward.rows] == [
        ("not_scored", "awaiting_model", None)
    ]
    (row,) = ward.score(0.3).receive(form("lab", 2)).score(0.8).rows
    assert (row.state, row.score.risk, row.previous_risk, row.alert.state, row.ward) == (
        "scored",
        0.8,
        0.3,
        "raised",
        "B",
    )
    (row,) = ward.receive(form("ventilation", 30)).rows
    assert (row.state, row.alert) == ("ventilated", None)
    assert ward.receive(form("discharge", 90)).rows == []


def test_a_readmission_never_shows_the_earlier_stays_score():
    ward = Published().receive(ADMISSION, form("stay", 30)).score(0.1)
    ward.receive(form("discharge", 50), form("admission", 100, PNEUMONIA)).score(0.4)
    ahead_of_its_score = [
        pair for pair in ward.published if not (pair[0].name == "risk" and pair[0].record.risk == 0.4)
    ]
    assert [row.state for row in board_of(ahead_of_its_score).since(None).patients] == ["not_scored"]
    assert [(row.score.risk, row.previous_risk) for row in ward.rows] == [(0.4, None)]


def test_patients_whom_the_feed_describes_badly_stay_on_the_board():
    (row,) = Published().receive(form("stay", 0, PNEUMONIA)).rows
    assert row.not_scored_reason == "no_admission_form"
    (row,) = Published().receive(ADMISSION, form("stay", 5)).score(0.9).receive(form("lab", 24 * 400)).rows
    assert row.alert.state == "raised"
    (row,) = Published().receive(form("admission", 0), form("stay", 100, PNEUMONIA)).rows
    assert row.coded_late


@given(st.data())
def test_order_and_repeats_change_no_row(data):
    ward = Published().receive(ADMISSION).score(0.6).receive(form("lab", 2)).score(0.9)
    ward.receive(early := form("visit", -5, ["J20.9"])).score(0.9).receive(withdrawn(early)).score(0.7)
    repeats = data.draw(st.lists(st.sampled_from(ward.published), max_size=5))
    shuffled = data.draw(st.permutations(ward.published + repeats))
    (row,), (expected,) = board_of(shuffled).since(None).patients, ward.rows
    assert (row.case_id, row.score, row.alert) == (expected.case_id, expected.score, expected.alert)


def test_a_cursor_gives_only_what_changed_and_a_strange_one_gives_everything():
    ward = Published().receive(ADMISSION, form("stay", 5)).score(0.2)
    board = board_of(ward.published)
    first = board.since(None)
    assert first.whole and board.since(first.cursor).patients == []
    board_of(ward.receive(form("discharge", 90)).published, board)
    changes = board.since(first.cursor)
    assert (changes.whole, changes.patients, changes.gone) == (False, [], [first.patients[0].key])
    assert all(board.since(cursor).whole for cursor in ("other-1", "", "-", first.cursor + "9" * 5000))
    board.forget(ward.chart.revision + 1)
    assert board.since(first.cursor).whole and not board.since(changes.cursor).whole and board.scores("p") == []


def test_a_change_of_model_is_not_shown_as_a_change_in_the_patient():
    ward = Published().receive(ADMISSION).score(0.2)
    (case,) = ward.chart.cases
    case.outdated = True
    assert [row.score.risk for row in ward.review().rows] == [0.2] and not case.has_unread_text
    assert [(row.score.risk, row.previous_risk) for row in ward.score(0.35, "next").rows] == [(0.35, None)]
    assert not ward.chart.cases[0].needs_score


def test_a_patient_whose_discharge_was_lost_leaves_the_board_in_the_end():
    ward = Published().receive(ADMISSION, form("stay", 5)).score(0.2).at(24 * 11)
    board = board_of(ward.published)
    board.forget(ward.chart.revision)
    assert [row.stale for row in board.since(None).patients] == [True]
    board.forget(ward.chart.revision + 1)
    assert board.since(None).patients == []
