"""Real Kafka and Redis, started once. If they cannot be had, these tests fail."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from benchmarks.cluster import Cluster
from wardwatch.deploy.services import running_services
from wardwatch.stream.settings import Settings


@pytest.fixture(scope="session")
def services(tmp_path_factory):
    with running_services(tmp_path_factory.mktemp("services"), Settings()) as running:
        yield running


@pytest.fixture
def cluster(services, tmp_path):
    with Cluster(services, tmp_path) as cluster:
        yield cluster


@pytest.fixture
def both_models(models):
    return "--risk-model", models[0], "--diagnosis-model", models[1]


@pytest.fixture
def alerting(services, tmp_path):
    """A cluster in which every score is high enough to alert."""
    with Cluster(services, tmp_path, ALERTS__THRESHOLD="0") as cluster:
        yield cluster


@pytest.fixture(scope="module")
def browser():
    """While Playwright runs, its event loop is this thread's."""
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
