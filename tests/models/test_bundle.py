import json

import pytest
import torch

from wardwatch.models.bundle import Bundle, load_bundle, save_bundle
from wardwatch.models.errors import UserError


@pytest.fixture
def saved(tmp_path):
    save_bundle(
        Bundle("risk", {"threshold": 0.5}, {"w": torch.ones(3)}, {"a.json": "{}"}, demo=True), tmp_path / "model"
    )
    return tmp_path / "model"


def test_a_bundle_comes_back_whole_and_marked(saved):
    bundle = load_bundle(saved, "risk")
    assert (bundle.config, bundle.files, bundle.weights["w"].tolist()) == (
        {"threshold": 0.5},
        {"a.json": "{}"},
        [1, 1, 1],
    )
    assert bundle.demo and bundle.version.startswith("demo-risk-")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2}, "format 2"),
        ({"kind": "diagnoses"}, "not a risk model"),
        ({"demo": False}, "edited"),
        ({"config": {}}, "edited"),
    ],
)
def test_a_wrong_or_edited_manifest_is_refused(saved, change, message):
    (saved / "manifest.json").write_text(json.dumps(json.loads((saved / "manifest.json").read_text()) | change))
    with pytest.raises(UserError, match=message):
        load_bundle(saved, "risk")


def test_cut_weights_are_refused(saved):
    (saved / "weights.safetensors").write_bytes(b"")
    with pytest.raises(UserError, match="damaged"):
        load_bundle(saved, "risk")


def test_a_folder_of_other_things_is_not_written_over(saved):
    with pytest.raises(UserError, match="not a model bundle"):
        save_bundle(Bundle("risk", {}, {}), saved.parent)
