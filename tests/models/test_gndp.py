from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.dense_gndp import densified
from tests.models.devices import DEVICES, needs_gpu
from wardwatch.models.bundle import save_bundle
from wardwatch.models.gndp.batch import Batch
from wardwatch.models.gndp.graph import Graph
from wardwatch.models.gndp.model import DiagnosisModel
from wardwatch.models.gndp.network import PAPER, Architecture
from wardwatch.models.gndp.ontology import Ontology
from wardwatch.models.inputs import Encounter

ONTOLOGY = Ontology.load()
CODES = ["9:486", "9:4280", "9:25000", "9:4019", "9:V5867", "9:0389", "10:I10", "9:E8497"]
GRAPH = Graph(ONTOLOGY, CODES, "icd9-sections")
HISTORIES = [
    [Encounter(40 * day, CODES[day : day + size]) for day in range(visits)] for visits, size in [(1, 1), (5, 3), (2, 6)]
]
NARROW = replace(PAPER, channels=(4, 4, 8, 8, 12, 12))


def untrained(architecture):
    torch.manual_seed(0)
    network = architecture.build(GRAPH)
    for name, weights in network.named_parameters():
        if "edge_weights" in name:
            torch.nn.init.uniform_(weights, 0.5, 1.5)
    return DiagnosisModel(network.eval(), GRAPH, architecture)


@pytest.mark.parametrize(
    ("code", "section", "ccs"),
    [
        ("9:486", "480-488", "122"),
        ("10:J189", "480-488", "122"),
        ("10:U071", "480-488", "122"),
        ("10:J1282", "480-488", "122"),
        ("9:428", "420-429", "108"),
        ("9:42800", "420-429", "108"),
        ("10:I50", "420-429", "108"),
        ("10:E149", "249-259", "49"),
        ("9:E8497", "E846-E849", "2621"),
        ("10:E849", "270-279", "56"),
        ("9:V5867", "V50-V59", "257"),
    ],
)
def test_codes_of_either_version_truncated_or_too_specific_find_their_categories(code, section, ccs):
    place = ONTOLOGY.place(code)
    assert (place.section, place.ccs) == (section, ccs)


def test_every_code_has_a_titled_category_in_both_label_sets():
    assert len(ONTOLOGY.labels["icd9-sections"]) == 184
    assert ONTOLOGY.labels["icd9-sections"]["480-488"] == "Pneumonia and influenza"
    assert all(ONTOLOGY.place(f"9:{n:03}").section in ONTOLOGY.labels["icd9-sections"] for n in range(460, 467))


def test_an_unseen_code_falls_back_to_its_nearest_known_node_and_an_unknown_one_is_counted():
    (visit,) = GRAPH.encode([Encounter(0, ["10:J189", "9:481", "9:6826", "10:ZZZ9"])])
    assert [GRAPH.names[node] for node in visit.nodes] == ["9:486", "8.1.1", ""]
    assert visit.unknown_codes == 1
    (forecast,) = untrained(Architecture()).predict([[Encounter(0, ["10:ZZZ9"])]])
    assert (len(forecast.predictions), forecast.unknown_codes) == (30, 1)


@pytest.mark.parametrize(
    "ablation",
    [{}, {"partition": False}, {"attention": False}, {"fusion": False}, {"attention": False, "fusion": False}],
)
def test_sparse_propagation_equals_the_dense_equations(ablation):
    model = untrained(replace(NARROW, **ablation))
    coded = [GRAPH.encode(history) for history in HISTORIES]
    torch.testing.assert_close(
        model.logits(coded), replace(model, network=densified(model.network, GRAPH)).logits(coded)
    )


@pytest.mark.parametrize("architecture", [Architecture(), NARROW], ids=["served", "paper"])
def test_batch_neighbours_and_the_order_of_arrival_change_nothing(architecture):
    model = untrained(architecture)
    together = model.probabilities([GRAPH.encode(history) for history in HISTORIES])
    torch.testing.assert_close(together, torch.cat([model.probabilities([GRAPH.encode(h[::-1])]) for h in HISTORIES]))


@needs_gpu
@pytest.mark.parametrize("architecture", [Architecture(), NARROW], ids=["served", "paper"])
def test_a_gpu_predicts_what_a_cpu_does(architecture):
    bundle, coded = untrained(architecture).to_bundle({}), [GRAPH.encode(history) for history in HISTORIES]
    found = [DiagnosisModel.from_bundle(bundle, device).probabilities(coded) for device in DEVICES]
    torch.testing.assert_close(*found, atol=1e-4, rtol=0)


def test_no_prefix_sees_a_later_visit():
    model, visits = untrained(Architecture()), GRAPH.encode(HISTORIES[1])
    at_once = model.network(Batch.pack(GRAPH, [visits], model.device, [5]))
    torch.testing.assert_close(at_once, model.logits([visits[:end] for end in range(1, 6)]))


def test_new_is_judged_on_the_whole_history_however_long():
    history = [Encounter(0, ["9:486"]), *(Encounter(day, ["9:4019"]) for day in range(1, 300))]
    model = untrained(Architecture())
    model.network.output.bias.data[GRAPH.categories.index("480-488")] = 9
    predictions = model.predict([history])[0].predictions
    assert {category for category, _, _, new in predictions if not new} == {"480-488", "401-405"}
    assert np.all(np.diff([probability for _, _, probability, _ in predictions]) <= 0)


def test_a_sites_own_ontology_travels_in_the_bundle(tmp_path):
    (tmp_path / "own.json").write_text(
        '{"labels": {"ccs": {"1": "Lung", "2": "Heart"}}, "codes": {"10:J18": ["a.b", "1", "", ""]}}'
    )
    graph = Graph(Ontology.load(tmp_path / "own.json"), ["10:J189"], "ccs")
    model = DiagnosisModel(Architecture().build(graph).eval(), graph, Architecture())
    save_bundle(model.to_bundle({}), tmp_path / "model")
    history = [[Encounter(0, ["10:J181"])]]
    assert DiagnosisModel.load(tmp_path / "model", "cpu").predict(history) == model.predict(history)
    assert {title: new for _, title, _, new in model.predict(history)[0].predictions} == {"Lung": False, "Heart": True}
