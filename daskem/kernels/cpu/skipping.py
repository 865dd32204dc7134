"""The E-step for full covariances, without the pairs of row and component that cannot matter.

A pair is void if its weighted responsibility is below rounding against the mean that its component
has had so far. So the test tightens for a component that holds almost nothing, and all void pairs
together are below rounding in every count. Rows far from all components have long levers in the
scatter, and must be lower by as much.

The factors are triangular, so the first columns give a part of each distance, and the rest can only
add to it. Pairs that this `head` shows to be void are not finished. The others are gathered by
component, and take the same arithmetic as in the dense sweep.
"""

import numpy as np

from daskem.kernels.arrays import Array
from daskem.kernels.cpu import full
from daskem.kernels.cpu.simd import (
    STRIP_BYTES,
    fill_strip,
    kernel,
    load_strip,
    maximum,
    store,
)
from daskem.kernels.cpu.tiles import (
    LINE,
    SLACK,
    TILE,
    add_counts,
    buffer,
    gather,
    select,
    softmax,
    transpose,
)

Arrays = tuple[Array, ...]

BLOCK = 1024  # rows, so that each component's few still fill its strips
_GATHERED = 1.4  # what a gathered pair costs, in dense ones
_FEWEST_LINES = 18  # below which a head saves less than it costs


@kernel
def _finish(
    rows: Array, places: Array, n: int, k: int, form: Arrays, room: Arrays, joint: Array
) -> None:
    """Set joint[k] to the whole form at n places."""
    (centres, factors, shifts, offsets), (x, strip, out, which) = form, room
    one, padding = slice(k, k + 1), len(x) - rows.shape[1]
    for start in range(0, n, TILE):
        m = min(TILE, n - start)
        for i in range(m):
            which[i] = places[start + i]
        width = gather(rows, which, m, padding, x)
        full.evaluate(
            x, width, padding, centres[one], factors[one], shifts[one], offsets[one], strip, out
        )
        for i in range(m):
            joint[k, which[i]] = out[0, i]


