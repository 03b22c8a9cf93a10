"""GNDP's speed on a graph of the paper's size. Weights are untrained, since they do not change the work.

With no argument the histories are drawn at random. Give the folder of CMS's DE-SynPUF claims to use those instead.
"""

import argparse
import json
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.dense_gndp import densified
from benchmarks.timing import best_seconds, hardware
from wardwatch.models.gndp.graph import Graph
from wardwatch.models.gndp.model import DiagnosisModel
from wardwatch.models.gndp.network import PAPER, Architecture
from wardwatch.models.gndp.ontology import Ontology
from wardwatch.models.inputs import Encounter
from wardwatch.stream.settings import Settings
from wardwatch.training.diagnoses.baselines import Gru
from wardwatch.training.diagnoses.examples import read_histories
from wardwatch.training.histories import patients_of
from wardwatch.training.importers import synpuf

BATCH = 256


def claims(path: Path) -> list[list[Encounter]]:
    settings = Settings()
    events = patients_of(synpuf.events(path), settings)
    return list(read_histories(events, settings.case_rules).values())


def drawn(ontology: Ontology) -> list[list[Encounter]]:
    """Like the paper's first data set: 4,880 codes, and two or three visits a patient. Each visit has eight codes."""
    random = np.random.default_rng(0)
    codes = random.choice(
        [code for code in json.loads(ontology.document)["codes"] if code.startswith("9:")], 4880, False
    )
    return [
        [Encounter(90 * n, random.choice(codes, 8).tolist()) for n in range(random.integers(2, 4))] for _ in range(5000)
    ]


def timed(work, repeats: int) -> float:
    work()
    return best_seconds(work, repeats)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("synpuf", type=Path, nargs="?")
    options = parser.parse_args()
    ontology = Ontology.load()
    histories = claims(options.synpuf) if options.synpuf else drawn(ontology)
    graph = Graph(ontology, (code for own in histories for visit in own for code in visit.codes), "icd9-sections")
    print(f"{hardware(torch.device('cpu'))}; {len(graph)} nodes, {len(graph.codes)} of them codes")
    torch.manual_seed(0)
    paper, served = (DiagnosisModel(a.build(graph).eval(), graph, a) for a in (PAPER, Architecture()))
    dense, gru = replace(paper, network=densified(paper.network, graph)), replace(served, network=Gru(graph).eval())

    patient = next(own for own in histories if len(own) == 3)
    coded = [graph.encode(patient)]
    torch.testing.assert_close(paper.logits(coded), dense.logits(coded), atol=1e-4, rtol=0)
    one = {name: timed(partial(model.predict, [patient]), repeats) for name, model, repeats in
           [("dense", dense, 2), ("sparse", paper, 5), ("served", served, 50), ("GRU", gru, 50)]}  # fmt: skip
    print("one patient of 3 visits:", ", ".join(f"{name} {seconds * 1000:.2f} ms" for name, seconds in one.items()))

    batch, ratios = histories[: 4 * BATCH], {}
    for label, method, inputs in [
        ("codes in, top 30 out", "predict", batch),
        ("network alone", "logits", list(map(graph.encode, batch))),
    ]:
        parts = [inputs[start : start + BATCH] for start in range(0, len(inputs), BATCH)]
        ours, theirs = (
            timed(partial(lambda run, parts: [run(part) for part in parts], getattr(model, method), parts), 10)
            / len(inputs)
            for model in (served, gru)
        )
        ratios[method] = ours / theirs
        print(f"batches of {BATCH}, {label}: served {ours * 1e6:.0f} us a patient, GRU {theirs * 1e6:.0f} us")

    visits = [visit for own in histories for visit in own]
    for count in (3, 30, 300):
        long = [Encounter(30 * n, visit.codes) for n, visit in enumerate(visits[:count])]
        print(f"served, {count} visits: {timed(partial(served.predict, [long]), 20) * 1000:.2f} ms")
    print(json.dumps({
        "sparse_ratio": round(one["dense"] / one["sparse"], 1),
        "served_ratio": round(one["dense"] / one["served"]),
        "served_over_gru": round(ratios["predict"], 2),
        "served_over_gru_network_alone": round(ratios["logits"], 2),
    }))  # fmt: skip


if __name__ == "__main__":
    main()
