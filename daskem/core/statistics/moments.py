"""The sufficient statistics of a mean and a covariance."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from daskem.core.matrices import diagonals, is_definite
from daskem.core.statistics.base import Statistics, Sums, average, growth, per_component
from daskem.kernels import RawMoments, backend, merge_diagonal_moments
from daskem.kernels.arrays import Array, has_missing, to_device_of
from daskem.kernels.components import fill_in_batches, map_matrices
from daskem.kernels.threads import small_array_lock

# Pooled scatter is found by subtraction only if the total variance is at most this many times it.
_MAX_CANCELLATION = 1e4
_MIN_COMPILED_CELLS = 1 << 15  # of diagonal moments, from which a kernel adds them
_MAX_NARROWING = 0.75  # the share of its variance that momentum may take from any direction
_ROUNDING = 1e-6  # of a correlation; the zero eigenvalues of singular scatter have either sign


@dataclass(frozen=True)
class Moments(Statistics):
    """The weighted count, mean and scatter of the rows, for each of K components.

    Here φ is a row's responsibility for a component, times the row's weight, and Σ sums over the
    rows x. So `count`, of shape (K,), is Σφ: the number of rows that each component explains.
    `mean`, of shape (K, d), is Σφx / Σφ. `scatter` is Σφ(x − mean)(x − mean)ᵀ, of shape (K, d, d),
    or only its diagonals, of shape (K, d). Unlike the raw sum Σφxxᵀ, the scatter keeps its
    precision when the mean is far from zero.
    """

    mean: Array
    scatter: Array

    @classmethod
    def of(cls, rows: Array, resp: Array, diagonal: bool) -> Self:
        """Return the moments of complete rows, (n, d), under the responsibilities, (n, K)."""
        sums = Sums.of(rows, resp.astype(np.float64, copy=False))
        centres = average(sums.total, sums.count)
        moments = Moments.from_raw(backend(rows).moments(centres, rows, resp, diagonal))
        # Equal values have less spread than their mean's rounding, which at 1e37 is no trifle.
        if ((moments.mean - centres) ** 2 > 1e6 * np.abs(moments.variances)).any():
            moments = Moments.from_raw(backend(rows).moments(moments.mean, rows, resp, diagonal))
        return cls.from_moments(moments)

    @classmethod
    def from_raw(cls, raw: RawMoments) -> Self:
        """Convert a kernel's sums about nearby centres to moments about the means."""
        if raw.is_central:
            return cls(raw.count, raw.centres, cls.sum_by_scatter(raw.second))
        with small_array_lock(raw.second):
            shift = average(raw.first, raw.count)
            scatter = cls._weighted_squares(shift, raw.count, raw.second)
            np.subtract(cls.sum_by_scatter(raw.second), scatter, out=scatter)
            return cls(raw.count, np.add(raw.centres, shift, out=shift), scatter)

    @staticmethod
    def sum_by_scatter(values: Array) -> Array:
        """Add up values, (K, ...), over the components that share a scatter. Here none do."""
        return values

    @property
    def variances(self) -> Array:
        """Each column's variance in each scatter, (K, d)."""
        return average(diagonals(self.scatter), self.sum_by_scatter(self.count))

    def scatter_about(self, centres: Array) -> Array:
        """Return Σφ(x − c)(x − c)ᵀ for each component's centre c, in the layout of `scatter`."""
        if centres is self.mean:
            return self.scatter

        def shifted(scatter: Array, shifts: Array, count: Array) -> Array:
            """Return some components' scatter about points that lie this far from their means."""
            return scatter + self._weighted_squares(shifts, count, scatter)

        return map_matrices(shifted, self.scatter, self.mean - centres, self.count)

    def __add__(self, other: Self) -> Self:
        # Chan, Golub and LeVeque's pairwise update.
        if self.mean.size >= _MIN_COMPILED_CELLS and self.scatter.shape == self.mean.shape:
            count = self.count + other.count
            theirs = average(other.count, count), other.mean, other.scatter
            ours = self.count, self.mean, self.scatter
            return type(self)(count, *merge_diagonal_moments(ours, theirs))
        with small_array_lock(self.scatter):
            count = self.count + other.count
            share = average(other.count, count)
            mean = np.where(self.count[:, None] > 0, self.mean, other.mean)
            shift = other.mean - mean
            scatter = self._weighted_squares(shift, self.count * share, self.scatter)
            scatter += self.scatter
            scatter += other.scatter
            mean += np.multiply(shift, share[:, None], out=shift)
            return type(self)(count, mean, scatter)

    def __rmul__(self, weight: float) -> Self:
        return type(self)(weight * self.count, self.mean, weight * self.scatter)

    def to_vectors(self, others: Sequence[Self]) -> Array:
        """Flatten each of `others` to one row of scaled raw moments about these means."""
        total, deviations, squares = self._units()
        per_unit = 1 / total / squares

        def flatten(batch: slice) -> Array:
            """Return the rows of some of the others."""
            some = others[batch]
            shares = np.array([other.count for other in some]) / total
            shifts = (np.array([other.mean for other in some]) - self.mean) / deviations
            seconds = self._weighted_squares(shifts, shares, squares)
            for second, other in zip(seconds, some, strict=True):
                second += self.sum_by_scatter(other.scatter) * per_unit
            blocks = shares, shares[..., None] * shifts, seconds
            return np.concatenate([block.reshape(len(some), -1) for block in blocks], axis=1)

        n_coordinates = self.count.size + self.mean.size + squares.size
        return fill_in_batches(np.empty((len(others), n_coordinates)), flatten)

    def from_vector(self, vector: Array) -> Self | None:
        """Return the moments that a row of `to_vectors` holds, or None if they are invalid."""
        total, deviations, squares = self._units()
        k, d = self.mean.shape
        shares, first, second = vector[:k], vector[k : k + k * d], vector[k + k * d :]
        if not shares.min() >= 0:
            return None
        scaled = self.from_raw(
            RawMoments(np.zeros(1), shares, first.reshape(k, d), second.reshape(squares.shape))
        )
        if not is_definite(average(scaled.scatter, self.sum_by_scatter(shares)), margin=-_ROUNDING):
            return None
        mean = self.mean + scaled.mean * deviations
        return type(self)(total * shares, mean, scaled.scatter * squares * total)

    def advanced(self, last: Self, share: float) -> Self:
        """Return moments that go on by a share of the step from the `last` to these.

        Counts and variances change by factors, and so stay positive. A full covariance goes on in a
        line, which keeps its null space, but only if it would not narrow too much in any direction.
        """
        now, before = (average(m.scatter, m.sum_by_scatter(m.count)) for m in (self, last))
        shares = np.where(self.count * last.count > 0, share, 0.0)
        if now.ndim == 2:
            covariances = now * growth(now, before, share)
        else:
            change = share * (now - before)
            _, _, squares = self._units()
            lowest = np.linalg.eigvalsh((_MAX_NARROWING * now + change) / squares)[:, 0]
            is_safe = lowest > -_ROUNDING
            covariances = now + per_component(is_safe, change) * change
            shares *= is_safe
        # A component that has collapsed must stay on its rows.
        limits = np.sqrt(np.abs(self.variances))
        steps = (shares[:, None] * (self.mean - last.mean)).clip(-limits, limits)
        count = self.count * growth(self.count, last.count, share)
        scatter = per_component(self.sum_by_scatter(count), covariances) * covariances
        return type(self)(count, self.mean + steps, scatter)

    def _units(self) -> tuple[float, Array, Array]:
        """Return the total count, and the units of the means and of the scatters."""
        total = self.count.sum()
        variances = self.variances
        # A column that is all but constant in one component must not outweigh the others.
        variances = variances + 1e-6 / total * (self.sum_by_scatter(self.count) @ variances)
        deviations = np.sqrt(np.where(variances > 0, variances, 1.0))
        squares = deviations**2 if self.scatter.ndim == 2 else Moments._outer_products(deviations)
        return total, deviations, squares

    @classmethod
    def from_moments(cls, moments: "Moments") -> Self:
        """Convert moments with a scatter for each component to this class's grouping."""
        return cls(moments.count, moments.mean, cls.sum_by_scatter(moments.scatter))

    @staticmethod
    def _outer_products(vectors: Array) -> Array:
        """Return v·vᵀ for each component's vector, added up over those that share a scatter."""
        return np.einsum("...i,...j->...ij", vectors, vectors)

    @classmethod
    def _weighted_squares(cls, vectors: Array, weights: Array, like: Array) -> Array:
        """Return w·v·vᵀ, exactly symmetric, or only its diagonal if the scatter `like` is one."""
        scaled = vectors * np.sqrt(np.abs(weights))[..., None]
        return np.square(scaled, out=scaled) if like.ndim == 2 else cls._outer_products(scaled)


