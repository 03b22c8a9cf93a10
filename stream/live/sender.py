"""An idempotent producer that returns only when the broker has taken every letter."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError

from wardwatch.stream.live.retry import patiently
from wardwatch.stream.live.topics import MAX_MESSAGE_BYTES, REVISION_HEADER, Letter, connection, topic
from wardwatch.stream.settings import Settings

_SEND_SECONDS = 30


class Sender:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._producer: Any = None
        self._starting = asyncio.Lock()

    async def send(self, letters: Sequence[tuple[Letter, int]]) -> None:
        """Each letter comes with its revision, which goes in a header too, since a withdrawal has no body."""
        if letters:
            await patiently("publishing", lambda: self._attempt(letters))

    async def _attempt(self, letters: Sequence[tuple[Letter, int]]) -> None:
        producer = None
        try:
            async with asyncio.timeout(_SEND_SECONDS):
                producer = await self._connected()
                answers = [
                    await producer.send(
                        topic(self._settings, name), value, key.encode(), headers=[(REVISION_HEADER, b"%d" % revision)]
                    )
                    for (name, key, value), revision in letters
                ]
                for outcome in await asyncio.gather(*answers, return_exceptions=True):
                    if isinstance(outcome, BaseException):
                        raise outcome
        except (KafkaError, TimeoutError):
            # After a refusal an idempotent producer's sequence numbers can be beyond repair, and what it still
            # holds must not reach the broker behind something newer.
            if producer is self._producer:
                await self.close()
            raise

    async def _connected(self) -> Any:
        async with self._starting:
            if self._producer is None:
                sizes = {"max_request_size": MAX_MESSAGE_BYTES, "max_batch_size": 256_000}
                producer = AIOKafkaProducer(**connection(self._settings), enable_idempotence=True, **sizes)
                try:
                    await producer.start()
                except BaseException:
                    await _abandon(producer)
                    raise
                self._producer = producer
            return self._producer

    async def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None:
            await _abandon(producer)


async def _abandon(producer: Any) -> None:
    with suppress(KafkaError, TimeoutError):
        await asyncio.wait_for(producer.stop(), 1)
    # `stop` waits for what is unsent, and when it is cut short it leaves these two running.
    with suppress(KafkaError, TimeoutError, asyncio.CancelledError):
        await asyncio.wait_for(producer._sender.close(), 1)
    await producer.client.close()
