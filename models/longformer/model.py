"""The risk model as it is saved and served: texts in, calibrated risks out."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor

from wardwatch.models.batching import within_budget
from wardwatch.models.bundle import Bundle, load_bundle
from wardwatch.models.device import choose_device
from wardwatch.models.errors import UserError
from wardwatch.models.inputs import Reading
from wardwatch.models.longformer import kernels
from wardwatch.models.longformer.classifier import RiskNetwork
from wardwatch.models.longformer.convert import read_shape
from wardwatch.models.longformer.network import Encoder
from wardwatch.models.longformer.packing import Packing
from wardwatch.models.longformer.passages import Span, driving_passages
from wardwatch.models.longformer.quantities import QuantityTable
from wardwatch.models.longformer.tokens import Batch, TextEncoder, Tokens

# On a CPU a batch should stay in cache; a GPU wants all the work it can get.
TOKEN_BUDGETS = {"cpu": 1024, "cuda": 65536}


@dataclass
class Risk:
    risk: float
    tokens: int
    truncated: bool
    passages: list[Span] = field(default_factory=list)


@dataclass
class Calibration:
    """The risk's logit is `longformer * a + direct * b + offset`, with `admission` added before any results are in."""

    longformer: float = 1.0
    direct: float = 0.0
    offset: float = 0.0
    admission: float = 0.0

    def risk(self, longformer: float, direct: float, at_admission: bool) -> float:
        logit = self.longformer * longformer + self.direct * direct + self.offset + self.admission * at_admission
        if not math.isfinite(logit):
            raise ArithmeticError("the network's output is not a number")
        return (1 + math.tanh(logit / 2)) / 2


