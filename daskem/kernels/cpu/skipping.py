"""The E-step for full covariances, without the pairs of row and component that cannot matter.

A pair is *negligible* if its weighted responsibility is below rounding against the mean that its
component has had so far. So the test tightens for a component that holds almost nothing, and all
negligible pairs together are below rounding in every count. A row that is far from all components
has a high leverage on the scatter, and its pairs must be lower by as much.

The factors are triangular, so the first few columns, the *head*, give a partial distance to which
the rest can only add. Pairs that the head shows to be negligible go no further. The others are
*finished*: gathered by component, and evaluated on all columns as in `sweeps.summarize`.

A *block* here is up to `_BLOCK_ROWS` rows, and not a chunk of the input. Like a tile it is held
transposed, with a *line* for each column or component. Both `lines` and `head` count the padding.
"""

from typing import NamedTuple

import numpy as np

from daskem.kernels.arrays import Array
from daskem.kernels.cpu import full
from daskem.kernels.cpu.compiler.caching import kernel
from daskem.kernels.cpu.compiler.simd import STRIP_BYTES, fill_strip, load_strip, maximum, store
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
    select,
    softmax,
    store_resp,
    transpose,
)

_BLOCK_ROWS = 1024  # so that each component's few rows of a block still fill its strips
_GATHER_COST = 1.4  # what a gathered pair costs, in pairs of a sweep that skips none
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
    indices: Array  # up to a tile of those positions
    x: Array  # a tile of gathered rows
    strip: Array  # a strip of them, centred
    values: Array  # one line of a tile: one form's values at them
    centred: Array  # the whole tile, centred
    weighted: Array  # a panel of that, times the responsibilities
    others: Array  # K lines of a block for the batch's `other_logs`, or no lines


class _Queues(NamedTuple):
    """For each component, up to a tile of rows that wait to be added to its moments."""

    indices: Array  # (K, TILE_ROWS), the rows' positions in the batch
    resp: Array  # (K, LINE_LENGTH), their weighted responsibilities
    lengths: Array  # (K,)


