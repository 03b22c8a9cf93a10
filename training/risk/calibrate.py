"""What is settled on validation cases after training: calibration, the alert threshold and the serving arithmetic."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from wardwatch.models.batching import within_budget
from wardwatch.models.errors import UserError
from wardwatch.models.inputs import Reading
from wardwatch.models.longformer import kernels
from wardwatch.models.longformer.model import Calibration, RiskModel
from wardwatch.models.longformer.tokens import Batch, Tokens
from wardwatch.training.risk.recipes import Recipe

# What faster arithmetic may cost.
MAX_RISK_CHANGE = 0.02
MAX_AUROC_LOSS = 0.002
_RANGE_TOKENS = 60_000
_CHECK_CHARACTERS = 1_500_000
_PRIOR_STRENGTH = 20.0


def fit_calibration(logits: np.ndarray, at_admission: np.ndarray, outcomes: np.ndarray, direct: bool) -> Calibration:
    """A logistic fit, drawn towards the plain mean of the two logits, since validation sets are small."""
    x = np.column_stack([logits, np.ones(len(logits)), at_admission])
    prior = np.array([0.5, 0.5, 0, 0] if direct else [1.0, 0, 0, 0])
    pull = _PRIOR_STRENGTH * np.array([1, 1, 0.01, 1])

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        z, away = x @ weights, weights - prior
        loss = np.logaddexp(0, z).sum() - z @ outcomes + pull @ away**2 / 2
        return loss, x.T @ (expit(z) - outcomes) + pull * away

    bounds = [(0, None), (0, None), (None, None), (None, None)]
    return Calibration(*minimize(objective, prior, jac=True, bounds=bounds).x.tolist())


def choose_threshold(peaks: np.ndarray, outcomes: np.ndarray, recipe: Recipe) -> float:
    """`peaks` holds each case's highest risk, since an alert at either moment is an alert."""
    order = np.argsort(-peaks, kind="stable")
    ranked, alerts = peaks[order], np.arange(1, len(peaks) + 1)
    # A threshold cannot part cases of equal risk.
    possible = np.append(ranked[:-1] > ranked[1:], True)
    if recipe.alert_precision is None:
        allowed = np.flatnonzero(possible & (alerts <= recipe.alert_budget * len(peaks)))
        return float(ranked[allowed[-1]] if len(allowed) else np.nextafter(ranked[0], 1))
    precision = np.cumsum(outcomes[order]) / alerts
    allowed = np.flatnonzero(possible & (precision >= recipe.alert_precision))
    if not len(allowed):
        raise UserError(
            f"no threshold reaches that precision on the validation cases; the best is {precision.max():.2f}"
        )
    return float(ranked[allowed[-1]])


def check_precisions(
    model: RiskModel, training: Sequence[Tokens], readings: Sequence[Reading], logits: np.ndarray, outcomes: np.ndarray
) -> dict[str, Any]:
    """Allow each faster arithmetic that this machine has, if it keeps the risks that fp32's `logits` give, in order."""
    sample = training[: len(within_budget([len(tokens) for tokens in training], _RANGE_TOKENS)[0])]
    model.ranges = kernels.measure_ranges(model.network, (Batch.pack([tokens], model.device) for tokens in sample))
    count = len(within_budget([sum(map(len, reading.texts)) for reading in readings], _CHECK_CHARACTERS)[0])
    bundle = model.to_bundle({})
    checks: dict[str, Any] = {}
    checked = zip(logits[:count].tolist(), readings[:count], strict=True)
    exact = np.array([model.calibration.risk(own, direct, reading.at_admission) for (own, direct), reading in checked])
    for precision in kernels.fast_precisions(model.device)[:-1]:
        served = RiskModel.from_bundle(bundle, model.device, precision)
        fast = np.array([scored.risk for scored in served.score(readings[:count])])
        change = float(np.abs(fast - exact).max())
        loss = float(roc_auc_score(outcomes[:count], exact) - roc_auc_score(outcomes[:count], fast))
        checks[precision] = {"largest_risk_change": change, "auroc_loss": loss}
        if change <= MAX_RISK_CHANGE and loss <= MAX_AUROC_LOSS:
            model.precisions.append(precision)
    return checks
