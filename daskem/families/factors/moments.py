"""The sufficient statistics of factor analysers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from daskem.core.statistics.base import Statistics, average, growth, per_component
from daskem.families.factors.components import Components, FactorParams, FactorPosterior
from daskem.kernels.arrays import Array
from daskem.kernels.pairs import FactorSums
from daskem.kernels.threads import cached

_MIN_EIGENVALUE = 1e-15  # of the factors' scatter, as a share of the largest; less is rounding
# A column that is all but constant in one component gets this share of its usual variance as its
# unit, so that it does not outweigh the others in an extrapolation.
_MIN_UNIT = 1e-6
_ROUNDING = 1e-6  # in those units; a variance of zero comes out with either sign


@dataclass(frozen=True)
class FactorMoments(Statistics):
    """The expected moments of the factors z, the residuals r and the values x, side by side.

    Those of z and x alone would do for an M-step. But a noise variance is then a small difference
    of large moments, which does not survive an extrapolation or a blend of several models' steps.
    """

    mean: Array  # of (z, r, x), (K, q + 2d)
    cross: Array  # the scatter of z with (z, r, x), about those means, (K, q, q + 2d)
    scatter: Array  # that of each residual with itself, (K, d)

    @classmethod
    def zeros(cls, params: FactorParams) -> Self:
        """Return the moments of no rows, for one component."""
        _, q, d = params.loadings.shape
        width = q + 2 * d
        return cls(np.zeros(1), np.zeros((1, width)), np.zeros((1, q, width)), np.zeros((1, d)))

    @classmethod
    def of(cls, params: FactorParams, k: int, posterior: FactorPosterior, weights: Array) -> Self:
        """Return the moments of component k alone, from its posterior and positive weights, (n,).

        The posterior's residuals are overwritten.
        """
        loadings = params.loadings[k]
        count = weights.sum()
        shares = weights / count
        factor_mean = np.dot(shares, posterior.factors)
        residual_mean = np.dot(shares, posterior.residuals)
        factors = posterior.factors - factor_mean
        residuals = np.subtract(posterior.residuals, residual_mean, out=posterior.residuals)

        zz, zr, rr = _posterior_covariances(params, k, posterior, shares)
        zz = zz + np.dot(factors.T * shares, factors)
        zr = zr + np.dot(factors.T * shares, residuals)
        rr = rr + np.dot(shares, np.square(residuals, out=residuals))
        value_mean = params.means[k] + (factor_mean @ loadings + residual_mean)
        return cls(
            count=count[None],
            mean=np.concatenate([factor_mean, residual_mean, value_mean])[None],
            cross=count * np.hstack([zz, zr, zz @ loadings + zr])[None],
            scatter=count * rr[None],
        )

    @classmethod
    def of_complete_rows(cls, components: Components, sums: FactorSums) -> Self:
        """Return all K components' moments, from a kernel's sums over rows without NaN."""
        params, count = components.params, sums.count
        centred = np.where(count[:, None] > 0, sums.mean - params.means, 0.0)[:, None]
        factor_mean = centred @ components.regressions
        residual_mean = centred - factor_mean @ params.loadings
        zz, zr, rr = cached(_complete_covariances, components)
        zz = sums.zz + per_component(count, zz) * zz
        zr = sums.zr + per_component(count, zr) * zr
        return cls(
            count=count,
            mean=np.hstack([factor_mean[:, 0], residual_mean[:, 0], sums.mean]),
            cross=np.concatenate([zz, zr, zz @ params.loadings + zr], axis=2),
            scatter=sums.rr + count[:, None] * rr,
        )

    def split(self, array: Array) -> tuple[Array, Array, Array]:
        """Cut an array's last axis into its parts for z, for r and for x."""
        q, d = self.cross.shape[1], self.scatter.shape[1]
        return array[..., :q], array[..., q : q + d], array[..., q + d :]

    def about(self, centres: Array) -> Self:
        """Return the moments with `centres`, (K, q + 2d), in place of their means."""
        cross, scatter = self._products(self.mean - centres, self.count)
        return type(self)(self.count, centres, self.cross + cross, self.scatter + scatter)

    def regress(self) -> tuple[Array, Array]:
        """Regress on the factors, scaled to a covariance of I.

        Return the slopes of x, (K, q, d), and the variances of r that are left, (K, d).
        """
        covariances = average(self.cross, self.count)
        values, vectors = np.linalg.eigh(self.split(covariances)[0])
        values = np.maximum(values, _MIN_EIGENVALUE * np.abs(values[:, -1:]) + 1e-300)
        # Of all inverse roots, the symmetric one turns the factors least from step to step.
        inverse_roots = (vectors / np.sqrt(values)[:, None]) @ vectors.mT
        _, residual_slopes, slopes = self.split(inverse_roots @ covariances)
        explained = np.einsum("kqj,kqj->kj", residual_slopes, residual_slopes)
        return slopes.copy(), average(self.scatter, self.count) - explained

    def __add__(self, other: Self) -> Self:
        # Chan, Golub and LeVeque's pairwise update.
        count = self.count + other.count
        share = average(other.count, count)
        mean = np.where(self.count[:, None] > 0, self.mean, other.mean)
        shift = other.mean - mean
        cross, scatter = self._products(shift, self.count * share)
        cross += self.cross
        cross += other.cross
        scatter += self.scatter + other.scatter
        return type(self)(count, mean + share[:, None] * shift, cross, scatter)

    def __rmul__(self, weight: float) -> Self:
        count, cross, scatter = weight * self.count, weight * self.cross, weight * self.scatter
        return type(self)(count, self.mean, cross, scatter)

    def to_vectors(self, others: Sequence[Self]) -> Array:
        """Flatten each of `others` to one row of scaled raw moments about these means."""
        total, units = self._units()
        vectors = np.empty((len(others), sum(array.size for array in vars(self).values())))
        for vector, other in zip(vectors, others, strict=True):
            shares, first, cross, scatter = self._views(vector)
            raw = other.about(self.mean)
            np.divide(other.count, total, out=shares)
            np.multiply(other.mean - self.mean, shares[:, None] / units, out=first)
            np.divide(raw.cross, total * units[:, None], out=cross)
            np.divide(raw.scatter, total * self.split(units)[1] ** 2, out=scatter)
        return vectors

    def from_vector(self, vector: Array) -> Self | None:
        """Return the moments that a row of `to_vectors` holds, or None if they are invalid."""
        total, units = self._units()
        shares, first, cross, scatter = self._views(vector)
        if not (np.isfinite(vector).all() and shares.min() >= 0):
            return None
        shifts = average(first, shares)
        of_means = self._products(shifts, shares)
        scaled = type(self)(shares, shifts, cross - of_means[0], scatter - of_means[1])
        factor_scatters = self.split(scaled.cross)[0][shares > 0]
        if not (np.linalg.eigvalsh(factor_scatters) > 0).all():
            return None
        if not (scaled.regress()[1] > -_ROUNDING).all():
            return None
        return type(self)(
            count=total * shares,
            mean=self.mean + shifts * units,
            cross=scaled.cross * (total * units[:, None]),
            scatter=scaled.scatter * (total * self.split(units)[1] ** 2),
        )

    def advanced(self, last: Self, share: float) -> Self:
        """Return moments whose regression goes on from this one's by a share of its last step.

        They are those of standard factors that are independent of the residuals.
        """
        q = self.cross.shape[1]
        (slopes, noise), (last_slopes, last_noise) = self.regress(), last.regress()
        shares = np.where(self.count * last.count > 0, share, 0.0)[:, None]
        count = self.count * growth(self.count, last.count, share)
        mean, cross = np.zeros(self.mean.shape), np.zeros(self.cross.shape)
        limits = np.sqrt(
            np.abs(noise) + (slopes**2).sum(axis=1)
        )  # a collapsed one stays on its rows
        steps = self.split(shares * (self.mean - last.mean))[2].clip(-limits, limits)
        self.split(mean)[2][:] = self.split(self.mean)[2] + steps
        self.split(cross)[0][:] = np.eye(q)
        self.split(cross)[2][:] = slopes + shares[:, None] * (slopes - last_slopes)
        cross *= count[:, None, None]
        return type(self)(
            count, mean, cross, count[:, None] * noise * growth(noise, last_noise, share)
        )

    def _products(self, shifts: Array, weights: Array) -> tuple[Array, Array]:
        """Return what one weighted shift of (z, r, x) for each component adds to the scatters."""
        factors, residuals, _ = self.split(shifts)
        weights = per_component(weights, shifts)
        return (weights * factors)[:, :, None] * shifts[:, None], weights * residuals**2

    def _units(self) -> tuple[float, Array]:
        """Return the total count, and a standard deviation of each of (z, r, x), (K, q + 2d)."""
        total = self.count.sum()
        noise = average(self.scatter, self.count)
        slopes = average(self.split(self.cross)[2], self.count)
        factors = self.split(average(self.cross, self.count))[0].diagonal(0, 1, 2)
        signal = np.einsum("kqj,kq->kj", slopes**2, 1 / np.where(factors > 0, factors, 1.0))
        variances = np.hstack([noise, noise + signal])
        variances += _MIN_UNIT * (self.count / total) @ variances
        deviations = np.sqrt(np.where(variances > 0, variances, 1.0))
        return total, np.hstack([np.ones(factors.shape), deviations])

    def _views(self, vector: Array) -> list[Array]:
        """Return the parts of a vector, in the shapes of the four fields."""
        arrays = vars(self).values()
        parts = np.split(vector, np.cumsum([array.size for array in arrays])[:-1])
        return [part.reshape(array.shape) for part, array in zip(parts, arrays, strict=True)]


