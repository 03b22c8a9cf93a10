"""Who goes first within one worker: live patients, then back-fill's intake, then back-fill's scoring.

They share the interpreter and the cores, and a model pass beside a busy intake takes five times as long.
"""

import asyncio
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

_HANDOVER_SECONDS = 0.02  # for a request to come back from Kafka
_LONGEST_SECONDS = 0.5  # back-fill is never starved, and nor are the live forms behind it
_QUIET_SECONDS = 0.3


class Precedence:
    def __init__(self) -> None:
        self._scoring_until = 0.0
        self.slow_lanes_open_at = 0.0

    def hold_slow_lanes(self) -> None:
        """More of what has just come is likely to follow, and would have to wait for a back-fill's batch."""
        self.slow_lanes_open_at = time.monotonic() + _QUIET_SECONDS

    def expect_scoring(self) -> None:
        self._scoring_until = max(self._scoring_until, time.monotonic() + _HANDOVER_SECONDS)

    @contextmanager
    def scoring(self) -> Iterator[None]:
        self._scoring_until = math.inf
        try:
            yield
        finally:
            self._scoring_until = 0.0

    async def stand_aside(self) -> None:
        deadline = time.monotonic() + _LONGEST_SECONDS
        while time.monotonic() < min(self._scoring_until, deadline):
            self.hold_slow_lanes()
            await asyncio.sleep(0.004)
        self.hold_slow_lanes()
