"""How well risks match outcomes, and how far they have drifted. Evaluation and live monitoring share this."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, roc_auc_score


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


def drift(usual: Sequence[float], recent: Sequence[float]) -> float:
    """The population stability index, over the fifths of `usual`. Above 0.25 is commonly taken as a real shift."""
    edges = np.unique(np.quantile(usual, [0.2, 0.4, 0.6, 0.8]))
    # Half a case in each bin keeps an empty one finite.
    counts = (np.bincount(edges.searchsorted(risks), minlength=len(edges) + 1) + 0.5 for risks in (usual, recent))
    before, after = (own / own.sum() for own in counts)
    return float(((after - before) * np.log(after / before)).sum())
