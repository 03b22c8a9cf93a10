"""A model's accuracy on a cohort, and bootstrap intervals."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from wardwatch.models.inputs import Reading
from wardwatch.models.longformer.model import RiskModel
from wardwatch.stream.accuracy import measure
from wardwatch.training.risk.examples import MOMENTS, Example


def risks_by_moment(model: RiskModel, examples: Sequence[Example]) -> list[dict[str, float]]:
    """A window that is the same at both moments is scored once."""
    wanted = [{moment: Reading(tuple(r.texts), r.at_admission) for moment, r in e.readings.items()} for e in examples]
    readings = list(dict.fromkeys(reading for own in wanted for reading in own.values()))
    scores = dict(zip(readings, model.score(readings), strict=True))
    return [{moment: scores[reading].risk for moment, reading in own.items()} for own in wanted]


def measure_moments(examples: Sequence[Example], risks: Sequence[dict[str, float]]) -> dict[str, Any]:
    outcomes = np.array([example.outcome for example in examples])
    return {
        moment: measure(
            outcomes[[moment in own for own in risks]], np.array([own[moment] for own in risks if moment in own])
        )
        for moment in MOMENTS
    }


def interval(statistic: Callable[[np.ndarray], Any], count: int, resamples: int = 500) -> list[Any]:
    """The 95% bootstrap interval of a statistic of row numbers. A difference taken inside it is paired."""
    random = np.random.default_rng(0)
    values = [statistic(random.integers(count, size=count)) for _ in range(resamples)]
    return np.nanquantile(values, [0.025, 0.975], axis=0).tolist()
