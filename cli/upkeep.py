"""Commands that change or read out the live system's state."""

import asyncio
from argparse import Namespace
from collections import Counter
from collections.abc import Awaitable, Callable
from getpass import getuser
from typing import TypeVar

from wardwatch.models.errors import UserError
from wardwatch.stream.dashboard import access
from wardwatch.stream.formats.files import write_events
from wardwatch.stream.live import acknowledgement, archive, clients, erasure
from wardwatch.stream.live import rebuild as rebuilding
from wardwatch.stream.live.ledger import Ledger, open_ledger
from wardwatch.stream.live.publish import publish
from wardwatch.stream.live.store import patient_key
from wardwatch.stream.settings import Settings

Result = TypeVar("Result")


def _with_ledger(settings: Settings, work: Callable[[Ledger], Awaitable[Result]]) -> Result:
    async def run() -> Result:
        async with open_ledger(settings) as ledger:
            return await work(ledger)

    clients.ensure_topics(settings)
    return asyncio.run(run())


def acknowledge(options: Namespace, settings: Settings) -> None:
    key, user = patient_key(options.patient.strip()), options.user or getuser()
    if not _with_ledger(settings, lambda ledger: acknowledgement.acknowledge(ledger, key, options.alert, user)):
        raise UserError("that patient has no such alert waiting to be acknowledged")
    print("Acknowledged.")


def grant(options: Namespace, settings: Settings) -> None:
    token = _with_ledger(settings, lambda ledger: access.grant(ledger, options.name, getuser()))
    print(f"{settings.dashboard.address}#token={token}")


def revoke(options: Namespace, settings: Settings) -> None:
    _with_ledger(settings, lambda ledger: access.revoke(ledger, options.name, getuser()))
    print("Revoked.")


def users(options: Namespace, settings: Settings) -> None:
    for name in sorted(_with_ledger(settings, lambda ledger: access.users(ledger.store)).values()):
        print(name)


def erase(options: Namespace, settings: Settings) -> None:
    known = _with_ledger(settings, lambda ledger: erasure.erase(ledger, options.patient.strip()))
    print("Erased." if known else "Redis held nothing under that id. Any of its forms now in Kafka will be ignored.")


def rebuild(options: Namespace, settings: Settings) -> None:
    patients = _with_ledger(settings, lambda ledger: rebuilding.rebuild(ledger, options.archives, options.partial))
    print(f"Rebuilt {patients} patients. Start the workers; they will score the cases again.")


def export(options: Namespace, settings: Settings) -> None:
    skipped: Counter[str] = Counter()
    print(f"Wrote {write_events(archive.exported_forms(settings, skipped), options.out)} events to {options.out}.")
    for reason, count in (+skipped).items():
        print(f"Left out {count}: {reason}.")


def redrive(options: Namespace, settings: Settings) -> None:
    still_bad: Counter[str] = Counter()
    # As back-fill, since a discharge may be among the forms that are still to come.
    print(f"Sent {publish(archive.mended_inputs(settings, still_bad), settings, backfill=True)} messages again.")
    for reason, count in still_bad.most_common(10):
        print(f"{count} still cannot be read: {reason}")
