"""The part of the ontology that a model knows: the codes it was trained on, and their ancestors."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from wardwatch.models.gndp.ontology import MAX_DEPTH, ROOT, Ontology, broader_codes, parent_group
from wardwatch.models.inputs import Encounter

ROOT_LEVEL = MAX_DEPTH + 1


class CodedVisit(NamedTuple):
    day: float
    nodes: list[int]  # one for each known code
    labels: list[int]  # the category of each of those, or -1
    unknown_codes: int


class Graph:
    """Levels count up from the codes, which are at 0, to the root. The root is node 0 and its own parent."""

    def __init__(self, ontology: Ontology, codes: Iterable[str], label_set: str) -> None:
        self.ontology, self.label_set = ontology, label_set
        parents = {code: place.group for code in sorted(set(codes)) if (place := ontology.place(code))}
        self.codes = list(parents)
        for group in set(parents.values()):
            while group != ROOT:
                parents[group] = parent_group(group)
                group = parents[group]
        self.names = [ROOT, *sorted(parents)]
        self._index = {name: index for index, name in enumerate(self.names)}
        self.parents = np.array([self._index[parents.get(name, ROOT)] for name in self.names])
        self.levels = np.array([0 if ":" in n else MAX_DEPTH - n.count(".") if n else ROOT_LEVEL for n in self.names])
        path = [np.arange(len(self.names))]
        for _ in range(ROOT_LEVEL):
            path.append(self.parents[path[-1]])
        self.paths = np.stack(path, 1)  # [nodes, 6]: each node, then its ancestors, filled out with the root
        self.categories = list(ontology.labels[label_set])
        self.titles = list(ontology.labels[label_set].values())
        self._label_index = {category: index for index, category in enumerate(self.categories)}
        self._locate = lru_cache(200_000)(self._nearest)

    def __len__(self) -> int:
        return len(self.names)

    def encode(self, history: Sequence[Encounter]) -> list[CodedVisit]:
        visits = []
        for day, codes in sorted(history, key=lambda visit: visit.day):
            known = [found for found in map(self._locate, codes) if found]
            visits.append(CodedVisit(day, [k[0] for k in known], [k[1] for k in known], len(codes) - len(known)))
        return visits

    def label_groups(self) -> np.ndarray:
        """For each category, the top group of the tree under which most of its known codes lie."""
        votes = np.zeros((len(self.categories), len(self)), int)
        for code in self.codes:
            if (found := self._locate(code)) and found[1] >= 0:
                path = self.paths[found[0]]
                votes[found[1], path[self.levels[path] == MAX_DEPTH]] += 1
        return votes.argmax(1)

    def _nearest(self, code: str) -> tuple[int, int] | None:
        if (place := self.ontology.place(code)) is None:
            return None
        similar = broader_codes(code) + (broader_codes(place.equivalent) if place.equivalent else [])
        name = next((name for name in similar if name in self._index), place.group)
        while name not in self._index:
            name = parent_group(name)
        return self._index[name], self._label_index.get(place.label(self.label_set), -1)
