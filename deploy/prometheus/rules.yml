groups:
  - name: wardwatch
    rules:
      - alert: WardwatchNoIntake
        expr: absent(wardwatch_lag_messages{agent="intake"})
        for: 2m
        labels: {severity: page}
        annotations:
          summary: No worker is reading forms.
          runbook: Read the intake worker's last log lines, which name the cause. If they ask for a rebuild, run `wardwatch rebuild`.

      - alert: WardwatchDashboardDown
        expr: max(up{job="wardwatch-dashboard"}) == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: No dashboard is answering, so the wards' screens show no new alerts.
          runbook: Read the dashboard's last log lines, and start it again. Until then, `wardwatch tail alerts --new` shows the alerts.

      - alert: WardwatchFeedSilent
        expr: sum(rate(wardwatch_events_total[15m])) == 0
        for: 15m
        labels: {severity: page}
        annotations:
          summary: No form has been read for 30 minutes.
          runbook: Check the hospital's interface engine, and that the end of `ehr.forms` still moves. Tell the wards that new patients are not being scored.

      - alert: WardwatchLagging
        expr: sum(wardwatch_lag_messages{agent="intake"}) > 5000
        for: 5m
        labels: {severity: page}
        annotations:
          summary: Intake is {{ $value }} forms behind, and alerts wait for it.
          runbook: Pause any back-fill, look at `wardwatch_retries_total` for a failing Kafka or Redis, then add intake workers.

      - alert: WardwatchUnscoredAdmission
        expr: max(wardwatch_oldest_unscored_seconds) > 300
        for: 2m
        labels: {severity: page}
        annotations:
          summary: A patient in hospital has waited over 5 minutes for a score.
          runbook: Check that a worker with a risk model is running, then add more. The dashboard lists the patients who have no score.

      - alert: WardwatchCannotScore
        expr: sum by (reason) (increase(wardwatch_not_scored_total[1h])) > 0
        labels: {severity: ticket}
        annotations:
          summary: A case got no score ({{ $labels.reason }}).
          runbook: Find the patient under "Not scored" on the dashboard, and run `wardwatch explain PATIENT`.

      - alert: WardwatchUncodedAdmissions
        expr: max(wardwatch_admitted_uncoded_patients) / sum(max by (coding) (wardwatch_admitted_patients)) > 0.5
        for: 6h
        labels: {severity: ticket}
        annotations:
          summary: Most patients in hospital have no code, so they cannot be scored.
          runbook: Ask for admitting diagnoses in the feed (DG1 in HL7, Condition in FHIR).

      - alert: WardwatchRejects
        expr: sum(rate(wardwatch_events_total{result="rejected"}[15m])) / sum(rate(wardwatch_events_total[15m])) > 0.01
        for: 10m
        labels: {severity: page}
        annotations:
          summary: "{{ $value | humanizePercentage }} of messages are rejected."
          runbook: Read the reasons with `wardwatch tail rejected`, mend the sender or the settings, then run `wardwatch redrive`.

      - alert: WardwatchFormsExpired
        # The counter rises as a worker starts, before the first scrape, where `increase` would not see it.
        expr: sum(wardwatch_expired_forms_total) > 0
        labels: {severity: page}
        annotations:
          summary: Kafka dropped forms before they were read.
          runbook: Send the missing period again with `wardwatch publish --backfill`, then restart the intake workers to clear this.

      - alert: WardwatchAlertFlood
        expr: >
          sum(increase(wardwatch_alerts_total{state="raised"}[1h]))
          > 10 + 4 * (sum(increase(wardwatch_alerts_total{state="raised"}[1d] offset 1h)) / 24 or vector(0))
        labels: {severity: page}
        annotations:
          summary: Alerts are being raised at over four times the usual rate.
          runbook: If the model has just changed, run `wardwatch model rollback`. If not, ask the wards whether the surge is real, and look for changed forms.

      - alert: WardwatchScoreDrift
        expr: max(wardwatch_quality_drift{role="risk"}) > 0.25
        for: 6h
        labels: {severity: ticket}
        annotations:
          summary: Scores no longer spread as they did on the validation data.
          runbook: Look for changed forms or units, then `wardwatch export`, `evaluate`, and retrain if accuracy has fallen.

      - alert: WardwatchPoorAccuracy
        expr: max(wardwatch_quality_auroc{role="risk"}) < 0.65 and max(wardwatch_quality_outcomes{role="risk"}) >= 30
        for: 6h
        labels: {severity: ticket}
        annotations:
          summary: The risk model barely ranks recent patients.
          runbook: Tell the clinical owner. Roll back or retrain.

      - alert: WardwatchModelRefused
        expr: max by (role) (wardwatch_model_refused) > 0
        for: 2m
        labels: {severity: ticket}
        annotations:
          summary: A worker cannot load the {{ $labels.role }} model that its folder names, and has kept the old one.
          runbook: The worker's log names the cause. Mend the folder or run `wardwatch model rollback` before any worker restarts.
