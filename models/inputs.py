"""What the models are given. Importing this loads no torch."""

from collections.abc import Sequence
from typing import NamedTuple


class Reading(NamedTuple):
    texts: Sequence[str]
    at_admission: bool  # nothing has come after the admission form yet


class Encounter(NamedTuple):
    day: float
    codes: Sequence[str]  # each as version and undotted capitals, such as 10:J189
