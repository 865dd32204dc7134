"""Gaussian arithmetic on rows with NaN. Rows lack different columns, so vectors span components.

Let P = U·Uᵀ be the precision, and c = x − centre, with zeros at the missing columns M. The missing
values are then normal with mean −P_MM⁻¹·(P·c)_M and covariance P_MM⁻¹. Filled with that mean,
‖c·U‖² is the distance of the observed values. So a row costs a small inverse, and no factorisation
of its own.

Each kernel takes a *register* of components: the `_LANES` that fit in one of the processor's
vectors. So its parameters have a last axis of `_LANES`: a vector is (d, _LANES), a matrix
(d², _LANES), and a diagonal matrix (d, _LANES). Arrays with a column for each component are padded
to whole registers, and the kernel's own starts at column k.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from daskem.kernels.arrays import Array
from daskem.kernels.cpu.compiler.caching import kernel
from daskem.kernels.cpu.compiler.simd import REGISTER_BYTES, fill, fma, load, store
from daskem.kernels.quadratic import RawMoments

_LANES = REGISTER_BYTES // 8
_PIVOTS_PER_LOG = 16  # each is above float64's rounding, so their product cannot underflow


@kernel
def _centre(row: Array, centres: Array, c: Array, missing: Array) -> int:
    """Set c = row − centres, with 0 at a NaN. List those columns in `missing`, and count them."""
    m = 0
    for j in range(len(row)):
        is_missing = np.isnan(row[j])
        store(c, j, 0, fill(c, 0) if is_missing else row[j] - load(centres, j, 0))
        missing[m] = j
        m += is_missing  # without a branch, which could not be predicted
    return m


@kernel
def _condition(
    c: Array, missing: Array, m: int, precision: Array, inverse: Array, work: Array
) -> None:
    """Fill a centred row c, at the columns `missing[:m]`, with their conditional means.

    `inverse[: m * m]` gets P_MM⁻¹, the covariance of the missing values. `work[d : d + m]` gets the
    pivots of P_MM, each divided by its diagonal entry.
    """
    d = len(c)
    for a in range(m):
        product = fill(c, 0)
        for j in range(d):
            product = fma(load(precision, missing[a] * d + j, 0), load(c, j, 0), product)
        store(work, a, 0, product)
        for b in range(m):
            store(inverse, a * m + b, 0, load(precision, missing[a] * d + missing[b], 0))
    for p in range(m):  # Gauss-Jordan, which needs no exchanges on a definite matrix
        pivot = load(inverse, p * m + p, 0)
        store(work, d + p, 0, pivot / load(precision, missing[p] * (d + 1), 0))
        store(inverse, p * m + p, 0, fill(c, 1))
        scale = 1 / pivot
        for b in range(m):
            store(inverse, p * m + b, 0, load(inverse, p * m + b, 0) * scale)
        for a in range(m):
            if a != p:
                multiple = 0 - load(inverse, a * m + p, 0)
                store(inverse, a * m + p, 0, fill(c, 0))
                for b in range(m):
                    entry = fma(multiple, load(inverse, p * m + b, 0), load(inverse, a * m + b, 0))
                    store(inverse, a * m + b, 0, entry)
    for a in range(m):
        value = fill(c, 0)
        for b in range(m):
            value = fma(load(inverse, a * m + b, 0), load(work, b, 0), value)
        store(c, missing[a], 0, 0 - value)


@kernel
def _buffers(centres: Array, precision: Array) -> tuple[Array, Array, Array, Array]:
    """Return the arrays `c`, `missing`, `inverse` and `work` that `_condition` needs for a row."""
    d = len(centres)
    work = np.empty((2 * d, _LANES))
    return np.empty((d, _LANES)), np.empty(d + 1, np.intp), np.empty_like(precision), work


@kernel
def _distances(
    rows: Array, k: int, centres: Array, factors: Array, precision: Array, out: Array, logs: Array
) -> None:
    """Set out[:, k : k + _LANES] to the squared distances of the rows' observed values.

    ln |P_MM| − Σ_M ln P_jj is added to the same columns of `logs`. `factors` is Uᵀ.
    """
    d = len(centres)
    is_full = len(factors) > d
    c, missing, inverse, work = _buffers(centres, precision)
    for i in range(len(rows)):
        m = _centre(rows[i], centres, c, missing)
        if is_full:
            _condition(c, missing, m, precision, inverse, work)
            for first in range(1, m, _PIVOTS_PER_LOG):  # the first pivot is 1
                product = fill(c, 1)
                for p in range(first, min(first + _PIVOTS_PER_LOG, m)):
                    product = product * load(work, d + p, 0)
                store(work, 0, 0, product)
                for lane in range(_LANES):
                    logs[i, k + lane] += np.log(work[0, lane])
        distance = fill(c, 0)
        for j in range(d):
            z = load(c, j, 0) * load(factors, j * (d + 1) if is_full else j, 0)
            for p in range(j if is_full else 0):
                z = fma(load(c, p, 0), load(factors, j * d + p, 0), z)
            distance = fma(z, z, distance)
        store(out, i, k, distance)


@kernel
def _add_moments(
    rows: Array,
    k: int,
    centres: Array,
    precision: Array,
    weights: Array,
    covariance_weights: Array,
    first: Array,
    second: Array,
) -> None:
    """Add the filled rows' Σ weight·c to `first`, and Σ weight·c·cᵀ to `second`'s lower triangle.

    For full matrices, `second` also gets Σ covariance_weight·P_MM⁻¹. Both weights are (n, K).
    """
    d = len(centres)
    is_full = len(precision) > d
    c, missing, inverse, work = _buffers(centres, precision)
    for i in range(len(rows)):
        m = _centre(rows[i], centres, c, missing)
        if is_full:
            _condition(c, missing, m, precision, inverse, work)
            weight = load(covariance_weights, i, k)
            for a in range(m):
                for b in range(a + 1):
                    line = missing[a] * d + missing[b]
                    covariance = load(inverse, a * m + b, 0)
                    store(second, line, 0, fma(weight, covariance, load(second, line, 0)))
        for j in range(d):
            weighted = load(weights, i, k) * load(c, j, 0)
            store(first, j, 0, load(first, j, 0) + weighted)
            base = j * d if is_full else 0
            for p in range(0 if is_full else j, j + 1):
                store(second, base + p, 0, fma(weighted, load(c, p, 0), load(second, base + p, 0)))


@kernel
def _add_conditional_means(
    rows: Array, k: int, centres: Array, precision: Array, resp: Array, out: Array
) -> None:
    """Add Σφ·E[x − centre | observed values] to `out`, (n, d), wherever `rows` has a NaN."""
    c, missing, inverse, work = _buffers(centres, precision)
    for i in range(len(rows)):
        m = _centre(rows[i], centres, c, missing)
        _condition(c, missing, m, precision, inverse, work)
        for a in range(m):
            for lane in range(_LANES):
                out[i, missing[a]] += resp[i, k + lane] * c[missing[a], lane]


@dataclass(frozen=True)
class _Register:
    """The parameters of one register of components, each with a last axis of `_LANES`."""

    k: int  # the first of the components
    centres: Array
    factors: Array  # Uᵀ
    precision: Array  # P


@dataclass(frozen=True)
class Normals:
    """K normal distributions, for rows on the host, (n, d), that have NaN for missing values."""

    centres: Array  # (K, d)
    factors: Array  # U, (K, d, d) upper triangular, or (K, d) for diagonal matrices

    def distances(self, rows: Array) -> tuple[Array, Array]:
        """Return the observed values' squared Mahalanobis distances, and ln |P_MM|, both (n, K).

        P_MM is the block of the precision matrix that belongs to a row's missing columns.
        """
        k = len(self.centres)
        rows = np.array(rows, np.float64, order="C")
        out, logs = np.zeros((2, len(rows), k + -k % _LANES))
        for part in self._registers():
            _distances(rows, part.k, part.centres, part.factors, part.precision, out, logs)
        return out[:, :k], logs[:, :k] + np.dot(np.isnan(rows), np.log(self._precision_diagonals).T)

    def moments(self, rows: Array, weights: Array, covariance_weights: Array) -> RawMoments:
        """Return the expected moments of the rows about the centres.

        The rows, filled with their conditional means, count under `weights`, (n, K). The
        conditional covariances of their missing values count under `covariance_weights`, (n, K).
        """
        k, d = self.centres.shape
        rows = np.array(rows, np.float64, order="C")
        padded = _pad_components(weights), _pad_components(covariance_weights)
        firsts = []
        seconds = []
        for part in self._registers():
            first = np.zeros_like(part.centres)
            second = np.zeros_like(part.precision)
            _add_moments(rows, part.k, part.centres, part.precision, *padded, first, second)
            firsts.append(first.T)
            seconds.append(second.T)
        second = np.concatenate(seconds)[:k].reshape(self.factors.shape)
        if self._is_full:
            second = np.where(np.tri(d, dtype=bool), second, second.mT)
        else:
            variances = np.dot(covariance_weights.T, np.isnan(rows)) / self._precision_diagonals
            second = second + variances.reshape(second.shape)
        return RawMoments(self.centres, weights.sum(axis=0), np.concatenate(firsts)[:k], second)

    def impute(self, rows: Array, resp: Array) -> Array:
        """Return the rows with each NaN replaced by its expectation under `resp`, (n, K)."""
        rows = np.array(rows, np.float64, order="C")
        out = np.where(np.isnan(rows), np.dot(resp, self.centres), rows)
        if self._is_full:
            resp = _pad_components(resp)
            for part in self._registers():
                _add_conditional_means(rows, part.k, part.centres, part.precision, resp, out)
        return out

    @property
    def _is_full(self) -> bool:
        """Whether the factors have entries off their diagonals."""
        return bool(self.factors.size > self.centres.size)

    @property
    def _precision_diagonals(self) -> Array:
        """The diagonal of each precision matrix, (K, d)."""
        return (self.factors.reshape(*self.centres.shape, -1) ** 2).sum(axis=2)

    def _registers(self) -> Iterator[_Register]:
        """Yield the parameters of `_LANES` components at a time, padded with the last component."""
        n_components = len(self.centres)
        factors = self.factors
        if self._is_full:
            arrays = self.centres, factors.mT, factors @ factors.mT
        else:
            arrays = self.centres, factors, factors**2
        for k in range(0, n_components, _LANES):
            components = np.minimum(np.arange(k, k + _LANES), n_components - 1)
            yield _Register(k, *(a[components].reshape(_LANES, -1).T.copy() for a in arrays))


def _pad_components(resp: Array) -> Array:
    """Copy (n, K) into float64, with columns of zeros up to whole registers."""
    out = np.zeros((len(resp), resp.shape[1] + -resp.shape[1] % _LANES))
    out[:, : resp.shape[1]] = resp
    return out