@dataclass(frozen=True)
class Pooled(Moments):
    """Moments with only the sum of the scatters, (1, d, d): all that a tied covariance needs."""

    @classmethod
    def of(cls, rows: Array, resp: Array, diagonal: bool) -> Self:
        """Take the scatter of all rows, less that of the means, unless too many digits cancel."""
        overall = Moments.of(rows, resp.sum(axis=1, keepdims=True, dtype=np.float64), diagonal)
        centred = rows - to_device_of(rows, overall.mean)
        sums = Sums.of(centred, resp.astype(np.float64, copy=False))
        pooled = cls.from_raw(RawMoments(overall.mean, sums.count, sums.total, overall.scatter))
        is_precise = (overall.variances <= _MAX_CANCELLATION * pooled.variances).all()
        return pooled if is_precise else super().of(rows, resp, diagonal)

    @staticmethod
    def sum_by_scatter(values: Array) -> Array:
        """Add up values, (K, ...), over all components, since they share one scatter."""
        return values if len(values) == 1 else values.sum(axis=0, keepdims=True)

    def take(self, components: Array) -> Self:
        """Return the moments of some components, with their count's share of the scatter."""
        share = self.count[components].sum() / (self.count.sum() or 1.0)
        return type(self)(self.count[components], self.mean[components], share * self.scatter)

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        """Return the moments of all the parts' components, with their scatters added up."""
        return cls.from_moments(super().concat(parts))

    @staticmethod
    def _outer_products(vectors: Array) -> Array:
        """Return the sum over all components of v·vᵀ, (..., 1, d, d)."""
        return (vectors.mT @ vectors)[..., None, :, :]


def column_moments(values: Array, resp: Array) -> Moments:
    """Return the moments of each of m columns' observed values, as m·K components of one column."""
    if not has_missing(values):
        moments = Moments.of(values, resp, diagonal=True)
        count = np.tile(moments.count, values.shape[1])
        return Moments(count, moments.mean.T.reshape(-1, 1), moments.scatter.T.reshape(-1, 1))
    per_column = [
        Moments.of(column[observed, None], resp[observed], diagonal=True)
        for column, observed in zip(values.T, ~np.isnan(values.T), strict=True)
    ]
    return Moments.concat(per_column)
