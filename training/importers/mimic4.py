"""MIMIC-IV (Johnson et al., 2023), in full or its demo, with MIMIC-IV-Note when it is in the same folder."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from wardwatch.training.importers.mimic import Stay, note_events, structured_events
from wardwatch.training.importers.tables import read_table

NOTICE = (
    "Times are the source's shifted ones, read as UTC. Admission forms are rendered from columns; radiology and "
    "discharge notes are added where there are any. The source does not time diagnoses, so codes are placed at "
    "discharge, and ventilation at the start of its day."
)


def events(path: Path) -> Iterator[dict[str, Any]]:
    stays: dict[str, Stay] = {}
    yield from structured_events(path, "mimic4", stays)
    yield from note_events(
        read_table(path, "radiology", "hadm_id", "text", optional=True), stays, lambda row: "radiology"
    )
    yield from note_events(
        read_table(path, "discharge", "hadm_id", "text", optional=True), stays, lambda row: "discharge"
    )
