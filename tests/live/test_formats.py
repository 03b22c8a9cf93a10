from random import Random

import orjson

from benchmarks.audit import audit, live_feed
from benchmarks.cluster import Cluster
from benchmarks.writers import hl7, segment
from tests.helpers import PNEUMONIA, merger, recent, wardwatch


def test_hl7_fhir_and_a_table_meet_in_one_case_and_its_score_goes_out_as_fhir(services, tmp_path, models):
    with Cluster(services, tmp_path, FHIR_OUTPUT="true") as cluster:
        worker = cluster.start("--risk-model", models[0])
        (tmp_path / "a.hl7").write_text("\n".join([hl7("ADT^A01", segment("PV2", _3="^Fever")), hl7("SIU^S12")]))
        (tmp_path / "a.csv").write_text("Patient;Form;Time\nNORTH/1001;Discharge;5 March 2024 10:00 UTC")
        condition = {"resourceType": "Condition", "subject": {"identifier": {"system": "NORTH", "value": "1001"}}}
        condition |= {"code": {"coding": [{"system": "http://snomed.info/sct", "code": "233604007"}]}}
        large = {"resourceType": "Binary", "data": "A" * 2_000_000}
        entries = [{"resource": condition | {"recordedDate": "2024-03-02T00:00:00Z"}}, {"resource": large}]
        (tmp_path / "a.json").write_bytes(orjson.dumps({"resourceType": "Bundle", "entry": entries}))
        wardwatch("publish", "a.hl7", "a.csv", "a.json", environment=cluster.environment)
        cluster.settle("risk")
        assert [(c["status"], len(c["event_ids"])) for c in cluster.compacted("cases").values()] == [("closed", 3)]
        assert cluster.records("risk-fhir")[0]["resourceType"] == "RiskAssessment"
        assert worker.metric('wardwatch_events_total{result="skipped"}') == 1
        assert "Risk 0." in wardwatch("explain", "NORTH/1001", environment=cluster.environment)


def test_merges_across_partitions_and_workers_give_what_replay_gives(cluster, models, both_models):
    feed, random = live_feed(60, seed=8), Random(0)
    names = sorted({orjson.loads(raw)["patient_id"] for raw in feed if raw.endswith(b"}")})
    for hours in range(25):
        feed.insert(random.randrange(len(feed)), orjson.dumps(merger(*random.sample(names[:40], 2), hours)))
    cluster.start(*both_models).ready(), cluster.start().ready()
    for start in range(0, len(feed), 100):
        cluster.send(feed[start : start + 100])
    cluster.settle("risk", "diagnoses")
    assert audit(cluster, feed, models) == {}


def test_erasing_a_merged_patient_by_the_old_id_erases_both_records(cluster):
    cluster.start()
    cluster.send(
        [recent("admission", 2, PNEUMONIA, patient_id="old"), merger("old", "new"), recent("lab", 1, patient_id="new")]
    )
    cluster.settle()
    assert [case["patient_id"] for case in cluster.compacted("cases").values()] == ["new"]
    wardwatch("erase", "old", environment=cluster.environment)
    wardwatch("rebuild", environment=cluster.environment)
    assert cluster.compacted("cases") == {} and list(cluster.charts()) == [""]
    assert not cluster.redis.keys(f"{cluster.settings.namespace}:text:*")
