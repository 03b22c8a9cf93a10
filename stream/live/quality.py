"""How the served models are doing on this hospital's recent patients, as metrics."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import msgspec

from wardwatch.stream.live import metrics
from wardwatch.stream.live.indexes import FORECASTS, Forecast
from wardwatch.stream.live.ledger import Ledger
from wardwatch.stream.live.retry import patiently
from wardwatch.stream.scoring import Models

if TYPE_CHECKING:
    from wardwatch.models.longformer.model import RiskModel

CLOSED_CASES = 1000
DRIFT_CASES = 300
_KEPT = 10_000
# With fewer, a figure is noise, and could tell of single patients.
_FEWEST_OF_EACH_OUTCOME = 10
_FEWEST_FOR_DRIFT = 100
_decode = msgspec.msgpack.Decoder(Forecast).decode


async def watch(ledger: Ledger, models: Models) -> None:
    redis, name = ledger.store.redis, ledger.store.key(FORECASTS)

    async def newest_first() -> list[Forecast]:
        stored = [(_decode(value), case_id) async for case_id, value in redis.hscan_iter(name, count=500)]
        stored = sorted({case_id: (f, case_id) for f, case_id in stored}.values(), key=lambda pair: -pair[0].at)
        if surplus := [case_id for _, case_id in stored[_KEPT:]]:
            await redis.hdel(name, *surplus)
        return [forecast for forecast, _ in stored[:_KEPT]]

    while True:
        forecasts, active, shadow = await patiently("reading", newest_first), models.risk, models.shadow
        shared = [forecast for forecast in forecasts if shadow and shadow.version in forecast.risks]
        for role, model, own in (
            ("risk", active, forecasts),
            ("shadow", shadow, shared),
            ("risk_beside_shadow", shadow and active, shared),
        ):
            figures = await asyncio.to_thread(figures_of, model, own) if model else {}
            for figure, gauge in metrics.QUALITY.items():
                if model:
                    gauge.labels(role).set(figures.get(figure, math.nan))
                else:
                    gauge.remove(role)
        await asyncio.sleep(ledger.settings.quality_seconds)


def figures_of(model: RiskModel, newest_first: Sequence[Forecast]) -> dict[str, float]:
    own = [(f.risks[model.version], f.outcome) for f in newest_first if model.version in f.risks]
    closed = [(risk, outcome) for risk, outcome in own if outcome is not None][:CLOSED_CASES]
    outcomes = sum(outcome for _, outcome in closed)
    figures: dict[str, float] = {"cases": len(closed), "outcomes": outcomes}
    judged, watched = min(outcomes, len(closed) - outcomes) >= _FEWEST_OF_EACH_OUTCOME, len(own) >= _FEWEST_FOR_DRIFT
    if judged or watched:
        import numpy as np

        from wardwatch.stream import accuracy  # a second of imports, which start-up can do without

        if judged:
            figures |= accuracy.measure(np.array([o for _, o in closed]), np.array([risk for risk, _ in closed]))
        if watched:
            figures["drift"] = accuracy.drift(model.usual_risks, [risk for risk, _ in own[:DRIFT_CASES]])
    return figures
