"""Merging patients who are stored apart. Every chart involved is written in one commit, or none is."""

from collections.abc import Callable
from itertools import chain

from wardwatch.stream.core.chart import Chart, Link
from wardwatch.stream.core.kinds import WINDOW_KINDS
from wardwatch.stream.core.merges import current_chart, members_of, merge
from wardwatch.stream.live.clock import wall_clock
from wardwatch.stream.live.ledger import Ledger
from wardwatch.stream.live.store import Patient, Store, open_store, patient_key
from wardwatch.stream.settings import Settings


async def load_related(store: Store, *patient_ids: str) -> dict[str, Patient]:
    """These patients, and all whom merges have joined to them."""
    found: dict[str, Patient] = {}
    wanted = set(patient_ids)
    while names := sorted(wanted - found.keys()):
        found |= dict(zip(names, await store.load_whole([patient_key(name) for name in names]), strict=True))
        wanted |= {member for name in names for member in members_of(found[name].chart)}
    return found


async def stored_chart(patient_id: str, settings: Settings) -> Chart:
    async with open_store(settings) as store:
        related = await load_related(store, patient_id)
    return current_chart({name: patient.chart for name, patient in related.items()}, patient_id)


async def merge_patients(ledger: Ledger, link: Link, is_void: Callable[[Patient], bool], silent: bool) -> bool:
    """Returns whether anything changed."""
    store = ledger.store

    async def edited() -> list[Patient]:
        patients = await load_related(store, link.old, link.new)
        if is_void(patients[link.old]) or is_void(patients[link.new]):
            return []
        texts = []
        for name, patient in patients.items():
            chart = patient.chart
            chart.patient_id = name
            forms = chain(*chart.merger.sources.values()) if chart.merger else chart.forms
            texts += [(patient, form) for form in forms if form.text_digest and form.kind in WINDOW_KINDS]
        changed = [patients[chart.patient_id] for chart in merge({n: p.chart for n, p in patients.items()}, link)]
        for patient in changed:
            if patient.chart.merged_into:
                ledger.withdraw(patient)
                continue
            for owner, form in texts:
                if owner is not patient:  # a copy keeps its expiry
                    old, new = store.text_key(owner.key, form), store.text_key(patient.key, form)
                    patient.commands += [("COPY", old, new), ("DEL", old)]
            patient.commands += [
                ("ZADD", store.key(f"held:{h}"), wall_clock(), patient.key) for h in patient.chart.holds
            ]
            ledger.review(patient)
        for patient in changed if silent else ():
            patient.letters.clear()
        return changed

    return await ledger.update_together(edited)
