"""The points of the report's plots, each with its 95% interval."""

from collections.abc import Callable

import numpy as np
from scipy.stats import binomtest

from wardwatch.training.risk.metrics import interval

Curve = dict[str, list[float]]  # x, y, low and high
_GRID = np.linspace(0, 1, 101)
_ALERTED, _SENSITIVITY, _PRECISION, _FALSE_ALARMS = range(4)


def curves_of(outcomes: np.ndarray, risks: np.ndarray, smallest_group: int) -> dict[str, Curve]:
    def banded(x: np.ndarray, across: int, up: int, scale: float = 1) -> Curve:
        def values(rows: np.ndarray) -> np.ndarray:
            points = _operating_points(outcomes[rows], risks[rows])
            if up == _PRECISION:  # at the first threshold that reaches x, since a line between two would flatter it
                return points[up][points[across].searchsorted(x - 1e-9).clip(max=len(points[up]) - 1)]
            return np.interp(x, np.append(0, points[across]), np.append(0, points[up]))

        return _curve(x * scale, values, len(outcomes))

    return {
        "roc": banded(_GRID, _FALSE_ALARMS, _SENSITIVITY),
        "precision_recall": banded(_GRID[1:], _SENSITIVITY, _PRECISION),
        "calibration": _calibration(outcomes, risks, smallest_group),
        "precision_by_alerts_per_100": banded(_GRID[1:], _ALERTED, _PRECISION, 100),
        "sensitivity_by_alerts_per_100": banded(_GRID, _ALERTED, _SENSITIVITY, 100),
    }


def _operating_points(outcomes: np.ndarray, risks: np.ndarray) -> np.ndarray:
    """[4, thresholds], from the highest threshold down. Cases of equal risk alert together."""
    order = np.argsort(-risks)
    alerts = np.flatnonzero(np.append(np.diff(risks[order]) != 0, True)) + 1
    found, positives = outcomes[order].cumsum()[alerts - 1], outcomes.sum()
    with np.errstate(invalid="ignore", divide="ignore"):  # a resample may lack either outcome
        false_alarms = (alerts - found) / (len(order) - positives)
        return np.stack([alerts / len(order), found / positives, found / alerts, false_alarms])


def _curve(x: np.ndarray, values: Callable[[np.ndarray], np.ndarray], count: int) -> Curve:
    low, high = interval(values, count, resamples=200)
    return {"x": x.tolist(), "y": values(np.arange(count)).tolist(), "low": low, "high": high}


def _calibration(outcomes: np.ndarray, risks: np.ndarray, smallest_group: int) -> Curve:
    """By tenths of risk, with Wilson intervals."""
    parts = np.array_split(np.argsort(risks, kind="stable"), max(1, min(10, len(risks) // smallest_group)))
    bounds = [binomtest(int(outcomes[part].sum()), len(part)).proportion_ci(method="wilson") for part in parts]
    return {
        "x": [float(risks[part].mean()) for part in parts],
        "y": [float(outcomes[part].mean()) for part in parts],
        "low": [float(bound.low) for bound in bounds],
        "high": [float(bound.high) for bound in bounds],
    }
