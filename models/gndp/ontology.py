"""ICD-9 and ICD-10 codes in one tree of CCS groups, and the categories that are predicted."""

import gzip
import json
from bisect import bisect_left
from collections import Counter
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from wardwatch.models.errors import UserError

PACKAGED = Path(__file__).with_name("ontology.json.gz")
ROOT = ""
MAX_DEPTH = 4


class Place(NamedTuple):
    """Empty strings stand for what the table does not say."""

    group: str  # a dotted path such as 8.1.1.2, whose prefixes are its ancestors
    ccs: str
    section: str
    equivalent: str  # the nearest ICD-9 code of an ICD-10 code

    def label(self, label_set: str) -> str:
        return self.ccs if label_set == "ccs" else self.section


def parent_group(group: str) -> str:
    return group.rpartition(".")[0]


def broader_codes(code: str) -> list[str]:
    """The code itself, then each shorter form of it down to its three-character category."""
    if code.startswith("sct:"):  # a SNOMED CT code's digits say nothing of its parents
        return [code]
    shortest = code.index(":") + (5 if code.startswith("9:E") else 4)
    return [code[:length] for length in range(len(code), shortest - 1, -1)]


class Ontology:
    def __init__(self, document: str) -> None:
        self.document = document
        parsed = json.loads(document)
        self.labels: dict[str, dict[str, str]] = parsed["labels"]
        self._entries: dict[str, list[str]] = parsed["codes"]
        self._sorted = sorted(self._entries)
        self.place = lru_cache(200_000)(self._place)

    @classmethod
    def load(cls, path: Path | None = None) -> "Ontology":
        path = path or PACKAGED
        try:
            with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
                ontology = cls(file.read())
            for code, entry in ontology._entries.items():
                if ":" not in code or Place(*entry).group.count(".") >= MAX_DEPTH:
                    raise ValueError(f"{code} lacks its version, or its group is more than {MAX_DEPTH} levels deep")
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(f"{path} is not an ontology: {error!r}") from None
        return ontology

    def _place(self, code: str) -> Place | None:
        """A code more specific than the table takes its parent's place; a truncated one that of the codes below it."""
        found = None
        for broader in broader_codes(code):
            start, end = (
                bisect_left(self._sorted, broader),
                bisect_left(self._sorted, broader + ("!" if code.startswith("sct:") else "~")),
            )
            if start < end:
                below = [broader] if broader in self._entries else self._sorted[start:end]
                place = _typical([Place(*self._entries[known]) for known in below])
                found = found._replace(section=place.section) if found else place
                # Codes newer than the equivalence mappings take the ICD-9 section of their neighbours.
                if found.section:
                    break
        return found


def _typical(places: list[Place]) -> Place:
    """The commonest labels, and the deepest group that holds most of them."""
    group = ROOT
    for depth in range(1, MAX_DEPTH + 1):
        deeper, count = Counter(".".join(place.group.split(".")[:depth]) for place in places).most_common(1)[0]
        if count * 2 > len(places):
            group = deeper
    commonest = [Counter(filter(None, column)).most_common(1) for column in list(zip(*places, strict=True))[1:]]
    return Place(group, *(column[0][0] if column else "" for column in commonest))
