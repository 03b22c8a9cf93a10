"""Each patient's events, read as the workers read them, and the splits that never share a patient."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from hashlib import blake2b
from pathlib import Path
from typing import Any

import msgspec

from wardwatch.models.errors import UserError
from wardwatch.stream.core.forms import Event
from wardwatch.stream.core.merges import charts_of, group_by_patient
from wardwatch.stream.core.records import Output, RejectedRecord
from wardwatch.stream.core.rules import Rules
from wardwatch.stream.core.timeline import Run, build_runs
from wardwatch.stream.formats.files import read_events
from wardwatch.stream.settings import Settings

log = logging.getLogger(__name__)

Patients = dict[str, list[Event]]


def read_patients(paths: Sequence[Path], settings: Settings, tags: Sequence[str] = ()) -> Patients:
    """With `tags`, only the patients who have a form with one of them."""
    rejected: list[Output] = []
    patients = group_by_patient(event for event, _ in read_events(paths, settings, rejected))
    reasons = Counter(output.record.reason for output in rejected if isinstance(output.record, RejectedRecord))
    for reason, count in reasons.most_common(5):
        log.warning("%d events were rejected: %s", count, reason)
    wanted = set(tags)
    kept = {
        patient_id: events
        for patient_id, events in sorted(patients.items())
        if not wanted or any(wanted.intersection(event.form.tags) for event in events)
    }
    if not kept:
        raise UserError(f"no patient has the tag {' or '.join(tags)}" if patients else "the files hold no usable event")
    return kept


def patients_of(documents: Iterable[dict[str, Any]], settings: Settings) -> Patients:
    """For events that an importer or the simulator has just made."""
    return group_by_patient(settings.reader.read(msgspec.to_builtins(document)) for document in documents)


def runs_of(events: Sequence[Event], rules: Rules) -> list[Run]:
    return [run for chart in charts_of(events) for run in build_runs(chart.forms, rules)]


def lot(patient_id: str, seed: int) -> float:
    """A patient's place in [0, 1). Splitting on it keeps a patient on one side, even as the data grows."""
    return int.from_bytes(blake2b(f"{seed}:{patient_id}".encode(), digest_size=6).digest()) / 2**48
