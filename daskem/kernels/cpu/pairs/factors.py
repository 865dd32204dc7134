"""The expected factors and residuals of chosen pairs under factor analysers, in float64.

Each kernel takes the two arrays of `Pairs` as `starts` and `listed`. The `regressions` and the
`loadings` are those of a `FactorForm`, with their columns padded to whole strips, and the number of
regressions to a multiple of three.
"""

import numpy as np

from daskem.kernels.arrays import Array
from daskem.kernels.cpu.compiler.caching import kernel
from daskem.kernels.cpu.compiler.simd import (
    STRIP_BYTES,
    fill_strip,
    fma,
    item,
    load_strip,
    store,
    sum_lanes,
)
from daskem.kernels.cpu.pairs.densities import project
from daskem.kernels.cpu.tiles import buffer

_TILE_PAIRS = 12  # a multiple of every processor's `DOT_HEIGHT`
_STRIP_LANES = STRIP_BYTES // 8


@kernel
def _posterior(
    rows: Array,
    listed: Array,
    centre: Array,
    regressions: Array,
    loadings: Array,
    factors: Array,
    residuals: Array,
) -> None:
    """Set the expected `factors` and `residuals` of a tile of rows, measured from a centre."""
    for t, i in enumerate(listed):
        row, residual = rows[i], residuals[t]
        for j in range(len(centre)):
            residual[j] = row[j] - centre[j]
    project(residuals, len(listed), regressions, factors)
    for j in range(0, residuals.shape[1], _STRIP_LANES):
        for t in range(len(listed)):
            left = load_strip(residuals, t, j)
            for f in range(len(loadings)):
                left = fma(load_strip(loadings, f, j), -item(factors, (t, f)), left)
            store(residuals, t, j, left)


@kernel
def evaluate(
    rows: Array,
    starts: Array,
    listed: Array,
    means: Array,
    regressions: Array,
    loadings: Array,
    scales: Array,
    out: Array,
) -> None:
    """Set `out`, (m,), to ‖z‖² / 2 + ‖r ∘ scale‖², in which nothing cancels."""
    factors = np.empty((_TILE_PAIRS, regressions.shape[1]))
    residuals = buffer(_TILE_PAIRS, loadings.shape[2], loadings)
    for k in range(len(means)):
        for first in range(starts[k], starts[k + 1], _TILE_PAIRS):
            tile = listed[first : min(first + _TILE_PAIRS, starts[k + 1])]
            _posterior(rows, tile, means[k], regressions[k], loadings[k], factors, residuals)
            for t in range(len(tile)):
                squares = fill_strip(residuals, 0)
                for j in range(0, residuals.shape[1], _STRIP_LANES):
                    scaled = load_strip(residuals, t, j) * load_strip(scales, k, j)
                    squares = fma(scaled, scaled, squares)
                out[first + t] = sum_lanes(squares)
                for f in range(loadings.shape[1]):
                    out[first + t] += factors[t, f] ** 2 / 2


@kernel
def add_scatters(
    rows: Array,
    starts: Array,
    listed: Array,
    resp: Array,
    means: Array,
    regressions: Array,
    loadings: Array,
    zz: Array,
    zr: Array,
    rr: Array,
) -> None:
    """Add up the scatters of the factors z and the residuals r, given the pairs' own `means`.

    `zz` is (K, q, q), `zr` is shaped like the loadings, and `rr` holds only diagonals.
    """
    q = loadings.shape[1]
    factors = np.empty((_TILE_PAIRS, regressions.shape[1]))
    residuals = buffer(_TILE_PAIRS, loadings.shape[2], loadings)
    for k in range(len(means)):
        cross = zr[k]
        for first in range(starts[k], starts[k + 1], _TILE_PAIRS):
            tile = listed[first : min(first + _TILE_PAIRS, starts[k + 1])]
            _posterior(rows, tile, means[k], regressions[k], loadings[k], factors, residuals)
            for t in range(len(tile)):
                for f in range(q):
                    for g in range(q):
                        zz[k, f, g] += resp[first + t] * (factors[t, f] * factors[t, g])
            for j in range(0, residuals.shape[1], _STRIP_LANES):
                total = load_strip(rr, k, j)
                for t in range(len(tile)):
                    residual = load_strip(residuals, t, j)
                    total = fma(residual * item(resp, (first + t,)), residual, total)
                store(rr, k, j, total)
                for f in range(q):
                    total = load_strip(cross, f, j)
                    for t in range(len(tile)):
                        weighted = item(resp, (first + t,)) * item(factors, (t, f))
                        total = fma(load_strip(residuals, t, j), weighted, total)
                    store(cross, f, j, total)
