"""Gaussian arithmetic on rows with NaN, in plain NumPy.

Let P = U·Uᵀ be the precision, and c = x − centre, with zeros at the missing columns M. The missing
values are then normal with mean −P_MM⁻¹·(P·c)_M and covariance P_MM⁻¹. Filled with that mean,
‖c·U‖² is the distance of the observed values. Rows that lack equally many values, m, are taken
together, since their matrices P_MM have one shape.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from daskem.kernels.arrays import Array
from daskem.kernels.quadratic import RawMoments

_MAX_BLOCK_CELLS = 1 << 17  # of the matrices P_MM that are inverted together


@dataclass(frozen=True)
class _Conditionals:
    """The distributions of the missing values of n rows that each lack m, under each component."""

    rows: Array  # their positions, (n,)
    columns: Array  # the missing ones, (m, n)
    means: Array  # less the centres, (m, n, K)
    covariances: Array  # P_MM⁻¹, (m, m, n, K)
    log_determinants: Array  # ln |P_MM|, (n, K)


@dataclass(frozen=True)
class Normals:
    """K normal distributions, for rows on the host, (n, d), that have NaN for missing values."""

    centres: Array  # (K, d)
    factors: Array  # U, (K, d, d) upper triangular, or (K, d) for diagonal matrices

    @np.errstate(all="ignore")
    def distances(self, rows: Array) -> tuple[Array, Array]:
        """Return the observed values' squared Mahalanobis distances, and ln |P_MM|, both (n, K).

        P_MM is the block of the precision matrix that belongs to a row's missing columns.
        """
        centred, is_missing = self._centre(rows)
        if self.factors.ndim == 2:
            z = centred * self.factors[:, None]
            logs = np.dot(is_missing, 2 * np.log(np.abs(self.factors)).T)
        else:
            logs = np.zeros((len(rows), len(self.centres)))
            for filled in self._fill(centred, is_missing):
                logs[filled.rows] = filled.log_determinants
            z = centred @ self.factors
        return np.einsum("knd,knd->nk", z, z), logs

    @np.errstate(all="ignore")
    def moments(self, rows: Array, weights: Array, covariance_weights: Array) -> RawMoments:
        """Return the expected moments of the rows about the centres.

        The rows, filled with their conditional means, count under `weights`, (n, K). The
        conditional covariances of their missing values count under `covariance_weights`, (n, K).
        """
        centred, is_missing = self._centre(rows)
        if self.factors.ndim == 2:
            second = np.einsum("nk,knd->kd", weights, centred**2)
            second += np.dot(covariance_weights.T, is_missing) / self.factors**2
        else:
            covariances = np.zeros(self.factors.shape[::-1])
            for filled in self._fill(centred, is_missing):
                cells = filled.columns[:, None], filled.columns
                np.add.at(covariances, cells, filled.covariances * covariance_weights[filled.rows])
            second = (centred * weights.T[:, :, None]).mT @ centred + covariances.T
            second = (second + second.mT) / 2  # the two triangles were rounded differently
        first = (weights.T[:, None] @ centred)[:, 0]
        return RawMoments(self.centres, weights.sum(axis=0), first, second)

    @np.errstate(all="ignore")
    def impute(self, rows: Array, resp: Array) -> Array:
        """Return the rows with each NaN replaced by its expectation under `resp`, (n, K)."""
        centred, is_missing = self._centre(rows)
        out = np.where(is_missing, np.dot(resp, self.centres), rows)
        if self.factors.ndim == 3:
            for filled in self._fill(centred, is_missing):
                out[filled.rows, filled.columns] += (filled.means * resp[filled.rows]).sum(axis=2)
        return out

    def _centre(self, rows: Array) -> tuple[Array, Array]:
        """Return the rows less each centre, (K, n, d), with 0 at each NaN, and a mask of those."""
        rows = np.ascontiguousarray(rows)
        is_missing = np.isnan(rows)
        return np.where(is_missing, 0.0, rows - self.centres[:, None]), is_missing

    def _fill(self, centred: Array, is_missing: Array) -> Iterator[_Conditionals]:
        """Fill centred rows in place with their conditional means, and yield each group of them."""
        precisions = self.factors @ self.factors.mT
        products = (centred @ precisions).T
        for rows in _equally_incomplete(is_missing, len(precisions)):
            columns = is_missing[rows].nonzero()[1].reshape(len(rows), -1).T
            inverses, log_determinants = _invert(precisions.T[columns[:, None], columns])
            means = -(inverses * products[columns, rows]).sum(axis=1)
            centred.T[columns, rows] = means
            yield _Conditionals(rows, columns, means, inverses, log_determinants)


def _equally_incomplete(is_missing: Array, n_components: int) -> Iterator[Array]:
    """Yield the positions of groups of rows that lack the same number of values, and some."""
    counts = is_missing.sum(axis=1)
    for m in np.unique(counts[counts > 0]).tolist():
        rows = np.flatnonzero(counts == m)
        step = max(_MAX_BLOCK_CELLS // (n_components * m * m), 1)
        yield from (rows[start : start + step] for start in range(0, len(rows), step))


def _invert(matrices: Array) -> tuple[Array, Array]:
    """Invert positive definite matrices, (m, m, ...), in place. Return them with ln |·|, (...).

    This is Gauss-Jordan, which needs no exchanges on such matrices. LAPACK would take a call for
    each of them, and raise for one that rounding has made singular.
    """
    log_determinants = np.zeros(matrices.shape[2:])
    for p in range(len(matrices)):
        multiples = matrices[:, p].copy()
        log_determinants += np.log(multiples[p])
        matrices[:, p] = 0
        matrices[p, p] = 1
        pivot_row = matrices[p] / multiples[p]
        matrices -= multiples[:, None] * pivot_row
        matrices[p] = pivot_row
    return matrices, log_determinants
