"""The E-step for full covariances, without the pairs of row and component that cannot matter.

A pair is *negligible* if its weighted responsibility is below rounding against the mean that its
component has had so far. So the test tightens for a component that holds almost nothing, and all
negligible pairs together are below rounding in every count. A row that is far from all components
has a high leverage on the scatter, and its pairs must be lower by as much.

The factors are triangular, so the first few columns, the *head*, give a partial distance to which
the rest can only add. Pairs that the head shows to be negligible go no further. The others are
gathered by component, and their bounds are extended to twice the columns and tested again, until
they are *finished*: evaluated on all columns as in `sweeps.summarize`.

A *block* here is up to `_BLOCK_ROWS` rows, and not a chunk of the input. Like a tile it is held
transposed, with a *line* for each column or component. Both `lines` and `head` count the padding.
"""

from typing import NamedTuple

import numpy as np

from daskem.kernels.arrays import Array
from daskem.kernels.cpu import full
from daskem.kernels.cpu.compiler.blocks import PANEL_LINES
from daskem.kernels.cpu.compiler.caching import kernel
from daskem.kernels.cpu.compiler.elementary import log
from daskem.kernels.cpu.compiler.simd import (
    STRIP_BYTES,
    fill_strip,
    item,
    load_strip,
    maximum,
    store,
)
from daskem.kernels.cpu.layout import MomentSums, PackedForm
from daskem.kernels.cpu.tiles import (
    LINE_LENGTH,
    LINE_PADDING,
    TILE_ROWS,
    add_counts,
    add_line,
    buffer,
    fill_line,
    gather,
    load_other_logs,
    reselect,
    select,
    softmax,
    store_resp,
    transpose,
    whole_strips,
)

_BLOCK_ROWS = 1024  # so that each component's few rows of a block still fill its strips
_GATHERED_BYTES = 512  # of each line at a time, so that gathered rows stay in the first cache
_GATHER_LINES = 15  # gathering so many lines of a row costs as much as evaluating them
# The first block gives the components their first counts, without which no pair is negligible.
_MIN_FIRST_ROWS = 128
_FIRST_ROWS_PER_COMPONENT = 4
_MIN_HEAD = 6  # lines; a shorter head rules out almost nothing
# A head saves less than it costs with fewer lines in all, if it is a larger share of them, or if a
# larger share of the pairs is kept.
_MIN_LINES_FOR_HEAD = 18
_MAX_HEAD_SHARE = 0.65
_MAX_KEPT_FOR_HEAD = 0.3


class _Scratch(NamedTuple):
    """The working memory of one call of `summarize`."""

    thresholds: Array  # one line of a block: what each row's pairs must reach to be selected
    selected: Array  # the positions in a block of the rows that were selected
    values: Array  # one line of a block: each row's value under its likeliest component
    few: Array  # a few strips of gathered rows
    strip: Array  # one of them, centred
    rest: Array  # one line of those strips: what one form's bounds lack at their rows
    zero: Array  # (1,), the offset of that
    x: Array  # a tile of gathered rows, which is centred in place
    weighted: Array  # a panel of that, times the responsibilities


class _Queues(NamedTuple):
    """For each component, up to a tile of rows that wait to be added to its moments."""

    indices: Array  # (K, TILE_ROWS), the rows' positions in the batch
    resp: Array  # (K, LINE_LENGTH), their weighted responsibilities
    lengths: Array  # (K,)


