"""When two values name the same thing: a column, a level of a category, or a known label.

Tables change type on their way. The year 2019 is text in a CSV header and an integer in pandas, a
column of integers with a missing value becomes floats, and an accent may be one character or two.
So a value matches its exact equal first, then the same text in another form, and last whatever
stands for the same number, truth value or time.
"""

import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from decimal import Decimal
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from daskem.errors import InputWarning

# The lengths are bounded so that no cell can demand a huge integer.
_NUMERAL = re.compile(r"[+-]?(\d{1,100}\.?\d{0,100}|\.\d{1,100})([eE][+-]?\d{1,2})?", re.ASCII)
_WHOLE_FLOAT = re.compile(r"[+-]?\d+\.0", re.ASCII)
_TIME = re.compile(
    r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(?P<fraction>\.\d+)?)?(Z|[+-][\d:]+)?)?", re.ASCII
)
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
        same_meaning = self._by_meaning.get(meaning(value), [])
        if not isinstance(value, str):
            return same_meaning
        # Two texts that spell one number can still be different codes, as 01 and 1 are.
        numbers = [i for i in same_meaning if not isinstance(self.known[i], str)]
        return self._by_text.get(_text_form(value), numbers)

    @cached_property
    def _by_value(self) -> dict[Any, list[int]]:
        """The positions of each known value."""
        return _positions(self.known)

    @cached_property
    def _by_text(self) -> dict[Any, list[int]]:
        """The positions of the known texts, by their standard form."""
        return _positions(_text_form(v) if isinstance(v, str) else None for v in self.known)

    @cached_property
    def _by_meaning(self) -> dict[Any, list[int]]:
        """The positions of the known values, by the number or the time that they stand for."""
        return _positions(map(meaning, self.known))


def distinct_levels(values: Sequence[Any]) -> tuple[list[Any], list[tuple[Any, int]]]:
    """Return the sorted levels among a column's distinct values, and the values' other spellings.

    Each other spelling comes with the position of its level. Texts are one level if they differ
    only in their form, and a number joins the one text that spells it.
    """
    texts = [value for value in values if isinstance(value, str)]
    level_of: dict[Any, Any] = {}
    for positions in _positions(map(_text_form, texts)).values():
        spellings = [texts[i] for i in positions]
        level = min(map(normalize_text, spellings)) if len(spellings) > 1 else spellings[0]
        level_of |= dict.fromkeys(spellings, level)
    lookup = Lookup(set(level_of.values()))
    for number in (value for value in values if not isinstance(value, str)):
        matches = lookup.find(number) if texts else []
        level_of[number] = lookup.known[matches[0]] if len(matches) == 1 else number
    levels = sorted(set(level_of.values()), key=lambda level: (isinstance(level, str), level))
    position = {level: i for i, level in enumerate(levels)}
    others = [(value, position[level]) for value, level in level_of.items() if value != level]
    return levels, others


def stem_of(text: str) -> str:
    """Return what texts share if they differ only in letter case or in punctuation at their end."""
    return normalize_text(text).casefold().rstrip(".,; ")


#: The warnings that have been issued within `warning_once_of_levels`.
_issued: ContextVar[set[str]] = ContextVar("issued")


@contextmanager
def warning_once_of_levels() -> Iterator[None]:
    """Issue each warning of similar levels once, though every start and candidate finds them."""
    token = _issued.set(_issued.get(set()))
    try:
        yield
    finally:
        _issued.reset(token)


def warn_of_similar_levels(name: Any, levels: Sequence[Any], noun: str = "levels") -> None:
    """Warn if two levels of a column have one stem. `noun` is what the message calls them."""
    stems = (stem_of(level) if isinstance(level, str) else None for level in levels)
    if similar := next((found for found in _positions(stems).values() if len(found) > 1), None):
        first, second = (levels[i] for i in similar[:2])
        message = (
            f"Column {name!r} holds both {first!r} and {second!r}, which are treated as different "
            f"{noun}. If they mean the same, spell them alike."
        )
        issued = _issued.get(set())
        if message not in issued:
            issued.add(message)
            warnings.warn(message, InputWarning, stacklevel=2)


def normalize_text(text: str) -> str:
    """Return a text in one Unicode form, and without spaces around it."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", "".join(map(_plain_character, text)))
    return text.strip()


def meaning(value: Any) -> Hashable:
    """Return the number or the time that a value is or spells, or None if it is other text."""
    if isinstance(value, str):
        text = normalize_text(value)
        if time := time_in(text):
            return time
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


def _text_form(text: str) -> Hashable:
    """Return a standard form of a text, which is the same however other programs would write it."""
    text = normalize_text(text)
    if _WHOLE_FLOAT.fullmatch(text):
        return text.removesuffix(".0")
    if text.lower() in _TRUTH_VALUES:
        return text.lower()
    return time_in(text) or text


def time_in(text: str) -> tuple[datetime, Decimal] | None:
    """Return the time that a text spells in ISO 8601, if it spells one.

    The fraction of a second comes beside it, since a `datetime` drops any nanoseconds.
    """
    if not (match := _TIME.fullmatch(text)):
        return None
    try:
        return datetime.fromisoformat(text), Decimal(match["fraction"] or 0)
    except ValueError:  # such as the 30th of February
        return None


def _plain_character(character: str) -> str:
    """Return the usual form of a character that is only a variant, such as a wide letter."""
    is_variant = unicodedata.decomposition(character).startswith(_SAME_CHARACTER)
    return unicodedata.normalize("NFKC", character) if is_variant else character


def _positions(keys: Iterable[Any]) -> dict[Any, list[int]]:
    """Return where each key occurs, for all keys but None."""
    positions = defaultdict(list)
    for i, key in enumerate(keys):
        if key is not None:
            positions[key].append(i)
    return dict(positions)


def in_preferred_order(levels: Sequence[Any], preferred: Sequence[Any]) -> list[Any]:
    """Return sorted levels in the `preferred` order, with any that it lacks at the end."""
    lookup = Lookup(preferred)
    return sorted(levels, key=lambda level: min(lookup.find(level), default=len(preferred)))
