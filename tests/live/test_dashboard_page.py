"""The dashboard in headless Chromium."""

import re

import pytest
from playwright.sync_api import expect

from benchmarks.audit import MARKER
from benchmarks.cluster import wait_for
from tests.helpers import PNEUMONIA, recent

MARKUP = "<img src=x onerror=alert(1)>"
NOTE = f"🫁 Presents with cough {MARKUP} {MARKER}. Confused and drowsy. SpO2 81%. Respiratory rate 36. CRP 290 mg/L."

expect.set_options(timeout=30_000)


@pytest.fixture
def page(browser):
    """It fails the test on a script error, a dialog, a blocked resource or a request to anywhere else."""
    page, trouble = browser.new_page(), []
    page.on("pageerror", trouble.append)
    page.on("dialog", trouble.append)
    page.on("console", lambda message: "Content Security" in message.text and trouble.append(message.text))
    page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or trouble.append(request.url))
    yield page
    page.close()
    assert trouble == []


def sign_in(page, cluster, server):
    page.goto(f"http://127.0.0.1:{server.port}/#token={cluster.token('night nurse')}")


def row_of(page, patient):
    return page.get_by_role("row").filter(has=page.get_by_role("link", name=patient, exact=True))


def test_from_a_published_admission_to_its_alert_on_screen_and_its_acknowledgement_on_the_topic(
    alerting, both_models, page
):
    alerting.start(*both_models)
    server = alerting.dashboard().ready()
    page.goto(f"http://127.0.0.1:{server.port}/")
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    sign_in(page, alerting, server)
    expect(page.locator("#user")).to_have_text("night nurse")
    assert "token" not in page.url

    here = {"clinic_id": "north", "ward": MARKUP}
    alerting.send(
        [
            recent("visit", 900, ["I10"], patient_id=MARKUP),
            recent("admission", 3, PNEUMONIA, patient_id=MARKUP, text=NOTE, **here),
            recent("admission", 5, PNEUMONIA, patient_id="wordless", text="", clinic_id="south"),
            recent("admission", 50, PNEUMONIA, patient_id="breathless", **here),
            recent("ventilation", 20, patient_id="breathless"),
            recent("admission", 130, patient_id="late", **here),
            recent("stay", 2, PNEUMONIA, patient_id="late"),
            recent("admission", 1, patient_id="uncoded"),
        ]
    )
    expect(row_of(page, MARKUP)).to_contain_text(re.compile(r"\d+%.*Alert"))
    expect(page.locator("#feed")).to_have_text("Live")
    expect(page.locator("#demo")).to_be_visible()
    expect(row_of(page, "wordless")).to_contain_text("Not scoredThe first day's forms have no text")
    expect(row_of(page, "breathless")).to_contain_text("Already ventilated")
    expect(row_of(page, "late")).to_contain_text("5 days agopneumonia coded late")
    expect(page.locator("#uncoded")).to_contain_text("1 admitted patient with no diagnosis code")
    assert "%" not in row_of(page, "wordless").inner_text() + row_of(page, "breathless").inner_text()

    page.get_by_label("Clinic").select_option("south")
    expect(page.locator("tbody tr:visible")).to_have_count(1)
    expect(page.locator("#elsewhere")).to_contain_text("2 more alerts")
    page.get_by_label("Clinic").select_option("")
    page.get_by_label("Ward").select_option(MARKUP)
    expect(page.locator("tbody tr:visible")).to_have_count(3)

    row_of(page, MARKUP).get_by_role("button", name="Acknowledge").click()
    expect(row_of(page, MARKUP)).to_contain_text("Acknowledgedby night nurse")
    last = [alert for alert in alerting.records("alerts") if alert["patient_id"] == MARKUP][-1]
    assert (last["state"], last["acknowledged_by"]) == ("acknowledged", "night nurse")
    wait_for(lambda: alerting.dashboards[0].metric('wardwatch_alerts_total{state="acknowledged"}') == 1)

    page.get_by_role("link", name=MARKUP).click()
    expect(page.get_by_role("img", name="Risk over time")).to_be_visible()
    expect(page.locator("blockquote p")).to_have_count(len(last["passages"]))
    assert page.locator("blockquote p").all_text_contents() == [
        NOTE[passage["start"] : passage["end"]] for passage in sorted(last["passages"], key=lambda p: p["start"])
    ]
    page.locator(".window summary").click()
    expect(page.locator(".text")).to_have_text(NOTE)
    expect(page.locator(".diagnoses li")).to_have_count(8)
    expect(page.locator(".diagnoses .chip.new").first).to_be_visible()
    assert page.locator("main img").count() == 0
    alerting.redis.delete(*alerting.redis.keys(f"{alerting.settings.namespace}:text:*"))
    expect(page.locator(".window")).to_contain_text("Text expired")

    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    assert "breathless" not in page.content() and page.request.get(f"{page.url.split('#')[0]}api/board").status == 401

    def audit():
        records = sorted(alerting.records("audit"), key=lambda record: record["at"])
        return [(record["action"], record["patient_id"]) for record in records if record["user"] == "night nurse"]

    wait_for(lambda: len(audit()) == 5)
    assert audit() == [
        ("login", None),
        ("view_board", None),
        ("acknowledge", MARKUP),
        ("view_patient", MARKUP),
        ("logout", None),
    ]
    assert MARKER not in alerting.logs() and "breathless" not in alerting.logs()
    assert alerting.workers[0].metric("wardwatch_alert_latency_seconds_count") >= 2


def test_a_full_hospital_and_every_way_of_not_being_live(cluster, page):
    impatient = {"WARDWATCH_DASHBOARD__BEHIND_SECONDS": "1", "WARDWATCH_DASHBOARD__SILENT_MINUTES": "0.1"}
    server = cluster.dashboard(**impatient).ready()
    sign_in(page, cluster, server)
    warning = page.locator("#warning")
    expect(warning).to_contain_text("No usable forms have arrived")
    cluster.send(recent("admission", 1, PNEUMONIA, patient_id=f"p{n:04}") for n in range(2000))
    expect(warning).to_contain_text("not being processed")
    worker = cluster.start()
    expect(warning).to_contain_text("not being scored")
    expect(page.get_by_role("button", name="2,000 In hospital")).to_be_visible()
    assert page.locator("tbody tr").count() < 200 and page.title().startswith("Not live")
    wait_for(lambda: worker.metric("wardwatch_oldest_unscored_seconds") > 1)
    page.get_by_label("Patient").fill("P1999")
    expect(row_of(page, "p1999")).to_contain_text("Waiting for the model")

    server.kill()
    expect(warning).to_contain_text("Disconnected")
    cluster.send([recent("discharge", 0, patient_id="p1999")])
    cluster.dashboard("--port", server.port)
    expect(page.get_by_text("No patient matches")).to_be_visible()
    expect(warning).not_to_contain_text("Disconnected")
