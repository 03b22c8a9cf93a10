"""Accuracy on the last visit: the served GNDP, the paper's, and every baseline, on the same splits.

    python -m benchmarks.next_diagnosis diabetes130.jsonl --cache DIR

Each seed is its own 75/10/15 split by patient. Settings are tuned on the first seed's validation patients.
"""

import argparse
import json
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import torch

from wardwatch.models.gndp.model import DiagnosisModel
from wardwatch.models.gndp.ontology import Ontology
from wardwatch.stream.settings import Settings
from wardwatch.training.diagnoses import examples as data
from wardwatch.training.diagnoses.baselines import NETWORKS, own_history
from wardwatch.training.diagnoses.metrics import accuracy_at, hits_at, precision_at
from wardwatch.training.diagnoses.train import PAPER_RECIPE, Recipe, build_graph, fit
from wardwatch.training.histories import read_patients
from wardwatch.training.risk.metrics import interval

SEEDS = (0, 1, 2)
MODELS = ("most frequent", "own history", *NETWORKS, "paper", "served")
# Learning rate, weight decay, hidden size, dropout.
GRID = [(rate, decay, hidden, 0.3) for rate, decay, hidden in product((1e-3, 3e-3, 1e-2), (0.1, 0.5), (128,))] + [
    (3e-3, 0.1, 256, 0.5),
    (3e-3, 0.1, 64, 0.15),
]


class Comparison:
    def __init__(self, options: argparse.Namespace) -> None:
        settings = Settings()
        self.options, self.ontology = options, Ontology.load()
        self.histories = data.read_histories(read_patients([options.events], settings), settings.case_rules)
        self.tuned: dict[str, tuple[float, float, int, float]] = {}

    def task(self, seed: int, recipe: Recipe):
        parts = data.split(self.histories, seed, 0.15)
        graph = build_graph(parts.training, recipe, self.ontology)
        inputs, truths = data.last_visit_task(graph, parts.test)
        random = np.random.default_rng(seed)
        return parts, graph, inputs, [[*own[:-1], data.partly_coded(own[-1], random)] for own in inputs], truths

    def scores(self, name: str, seed: int) -> np.ndarray:
        """[2, test patients, categories]: from whole histories, and with the latest visit only partly coded."""
        path = self.options.cache / f"{name}-{seed}.npy"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            np.save(path, self._counted(name, seed) if name in MODELS[:2] else self._learnt(name, seed))
        return np.load(path)

    def _counted(self, name: str, seed: int) -> np.ndarray:
        parts, graph, inputs, partial, _ = self.task(seed, Recipe())
        frequencies = data.multi_hot(
            graph, [[v] for own in parts.training.values() for v in graph.encode(own)[1:]]
        ).mean(0)
        if name == "most frequent":
            return np.tile(frequencies, (2, len(inputs), 1))
        held, truths = data.last_visit_task(graph, parts.validation)
        decay = max(
            (0.3, 0.5, 0.7, 0.9, 1), key=lambda d: accuracy_at(own_history(graph, held, frequencies, d), truths, 5)
        )
        return np.stack([own_history(graph, own, frequencies, decay) for own in (inputs, partial)])

    def _learnt(self, name: str, seed: int) -> np.ndarray:
        if name in NETWORKS and name not in self.tuned:
            grid = GRID[:6] if name == "linear" else GRID
            self.tuned[name] = min(grid, key=lambda setting: self._train(name, SEEDS[0], setting)[1])
            print(f"{name}: rate, decay, hidden, dropout = {self.tuned[name]}", flush=True)
        model, _ = self._train(name, seed, self.tuned.get(name))
        _, _, inputs, partial, _ = self.task(seed, self._recipe(name, seed))
        return np.stack([model.probabilities(own).numpy() for own in (inputs, partial)])

    def _recipe(self, name: str, seed: int) -> Recipe:
        if name != "paper":
            return Recipe(seed=seed)
        architecture = replace(PAPER_RECIPE.architecture, channels=tuple(self.options.paper_channels))
        return replace(PAPER_RECIPE, architecture=architecture, epochs=self.options.paper_epochs, seed=seed)

    def _train(
        self, name: str, seed: int, setting: tuple[float, float, int, float] | None
    ) -> tuple[DiagnosisModel, float]:
        recipe = self._recipe(name, seed)
        parts, graph, *_ = self.task(seed, recipe)
        torch.manual_seed(seed)
        if setting:
            recipe = replace(recipe, learning_rate=setting[0], weight_decay=setting[1])
        network = NETWORKS[name](graph, *setting[2:]) if setting else recipe.architecture.build(graph)
        model = DiagnosisModel(network, graph, recipe.architecture)
        return model, fit(model, parts, recipe)


