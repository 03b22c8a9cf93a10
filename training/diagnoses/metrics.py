"""The paper's two measures. Scores and truths are [patients, categories]."""

import numpy as np

KS = (5, 10, 15, 20, 25, 30)


def hits_at(scores: np.ndarray, truths: np.ndarray, k: int) -> np.ndarray:
    """For each patient, how many true categories are among the k best."""
    return np.take_along_axis(truths, np.argsort(-scores, 1, kind="stable")[:, :k], 1).sum(1)


def accuracy_at(scores: np.ndarray, truths: np.ndarray, k: int) -> float:
    """Code level: the share of all true categories that were found."""
    return float(hits_at(scores, truths, k).sum() / max(1, truths.sum()))


def precision_at(scores: np.ndarray, truths: np.ndarray, k: int) -> float:
    """Visit level: each visit's hits over the most that it could have had."""
    return float(np.mean(hits_at(scores, truths, k) / truths.sum(1).clip(1, k)))


def measure(scores: np.ndarray, truths: np.ndarray, had: np.ndarray) -> dict[str, dict[int, float]]:
    """`had` marks the categories in each patient's history. New diagnoses are ranked among the others."""
    return {
        "accuracy": {k: accuracy_at(scores, truths, k) for k in KS},
        "precision": {k: precision_at(scores, truths, k) for k in KS},
        "accuracy_on_new": {k: accuracy_at(np.where(had, -np.inf, scores), truths & ~had, k) for k in KS},
    }
