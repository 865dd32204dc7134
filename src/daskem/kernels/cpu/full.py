"""One tile's arithmetic for full covariances.

A tile `x` is (columns, rows), so that vectors run along the rows. Columns are taken three at a
time: zero columns in front pad their number to a multiple of three.
"""

from daskem.kernels.arrays import Array
from daskem.kernels.cpu.simd import (
    REGISTER_BYTES,
    STRIP_BYTES,
    at,
    fill,
    fill_strip,
    fma,
    fma_each,
    kernel,
    load,
    load_strip,
    store,
    total,
)


@kernel
def evaluate(
    x: Array,
    width: int,
    padding: int,
    centres: Array,
    factors: Array,
    shifts: Array,
    offsets: Array,
    centred: Array,
    out: Array,
) -> None:
    """Set out[k, t] = offset_k − ‖(x_t − centre_k) · factor_k + shift_k‖² for `width` rows."""
    for k in range(len(offsets)):
        for t in range(0, width, STRIP_BYTES // x.itemsize):
            distance = fill_strip(x, 0)
            for i in range(0, len(x), 3):
                z0 = fill_strip(x, at(shifts, (k, i)))
                z1 = fill_strip(x, at(shifts, (k, i + 1)))
                z2 = fill_strip(x, at(shifts, (k, i + 2)))
                for j in range(padding, i):
                    row = (
                        at(factors, (k, j, i)),
                        at(factors, (k, j, i + 1)),
                        at(factors, (k, j, i + 2)),
                    )
                    z0, z1, z2 = fma_each(load_strip(centred, j, 0), row, (z0, z1, z2))
                # The triangle's corner, whose columns are centred here for the blocks to come.
                c = load_strip(x, i, t) - at(centres, (k, i))
                store(centred, i, 0, c)
                z0 = fma(c, at(factors, (k, i, i)), z0)
                z1 = fma(c, at(factors, (k, i, i + 1)), z1)
                z2 = fma(c, at(factors, (k, i, i + 2)), z2)
                distance = fma(z0, z0, distance)
                c = load_strip(x, i + 1, t) - at(centres, (k, i + 1))
                store(centred, i + 1, 0, c)
                z1 = fma(c, at(factors, (k, i + 1, i + 1)), z1)
                z2 = fma(c, at(factors, (k, i + 1, i + 2)), z2)
                distance = fma(z1, z1, distance)
                c = load_strip(x, i + 2, t) - at(centres, (k, i + 2))
                store(centred, i + 2, 0, c)
                z2 = fma(c, at(factors, (k, i + 2, i + 2)), z2)
                distance = fma(z2, z2, distance)
            store(out, k, t, offsets[k] - distance)


@kernel
def accumulate(
    x: Array,
    width: int,
    resp: Array,
    centres: Array,
    centred: Array,
    weighted: Array,
    first: Array,
    second: Array,
) -> None:
    """Add Σφ·c to `first` and the lower triangle of Σφ·c·cᵀ to `second`, with c = x − centre."""
    lanes = REGISTER_BYTES // x.itemsize
    for k in range(len(centres)):
        for i in range(0, len(x), 3):
            # The block on the diagonal, which also centres and weights its three columns.
            m0, m1, m2 = centres[k, i], centres[k, i + 1], centres[k, i + 2]
            f0 = f1 = f2 = s00 = s10 = s11 = s20 = s21 = s22 = fill(x, 0)
            for t in range(0, width, lanes):
                r = load(resp, k, t)
                c0 = load(x, i, t) - m0
                w = r * c0
                store(centred, i, t, c0)
                store(weighted, 0, t, w)
                f0, s00 = f0 + w, fma(w, c0, s00)
                c1 = load(x, i + 1, t) - m1
                w = r * c1
                store(centred, i + 1, t, c1)
                store(weighted, 1, t, w)
                f1, s10, s11 = f1 + w, fma(w, c0, s10), fma(w, c1, s11)
                c2 = load(x, i + 2, t) - m2
                w = r * c2
                store(centred, i + 2, t, c2)
                store(weighted, 2, t, w)
                f2, s20, s21, s22 = f2 + w, fma(w, c0, s20), fma(w, c1, s21), fma(w, c2, s22)
            first[k, i] += total(f0)
            first[k, i + 1] += total(f1)
            first[k, i + 2] += total(f2)
            second[k, i, i] += total(s00)
            second[k, i + 1, i] += total(s10)
            second[k, i + 1, i + 1] += total(s11)
            second[k, i + 2, i] += total(s20)
            second[k, i + 2, i + 1] += total(s21)
            second[k, i + 2, i + 2] += total(s22)

            for j in range(0, i, 3):
                s00 = s01 = s02 = s10 = s11 = s12 = s20 = s21 = s22 = fill(x, 0)
                for t in range(0, width, lanes):
                    w0, w1, w2 = load(weighted, 0, t), load(weighted, 1, t), load(weighted, 2, t)
                    c = load(centred, j, t)
                    s00, s10, s20 = fma(w0, c, s00), fma(w1, c, s10), fma(w2, c, s20)
                    c = load(centred, j + 1, t)
                    s01, s11, s21 = fma(w0, c, s01), fma(w1, c, s11), fma(w2, c, s21)
                    c = load(centred, j + 2, t)
                    s02, s12, s22 = fma(w0, c, s02), fma(w1, c, s12), fma(w2, c, s22)
                second[k, i, j] += total(s00)
                second[k, i, j + 1] += total(s01)
                second[k, i, j + 2] += total(s02)
                second[k, i + 1, j] += total(s10)
                second[k, i + 1, j + 1] += total(s11)
                second[k, i + 1, j + 2] += total(s12)
                second[k, i + 2, j] += total(s20)
                second[k, i + 2, j + 1] += total(s21)
                second[k, i + 2, j + 2] += total(s22)
