"""Form types, and the map from a hospital's form names to them."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal, get_args

Kind = Literal[
    "admission", "rejection", "stay", "radiology", "lab", "diagnosis",
    "ventilation", "icu", "discharge", "death", "visit", "other",
]  # fmt: skip
KINDS: tuple[Kind, ...] = get_args(Kind)

# The forms whose text the risk model may read. No other text is kept.
WINDOW_KINDS = frozenset({"admission", "radiology", "lab", "diagnosis"})

_USUAL_NAMES: dict[Kind, str] = {
    "admission": "admit, admitted, admitting, hospital admission, inpatient admission, emergency admission, "
    "readmission, hospitalization, hospitalisation, history and physical, h&p, admission h&p, "
    "admission history and physical, admission assessment, clerking",
    "rejection": "refusal, refusal of hospitalization, refusal of hospitalisation, refusal of admission, "
    "hospitalization refusal, admission refused, admission declined, not admitted",
    "stay": "progress, daily, daily progress, inpatient progress, ward round, round, rounding, nursing, "
    "nursing progress, physician progress, daily status, hospital stay",
    "radiology": "imaging, x ray, xray, chest x ray, chest xray, cxr, chest radiograph, ct, ct scan, chest ct, "
    "ct chest, mri, chest mri, ultrasound, diagnostic imaging",
    "lab": "labs, laboratory, lab test, laboratory test, blood test, blood gas, arterial blood gas, blood count, "
    "complete blood count, cbc, blood chemistry, chemistry, microbiology, urinalysis",
    "diagnosis": "diagnoses, diagnosis list, problem list, coding",
    "ventilation": "mechanical ventilation, invasive ventilation, invasive mechanical ventilation, intubation, "
    "endotracheal intubation, artificial lung ventilation, alv, ventilator",
    "icu": "intensive care, intensive care unit, critical care, icu admission, icu transfer, transfer to icu, "
    "icu progress",
    "discharge": "discharged, hospital discharge, inpatient discharge",
    "death": "died, deceased, expired, death certificate, death notification, notice of death, pronouncement of death",
    "visit": "outpatient, outpatient visit, office visit, clinic, clinic visit, gp visit, primary care visit, "
    "consultation, follow up, follow up visit, emergency visit, ed visit, emergency department visit",
    "other": "",
}
_PAPERWORK = re.compile(r"( (note|report|form|summary|record|letter|result)s?)+$")


def _plain(name: str) -> str:
    return " ".join(re.findall(r"\w+", name.casefold().replace("_", " ").replace("&", " and ")))


class FormNames:
    """Letter case and punctuation never matter. A site's own names win over the usual ones."""

    def __init__(self, site_names: Mapping[Kind, Sequence[str]]) -> None:
        self._usual = {_plain(name): kind for kind in KINDS for name in [kind, *_USUAL_NAMES[kind].split(",")] if name}
        self._site: dict[str, Kind] = {}
        for kind, names in site_names.items():
            for name in names:
                if (earlier := self._site.setdefault(_plain(name), kind)) != kind:
                    raise ValueError(f"form name {name!r} is listed under both {earlier} and {kind}")

    def kind_of(self, name: str) -> Kind | None:
        plain = _plain(name)
        return self._site.get(plain) or self._usual.get(_PAPERWORK.sub("", plain))
