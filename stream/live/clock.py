"""The time now, apart from the store so that commands which need no Redis start without importing it."""

import time


def wall_clock() -> int:
    return time.time_ns() // 1000
