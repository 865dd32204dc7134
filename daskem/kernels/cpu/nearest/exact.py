"""What k-means computes in float64: single distances, and the moments of each cluster's rows."""

from typing import Any, TypeAlias

import numpy as np

from daskem.kernels.arrays import Array
from daskem.kernels.cpu.compiler.caching import kernel
from daskem.kernels.cpu.compiler.simd import (
    REGISTER_BYTES,
    fill,
    fma,
    item,
    load,
    load_float64,
    prefetch,
    store,
    sum_lanes,
)
from daskem.kernels.cpu.tiles import buffer

#: Each cluster's count, (K,), and its first and second moments, (K, d).
Sums: TypeAlias = tuple[Array, Array, Array]

_LANES = REGISTER_BYTES // 8
_MAX_UNSORTED_CELLS = 1 << 13  # K·d, up to which the centres and their sums fit the second cache


@kernel
def squared_distance(rows: Array, i: int, centres: Array, k: int) -> float:
    """Return ‖rows[i] − centres[k]‖², computed in float64."""
    d = rows.shape[1]
    squares = fill(centres, 0)
    for j in range(0, d - d % _LANES, _LANES):
        c = load_float64(rows, i, j) - load(centres, k, j)
        squares = fma(c, c, squares)
    rest = 0.0
    for j in range(d - d % _LANES, d):
        rest += (item(rows, (i, j)) - item(centres, (k, j))) ** 2
    return float(sum_lanes(squares) + rest)


@kernel
def measure(rows: Array, centres: Array, labels: Array, out: Array) -> None:
    """Set `out`, (n,), to the squared distance of each row from the centre that its label names."""
    for i in range(len(rows)):
        out[i] = squared_distance(rows, i, centres, labels[i])


@kernel
def _order_by_label(labels: Array, n_centres: int) -> tuple[Array, Array]:
    """Return the indices that sort the labels stably, and where each label's end among them."""
    ends = np.zeros(n_centres + 1, np.intp)
    for i in range(len(labels)):
        ends[np.uintp(labels[i] + 1)] += 1
    for k in range(n_centres):
        ends[k + 1] += ends[k]
    order = np.empty(len(labels), np.intp)
    for i in range(len(labels)):
        own = np.uintp(labels[i])
        order[np.uintp(ends[own])] = i
        ends[own] += 1
    return order, ends


@kernel
def _move_to_mean(centres: Array, k: int, sums: Sums) -> float:
    """Turn a cluster's sums about its centre into its mean and scatter. Return its inertia."""
    count, first, second = sums
    d = centres.shape[1]
    per_weight = 1 / count[k] if count[k] else 0.0
    inertia, rest = fill(centres, 0), 0.0
    for j in range(0, d - d % _LANES, _LANES):
        total, squares = load(first, k, j), load(second, k, j)
        inertia = inertia + squares
        store(first, k, j, load(centres, k, j) + total * per_weight)
        store(second, k, j, squares - total * per_weight * total)
    for j in range(d - d % _LANES, d):
        rest += second[k, j]
        second[k, j] -= first[k, j] * per_weight * first[k, j]
        first[k, j] = centres[k, j] + first[k, j] * per_weight
    return float(sum_lanes(inertia) + rest)


@kernel
def _sum_in_order(rows: Array, weights: Array, labels: Array, centres: Array, sums: Sums) -> float:
    """Fill `sums` for `moments`, taking the rows as they come, and return the inertia."""
    count, first, second = sums
    n, d = rows.shape
    pitch = d + -d % _LANES
    table = buffer(len(centres), 3 * pitch, count)  # a centre and its two sums, in whole registers
    for line in range(len(centres)):
        for j in range(d):
            table[line, j] = centres[line, j]
    cells = rows.reshape(1, -1)
    # A row's last register may reach into the next rows, and adds those to the padding.
    n_in_registers = max(n - (pitch - 1) // d, 0)
    for i in range(n_in_registers):
        k = np.uintp(item(labels, (i,)))
        weight = item(weights, (i, 0))
        count[k] += weight
        for j in range(0, pitch, _LANES):
            c = load_float64(cells, 0, i * d + j) - load(table, k, j)
            weighted = c * weight
            store(table, k, pitch + j, load(table, k, pitch + j) + weighted)
            store(table, k, 2 * pitch + j, fma(weighted, c, load(table, k, 2 * pitch + j)))
    for i in range(n_in_registers, n):
        line, weight = labels[i], weights[i, 0]
        count[line] += weight
        for j in range(d):
            difference = rows[i, j] - table[line, j]
            table[line, pitch + j] += weight * difference
            table[line, 2 * pitch + j] += weight * difference * difference
    inertia = 0.0
    for line in range(len(centres)):
        for j in range(d):
            first[line, j], second[line, j] = table[line, pitch + j], table[line, 2 * pitch + j]
        inertia += _move_to_mean(centres, line, sums)
    return inertia


@kernel
def four_from(order: Array, start: int, stop: int) -> tuple[Any, ...]:
    """Return the four entries from order[start] on. Those from `stop` on repeat the one before."""
    last = stop - 1
    return (
        item(order, (min(start, last),)),
        item(order, (min(start + 1, last),)),
        item(order, (min(start + 2, last),)),
        item(order, (min(start + 3, last),)),
    )


@kernel
def _sum_by_cluster(
    rows: Array, weights: Array, labels: Array, centres: Array, sums: Sums
) -> float:
    """Do as `_sum_in_order`, but one cluster after the other, so that its sums stay in the cache.

    Four rows share each load and store of the sums. A cluster's last four may repeat a row, with a
    weight of 0.
    """
    count, first, second = sums
    d = rows.shape[1]
    order, ends = _order_by_label(labels, len(centres))
    inertia = 0.0
    for k in range(len(centres)):
        for j in range(d):
            first[k, j], second[k, j] = 0.0, 0.0
        stop = ends[k]
        for start in range(ends[k - 1] if k else 0, stop, 4):
            own = four_from(order, start, stop)
            upcoming = four_from(order, min(start + 4, stop), len(order))
            shares = (
                item(weights, (own[0], 0)),
                item(weights, (own[1], 0)) * (start + 1 < stop),
                item(weights, (own[2], 0)) * (start + 2 < stop),
                item(weights, (own[3], 0)) * (start + 3 < stop),
            )
            for j in range(0, d - d % _LANES, _LANES):
                centre, total, squares = load(centres, k, j), load(first, k, j), load(second, k, j)
                for r in range(4):
                    prefetch(rows, upcoming[r] * d + j)
                    c = load_float64(rows, own[r], j) - centre
                    weighted = c * shares[r]
                    total, squares = total + weighted, fma(weighted, c, squares)
                store(first, k, j, total)
                store(second, k, j, squares)
            for r in range(4):
                count[k] += shares[r]
                for j in range(d - d % _LANES, d):
                    difference = rows[own[r], j] - centres[k, j]
                    first[k, j] += shares[r] * difference
                    second[k, j] += shares[r] * difference * difference
        inertia += _move_to_mean(centres, k, sums)
    return inertia


def moments(rows: Array, weights: Array, labels: Array, centres: Array) -> tuple[float, Sums]:
    """Return the inertia, and each cluster's count, (K,), mean and diagonal scatter, (K, d).

    `weights` is (n, 1).
    """
    sums = np.zeros(len(centres)), np.empty(centres.shape), np.empty(centres.shape)
    add_up = _sum_in_order if centres.size <= _MAX_UNSORTED_CELLS else _sum_by_cluster
    return add_up(rows, weights, labels, centres, sums), sums