def report(comparison: Comparison) -> None:
    tasks = [comparison.task(seed, Recipe()) for seed in SEEDS]
    truths = np.concatenate([task[4] for task in tasks])
    had = np.concatenate([data.multi_hot(task[1], task[2]) for task in tasks])
    # A patient can be in several seeds' test sets, so the bootstrap resamples patients, not rows.
    ids = [p for parts, graph, *_ in tasks for p, own in parts.test.items() if data.last_visit_task(graph, {p: own})[0]]
    patient = np.unique(ids, return_inverse=True)[1]
    wanted = np.bincount(patient, truths.sum(1))
    scores = {name: np.concatenate([comparison.scores(name, seed) for seed in SEEDS], 1) for name in MODELS}

    def cell(hits: np.ndarray, sign: str = "") -> tuple[str, list[float]]:
        found = np.bincount(patient, hits)
        low, high = interval(lambda rows: found[rows].sum() / wanted[rows].sum(), len(wanted))
        mean = found.sum() / wanted.sum()
        return f"{mean:{sign}.3f} ({low:{sign}.3f} to {high:{sign}.3f})", [mean, low, high]

    print("| model | accuracy@5 | served less this, @5 | @10 | @20 | precision@5 | new, @5 | partly coded, @5 |")
    print("|" + " --- |" * 8)
    margins = {}
    for name, (whole, partial) in scores.items():
        gaps = [cell(hits_at(scores["served"][0], truths, k) - hits_at(whole, truths, k), "+") for k in (5, 10, 20)]
        margins[name] = [numbers for _, numbers in gaps]
        plain = [f"{accuracy_at(whole, truths, k):.3f}" for k in (5, 10, 20)]
        rest = (
            precision_at(whole, truths, 5),
            accuracy_at(np.where(had, -np.inf, whole), truths & ~had, 5),
            accuracy_at(partial, truths, 5),
        )
        middle = ["", f"@10: {plain[1]}", f"@20: {plain[2]}"] if name == "served" else [text for text, _ in gaps]
        print(f"| {name} | {' | '.join([cell(hits_at(whole, truths, 5))[0], *middle, *(f'{x:.3f}' for x in rest)])} |")
    del margins["served"]
    print(json.dumps({
        "over_own_history": margins["own history"][0][0],
        "over_best_baseline": min(gaps[0][0] for gaps in margins.values()),
        "beaten": [name for name, gaps in margins.items() if any(high < 0 for _, _, high in gaps)],
    }))  # fmt: skip


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("events", type=Path)
    parser.add_argument(
        "--cache", type=Path, required=True, help="keeps each model's test scores, so a run can be resumed"
    )
    parser.add_argument("--only", nargs="+", choices=MODELS, help="fill the cache for these, and print no table")
    parser.add_argument("--paper-channels", type=int, nargs=6, default=(16, 16, 32, 32, 64, 64))
    parser.add_argument("--paper-epochs", type=int, default=3)
    options = parser.parse_args()
    comparison = Comparison(options)
    for name, seed in product(options.only or MODELS, SEEDS):
        comparison.scores(name, seed)
    if not options.only:
        report(comparison)


if __name__ == "__main__":
    main()
