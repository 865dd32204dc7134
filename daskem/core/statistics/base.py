"""The algebra of sufficient statistics: immutable values that add, scale and regroup."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from daskem.core.tree import add_optional
from daskem.errors import ArgumentError
from daskem.kernels.arrays import Array, column_sums, product, to_host


def per_component(values: Array, like: Array) -> Array:
    """Reshape `values`, (K,), so that they broadcast against `like`, (K, ...)."""
    return values.reshape(-1, *[1] * (like.ndim - 1))


def growth(new: Array, old: Array, share: float) -> Array:
    """Return the factor by which positive values go on changing, for a share of their last step.

    It is 1 where either is not positive. A step counts as a halving or a doubling at the most.
    """
    ratios = np.divide(new, old, out=np.ones(new.shape), where=(new > 0) & (old > 0))
    return ratios.clip(0.5, 2) ** share


def average(total: Array, count: Array) -> Array:
    """Divide `total`, (K, ...), by `count`, (K,), with 0 for a component that holds nothing."""
    return total / per_component(np.where(count > 0, count, np.inf), total)


@dataclass(frozen=True)
class Statistics(ABC):
    """Sufficient statistics of some rows for K components. Every field is float64, (K, ...)."""

    count: Array  # Σφ, (K,)

    __array_ufunc__ = None  # so that `np.float64(w) * stats` reaches `__rmul__`

    @abstractmethod
    def __add__(self, other: Self) -> Self:
        """Return the statistics of both sets of rows. A zero count is the identity."""

    @abstractmethod
    def __rmul__(self, weight: float) -> Self:
        """Return the statistics of the same rows with their weights multiplied."""

    @abstractmethod
    def to_vectors(self, others: Sequence[Self]) -> Array:
        """Flatten each of `others` to one row of coordinates, in which they can be extrapolated.

        The coordinates are linear in the rows. Their origin and their units come from `self`.
        """

    @abstractmethod
    def from_vector(self, vector: Array) -> Self | None:
        """Return the statistics that have these coordinates, or None if no rows could give them."""

    def advanced(self, last: Self, share: float) -> Self:
        """Return valid statistics that go on by a share of the step from the `last` to these."""
        own, earlier = self.to_vectors([self, last])
        return self.from_vector(own + share * (own - earlier)) or self

    def take(self, components: Array) -> Self:
        """Return the statistics of some components, which are given by positions or by a mask."""
        return type(self)(*(getattr(self, field.name)[components] for field in fields(self)))

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        """Return statistics whose components are those of all the parts, one after the other."""
        names = [field.name for field in fields(cls)]
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))


@dataclass(frozen=True)
class Sums(Statistics):
    """Weighted sums over the rows, for each of K components.

    Here φ is a row's responsibility for a component, times the row's weight, and Σ sums over the
    rows. So `count`, of shape (K,), is Σφ: the number of rows that each component explains.
    `total`, of shape (K, m), is Σφ·T, where T holds the m values that a family computes from a row.
    """

    total: Array

    @classmethod
    def of(cls, values: Array, resp: Array) -> Self:
        """Sum each row's `values` of T, (n, m), under the responsibilities, (n, K)."""
        return cls(column_sums(resp), to_host(product(resp.T, values)))

    def __add__(self, other: Self) -> Self:
        return type(self)(self.count + other.count, self.total + other.total)

    def __rmul__(self, weight: float) -> Self:
        return type(self)(weight * self.count, weight * self.total)

    def to_vectors(self, others: Sequence[Self]) -> Array:
        """Flatten each of `others` to one row of counts and totals, in the units of these sums."""
        stacked = self.concat(others)
        table = np.column_stack([stacked.count, stacked.total]) / self._units()
        return table.reshape(len(others), -1)

    def from_vector(self, vector: Array) -> Self | None:
        """Return the sums that a row of `to_vectors` holds, or None if a count is negative."""
        table = vector.reshape(len(self.count), -1) * self._units()
        count, total = table[:, 0], table[:, 1:]
        return type(self)(count, total) if (count >= 0).all() else None

    def _units(self) -> Array:
        """Return the size of the count and of each total over all components, (1 + m,)."""
        units = np.append(self.count.sum(), np.abs(self.total).sum(axis=0))
        return np.where(units > 0, units, 1.0)


@dataclass(frozen=True)
class Joined(Statistics):
    """Several `Statistics` of the same rows, side by side. The count is that of the first."""

    parts: tuple[Statistics, ...]

    @classmethod
    def of(cls, parts: Sequence[Statistics]) -> Self:
        """Put statistics side by side."""
        return cls(parts[0].count, tuple(parts))

    def __add__(self, other: Self) -> Self:
        return self.of([a + b for a, b in zip(self.parts, other.parts, strict=True)])

    def __rmul__(self, weight: float) -> Self:
        return self.of([weight * part for part in self.parts])

    def to_vectors(self, others: Sequence[Self]) -> Array:
        """Flatten each of `others` to one row, with the parts' coordinates side by side."""
        blocks = [
            part.to_vectors([other.parts[i] for other in others])
            for i, part in enumerate(self.parts)
        ]
        return np.hstack(blocks)

    def from_vector(self, vector: Array) -> Self | None:
        """Return the statistics that a row of `to_vectors` holds, or None if a part is invalid."""
        ends = np.cumsum([part.to_vectors([part]).size for part in self.parts])
        parts = []
        for part, piece in zip(self.parts, np.split(vector, ends[:-1]), strict=True):
            if (restored := part.from_vector(piece)) is None:
                return None
            parts.append(restored)
        return self.of(parts)

    def take(self, components: Array) -> Self:
        """Return the statistics of some components, taken from each part."""
        return self.of([part.take(components) for part in self.parts])

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        """Return statistics whose components are those of all the `parts`, one after the other."""
        by_position = zip(*(joined.parts for joined in parts), strict=True)
        return cls.of([type(group[0]).concat(group) for group in by_position])


@dataclass(frozen=True)
class JoinedTotals:
    """Totals side by side that only add, because some are not `Statistics`, or may be None."""

    parts: tuple[Any, ...]

    def __add__(self, other: Self) -> Self:
        pairs = zip(self.parts, other.parts, strict=True)
        return type(self)(tuple(add_optional(a, b) for a, b in pairs))


def join(*parts: Any) -> Joined | JoinedTotals:
    """Put statistics side by side: as `Joined` if all are `Statistics`, else as `JoinedTotals`."""
    if all(isinstance(part, Statistics) for part in parts):
        return Joined.of(parts)
    return JoinedTotals(tuple(map(check_addable, parts)))


def check_addable(stats: Any) -> Any:
    """Return a family's statistics, or raise if `+` would do anything but add them."""
    if isinstance(stats, tuple | list | dict):
        raise ArgumentError(
            f"statistics returned a {type(stats).__name__}, whose + does not add. Return one "
            "array, as with np.column_stack, or a dataclass that defines __add__."
        )
    return stats
