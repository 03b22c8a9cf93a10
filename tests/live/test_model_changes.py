"""The retraining loop, on a worker that never stops."""

import shutil
import threading

import pytest
from sklearn.metrics import roc_auc_score

from benchmarks.audit import audit, live_feed
from benchmarks.cluster import Cluster, wait_for
from tests.helpers import recent
from wardwatch.cli.main import main
from wardwatch.models.bundle import load_bundle, save_bundle
from wardwatch.models.roles import Roles, read_roles, version_folder, write_roles


def test_export_train_shadow_promote_and_roll_back_under_load(services, models, tmp_path, monkeypatch):
    served, candidate, archive = tmp_path / "served", tmp_path / "candidate", tmp_path / "archive.jsonl.gz"
    # The first model ranks patients backwards, so that a retrained one is better.
    first = load_bundle(models[0], "risk")
    first.config["calibration"] = {"longformer": 0, "direct": -1, "offset": 0, "admission": 0}
    first.config["threshold"] = 1.0
    save_bundle(first, served)
    with Cluster(services, tmp_path, RISK_MODEL=str(served), QUALITY_SECONDS="0.5") as cluster:
        for name, value in cluster.environment.items():
            monkeypatch.setenv(name, value)

        def run(*arguments):
            main([str(argument) for argument in arguments])

        def serves(role, version):
            return f'role="{role}",version="{version}"' in (worker.get("metrics") or "")

        worker, feed = cluster.start(), live_feed(400, seed=5)
        cluster.send(feed, backfill=True)
        run("export", "--out", archive)
        tiny = "--base", "fresh", "--max-tokens", 192, "--epochs", 1, "--test-share", 0.45
        run("train", "risk", "--events", archive, "--out", candidate, *tiny)
        new = load_bundle(candidate, "risk").version
        cluster.settle("risk")

        more, done = live_feed(400, seed=6), threading.Event()

        def load():
            while more and not done.wait(0.1):
                cluster.send(part := more[:12])
                feed.extend(part)
                del more[:12]

        (sender := threading.Thread(target=load)).start()
        try:
            run("model", "shadow", candidate)
            wait_for(lambda: len(cluster.records("shadow")) > 2)
            assert {record["model_version"] for record in cluster.records("shadow")} == {new}
            assert new not in str(cluster.records("risk")) and cluster.records("alerts") == []

            run("model", "promote", candidate, "--events", archive)
            wait_for(lambda: serves("risk", new) and not serves("shadow", new))
            wait_for(lambda: cluster.records("alerts"))
            with pytest.raises(SystemExit, match="worse in AUROC"):
                run("model", "promote", version_folder(served, first.version), "--events", archive)

            roles = read_roles(served)
            shutil.copytree(candidate, damaged := version_folder(served, "risk-damaged"))
            (damaged / "weights.safetensors").write_bytes(b"cut short")
            with pytest.raises(SystemExit, match="damaged"):
                run("model", "promote", damaged, "--events", archive)
            write_roles(served, Roles("risk-damaged", None, (*roles.earlier, new)))
            wait_for(lambda: worker.metric("wardwatch_model_refused"))
            assert serves("risk", new)

            run("model", "rollback")
            run("model", "rollback")
            wait_for(lambda: serves("risk", first.version) and not worker.metric("wardwatch_model_refused"))
            assert more, "the load ended early"
        finally:
            done.set()
            sender.join()

        def in_hospital_scored_by():
            scores, cases = cluster.latest("risk", "case_id"), cluster.compacted("cases")
            current = (key for key, case in cases.items() if case["in_hospital"] and not case["not_scored_reason"])
            return {scores[key]["model_version"] for key in current if not cases[key]["stale"]}

        cluster.settle("risk")
        wait_for(lambda: in_hospital_scored_by() == {first.version})
        assert worker.process.poll() is None
        assert audit(cluster, feed, [served], switched=True) == {}


def test_live_quality_counts_each_case_once_and_only_scores_that_came_before_the_outcome(services, models, tmp_path):
    with Cluster(services, tmp_path, QUALITY_SECONDS="0.2") as cluster:
        worker = cluster.start("--risk-model", models[0])

        def figure(name):
            return worker.metric(f'wardwatch_quality_{name}{{role="risk"}}')

        def admission(n):
            text = f"SpO2 {99 - n % 20}%. Respiratory rate {14 + n % 23}."
            return recent("admission", 60, ["J18.9"], patient_id=str(n), text=text)

        forms = [admission(n) for n in range(110)]
        cluster.send([*forms, admission(200) | {"patient_id": "early"}, recent("death", 50, patient_id="early")])
        cluster.settle("risk")
        died = {str(n): n % 20 > 13 or n % 7 == 0 for n in range(60)}
        endings = [recent("death" if dies else "discharge", 1, patient_id=name) for name, dies in died.items()]
        cluster.send(endings + forms + endings)
        cluster.settle("risk")
        wait_for(lambda: figure("cases") == 60 and figure("auroc") > 0)
        risks = {record["patient_id"]: record["risk"] for record in cluster.records("risk")}
        assert figure("outcomes") == sum(died.values())
        assert figure("auroc") == pytest.approx(roc_auc_score(list(died.values()), [risks[name] for name in died]))
        assert figure("mean_risk") == pytest.approx(sum(risks[name] for name in died) / 60)
        assert figure("drift") > 0.25

        cluster.send([endings[0] | {"version": 2, "retracted": True}])
        wait_for(lambda: figure("cases") == 59)
