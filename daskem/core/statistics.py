"""The algebra of sufficient statistics: immutable values that add, scale and regroup."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from daskem.errors import ArgumentError
from daskem.kernels.arrays import Array, column_sums, product, to_host


def per_component(values: Array, like: Array) -> Array:
    """Reshape (K,) so that it broadcasts against (K, ...)."""
    return values.reshape(-1, *[1] * (like.ndim - 1))


def average(total: Array, count: Array) -> Array:
    """Divide (K, ...) by (K,), with 0 for a component that holds nothing."""
    return total / per_component(np.where(count > 0, count, np.inf), total)


@dataclass(frozen=True)
class Statistics(ABC):
    """What K components hold of some rows. Every field is float64, with K as its first axis."""

    count: Array  # (K,)

    __array_ufunc__ = None  # so that `np.float64(w) * stats` reaches `__rmul__`

    @abstractmethod
    def __add__(self, other: Self) -> Self:
        """The statistics of both sets of rows. A zero count is the identity."""

    @abstractmethod
    def __rmul__(self, weight: float) -> Self:
        """The statistics of the same rows with their weights multiplied."""

    @abstractmethod
    def to_vectors(self, others: Sequence[Self]) -> Array:
        """Flatten each to unit-free coordinates about `self` that are linear in the rows."""

    @abstractmethod
    def from_vector(self, vector: Array) -> Self | None:
        """Undo `to_vectors` for one. Return None if no set of rows has such statistics."""

    def take(self, components: Array) -> Self:
        return type(self)(*(getattr(self, field.name)[components] for field in fields(self)))

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        names = [field.name for field in fields(cls)]
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))


@dataclass(frozen=True)
class Sums(Statistics):
    """Σφ and Σφ·T(x)."""

    total: Array  # (K, m)

    @classmethod
    def of(cls, values: Array, resp: Array) -> Self:
        return cls(column_sums(resp), to_host(product(resp.T, values)))

    def __add__(self, other: Self) -> Self:
        return type(self)(self.count + other.count, self.total + other.total)

    def __rmul__(self, weight: float) -> Self:
        return type(self)(weight * self.count, weight * self.total)

    def _units(self) -> Array:
        units = np.append(self.count.sum(), np.abs(self.total).sum(axis=0))
        return np.where(units > 0, units, 1.0)

    def to_vectors(self, others: Sequence[Self]) -> Array:
        joined = self.concat(others)
        table = np.column_stack([joined.count, joined.total]) / self._units()
        return table.reshape(len(others), -1)

    def from_vector(self, vector: Array) -> Self | None:
        table = vector.reshape(len(self.count), -1) * self._units()
        return type(self)(table[:, 0], table[:, 1:]) if (table[:, 0] >= 0).all() else None


@dataclass(frozen=True)
class Several:
    """Results of any kind side by side, which only add. None stands for no rows."""

    parts: tuple[Any, ...]

    def __add__(self, other: Self) -> Self:
        pairs = zip(self.parts, other.parts, strict=True)
        return type(self)(tuple(b if a is None else a if b is None else a + b for a, b in pairs))


@dataclass(frozen=True)
class Joined(Statistics):
    """`Statistics` side by side. The count is that of the first."""

    parts: tuple[Statistics, ...]

    @classmethod
    def of(cls, parts: Sequence[Statistics]) -> Self:
        return cls(parts[0].count, tuple(parts))

    def __add__(self, other: Self) -> Self:
        return self.of([a + b for a, b in zip(self.parts, other.parts, strict=True)])

    def __rmul__(self, weight: float) -> Self:
        return self.of([weight * part for part in self.parts])

    def to_vectors(self, others: Sequence[Self]) -> Array:
        alike = zip(self.parts, *(other.parts for other in others), strict=True)
        return np.hstack([own.to_vectors(same) for own, *same in alike])

    def from_vector(self, vector: Array) -> Self | None:
        ends = np.cumsum([part.to_vectors([part]).size for part in self.parts])
        pieces = zip(self.parts, np.split(vector, ends[:-1]), strict=True)
        parts = [found for part, piece in pieces if (found := part.from_vector(piece)) is not None]
        return self.of(parts) if len(parts) == len(self.parts) else None

    def take(self, components: Array) -> Self:
        return self.of([part.take(components) for part in self.parts])

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        alike = zip(*(joined.parts for joined in parts), strict=True)
        return cls.of([type(same[0]).concat(same) for same in alike])


def check_addable(stats: Any) -> Any:
    """Return a family's statistics, unless `+` would do anything but add them."""
    if isinstance(stats, tuple | list | dict):
        raise ArgumentError(
            f"statistics returned a {type(stats).__name__}, whose + does not add. Return one "
            "array, as with np.column_stack, or a dataclass that defines __add__."
        )
    return stats


def join(*parts: Any) -> Joined | Several:
    """Put statistics side by side, with as much of the algebra as all of them have."""
    return (
        Joined.of(parts)
        if all(isinstance(p, Statistics) for p in parts)
        else Several(tuple(map(check_addable, parts)))
    )
