"""A model's accuracy on a cohort, and bootstrap intervals."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from wardwatch.models.inputs import Reading
from wardwatch.models.longformer.model import RiskModel
from wardwatch.stream.accuracy import measure
from wardwatch.stream.formats.files import progress
from wardwatch.training.risk.examples import MOMENTS, Example


def score_readings(model: RiskModel, examples: Sequence[Example]) -> dict[Reading, float]:
    """A window that is the same at both moments is scored once."""
    distinct = list({reading: None for example in examples for reading in example.readings.values()})
    parts = (distinct[start : start + 64] for start in progress(range(0, len(distinct), 64), name="scoring"))
    return {r: s.risk for part in parts for r, s in zip(part, model.score(part), strict=True)}


def risks_at(
    risk_of: dict[Reading, float], examples: Sequence[Example], moment: str
) -> tuple[list[Example], np.ndarray]:
    scored = [example for example in examples if moment in example.readings]
    return scored, np.array([risk_of[example.readings[moment]] for example in scored])


def measure_moments(risk_of: dict[Reading, float], examples: Sequence[Example]) -> dict[str, Any]:
    results = {moment: risks_at(risk_of, examples, moment) for moment in MOMENTS}
    return {
        moment: measure(np.array([e.outcome for e in scored]), risks) for moment, (scored, risks) in results.items()
    }


def interval(statistic: Callable[[np.ndarray], Any], count: int, resamples: int = 500) -> list[Any]:
    """The 95% bootstrap interval of a statistic of row numbers. A difference taken inside it is paired."""
    random = np.random.default_rng(0)
    values = [statistic(random.integers(count, size=count)) for _ in range(resamples)]
    return np.nanquantile(values, [0.025, 0.975], axis=0).tolist()
