"""From each token's effect on the risk to the few passages that raised it most."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wardwatch.models.longformer.tokens import Tokens

MOST = 3
# A sentence or a line, cut at a space when it runs long.
_PASSAGE = re.compile(r"\S[^\n]{0,200}?(?:[.;!?](?=\s)|(?=\s*\n)|\Z)|\S[^\n]{0,200}(?=\s)|\S{1,200}")


class Span(NamedTuple):
    text: int
    start: int
    end: int


def split_passages(texts: Sequence[str], tokens: Tokens) -> tuple[list[Span], np.ndarray]:
    """The passages that the model read, and for each token the one that holds it, or -1."""
    spans: list[Span] = []
    owners = np.full(len(tokens), -1)
    for index, text in enumerate(texts):
        rows = np.flatnonzero(tokens.texts == index)
        if len(rows):
            found = [Span(index, *m.span()) for m in _PASSAGE.finditer(text, 0, int(tokens.spans[rows[-1], 1]))]
            within = np.searchsorted([span.start for span in found], tokens.spans[rows, 1]) - 1
            owners[rows] = np.where(within < 0, -1, len(spans) + within)
            spans += found
    return spans, owners


def driving_passages(texts: Sequence[str], tokens: Tokens, effects: np.ndarray) -> list[Span]:
    spans, owners = split_passages(texts, tokens)
    totals = np.bincount(owners + 1, effects, len(spans) + 1)[1:]
    return [spans[index] for index in np.argsort(-totals, kind="stable")[:MOST] if totals[index] > 0]
