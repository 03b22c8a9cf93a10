"""The text of simulated forms. Signs of severity are scattered through routine sentences that say nothing."""

from dataclasses import dataclass
from random import Random

_ROUTINE = (
    "The abdomen is soft and not tender.", "Heart sounds are normal, with no murmur.", "There is no rash.",
    "No known drug allergies.", "The calves are soft, with no swelling.", "Pupils are equal and react to light.",
    "Lives in a ground-floor flat and shops weekly.", "Medicines were checked against the pharmacy record.",
    "Hearing and sight are adequate for conversation.", "Bowel habit is unchanged.", "No recent travel is reported.",
    "The falls assessment was completed on arrival.", "Pressure areas were inspected and are intact.",
    "A cannula was placed in the left forearm.", "The throat is not inflamed.", "No lymph nodes are felt in the neck.",
    "Valuables were listed and stored.", "Next of kin details were confirmed.", "Appetite has been fair this week.",
    "Thrombosis prophylaxis was prescribed according to weight.", "Vaccination records have been requested.",
    "The electrocardiogram shows sinus rhythm.", "Joints move freely, with no effusion.", "Drinks alcohol rarely.",
    "The plan was explained and questions were answered.", "Swabs were sent for routine screening.",
    "A grandparent died of a stroke in old age.", "Urine output is to be charted.", "Sleep is usually undisturbed.",
)  # fmt: skip
_ROUTINE_IMAGING = (
    "The heart is of normal size.", "The trachea is central.", "No pneumothorax is seen.", "The bones are intact.",
    "The mediastinal contours are unremarkable.", "No earlier study is available for comparison.",
    "The upper abdomen is unremarkable where seen.", "Inspiration is adequate.", "The soft tissues are normal.",
)  # fmt: skip
# Each pair is a reassuring finding and a worrying one.
_SIGNS = (
    ("Alert and oriented.", "Drowsy and newly confused."),
    ("Speaks in full sentences.", "Too breathless to finish a sentence."),
    ("Warm and well perfused.", "Mottled, with cold hands and feet."),
    ("Breathing is unlaboured.", "Using accessory muscles, and visibly tiring."),
    ("Walked in unaided.", "Unable to stand, and brought in on a trolley."),
)
_LUNGS = (
    "A small patch of consolidation lies at the right base.",
    "There is consolidation in one lower lobe, with a small effusion.",
    "Extensive ground-glass opacities and consolidation involve both lungs.",
)
_ROUNDS = (
    "Comfortable overnight. Continue current treatment.", "Cough is easing. No need for mechanical ventilation.",
    "Still needs oxygen. Intubate if saturation falls below 88.", "Eating and drinking. Physiotherapy to continue.",
)  # fmt: skip
INTUBATED = "Worsened overnight, and was intubated and placed on mechanical ventilation."


@dataclass
class Presentation:
    age: int
    severity: float  # about standard normal; the text shows it only through noise
    history: list[str]
    complaint: str


class Writer:
    """Admission notes have a median of about 550 word pieces and a long tail, as in the paper's Table 4."""

    def __init__(self, random: Random, late_signal: bool = False) -> None:
        self._random, self._late_signal = random, late_signal

    def admission(self, patient: Presentation, long: bool) -> str:
        random = self._random
        count = min(1100, round(random.lognormvariate(4.0 if long else 2.5, 0.65)))
        vitals = (
            f"Oxygen saturation {min(100, self._value(patient, 94, -3, 2.5)):.0f}%, "
            f"respiratory rate {max(8, self._value(patient, 22, 4, 3.5)):.0f}, "
            f"BP {self._value(patient, 124, -8, 15):.0f}/{self._value(patient, 74, -5, 9):.0f}, "
            f"temperature {self._value(patient, 38, 0.2, 0.7):.1f}."
        )
        signal = [f"Age {patient.age}.", vitals, *(pair[self._value(patient, -0.7, 1, 1) > 0] for pair in _SIGNS)]
        body = random.choices(_ROUTINE, k=count)
        for sentence in signal:
            body.insert(random.randint(0, len(body)), sentence)
        opening = [f"Presents with {patient.complaint}.", f"Known conditions: {', '.join(patient.history) or 'none'}."]
        # Eighty routine sentences are always more than 512 word pieces.
        return " ".join((random.choices(_ROUTINE, k=80) if self._late_signal else []) + opening + body)

    def radiology(self, patient: Presentation, pneumonia: bool) -> str:
        extent = self._value(patient, 0, 1, 0.9)
        finding = _LUNGS[(extent > 0) + (extent > 1)] if pneumonia else "The lungs are clear."
        return " ".join(
            [*self._random.choices(_ROUTINE_IMAGING, k=round(self._random.lognormvariate(2.4, 0.6))), finding]
        )

    def lab(self, patient: Presentation) -> str:
        values = {
            "CRP": (2 ** self._value(patient, 6, 0.7, 1), "mg/L"),
            "Urea": (2 ** self._value(patient, 2.8, 0.4, 0.5), "mmol/L"),
            "Lymphocytes": (2 ** self._value(patient, 0.2, -0.3, 0.5), "x10^9/L"),
            "Sodium": (self._value(patient, 138, 0, 3), "mmol/L"),
            "Haemoglobin": (self._value(patient, 132, 0, 15), "g/L"),
        }
        return "\n".join(
            f"{name}: {value:.1f} {unit}" for name, (value, unit) in values.items() if self._random.random() < 0.9
        )

    def round(self) -> str:
        return " ".join([self._random.choice(_ROUNDS), *self._random.choices(_ROUTINE, k=self._random.randint(2, 12))])

    def _value(self, patient: Presentation, usual: float, per_severity: float, noise: float) -> float:
        return self._random.gauss(usual + per_severity * patient.severity, noise)
