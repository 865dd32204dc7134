"""What every sweep does to a tile, which is (columns, rows)."""

import numpy as np

from daskem.kernels.arrays import Array
from daskem.kernels.cpu.blocks import turn
from daskem.kernels.cpu.elementary import exp, log
from daskem.kernels.cpu.simd import (
    REGISTER_BYTES,
    STRIP_BYTES,
    at,
    equal,
    fill_strip,
    fma,
    kernel,
    load,
    load_strip,
    load_wide,
    lowest_bit,
    maximum,
    reaching,
    store,
    total,
)

TILE = 256
# Lines of a buffer are a little longer than a tile, or they would share a few sets of the cache.
SLACK = 16
LINE = TILE + SLACK


@kernel
def buffer(lines: int, length: int, like: Array) -> Array:
    """Return zeros that start on a cache line, so that no register straddles two."""
    room = np.zeros(lines * length + 64, like.dtype)
    skip = -np.intp(room.ctypes.data) % 64 // like.itemsize
    return room[skip : skip + lines * length].reshape(lines, length)


@kernel
def transpose(rows: Array, start: int, filler: float, out: Array) -> tuple[int, int]:
    """Copy a tile into the last lines of `out`. Return its rows, and those in whole strips."""
    n, d = min(out.shape[1] - SLACK, len(rows) - start), rows.shape[1]
    strip, lanes = STRIP_BYTES // out.itemsize, REGISTER_BYTES // out.itemsize
    width, turned = (n + strip - 1) // strip * strip, n // lanes * lanes
    cells = rows.reshape(1, -1)
    for t in range(0, turned, lanes):
        if d == 1:
            store(out, len(out) - 1, t, load(cells, 0, start + t))
        else:
            for j in range(0, d, lanes):
                turn(rows, start, j, out, len(out) - d + j, t)
    for j in range(d):
        line = len(out) - d + j
        for t in range(turned, n):
            out[line, np.uintp(t)] = at(rows, (start + t, j))
        for t in range(n, width):
            out[line, t] = filler * rows[start, j]
    return n, width


@kernel
def softmax(
    joint: Array,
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
        store(scratch, 1, t, log(mass))
    score = load_wide(weights, 0, 0) * 0
    for t in range(0, width, REGISTER_BYTES // 8):
        each = fma(load_wide(scratch, 1, t), temperature, load_wide(scratch, 0, t))
        score = fma(load_wide(weights, 0, t), each, score)
    return total(score)


@kernel
def add_counts(resp: Array, width: int, count: Array) -> None:
    for k in range(len(count)):
        mass = fill_strip(resp, 0)
        for t in range(0, width, STRIP_BYTES // resp.itemsize):
            mass = mass + load_strip(resp, k, t)
        count[k] += total(mass)


@kernel
def gather(rows: Array, which: Array, n: int, padding: int, out: Array) -> int:
    """Transpose n rows, as far as `out` has lines. Repeat the first up to the returned width."""
    strip, lanes = STRIP_BYTES // out.itemsize, REGISTER_BYTES // out.itemsize
    width, d = (n + strip - 1) // strip * strip, len(out) - padding
    which[n:width] = which[0]
    for t in range(0, width, lanes):
        for j in range(0, d, lanes):
            turn(rows, which, j, out, padding + j, t)
    return width


@kernel
def select(
    values: Array, k: int, width: int, scale: float, shift: float, bars: Array, out: Array
) -> int:
    """List the places t where values[k, t]·scale + shift ≥ bars[0, t], and return how many."""
    n = 0
    for t in range(0, width, STRIP_BYTES // values.itemsize):
        found = reaching(fma(load_strip(values, k, t), scale, shift), load_strip(bars, 0, t))
        while found:
            out[n] = t + lowest_bit(found)
            n, found = n + 1, found & (found - 1)
    return n
