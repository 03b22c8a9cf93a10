"""Forgetting a patient. The fact is kept in Kafka too, under a hash, so that it outlasts a rebuild."""

import msgspec

from wardwatch.stream.core.chart import Chart
from wardwatch.stream.live import clients
from wardwatch.stream.live.clock import wall_clock
from wardwatch.stream.live.ledger import Ledger
from wardwatch.stream.live.merging import load_related
from wardwatch.stream.live.store import Patient
from wardwatch.stream.live.topics import ERASED, Letter, topic
from wardwatch.stream.settings import Settings


class Erasure(msgspec.Struct):
    at: int
    before: dict[int, int]  # by partition, where the forms ended. One sent later starts a new record.


def read_erasures(settings: Settings) -> dict[str, Erasure]:
    with clients.read_topic(settings, topic(settings, ERASED)) as reader:
        return {record.key.decode(): msgspec.json.decode(record.value, type=Erasure) for record in reader.records()}


async def erase(ledger: Ledger, patient_id: str) -> bool:
    """Under every id that merges have given them. Returns whether there was anything to erase."""
    with clients.read_topic(ledger.settings, ledger.settings.kafka.forms_topic) as reader:
        erasure = Erasure(wall_clock(), {partition.partition: end for partition, end in reader.ends.items()})
    related = list((await load_related(ledger.store, patient_id)).values())
    await ledger.sender.send([(Letter(ERASED, patient.key, msgspec.json.encode(erasure)), 1) for patient in related])
    # The surviving record goes last: until then it knows the patient's other ids, should this have to be run again.
    for patient in sorted(
        related, key=lambda patient: (patient.chart.merger is not None, patient.chart.patient_id == patient_id)
    ):
        await apply_erasure(ledger, patient.key, erasure)
    return any(patient.chart.forms for patient in related)


async def apply_erasure(ledger: Ledger, key: str, erasure: Erasure, once: bool = False) -> None:
    """With `once`, a chart that has already had this erasure is left alone."""
    store = ledger.store

    def edit(patient: Patient) -> bool:
        if once and patient.erased_before == erasure.before:
            return False
        chart = patient.chart
        texts = [store.text_key(key, form) for form in chart.forms if form.text_digest]
        patient.commands += [("DEL", name) for name in texts + [store.key(f"text:{key}:{rest}") for rest in replaced]]
        ledger.withdraw(patient)
        patient.chart, patient.erased_before = Chart("", chart.revision), erasure.before
        return True

    replaced = await store.scan(f"text:{key}:")
    await ledger.update([key], edit, needs_past=lambda patient: True)
