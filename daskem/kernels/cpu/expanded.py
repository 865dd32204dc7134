"""One tile's arithmetic for forms that are linear in the columns and some products of two.

That makes two plain matrix products, which are far cheaper than centring the rows for each
component, but exact only near the origin. The tile `x` is (features, rows). The *features* are the
columns, then the products, and then zeros that pad their number to a multiple of three.
"""

from daskem.kernels.arrays import Array
from daskem.kernels.cpu.compiler.blocks import (
    DOT_HEIGHT,
    MULTIPLY_HEIGHT,
    add_dot_block,
    multiply_block,
)
from daskem.kernels.cpu.compiler.caching import kernel
from daskem.kernels.cpu.compiler.simd import STRIP_BYTES, item, load_strip, store


@kernel
def evaluate(
    x: Array, width: int, origin: Array, pairs: Array, coefficients: Array, out: Array
) -> None:
    """Turn the columns in the tile `x` into features, and set the tile `out` to the K forms.

    The features are c = x − origin, and then c_i·c_j for each (i, j) in `pairs`, (m, 2).
    `coefficients`, (K, features + 1), ends with the offsets.
    """
    for t in range(0, width, STRIP_BYTES // x.itemsize):
        for j in range(len(origin)):
            store(x, j, t, load_strip(x, j, t) - origin[j])
        for p in range(len(pairs)):
            product = load_strip(x, item(pairs, (p, 0)), t) * load_strip(x, item(pairs, (p, 1)), t)
            store(x, len(origin) + p, t, product)
        for k in range(0, len(coefficients), MULTIPLY_HEIGHT):
            multiply_block(coefficients, k, x, t, out)


@kernel
def accumulate(x: Array, width: int, resp: Array, sums: Array) -> None:
    """Add Σφ times each feature in the tile `x` to `sums`, (K, features). `resp` is (K, rows)."""
    for k in range(0, len(sums), DOT_HEIGHT):
        for j in range(0, len(x), 3):
            add_dot_block(resp, k, len(sums) - k, x, j, width, sums, k)
