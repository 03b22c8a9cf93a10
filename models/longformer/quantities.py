"""Numbers in text as quantities, with no list of lab names.

Word pieces cannot tell that 14.9 is near 15.1. So each number is named by the words around it, and placed among
the training values of that name. A name is the word before the number. It grows by a further word only where that
changes the values: `pressure` may split into `pressure` after `arterial` and after `airway`.
"""

import json
import re
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Container, Iterable
from itertools import compress
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

MIN_TEXTS = 20  # fewer would be a poor scale, and could put one patient's name and number in the model
MAX_NAMES = 4000
_KNOTS = 41
_NORMAL = NormalDist()
_SPLIT_DISTANCE = 0.3  # the Kolmogorov-Smirnov distance at which a longer name counts as another quantity

# No piece starts with a space, and saying so first spares trying each kind there.
_PIECES = re.compile(
    r"(?! )(?:"
    r"(?P<date>\b\d{4}-\d\d-\d\d(?:t[\d:.]+z?)?|\b\d{1,2}([/.-])\d{1,2}\2\d{2,4}\b|\b\d{1,2}:\d\d(?::\d\d)?\b)"
    r"|(?P<unit>[(\[](?![\d<>.-])(?:[^\s()\[\]=:]| (?![\d<>])){0,14}[)\]]"
    r"|(?:[x×] ?)?10[\^*e]\d+(?:/\w+)?"
    r"|\b(?:[mµμunpkdc]?(?:g|mol|eq|i?u|l|m)|k|cells|beats|breaths)(?:/[^\W\d]\w*)+)"
    r"|(?P<bound>[<>≤≥]=? ?)?(?P<number>(?:(?<![\w)%.-])[-−](?=\d))?(?:\d+(?:[.,]\d+)*|(?<![\w.])\.\d+))"
    # Digits that are part of a name, as in SpO2, HbA1c and IL-6, are no quantity. In CRP14.9 they are.
    r"|(?P<word>[^\W\d_]+(?:-?\d{1,2}(?![\d]|[.,]\d)[^\W\d_]*)?)"
    r"|(?P<slash>/(?= ?\d))|(?P<stop>[.;,](?=\s)|(?<![:\r])\r?\n))",
    re.IGNORECASE,
)
_FILLER_WORDS = """
    a an the of is was are were at to on in and with as has had be been about approximately around level levels
    value values count result results measured measuring reading showed shows came back now today elevated raised
    high low normal mmhg bpm
"""
_FILLER = frozenset(_FILLER_WORDS.split())
_DECIMAL_COMMA = re.compile(r"\d,\d\d?\b")
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")

Name = tuple[str, ...]
# Which words of a number's context make its name, the most telling first. The last is for "89-year-old".
Use = tuple[int, int, int]
_USES = _TWO_BEFORE, _EITHER_SIDE, _WORD_BEFORE, _WORD_AFTER = (1, 1, 0), (1, 0, 1), (1, 0, 0), (0, 0, 1)


class Number(NamedTuple):
    start: int
    end: int
    value: float
    smaller: float  # differs from `value` only where a comma may be a decimal one: 36,889
    context: Name  # the word before, the one before that, and the word after


class Quantity(NamedTuple):
    start: int
    end: int
    name: int
    score: float  # the value's normal quantile among the training values of its name


def find_numbers(text: str) -> list[Number]:
    numbers: list[Number] = []
    before = earlier = label = ""
    last_end, after_number, decimal_commas = -2, False, bool(_DECIMAL_COMMA.search(text))
    for piece in _PIECES.finditer(text.replace("\N{NO-BREAK SPACE}", " ")):
        kind = piece.lastgroup
        if kind == "word" and (word := piece[0].lower()) not in _FILLER:
            if after_number:
                numbers[-1] = Number(*numbers[-1][:4], (*numbers[-1].context[:2], word))
            before, earlier, after_number = word, "" if after_number else before, False
        elif kind == "slash" and piece.start() <= last_end + 1:
            before = label + "/"  # the second number of 120/80 is another quantity
        elif kind == "stop":
            before, earlier, after_number = "", "", False
        elif kind == "number" and (value := _value(piece["number"], piece["bound"], decimal_commas)) is not None:
            smaller = ("," in piece[0] and _value(piece["number"], piece["bound"], True)) or value
            numbers.append(Number(*piece.span(), value, smaller, (before, earlier, "")))
            # In "interleukin 6 324" the value comes after a number that is part of its name.
            label, earlier, last_end, after_number = before.rstrip("#/"), "", piece.end(), True
            before = label and f"{label}#"
    return numbers


