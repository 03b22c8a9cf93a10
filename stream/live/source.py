"""Whole fetches from Kafka, handed to an agent and acknowledged in order.

Faust's own consumer acknowledges in `finally` blocks, commits over gaps and delivers aborted transactions.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import KafkaError

from wardwatch.stream.live import metrics
from wardwatch.stream.live.health import Health
from wardwatch.stream.live.precedence import Precedence
from wardwatch.stream.live.retry import patiently
from wardwatch.stream.live.store import Partition, Progress
from wardwatch.stream.live.topics import connection, group
from wardwatch.stream.settings import Settings

log = logging.getLogger(__name__)

_SLOW_TURN_SECONDS = 5  # at the least, unless the fast lane never empties


@dataclass(repr=False)
class Batch:
    records: list[Any]
    progress: dict[Partition, Progress]
    lag: int  # how many more messages are waiting
    done: asyncio.Event = field(default_factory=asyncio.Event)


class Source(ConsumerRebalanceListener):  # type: ignore[misc]
    """`lanes` gives each topic's batch size. A second topic is the slow lane, read mostly in quiet moments."""

    def __init__(
        self, job: str, lanes: Mapping[str, int], settings: Settings, health: Health, precedence: Precedence
    ) -> None:
        self.job, self._topics, self._sizes, self._health = job, list(lanes), list(lanes.values()), health
        self._precedence, self._slow_turn_at = precedence, 0.0
        self._acknowledged: dict[Any, int] = {}
        self._joined = False
        session = round(settings.kafka.session_timeout_seconds * 1000)
        self._consumer = AIOKafkaConsumer(
            **connection(settings),
            group_id=group(settings, job),
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            isolation_level="read_committed",
            session_timeout_ms=session,
            heartbeat_interval_ms=min(1000, session // 4),
            max_poll_interval_ms=round(settings.stuck_seconds * 1000),
            # One fetch at a time goes to a broker, so a long wait on quiet partitions would hold up a busy one.
            fetch_max_wait_ms=50,
            max_partition_fetch_bytes=4_000_000,
            metadata_max_age_ms=30_000,
        )
        health.expect(job)

    async def on_partitions_revoked(self, revoked: Any) -> None:
        self._joined = False

    async def on_partitions_assigned(self, assigned: Any) -> None:
        self._joined, self._acknowledged = True, {}
        log.info("%s: reading %d partitions", self.job, len(assigned))

    async def run(self, hand_over: Callable[[Batch], Awaitable[None]]) -> None:
        self._consumer.subscribe(self._topics, listener=self)
        await self._consumer.start()
        while True:
            batch = await self._fetch()
            if batch.progress:
                await hand_over(batch)
                await batch.done.wait()
                await self._acknowledge(batch)
            if self._joined:
                self._health.beat(self.job)

    async def ends(self) -> dict[Partition, int]:
        """Where each partition of the first topic ends now, whoever reads it."""
        name = self._topics[0]
        partitions = [TopicPartition(name, number) for number in self._consumer.partitions_for_topic(name) or ()]
        return await self._consumer.end_offsets(partitions)

    async def stop(self) -> None:
        with suppress(KafkaError, TimeoutError):
            await asyncio.wait_for(self._consumer.stop(), 3)

    async def _fetch(self) -> Batch:
        consumer, fetched = self._consumer, await self._next_records()
        ends, lag = {partition: records[-1].offset + 1 for partition, records in fetched.items()}, 0
        # A position also moves over transaction markers, which arrive as no record. Once records are in hand,
        # nothing may go wrong before they are handed over: the consumer will not fetch them again.
        with suppress(KafkaError, TimeoutError, AssertionError):
            for partition in consumer.assignment():
                if (end := consumer.highwater(partition)) is not None:
                    async with asyncio.timeout(1):
                        position = ends.setdefault(partition, await consumer.position(partition))
                    lag += max(0, end - position)
        metrics.LAG.labels(self.job).set(lag)
        floors = {partition: await self._floor(partition) for partition in ends}
        progress = {p: Progress(floors[p], end) for p, end in ends.items() if end > floors[p] or p in fetched}
        return Batch([record for records in fetched.values() for record in records], progress, lag)

    async def _next_records(self) -> dict[Any, list[Any]]:
        consumer, precedence = self._consumer, self._precedence
        if len(self._topics) == 1:
            return await consumer.getmany(timeout_ms=500, max_records=self._sizes[0])
        fast = [partition for partition in consumer.assignment() if partition.topic == self._topics[0]]
        wait = max(0, min(precedence.slow_lanes_open_at, self._slow_turn_at) - time.monotonic())
        fetched = await consumer.getmany(*fast, timeout_ms=wait * 1000, max_records=self._sizes[0]) if fast else {}
        if not fetched and not (fast and wait):
            self._slow_turn_at = time.monotonic() + _SLOW_TURN_SECONDS
            fetched = await consumer.getmany(timeout_ms=500, max_records=self._sizes[1])
        if any(partition.topic == self._topics[0] for partition in fetched):
            precedence.hold_slow_lanes()
        return fetched

    async def _floor(self, partition: Any) -> int:
        if (floor := self._acknowledged.get(partition)) is None:
            committed = await patiently("reading offsets", lambda: self._consumer.committed(partition))
            starts = await patiently("reading offsets", lambda: self._consumer.beginning_offsets([partition]))
            if committed is not None and committed < starts[partition] and len(self._topics) == 1:
                metrics.EXPIRED.inc(starts[partition] - committed)
                log.error("%d forms left Kafka's retention unread; send them again", starts[partition] - committed)
            floor = self._acknowledged[partition] = committed or 0
        return floor

    async def _acknowledge(self, batch: Batch) -> None:
        mine = self._consumer.assignment()
        offsets = {partition: reached.end for partition, reached in batch.progress.items() if partition in mine}
        try:
            await self._consumer.commit(offsets)
        except KafkaError as error:  # whoever reads the partition next repeats the batch, which changes nothing
            log.info("%s: an acknowledgement was refused with %s", self.job, error)
        else:
            self._acknowledged |= offsets
