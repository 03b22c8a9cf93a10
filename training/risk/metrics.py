"""How well risks match outcomes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, roc_auc_score

from wardwatch.models.longformer.model import RiskModel
from wardwatch.training.risk.examples import MOMENTS, Example


def measure(outcomes: np.ndarray, risks: np.ndarray) -> dict[str, Any]:
    counts = {"cases": len(outcomes), "outcomes": int(outcomes.sum())}
    if len(set(outcomes.tolist())) < 2:
        return counts
    brier, prevalence = float(np.mean((risks - outcomes) ** 2)), float(outcomes.mean())
    recalibration = LogisticRegression(C=1e6).fit(logit(risks.clip(1e-6, 1 - 1e-6))[:, None], outcomes)
    return counts | {
        "auroc": float(roc_auc_score(outcomes, risks)),
        "auprc": float(average_precision_score(outcomes, risks)),
        "brier": brier,
        "brier_gain": 1 - brier / (prevalence * (1 - prevalence)),  # over always predicting the prevalence
        "calibration_slope": float(recalibration.coef_[0, 0]),
        "mean_risk": float(risks.mean()),
    }


def risks_at(model: RiskModel, examples: Sequence[Example], moment: str) -> tuple[list[Example], np.ndarray]:
    scored = [example for example in examples if moment in example.readings]
    return scored, np.array([risk.risk for risk in model.score([example.readings[moment] for example in scored])])


def measure_moments(model: RiskModel, examples: Sequence[Example]) -> dict[str, Any]:
    results = {moment: risks_at(model, examples, moment) for moment in MOMENTS}
    return {
        moment: measure(np.array([e.outcome for e in scored]), risks) for moment, (scored, risks) in results.items()
    }


def interval(statistic: Callable[[np.ndarray], float], count: int, resamples: int = 500) -> list[float]:
    """The 95% bootstrap interval of a statistic of row numbers. A difference taken inside it is paired."""
    random = np.random.default_rng(0)
    values = [statistic(random.integers(count, size=count)) for _ in range(resamples)]
    return np.nanquantile(values, [0.025, 0.975]).tolist()
