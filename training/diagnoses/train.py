"""Training GNDP, or any baseline that reads the same batches."""

import copy
import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.optim.swa_utils import AveragedModel

from wardwatch.models.bundle import Bundle
from wardwatch.models.errors import UserError
from wardwatch.models.gndp.batch import Batch
from wardwatch.models.gndp.graph import Graph
from wardwatch.models.gndp.model import DiagnosisModel
from wardwatch.models.gndp.network import PAPER, Architecture
from wardwatch.models.gndp.ontology import Ontology
from wardwatch.training.diagnoses import examples as data
from wardwatch.training.diagnoses.metrics import measure
from wardwatch.training.loop import linear_schedule, optimise, shuffled_batches
from wardwatch.training.membership import record_patients

log = logging.getLogger(__name__)

MIN_PATIENTS = 20


@dataclass(frozen=True)
class Recipe:
    architecture: Architecture = field(default_factory=Architecture)
    labels: str = "icd9-sections"
    epochs: int = 12
    batch_size: int = 64
    learning_rate: float = 3e-3
    weight_decay: float = 0.5
    min_code_patients: int = 5  # a rarer code is read as its group
    partly_coded_share: float = 0.1
    test_share: float = 0.0
    seed: int = 0

    @property
    def is_paper(self) -> bool:
        return self.architecture.name == "paper"


PAPER_RECIPE = Recipe(
    PAPER,
    epochs=50,
    batch_size=16,
    learning_rate=4.5e-4,
    weight_decay=0,
    min_code_patients=1,
    partly_coded_share=0,
    test_share=0.15,
)
_PAPER_L2 = 3e-6


def train_diagnoses(
    histories: data.Histories, recipe: Recipe, ontology: Ontology, device: torch.device, demo: bool = False
) -> Bundle:
    if len(histories) < MIN_PATIENTS:
        raise UserError(
            f"training needs {MIN_PATIENTS} patients with two or more coded visits, and found {len(histories)}"
        )
    parts = data.split(histories, recipe.seed, recipe.test_share)
    graph = build_graph(parts.training, recipe, ontology)
    log.info("training on %d patients, over a graph of %d nodes, on %s", len(parts.training), len(graph), device.type)
    torch.manual_seed(recipe.seed)
    model = DiagnosisModel(recipe.architecture.build(graph).to(device), graph, recipe.architecture, demo=demo)
    fit(model, parts, recipe)
    report: dict[str, Any] = {
        "recipe": asdict(recipe),
        "patients": {name: len(p) for name, p in parts._asdict().items()},
    }
    report["validation"] = evaluate(model, parts.validation)
    if parts.test:
        report["test"] = evaluate(model, parts.test)
    return record_patients(model.to_bundle(report), [*parts.training, *parts.validation])


def build_graph(training: data.Histories, recipe: Recipe, ontology: Ontology) -> Graph:
    if recipe.labels not in ontology.labels:
        raise UserError(f"the ontology has no labels named {recipe.labels}")
    patients = Counter(code for visits in training.values() for code in {c for visit in visits for c in visit.codes})
    return Graph(
        ontology, [code for code, count in patients.items() if count >= recipe.min_code_patients], recipe.labels
    )


def fit(model: DiagnosisModel, parts: data.Split, recipe: Recipe) -> float:
    """Leaves the model at its best epoch, calibrated, and returns its loss on the validation patients."""
    graph, network, device = model.graph, model.network, model.device
    cut = data.last_visit if recipe.is_paper else data.every_prefix
    examples = [
        e for visits in parts.training.values() for e in cut(graph.encode(visits), recipe.architecture.max_visits)
    ]
    inputs, truths = data.last_visit_task(graph, parts.validation)
    if not truths.any():
        raise UserError("no validation patient's last visit has a code that the ontology knows")
    frequencies = data.multi_hot(graph, [[visit] for e in examples for visit in e.following]).mean(0)
    with torch.no_grad():
        network.get_parameter("output.bias").copy_(torch.tensor(frequencies).logit(1e-4))
    random = np.random.default_rng(recipe.seed)
    steps = [b for _ in range(recipe.epochs) for b in shuffled_batches(len(examples), recipe.batch_size, random)]
    epoch = len(steps) // recipe.epochs

    def losses(step: list[int]) -> Iterator[Tensor]:
        # Batch normalisation cannot learn from a single visit.
        chosen = [examples[index] for index in step] * (2 if len(step) == 1 else 1)
        share = recipe.partly_coded_share
        visits = [[data.partly_coded(v, random) if random.random() < share else v for v in e.visits] for e in chosen]
        logits = network(Batch.pack(graph, visits, device, [len(e.following) for e in chosen]))
        labels = torch.from_numpy(data.multi_hot(graph, [[v] for e in chosen for v in e.following])).to(device)
        loss = binary_cross_entropy_with_logits(logits.float(), labels.float())
        yield loss + _PAPER_L2 / 2 * sum(p.square().sum() for p in network.parameters()) if recipe.is_paper else loss

    # An average over about the last epoch's weights is steadier than the weights of any one step.
    decay = 0.0 if recipe.is_paper else 1 - 1 / epoch
    average = AveragedModel(network, multi_avg_fn=torch.optim.swa_utils.get_ema_multi_avg_fn(decay)).eval()
    best: list[Any] = [np.inf, None]

    def after_step(done: int) -> None:
        average.update_parameters(network)
        if done % epoch == 0:
            logits = replace(model, network=average.module).logits(inputs)
            loss = binary_cross_entropy_with_logits(logits, torch.from_numpy(truths).float()).item()
            log.debug("epoch %d of %d: validation loss %.5f", done // epoch, recipe.epochs, loss)
            if loss < best[0]:
                best[:] = loss, copy.deepcopy(average.module.state_dict())

    groups = [
        {
            "params": [p for p in network.parameters() if (p.ndim > 1) == decays],
            "lr": recipe.learning_rate,
            "weight_decay": recipe.weight_decay * decays,
        }
        for decays in (True, False)
    ]
    schedule = (lambda step: 0.9 ** (step // (10 * epoch))) if recipe.is_paper else linear_schedule(len(steps), 0.03)
    optimise(network, groups, steps, losses, schedule, seed=recipe.seed, mixed_precision=False, after_step=after_step)
    network.load_state_dict(best[1])
    line = LogisticRegression(C=1e4).fit(model.logits(inputs).numpy().reshape(-1, 1), truths.ravel())
    model.calibration = max(0.1, float(line.coef_[0, 0])), float(line.intercept_[0])
    return best[0]


def evaluate(model: DiagnosisModel, histories: data.Histories) -> dict[str, Any]:
    inputs, truths = data.last_visit_task(model.graph, histories)
    if not inputs:
        return {"patients": 0}
    had, probabilities = data.multi_hot(model.graph, inputs), model.probabilities(inputs).numpy()
    random = np.random.default_rng(0)
    partial = model.probabilities([[*visits[:-1], data.partly_coded(visits[-1], random)] for visits in inputs]).numpy()
    return measure(probabilities, truths, had) | {
        "patients": len(inputs),
        "accuracy_partly_coded": measure(partial, truths, had)["accuracy"],
        "predicted_per_true_category": float(probabilities.sum() / truths.sum()),
    }
