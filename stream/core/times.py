"""Instants and spans as whole microseconds, so that "within 24 hours" is exact at both ends."""

from datetime import UTC, datetime, timedelta

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_TICK = timedelta(microseconds=1)


def to_instant(moment: datetime) -> int:
    return (moment - _EPOCH) // _TICK


def to_datetime(instant: int) -> datetime:
    return _EPOCH + _TICK * instant
