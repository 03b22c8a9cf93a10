import json
import os
import re
import signal
import ssl
import subprocess
import sys
from http.client import HTTPConnection, HTTPSConnection
from pathlib import Path

import jsonschema
import pytest
import trustme

from benchmarks.audit import MARKER
from benchmarks.cluster import Cluster, wait_for
from tests.helpers import PNEUMONIA, recent, wardwatch
from wardwatch.deploy.processes import accepts_connections
from wardwatch.stream.live.store import patient_key

SECRET = "a secret that only the proxy and the dashboard know"
PATIENT = f"patient {MARKER}"
PAGE = f"/api/patients/{patient_key(PATIENT)}"


@pytest.fixture(scope="module")
def site(services, tmp_path_factory):
    proxy = {"DASHBOARD__PROXY_USER_HEADER": "X-Forwarded-User", "DASHBOARD__PROXY_SECRET": SECRET}
    with Cluster(services, tmp_path_factory.mktemp("site"), **proxy) as cluster:
        cluster.start(), cluster.dashboard()
        cluster.send([recent("admission", 1, PNEUMONIA, patient_id=PATIENT, text=MARKER)])
        cluster.settle()
        cluster.dashboards[0].ready()
        cluster.bearer = {"Authorization": f"Bearer {cluster.token('pager')}"}
        yield cluster
        assert MARKER not in cluster.logs() and SECRET not in cluster.logs()


def ask(site, path, headers=(), body=None):
    connection = HTTPConnection("127.0.0.1", site.dashboards[0].port, timeout=20)
    connection.request("GET" if body is None else "POST", path, body, dict(headers))
    return connection.getresponse()


def next_update(stream):
    return json.loads(next(line for line in stream if line.startswith(b"data:"))[5:])


def test_nothing_is_shown_without_a_login(site):
    strangers = [{}, {"Authorization": "Bearer wrong"}, {"X-Forwarded-User": "chief"}]
    strangers += [{"X-Forwarded-User": "chief", "X-Wardwatch-Proxy-Secret": guess} for guess in ("", "wrong", "é")]
    for headers in strangers:
        for path in ("/api/board", "/api/events", "/api/user", PAGE):
            assert ask(site, path, headers).status == 401
        assert ask(site, f"{PAGE}/alerts/a/acknowledge", headers | {"X-Wardwatch": "1"}, "{}").status == 401
    assert ask(site, "/api/login", {"X-Wardwatch": "1"}, '{"token": "wrong"}').status == 401
    assert MARKER in ask(site, PAGE, site.bearer).read().decode()


def test_the_single_sign_on_proxy_names_the_user_and_other_sites_are_refused(site):
    proxied = {"X-Forwarded-User": "sso user", "X-Wardwatch-Proxy-Secret": SECRET}
    assert json.load(ask(site, PAGE, proxied))["patient_id"] == PATIENT
    viewing = ("sso user", "view_patient", PATIENT)
    wait_for(lambda: viewing in [(r["user"], r["action"], r["patient_id"]) for r in site.records("audit")])
    schema = json.loads(wardwatch("schema", "audit"))
    assert all(map(jsonschema.Draft202012Validator(schema).is_valid, site.records("audit")))
    assert ask(site, f"{PAGE}/alerts/a/acknowledge", proxied, "{}").status == 403
    assert ask(site, f"{PAGE}/alerts/a/acknowledge", proxied | {"X-Wardwatch": "1"}, "{}").status == 409
    for origin in ("cross-site", "same-site"):
        assert ask(site, PAGE, proxied | {"Sec-Fetch-Site": origin}).status == 403
    headers = ask(site, "/").headers
    assert "frame-ancestors 'none'" in headers["Content-Security-Policy"] and headers["Cache-Control"] == "no-store"


def test_bad_requests_get_a_reason(site):
    for body, status in (("{", 400), ('{"revision": "x"}', 400), (b"\xff", 400), ("[" * 4000, 400), (" " * 5000, 413)):
        assert ask(site, f"{PAGE}/alerts/a/acknowledge", site.bearer, body).status == status
    assert ask(site, f"/api/patients/{'0' * 24}", site.bearer).status == 404
    assert ask(site, "/static/../server.py").status in (403, 404)


def test_a_stream_resumes_where_it_stopped_and_ends_when_access_is_revoked(site):
    bearer = {"Authorization": f"Bearer {site.token('leaver')}"}
    snapshot = json.load(ask(site, "/api/board", bearer))
    assert snapshot["whole"] and PATIENT in [row["patient_id"] for row in snapshot["patients"]]
    site.send([recent("admission", 1, PNEUMONIA, patient_id="second")])
    wait_for(lambda: b"second" in ask(site, "/api/board", bearer).read())
    stream = ask(site, "/api/events", bearer | {"Last-Event-ID": snapshot["cursor"]})
    update = next_update(stream)
    assert not update["whole"] and [row["patient_id"] for row in update["patients"]] == ["second"]
    wardwatch("erase", "second", environment=site.environment)
    assert wait_for(lambda: next_update(stream)["gone"]) == [patient_key("second")]
    assert "leaver" in wardwatch("access", "list", environment=site.environment)
    wardwatch("access", "revoke", "leaver", environment=site.environment)
    stream.read()
    assert ask(site, "/api/board", bearer).status == 401


def test_the_documented_subscriber_runs(site):
    docs = (Path(__file__).parents[2] / "docs" / "dashboard.md").read_text()
    example = re.search(r"```python\n(.*?)```", docs, re.S)[1].replace("8480", str(site.dashboards[0].port))
    environment = os.environ | {"TOKEN": site.bearer["Authorization"].split()[1], "no_proxy": "*"}
    with subprocess.Popen([sys.executable, "-uc", example], env=environment, stdout=subprocess.PIPE, text=True) as run:
        first = run.stdout.readline()
        run.kill()
    assert len(example.splitlines()) <= 10 and PATIENT in first


@pytest.mark.parametrize("server", ["kafka", "redis"])
def test_subscribers_learn_that_a_server_has_stopped_answering(site, services, server):
    stream, process = ask(site, "/api/events", site.bearer), getattr(services, server).process
    process.send_signal(signal.SIGSTOP)
    try:
        wait_for(lambda: f"{server}_down" in next_update(stream)["problems"], 20)
    finally:
        process.send_signal(signal.SIGCONT)
    wait_for(lambda: f"{server}_down" not in next_update(stream)["problems"], 30)


def test_it_serves_tls(site, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "both.pem")
    authority.configure_trust(context)
    server = site.dashboard(WARDWATCH_DASHBOARD__CERT_FILE=str(tmp_path / "both.pem"))
    server.wait_until(lambda: accepts_connections(server.port))
    connection = HTTPSConnection("127.0.0.1", server.port, context=context)
    connection.request("POST", "/api/login", json.dumps({"token": site.token("remote")}), {"X-Wardwatch": "1"})
    cookie = connection.getresponse().headers["Set-Cookie"]
    assert all(part in cookie for part in ("Secure", "HttpOnly", "SameSite=Strict"))


def test_a_feed_of_only_rejects_and_back_fill_is_silent(cluster):
    cluster.start(), cluster.dashboard()
    cluster.send([b"not an event"])
    cluster.send([recent("visit", 1)], backfill=True)
    cluster.settle()
    cluster.dashboards[0].ready()
    login = {"Authorization": f"Bearer {cluster.token('pager')}"}
    assert json.load(ask(cluster, "/api/board", login))["problems"] == ["silent"]
    cluster.send([recent("visit", 0)])
    wait_for(lambda: not json.load(ask(cluster, "/api/board", login))["problems"])
