"""What a family learns of the columns before any row is read, and how it refuses values."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from daskem.errors import ArgumentError, DataError
from daskem.kernels.arrays import Array

#: In one categorical column.
MOST_LEVELS = 100_000


class TextError(DataError, TypeError):
    """NumPy raises either kind for values that are not numbers, and callers expect either."""


def as_level(value: Any) -> Any:
    """Return a category as a number or as text, such as that of an interval or a date."""
    return value if isinstance(value, Real | np.bool_) else str(value)


def key_of(word: str) -> float:
    """Return the number that stands for a text in a block of rows, in every process.

    It is a 52-bit hash, placed near 1e120 where no category's own number lies. So rows stay plain
    arrays, and no list of levels is needed before they are read.
    """
    digest = hashlib.blake2b(word.encode(errors="surrogatepass"), digest_size=8).digest()
    return (2**52 + (int.from_bytes(digest) >> 12)) * 2.0**348


@dataclass(frozen=True)
class Header:
    names: tuple[str | int, ...]  # positions, where the columns have no names
    text: frozenset[int] = frozenset()  # the columns whose values may be keys of text
    sparse: bool = False

    def find(self, column: str | int) -> int:
        """Return the position of a column that is given by name or position."""
        if isinstance(column, Integral) and 0 <= int(column) < len(self.names):
            return int(column)
        if isinstance(column, str) and column in self.names:
            return self.names.index(column)
        listed = ", ".join(map(repr, self.names[:30])) + ", ..." * (len(self.names) > 30)
        raise ArgumentError(f"X has no column {column!r}. Choose among {listed}.")

    def take(self, positions: Sequence[int]) -> "Header":
        text = frozenset(i for i, position in enumerate(positions) if position in self.text)
        return replace(self, names=tuple(self.names[i] for i in positions), text=text)

    def check(self, family: str, takes_sparse: bool) -> None:
        """Raise unless a family of numbers can take these columns."""
        if self.text:
            raise TextError(
                f"Column {self.names[min(self.text)]!r} holds text, but {family} needs numbers. "
                "Convert it to numbers, drop it, or give it the Categorical family in a Product."
            )
        if self.sparse and not takes_sparse:
            raise TextError(f"X is sparse, but {family} needs dense data. Use X.toarray().")


@dataclass(frozen=True)
class Refusal:
    bad: Array  # marks values, (n, d), or whole rows, (n,)
    demand: str
    remedy: str
    columns: Sequence[int] | None = None  # the positions of those d columns, unless they are all