@kernel
def _finish_likeliest(
    rows: Array, width: int, head: int, form: Arrays, lists: Arrays, room: Arrays, joint: Array
) -> tuple[Array, Array]:
    """Finish each row's likeliest pair by the head. Move it out of `joint`, and return it."""
    (bars, places), factors = lists, form[1]
    tails = np.zeros(len(joint), joint.dtype)  # less these, the head is its columns' own density
    for k in range(len(joint)):
        for i in range(head, factors.shape[1]):
            tails[k] += np.log(factors[k, i, i])
    for t in range(0, width, STRIP_BYTES // joint.itemsize):
        top = fill_strip(joint, -np.inf)
        for k in range(len(joint)):
            top = maximum(load_strip(joint, k, t) - tails[k], top)
        store(bars, 0, t, top)
    bars[0, len(rows) : width] = np.inf
    owners, values = np.full(len(rows), -1), np.full(len(rows), -np.inf)
    for k in range(len(joint)):
        n = select(joint, k, width, 1.0, -tails[k], bars, places)
        _finish(rows, places, n, k, form, room, joint)
        for t in places[:n]:
            owners[t], values[t], joint[k, t], bars[0, t] = k, joint[k, t], np.nan, np.inf
    return owners, values


@kernel
def _finish_those_in_play(
    rows: Array,
    width: int,
    head: int,
    form: Arrays,
    log_floors: Array,
    lists: Arrays,
    room: Arrays,
    joint: Array,
) -> int:
    """Finish the pairs that each row's likeliest leaves in play, and return how many they are."""
    (bars, places), peak, n_finished = lists, form[3].max(), len(rows)
    owners, values = _finish_likeliest(rows, width, head, form, lists, room, joint)
    for t, value in enumerate(values):
        lever = np.log1p((peak - value) / rows.shape[1])
        bars[0, t] = value - lever if np.isfinite(value) else -np.inf
    for k in range(len(joint)):
        n = select(joint, k, width, 1.0, -log_floors[k], bars, places)
        _finish(rows, places, n, k, form, room, joint)
        n_finished += n
    for t, owner in enumerate(owners):
        if owner >= 0:
            joint[owner, t] = values[t]
    return n_finished


@kernel
def _flush(rows: Array, k: int, queues: Arrays, room: Arrays, sums: Arrays) -> None:
    """Add the rows in component k's queue to its moments."""
    (numbers, shares, lengths), (x, centred, scratch) = queues, room
    (centres, first, second), one = sums, slice(k, k + 1)
    width = gather(rows, numbers[k], lengths[k], len(x) - rows.shape[1], x)
    shares[k, lengths[k] : width] = 0
    full.accumulate(x, width, shares[one], centres[one], centred, scratch, first[one], second[one])
    lengths[k] = 0


@kernel
def _next_head(head: int, lines: int, in_vain: float) -> int:
    """Balance the head's cost against that of the share of pairs that were finished in vain."""
    own, step = (head / lines) ** 2, 3 * max(lines // 48, 1)
    if _GATHERED * in_vain < own / 2:
        return max(head - step, 6)
    head += step * (_GATHERED * in_vain > 2 * own) * (1 + (in_vain > 0.5))
    return head if head < 0.65 * lines else lines


@kernel
def summarize(
    rows: Array,
    weights: Array,
    form: Arrays,
    rounding: float,
    underflow: float,
    most_kept: float,
    count: Array,
    first: Array,
    second: Array,
) -> tuple[float, int]:
    """Add the moments to the last three, until a block keeps over `most_kept` of its pairs.

    Return the score, and how many rows were done.
    """
    centres, factors, shifts, offsets = form
    (n_components, lines), d = centres.shape, rows.shape[1]
    wide, x = buffer(lines, BLOCK + SLACK, rows), buffer(lines, LINE, rows)
    joint, scratch = buffer(n_components, BLOCK + SLACK, rows), buffer(2, BLOCK + SLACK, rows)
    w, bars = buffer(1, BLOCK + SLACK, rows), buffer(1, BLOCK + SLACK, rows)
    strip, places = buffer(lines, STRIP_BYTES // rows.itemsize, rows), np.empty(BLOCK, np.intp)
    to_finish = x, strip, buffer(1, LINE, rows), np.empty(TILE, np.intp)
    to_flush = x, buffer(lines, LINE, rows), buffer(full.PANEL, LINE, rows)
    numbers, lengths = np.empty((n_components, TILE), np.intp), np.zeros(n_components, np.intp)
    shares, log_floors = buffer(n_components, LINE, rows), np.empty(n_components)
    queues, sums = (numbers, shares, lengths), (centres, first, second)
    heaviest, peak, pad = weights.max(), offsets.max(), lines - d
    score, done, head, kept = 0.0, 0, lines, 0.0
    while done < len(rows) and kept <= most_kept:
        # The first block is short, since without counts it can leave no pair unfinished.
        stop = min(done + (BLOCK if done else TILE), len(rows))
        block, n, n_finished, n_kept = rows[done:stop], stop - done, 0, 0
        for t in range(n):
            places[t] = t
        width = gather(block, places, n, pad, wide[:head])
        transpose(weights[done:stop], 0, 0.0, w)
        full.evaluate(wide[:head], width, pad, centres, factors, shifts, offsets, strip, joint)
        if head < lines:
            n_finished = _finish_those_in_play(
                block, width, head, form, log_floors, (bars, places), to_finish, joint
            )
        score += softmax(joint, width, w, 1.0, 1.0, scratch)
        add_counts(joint, width, count)
        for t in range(width):
            bars[0, t] = d / (d + peak - scratch[0, t]) if t < n else np.inf
        for k in range(n_components):
            floor = rounding * count[k] / stop
            log_floors[k] = max(np.log(floor / heaviest), underflow) if floor > 0 else underflow
            if count[k] > 0:
                m = select(joint, k, width, 1 / floor, 0.0, bars, places)
                for t in places[:m]:
                    numbers[k, lengths[k]], shares[k, lengths[k]] = done + t, joint[k, t]
                    lengths[k] += 1
                    if lengths[k] == TILE:
                        _flush(rows, k, queues, to_flush, sums)
                n_kept += m
        kept = n_kept / (n * n_components)
        if head < lines:
            head = _next_head(head, lines, n_finished / (n * n_components) - kept)
        elif done == 0 and lines >= _FEWEST_LINES and kept < 0.3:
            head = lines // 9 * 3
        done = stop
    for k in range(n_components):
        if lengths[k]:
            _flush(rows, k, queues, to_flush, sums)
    return score, done