@kernel
def _new_scratch(lines: int, other_lines: int, like: Array) -> _Scratch:
    """Return working memory for `lines` padded columns, in the precision of `like`.

    `other_lines` is K if the batch has `other_logs`, and else 0.
    """
    return _Scratch(
        thresholds=buffer(1, _BLOCK_ROWS + LINE_PADDING, like),
        selected=np.empty(_BLOCK_ROWS, np.intp),
        indices=np.empty(TILE_ROWS, np.intp),
        x=buffer(lines, LINE_LENGTH, like),
        strip=buffer(lines, STRIP_BYTES // like.itemsize, like),
        values=buffer(1, LINE_LENGTH, like),
        centred=buffer(lines, LINE_LENGTH, like),
        weighted=buffer(full.PANEL_LINES, LINE_LENGTH, like),
        others=buffer(other_lines, _BLOCK_ROWS + LINE_PADDING, like),
    )


@kernel
def _finish_selected(
    block: Array, n: int, k: int, form: PackedForm, scratch: _Scratch, joint: Array
) -> None:
    """Evaluate form k on all columns, at the rows of `block` listed in `scratch.selected[:n]`.

    The values, plus any other logs, replace those rows' entries in `joint[k]`.
    """
    centres, factors, shifts, offsets = form
    selected, indices, others = scratch.selected, scratch.indices, scratch.others
    x, strip, values = scratch.x, scratch.strip, scratch.values
    one = slice(k, k + 1)
    padding = len(x) - block.shape[1]
    for start in range(0, n, TILE_ROWS):
        m = min(TILE_ROWS, n - start)
        for i in range(m):
            indices[i] = selected[start + i]
        width = gather(block, indices, m, padding, x)
        full.evaluate(
            x, width, padding, centres[one], factors[one], shifts[one], offsets[one], strip, values
        )
        for i in range(m):
            joint[k, indices[i]] = values[0, i]
            if len(others):
                joint[k, indices[i]] += others[k, indices[i]]


@kernel
def _finish_likeliest(
    block: Array,
    width: int,
    head: int,
    form: PackedForm,
    scratch: _Scratch,
    joint: Array,
) -> tuple[Array, Array]:
    """Evaluate each row on all columns under the component that seems its likeliest.

    `joint`, (K, rows), holds upper bounds from the first `head` columns. Return each row's
    component, or −1 if it has none, and the value. `joint` gets NaN there, so that the pair is not
    selected again.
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
    values = np.full(len(block), -np.inf)
    for k in range(n_components):
        n = select(joint, k, width, 1.0, -tails[k], thresholds, selected)
        if n:
            _finish_selected(block, n, k, form, scratch, joint)
        for t in selected[:n]:
            labels[t] = k
            values[t] = joint[k, t]
            joint[k, t] = np.nan
            thresholds[0, t] = np.inf
    return labels, values


@kernel
def _finish_candidates(
    block: Array,
    width: int,
    head: int,
    form: PackedForm,
    log_floors: Array,
    scratch: _Scratch,
    joint: Array,
) -> int:
    """Replace the upper bounds in `joint` by exact values, for all pairs that may matter.

    The bounds come from the first `head` columns. A pair may matter if its bound, less its row's
    likeliest value, reaches `log_floors[k]`, with an allowance for the row's leverage. Return how
    many pairs were evaluated exactly.
    """
    thresholds, selected = scratch.thresholds, scratch.selected
    peak = form.offsets.max()
    labels, values = _finish_likeliest(block, width, head, form, scratch, joint)
    n_finished = len(block)
    for t, value in enumerate(values):
        log_leverage = np.log1p((peak - value) / block.shape[1])
        thresholds[0, t] = value - log_leverage if np.isfinite(value) else -np.inf
    for k in range(len(log_floors)):
        n = select(joint, k, width, 1.0, -log_floors[k], thresholds, selected)
        if n:
            _finish_selected(block, n, k, form, scratch, joint)
        n_finished += n
    for t, label in enumerate(labels):
        if label >= 0:
            joint[label, t] = values[t]
    return n_finished


@kernel
def _flush(
    rows: Array, k: int, centres: Array, queues: _Queues, scratch: _Scratch, sums: MomentSums
) -> None:
    """Add the rows in component k's queue to its first and second moments, and empty the queue."""
    indices, resp, lengths = queues
    x, centred, weighted = scratch.x, scratch.centred, scratch.weighted
    _, first, second = sums
    one = slice(k, k + 1)
    width = gather(rows, indices[k], lengths[k], len(x) - rows.shape[1], x)
    resp[k, lengths[k] : width] = 0
    full.accumulate(x, width, resp[one], centres[one], centred, weighted, first[one], second[one])
    lengths[k] = 0


@kernel
def _next_head(head: int, lines: int, wasted: float) -> int:
    """Return the next block's head: how many of the `lines` columns its upper bounds will use.

    `wasted` is the share of pairs that were evaluated exactly and proved negligible. The head's
    cost is kept within a factor of two of theirs. A head of all `lines` ends the use of bounds.
    """
    head_cost = (head / lines) ** 2
    wasted_cost = _GATHER_COST * wasted
    step = 3 * max(lines // 48, 1)  # about a sixteenth of the lines, in blocks of three
    if wasted_cost < head_cost / 2:
        return max(head - step, _MIN_HEAD)
    if wasted_cost > 2 * head_cost:
        head += 2 * step if wasted > 0.5 else step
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
    scratch = _new_scratch(lines, 0 if other_logs is None else n_components, rows)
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
        # The first block is short, since without counts it can leave no pair unfinished.
        stop = min(done + (_BLOCK_ROWS if done else TILE_ROWS), len(rows))
        block = rows[done:stop]
        n = len(block)

        # Find the joint log-densities, of which the negligible may stay bounds.
        for t in range(n):
            selected[t] = t
        width = gather(block, selected, n, lines - d, x[:head])
        transpose(weights[done:stop], 0, 0.0, w)
        full.evaluate(x[:head], width, lines - d, centres, factors, shifts, offsets, strip, joint)
        if other_logs is not None:
            score += load_other_logs(other_logs[done:stop], 0, w, scratch.others)
            for k in range(n_components):
                add_line(scratch.others, k, width, joint, k)
        if noise is not None:
            fill_line(joint, n_components, width, noise)
        n_finished = 0
        if head < lines:
            n_finished = _finish_candidates(block, width, head, form, log_floors, scratch, joint)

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
            head = _next_head(head, lines, n_finished / (n * n_components) - kept)
        elif done == 0 and lines >= _MIN_LINES_FOR_HEAD and kept < _MAX_KEPT_FOR_HEAD:
            head = lines // 9 * 3  # a third of the lines, in blocks of three
        done = stop
    for k in range(n_components):
        if lengths[k]:
            _flush(rows, k, centres, queues, scratch, sums)
    return score, done
