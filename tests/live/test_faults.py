import signal
from contextlib import ExitStack

import psutil
import pytest

from benchmarks.cluster import Cluster, wait_for
from benchmarks.faults import FAULTS, fault_run
from tests.helpers import PNEUMONIA, recent, wardwatch, withdrawn
from wardwatch.stream.live.health import EXIT_STUCK

CRASH_POINTS = ["before:commit", "after:commit", "after:publish", "after:clear", "after:acknowledge"]


@pytest.mark.timeout(500)
def test_a_short_run_of_every_kind_of_fault_loses_and_leaks_nothing(services, tmp_path, models):
    _, problems = fault_run(services, tmp_path, models, seed=0, patients=500, faults=list(FAULTS))
    assert problems == {}


def test_a_crash_between_any_two_steps_loses_no_case_and_no_alert(services, tmp_path, models):
    """First intake crashes there, then the risk worker does. The trials run side by side, each in its own namespace."""
    risk = "--no-intake", "--risk-model", models[0]
    with ExitStack() as stack:
        clusters = {}
        for point in CRASH_POINTS:
            (tmp_path / point).mkdir()
            clusters[point] = stack.enter_context(Cluster(services, tmp_path / point, ALERTS__THRESHOLD="0"))
            clusters[point].send([recent("admission", 1, PNEUMONIA)])
        for options in ((), risk):
            doomed = [cluster.start(*options, FAULT_CRASH=point) for point, cluster in clusters.items()]
            assert [worker.process.wait(120) for worker in doomed] == [-signal.SIGKILL] * len(doomed)
            for cluster in clusters.values():
                cluster.start(*options)
        for cluster in clusters.values():
            cluster.settle("risk")
            assert [case["not_scored_reason"] for case in cluster.compacted("cases").values()] == [None]
            for name in ("alerts", "risk"):
                assert len({message.value for message in cluster.messages(name)}) == 1


@pytest.mark.parametrize("point", ["before:commit", "before:publish"])
def test_a_worker_that_wakes_after_losing_its_partitions_cannot_bring_back_old_state(cluster, point):
    admission = recent("admission", 1, PNEUMONIA)
    frozen = cluster.start(FAULT_FREEZE=point)
    cluster.send([admission])
    wait_for(lambda: psutil.Process(frozen.process.pid).status() == psutil.STATUS_STOPPED)
    cluster.start()
    cluster.send([withdrawn(admission)])
    cluster.settle()
    frozen.process.send_signal(signal.SIGCONT)
    wait_for(lambda: frozen.metric("wardwatch_events_total"))
    cluster.settle()
    assert cluster.compacted("cases") == {}
    assert [form.retracted for form in cluster.charts()["p"].forms] == [True]


def test_a_stuck_worker_fails_its_health_check_and_exits(cluster):
    worker = cluster.start(WARDWATCH_STUCK_SECONDS="6").ready()
    assert worker.get("healthz")
    cluster.redis.client_pause(10_000, all=False)
    try:
        wait_for(lambda: not worker.get("healthz") and worker.get("metrics"), 10)
        assert worker.process.wait(10) == EXIT_STUCK
    finally:
        cluster.redis.client_unpause()


def test_a_redis_that_may_evict_or_has_a_later_format_is_refused(cluster):
    cluster.redis.config_set("maxmemory-policy", "volatile-lru")
    try:
        assert "may evict" in wardwatch("worker", environment=cluster.environment, fails=True)
    finally:
        cluster.redis.config_set("maxmemory-policy", "noeviction")
    cluster.redis.set(f"{cluster.settings.namespace}:format", "2")
    assert "later release" in wardwatch("worker", environment=cluster.environment, fails=True)
