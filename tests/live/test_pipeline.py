import time

import jsonschema
import orjson
import pytest
from confluent_kafka import Producer
from kafka import KafkaProducer

from benchmarks.audit import MARKER, audit, live_feed
from benchmarks.cluster import Cluster, wait_for
from benchmarks.faulty_worker import POISON
from tests.helpers import PNEUMONIA, form, recent, wardwatch, write_lines
from wardwatch.stream.live import clients
from wardwatch.stream.live.store import patient_key
from wardwatch.stream.live.topics import WORK_LANES, connection


def test_two_workers_give_what_replay_gives_with_one_killed_on_the_way(cluster, models, both_models):
    feed = live_feed(250, seed=1)
    victim, survivor = cluster.start(*both_models), cluster.start(*both_models)
    victim.ready(), survivor.ready()
    cluster.send(feed[: len(feed) // 2])
    wait_for(lambda: victim.metric("wardwatch_events_total"))
    victim.kill()
    cluster.send(feed[len(feed) // 2 :])
    cluster.settle("risk", "diagnoses")

    assert audit(cluster, feed, models) == {}
    assert MARKER not in cluster.logs() + survivor.get("metrics")
    for name in ("cases", "risk", "alerts", "diagnoses", "rejected"):
        records = cluster.records(name)
        validator = jsonschema.Draft202012Validator(orjson.loads(wardwatch("schema", name)))
        assert records and all(map(validator.is_valid, records[:50]))
        assert name == "rejected" or "Presents with" not in str(records)
        assert name in ("cases", "rejected") or all(record["demo"] for record in records)


def test_publish_to_tail_and_acknowledge(alerting, both_models, tmp_path):
    run = {"environment": alerting.environment}
    alerting.start(*both_models)
    path = write_lines(tmp_path / "old.jsonl", [form("admission", 0, PNEUMONIA), form("lab", 2), form("death", 90)])
    assert "Published 2 " in wardwatch("publish", path, "--shift-to-now", "--first-hours", 24, **run)
    alerting.settle("risk", "diagnoses")
    (alert,) = map(orjson.loads, wardwatch("tail", "alerts", "--no-follow", **run).splitlines())
    assert (alert["state"], alert["patient_id"]) == ("raised", "p")
    wardwatch("acknowledge", "p", alert["alert_id"], **run)
    assert alerting.latest("alerts", "alert_id")[alert["alert_id"]]["state"] == "acknowledged"
    assert "no such alert" in wardwatch("acknowledge", "p", "other", fails=True, **run)


def test_a_worker_refuses_demo_models_unless_told_otherwise(cluster, both_models):
    environment = cluster.environment | {"WARDWATCH_ALLOW_DEMO_MODELS": "false"}
    assert "--allow-demo-models" in wardwatch("worker", *both_models, environment=environment, fails=True)


def test_patients_without_a_code_are_counted_and_a_case_goes_stale_without_any_event(cluster):
    worker = cluster.start().ready()
    cluster.send([recent("admission", 1, patient_id=f"uncoded{n}") for n in range(3)] + [recent("Visite", 1)])
    cluster.send([recent("admission", 240 - 4 / 3600, PNEUMONIA, patient_id="silent")])
    wait_for(lambda: worker.metric("wardwatch_admitted_uncoded_patients") == 3)
    wait_for(lambda: [case["stale"] for case in cluster.records("cases")][-1:] == [True])
    assert worker.metric("wardwatch_unmapped_forms_total") == 1
    assert "the risk job is off" in cluster.logs() and "have no code yet" in cluster.logs()


def test_bad_messages_become_dead_letters_and_stop_nothing(cluster):
    cluster.start()
    good = recent("admission", 1, PNEUMONIA, text=MARKER)
    bad = [b"", b"\x00\xff" + MARKER.encode(), b"[" * 100_000, b"\x01" * 3_000_000, good | {"time": MARKER}]
    cluster.send([*bad, good, good | {"text": MARKER * 2}])
    cluster.settle()
    reasons = sorted(letter["reason"].split(":")[0] for letter in cluster.records("rejected"))
    assert reasons == [
        "event_id, version",
        *["not valid JSON"] * 3,
        "the message is longer than the limit of 1,000,000 bytes",
        "time",
    ]
    assert len(cluster.compacted("cases")) == 1
    assert MARKER not in cluster.logs()


def test_a_case_that_breaks_the_model_is_set_aside_and_the_rest_are_scored(cluster, models):
    cluster.send(
        recent("admission", 1, PNEUMONIA, patient_id=str(n), text=f"{MARKER} {POISON * (n == 2)}") for n in range(6)
    )
    cluster.start("--risk-model", models[0])
    cluster.settle("risk")
    reasons = {case["patient_id"]: case["not_scored_reason"] for case in cluster.compacted("cases").values()}
    assert reasons == dict.fromkeys("01345") | {"2": "model_failed"}
    assert "ValueError" in cluster.logs() and MARKER not in cluster.logs()


def test_unkeyed_producers_and_aborted_transactions_give_the_right_cases(alerting, models):
    settings, feed = alerting.settings, live_feed(30, seed=2)
    alerting.start(), alerting.start()
    producer = KafkaProducer(**connection(settings), transactional_id=settings.namespace)
    producer.init_transactions()
    for messages, end in ((feed, producer.commit_transaction), (live_feed(5, seed=3), producer.abort_transaction)):
        producer.begin_transaction()
        for number, raw in enumerate(messages):
            producer.send(settings.kafka.forms_topic, raw, partition=number % 3)
        producer.flush()
        end()
    producer.close()
    alerting.settle()
    assert audit(alerting, feed) == {}


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_librdkafkas_partitioner_and_every_codec_give_the_right_cases(cluster, codec):
    feed = live_feed(20, seed=4)
    cluster.start()
    producer = Producer({"bootstrap.servers": cluster.settings.broker, "compression.type": codec})
    for raw in feed[::2]:
        producer.produce(cluster.settings.kafka.forms_topic, raw, key=raw[15:26])
    assert producer.flush(30) == 0
    cluster.send(feed[1::2])
    cluster.settle()
    assert audit(cluster, feed) == {}
    assert f"Wrote {len(feed) - len(cluster.records('rejected'))} " in wardwatch(
        "export", "--out", "a.jsonl", environment=cluster.environment
    )


def test_a_long_history_is_sealed_yet_late_forms_for_it_still_count(cluster, models, both_models):
    cluster.start(*both_models)
    stays = [[recent("admission", 720 * n + 48, PNEUMONIA), recent("discharge", 720 * n)] for n in range(40, 0, -1)]
    feed = [orjson.dumps(document) for stay in stays for document in stay]
    for part in (feed[:50], feed[50:]):
        cluster.send(part)
        cluster.settle()
    assert cluster.redis.keys(f"{cluster.settings.namespace}:past:*")
    late = [stays[3][0] | {"version": 2, "icd_codes": ["I50.9"]}, recent("ventilation", 720 * 30 + 5)]
    cluster.send(late)
    cluster.settle("risk", "diagnoses")
    assert audit(cluster, feed + list(map(orjson.dumps, late)), models) == {}
    assert len(cluster.compacted("cases")) == 39


def test_backfill_alerts_only_for_those_still_in_hospital_and_does_not_hold_up_the_live(services, tmp_path, models):
    with Cluster(services, tmp_path, ALERTS__THRESHOLD="0", BACKFILL_QUIET_SECONDS="6") as cluster:
        cluster.start("--risk-model", models[0]).ready()
        cluster.send([recent("admission", 60, PNEUMONIA, patient_id=name) for name in ("left", "stays")], backfill=True)
        cluster.send([recent("admission", 1, PNEUMONIA, patient_id="live")])
        wait_for(lambda: len(cluster.records("risk")) == 3)
        cluster.send([recent("discharge", 5, patient_id="left")], backfill=True)
        cluster.settle("risk")
        alerts = sorted(cluster.records("alerts"), key=lambda alert: alert["at"])
        assert [(alert["patient_id"], alert["state"]) for alert in alerts] == [("live", "raised"), ("stays", "raised")]


def test_those_still_in_hospital_go_ahead_of_the_history_once_a_backfill_ends(cluster):
    cluster.start().ready()
    admissions = [recent("admission", 60, PNEUMONIA, patient_id=name) for name in ("left", "stays")]
    cluster.send([*admissions, recent("discharge", 5, patient_id="left")], backfill=True)
    cluster.settle()
    assert [message.key.decode() for message in cluster.messages(WORK_LANES["risk"][0])] == [patient_key("stays")]


def test_after_an_outage_only_those_still_at_risk_get_an_alert_and_only_one(alerting, models):
    settings, hour_ago = alerting.settings, int(time.time() - 3600) * 1000
    routine = [recent("visit", 1, patient_id=str(n)) for n in range(5000)]
    admissions = [recent("admission", 60, PNEUMONIA, patient_id=name) for name in ("left", "stays")]
    with clients.producer(settings) as producer:
        for document in [*admissions, *routine, recent("discharge", 5, patient_id="left")]:
            producer.send(settings.kafka.forms_topic, orjson.dumps(document), partition=0, timestamp_ms=hour_ago)
        producer.flush()
    alerting.start("--risk-model", models[0])
    alerting.settle("risk")
    assert [(alert["patient_id"], alert["state"]) for alert in alerting.records("alerts")] == [("stays", "raised")]
