"""Cutting work into batches of bounded size."""

from collections.abc import Sequence


def within_budget(lengths: Sequence[int], budget: int) -> list[list[int]]:
    """Consecutive groups of at most `budget` in all. A longer item is a group by itself."""
    groups: list[list[int]] = []
    used = budget
    for index, length in enumerate(lengths):
        if used + length > budget:
            groups.append([])
            used = 0
        groups[-1].append(index)
        used += length
    return groups
