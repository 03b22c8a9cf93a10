"""The next-diagnosis model as it is saved and served: histories in, ranked categories out."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from wardwatch.models.batching import within_budget
from wardwatch.models.bundle import Bundle, load_bundle
from wardwatch.models.device import choose_device
from wardwatch.models.gndp.batch import Batch
from wardwatch.models.gndp.graph import CodedVisit, Graph
from wardwatch.models.gndp.network import Architecture
from wardwatch.models.gndp.ontology import Ontology
from wardwatch.models.inputs import Encounter

TOP = 30
_CELLS_A_BATCH = 16_000
_CELLS_A_VISIT = 25  # about, when only the active ones are run


class Forecast(NamedTuple):
    predictions: list[tuple[str, str, float, bool]]  # category, title, probability, and whether it is new
    unknown_codes: int


@dataclass
class DiagnosisModel:
    network: nn.Module
    graph: Graph
    architecture: Architecture
    calibration: tuple[float, float] = (1.0, 0.0)  # the logits' slope and offset
    version: str = ""
    demo: bool = False

    @classmethod
    def load(cls, folder: Path, device: str = "auto") -> "DiagnosisModel":
        return cls.from_bundle(load_bundle(folder, "diagnoses"), choose_device(device))

    @classmethod
    def from_bundle(cls, bundle: Bundle, device: torch.device) -> "DiagnosisModel":
        config = bundle.config
        graph = Graph(Ontology(bundle.files["ontology.json"]), bundle.files["codes.txt"].split(), config["labels"])
        architecture = Architecture(**config["architecture"] | {"channels": tuple(config["architecture"]["channels"])})
        network = architecture.build(graph)
        network.load_state_dict(bundle.weights)
        network.to(device).eval()
        return cls(network, graph, architecture, tuple(config["calibration"]), bundle.version, bundle.demo)

    def to_bundle(self, training: dict[str, Any]) -> Bundle:
        config = {
            "architecture": asdict(self.architecture),
            "labels": self.graph.label_set,
            "calibration": self.calibration,
        }
        files = {"ontology.json": self.graph.ontology.document, "codes.txt": "\n".join(self.graph.codes)}
        return Bundle("diagnoses", config, self.network.state_dict(), files, training, self.demo)

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    def predict(self, histories: Sequence[Sequence[Encounter]]) -> list[Forecast]:
        coded = [self.graph.encode(history) for history in histories]
        probabilities = self.probabilities(coded)
        if not probabilities.isfinite().all():
            raise ArithmeticError("the network's output is not a number")
        best = probabilities.topk(min(TOP, probabilities.shape[1]))
        categories, titles, forecasts = self.graph.categories, self.graph.titles, []
        for visits, values, labels in zip(coded, best.values.tolist(), best.indices.tolist(), strict=True):
            had = {label for visit in visits for label in visit.labels}
            ranked = [(categories[i], titles[i], value, i not in had) for i, value in zip(labels, values, strict=True)]
            forecasts.append(Forecast(ranked, sum(visit.unknown_codes for visit in visits)))
        return forecasts

    def probabilities(self, histories: Sequence[Sequence[CodedVisit]]) -> Tensor:
        slope, offset = self.calibration
        return (self.logits(histories) * slope + offset).sigmoid()

    @torch.inference_mode()
    def logits(self, histories: Sequence[Sequence[CodedVisit]]) -> Tensor:
        recent = [history[-self.architecture.max_visits :] for history in histories]
        cells = len(self.graph) if self.architecture.name == "paper" else _CELLS_A_VISIT
        groups = within_budget([len(history) * cells for history in recent], _CELLS_A_BATCH)
        batches = (Batch.pack(self.graph, [recent[index] for index in group], self.device) for group in groups)
        return torch.cat([self.network(batch) for batch in batches]).float().cpu()
