"""One tile's arithmetic for diagonal covariances.

The tile `x` holds some rows transposed, so its *line* `x[j]` is their column j. Squares are never
expanded, so no distance between clusters costs precision.
"""

from daskem.kernels.arrays import Array
from daskem.kernels.cpu.compiler.caching import kernel
from daskem.kernels.cpu.compiler.simd import (
    REGISTER_BYTES,
    STRIP_BYTES,
    fill,
    fill_strip,
    fma,
    load,
    load_strip,
    store,
    sum_lanes,
)


@kernel
def evaluate(
    x: Array, width: int, centres: Array, factors: Array, shifts: Array, offsets: Array, out: Array
) -> None:
    """Set out[k, t] = offset_k − ‖(x_t − centre_k) ∘ factor_k + shift_k‖² for `width` rows.

    The parameters are the fields of a `PackedForm`.
    """
    for t in range(0, width, STRIP_BYTES // x.itemsize):
        for k in range(len(offsets)):
            distance = fill_strip(x, 0)
            for j in range(len(x)):
                z = fma(load_strip(x, j, t) - centres[k, j], factors[k, j], shifts[k, j])
                distance = fma(z, z, distance)
            store(out, k, t, offsets[k] - distance)


@kernel
def accumulate(
    x: Array, width: int, resp: Array, centres: Array, first: Array, second: Array
) -> None:
    """Add Σφ·c to `first` and Σφ·c² to `second`, both (K, d), for three components at a time.

    Here c = x − centre, and the tiles `x`, (d, rows), and `resp`, (K, rows), hold x and φ.
    """
    last = len(centres) - 1
    for k0 in range(0, last + 1, 3):
        # A short last block repeats the last component, and its repeats are not stored.
        k1, k2 = min(k0 + 1, last), min(k0 + 2, last)
        for j in range(len(x)):
            m0, m1, m2 = centres[k0, j], centres[k1, j], centres[k2, j]
            f0 = f1 = f2 = s0 = s1 = s2 = fill(x, 0)
            for t in range(0, width, REGISTER_BYTES // x.itemsize):
                column = load(x, j, t)
                c0, c1, c2 = column - m0, column - m1, column - m2
                w0, w1, w2 = c0 * load(resp, k0, t), c1 * load(resp, k1, t), c2 * load(resp, k2, t)
                f0, f1, f2 = f0 + w0, f1 + w1, f2 + w2
                s0, s1, s2 = fma(w0, c0, s0), fma(w1, c1, s1), fma(w2, c2, s2)
            first[k0, j] += sum_lanes(f0)
            second[k0, j] += sum_lanes(s0)
            if k1 > k0:
                first[k1, j] += sum_lanes(f1)
                second[k1, j] += sum_lanes(s1)
            if k2 > k1:
                first[k2, j] += sum_lanes(f2)
                second[k2, j] += sum_lanes(s2)
