"""Gaussian arithmetic on rows with NaN. Their gaps differ, so vectors run across components.

With precision P = U·Uᵀ, c = x − centre, and zeros in c at the gaps M, the gaps are normal with
mean −P_MM⁻¹·(P·c)_M and covariance P_MM⁻¹. Filled with that mean, ‖c·U‖² is the distance of the
observed values. So a row costs a small inverse, and no factorisation of its own.

Each kernel takes one register of components. A matrix is d² lines of such a register, and a
diagonal one d lines.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from daskem.kernels.arrays import Array
from daskem.kernels.cpu.simd import REGISTER_BYTES, fill, fma, kernel, load, store
from daskem.kernels.quadratic import RawMoments

_LANES = REGISTER_BYTES // 8


@kernel
def _centre(row: Array, centres: Array, c: Array, gaps: Array) -> int:
    """Set c, list the gaps, and return their number."""
    m = 0
    for j in range(len(row)):
        missing = np.isnan(row[j])
        store(c, j, 0, fill(c, 0) if missing else row[j] - load(centres, j, 0))
        gaps[m] = j
        m += missing
    return m


@kernel
def _condition(
    c: Array, gaps: Array, m: int, precision: Array, inverse: Array, work: Array
) -> None:
    """Fill the gaps of c, set `inverse` to P_MM⁻¹, and the last m lines of `work` to its pivots."""
    d = len(c)
    for a in range(m):
        pull = fill(c, 0)
        for j in range(d):
            pull = fma(load(precision, gaps[a] * d + j, 0), load(c, j, 0), pull)
        store(work, a, 0, pull)
        for b in range(m):
            store(inverse, a * m + b, 0, load(precision, gaps[a] * d + gaps[b], 0))
    for p in range(m):  # Gauss-Jordan, which needs no exchanges on a definite matrix
        pivot = load(inverse, p * m + p, 0)
        store(work, d + p, 0, pivot / load(precision, gaps[p] * (d + 1), 0))
        store(inverse, p * m + p, 0, fill(c, 1))
        scale = 1 / pivot
        for b in range(m):
            store(inverse, p * m + b, 0, load(inverse, p * m + b, 0) * scale)
        for a in range(m):
            if a != p:
                times = 0 - load(inverse, a * m + p, 0)
                store(inverse, a * m + p, 0, fill(c, 0))
                for b in range(m):
                    entry = fma(times, load(inverse, p * m + b, 0), load(inverse, a * m + b, 0))
                    store(inverse, a * m + b, 0, entry)
    for a in range(m):
        value = fill(c, 0)
        for b in range(m):
            value = fma(load(inverse, a * m + b, 0), load(work, b, 0), value)
        store(c, gaps[a], 0, 0 - value)


@kernel
def _buffers(centres: Array, precision: Array) -> tuple[Array, Array, Array, Array]:
    d = len(centres)
    work = np.empty((2 * d, _LANES))
    return np.empty((d, _LANES)), np.empty(d + 1, np.intp), np.empty_like(precision), work


@kernel
def _distances(
    rows: Array, centres: Array, factors: Array, precision: Array, out: Array, logs: Array, at: int
) -> None:
    """Set lanes of `out` to the distances, and add ln |P_MM| − Σ ln P_jj to those of `logs`."""
    d, full = len(centres), len(factors) > len(centres)
    c, gaps, inverse, work = _buffers(centres, precision)
    for i in range(len(rows)):
        m = _centre(rows[i], centres, c, gaps)
        if full:
            _condition(c, gaps, m, precision, inverse, work)
            for first in range(1, m, 16):  # the first pivot is 1, and 16 cannot underflow
                product = fill(c, 1)
                for p in range(first, min(first + 16, m)):
                    product = product * load(work, d + p, 0)
                store(work, 0, 0, product)
                for lane in range(_LANES):
                    logs[i, at + lane] += np.log(work[0, lane])
        distance = fill(c, 0)
        for j in range(d):
            z = load(c, j, 0) * load(factors, j * (d + 1) if full else j, 0)
            for p in range(j if full else 0):
                z = fma(load(c, p, 0), load(factors, j * d + p, 0), z)
            distance = fma(z, z, distance)
        store(out, i, at, distance)


@kernel
def _moments(
    rows: Array,
    centres: Array,
    precision: Array,
    weights: Array,
    doubts: Array,
    at: int,
    first: Array,
    second: Array,
) -> None:
    """Add weight·c, weight·c·cᵀ and, if full, doubt·P_MM⁻¹, to the lower triangle."""
    d, full = len(centres), len(precision) > len(centres)
    c, gaps, inverse, work = _buffers(centres, precision)
    for i in range(len(rows)):
        m = _centre(rows[i], centres, c, gaps)
        if full:
            _condition(c, gaps, m, precision, inverse, work)
            for a in range(m):
                for b in range(a + 1):
                    line, spread = gaps[a] * d + gaps[b], load(inverse, a * m + b, 0)
                    store(second, line, 0, fma(load(doubts, i, at), spread, load(second, line, 0)))
        for j in range(d):
            weighted = load(weights, i, at) * load(c, j, 0)
            store(first, j, 0, load(first, j, 0) + weighted)
            base = j * d if full else 0
            for p in range(0 if full else j, j + 1):
                store(second, base + p, 0, fma(weighted, load(c, p, 0), load(second, base + p, 0)))


@kernel
def _fill(rows: Array, centres: Array, precision: Array, resp: Array, at: int, out: Array) -> None:
    """Add φ times the expected c to the gaps of `out`."""
    c, gaps, inverse, work = _buffers(centres, precision)
    for i in range(len(rows)):
        m = _centre(rows[i], centres, c, gaps)
        _condition(c, gaps, m, precision, inverse, work)
        for a in range(m):
            for lane in range(_LANES):
                out[i, gaps[a]] += resp[i, at + lane] * c[gaps[a], lane]


@dataclass(frozen=True)
class Normals:
    """K normal distributions, for rows on the host."""

    centres: Array  # (K, d)
    factors: Array  # U, (K, d, d) upper triangular, or (K, d) for diagonal matrices

    def distances(self, rows: Array) -> tuple[Array, Array]:
        """Return the observed values' squared Mahalanobis distances, and ln |P_MM|. Both (n, K)."""
        k, rows = len(self.centres), np.array(rows, np.float64, order="C")
        out, logs = np.zeros((2, len(rows), k + -k % _LANES))
        for at, centres, factors, precision in self._registers():
            _distances(rows, centres, factors, precision, out, logs, at)
        return out[:, :k], logs[:, :k] + np.dot(np.isnan(rows), np.log(self._diagonals).T)

    def moments(self, rows: Array, weights: Array, doubts: Array) -> RawMoments:
        """Sum the filled rows under `weights`, and the gaps' covariances under `doubts`."""
        (k, d), rows = self.centres.shape, np.array(rows, np.float64, order="C")
        padded = _pad(weights), _pad(doubts)
        firsts, seconds = [], []
        for at, centres, _, precision in self._registers():
            first, second = np.zeros_like(centres), np.zeros_like(precision)
            _moments(rows, centres, precision, *padded, at, first, second)
            firsts.append(first.T)
            seconds.append(second.T)
        second = np.concatenate(seconds)[:k].reshape(self.factors.shape)
        if not self._full:
            unknown = np.dot(doubts.T, np.isnan(rows)) / self._diagonals
            second = second + unknown.reshape(second.shape)
        else:
            second = np.where(np.tri(d, dtype=bool), second, second.mT)
        return RawMoments(self.centres, weights.sum(axis=0), np.concatenate(firsts)[:k], second)

    def filled(self, rows: Array, resp: Array) -> Array:
        """Return the rows with each gap replaced by its expectation under `resp`."""
        rows = np.array(rows, np.float64, order="C")
        out = np.where(np.isnan(rows), np.dot(resp, self.centres), rows)
        for at, centres, _, precision in self._registers() if self._full else ():
            _fill(rows, centres, precision, _pad(resp), at, out)
        return out

    @property
    def _full(self) -> bool:
        return bool(self.factors.size > self.centres.size)

    @property
    def _diagonals(self) -> Array:
        return (self.factors.reshape(*self.centres.shape, -1) ** 2).sum(axis=2)

    def _registers(self) -> Iterator[tuple[int, Array, Array, Array]]:
        """Yield the first component of each register, with its centres, Uᵀ and P."""
        k, factors = len(self.centres), self.factors
        matrices = (factors.mT, factors @ factors.mT) if self._full else (factors, factors**2)
        for at in range(0, k, _LANES):
            lanes = np.minimum(np.arange(at, at + _LANES), k - 1)
            lines = (a[lanes].reshape(_LANES, -1).T.copy() for a in (self.centres, *matrices))
            yield at, next(lines), next(lines), next(lines)


def _pad(resp: Array) -> Array:
    out = np.zeros((len(resp), resp.shape[1] + -resp.shape[1] % _LANES))
    out[:, : resp.shape[1]] = resp
    return out