@kernel
def _new_scratch(lines: int, like: Array) -> _Scratch:
    """Return working memory for `lines` padded columns, in the precision of `like`."""
    few = _GATHERED_BYTES // like.itemsize
    return _Scratch(
        thresholds=buffer(1, _BLOCK_ROWS + LINE_PADDING, like),
        selected=np.empty(_BLOCK_ROWS, np.intp),
        values=buffer(1, _BLOCK_ROWS, like),
        few=buffer(lines, few, like),
        strip=buffer(lines, STRIP_BYTES // like.itemsize, like),
        rest=buffer(1, few, like),
        zero=np.zeros(1, like.dtype),
        x=buffer(lines, LINE_LENGTH, like),
        weighted=buffer(PANEL_LINES, LINE_LENGTH, like),
    )


@kernel
def _extend_selected(
    block: Array,
    n: int,
    k: int,
    head: int,
    stop: int,
    form: PackedForm,
    scratch: _Scratch,
    joint: Array,
) -> None:
    """Extend bounds in `joint[k]` from the first `head` lines to the first `stop` lines.

    They are those of the rows of `block` that are listed in `scratch.selected[:n]`.
    """
    centres, factors, shifts, _ = form
    centre, factor, shift = centres[k : k + 1], factors[k : k + 1], shifts[k : k + 1]
    selected, x, strip, rest = scratch.selected, scratch.few[:stop], scratch.strip, scratch.rest
    padding = centres.shape[1] - block.shape[1]
    step = x.shape[1]
    selected[n : whole_strips(n, x)] = selected[0]
    for start in range(0, n, step):
        m = min(step, n - start)
        width = whole_strips(m, x)
        gather(block, selected, start, width, padding, x)
        full.evaluate(x, width, padding, head, centre, factor, shift, scratch.zero, strip, rest)
        for i in range(m):
            joint[k, np.uintp(item(selected, (start + i,)))] += rest[0, i]


@kernel
def _finish_likeliest(
    block: Array,
    width: int,
    head: int,
    form: PackedForm,
    scratch: _Scratch,
    joint: Array,
) -> Array:
    """Evaluate each row on all columns under the component that seems its likeliest.

    `joint`, (K, rows), holds upper bounds from the first `head` columns. Return each row's
    component, or −1 if it has none. The value goes to `scratch.values`, and `joint` gets NaN there,
    so that the pair is not selected again.
    """
    n_components = len(form.offsets)
    factors, thresholds, selected = form.factors, scratch.thresholds, scratch.selected
    tails = np.zeros(n_components, joint.dtype)  # less these, the head is its columns' own density
    for k in range(n_components):
        for i in range(head, factors.shape[1]):
            tails[k] += np.log(factors[k, i, i])
    for t in range(0, width, STRIP_BYTES // joint.itemsize):
        top = fill_strip(joint, -np.inf)
        for k in range(n_components):
            top = maximum(load_strip(joint, k, t) - tails[k], top)
        store(thresholds, 0, t, top)
    thresholds[0, len(block) : width] = np.inf
    labels = np.full(len(block), -1)
    values = scratch.values
    values[0, :width] = -np.inf
    for k in range(n_components):
        n = select(joint, k, width, 1.0, -tails[k], thresholds, selected)
        if n:
            _extend_selected(block, n, k, head, factors.shape[1], form, scratch, joint)
        for t in selected[:n]:
            labels[t] = k
            values[0, t] = joint[k, t]
            joint[k, t] = np.nan
            thresholds[0, t] = np.inf
    return labels


@kernel
def _extension_cost(head: int, stop: int, lines: int) -> float:
    """Return the cost of extending a bound from `head` to `stop` lines, in pairs of a sweep."""
    return (stop**2 - head**2 + _GATHER_LINES * stop) / lines**2


@kernel
def _finish_candidates(
    block: Array,
    width: int,
    head: int,
    form: PackedForm,
    log_floors: Array,
    scratch: _Scratch,
    joint: Array,
) -> float:
    """Replace the upper bounds in `joint` by exact values, for all pairs that may matter.

    The bounds come from the first `head` columns. A pair may matter if its bound, less its row's
    likeliest value, reaches `log_floors[k]`, with an allowance for the row's leverage. Return the
    cost, in pairs of a sweep that skips none.
    """
    thresholds, selected, values = scratch.thresholds, scratch.selected, scratch.values
    lines = form.centres.shape[1]
    peak = form.offsets.max()
    labels = _finish_likeliest(block, width, head, form, scratch, joint)
    cost = len(block) * _extension_cost(head, lines, lines)
    for t in range(0, width, STRIP_BYTES // joint.itemsize):
        value = load_strip(values, 0, t)
        log_leverage = log(1 + (peak - value) / block.shape[1])
        store(thresholds, 0, t, maximum(value - log_leverage, -np.inf))  # which replaces a NaN
    thresholds[0, len(block) : width] = np.inf
    for k, log_floor in enumerate(log_floors):
        n = select(joint, k, width, 1.0, -log_floor, thresholds, selected)
        start = head
        while n and start < lines:
            stop = 2 * start if 2 * start < _MAX_HEAD_SHARE * lines else lines
            _extend_selected(block, n, k, start, stop, form, scratch, joint)
            cost += n * _extension_cost(start, stop, lines)
            n = reselect(joint, k, -log_floor, thresholds, selected, n) if stop < lines else 0
            start = stop
    for t, label in enumerate(labels):
        if label >= 0:
            joint[label, t] = values[0, t]
    return cost


@kernel
def _flush(
    rows: Array, k: int, centres: Array, queues: _Queues, scratch: _Scratch, sums: MomentSums
) -> None:
    """Add the rows in component k's queue to its first and second moments, and empty the queue."""
    indices, resp, lengths = queues
    x, weighted = scratch.x, scratch.weighted
    _, first, second = sums
    one = slice(k, k + 1)
    width = whole_strips(lengths[k], x)
    indices[k, lengths[k] : width] = indices[k, 0]
    resp[k, lengths[k] : width] = 0
    padding = len(x) - rows.shape[1]
    gather(rows, indices[k], np.intp(0), width, padding, x)
    full.accumulate(
        x, width, padding, resp[one], centres[one], x, weighted, first[one], second[one]
    )
    lengths[k] = 0


@kernel
def _next_head(head: int, lines: int, cost: float, kept: float) -> int:
    """Return the next block's head: how many of the `lines` columns its upper bounds will use.

    `cost` is what extending the bounds took, as a share of a sweep that skips no pair, and `kept`
    the share of pairs that mattered. What the others wasted is kept between one and three times the
    head's own cost. A head of all `lines` ends the use of bounds.
    """
    head_cost = (head / lines) ** 2
    wasted = cost - kept * _extension_cost(head, lines, lines)
    step = 3 * max(lines // 48, 1)  # about a sixteenth of the lines, in blocks of three
    if head_cost + cost > 1:
        head += 2 * step
    elif wasted > 3 * head_cost:
        head += step
    elif wasted < head_cost:
        head = max(head - step, _MIN_HEAD)
    return head if head < _MAX_HEAD_SHARE * lines else lines


@kernel
def summarize(
    rows: Array,
    weights: Array,
    noise: float | None,
    other_logs: Array,
    resp: Array,
    form: PackedForm,
    sums: MomentSums,
    rounding: float,
    underflow: float,
    max_kept: float,
) -> tuple[float, int]:
    """Run the E-step at temperature 1, skipping negligible pairs of row and component.

    Return the score, and the number of rows that were done. It stops early, and leaves the other
    rows to the caller, once a block of rows keeps a share over `max_kept` of its pairs.

    The first five arguments are fields of a `PackedBatch`. `rounding` is the share of a count that
    cannot matter, and `underflow` the logarithm of the least responsibility. The moments are added
    to `sums`.
    """
    centres, factors, shifts, offsets = form
    count = sums.counts
    n_components, lines = centres.shape
    d = rows.shape[1]
    length = _BLOCK_ROWS + LINE_PADDING
    x = buffer(lines, length, rows)
    w = buffer(1, length, rows)
    joint = buffer(len(count), length, rows)
    tops = buffer(2, length, rows)
    others = buffer(0 if other_logs is None else n_components, length, rows)
    scratch = _new_scratch(lines, rows)
    thresholds, selected, strip = scratch.thresholds, scratch.selected, scratch.strip
    queues = _Queues(
        indices=np.empty((n_components, TILE_ROWS), np.intp),
        resp=buffer(n_components, LINE_LENGTH, rows),
        lengths=np.zeros(n_components, np.intp),
    )
    queued_indices, queued_resp, lengths = queues
    log_floors = np.empty(n_components)
    max_weight = weights.max()
    peak = offsets.max() if noise is None else max(offsets.max(), noise)
    score, done, head, kept = 0.0, 0, lines, 0.0
    while done < len(rows) and kept <= max_kept:
        n_rows = _BLOCK_ROWS if head < lines else TILE_ROWS  # all lines of more leave the cache
        if done == 0:
            n_rows = min(max(_FIRST_ROWS_PER_COMPONENT * n_components, _MIN_FIRST_ROWS), n_rows)
        stop = min(done + n_rows, len(rows))
        block = rows[done:stop]
        n = len(block)

        # Find the joint log-densities, of which the negligible may stay bounds.
        width = whole_strips(n, x)
        for t in range(width):
            selected[t] = min(t, n - 1)
        gather(block, selected, np.intp(0), width, lines - d, x[:head])
        transpose(weights[done:stop], 0, 0.0, w)
        full.evaluate(
            x[:head],
            width,
            lines - d,
            full.NO_HEAD,
            centres,
            factors,
            shifts,
            offsets,
            strip,
            joint,
        )
        if other_logs is not None:
            score += load_other_logs(other_logs[done:stop], 0, w, others)
            for k in range(n_components):
                add_line(others, k, width, joint, k)
        if noise is not None:
            fill_line(joint, n_components, width, noise)
        cost = 0.0
        if head < lines:
            cost = _finish_candidates(block, width, head, form, log_floors, scratch, joint)

        score += softmax(joint, width, w, 1.0, 1.0, tops)
        add_counts(joint, width, count)
        if resp is not None:
            store_resp(joint, resp[done:stop])

        # Queue the pairs that are not negligible. A threshold is one over its row's leverage.
        for t in range(width):
            thresholds[0, t] = d / (d + peak - tops[0, t]) if t < n else np.inf
        n_kept = 0
        for k in range(n_components):
            floor = rounding * count[k] / stop
            log_floors[k] = max(np.log(floor / max_weight), underflow) if floor > 0 else underflow
            if count[k] > 0:
                m = select(joint, k, width, 1 / floor, 0.0, thresholds, selected)
                for t in selected[:m]:
                    queued_indices[k, lengths[k]] = done + t
                    queued_resp[k, lengths[k]] = joint[k, t]
                    lengths[k] += 1
                    if lengths[k] == TILE_ROWS:
                        _flush(rows, k, centres, queues, scratch, sums)
                n_kept += m

        kept = n_kept / (n * n_components)
        if head < lines:
            head = _next_head(head, lines, cost / (n * n_components), kept)
        elif done == 0 and lines >= _MIN_LINES_FOR_HEAD and kept < _MAX_KEPT_FOR_HEAD:
            head = max(lines // 12 * 3, _MIN_HEAD)  # a quarter of the lines, in blocks of three
        done = stop
    for k in range(n_components):
        if lengths[k]:
            _flush(rows, k, centres, queues, scratch, sums)
    return score, done
