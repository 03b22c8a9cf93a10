import os

import pytest
from hypothesis import settings

# Tests run side by side, and torch's threads spin against each other when they share a core.
os.environ["OMP_NUM_THREADS"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def no_site_settings(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("WARDWATCH_") and name != "WARDWATCH_CACHE"]:
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """The folders of a tiny risk model and a tiny diagnosis model."""
    from benchmarks.audit import tiny_models

    return tiny_models(tmp_path_factory.mktemp("models"))
