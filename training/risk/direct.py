"""Fitting the direct path: a ridge logistic regression on the quantities and words that a text holds."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedGroupKFold

from wardwatch.models.longformer.classifier import BASIS, RiskNetwork, basis, shares
from wardwatch.models.longformer.tokens import Batch, Tokens

_STRENGTHS = (0.003, 0.01, 0.03, 0.1, 0.3)
_WORD_SCALES = (0.3, 1.0)
_MIN_TEXTS = 10


def fit_direct(
    network: RiskNetwork, sequences: Sequence[Tokens], outcomes: np.ndarray, patients: Sequence[str]
) -> None:
    """The penalty, and how much words count beside quantities, are chosen by cross-validation on the training cases."""
    quantities, words = _features(network, sequences)
    common = np.flatnonzero(words.getnnz(axis=0) >= min(_MIN_TEXTS, len(sequences)))
    folds = list(StratifiedGroupKFold(3, shuffle=True, random_state=0).split(outcomes, outcomes, patients))

    def design(word_scale: float) -> sparse.csr_matrix:
        return sparse.hstack([quantities, words[:, common] * word_scale], format="csr")

    def fit(x: sparse.csr_matrix, y: np.ndarray, strength: float) -> LogisticRegression:
        return LogisticRegression(C=strength, max_iter=500).fit(x, y)

    def loss(strength: float, word_scale: float) -> float:
        x = design(word_scale)
        return sum(
            log_loss(
                outcomes[held], fit(x[kept], outcomes[kept], strength).predict_proba(x[held]), labels=[False, True]
            )
            for kept, held in folds
        )

    strength, word_scale = min(((s, w) for s in _STRENGTHS for w in _WORD_SCALES), key=lambda pair: loss(*pair))
    fitted = fit(design(word_scale), outcomes, strength)
    weights = torch.tensor(fitted.coef_[0], dtype=torch.float32, device=network.direct_words.device)
    network.direct_quantities.copy_(weights[: quantities.shape[1]].view(-1, BASIS))
    network.direct_words[common] = weights[quantities.shape[1] :] * word_scale
    # Every sequence holds the first token once, so it carries the intercept.
    network.direct_words[network.encoder.shape.first_id] += float(fitted.intercept_[0])


def _features(network: RiskNetwork, sequences: Sequence[Tokens]) -> tuple[sparse.csr_matrix, sparse.csr_matrix]:
    quantities, words = [], []
    for start in range(0, len(sequences), 256):
        batch = Batch.pack(sequences[start : start + 256], torch.device("cpu"))
        count, sequence = len(batch.packing.lengths), batch.packing.sequences
        owners, names = sequence[batch.quantity_rows], batch.quantity_names
        values = basis(batch.quantity_scores) * shares(owners, names)[:, None]
        cells = (
            owners.repeat_interleave(BASIS).numpy(),
            (names[:, None] * BASIS + torch.arange(BASIS)).flatten().numpy(),
        )
        quantities.append(
            sparse.csr_matrix((values.flatten().numpy(), cells), (count, network.direct_quantities.numel()))
        )
        cells = sequence.numpy(), batch.ids.numpy()
        words.append(
            sparse.csr_matrix((shares(sequence, batch.ids).numpy(), cells), (count, len(network.direct_words)))
        )
    return sparse.vstack(quantities, "csr", np.float64), sparse.vstack(words, "csr", np.float64)
