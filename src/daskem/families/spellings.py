"""When two values name the same thing: a column, a level of a category, or a known label.

Tables change type on their way. The year 2019 is text in a CSV header and an integer in pandas, a
column of integers with a gap becomes floats, and an accent may be one character or two. So a value
matches its exact equal first, then the same text in another Unicode form, and last whatever stands
for the same number, truth value or time.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from decimal import Decimal
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

# The lengths are bounded so that no cell can demand a huge integer.
_NUMERAL = re.compile(r"[+-]?(\d{1,100}\.?\d{0,100}|\.\d{1,100})([eE][+-]?\d{1,2})?", re.ASCII)
_TIME = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d[\d:.]*(Z|[+-][\d:]+)?)?", re.ASCII)
_TRUTH_VALUES = {"true": 1, "false": 0}
# Unicode's other compatibility forms, such as the superscript in 10², change what a text says.
_SAME_CHARACTER = ("<noBreak>", "<wide>", "<narrow>", "<compat>")


class Lookup:
    """Finds values among some known ones, each of which is a number or a text."""

    def __init__(self, known: Iterable[Any]) -> None:
        self.known = list(known)

    def find(self, value: Any) -> list[int]:
        """Return the positions of the closest matches. There are several if it is ambiguous."""
        if exact := self._by_value.get(value):
            return exact
        if not isinstance(value, str):
            return self._by_meaning.get(meaning(value), [])
        if same_text := self._by_text.get(normalized(value)):
            return same_text
        found = self._by_meaning.get(meaning(value), [])
        return [i for i in found if not _are_different_codes(value, self.known[i])]

    @cached_property
    def _by_value(self) -> dict[Any, list[int]]:
        return _positions(self.known)

    @cached_property
    def _by_text(self) -> dict[Any, list[int]]:
        return _positions(normalized(v) if isinstance(v, str) else None for v in self.known)

    @cached_property
    def _by_meaning(self) -> dict[Any, list[int]]:
        return _positions(map(meaning, self.known))


def distinct_levels(values: Sequence[Any]) -> tuple[list[Any], list[tuple[Any, int]]]:
    """Return the sorted levels among a column's distinct values, and the values' other spellings.

    Each other spelling comes with the position of its level. Texts are one level if they differ
    only in their Unicode form or in spaces around them. A number joins the one text that spells it.
    """
    texts = [value for value in values if isinstance(value, str)]
    level_of: dict[Any, Any] = {}
    for form, positions in _positions(map(normalized, texts)).items():
        for i in positions:
            level_of[texts[i]] = form if len(positions) > 1 else texts[i]
    lookup = Lookup(set(level_of.values()))
    for number in (value for value in values if not isinstance(value, str)):
        found = lookup.find(number) if texts else []
        level_of[number] = lookup.known[found[0]] if len(found) == 1 else number
    levels = sorted(set(level_of.values()), key=lambda level: (isinstance(level, str), level))
    position = {level: i for i, level in enumerate(levels)}
    others = [(value, position[level]) for value, level in level_of.items() if value != level]
    return levels, others


def normalized(text: str) -> str:
    """Return a text in one Unicode form, and without spaces around it."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", "".join(map(_plain_character, text)))
    return text.strip()


def meaning(value: Any) -> Hashable:
    """Return the number or the time that a value stands for, or None if it is other text."""
    if isinstance(value, str):
        text = normalized(value)
        if _TIME.fullmatch(text):
            time = pd.to_datetime(text, format="ISO8601", errors="coerce")
            return None if time is pd.NaT else time
        if (value := number_in(text)) is None:
            return None
    if isinstance(value, Integral | np.bool_) or float(value).is_integer():
        return int(value)
    # The float32 nearest to 0.1 stands for 0.1 too.
    with np.errstate(over="ignore"):
        single = np.float32(value)
    return float(str(single)) if float(single) == float(value) else float(value)


def number_in(text: str) -> int | float | None:
    """Return the number that a text spells, exactly if it is whole. True is 1, and false is 0."""
    if _NUMERAL.fullmatch(text):
        return exact_number(Decimal(text))
    return _TRUTH_VALUES.get(text.lower())


def exact_number(number: Decimal) -> int | float:
    """Return a decimal as an integer if it is whole, and otherwise as the nearest float."""
    return int(number) if number.is_finite() and number == int(number) else float(number)


def _are_different_codes(text: str, other: Any) -> bool:
    """Return whether two texts that spell one number still differ, as 01 and 1 or 1.10 and 1.1 do.

    Only the .0 that a float adds to a whole number makes no difference.
    """
    if not isinstance(other, str) or not _NUMERAL.fullmatch(text := normalized(text)):
        return False
    return text.removesuffix(".0") != normalized(other).removesuffix(".0")


def _plain_character(character: str) -> str:
    is_variant = unicodedata.decomposition(character).startswith(_SAME_CHARACTER)
    return unicodedata.normalize("NFKC", character) if is_variant else character


def _positions(keys: Iterable[Any]) -> dict[Any, list[int]]:
    """Return where each key occurs, for all keys but None."""
    positions = defaultdict(list)
    for i, key in enumerate(keys):
        if key is not None:
            positions[key].append(i)
    return dict(positions)
