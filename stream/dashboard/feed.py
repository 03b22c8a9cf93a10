"""Subscribing to the output topics, and knowing when what they say can no longer be trusted."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any, Literal

import msgspec
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import KafkaError
from redis.exceptions import RedisError

from wardwatch.stream.core.records import AlertRecord, CaseRecord, RiskRecord
from wardwatch.stream.core.times import MINUTE
from wardwatch.stream.dashboard.board import Board
from wardwatch.stream.live.clock import wall_clock
from wardwatch.stream.live.store import LAST_LIVE_FORM, Store
from wardwatch.stream.live.topics import REVISION_HEADER, WORK_LANES, connection, topic
from wardwatch.stream.settings import Settings

log = logging.getLogger(__name__)

Problem = Literal["loading", "kafka_down", "redis_down", "board_behind", "intake_behind", "scoring_behind", "silent"]
Ends = dict[Any, int]

_PROBE_SECONDS = 1
_ANSWER_SECONDS = 4
_REMEMBERED_SECONDS = 30 * 86_400
_FORGET_EVERY_SECONDS = 3600


class _Watermark:
    """How long the oldest unread message of a topic has waited, judged by where the topic ended when."""

    def __init__(self, has_reached: Callable[[Ends], Awaitable[bool]]) -> None:
        self._has_reached = has_reached
        self._marks: deque[tuple[float, Ends]] = deque()

    async def wait(self, ends: Ends) -> float:
        # Marks thin out as the backlog grows, so a stopped worker cannot make them pile up.
        if not self._marks or time.monotonic() - self._marks[-1][0] > len(self._marks) / 10:
            self._marks.append((time.monotonic(), ends))
        while self._marks and await self._has_reached(self._marks[0][1]):
            self._marks.popleft()
        return time.monotonic() - self._marks[0][0] if self._marks else 0


class Feed:
    def __init__(self, settings: Settings, store: Store) -> None:
        self.board = Board(timedelta(hours=settings.cases.window_hours))
        self.problems: set[Problem] = {"loading"}
        self.uncoded = 0
        self._settings, self._store = settings, store
        self._news = asyncio.Event()
        self._outputs = [topic(settings, name) for name in ("cases", "risk", "alerts")]
        self._consumer = AIOKafkaConsumer(
            *self._outputs,
            **connection(settings),
            auto_offset_reset="earliest",
            isolation_level="read_committed",
            fetch_max_wait_ms=100,
            metadata_max_age_ms=30_000,
        )
        self._watermarks: dict[Problem, tuple[list[str], _Watermark]] = {
            "board_behind": (self._outputs, _Watermark(self._has_read)),
            "intake_behind": ([settings.kafka.forms_topic], _Watermark(store.has_reached)),
            "scoring_behind": ([topic(settings, WORK_LANES["risk"][0])], _Watermark(store.has_reached)),
        }
        self._partitions: dict[str, list[Any]] = {}

    @property
    def news(self) -> asyncio.Event:
        """Set at the next change to the board or to the problems."""
        return self._news

    async def run(self) -> None:
        await self._consumer.start()
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._read())
                tasks.create_task(self._watch())
        finally:
            with suppress(KafkaError, TimeoutError):
                await asyncio.wait_for(self._consumer.stop(), 2)

    async def _read(self) -> None:
        forgot_at = -float("inf")
        while True:
            for records in (await self._consumer.getmany(timeout_ms=500, max_records=1000)).values():
                for record in records:
                    self._take(record)
            # Half-read history would show patients who have long gone home, with their alerts.
            if "loading" not in self.problems:
                if self.board.refresh():
                    self._tell()
                if time.monotonic() - forgot_at > _FORGET_EVERY_SECONDS:
                    forgot_at = time.monotonic()
                    self.board.forget(round((time.time() - _REMEMBERED_SECONDS) * 1000))
                    self._tell()
            await asyncio.sleep(0)

    def _take(self, record: Any) -> None:
        cases, risk, _ = self._outputs
        try:
            if record.topic == cases:
                case = record.value and msgspec.json.decode(record.value, type=CaseRecord)
                self.board.take_case(record.key.decode(), int(dict(record.headers)[REVISION_HEADER]), case)
            elif record.topic == risk:
                self.board.take_score(msgspec.json.decode(record.value, type=RiskRecord))
            else:
                self.board.take_alert(msgspec.json.decode(record.value, type=AlertRecord))
        except (ValueError, KeyError, TypeError, AttributeError):
            log.warning("%s:%d:%d is not a record that a worker wrote", record.topic, record.partition, record.offset)

    async def _watch(self) -> None:
        history: Ends | None = None
        while True:
            found: set[Problem] = self.problems & {"loading"}
            try:
                async with asyncio.timeout(_ANSWER_SECONDS):
                    ends = {problem: await self._ends(names) for problem, (names, _) in self._watermarks.items()}
                    history = history or ends["board_behind"]
                    if found & {"loading"} and await self._has_read(history):
                        found.remove("loading")
                        self.board.refresh()
            except (KafkaError, TimeoutError):
                found.add("kafka_down")
            else:
                found |= await self._backlogs(ends)
            if found != self.problems:
                log.info("the feed is %s", ", ".join(sorted(found)) or "live")
                self.problems = found
                self._tell()
            await asyncio.sleep(_PROBE_SECONDS / (10 if found == {"loading"} else 1))

    async def _backlogs(self, ends: dict[Problem, Ends]) -> set[Problem]:
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                self.uncoded = await self._store.redis.zcard(self._store.key("admitted:none"))
                last_form_at = int(await self._store.redis.get(self._store.key(LAST_LIVE_FORM)) or 0)
                waits = {problem: await mark.wait(ends[problem]) for problem, (_, mark) in self._watermarks.items()}
        except (RedisError, TimeoutError):
            return {"redis_down"}
        limits = self._settings.dashboard
        found = {problem for problem, wait in waits.items() if wait > limits.behind_seconds}
        if wall_clock() - last_form_at > limits.silent_minutes * MINUTE:
            found.add("silent")
        return found

    async def _ends(self, names: list[str]) -> Ends:
        if not all(name in self._partitions for name in names):
            # The consumer knows only the topics that it reads.
            cluster = await self._consumer._client.fetch_all_metadata()
            for name in names:
                self._partitions[name] = [TopicPartition(name, n) for n in cluster.partitions_for_topic(name) or ()]
        return await self._consumer.end_offsets([partition for name in names for partition in self._partitions[name]])

    async def _has_read(self, ends: Ends) -> bool:
        mine = self._consumer.assignment()
        return all([p in mine and await self._consumer.position(p) >= end for p, end in ends.items() if end])

    def _tell(self) -> None:
        told, self._news = self._news, asyncio.Event()
        told.set()
