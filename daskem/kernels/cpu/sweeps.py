"""Walks over rows, a tile at a time. `factors.ndim` and `second.ndim` choose at compile time."""

from daskem.kernels.arrays import Array
from daskem.kernels.cpu import diagonal, expanded, full
from daskem.kernels.cpu.simd import STRIP_BYTES, kernel
from daskem.kernels.cpu.tiles import LINE, TILE, add_counts, buffer, softmax, transpose


@kernel
def evaluate(
    rows: Array, centres: Array, factors: Array, shifts: Array, offsets: Array, out: Array
) -> None:
    """Set `out`, (K, rows), to the quadratic form."""
    n_components, lines = centres.shape
    x = buffer(lines, LINE, rows)
    strip = buffer(lines, STRIP_BYTES // rows.itemsize, rows)
    joint = buffer(n_components, LINE, rows)
    for start in range(0, len(rows), TILE):
        n, width = transpose(rows, start, 1.0, x)
        if factors.ndim == 2:
            diagonal.evaluate(x, width, centres, factors, shifts, offsets, joint)
        else:
            padding = lines - rows.shape[1]
            full.evaluate(x, width, padding, centres, factors, shifts, offsets, strip, joint)
        for k in range(n_components):
            for t in range(n):
                out[k, start + t] = joint[k, t]


@kernel
def moments(
    rows: Array, resp: Array, centres: Array, count: Array, first: Array, second: Array
) -> None:
    """Add the moments about the centres, under given responsibilities, to the last three."""
    n_components, lines = centres.shape
    x = buffer(lines, LINE, rows)
    centred = buffer(lines, LINE, rows)
    scratch = buffer(full.PANEL, LINE, rows)
    shares = buffer(n_components, LINE, rows)
    for start in range(0, len(rows), TILE):
        _, width = transpose(rows, start, 1.0, x)
        transpose(resp, start, 0.0, shares)
        add_counts(shares, width, count)
        if second.ndim == 2:
            diagonal.accumulate(x, width, shares, centres, first, second)
        else:
            full.accumulate(x, width, shares, centres, centred, scratch, first, second)


@kernel
def summarize(
    rows: Array,
    weights: Array,
    centres: Array,
    factors: Array,
    shifts: Array,
    offsets: Array,
    temperature: float,
    sharpness: float,
    count: Array,
    first: Array,
    second: Array,
) -> float:
    """Run the whole E-step: add the moments to the last three, and return the score."""
    n_components, lines = centres.shape
    x = buffer(lines, LINE, rows)
    centred = buffer(lines, LINE, rows)
    strip = buffer(lines, STRIP_BYTES // rows.itemsize, rows)
    scratch = buffer(full.PANEL, LINE, rows)
    w = buffer(1, LINE, rows)
    joint = buffer(n_components, LINE, rows)
    score = 0.0
    for start in range(0, len(rows), TILE):
        # The last strip is filled up with copies of a real row, of weight 0.
        _, width = transpose(rows, start, 1.0, x)
        transpose(weights, start, 0.0, w)
        if factors.ndim == 2:
            diagonal.evaluate(x, width, centres, factors, shifts, offsets, joint)
        else:
            padding = lines - rows.shape[1]
            full.evaluate(x, width, padding, centres, factors, shifts, offsets, strip, joint)
        score += softmax(joint, width, w, temperature, sharpness, scratch)
        add_counts(joint, width, count)
        if second.ndim == 2:
            diagonal.accumulate(x, width, joint, centres, first, second)
        else:
            full.accumulate(x, width, joint, centres, centred, scratch, first, second)
    return score


@kernel
def summarize_expanded(
    rows: Array,
    weights: Array,
    origin: Array,
    pairs: Array,
    coefficients: Array,
    temperature: float,
    sharpness: float,
    count: Array,
    sums: Array,
) -> float:
    """As `summarize`, for forms that are linear in the lines of `expanded`, whose sums it adds."""
    n_components, lines = sums.shape
    x = buffer(lines, LINE, rows)
    scratch = buffer(2, LINE, rows)
    w = buffer(1, LINE, rows)
    joint = buffer(n_components, LINE, rows)
    score = 0.0
    for start in range(0, len(rows), TILE):
        _, width = transpose(rows, start, 1.0, x[: rows.shape[1]])
        transpose(weights, start, 0.0, w)
        expanded.evaluate(x, width, origin, pairs, coefficients, joint)
        score += softmax(joint, width, w, temperature, sharpness, scratch)
        add_counts(joint, width, count)
        expanded.accumulate(x, width, joint, sums)
    return score


@kernel
def mirror(second: Array) -> None:
    """Copy each lower triangle to the upper."""
    for k in range(len(second)):
        for i in range(second.shape[1]):
            for j in range(i):
                second[k, j, i] = second[k, i, j]
