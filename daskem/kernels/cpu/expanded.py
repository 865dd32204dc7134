"""One tile's arithmetic for forms that are linear in the columns and some products of two.

That makes two plain matrix products, which are far cheaper than centring the rows for each
component, but exact only near the origin. A tile `x` holds the columns, the products, and then
zeros up to a multiple of three lines.
"""

from daskem.kernels.arrays import Array
from daskem.kernels.cpu.blocks import DOTTED, MULTIPLIED, add_dots, multiply
from daskem.kernels.cpu.simd import STRIP_BYTES, at, kernel, load_strip, store


@kernel
def evaluate(
    x: Array, width: int, origin: Array, pairs: Array, coefficients: Array, out: Array
) -> None:
    """Fill x with c = x − origin and c_i·c_j for the `pairs`. Set out = coefficients·(x, 1)."""
    for t in range(0, width, STRIP_BYTES // x.itemsize):
        for j in range(len(origin)):
            store(x, j, t, load_strip(x, j, t) - origin[j])
        for p in range(len(pairs)):
            product = load_strip(x, at(pairs, (p, 0)), t) * load_strip(x, at(pairs, (p, 1)), t)
            store(x, len(origin) + p, t, product)
        for k in range(0, len(coefficients), MULTIPLIED):
            multiply(coefficients, k, x, t, out)


@kernel
def accumulate(x: Array, width: int, resp: Array, sums: Array) -> None:
    """Add Σφ·x to `sums`."""
    for k in range(0, len(sums), DOTTED):
        for j in range(0, len(x), 3):
            add_dots(resp, k, len(sums) - k, x, j, width, sums, k)
