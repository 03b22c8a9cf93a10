"""Prometheus metrics, counted by the batch. No label holds anything that a hospital sent."""

from collections import Counter as Tally
from collections.abc import Sequence
from typing import get_args

import orjson
from prometheus_client import Counter, Gauge, Histogram, disable_created_metrics

from wardwatch.stream.core.records import AlertState
from wardwatch.stream.live.topics import Letter

disable_created_metrics()

# A worker's job is labelled `agent`, since Prometheus gives `job` to the scrape's target.
EVENTS = Counter("wardwatch_events", "Messages read from the forms topic", ["result"])
UNMAPPED = Counter("wardwatch_unmapped_forms", "Forms whose name the site's map does not know")
EXPIRED = Counter("wardwatch_expired_forms", "Forms that left Kafka's retention before they were read")
PUBLISHED = Counter("wardwatch_published", "Messages that the broker has taken, repeats included", ["topic"])
BATCH_SIZE = Histogram(
    "wardwatch_batch_size", "Messages in a batch", ["agent"], buckets=(1, 4, 16, 64, 256, 1024, 4096)
)
BATCH_SECONDS = Histogram("wardwatch_batch_seconds", "From a batch's fetch until its outputs are published", ["agent"])
LAG = Gauge("wardwatch_lag_messages", "Messages waiting in this worker's partitions", ["agent"])
RETRIES = Counter("wardwatch_retries", "Steps tried again after a fault in Kafka or Redis", ["step"])
CONFLICTS = Counter("wardwatch_commit_conflicts", "Patients read again because another worker changed them first")
OUTBOX = Gauge("wardwatch_outbox_commits", "Commits whose outputs are not yet published, across all workers")
HELD = Gauge("wardwatch_held_patients", "Patients whose alerts wait for intake to catch up", ["cause"])
ADMITTED = Gauge("wardwatch_admitted_patients", "Patients in hospital, across all workers, by their codes", ["coding"])
UNCODED = Gauge("wardwatch_admitted_uncoded_patients", "Patients in hospital with no code yet, who cannot be scored")
MODEL = Gauge("wardwatch_model_info", "The models that this worker serves", ["role", "version", "demo", "device"])
MODEL_SECONDS = Histogram("wardwatch_model_seconds", "A model's time for one batch", ["agent"])
COALESCED = Counter("wardwatch_coalesced_requests", "Requests that needed no pass of their own", ["agent"])
RISK = Histogram("wardwatch_risk_score", "Scores given", buckets=[step / 10 for step in range(1, 11)])
NOT_SCORED = Counter("wardwatch_not_scored", "Windows that could not be scored", ["reason"])
UNKNOWN_CODES = Counter("wardwatch_unknown_codes", "Codes outside the ontology, counted at each prediction")
SHADOW_SKIPPED = Counter("wardwatch_shadow_skipped", "Windows that the shadow model left, under load or by failing")
MODEL_REFUSED = Gauge("wardwatch_model_refused", "1 while the model that its folder names cannot be loaded", ["role"])
OLDEST_UNSCORED = Gauge(
    "wardwatch_oldest_unscored_seconds", "The longest wait for a score, of all patients in hospital"
)
ALERT_SECONDS = Histogram(
    "wardwatch_alert_latency_seconds",
    "From a form's reaching Kafka until the broker has the alert that it raised or escalated",
    buckets=(0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300, 1800),
)
ALERTS = Counter("wardwatch_alerts", "Changes to alerts that the broker has taken", ["state"])
QUALITY = {
    name: Gauge(f"wardwatch_quality_{name}", meaning, ["role"])
    for name, meaning in {
        "cases": "Recent closed cases that the model had scored before their outcome was known",
        "outcomes": "Those of them that had an outcome",
        "auroc": "AUROC on those cases",
        "brier": "Brier score on those cases",
        "calibration_slope": "Calibration slope on those cases; 1 is right",
        "mean_risk": "Mean risk of those cases",
        "drift": "Population stability index of recent scores against the validation data's",
    }.items()
}

# A series that appears only with its first count hides that count from `rate`.
for _result in ("accepted", "unchanged", "skipped", "rejected"):
    EVENTS.labels(_result)
for _state in get_args(AlertState):
    ALERTS.labels(_state)
for _reason in ("text_expired", "model_failed"):
    NOT_SCORED.labels(_reason)
for _step in ("reading", "committing", "publishing"):
    RETRIES.labels(_step)


def count_letters(letters: Sequence[Letter]) -> None:
    for name, count in Tally(letter.name for letter in letters).items():
        PUBLISHED.labels(name).inc(count)
    for letter in letters:
        if letter.name == "alerts" and letter.value:
            ALERTS.labels(orjson.loads(letter.value)["state"]).inc()
