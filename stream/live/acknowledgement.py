"""Recording that staff have seen an alert."""

from wardwatch.stream.core import alerts
from wardwatch.stream.core.records import Output
from wardwatch.stream.live.ledger import Ledger, letter_of
from wardwatch.stream.live.store import Patient, patient_key, wall_clock


async def acknowledge(ledger: Ledger, patient_id: str, alert_id: str) -> bool:
    """Returns whether the alert now stands acknowledged."""
    acknowledged = False

    def edit(patient: Patient) -> bool:
        nonlocal acknowledged
        chart, now = patient.chart, wall_clock()
        chart.advance(now)
        if record := alerts.acknowledge(chart, alert_id, now):
            patient.letters.append(letter_of(Output("alerts", alert_id, record)))
        acknowledged = any(a.record.alert_id == alert_id and a.record.state == "acknowledged" for a in chart.alerts)
        return record is not None

    await ledger.update([patient_key(patient_id)], edit)
    return acknowledged
