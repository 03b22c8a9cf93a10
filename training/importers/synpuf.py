"""CMS DE-SynPUF inpatient claims. They are synthetic, and serve for speed and load only."""

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from wardwatch.training.importers.tables import find_files, form, read_table

NOTICE = "These claims are synthetic, and have no text. Dates are the source's; the hours are invented."


def events(path: Path) -> Iterator[dict[str, Any]]:
    for file in find_files(path, "*inpatient_claims*.csv", "*inpatient_claims*.csv.gz"):
        for row in read_table(file, "*", "desynpuf_id", "clm_id", "segment", "clm_admsn_dt", "nch_bene_dschrg_dt"):
            if row["segment"] == "1":  # a second segment continues a claim
                patient, visit = f"synpuf-{row['desynpuf_id']}", row["clm_id"]
                codes = [code for column, code in row.items() if column.startswith("icd9_dgns_cd") and code]
                common: dict[str, Any] = {"visit_id": visit, "tags": ["synthetic"]}
                yield form(
                    patient,
                    f"{visit}-in",
                    _at(row["clm_admsn_dt"], 8),
                    "admission",
                    icd_codes=codes,
                    icd_version=9,
                    **common,
                )
                yield form(patient, f"{visit}-out", _at(row["nch_bene_dschrg_dt"], 16), "discharge", **common)


def _at(day: str, hour: int) -> datetime:
    return datetime.fromisoformat(day).replace(hour=hour, tzinfo=UTC)
