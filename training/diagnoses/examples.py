"""Histories of visits, and the predictions that can be asked of them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from wardwatch.models.gndp.graph import CodedVisit, Graph
from wardwatch.models.inputs import Encounter
from wardwatch.stream.core.rules import Rules
from wardwatch.stream.core.visits import history_of
from wardwatch.stream.scoring import encounters_of
from wardwatch.training.histories import Patients, lot, runs_of

Histories = dict[str, list[Encounter]]


class Split(NamedTuple):
    training: Histories
    validation: Histories
    test: Histories


class Example(NamedTuple):
    visits: list[CodedVisit]
    following: list[CodedVisit]  # the visit after each of the last few `visits`


def read_histories(patients: Patients, rules: Rules) -> Histories:
    """Those with two visits or more. A last visit that is still going on is not yet a label."""
    histories = {}
    for patient_id, events in patients.items():
        visits = history_of(runs_of(events, rules)).coded
        if visits and not visits[-1].complete:
            visits.pop()
        if len(visits) > 1:
            histories[patient_id] = encounters_of(visits)
    return histories


def split(histories: Histories, seed: int, test_share: float, validation_share: float = 0.1) -> Split:
    patients = sorted(histories, key=lambda patient: lot(patient, seed))
    tested = round(len(patients) * test_share)
    held = tested + max(1, round(len(patients) * validation_share))
    parts = patients[held:], patients[tested:held], patients[:tested]
    return Split(*({patient: histories[patient] for patient in part} for part in parts))


def last_visit(visits: list[CodedVisit], max_visits: int) -> Iterator[Example]:
    yield Example(visits[:-1][-max_visits:], visits[-1:])


def every_prefix(visits: list[CodedVisit], max_visits: int) -> Iterator[Example]:
    """One pass predicts from every prefix. A long history is cut into windows that overlap by half."""
    done = 0
    while done < len(visits) - 1:
        end = min(len(visits) - 1, done + max_visits // 2 if done else max_visits)
        yield Example(visits[max(0, end - max_visits) : end], visits[done + 1 : end + 1])
        done = end


def partly_coded(visit: CodedVisit, random: np.random.Generator) -> CodedVisit:
    """As it might stand while the patient is still in hospital: some of its codes, at least one."""
    if len(visit.nodes) < 2:
        return visit
    kept = random.permutation(len(visit.nodes))[: random.integers(1, len(visit.nodes))].tolist()
    return visit._replace(nodes=[visit.nodes[i] for i in kept], labels=[visit.labels[i] for i in kept])


def multi_hot(graph: Graph, visit_groups: Sequence[Sequence[CodedVisit]]) -> np.ndarray:
    """[groups, categories]: the categories found in each group of visits."""
    found = np.zeros((len(visit_groups), len(graph.categories) + 1), bool)
    for row, visits in enumerate(visit_groups):
        found[row, [label for visit in visits for label in visit.labels]] = True
    return found[:, :-1]


def last_visit_task(graph: Graph, histories: Histories) -> tuple[list[list[CodedVisit]], np.ndarray]:
    """Each history without its last visit, and that visit's categories, when it has any."""
    coded = [visits for visits in map(graph.encode, histories.values()) if max(visits[-1].labels, default=-1) >= 0]
    return [visits[:-1] for visits in coded], multi_hot(graph, [visits[-1:] for visits in coded])
