"""The statistics of a mean and a covariance."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from daskem.core.matrices import diagonals, is_definite
from daskem.core.statistics import Statistics, Sums, average
from daskem.kernels import RawMoments, backend
from daskem.kernels.arrays import Array, has_missing, to_device_of
from daskem.kernels.threads import in_turn

_MOST_BETWEEN = 1e4  # times the variance within components, for it to be found by subtraction


@dataclass(frozen=True)
class Moments(Statistics):
    """Σφ, the mean, and the scatter about that mean: Σφx and Σφxxᵀ without their cancellation."""

    mean: Array  # (K, d)
    scatter: Array  # (K, d, d), or its diagonals (K, d)

    @staticmethod
    def grouped(values: Array) -> Array:
        """Turn a value for each component into one for each scatter."""
        return values

    @staticmethod
    def _outer(vectors: Array) -> Array:
        return np.einsum("...i,...j->...ij", vectors, vectors)

    @classmethod
    def _square(cls, vectors: Array, weights: Array, like: Array) -> Array:
        """w·v·vᵀ for each scatter, or its diagonal if `like` is, and exactly symmetric."""
        scaled = vectors * np.sqrt(np.abs(weights))[..., None]
        return np.square(scaled, out=scaled) if like.ndim == 2 else cls._outer(scaled)

    @classmethod
    def of(cls, rows: Array, resp: Array, diagonal: bool) -> Self:
        """Find the means, then sum about them."""
        sums = Sums.of(rows, resp.astype(np.float64, copy=False))
        centres = average(sums.total, sums.count)
        found = Moments.from_raw(backend(rows).moments(centres, rows, resp, diagonal))
        # Equal values have less spread than their mean's rounding, which at 1e37 is no trifle.
        if ((found.mean - centres) ** 2 > 1e6 * np.abs(found.variances)).any():
            found = Moments.from_raw(backend(rows).moments(found.mean, rows, resp, diagonal))
        return cls.like(found)

    @classmethod
    def like(cls, other: "Moments") -> Self:
        return cls(other.count, other.mean, cls.grouped(other.scatter))

    @classmethod
    def from_raw(cls, raw: RawMoments) -> Self:
        with in_turn(raw.second):
            shift = average(raw.first, raw.count)
            scatter = cls._square(shift, raw.count, raw.second)
            np.subtract(cls.grouped(raw.second), scatter, out=scatter)
            return cls(raw.count, np.add(raw.centres, shift, out=shift), scatter)

    @property
    def variances(self) -> Array:
        """Each column's variance in each scatter, (K, d)."""
        return average(diagonals(self.scatter), self.grouped(self.count))

    def scatter_about(self, centres: Array) -> Array:
        """Σφ(x − c)(x − c)ᵀ."""
        if centres is self.mean:
            return self.scatter
        return self.scatter + self._square(self.mean - centres, self.count, self.scatter)

    def __add__(self, other: Self) -> Self:
        # Chan, Golub and LeVeque's pairwise update.
        with in_turn(self.scatter):
            count = self.count + other.count
            share = average(other.count, count)
            base = np.where(self.count[:, None] > 0, self.mean, other.mean)
            gap = other.mean - base
            scatter = self._square(gap, self.count * share, self.scatter)
            scatter += self.scatter
            scatter += other.scatter
            base += np.multiply(gap, share[:, None], out=gap)
            return type(self)(count, base, scatter)

    def __rmul__(self, weight: float) -> Self:
        return type(self)(weight * self.count, self.mean, weight * self.scatter)

    def _units(self) -> tuple[float, Array, Array]:
        """Return the count, and the units of a mean and of a square."""
        # A column that is all but constant in one component must not outweigh the others.
        variances, total = self.variances, self.count.sum()
        variances = variances + 1e-6 / total * (self.grouped(self.count) @ variances)
        deviations = np.sqrt(np.where(variances > 0, variances, 1.0))
        squares = deviations**2 if self.scatter.ndim == 2 else Moments._outer(deviations)
        return total, deviations, squares

    def to_vectors(self, others: Sequence[Self]) -> Array:
        total, deviations, squares = self._units()
        shares = np.array([other.count for other in others]) / total
        gaps = (np.array([other.mean for other in others]) - self.mean) / deviations
        second, per_unit = self._square(gaps, shares, squares), 1 / total / squares
        for own, other in zip(second, others, strict=True):
            own += self.grouped(other.scatter) * per_unit
        parts = shares, shares[..., None] * gaps, second
        return np.concatenate([part.reshape(len(others), -1) for part in parts], axis=1)

    def from_vector(self, vector: Array) -> Self | None:
        (total, deviations, squares), (k, d) = self._units(), self.mean.shape
        shares, first, second = vector[:k], vector[k : k + k * d], vector[k + k * d :]
        if not shares.min() >= 0:
            return None
        unit = self.from_raw(
            RawMoments(np.zeros(1), shares, first.reshape(k, d), second.reshape(squares.shape))
        )
        # Singular scatter is valid, and its zero eigenvalues come out with either sign.
        if not is_definite(average(unit.scatter, self.grouped(shares)), -1e-6):
            return None
        mean = self.mean + unit.mean * deviations
        return type(self)(total * shares, mean, unit.scatter * squares * total)


@dataclass(frozen=True)
class Pooled(Moments):
    """Moments with only the sum of the scatters, (1, d, d): all that a tied covariance needs."""

    @staticmethod
    def grouped(values: Array) -> Array:
        return values if len(values) == 1 else values.sum(axis=0, keepdims=True)

    @staticmethod
    def _outer(vectors: Array) -> Array:
        return (vectors.mT @ vectors)[..., None, :, :]

    @classmethod
    def of(cls, rows: Array, resp: Array, diagonal: bool) -> Self:
        """Take the scatter of all rows, less that of the means, unless too many digits cancel."""
        whole = Moments.of(rows, resp.sum(axis=1, keepdims=True, dtype=np.float64), diagonal)
        sums = Sums.of(rows - to_device_of(rows, whole.mean), resp.astype(np.float64, copy=False))
        found = cls.from_raw(RawMoments(whole.mean, sums.count, sums.total, whole.scatter))
        exact = (whole.variances <= _MOST_BETWEEN * found.variances).all()
        return found if exact else super().of(rows, resp, diagonal)

    def take(self, components: Array) -> Self:
        """Each component takes its count's share of the scatter."""
        share = self.count[components].sum() / (self.count.sum() or 1.0)
        return type(self)(self.count[components], self.mean[components], share * self.scatter)

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        return cls.like(super().concat(parts))


def column_moments(values: Array, resp: Array) -> Moments:
    """Return the moments of each of m columns' observed values, as m·K components of one column."""
    if not has_missing(values):
        found = Moments.of(values, resp, diagonal=True)
        count = np.tile(found.count, values.shape[1])
        return Moments(count, found.mean.T.reshape(-1, 1), found.scatter.T.reshape(-1, 1))
    seen = ~np.isnan(values)
    pairs = zip(values.T, seen.T, strict=True)
    return Moments.concat([Moments.of(v[own, None], resp[own], True) for v, own in pairs])
