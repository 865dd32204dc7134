"""The reductions that complete a design before a fit: its levels, and the moments of its terms."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from daskem.core.columns.design import MAX_TERMS, Design
from daskem.core.columns.levels import level_of_code
from daskem.core.roles import MAX_MAGNITUDE
from daskem.core.rows import Rows
from daskem.core.statistics.moments import Moments
from daskem.core.tree import tree_sum
from daskem.kernels.arrays import Array, tiles
from daskem.passes.missing import is_counted

_MAX_KEPT = MAX_TERMS + 2  # values of a column, which is enough to know that they are too many
_N_SAMPLED = 101  # distinct values of a column, which is enough for a rough spread


@dataclass(frozen=True)
class FoundValues:
    """Some distinct values of a column, each under the number that stands for it in rows."""

    by_code: Mapping[float, Any]

    def __add__(self, other: Self) -> "FoundValues":
        merged = {**self.by_code, **other.by_code}
        return FoundValues({code: merged[code] for code in sorted(merged)[:_MAX_KEPT]})


@dataclass(frozen=True)
class FindValues:
    """The reduction that gives the `FoundValues` of one column of a role."""

    label: ClassVar[str] = "levels"
    role: str
    column: int
    missing: str

    def __call__(self, rows: Rows) -> FoundValues:
        """Return the distinct values in those of these rows that count."""
        codes = np.unique(_usable_columns(rows, self.role, self.missing)[:, self.column])
        return FoundValues({x: level_of_code(x, rows.texts) for x in codes[:_MAX_KEPT].tolist()})


@dataclass(frozen=True)
class MeasureTerms:
    """The reduction that gives the moments of a design's terms, without the rows' weights."""

    label: ClassVar[str] = "survey"
    role: str
    design: Design
    missing: str

    def __call__(self, rows: Rows) -> Moments | None:
        """Return the moments over those of these rows that count, or None if none does."""
        columns = _usable_columns(rows, self.role, self.missing)
        if not len(columns):
            return None
        matrices = (self.design.matrix(columns[t]) for t in tiles(columns, len(self.design.terms)))
        total: Moments = tree_sum(
            Moments.of(matrix, np.ones((len(matrix), 1)), diagonal=False) for matrix in matrices
        )
        return total


@dataclass(frozen=True)
class ValueSample:
    """Each column's distinct values with the smallest hashes, which no order of the rows alters."""

    columns: tuple[Array, ...]

    @classmethod
    def of(cls, columns: Iterable[Array]) -> Self:
        """Return the sample of these columns."""
        distinct = map(np.unique, columns)
        return cls(tuple(x[_hashes(x).argsort()[:_N_SAMPLED]] for x in distinct))

    def __add__(self, other: Self) -> Self:
        return self.of(map(np.append, self.columns, other.columns))


@dataclass(frozen=True)
class SampleValues:
    """The reduction that gives the `ValueSample` of a role's columns."""

    label: ClassVar[str] = "survey"
    role: str
    missing: str

    def __call__(self, rows: Rows) -> ValueSample:
        """Return the sample of those of these rows that count."""
        return ValueSample.of(_usable_columns(rows, self.role, self.missing).T)


@dataclass(frozen=True)
class CountValues:
    """The reduction that counts the values that are not missing in each column of a role, (p,)."""

    label: ClassVar[str] = "count"
    role: str

    def __call__(self, rows: Rows) -> Array:
        """Return the counts of these rows, whether or not they count in a fit."""
        return np.count_nonzero(~np.isnan(rows.roles[self.role]), axis=0)


def _hashes(values: Array) -> Array:
    """Return an integer for each number, by Fibonacci hashing, in an order unlike their own."""
    bits = (values.astype(np.float64) + 0.0).view(np.uint64)  # which makes −0 a 0
    return (bits ^ (bits >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)


def _usable_columns(rows: Rows, role: str, missing: str) -> Array:
    """Return a role's columns in the rows that count. The fit's own survey refuses huge values."""
    columns = rows.roles[role]
    return columns[is_counted(rows, missing) & (np.abs(columns) <= MAX_MAGNITUDE).all(axis=1)]
