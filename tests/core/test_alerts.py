import pytest

from tests.helpers import PNEUMONIA, Ward, form, withdrawn
from wardwatch.stream.core.alerts import AlertPolicy, acknowledge, restore_alert
from wardwatch.stream.settings import Settings

ADMISSION = form("admission", 0, PNEUMONIA)


def alerted():
    return Ward().receive(ADMISSION).score(0.6)


def test_risk_at_the_threshold_raises_and_below_it_does_not():
    assert Ward().receive(ADMISSION).score(0.5).states == ["raised"]
    assert Ward().receive(ADMISSION).score(0.499).states == []
    assert Ward(Settings(alerts=AlertPolicy(threshold=0.2))).receive(ADMISSION).score(0.3).alerts[0].threshold == 0.2


def test_risk_that_wavers_round_the_threshold_pages_once():
    ward = alerted()
    for hour, risk in enumerate([0.45, 0.55, 0.4, 0.6], 1):
        ward.receive(form("lab", hour)).score(risk)
    assert ward.states == ["raised"]


def test_one_alert_escalates_resolves_and_reopens_under_one_id():
    ward = alerted()
    for hour, risk in enumerate([0.8, 0.2, 0.7], 1):
        ward.receive(form("lab", hour)).score(risk)
    assert ward.states == ["raised", "escalated", "resolved", "raised"]
    assert len({alert.alert_id for alert in ward.alerts}) == 1
    assert [alert.revision for alert in ward.alerts] == sorted({alert.revision for alert in ward.alerts})


@pytest.mark.parametrize("ending", ["discharge", "death", "ventilation"])
def test_an_ending_resolves_an_alert_and_prevents_one(ending):
    assert alerted().receive(form(ending, 30)).states == ["raised", "resolved"]
    assert Ward().receive(ADMISSION, form(ending, 30)).score(0.9).states == []


def test_an_alert_is_retracted_with_its_case():
    assert alerted().receive(ADMISSION | {"version": 2, "icd_codes": ["I50"]}).states == ["raised", "retracted"]
    assert alerted().receive(withdrawn(ADMISSION)).states == ["raised", "retracted"]


@pytest.mark.parametrize(
    "late",
    [
        [form("visit", -48, ["J06.9"])],
        [form("admission", -2)],
        [withdrawn(ADMISSION), form("admission", 1, PNEUMONIA)],
    ],
)
def test_an_alert_keeps_its_id_and_acknowledgement_when_the_case_changes_id(late):
    ward = alerted()
    first = ward.alerts[0]
    assert acknowledge(ward.chart, first.alert_id, "nurse", ward.now).state == "acknowledged"
    ward.receive(*late).score(0.6)
    assert ward.cases[0].case_id != first.case_id
    assert ward.states == ["raised"]
    last = ward.receive(form("discharge", 48)).alerts[-1]
    assert (last.alert_id, last.acknowledged, last.case_id) == (first.alert_id, True, ward.cases[0].case_id)


def test_a_move_to_intensive_care_reopens_the_same_alert_still_acknowledged():
    ward = alerted()
    acknowledge(ward.chart, ward.alerts[0].alert_id, "nurse", ward.now)
    ward.receive(form("discharge", 48)).receive(form("admission", 50))
    assert ward.states == ["raised", "resolved", "acknowledged"]


def test_neither_a_mention_nor_an_earlier_hospitalization_suppresses_an_alert():
    assert Ward().receive(ADMISSION, form("stay", 5, text="Intubated.")).score(0.9).states == ["raised"]
    ward = alerted().receive(form("ventilation", 30), form("discharge", 90)).receive(form("admission", 150)).score(0.9)
    assert ward.states == ["raised", "resolved", "raised"]
    assert ward.alerts[0].alert_id != ward.alerts[2].alert_id


def test_two_hospitalizations_that_turn_out_to_be_one_leave_one_alert():
    discharge = form("discharge", 48)
    ward = (
        alerted().receive(discharge).receive(form("admission", 96)).score(0.9).receive(withdrawn(discharge)).score(0.9)
    )
    assert sorted(alert.record.state for alert in ward.chart.alerts) == ["raised", "retracted"]
    assert ward.states.count("raised") == 2


def test_a_stale_case_raises_nothing_until_it_is_heard_from():
    ward = Ward().at(300).receive(ADMISSION).score(0.9)
    assert ward.states == []
    assert ward.receive(form("stay", 299)).states == ["raised"]


def test_backfill_alerts_only_once_released_but_never_holds_a_live_admission():
    ward = Ward().receive(ADMISSION, hold="backfill").score(0.9)
    assert ward.states == []
    ward.chart.holds.clear()
    assert ward.review().states == ["raised"]
    assert Ward().receive(form("visit", -900), hold="backfill").receive(ADMISSION).score(0.9).states == ["raised"]


def test_a_mistyped_future_date_does_not_resolve_the_alert_but_a_real_lapse_does():
    ward = alerted().receive(form("lab", 24 * 365))
    assert ward.states == ["raised"]
    assert ward.at(24 * 365).states == ["raised", "resolved"]


def test_a_hold_is_lifted_only_by_a_live_sign_that_the_patient_is_in_hospital():
    ward = Ward().at(150).receive(form("visit", 150), form("stay", 9000)).receive(ADMISSION, hold="backfill")
    assert ward.score(0.9).states == []
    assert ward.receive(form("stay", 149)).states == ["raised"]
    behind = Ward().receive(form("admission", 0)).receive(form("diagnosis", 5, PNEUMONIA), hold="behind")
    assert behind.score(0.9).states == []


def test_an_earlier_stay_that_arrives_in_pieces_does_not_take_the_alert_away():
    ward = alerted()
    acknowledge(ward.chart, ward.alerts[0].alert_id, "nurse", ward.now)
    ward.receive(form("admission", -120)).score(0.6).receive(form("discharge", -48)).score(0.6)
    assert ward.states == ["raised"]
    assert [alert.record.state for alert in ward.chart.alerts] == ["acknowledged"]


def test_merged_alerts_stay_quiet_after_discharge():
    discharge = form("discharge", 48)
    ward = alerted().receive(discharge, form("admission", 96)).score(0.9).receive(withdrawn(discharge))
    count = len(ward.receive(form("discharge", 200)).alerts)
    assert len(ward.review().alerts) == count


def test_an_alert_restored_from_its_records_remembers_what_was_acknowledged():
    ward = Ward().receive(ADMISSION).score(0.9)
    acknowledge(ward.chart, ward.alerts[0].alert_id, "nurse", ward.now)
    ward.receive(form("lab", 1)).score(0.2)
    ward.chart.alerts = [restore_alert(ward.alerts[::-1])]
    assert ward.receive(form("lab", 2)).score(0.8).states[-1] == "acknowledged"
