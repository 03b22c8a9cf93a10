"""MIMIC-III (Johnson et al., 2016), in full or its demo."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from wardwatch.training.importers.mimic import Stay, note_events, structured_events
from wardwatch.training.importers.tables import read_table

NOTICE = (
    "Times are the source's shifted ones, read as UTC. Admission forms are rendered from columns; notes are added "
    "where there are any. The source does not time diagnoses or procedures, so codes and ventilation are placed at "
    "discharge: ventilation that began on the first day cannot be told from a later one."
)


def events(path: Path) -> Iterator[dict[str, Any]]:
    stays: dict[str, Stay] = {}
    yield from structured_events(path, "mimic3", stays)
    yield from note_events(read_table(path, "noteevents", "hadm_id", "category", "text", optional=True), stays, _kind)


def _kind(row: dict[str, str]) -> str:
    category = row["category"].strip().lower()
    if category == "physician" and "admission" in row["description"].lower():
        return "admission"
    return {"radiology": "radiology", "discharge summary": "discharge"}.get(category, "stay")
