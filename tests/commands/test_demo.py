import json
import os
import re
import shutil
import signal
import subprocess
import sys
from http.client import HTTPConnection
from itertools import takewhile

import psutil
import pytest

from benchmarks.cluster import wait_for
from tests.deploy.monitoring import check_monitoring
from tests.helpers import wardwatch
from wardwatch.deploy import demo_models, programs


@pytest.fixture
def cache(tmp_path, models):
    """A cache with the tiny models in the demo models' place, and with Redis but no Kafka."""
    programs.redis_server(), programs.java()
    (tmp_path / "cache").mkdir()
    for program in programs.cache_folder().glob("conda-*/"):
        (tmp_path / "cache" / program.name).symlink_to(program)
    shutil.copytree(models[0].parent, tmp_path / "cache" / demo_models.FOLDER)
    return tmp_path / "cache"


def test_the_demo_shows_alerts_feeds_every_graph_and_leaves_no_process_behind(cache, tmp_path):
    (cache / programs.kafka_jars().name).symlink_to(programs.kafka_jars())
    command, environment = [sys.executable, "-m", "wardwatch.cli", "demo"], os.environ | {"WARDWATCH_CACHE": str(cache)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as demo:
        try:
            opening = "".join(takewhile(lambda line: "[demo] alert raised" not in line, demo.stdout))
            worker, dashboard, token = re.search(r":(\d+)/metrics.*:(\d+)/#token=(\S+)", opening, re.S).groups()
            (connection := HTTPConnection("127.0.0.1", dashboard)).request(
                "GET", "/api/board", headers={"Authorization": f"Bearer {token}"}
            )
            assert json.load(connection.getresponse())["patients"]
            check_monitoring(int(worker), tmp_path)
            children = psutil.Process(demo.pid).children(recursive=True)
        finally:
            demo.send_signal(signal.SIGINT)
        summary = demo.stdout.read()
    assert demo.returncode == 0 and re.search(r"Ran on Apache Kafka 4\.\d+\.\d+ and Redis \d+\.\d+", summary)
    assert len(children) == 4 and not any(child.is_running() for child in children)


def test_without_kafka_the_demo_says_why_and_replays(cache, tmp_path):
    (tmp_path / "mvn").write_text("#!/bin/sh\necho no network; exit 1")
    (tmp_path / "mvn").chmod(0o700)
    said = wardwatch(
        "demo", environment=os.environ | {"WARDWATCH_CACHE": str(cache), "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    )
    assert "no network" in said and "[demo] alert raised" in said and "Ran on replay" in said


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux ends a child with its parent")
def test_services_write_their_addresses_and_die_with_a_killed_parent(tmp_path):
    with subprocess.Popen([sys.executable, "-m", "wardwatch.cli", "services", "--dir", "data"]) as services:
        try:
            wait_for((tmp_path / "data" / "env").exists)
            variables = dict(line.split("=", 1) for line in (tmp_path / "data" / "env").read_text().splitlines())
            assert list(variables) == ["WARDWATCH_BROKER", "WARDWATCH_REDIS_URL"]
            assert wardwatch("tail", "alerts", "--no-follow", environment=os.environ | variables) == ""
            assert "already running" in wardwatch("services", "--dir", "data", fails=True)
            children = psutil.Process(services.pid).children()
        finally:
            services.kill()
    wait_for(lambda: all(not child.is_running() or child.status() == psutil.STATUS_ZOMBIE for child in children), 10)
