import json

import pytest
import torch

from tests.helpers import read_lines
from wardwatch.cli.main import main
from wardwatch.models.bundle import load_bundle
from wardwatch.models.roles import read_roles
from wardwatch.stream.settings import Settings
from wardwatch.training.histories import lot, read_patients
from wardwatch.training.loop import Checkpoint, linear_schedule, optimise
from wardwatch.training.membership import held_out, unseen_by

TINY = ["--base", "fresh", "--max-tokens", "600", "--epochs", "1"]


def run(*arguments):
    main([str(argument) for argument in arguments])


def manifest(folder):
    return json.loads((folder / "manifest.json").read_text())


@pytest.fixture(scope="module")
def hospitals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hospitals")
    for seed in (1, 2):
        run("simulate", "--patients", 160, "--seed", seed, "--out", folder / f"{seed}.jsonl.gz")
    return folder / "1.jsonl.gz", folder / "2.jsonl.gz"


def test_a_run_that_is_killed_and_resumed_ends_where_an_unbroken_one_does(tmp_path):
    def train(checkpoint, dies_at=None):
        torch.manual_seed(0)
        model, taken = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1)), []

        def losses(step):
            if step == dies_at:
                raise KeyboardInterrupt
            taken.append(step)
            yield model(torch.full((3, 4), step / 10)).float().square().mean()

        groups = [{"params": list(model.parameters()), "lr": 0.1}]
        optimise(model, groups, range(10), losses, linear_schedule(10, 0.2), seed=0, checkpoint=checkpoint)
        return model.state_dict(), taken

    checkpoint = Checkpoint(tmp_path / "checkpoint", "run", every_seconds=0)
    with pytest.raises(KeyboardInterrupt):
        train(checkpoint, dies_at=6)
    weights, taken = train(checkpoint)
    assert taken == [6, 7, 8, 9]
    torch.testing.assert_close(weights, train(None)[0], atol=0, rtol=0)
    assert len(train(Checkpoint(checkpoint.path, "another run"))[1]) == 10


def test_pretrain_then_fine_tune_then_evaluate_and_replay(hospitals, tmp_path):
    seen, unseen = hospitals
    language, risk, diagnoses = (tmp_path / name for name in ("language", "risk", "diagnoses"))
    run("train", "language", "--events", seen, "--out", language, *TINY, "--learning-rate", 3e-3)
    losses = list(manifest(language)["training"]["held_out_loss_by_step"].values())
    assert losses[-1] < losses[0] - 1
    run("train", "risk", "--events", seen, "--out", risk, *TINY, "--base", language)
    run("train", "diagnoses", "--events", seen, "--out", diagnoses, "--labels", "ccs")
    models = "--risk-model", risk, "--diagnosis-model", diagnoses

    kinds = ["tfidf", "bert", "bert-avg", "bert-rnn"]
    run("evaluate", "--events", unseen, *models, "--out", tmp_path, "--baseline-events", seen, "--baselines", *kinds)
    results = json.loads((tmp_path / "metrics.json").read_text())
    day_one = results["risk"]["moments"]["24h"]
    assert day_one["auroc"] > 0.6 and list(day_one["baselines"]) == kinds
    assert set(day_one["groups"]["clinic"]) == {"north", "south", "east"}
    assert results["risk"]["passages"]["difference_interval"][0] > 0
    assert results["diagnoses"]["accuracy"]["10"] > 0.7
    assert "These patients are synthetic" in (tmp_path / "report.html").read_text()

    run("replay", unseen, *models, "--out", tmp_path)
    raised = [alert for alert in read_lines(tmp_path / "alerts.jsonl") if alert["state"] == "raised"]
    assert raised and all(
        alert["passages"] and alert["risk"] >= manifest(risk)["config"]["threshold"] for alert in raised
    )
    assert all(len(record["predictions"]) == 30 for record in read_lines(tmp_path / "diagnoses.jsonl"))


def test_held_out_figures_are_over_the_test_share_alone(hospitals, tmp_path):
    run("train", "risk", "--events", hospitals[0], "--out", "risk", *TINY, "--max-tokens", 64, "--test-share", 0.3)
    patients, bundle = read_patients(hospitals[:1], Settings()), load_bundle(tmp_path / "risk", "risk")
    share = {name for name in patients if lot(name, -1) < 0.3}
    unseen = unseen_by(bundle, patients).keys()
    assert unseen <= share and len(unseen) > 0.85 * len(share)
    strangers = {f"stranger {number}": [] for number in range(50_000)}
    assert held_out(bundle, strangers, strangers) == strangers
    assert held_out(bundle, strangers | patients, patients).keys() & patients.keys() == unseen


def test_a_diagnosis_model_is_promoted_only_if_it_is_no_worse(hospitals, tmp_path):
    for name, epochs in (("served", 1), ("better", 30), ("worse", 2)):
        run("train", "diagnoses", "--events", hospitals[0], "--out", name, "--epochs", epochs)
    given = "--events", hospitals[1], "--diagnosis-model", "served"
    run("model", "promote", "better", *given)
    with pytest.raises(SystemExit, match="worse in accuracy@5"):
        run("model", "promote", "worse", *given)
    assert read_roles(tmp_path / "served").active == load_bundle(tmp_path / "better", "diagnoses").version


def test_the_papers_recipes_run_with_their_switches(hospitals, tmp_path):
    run(
        "train",
        "risk",
        "--events",
        hospitals[0],
        "--out",
        tmp_path / "r",
        "--recipe",
        "paper",
        "--rules",
        "paper",
        "--admission-only",
        *TINY,
    )
    assert manifest(tmp_path / "r")["config"]["calibration"]["direct"] == 0
    assert (tmp_path / "r" / "quantities.json").read_text() == "[]"
    options = "--architecture", "paper", "--channels", *[4] * 6, "--without", "attention", "--epochs", 1, "--splits", 2
    run("train", "diagnoses", "--events", hospitals[0], "--out", tmp_path / "d", *options)
    assert manifest(tmp_path / "d")["config"]["architecture"]["attention"] is False
    assert list(manifest(tmp_path / "d")["training"]["test, mean of 2 splits"]["accuracy"]) == [
        "5",
        "10",
        "15",
        "20",
        "25",
        "30",
    ]


def test_too_little_data_is_refused_with_the_counts(tmp_path):
    run("simulate", "--patients", 8, "--out", "few.jsonl")
    with pytest.raises(SystemExit, match="needs 10 patients with an outcome"):
        run("train", "risk", "--events", "few.jsonl", "--out", "model")
