"""The algebra of sufficient statistics: immutable values that add, scale and regroup."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from daskem.errors import ArgumentError
from daskem.kernels import RawMoments, backend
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
class Moments(Statistics):
    """Σφ, the mean, and the scatter about that mean: Σφx and Σφxxᵀ without their cancellation."""

    mean: Array  # (K, d)
    scatter: Array  # (K, d, d), or its diagonals (K, d)

    @classmethod
    def of(cls, rows: Array, resp: Array, diagonal: bool) -> Self:
        """Find the means, then sum about them."""
        sums = Sums.of(rows, resp.astype(np.float64, copy=False))
        centres = average(sums.total, sums.count)
        found = cls.from_raw(backend(rows).moments(centres, rows, resp, diagonal))
        # Equal values have less spread than their mean's rounding, which at 1e37 is no trifle.
        if ((found.mean - centres) ** 2 > 1e6 * np.abs(found.variances)).any():
            return cls.from_raw(backend(rows).moments(found.mean, rows, resp, diagonal))
        return found

    @classmethod
    def from_raw(cls, raw: RawMoments) -> Self:
        shift = average(raw.first, raw.count)
        return cls(
            raw.count, raw.centres + shift, raw.second - _square(shift, raw.count, raw.second)
        )

    @property
    def variances(self) -> Array:
        """Each column's variance in each component, (K, d)."""
        return average(diagonals(self.scatter), self.count)

    def scatter_about(self, centres: Array) -> Array:
        """Σφ(x − c)(x − c)ᵀ."""
        return self.scatter + _square(self.mean - centres, self.count, self.scatter)

    def __add__(self, other: Self) -> Self:
        # Chan, Golub and LeVeque's pairwise update.
        count = self.count + other.count
        share = average(other.count, count)
        base = np.where(self.count[:, None] > 0, self.mean, other.mean)
        gap = other.mean - base
        between = _square(gap, self.count * share, self.scatter)
        return type(self)(
            count, base + gap * share[:, None], between + self.scatter + other.scatter
        )

    def __rmul__(self, weight: float) -> Self:
        return type(self)(weight * self.count, self.mean, weight * self.scatter)

    def _units(self) -> tuple[Array, Array]:
        # A column that is all but constant in one component must not outweigh the others.
        variances = self.variances
        variances = variances + 1e-6 / self.count.sum() * (self.count @ variances)
        deviations = np.sqrt(np.where(variances > 0, variances, 1.0))
        return deviations, _square(deviations, np.ones(len(deviations)), self.scatter)

    def to_vectors(self, others: Sequence[Self]) -> Array:
        (deviations, squares), joined = self._units(), self.concat(others)
        centres, size = np.tile(self.mean, (len(others), 1)), (len(others), len(self.count), -1)
        first = (joined.count[:, None] * (joined.mean - centres)).reshape(size) / deviations
        second = joined.scatter_about(centres).reshape(size) / squares.reshape(size[1:])
        table = np.concatenate([joined.count.reshape(size), first, second], axis=2)
        return table.reshape(len(others), -1) / self.count.sum()

    def from_vector(self, vector: Array) -> Self | None:
        deviations, squares = self._units()
        table = vector.reshape(len(self.count), -1) * self.count.sum()
        d = deviations.shape[1]
        count, first, second = table[:, 0], table[:, 1 : 1 + d], table[:, 1 + d :]
        second = second.reshape(squares.shape) * squares
        result = self.from_raw(RawMoments(self.mean, count, first * deviations, second))
        # Singular scatter is valid, and its zero eigenvalues come out with either sign.
        lowest = eigenvalues(average(result.scatter / squares, result.count)).min()
        return result if (count >= 0).all() and lowest > -1e-6 else None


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


def addable(stats: Any) -> Any:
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
        else Several(tuple(map(addable, parts)))
    )


def diagonals(matrices: Array) -> Array:
    """The diagonals of (K, d, d); (K, d) stands for diagonal matrices."""
    return matrices if matrices.ndim == 2 else np.diagonal(matrices, axis1=1, axis2=2)


def eigenvalues(matrices: Array) -> Array:
    """The eigenvalues of symmetric (K, d, d); (K, d) stands for diagonal matrices."""
    return matrices if matrices.ndim == 2 else np.linalg.eigvalsh(matrices)


def _square(vectors: Array, weights: Array, like: Array) -> Array:
    """w·v·vᵀ for each component, or its diagonal, shaped as `like` and exactly symmetric."""
    scaled = vectors * np.sqrt(np.abs(weights))[:, None]
    return scaled * scaled if like.ndim == 2 else scaled[:, :, None] * scaled[:, None, :]
