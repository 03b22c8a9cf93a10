"""The spans and code sets of the case rules. Every span includes both its ends."""

from typing import Annotated

import msgspec

from wardwatch.stream.core import codes
from wardwatch.stream.core.times import DAY, HOUR

_Span = Annotated[float, msgspec.Meta(ge=0, le=100_000)]


class CaseSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    gap_days: _Span = 10
    long_stay_days: _Span = 60
    death_after_discharge_hours: _Span = 24
    transfer_hours: _Span = 6
    stay_after_hours: _Span = 24
    readmission_days: _Span = 7
    window_hours: _Span = 24
    before_admission_hours: _Span = 24
    well_formed_admission_days: _Span = 7
    well_formed_end_days: _Span = 4
    stale_days: _Span = 10
    icu_is_outcome: bool = False
    pneumonia_icd10: tuple[str, ...] = codes.PNEUMONIA_ICD10
    pneumonia_icd9: tuple[str, ...] = codes.PNEUMONIA_ICD9
    pneumonia_snomed: tuple[str, ...] = codes.PNEUMONIA_SNOMED
    respiratory_snomed: tuple[str, ...] = codes.RESPIRATORY_SNOMED
    respiratory_icd10: tuple[str, ...] = codes.RESPIRATORY_ICD10
    respiratory_icd9: tuple[str, ...] = codes.RESPIRATORY_ICD9


class Rules:
    """`additions` switches on what mends the paper's rules for real feeds, marked (+) wherever it is read."""

    def __init__(self, settings: CaseSettings, additions: bool) -> None:
        self.additions = additions
        self.gap = round(settings.gap_days * DAY)
        self.long_stay = round(settings.long_stay_days * DAY)
        self.death_after_discharge = round(settings.death_after_discharge_hours * HOUR)
        self.transfer = round(settings.transfer_hours * HOUR)
        self.stay_after = round(settings.stay_after_hours * HOUR)
        self.readmission = round(settings.readmission_days * DAY)
        self.window = round(settings.window_hours * HOUR)
        self.before_admission = round(settings.before_admission_hours * HOUR)
        self.well_formed_admission = round(settings.well_formed_admission_days * DAY)
        self.well_formed_end = round(settings.well_formed_end_days * DAY)
        self.stale = round(settings.stale_days * DAY)
        self.icu_is_outcome = settings.icu_is_outcome
        self.pneumonia = codes.CodeSet(settings.pneumonia_icd10, settings.pneumonia_icd9, settings.pneumonia_snomed)
        self.respiratory = codes.CodeSet(
            settings.respiratory_icd10, settings.respiratory_icd9, settings.respiratory_snomed
        )
        # Old runs are put away unread, which is sound only while no rule looks across a gap.
        if max(self.death_after_discharge, self.transfer) > self.gap:
            raise ValueError("death_after_discharge_hours and transfer_hours must not exceed gap_days")
