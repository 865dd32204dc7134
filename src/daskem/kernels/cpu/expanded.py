"""One tile's arithmetic for diagonal covariances with the squares expanded: two matrix products.

This takes 4 operations for each row, component and column, where centring takes 7, but is exact
only under `Quadratic.expanded`'s condition. A tile `x` holds the columns and then their squares.
Its lines are a multiple of four, and the components a multiple of three.
"""

from daskem.kernels.arrays import Array
from daskem.kernels.cpu.simd import (
    REGISTER_BYTES,
    STRIP_BYTES,
    at,
    fill_strip,
    fma_each,
    kernel,
    load,
    load_lines,
    load_strip,
    store,
    totals,
)


@kernel
def expand(x: Array, width: int, origin: Array) -> None:
    """Replace the columns with c = x − origin, and write c² below them."""
    for j in range(len(origin)):
        for t in range(0, width, STRIP_BYTES // x.itemsize):
            c = load_strip(x, j, t) - origin[j]
            store(x, j, t, c)
            store(x, len(origin) + j, t, c * c)


@kernel
def evaluate(x: Array, width: int, coefficients: Array, offsets: Array, out: Array) -> None:
    """Set out[k, t] = offset_k + coefficient_k · x_t."""
    for t in range(0, width, STRIP_BYTES // x.itemsize):
        for k in range(0, len(offsets), 3):
            z0 = fill_strip(x, offsets[k])
            z1 = fill_strip(x, offsets[k + 1])
            z2 = fill_strip(x, offsets[k + 2])
            for j in range(len(x)):
                a, b = at(coefficients, (k, j)), at(coefficients, (k + 1, j))
                column = a, b, at(coefficients, (k + 2, j))
                z0, z1, z2 = fma_each(load_strip(x, j, t), column, (z0, z1, z2))
            store(out, k, t, z0)
            store(out, k + 1, t, z1)
            store(out, k + 2, t, z2)


@kernel
def accumulate(x: Array, width: int, resp: Array, sums: Array) -> None:
    """Add Σφ·x to `sums`."""
    for k in range(0, len(sums), 3):
        for j in range(0, len(x), 4):
            s0 = s1 = s2 = fill_strip(x, 0)
            for t in range(0, width, REGISTER_BYTES // x.itemsize):
                shares = load(resp, k, t), load(resp, k + 1, t), load(resp, k + 2, t)
                s0, s1, s2 = fma_each(load_lines(x, j, t), shares, (s0, s1, s2))
            t0, t1, t2 = totals(s0), totals(s1), totals(s2)
            for line in range(4):
                sums[k, j + line] += t0[line]
                sums[k + 1, j + line] += t1[line]
                sums[k + 2, j + line] += t2[line]
