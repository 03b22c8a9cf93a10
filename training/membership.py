"""Which patients a bundle has learnt from, so that it is never judged on them.

The record is one hashed bit a patient. It holds no id, and it mistakes 3% of strangers for members.
"""

from base64 import b64decode, b64encode
from collections.abc import Collection

from wardwatch.models.bundle import Bundle
from wardwatch.training.histories import Patients, lot

_FILE = "patients.txt"
_BYTES_A_PATIENT = 4
_CHANCE = 1 / (8 * _BYTES_A_PATIENT)


def record_patients(bundle: Bundle, patient_ids: Collection[str]) -> Bundle:
    bits = bytearray(_BYTES_A_PATIENT * len(patient_ids))
    for patient_id in patient_ids:
        byte, bit = _place(patient_id, len(bits))
        bits[byte] |= 1 << bit
    bundle.files[_FILE] = b64encode(bits).decode()
    return bundle


def unseen_by(bundle: Bundle, patients: Patients) -> Patients:
    """A merged patient is known by any of their ids."""
    bits = b64decode(bundle.files[_FILE])

    def is_member(patient_id: str) -> bool:
        byte, bit = _place(patient_id, len(bits))
        return bool(bits[byte] >> bit & 1)

    return {
        name: own for name, own in patients.items() if not any(map(is_member, {name, *(e.patient_id for e in own)}))
    }


def held_out(bundle: Bundle, patients: Patients, judged: Collection[str]) -> Patients:
    """All the patients, when no more of those whom the figures rest on match than would by chance."""
    unseen, expected = unseen_by(bundle, patients), _CHANCE * len(judged)
    matches = sum(name not in unseen for name in judged)
    return patients if matches <= expected + 3 * expected**0.5 else unseen


def _place(patient_id: str, size: int) -> tuple[int, int]:
    # The splits draw their lots with seeds from 0 up, and must be independent of this.
    return divmod(int(lot(patient_id, -size) * size * 8), 8)
