"""What Redis keeps across patients: who is due, admitted or waiting, and each case's forecasts beside its outcome.

They are written in the same commit as the chart, and by key, so a repeated event counts once.
"""

import msgspec

from wardwatch.stream.core.chart import Chart, Coding
from wardwatch.stream.live.store import Patient, Store

FORECASTS = "forecasts"


class Forecast(msgspec.Struct, array_like=True):
    risks: dict[str, float]  # by model version
    outcome: bool | None  # None until the case closes
    at: int = 0


class Entries(msgspec.Struct):
    due: int | None
    waiting_since: int | None
    coding: Coding | None
    forecasts: dict[str, Forecast]  # by case


def entries_of(chart: Chart) -> Entries:
    forecasts = {
        case.record.case_id: Forecast(case.forecasts, case.record.outcome if case.record.status == "closed" else None)
        for case in chart.cases
        if case.forecasts
    }
    return Entries(chart.due, chart.waiting_since, chart.coding, forecasts)


def update(store: Store, patient: Patient, before: Entries, now: int) -> None:
    after, key, add = entries_of(patient.chart), store.key, patient.commands.append
    for name, old, new in (("due", before.due, after.due), ("unscored", before.waiting_since, after.waiting_since)):
        if new != old:
            add(("ZREM", key(name), patient.key) if new is None else ("ZADD", key(name), new, patient.key))
    if before.coding and before.coding != after.coding:
        add(("ZREM", key(f"admitted:{before.coding}"), patient.key))
    if after.coding:
        add(("ZADD", key(f"admitted:{after.coding}"), now, patient.key))
    if before.forecasts != after.forecasts:
        for case_id in before.forecasts.keys() - after.forecasts.keys():
            add(("HDEL", key(FORECASTS), case_id))
        for case_id, forecast in after.forecasts.items():
            if forecast != before.forecasts.get(case_id):
                forecast.at = now
                add(("HSET", key(FORECASTS), case_id, msgspec.msgpack.encode(forecast)))