@dataclass
class RiskModel:
    network: RiskNetwork
    text: TextEncoder
    calibration: Calibration = field(default_factory=Calibration)
    threshold: float = 0.5
    admission_only: bool = False  # trained on the admission form alone
    ranges: dict[str, Tensor] = field(default_factory=dict)
    precisions: list[str] = field(default_factory=lambda: ["fp32"])  # those that kept its accuracy on validation data
    precision: str = "fp32"
    version: str = ""
    demo: bool = False
    usual_risks: list[float] = field(default_factory=list)  # percentiles on validation data, against which to see drift

    @classmethod
    def load(cls, folder: Path, device: str = "auto", precision: str = "auto") -> "RiskModel":
        return cls.from_bundle(load_bundle(folder, "risk"), choose_device(device), precision)

    @classmethod
    def from_bundle(cls, bundle: Bundle, device: torch.device, precision: str = "auto") -> "RiskModel":
        config, shape = bundle.config, read_shape(bundle.config)
        quantities = QuantityTable.from_json(bundle.files["quantities.json"])
        network = RiskNetwork(Encoder(shape), len(quantities))
        network.load_state_dict({k: v for k, v in bundle.weights.items() if not k.startswith("ranges.")})
        ranges = {k.removeprefix("ranges."): v for k, v in bundle.weights.items() if k.startswith("ranges.")}
        wanted = config["precisions"] if precision == "auto" else [precision]
        chosen = next((p for p in kernels.fast_precisions(device) if p in wanted), None)
        if chosen is None:
            raise UserError(
                f"this {device.type} cannot run {precision}; it runs {', '.join(kernels.fast_precisions(device))}"
            )
        kernels.prepare(network, device, chosen, ranges)
        text = TextEncoder(Tokenizer.from_str(bundle.files["tokenizer.json"]), shape, quantities, config["max_tokens"])
        calibration = Calibration(**config["calibration"])
        served = config["threshold"], config["admission_only"], ranges, config["precisions"], chosen
        return cls(network, text, calibration, *served, bundle.version, bundle.demo, config["usual_risks"])

    def to_bundle(self, training: dict[str, Any]) -> Bundle:
        config = {
            "shape": asdict(self.network.encoder.shape),
            "max_tokens": self.text.max_tokens,
            "calibration": asdict(self.calibration),
            "threshold": self.threshold,
            "admission_only": self.admission_only,
            "precisions": self.precisions,
            "usual_risks": self.usual_risks,
        }
        weights = self.network.state_dict() | {f"ranges.{name}": seen for name, seen in self.ranges.items()}
        files = {"tokenizer.json": self.text.tokenizer.to_str(), "quantities.json": self.text.quantities.to_json()}
        return Bundle("risk", config, weights, files, training, self.demo)

    @property
    def device(self) -> torch.device:
        return self.network.head.weight.device

    def score(self, readings: Sequence[Reading], explain_from: float = math.inf) -> list[Risk]:
        """Risks from `explain_from` upwards come with the passages that drove them."""
        sequences = list(self.text.encode_all([reading.texts for reading in readings]))
        risks = []
        for group in within_budget([len(sequence) for sequence in sequences], TOKEN_BUDGETS[self.device.type]):
            risks += self._score_group([readings[i] for i in group], [sequences[i] for i in group], explain_from)
        return risks

    def logits(self, sequences: Sequence[Tokens]) -> np.ndarray:
        """Both uncalibrated logits, [cases, 2]."""
        groups = within_budget([len(sequence) for sequence in sequences], TOKEN_BUDGETS[self.device.type])
        return np.concatenate([self._run([sequences[index] for index in group], None)[0] for group in groups])

    def _score_group(self, readings: list[Reading], sequences: list[Tokens], explain_from: float) -> list[Risk]:
        try:
            return self._score_packed(readings, sequences, explain_from)
        except torch.OutOfMemoryError:
            if len(readings) == 1:
                raise
        # Outside the handler, so that the failed attempt's tensors have been let go.
        halves = slice(len(readings) // 2), slice(len(readings) // 2, None)
        return [risk for half in halves for risk in self._score_group(readings[half], sequences[half], explain_from)]

    def _score_packed(self, readings: list[Reading], sequences: list[Tokens], explain_from: float) -> list[Risk]:
        layer_inputs: list[Tensor] = []
        logits, direct_terms = self._run(sequences, layer_inputs if explain_from <= 1 else None)
        risks = [
            Risk(self.calibration.risk(longformer, direct, reading.at_admission), len(tokens), tokens.truncated)
            for reading, tokens, (longformer, direct) in zip(readings, sequences, logits.tolist(), strict=True)
        ]
        rows = np.split(np.arange(len(direct_terms)), np.cumsum([len(tokens) for tokens in sequences[:-1]], dtype=int))
        explained = {index: rows[index] for index, risk in enumerate(risks) if risk.risk >= explain_from}
        for index, attended in zip(explained, self._attended(layer_inputs, list(explained.values())), strict=True):
            effects = self.calibration.longformer * attended + self.calibration.direct * direct_terms[rows[index]]
            risks[index].passages = driving_passages(readings[index].texts, sequences[index], effects)
        return risks

    def _attended(self, layer_inputs: list[Tensor], cases: list[np.ndarray]) -> Iterator[np.ndarray]:
        """The token effects of the cases at these rows. A CPU takes each alone, to round it the same in any batch."""
        for group in [cases] if cases and self.device.type == "cuda" else [[rows] for rows in cases]:
            rows, packing = torch.from_numpy(np.concatenate(group)), Packing(list(map(len, group)), self.device)
            rows = rows.to(self.device)
            effects = self.network.token_effects([x[rows] for x in layer_inputs], packing)
            yield from np.split(effects.cpu().numpy(), packing.offsets[1:])

    @torch.no_grad()
    def _run(self, sequences: list[Tokens], layer_inputs: list[Tensor] | None) -> tuple[np.ndarray, np.ndarray]:
        batch = Batch.pack(sequences, self.device)
        terms = self.network.direct_terms(batch).cpu().numpy()
        direct = np.add.reduceat(terms, batch.packing.offsets, dtype=np.float64)
        return np.stack([self.network(batch, layer_inputs).cpu().numpy(), direct], 1), terms