def _value(written: str, bound: str | None, decimal_commas: bool) -> float | None:
    written = written.replace("−", "-")
    if _THOUSANDS.fullmatch(written) and not (decimal_commas and written.count(",") + written.count(".") == 1):
        written = written.replace(",", "")
    elif "," in written:
        written = written.replace(".", "").replace(",", ".")
    if written.count(".") > 1 or len(written) > 24:
        return None
    value = float(written)
    # "<0.01" ranks just under a measured 0.01.
    return value + (abs(value) * 1e-3 * (-1 if bound[0] in "<≤" else 1) if bound else 0)


class QuantityTable:
    def __init__(self, knots: dict[Name, list[float]]) -> None:
        self._knots = knots
        self._index = {name: index for index, name in enumerate(knots)}

    def __len__(self) -> int:
        return len(self._knots)

    @classmethod
    def fit(cls, texts: Iterable[str]) -> "QuantityTable":
        seen = [(index, number) for index, text in enumerate(texts) for number in find_numbers(text)]
        groups: dict[Name, list[tuple[int, Number]]] = {}
        for name, members in _common([member for member in seen if member[1].context[0]], _WORD_BEFORE).items():
            for longer in (_TWO_BEFORE, _EITHER_SIDE):
                values = np.sort([number.value for _, number in members])
                in_text = Counter(index for index, _ in members)
                for part_name, part in _common(members, longer).items():
                    differs = _distance(np.sort([number.value for _, number in part]), values) > _SPLIT_DISTANCE
                    # Two names that stand side by side in most texts are two things, however alike their values.
                    own = Counter(index for index, _ in part)
                    beside = sum(in_text[index] > count for index, count in own.items()) > len(own) * 0.8
                    if differs or (beside and longer == _TWO_BEFORE):
                        groups[part_name] = part
                members = [member for member in members if _longest(member[1].context, groups) is None]
            if len({index for index, _ in members}) >= MIN_TEXTS:
                groups[name] = members
        groups |= _common([member for member in seen if _longest(member[1].context, groups) is None], _WORD_AFTER)
        kept = sorted(groups, key=lambda name: (-len(groups[name]), name))[:MAX_NAMES]
        levels = np.linspace(0.005, 0.995, _KNOTS)
        return cls({name: np.quantile([n.value for _, n in groups[name]], levels).tolist() for name in kept})

    def read(self, text: str) -> list[Quantity]:
        """Numbers under a name that training never saw are left as the text they are."""
        quantities = []
        for number in find_numbers(text) if self._knots else ():
            if (name := _longest(number.context, self._knots)) is not None:
                quantities.append(Quantity(number.start, number.end, self._index[name], self._score(name, number)))
        return quantities

    def _score(self, name: Name, number: Number) -> float:
        knots = self._knots[name]
        value = number.smaller if number.value > 30 * abs(knots[-1]) else number.value
        low, high = bisect_left(knots, value), bisect_right(knots, value)
        if low < high:
            rank = (low + high - 1) / 2
        elif 0 < low < len(knots):
            rank = low - 1 + (value - knots[low - 1]) / (knots[low] - knots[low - 1])
        else:
            rank = min(low, len(knots) - 1)
        return _NORMAL.inv_cdf(0.005 + 0.99 * rank / (len(knots) - 1))

    def to_json(self) -> str:
        return json.dumps(list(self._knots.items()))

    @classmethod
    def from_json(cls, text: str) -> "QuantityTable":
        return cls({tuple(name): knots for name, knots in json.loads(text)})


def _name(context: Name, used: Use) -> Name:
    return context[0] * used[0], context[1] * used[1], context[2] * used[2]


def _longest(context: Name, names: Container[Name]) -> Name | None:
    for used in _USES:
        if (name := _name(context, used)) in names and all(compress(context, used)):
            return name
    return None


def _common(members: list[tuple[int, Number]], used: Use) -> dict[Name, list[tuple[int, Number]]]:
    """Numbers, each with its text's index, by name: only the names that enough texts have."""
    groups = defaultdict(list)
    for member in members:
        if all(compress(member[1].context, used)):
            groups[_name(member[1].context, used)].append(member)
    return {name: group for name, group in groups.items() if len({index for index, _ in group}) >= MIN_TEXTS}


def _distance(part: np.ndarray, whole: np.ndarray) -> float:
    """Between two sorted samples' distributions, less what chance gives a small part."""
    gaps = [
        np.abs(np.searchsorted(part, part, side) / len(part) - np.searchsorted(whole, part, side) / len(whole)).max()
        for side in ("left", "right")
    ]
    return float(max(gaps)) - len(part) ** -0.5
