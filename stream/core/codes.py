"""Codes and code sets. A code is held as its version and its undotted capitals: `10:J189`, or `sct:75570004`."""

import re
from collections.abc import Iterable

PNEUMONIA_ICD10 = ("J12-J18", "J09.X1", "J10.0", "J11.0", "J69.0", "J85.1", "J95.851", "U07.1", "U07.2")
PNEUMONIA_ICD9 = ("480-486", "487.0", "488.01", "488.11", "488.81", "507.0", "997.31")
RESPIRATORY_ICD10 = ("J00-J99",)
RESPIRATORY_ICD9 = ("460-519",)
# SNOMED CT's hierarchy is not in its codes, so these are listed one by one.
PNEUMONIA_SNOMED = (
    "233604007", "385093006", "425464007", "53084003", "75570004", "233606009",  # plain, by setting, by cause
    "278516003", "396285007", "407671000", "233607000", "312342009", "422588002", "429271009", "300999006",
    "840539006", "882784691000119100", "1240751000000100",  # COVID-19
)  # fmt: skip
RESPIRATORY_SNOMED = (
    "840544004", "65710008", "409622000", "67782005", "271825005", "50417007", "54150009", "275498002",
    "10509002", "32398004", "13645005", "195951007", "195967001", "6142004", "60046008", "195662009",
)  # fmt: skip
# Invasive ventilation as a procedure: SNOMED CT, ICD-10-PCS, ICD-9-CM and CPT.
VENTILATION = (
    "26763009", "40617009", "243147009", "1258985005", "226471000000101", "182686001", "408853006",
    "112798008", "52765003", "5A1935Z", "5A1945Z", "5A1955Z", "0BH17EZ",
    "96.7", "96.70", "96.71", "96.72", "94002", "94003", "31500",
)  # fmt: skip

# WHO's dagger, asterisk and trailing dash mark how a code is used, not which code it is.
_MARKS = re.compile(r"[.,*+†!()-]")
_BETWEEN_CODES = re.compile(r"[;|/:^]|(?<!\b[A-Z])\s|,(?=\D|\d{3})")
_STATED_VERSION = re.compile(r"ICD(9|10)\|")
_CODE = re.compile(r"[A-Z]?\d[A-Z0-9]{1,18}")


def read_codes(written: str, version: int) -> list[str]:
    """The codes in one entry, which may be a list or carry a title. One with none gives a code that nothing knows."""
    codes, in_title = [], False
    if stated := _STATED_VERSION.match(written):
        version, written = int(stated[1]), written[stated.end() :]
    for piece in _BETWEEN_CODES.split(written.upper()):
        bare = _MARKS.sub("", piece).replace(" ", "")
        # In a title only a dotted code is one: vitamin B12 is not.
        if _CODE.fullmatch(bare) and (not in_title or "." in piece.strip(".")):
            codes.append(f"{_version_of(bare, version)}:{bare}")
        in_title = in_title or (len(bare) > 3 and bare.isalpha())
    return codes or [f"{version}:?"]


def _version_of(bare: str, stated: int) -> int:
    """Reading ICD-9's 486 as an unknown ICD-10 code would lose a pneumonia in silence.

    Only V and E codes can belong to either version: ICD-10 never begins with a digit, nor ICD-9 with another letter.
    A longer number than ICD-9 has comes from some other system, and must match none of its ranges.
    """
    return stated if bare[0] in "VE" else 9 if bare[0].isdigit() and len(bare) <= 5 else 10


class CodeSet:
    """Codes and inclusive ranges such as `J12-J18`, each with all the codes below it."""

    def __init__(self, icd10: Iterable[str], icd9: Iterable[str], snomed: Iterable[str]) -> None:
        self._concepts = {f"sct:{code}" for code in snomed}
        self._ranges = [_range(entry, 10) for entry in icd10] + [_range(entry, 9) for entry in icd9]

    def __contains__(self, code: str) -> bool:
        return code in self._concepts or any(low <= code and code[: len(high)] <= high for low, high in self._ranges)


def _range(entry: str, version: int) -> tuple[str, str]:
    first, _, last = entry.partition("-")
    low, high = (f"{version}:{_MARKS.sub('', code).strip().upper()}" for code in (first, last or first))
    if read_codes(first, version) != [low] or read_codes(last or first, version) != [high] or low[: len(high)] > high:
        raise ValueError(f"{entry!r} is neither a code nor a range of codes such as J12-J18")
    return low, high
