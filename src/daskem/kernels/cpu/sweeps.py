"""Walks over rows, a tile at a time. `factors.ndim` and `second.ndim` choose at compile time."""

import numpy as np

from daskem.kernels.arrays import Array
from daskem.kernels.cpu import diagonal, expanded, full
from daskem.kernels.cpu.simd import (
    STRIP_BYTES,
    equal,
    exp,
    fill_strip,
    kernel,
    load_strip,
    maximum,
    store,
    total,
)

TILE = 256
# Lines of a buffer are a little longer than a tile, or they would share a few sets of the cache.
LINE = TILE + 16


@kernel
def _buffer(lines: int, length: int, like: Array) -> Array:
    """Return zeros that start on a cache line, so that no register straddles two."""
    room = np.zeros(lines * length + 64, like.dtype)
    skip = -np.intp(room.ctypes.data) % 64 // like.itemsize
    return room[skip : skip + lines * length].reshape(lines, length)


@kernel
def _transpose(rows: Array, start: int, filler: float, out: Array) -> tuple[int, int]:
    """Copy a tile into the last lines of `out`. Return its rows, and those in whole strips."""
    n, d = min(TILE, len(rows) - start), rows.shape[1]
    strip = STRIP_BYTES // out.itemsize
    width = (n + strip - 1) // strip * strip
    for j in range(d):
        line = len(out) - d + j
        for t in range(n):
            out[line, t] = rows[start + t, j]
        for t in range(n, width):
            out[line, t] = filler * rows[start, j]
    return n, width


@kernel
def _softmax(
    joint: Array,
    n: int,
    width: int,
    weights: Array,
    temperature: float,
    sharpness: float,
    scratch: Array,
) -> float:
    """Turn `joint` into responsibilities times weights, and return the tile's weighted score."""
    for t in range(0, width, STRIP_BYTES // joint.itemsize):
        top = load_strip(joint, 0, t)
        for k in range(1, len(joint)):
            top = maximum(load_strip(joint, k, t), top)
        mass = fill_strip(joint, 0)
        if temperature > 0:
            for k in range(len(joint)):
                share = exp((load_strip(joint, k, t) - top) * sharpness)
                store(joint, k, t, share)
                mass = mass + share
        else:
            for k in range(len(joint)):
                share = equal(load_strip(joint, k, t), top) * (1 - mass)  # the first of a tie
                store(joint, k, t, share)
                mass = mass + share
        scale = load_strip(weights, 0, t) / mass
        for k in range(len(joint)):
            store(joint, k, t, load_strip(joint, k, t) * scale)
        store(scratch, 0, t, top)
        store(scratch, 1, t, mass)
    score = 0.0
    for t in range(n):
        score += weights[0, t] * (scratch[0, t] + temperature * np.log(scratch[1, t]))
    return score


@kernel
def _count(resp: Array, width: int, count: Array) -> None:
    for k in range(len(count)):
        mass = fill_strip(resp, 0)
        for t in range(0, width, STRIP_BYTES // resp.itemsize):
            mass = mass + load_strip(resp, k, t)
        count[k] += total(mass)


@kernel
def evaluate(
    rows: Array, centres: Array, factors: Array, shifts: Array, offsets: Array, out: Array
) -> None:
    """Set `out`, (K, rows), to the quadratic form."""
    n_components, lines = centres.shape
    x = _buffer(lines, LINE, rows)
    strip = _buffer(lines, STRIP_BYTES // rows.itemsize, rows)
    joint = _buffer(n_components, LINE, rows)
    for start in range(0, len(rows), TILE):
        n, width = _transpose(rows, start, 1.0, x)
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
    x = _buffer(lines, LINE, rows)
    centred = _buffer(lines, LINE, rows)
    scratch = _buffer(3, LINE, rows)
    shares = _buffer(n_components, LINE, rows)
    for start in range(0, len(rows), TILE):
        _, width = _transpose(rows, start, 1.0, x)
        _transpose(resp, start, 0.0, shares)
        _count(shares, width, count)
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
    x = _buffer(lines, LINE, rows)
    centred = _buffer(lines, LINE, rows)
    strip = _buffer(lines, STRIP_BYTES // rows.itemsize, rows)
    scratch = _buffer(3, LINE, rows)
    w = _buffer(1, LINE, rows)
    joint = _buffer(n_components, LINE, rows)
    score = 0.0
    for start in range(0, len(rows), TILE):
        # The last strip is filled up with copies of a real row, of weight 0.
        n, width = _transpose(rows, start, 1.0, x)
        _transpose(weights, start, 0.0, w)
        if factors.ndim == 2:
            diagonal.evaluate(x, width, centres, factors, shifts, offsets, joint)
        else:
            padding = lines - rows.shape[1]
            full.evaluate(x, width, padding, centres, factors, shifts, offsets, strip, joint)
        score += _softmax(joint, n, width, w, temperature, sharpness, scratch)
        _count(joint, width, count)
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
    coefficients: Array,
    offsets: Array,
    temperature: float,
    sharpness: float,
    count: Array,
    sums: Array,
) -> float:
    """As `summarize`, with the sums of c = x − origin and of c² side by side in `sums`.

    With an empty origin nothing is expanded, and the forms are linear in the rows.
    """
    n_components, lines = coefficients.shape
    x = _buffer(lines, LINE, rows)
    scratch = _buffer(2, LINE, rows)
    w = _buffer(1, LINE, rows)
    joint = _buffer(n_components, LINE, rows)
    score = 0.0
    for start in range(0, len(rows), TILE):
        n, width = _transpose(rows, start, 1.0, x[: rows.shape[1]])
        _transpose(weights, start, 0.0, w)
        expanded.expand(x, width, origin)
        expanded.evaluate(x, width, coefficients, offsets, joint)
        score += _softmax(joint, n, width, w, temperature, sharpness, scratch)
        _count(joint, width, count)
        expanded.accumulate(x, width, joint, sums)
    return score


@kernel
def mirror(second: Array) -> None:
    """Copy each lower triangle to the upper."""
    for k in range(len(second)):
        for i in range(second.shape[1]):
            for j in range(i):
                second[k, j, i] = second[k, i, j]
