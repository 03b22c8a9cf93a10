"""What the Longformer is compared with: the paper's three BERTs on 512-token chunks, and TF-IDF."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from torch import Tensor, nn

from wardwatch.models.inputs import Reading
from wardwatch.models.longformer.model import RiskModel
from wardwatch.models.longformer.tokens import Batch, Tokens, join
from wardwatch.training.risk.calibrate import fit_calibration
from wardwatch.training.risk.examples import Cohort, Example, readings_and_outcomes
from wardwatch.training.risk.recipes import Recipe
from wardwatch.training.risk.train import build_model, fine_tune, split

CHUNK = 512
Scorer = Callable[[Sequence[Reading]], np.ndarray]


class ChunkedBert(nn.Module):
    """The Longformer's starting weights with full attention inside a chunk: the BERT that it came from."""

    def __init__(self, model: RiskModel, kind: str) -> None:
        super().__init__()
        self.network, self.kind = model.network, kind
        encoder = self.network.encoder
        self._first = model.text.special(encoder.shape.first_id)
        for index in range(len(encoder.layers)):
            encoder.layer(index).reach = CHUNK
        self.gru = nn.GRU(encoder.shape.hidden, encoder.shape.hidden) if kind == "bert-rnn" else None

    def forward(self, sequences: list[Tokens]) -> Tensor:
        starts = [range(1, 2 if self.kind == "bert" else len(tokens), CHUNK - 1) for tokens in sequences]
        chunks = [
            join([self._first, tokens[s : s + CHUNK - 1]])
            for tokens, own in zip(sequences, starts, strict=True)
            for s in own
        ]
        batch = Batch.pack(chunks, self.network.head.weight.device)
        states = self.network.encoder(self.network.embed(batch), batch.packing).float().split(list(map(len, starts)))
        return self.network.logits(torch.stack([self.gru(own)[0][-1] if self.gru else own.mean(0) for own in states]))


def fit_baseline(kind: str, cohort: Cohort, recipe: Recipe, device: torch.device) -> Scorer:
    """On the split and with the settings of the model that it is compared with, and calibrated the same way."""
    training, validation = split(cohort, recipe)
    plain = replace(recipe, quantities=False)
    logits = _tfidf(training, validation) if kind == "tfidf" else _bert(kind, training, plain, device)
    readings, outcomes = readings_and_outcomes(validation)
    early = np.array([reading.at_admission for reading in readings])
    calibration = fit_calibration(np.outer(logits(readings), [1, 0]), early, outcomes, direct=False)
    return lambda own: np.array([calibration.risk(z, 0, r.at_admission) for z, r in zip(logits(own), own, strict=True)])


def _tfidf(training: list[Example], validation: list[Example]) -> Scorer:
    def texts(readings: Sequence[Reading]) -> list[str]:
        return ["\n".join(reading.texts) for reading in readings]

    words = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True, token_pattern=r"\w+(?:\.\d+)?")
    (readings, outcomes), (held, truths) = readings_and_outcomes(training), readings_and_outcomes(validation)
    x, x_held = words.fit_transform(texts(readings)), words.transform(texts(held))
    fits = [LogisticRegression(C=strength, max_iter=1000).fit(x, outcomes) for strength in (0.3, 1, 3, 10, 30)]
    best = min(fits, key=lambda fit: log_loss(truths, fit.predict_proba(x_held)))
    return lambda own: best.decision_function(words.transform(texts(own)))


def _bert(kind: str, training: list[Example], recipe: Recipe, device: torch.device) -> Scorer:
    model = build_model(training, recipe)
    network = ChunkedBert(model, kind).to(device)
    views = [[model.text.encode(reading.texts) for reading in example.distinct_readings] for example in training]
    fine_tune(network, network, views, np.array([example.outcome for example in training]), recipe)

    @torch.no_grad()
    def logits(readings: Sequence[Reading]) -> np.ndarray:
        return np.array([network([model.text.encode(reading.texts)]).item() for reading in readings])

    return logits
