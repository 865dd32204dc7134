"""What a family learns of the columns before any row is read, and how it refuses values."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np

from daskem.core.spellings import Lookup, exact_number
from daskem.errors import ArgumentError, DataError

#: In one categorical column.
MAX_LEVELS = 100_000
#: From this size on, float64 cannot hold every integer.
WIDE = 2**53
#: Past this size, a number did not come from a column of 64-bit integers.
WIDEST = 2**65


class TextError(DataError, TypeError):
    """NumPy raises either kind for values that are not numbers, and callers expect either."""


def as_level(value: Any) -> Any:
    """Return a category as a number or as text, such as that of an interval or a date."""
    if isinstance(value, Decimal):
        return exact_number(value)
    return value if isinstance(value, Real | np.bool_) else str(value)


def as_label(label: Any) -> str | int | float:
    """Return a column's label as a number or as text, which a model file can hold."""
    if isinstance(label, tuple):  # as Parquet spells a MultiIndex
        return str(tuple(map(str, label)))
    label = as_level(label)
    label = label.item() if isinstance(label, np.generic) else label
    return "nan" if label != label else label


def are_positions(labels: Sequence[Any]) -> bool:
    """Return whether labels are 0, 1, 2, ..., which is what columns without labels are given."""
    return list(labels) == list(range(len(labels)))


def is_hashed(level: Any) -> bool:
    """Return whether a key stands for a level in a block of rows, since float64 cannot hold it."""
    return isinstance(level, str) or (
        isinstance(level, Integral) and WIDE <= abs(int(level)) < WIDEST
    )


def level_code(level: Any) -> float:
    """Return the number that stands for any level in a block of rows."""
    return hash_text(str(level)) if is_hashed(level) else float(level)


def hash_text(word: str) -> float:
    """Return the number that stands for a text in a block of rows, in every process.

    It is a 52-bit hash, placed near 1e120 where no category's own number lies. So rows stay plain
    arrays, and no list of levels is needed before they are read.
    """
    digest = hashlib.blake2b(word.encode(errors="surrogatepass"), digest_size=8).digest()
    return (2**52 + (int.from_bytes(digest) >> 12)) * 2.0**348


@dataclass(frozen=True)
class Schema:
    names: tuple[str | int, ...]  # positions, where the columns have no names
    text: frozenset[int] = frozenset()  # the columns whose values may be keys of text
    sparse: bool = False
    labels: tuple[Any, ...] = ()  # from `as_label`, where they are not all text, as years are not

    def find(self, column: Any) -> int:
        """Return the position of a column that is given by label or position."""
        return self.find_all([column])[0]

    def find_all(self, columns: Sequence[Any]) -> list[int]:
        """Return the positions of columns. Integers are positions unless all of them are labels."""
        known = self.labels or self.names
        lookup = Lookup(self.labels or (name for name in self.names if isinstance(name, str)))
        found = [lookup.find(as_label(column)) for column in columns]
        integers = [i for i, column in enumerate(columns) if isinstance(column, Integral)]
        # An integer is no text's label while it can be a position.
        if not self.labels or not all(found[i] for i in integers):
            for i in integers:
                found[i] = [int(columns[i])] if 0 <= columns[i] < len(known) else found[i]
        for column, positions in zip(columns, found, strict=True):
            if not positions:
                listed = ", ".join(map(repr, known[:30])) + ", ..." * (len(known) > 30)
                raise ArgumentError(f"X has no column {column!r}. Choose among {listed}.")
        return [positions[0] for positions in found]

    def take(self, positions: Sequence[int]) -> "Schema":
        text = frozenset(i for i, position in enumerate(positions) if position in self.text)
        names = tuple(self.names[i] for i in positions)
        labels = tuple(self.labels[i] for i in positions) if self.labels else ()
        return replace(self, names=names, text=text, labels=labels)

    def check(self, family: str, takes_sparse: bool) -> None:
        """Raise unless a family of numbers can take these columns."""
        if self.text:
            column = (self.labels or self.names)[min(self.text)]
            raise TextError(
                f"Column {column!r} holds text, but {family} needs numbers. "
                "Convert it to numbers, drop it, or give it the Categorical family in a Product."
            )
        if self.sparse and not takes_sparse:
            raise TextError(f"X is sparse, but {family} needs dense data. Use X.toarray().")
