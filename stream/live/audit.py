"""The record of who did what. It goes through the outbox like any output, so a Kafka outage loses none of it."""

import uuid

from wardwatch.stream.core.records import AuditAction, AuditRecord, Output
from wardwatch.stream.core.times import to_datetime
from wardwatch.stream.live.clock import wall_clock
from wardwatch.stream.live.ledger import letter_of
from wardwatch.stream.live.store import Parcel, Store
from wardwatch.stream.live.topics import Letter


def entry(user: str, action: AuditAction, **about: str) -> Letter:
    audit_id, now = uuid.uuid4().hex, wall_clock()
    return letter_of(Output("audit", audit_id, AuditRecord(audit_id, 1, to_datetime(now), user, action, **about)))


async def post(store: Store, letter: Letter) -> tuple[str, list[Parcel]]:
    """Once this returns the entry is safe. Deliver what it gives, or a worker will in a few seconds."""
    await store.post(letter.key, parcel := Parcel("", 1, [letter]))
    return letter.key, [parcel]
