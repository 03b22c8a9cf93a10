"""Recording that staff have seen an alert."""

from wardwatch.stream.core import alerts
from wardwatch.stream.core.records import Output
from wardwatch.stream.live import audit
from wardwatch.stream.live.clock import wall_clock
from wardwatch.stream.live.ledger import Ledger, letter_of
from wardwatch.stream.live.store import Patient


async def acknowledge(ledger: Ledger, key: str, alert_id: str, user: str, seen_revision: int | None = None) -> bool:
    """Returns whether the alert now stands acknowledged.

    With `seen_revision`, an alert that has since escalated is left: nobody has seen that yet.
    """
    acknowledged = False

    def edit(patient: Patient) -> bool:
        nonlocal acknowledged
        chart, now, record = patient.chart, wall_clock(), None
        chart.advance(now)
        own = [alert for alert in chart.alerts if alert.record.alert_id == alert_id]
        if own and seen_revision in (None, own[0].record.revision):
            record = alerts.acknowledge(chart, alert_id, user, now)
        if record:
            patient.letters += [
                letter_of(Output("alerts", alert_id, record)),
                audit.entry(user, "acknowledge", patient_id=chart.patient_id, alert_id=alert_id),
            ]
        acknowledged = any(alert.record.state == "acknowledged" for alert in own)
        return record is not None

    await ledger.update([key], edit)
    return acknowledged
