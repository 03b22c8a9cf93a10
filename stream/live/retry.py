"""Waiting out faults that pass. Anything else ends the process, and Kafka delivers the batch again."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

from aiokafka.errors import KafkaError
from redis import exceptions

from wardwatch.stream.live import metrics

log = logging.getLogger(__name__)
Result = TypeVar("Result")

_PASSING = (
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    exceptions.OutOfMemoryError,
    exceptions.ReadOnlyError,
    KafkaError,
    TimeoutError,
)
# A full disk, a slow script of someone else's, a failover in progress.
_PASSING_REPLIES = ("MISCONF", "BUSY", "NOREPLICAS", "OOM command", "when used memory")


async def patiently(doing: str, attempt: Callable[[], Awaitable[Result]]) -> Result:
    """Never gives up: the watchdog does, when a job has made no progress for too long."""
    delay = 0.05
    while True:
        try:
            return await attempt()
        except (*_PASSING, exceptions.RedisError) as error:
            if not isinstance(error, _PASSING) and not any(reply in str(error) for reply in _PASSING_REPLIES):
                raise
            metrics.RETRIES.labels(doing).inc()
            log.warning("%s failed with %s; trying again", doing, error)
        await asyncio.sleep(delay)
        delay = min(2.0, delay * 2)
