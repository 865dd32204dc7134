"""The loops with which a truncated E-step chooses its pairs, whatever the family."""

import numpy as np

from daskem.kernels.arrays import Array
from daskem.kernels.cpu.compiler.caching import kernel
from daskem.kernels.cpu.compiler.simd import REGISTER_BYTES, fill, fma, item, load, sum_lanes

_TILE_ROWS = 32  # which descend the tree side by side, so that none waits for its own last step


@kernel
def descend(rows: Array, normals: Array, thresholds: Array, depth: int) -> Array:
    """Return the node that each row reaches in a binary tree, after `depth` steps from node 0.

    From node i a row goes to 2i + 2 if its product with `normals[i]` exceeds `thresholds[i]`, and
    otherwise to 2i + 1. The columns are padded to whole registers.
    """
    nodes = np.zeros(len(rows), np.intp)
    for first in range(0, len(rows), _TILE_ROWS):
        last = min(first + _TILE_ROWS, len(rows)) - 1
        for _ in range(depth):
            for i0 in range(first, last + 1, 4):
                # Past the last row, that row is repeated.
                i1, i2, i3 = min(i0 + 1, last), min(i0 + 2, last), min(i0 + 3, last)
                n0, n1 = item(nodes, (i0,)), item(nodes, (i1,))
                n2, n3 = item(nodes, (i2,)), item(nodes, (i3,))
                s0 = s1 = s2 = s3 = fill(rows, 0)
                for j in range(0, rows.shape[1], REGISTER_BYTES // rows.itemsize):
                    s0 = fma(load(rows, i0, j), load(normals, n0, j), s0)
                    s1 = fma(load(rows, i1, j), load(normals, n1, j), s1)
                    s2 = fma(load(rows, i2, j), load(normals, n2, j), s2)
                    s3 = fma(load(rows, i3, j), load(normals, n3, j), s3)
                nodes[np.uintp(i0)] = 2 * n0 + 1 + (sum_lanes(s0) > item(thresholds, (n0,)))
                nodes[np.uintp(i1)] = 2 * n1 + 1 + (sum_lanes(s1) > item(thresholds, (n1,)))
                nodes[np.uintp(i2)] = 2 * n2 + 1 + (sum_lanes(s2) > item(thresholds, (n2,)))
                nodes[np.uintp(i3)] = 2 * n3 + 1 + (sum_lanes(s3) > item(thresholds, (n3,)))
    return nodes


@kernel
def expand(starts: Array, cells: Array, cell_starts: Array) -> tuple[Array, Array]:
    """Turn pairs of a component and a cell into those of the component and the cell's rows.

    Both kinds are the two arrays of `Pairs`. Cell c has the rows from `cell_starts[c]` to the next.
    """
    total = 0
    for cell in cells:
        total += item(cell_starts, (cell + 1,)) - item(cell_starts, (cell,))
    row_starts = np.zeros(len(starts), np.intp)
    rows = np.empty(total + 4, np.intp)
    end = 0
    for k in range(len(starts) - 1):
        for cell in cells[starts[k] : starts[k + 1]]:
            first = item(cell_starts, (cell,))
            n = item(cell_starts, (cell + 1,)) - first
            # Most cells have a few rows. Writing too many is faster than a loop that ends anywhere.
            i = 0
            while True:
                for t in range(4):
                    rows[np.uintp(end + i + t)] = first + i + t
                i += 4
                if i >= n:
                    break
            end += n
        row_starts[k + 1] = end
    return row_starts, rows[:total]


@kernel
def likely(
    starts: Array, listed: Array, logs: Array, log_weights: Array, n_rows: int, windows: Array
) -> Array:
    """Return the positions of the pairs within their component's window of their row's best."""
    tops = np.full(n_rows, -np.inf)
    # The first sweep keeps the pairs that are near the highest so far, and the second tests those.
    positions, ends = np.empty(len(listed), np.intp), np.empty(len(log_weights), np.intp)
    n = 0
    for k, log_weight in enumerate(log_weights):
        window = windows[k]
        for p in range(starts[k], starts[k + 1]):
            i = np.uintp(item(listed, (p,)))
            joint = item(logs, (p,)) + log_weight
            top = tops[i]
            tops[i] = joint if joint > top else top
            positions[np.uintp(n)] = p
            n += joint >= top - window
        ends[k] = n
    n_kept = start = 0
    for k, log_weight in enumerate(log_weights):
        window = windows[k]
        for p in positions[start : ends[k]]:
            positions[np.uintp(n_kept)] = p
            n_kept += item(logs, (p,)) + log_weight >= item(tops, (item(listed, (p,)),)) - window
        start = ends[k]
    return positions[:n_kept]
