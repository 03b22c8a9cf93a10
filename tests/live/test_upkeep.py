import orjson
from kafka import TopicPartition

from benchmarks.audit import audit, live_feed
from benchmarks.cluster import Cluster, wait_for
from tests.helpers import PNEUMONIA, read_lines, recent, wardwatch
from wardwatch.stream.live import clients


def keys_of(cluster):
    return cluster.redis.keys(f"{cluster.settings.namespace}:*")


def roll_back(cluster, snapshot):
    restore = cluster.redis.pipeline().delete(*keys_of(cluster))
    for key, value in snapshot.items():
        restore.restore(key, 0, value)
    restore.execute()


def test_a_lost_redis_stops_the_workers_and_a_rebuild_pages_nobody(cluster, models, both_models):
    feed, run = live_feed(80, seed=5), {"environment": cluster.environment}
    worker = cluster.start(*both_models)
    cluster.send(feed)
    cluster.settle("risk", "diagnoses")
    seen = next(alert for alert in cluster.latest("alerts", "alert_id").values() if alert["state"] == "raised")
    wardwatch("acknowledge", seen["patient_id"], seen["alert_id"], **run)
    alerts = cluster.records("alerts")

    roll_back(cluster, {})
    assert worker.process.wait(20) == 1
    assert "wardwatch rebuild" in wardwatch("worker", fails=True, **run)
    assert "Rebuilt 80 patients" in wardwatch("rebuild", **run)
    cluster.start(*both_models)
    cluster.settle("risk", "diagnoses")
    assert audit(cluster, feed, models) == {}
    assert sorted(map(str, cluster.records("alerts"))) == sorted(map(str, alerts))
    assert [alert.record.state for alert in cluster.charts()[seen["patient_id"]].alerts][-1] == "acknowledged"


def test_a_redis_restored_from_an_older_copy_is_noticed(cluster):
    feed = live_feed(20, seed=6)
    worker = cluster.start()
    cluster.send(feed[:100])
    cluster.settle()
    snapshot = {key: cluster.redis.dump(key) for key in keys_of(cluster)}
    cluster.send(feed[100:-1])
    cluster.settle()
    roll_back(cluster, snapshot)
    cluster.send(feed[-1:])
    assert worker.process.wait(20) == 1
    wardwatch("rebuild", environment=cluster.environment)
    cluster.start()
    cluster.settle()
    assert audit(cluster, feed) == {}


def test_forms_that_kafka_no_longer_has_are_rebuilt_from_an_archive(cluster):
    feed, run = live_feed(20, seed=7), {"environment": cluster.environment}
    worker = cluster.start()
    cluster.send(feed)
    cluster.settle()
    worker.stop()
    wardwatch("export", "--out", "archive.jsonl", **run)
    assert all(document["received_at"] for document in read_lines("archive.jsonl"))
    with clients.admin(cluster.settings) as admin:
        admin.delete_records({TopicPartition(cluster.settings.kafka.forms_topic, number): -1 for number in range(3)})
    roll_back(cluster, {})
    assert "no longer has the oldest forms" in wardwatch("rebuild", fails=True, **run)
    wardwatch("rebuild", "archive.jsonl", **run)
    assert audit(cluster, feed) == {}


def test_an_erased_patient_leaves_redis_and_the_compacted_topics_and_stays_gone(alerting, both_models):
    cluster, run = alerting, {"environment": alerting.environment}
    worker = cluster.start(*both_models)
    admission = recent("admission", 1, PNEUMONIA, patient_id="FORGET", text="FORGET this")
    cluster.send([admission, admission | {"version": 2, "text": "FORGET that"}, recent("admission", 1, PNEUMONIA)])
    cluster.settle("risk", "diagnoses")
    wardwatch("export", "--out", "before.jsonl", **run)

    def assert_gone():
        stored = [key + cluster.redis.dump(key) for key in keys_of(cluster)]
        assert not any(b"FORGET" in value for value in stored)
        assert len([key for key in keys_of(cluster) if b":text:" in key or b":prediction:" in key]) == 2
        assert [r["patient_id"] for name in ("cases", "diagnoses") for r in cluster.compacted(name).values()] == [
            "p",
            "p",
        ]

    assert "Erased" in wardwatch("erase", "FORGET", **run)
    assert_gone()
    assert {a["patient_id"]: a["state"] for a in cluster.latest("alerts", "alert_id").values()} == {
        "FORGET": "retracted",
        "p": "raised",
    }
    worker.stop()
    roll_back(cluster, {})
    wardwatch("rebuild", "before.jsonl", **run)
    cluster.start(*both_models)
    cluster.settle("risk", "diagnoses")
    assert_gone()
    assert "Wrote 1 " in wardwatch("export", "--out", "after.jsonl", **run)
    cluster.send([recent("admission", 0, PNEUMONIA, patient_id="FORGET")])
    wait_for(lambda: len(cluster.compacted("cases")) == 2)


def test_redrive_sends_again_what_a_new_setting_mends(cluster):
    naive = recent("admission", 1, PNEUMONIA)
    worker = cluster.start()
    cluster.send([naive | {"time": naive["time"][:19]}, b"hopeless"])
    cluster.settle()
    worker.stop()
    cluster.start(WARDWATCH_TIMEZONE="UTC")
    said = wardwatch("redrive", "--timezone", "UTC", environment=cluster.environment)
    cluster.settle()
    assert "Sent 1 " in said and "1 still cannot be read" in said
    assert len(cluster.compacted("cases")) == 1


def test_text_leaves_redis_and_a_case_coded_after_that_says_so(services, tmp_path, models):
    with Cluster(services, tmp_path, TEXT_RETENTION_DAYS=str(2 / 86400)) as cluster:
        cluster.start("--risk-model", models[0])
        cluster.send([recent("admission", 50, text="PRIVATE"), recent("stay", 20, text="PRIVATE")])
        wait_for(lambda: len([key for key in keys_of(cluster) if b":text:" in key]) == 1)
        wait_for(lambda: not any(b"PRIVATE" in (cluster.redis.dump(key) or b"") for key in keys_of(cluster)), 10)
        cluster.send([orjson.dumps(recent("diagnosis", 1, PNEUMONIA))])
        cluster.settle("risk")
        assert [case["not_scored_reason"] for case in cluster.compacted("cases").values()] == ["text_expired"]


def test_a_redis_that_has_lost_only_a_score_is_noticed(cluster, models):
    cluster.start()
    cluster.send([recent("admission", 2, PNEUMONIA)])
    cluster.settle()
    snapshot = {key: cluster.redis.dump(key) for key in keys_of(cluster)}
    scorer = cluster.start("--no-intake", "--risk-model", models[0])
    cluster.settle("risk")
    roll_back(cluster, snapshot)
    cluster.send([recent("lab", 1)])
    assert scorer.process.wait(20) == 1 and "wardwatch rebuild" in scorer.log.read_text()
