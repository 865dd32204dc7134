"""The nearest centres: for the E-step of hard k-means, and for any k-means' predictions.

One matrix product ranks the centres. Its squares are expanded and so lose digits, so centres that
it cannot tell apart are compared again by their exact distances.
"""

from typing import Any

import numpy as np

from daskem.kernels.arrays import Array
from daskem.kernels.cpu.blocks import MULTIPLIED, multiply
from daskem.kernels.cpu.simd import (
    REGISTER_BYTES,
    STRIP_BYTES,
    at,
    at_least,
    below,
    fill,
    fill_strip,
    fma,
    kernel,
    load,
    load_strip,
    load_wide,
    lowest_bit,
    maximum,
    minimum,
    prefetch,
    reaching,
    store,
    total,
)
from daskem.kernels.cpu.tiles import SLACK, buffer, transpose

_TILE_BYTES = 1 << 13


@kernel
def _bound(x: Array, t: int, origin: Array, coefficients: Array, joint: Array) -> Any:
    """Set a strip of `joint` to bounds above the forms. Return ‖x − origin‖²."""
    length = fill_strip(x, 0)
    for j in range(len(x)):
        c = load_strip(x, j, t) - origin[j]
        store(x, j, t, c)
        length = fma(c, c, length)
    for k in range(0, len(coefficients), MULTIPLIED):
        multiply(coefficients, k, x, t, joint)
    return length


@kernel
def _distance(rows: Array, i: int, centres: Array, k: int) -> float:
    d, lanes = rows.shape[1], REGISTER_BYTES // 8
    squares, rest = fill(centres, 0), 0.0
    for j in range(0, d - d % lanes, lanes):
        gap = load_wide(rows, i, j) - load(centres, k, j)
        squares = fma(gap, gap, squares)
    for j in range(d - d % lanes, d):
        rest += (rows[i, j] - centres[k, j]) ** 2
    return float(total(squares) + rest)


@kernel
def _rank(x: Array, width: int, linear: Any, joint: Array, found: Array) -> None:
    """Set `joint` to bounds above the forms, and the three lines of `found` for each row.

    They are a bound below its best, how many centres reach that, and the sum of their numbers.
    """
    origin, coefficients, doubts, share = linear
    for t in range(0, width, STRIP_BYTES // x.itemsize):
        length = _bound(x, t, origin, coefficients, joint)
        top = fill_strip(x, -np.inf)
        for k in range(len(doubts)):
            top = maximum(load_strip(joint, k, t) - doubts[k], top)
        bar, hits, label = top - length * share, fill_strip(x, 0), fill_strip(x, 0)
        for k in range(len(doubts)):
            hit = at_least(load_strip(joint, k, t), bar)
            hits, label = hits + hit, fma(hit, k, label)
        store(found, 0, t, bar)
        store(found, 1, t, hits)
        store(found, 2, t, label)


@kernel
def _settle(rows: Array, i: int, centres: Array, offsets: Array, bounds: Array, bar: float) -> int:
    """Return the nearest of the centres that are not ruled out, and of a tie the first."""
    best, label = -np.inf, 0
    for k in range(len(centres)):
        if not bounds[k] < bar:
            value = offsets[k] - _distance(rows, i, centres, k)
            if value > best:
                best, label = value, k
    return label


@kernel
def evaluate(
    rows: Array, linear: Any, centres: Array, offsets: Array, m: int, reach: float, out: Array
) -> None:
    """Set `out`, (K, rows), to the forms among a row's best m or within `reach` of its best.

    Others may be left at −∞.
    """
    (origin, coefficients, doubts, share), strip = linear, STRIP_BYTES // rows.itemsize
    x, joint = buffer(rows.shape[1], strip + SLACK, rows), buffer(len(centres), strip, rows)
    best = buffer(m, strip, rows)  # the highest bounds below the forms, in order
    for start in range(0, len(rows), strip):
        n, _ = transpose(rows, start, 1.0, x)
        length = _bound(x, 0, origin, coefficients, joint)
        best[:] = -np.inf
        for k in range(len(centres)):
            value = load_strip(joint, k, 0) - doubts[k]
            if reaching(value, load_strip(best, m - 1, 0)):
                for rank in range(m):
                    held = load_strip(best, rank, 0)
                    store(best, rank, 0, maximum(value, held))
                    value = minimum(held, value)
        bar = minimum(load_strip(best, m - 1, 0), load_strip(best, 0, 0) - reach) - length * share
        for k in range(len(centres)):
            out[k, start : start + n] = -np.inf
            found = ~below(load_strip(joint, k, 0), bar)
            while found and lowest_bit(found) < n:
                t = lowest_bit(found)
                out[k, start + t] = offsets[k] - _distance(rows, start + t, centres, k)
                found &= found - 1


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
    narrow: Array,
) -> float:
    """Set the three sums to each row's moments about its nearest centre. Return the score.

    If `linear` has a narrower type than the rows, `narrow` is room for a tile of them in it.
    Otherwise it has one dimension, which chooses at compile time.
    """
    (n_centres, d), lanes = centres.shape, REGISTER_BYTES // 8
    # Few rows at a time, and sums on whole registers, so that all stays in the first cache.
    like = linear[0]
    step = max(min(_TILE_BYTES // (d * STRIP_BYTES), 4), 1) * STRIP_BYTES // like.itemsize
    x, found = buffer(d, step + SLACK, like), buffer(3, step + SLACK, like)
    joint, pitch = buffer(n_centres, step + SLACK, like), d + -d % lanes
    cells = rows.reshape(1, -1)
    held = buffer(n_centres, 3 * pitch, count)  # each centre, and its two sums
    for k in range(n_centres):
        for j in range(d):
            held[k, j] = centres[k, j]
    for start in range(0, len(rows), step):
        if narrow.ndim == 1:
            n, width = transpose(rows, start, 1.0, x)
        else:
            n, flat = min(step, len(rows) - start), narrow.reshape(-1)
            for i in range(n * d):
                flat[i] = at(cells, (0, start * d + i))
            n, width = transpose(narrow[:n], 0, 1.0, x)
        _rank(x, width, linear, joint, found)
        for t in range(n):
            if at(found, (1, t)) != 1:
                found[2, t] = _settle(rows, start + t, centres, offsets, joint[:, t], found[0, t])
        for t in range(n):
            own, weight = np.uintp(at(found, (2, t))), at(weights, (start + t, 0))
            count[own] += weight
            # The last register may reach into the next row, and adds that to the padding.
            whole = d if (len(rows) - start - t) * d >= pitch else d - d % lanes
            for j in range(0, whole, lanes):
                prefetch(cells, (start + t + 2 * step) * d + j)
                c = load_wide(cells, 0, (start + t) * d + j) - load(held, own, j)
                weighted = c * weight
                store(held, own, pitch + j, load(held, own, pitch + j) + weighted)
                store(held, own, 2 * pitch + j, fma(weighted, c, load(held, own, 2 * pitch + j)))
            for j in range(whole, d):
                gap = rows[start + t, j] - held[own, j]
                held[own, pitch + j] += weight * gap
                held[own, 2 * pitch + j] += weight * gap * gap
    score = 0.0
    for k in range(n_centres):
        score += count[k] * offsets[k] if count[k] else 0.0
        for j in range(d):
            first[k, j], second[k, j] = held[k, pitch + j], held[k, 2 * pitch + j]
            score -= second[k, j]
    return score
