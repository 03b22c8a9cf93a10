"""What happens without an event: overdue letters, cases going stale, held alerts, and the census."""

import asyncio
import logging
from typing import get_args

from wardwatch.stream.core.chart import Coding, Hold
from wardwatch.stream.core.times import MINUTE, SECOND
from wardwatch.stream.live import metrics
from wardwatch.stream.live.clock import wall_clock
from wardwatch.stream.live.health import Health
from wardwatch.stream.live.ledger import Ledger, request
from wardwatch.stream.live.retry import patiently
from wardwatch.stream.live.source import Source
from wardwatch.stream.live.store import Partition, Patient

log = logging.getLogger(__name__)

_PERIOD_SECONDS = 0.5
_AT_A_TIME = 500
_WARN_EVERY = 10 * MINUTE


class Upkeep:
    """Every worker runs this; `intake` is given to those that read forms."""

    def __init__(self, ledger: Ledger, health: Health, intake: Source | None) -> None:
        self._ledger, self._store, self._health, self._intake = ledger, ledger.store, health, intake
        self._watermark: tuple[int, dict[Partition, int]] | None = None  # a moment, and the forms' ends then
        self._warned_at = 0
        health.expect("upkeep")

    async def run(self) -> None:
        while True:
            await patiently("upkeep", self._once)
            self._health.beat("upkeep")
            await asyncio.sleep(_PERIOD_SECONDS)

    async def _once(self) -> None:
        await self._store.load([])  # an idle worker must notice a lost Redis too
        while overdue := await self._store.adopt_overdue(by=wall_clock()):
            await self._ledger.deliver(*overdue)
            self._health.beat("upkeep")
        if self._intake is not None:
            await self._review_all(wall_clock())
            await self._release_held(self._intake)
            await self._take_census()

    async def _review_all(self, until: int, hold: Hold | None = None) -> None:
        """The patients who are due by `until`; or, with `hold`, releases those who were held by then."""
        index = f"held:{hold}" if hold else "due"

        def edit(patient: Patient) -> bool:
            patient.commands.append(("ZREM", self._store.key(index), patient.key))
            if hold:
                patient.chart.holds.discard(hold)
            else:
                patient.chart.due = None
            self._ledger.review(patient, urgent=False)
            # They are in hospital now, so they must not wait in the slow lane behind the rest of the history.
            if hold == "backfill" and patient.chart.waiting_since:
                request("risk", patient, urgent=True)
            return True

        while keys := await self._store.earliest(index, until, _AT_A_TIME):
            await self._ledger.update(keys, edit)
            self._health.beat("upkeep")

    async def _release_held(self, intake: Source) -> None:
        """A held patient may alert once intake has read all that was in the topic at some moment after the hold."""
        newest = {}
        for hold in get_args(Hold):
            for _, held_at in await self._store.redis.zrange(self._store.key(f"held:{hold}"), -1, -1, withscores=True):
                newest[hold] = held_at
        if not newest or not self._health.is_ready():
            self._watermark = None
            return
        moment, ends = self._watermark = self._watermark or (wall_clock(), await intake.ends())
        if await self._store.has_reached(ends):
            self._watermark = None
            await self._review_all(moment, "behind")
            # Being level with the topic does not show that a back-fill is over. Its silence does.
            if newest.get("backfill", moment) < moment - self._ledger.settings.backfill_quiet_seconds * SECOND:
                await self._review_all(int(newest["backfill"]), "backfill")

    async def _take_census(self) -> None:
        now, redis, key = wall_clock(), self._store.redis, self._store.key
        counts = {}
        for coding in get_args(Coding):
            # A patient whose discharge was lost would otherwise be counted for ever.
            await redis.zremrangebyscore(
                key(f"admitted:{coding}"), "-inf", now - self._ledger.settings.case_rules.stale
            )
            counts[coding] = await redis.zcard(key(f"admitted:{coding}"))
            metrics.ADMITTED.labels(coding).set(counts[coding])
        metrics.UNCODED.set(counts["none"])
        for hold in get_args(Hold):
            metrics.HELD.labels(hold).set(await redis.zcard(key(f"held:{hold}")))
        waiting = await redis.zrange(key("unscored"), 0, 0, withscores=True)
        metrics.OLDEST_UNSCORED.set(max(0, now - waiting[0][1]) / SECOND if waiting else 0)
        metrics.OUTBOX.set(await redis.zcard(key("outbox")))
        if counts["none"] * 2 > sum(counts.values()) and now - self._warned_at > _WARN_EVERY:
            self._warned_at = now
            log.warning(
                "%d of %d admitted patients have no code yet; nobody is scored before a pneumonia code arrives",
                counts["none"],
                sum(counts.values()),
            )
