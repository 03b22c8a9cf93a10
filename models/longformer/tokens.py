"""From a window's texts to the tokens that the network reads."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
from tokenizers import Encoding, Tokenizer
from torch import Tensor

from wardwatch.models.longformer.network import Shape
from wardwatch.models.longformer.packing import Packing
from wardwatch.models.longformer.quantities import QuantityTable

# No real text needs more characters a token, so the rest of a huge form need not be tokenized to be cut.
_CHARACTERS_A_TOKEN = 12
_NOTHING = -1
_WINDOWS_AT_ONCE = 128


@dataclass
class Tokens:
    """One entry a token."""

    ids: np.ndarray
    names: np.ndarray  # which quantity it is, or -1
    scores: np.ndarray
    texts: np.ndarray  # which text it comes from, or -1
    spans: np.ndarray  # [tokens, 2], characters in that text
    truncated: bool = False

    def __len__(self) -> int:
        return len(self.ids)

    def columns(self) -> list[np.ndarray]:
        return [self.ids, self.names, self.scores, self.texts, self.spans]

    def __getitem__(self, kept: slice | np.ndarray) -> "Tokens":
        ids, names, scores, texts, spans = (column[kept] for column in self.columns())
        return Tokens(ids, names, scores, texts, spans, self.truncated)


@dataclass
class Batch:
    ids: Tensor
    packing: Packing
    quantity_rows: Tensor
    quantity_names: Tensor
    quantity_scores: Tensor

    @classmethod
    def pack(cls, sequences: Sequence[Tokens], device: torch.device) -> "Batch":
        joined = join(sequences)
        rows = np.flatnonzero(joined.names >= 0)
        ids, *quantities = (
            torch.from_numpy(a).to(device) for a in (joined.ids, rows, joined.names[rows], joined.scores[rows])
        )
        return cls(ids, Packing([len(sequence) for sequence in sequences], device), *quantities)


def join(parts: Sequence[Tokens], truncated: bool = False) -> Tokens:
    ids, names, scores, texts, spans = map(np.concatenate, zip(*(part.columns() for part in parts), strict=True))
    return Tokens(ids, names, scores, texts, spans, truncated)


class TextEncoder:
    def __init__(self, tokenizer: Tokenizer, shape: Shape, quantities: QuantityTable, max_tokens: int) -> None:
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = True  # "[SEP]" typed in a note is text
        self.tokenizer, self.shape, self.quantities, self.max_tokens = tokenizer, shape, quantities, max_tokens

    def encode(self, texts: Sequence[str]) -> Tokens:
        """The first token, then each text and a separator.

        When they do not fit, the longest texts lose their ends first, so every form keeps its opening.
        """
        return next(self.encode_all([texts]))

    def encode_all(self, windows: Sequence[Sequence[str]]) -> Iterator[Tokens]:
        """As `encode`, with word pieces found on all cores: one core cannot keep up with a GPU."""
        longest, most = self.max_tokens * _CHARACTERS_A_TOKEN, self.max_tokens // 2 - 1
        for start in range(0, len(windows), _WINDOWS_AT_ONCE):
            group = windows[start : start + _WINDOWS_AT_ONCE]
            readable = [[text[:longest] for text in texts[:most]] for texts in group]
            pieces = iter(self.tokenizer.encode_batch(list(chain.from_iterable(readable)), add_special_tokens=False))
            for texts, read in zip(group, readable, strict=True):
                parts = [self._read(text, next(pieces), index) for index, text in enumerate(read)]
                yield self._fit(parts, cut=read != list(texts))

    def _fit(self, parts: list[Tokens], cut: bool) -> Tokens:
        share = _fair_share([len(part) for part in parts], self.max_tokens - 1 - len(parts))
        cut = cut or any(len(part) > share for part in parts)
        separator = self.special(self.shape.separator_id)
        return join([self.special(self.shape.first_id), *(t for part in parts for t in (part[:share], separator))], cut)

    def special(self, token_id: int) -> Tokens:
        nothing = np.array([_NOTHING])
        return Tokens(np.array([token_id]), nothing, np.zeros(1, np.float32), nothing, np.zeros((1, 2), np.int64))

    def _read(self, text: str, pieces: Encoding, index: int) -> Tokens:
        count = len(pieces)
        tokens = Tokens(
            np.array(pieces.ids, np.int64),
            np.full(count, _NOTHING),
            np.zeros(count, np.float32),
            np.full(count, index),
            np.fromiter(chain.from_iterable(pieces.offsets), np.int64, 2 * count).reshape(count, 2),
        )
        if not (quantities := self.quantities.read(text)):
            return tokens
        # A quantity's word pieces collapse into its first.
        starts, ends, names, scores = map(np.array, zip(*quantities, strict=True))
        firsts, lasts = np.searchsorted(tokens.spans[:, 1], starts, "right"), np.searchsorted(tokens.spans[:, 0], ends)
        found = firsts < lasts
        firsts, lasts = firsts[found], lasts[found]
        kept = np.ones(count, bool)
        for first, last in zip(firsts.tolist(), lasts.tolist(), strict=True):
            kept[first + 1 : last] = False
        tokens.ids[firsts], tokens.names[firsts], tokens.scores[firsts] = (
            self.shape.mask_id,
            names[found],
            scores[found],
        )
        tokens.spans[firsts, 1] = ends[found]
        return tokens[kept]


def _fair_share(lengths: list[int], room: int) -> int:
    """The greatest cap on each length under which they all fit."""
    for taken, length in enumerate(sorted(lengths)):
        if length * (len(lengths) - taken) > room:
            return room // (len(lengths) - taken)
        room -= length
    return max(lengths, default=0)
