"""The E-step of hard k-means, in which each row goes whole to its nearest centre.

One matrix product ranks the centres. Its squares are expanded and so lose digits, so centres that
it cannot tell apart are compared again by their exact distances.
"""

from typing import Any

import numpy as np

from daskem.kernels.arrays import Array
from daskem.kernels.cpu import expanded
from daskem.kernels.cpu.simd import (
    REGISTER_BYTES,
    STRIP_BYTES,
    at,
    at_least,
    fill_strip,
    fma,
    kernel,
    load,
    load_strip,
    load_wide,
    maximum,
    store,
)
from daskem.kernels.cpu.tiles import LINE, TILE, buffer, gather


@kernel
def _rank(x: Array, width: int, linear: Any, joint: Array, found: Array) -> None:
    """Set `joint` to bounds above the forms, and the three lines of `found` for each row.

    They are a bound below its best, how many centres reach that, and the sum of their numbers.
    """
    origin, coefficients, offsets, doubts, share = linear
    for t in range(0, width, STRIP_BYTES // x.itemsize):
        length = fill_strip(x, 0)
        for j in range(len(x)):
            c = load_strip(x, j, t) - origin[j]
            store(x, j, t, c)
            length = fma(c, c, length)
        store(found, 0, t, length * share)
    expanded.evaluate(x, width, coefficients, offsets, joint)
    for t in range(0, width, STRIP_BYTES // x.itemsize):
        top = fill_strip(x, -np.inf)
        for k in range(len(doubts)):
            top = maximum(load_strip(joint, k, t) - doubts[k], top)
        bar, hits, label = top - load_strip(found, 0, t), fill_strip(x, 0), fill_strip(x, 0)
        for k in range(len(doubts)):
            hit = at_least(load_strip(joint, k, t), bar)
            hits, label = hits + hit, fma(hit, k, label)
        store(found, 0, t, bar)
        store(found, 1, t, hits)
        store(found, 2, t, label)


@kernel
def _settle(row: Array, centres: Array, offsets: Array, bounds: Array, bar: float) -> int:
    """Return the nearest of the centres that are not ruled out, and of a tie the first."""
    best, label = -np.inf, 0
    for k in range(len(centres)):
        if not bounds[k] < bar:
            distance = 0.0
            for j in range(len(row)):
                distance += (row[j] - centres[k, j]) ** 2
            if offsets[k] - distance > best:
                best, label = offsets[k] - distance, k
    return label


@kernel
def summarize(
    rows: Array,
    weights: Array,
    linear: Any,
    centres: Array,
    offsets: Array,
    count: Array,
    first: Array,
    second: Array,
) -> None:
    """Add each row's moments about its nearest centre to the last three."""
    d, lanes = rows.shape[1], REGISTER_BYTES // 8
    x, found = buffer(d, LINE, rows), buffer(3, LINE, rows)
    joint, places = buffer(len(linear[2]), LINE, rows), np.empty(TILE, np.intp)
    for start in range(0, len(rows), TILE):
        n = min(TILE, len(rows) - start)
        for t in range(n):
            places[t] = start + t
        _rank(x, gather(rows, places, n, 0, x), linear, joint, found)
        for t in range(n):
            if found[1, t] != 1:
                found[2, t] = _settle(rows[start + t], centres, offsets, joint[:, t], found[0, t])
        for t in range(n):
            k, weight = np.uintp(found[2, t]), at(weights, (start + t, 0))
            count[k] += weight
            for j in range(0, d - lanes + 1, lanes):
                c = load_wide(rows, start + t, j) - load(centres, k, j)
                weighted = c * weight
                store(first, k, j, load(first, k, j) + weighted)
                store(second, k, j, fma(weighted, c, load(second, k, j)))
            for j in range(d - d % lanes, d):
                gap, column = at(rows, (start + t, j)) - centres[k, np.uintp(j)], np.uintp(j)
                first[k, column] += weight * gap
                second[k, column] += weight * gap * gap