def _covariances_if_observed(zz: Array, loadings: Array) -> tuple[Array, Array, Array]:
    """Return Cov[z], Cov[z, r] and Var[r] at a complete row, whose residual is a function of z."""
    zr = -zz @ loadings
    return zz, zr, -(loadings * zr).sum(axis=-2)


def _complete_covariances(components: Components) -> tuple[Array, Array, Array]:
    """Return those three for all K components."""
    return _covariances_if_observed(components.factor_covariances, components.params.loadings)


def _posterior_covariances(
    params: FactorParams, k: int, posterior: FactorPosterior, shares: Array
) -> tuple[Array, Array, Array]:
    """Return Cov[z], (q, q), Cov[z, r], (q, d), and Var[r], (d,), averaged over the rows.

    An observed value's residual is a function of z. That of a missing value is independent noise.
    """
    loadings = params.loadings[k]
    if posterior.observed is None:
        return _covariances_if_observed(posterior.covariances, loadings)
    weighted = per_component(shares, posterior.covariances) * posterior.covariances
    where_observed = np.tensordot(weighted, posterior.observed, axes=(0, 0))  # (q, q, d)
    zr = -(where_observed * loadings).sum(axis=1)
    noise = np.dot(shares, 1 - posterior.observed) * params.noise_variances[k]
    return weighted.sum(axis=0), zr, noise - (loadings * zr).sum(axis=0)
