"""Prometheus metrics, counted by the batch. No label holds anything that a hospital sent."""

from collections import Counter as Tally
from collections.abc import Iterable

from prometheus_client import Counter, Gauge, Histogram

from wardwatch.stream.live.topics import Letter

EVENTS = Counter("wardwatch_events", "Messages read from the forms topic", ["result"])
UNMAPPED = Counter("wardwatch_unmapped_forms", "Forms whose name the site's map does not know")
EXPIRED = Counter("wardwatch_expired_forms", "Forms that left Kafka's retention before they were read")
PUBLISHED = Counter("wardwatch_published", "Messages that the broker has taken, repeats included", ["topic"])
BATCH_SIZE = Histogram("wardwatch_batch_size", "Messages in a batch", ["job"], buckets=(1, 4, 16, 64, 256, 1024, 4096))
BATCH_SECONDS = Histogram("wardwatch_batch_seconds", "From a batch's fetch until its outputs are published", ["job"])
LAG = Gauge("wardwatch_lag_messages", "Messages waiting in this worker's partitions", ["job"])
RETRIES = Counter("wardwatch_retries", "Steps tried again after a fault in Kafka or Redis", ["step"])
CONFLICTS = Counter("wardwatch_commit_conflicts", "Patients read again because another worker changed them first")
OUTBOX = Gauge("wardwatch_outbox_commits", "Commits whose outputs are not yet published, across all workers")
HELD = Gauge("wardwatch_held_patients", "Patients whose alerts wait for intake to catch up", ["cause"])
ADMITTED = Gauge("wardwatch_admitted_patients", "Patients in hospital, across all workers, by their codes", ["coding"])
UNCODED = Gauge("wardwatch_admitted_uncoded_patients", "Patients in hospital with no code yet, who cannot be scored")
MODEL = Gauge("wardwatch_model_info", "The models that this worker serves", ["job", "version", "demo", "device"])
MODEL_SECONDS = Histogram("wardwatch_model_seconds", "A model's time for one batch", ["job"])
COALESCED = Counter("wardwatch_coalesced_requests", "Requests that needed no pass of their own", ["job"])
RISK = Histogram("wardwatch_risk", "Scores given", buckets=[step / 10 for step in range(1, 11)])
NOT_SCORED = Counter("wardwatch_not_scored", "Windows that could not be scored", ["reason"])
UNKNOWN_CODES = Counter("wardwatch_unknown_codes", "Codes outside the ontology, counted at each prediction")


def count_letters(letters: Iterable[Letter]) -> None:
    for name, count in Tally(letter.name for letter in letters).items():
        PUBLISHED.labels(name).inc(count)
