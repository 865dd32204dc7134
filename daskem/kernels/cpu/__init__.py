"""The CPU backend, on kernels that Numba compiles for this processor.

`summarize` tries the ways to run an E-step that are in `routes.py`, and `layout.py` prepares their
arguments. The kernels in `sweeps.py`, `skipping.py` and `nearest/` then walk over the rows a tile
at a time. The modules here share these words:

form
    One of the K functions of a `Quadratic`, such as a component's joint log-density.
tile
    A few hundred rows, transposed, so that the rows lie along the last axis.
line
    One `tile[j]`: the values of one column, or of one component, at all the tile's rows. The
    `lines` in a shape are the d columns, with any zeros that pad them to a multiple of three.
register, lane
    One of the processor's vectors, and the place of one number in it.
strip
    The consecutive rows of a tile that a loop takes in one step. They fill four registers.
width
    The number of rows in a tile, rounded up to whole strips.
"""

import numpy as np

from daskem.kernels.arrays import Array, working_dtype
from daskem.kernels.batch import Batch, BatchSums
from daskem.kernels.cpu import layout, partial_sort, routes, sweeps
from daskem.kernels.cpu.nearest import exact, floats, labelling
from daskem.kernels.cpu.nearest.ranking import ranking_of
from daskem.kernels.cpu.routes import summarize_linear
from daskem.kernels.quadratic import Quadratic, RawMoments
from daskem.kernels.threads import cached
from daskem.kernels.top_k import TopK

__all__ = [
    "best_forms",
    "evaluate",
    "evaluate_near",
    "moments",
    "summarize",
    "summarize_linear",
    "top_k",
]

_FLOAT64 = np.dtype(np.float64)
# Ranking the centres beats measuring all their distances from so many columns on, and while there
# are so many centres for each one that is asked for.
_MIN_RANKED_COLUMNS = 48
_MIN_CENTRES_PER_RANK = 8
# Picking out each component's own rows pays if each has few, if a row's scatter costs more than its
# copy, and if there is enough work (rows × d²) to outweigh a call for each component.
_MAX_PICKED_SHARE = 0.15
_MIN_PICKED_COLUMNS = 12
_MIN_PICKED_WORK = 200_000

_SHORTCUTS = (
    routes.summarize_nearest,
    routes.summarize_tied,
    routes.summarize_expanded,
    routes.summarize_mixed_precision,
)


def evaluate(form: Quadratic, rows: Array) -> Array:
    """Return each form's value at each row, (n, K)."""
    form.check_columns(rows)
    dtype = form.precision(rows)
    tied = cached(Quadratic.split_shared, form, dtype)
    if tied is None:
        return routes.evaluate_packed(cached(layout.pack_form, form, dtype), rows).T
    rows = rows.astype(tied.origin.dtype, copy=False)
    values = np.dot(tied.slopes.astype(rows.dtype), (rows - tied.origin).T).T
    values += tied.offsets.astype(rows.dtype)
    values += evaluate(tied.shared, rows)
    return values.astype(dtype, copy=False)


def evaluate_near(form: Quadratic, rows: Array, m: int, temperature: float) -> Array:
    """Return the forms' values, (n, K), perhaps with −∞ for those that cannot matter.

    Such a value is not among its row's best m, and changes its score by less than rounding. Only
    k-means with many columns and centres leaves any out.
    """
    form.check_columns(rows)
    k, d = form.centres.shape
    dtype = form.precision(rows)
    pays = d >= _MIN_RANKED_COLUMNS and k >= _MIN_CENTRES_PER_RANK * m
    ranking = cached(ranking_of, form, dtype) if pays else None
    if ranking is None:
        return evaluate(form, rows)
    window = -temperature * np.log(routes.ROUNDING[dtype.itemsize] / k)
    values = np.empty((k, len(rows)))
    floats.evaluate(layout.read_only(rows, dtype), ranking, m, float(window), values)
    return values.T


def best_forms(form: Quadratic, rows: Array) -> TopK:
    """Return the best of the Euclidean forms at each row, as a `TopK` of one at temperature 0."""
    form.check_columns(rows)
    rows = layout.read_only(rows, form.precision(rows))
    labels = labelling.nearest_labels(form, rows)
    distances = np.empty(len(rows))
    exact.measure(rows, layout.read_only(form.centres, _FLOAT64), labels, distances)
    values = form.offsets[labels] - distances
    return TopK(values, labels[:, None], values[:, None])


def top_k(logs: Array, offsets: Array, m: int, temperature: float) -> TopK:
    """Return each row's score and best m components under `logs`, (n, K), plus `offsets`, (K,)."""
    n = len(logs)
    best = TopK(scores=np.empty(n), labels=np.empty((n, m), np.int64), joints=np.empty((n, m)))
    partial_sort.top_k(
        layout.read_only(logs.T, working_dtype(logs.dtype)),
        layout.read_only(offsets, _FLOAT64),
        float(temperature),
        layout.inverse_temperature(temperature, _FLOAT64),
        best.scores,
        best.labels,
        best.joints,
    )
    return best


def moments(centres: Array, rows: Array, resp: Array, diagonal: bool) -> RawMoments:
    """Return the rows' moments about `centres`, (K, d), under `resp`, (n, K), in float64."""
    d = rows.shape[1]
    centres = layout.pad_lines(centres, _FLOAT64, diagonal)
    rows = layout.read_only(rows, _FLOAT64)
    sums = layout.zero_sums(centres, diagonal)
    is_large = not diagonal and d >= _MIN_PICKED_COLUMNS and rows.size * d >= _MIN_PICKED_WORK
    members = np.ascontiguousarray((resp != 0).T) if is_large else None
    if members is None or members.mean() >= _MAX_PICKED_SHARE:
        sweeps.moments(rows, layout.read_only(resp, _FLOAT64), centres, *sums)
    else:  # as in a partition
        for k, indices in enumerate(map(np.flatnonzero, members)):
            picked = layout.pack_batch(Batch(rows[indices], resp[indices, k]), _FLOAT64)
            component = (array[k : k + 1] for array in (centres, *sums))
            sweeps.moments(picked.rows, picked.weights, *component)
    return layout.unpack_moments(sums, centres, d)


def summarize(form: Quadratic, batch: Batch) -> BatchSums:
    """Run the whole E-step of a batch by the first route that applies, and return its sums.

    A route returns None where it would be wrong, slower or less exact. The last always applies.
    """
    form.check_columns(batch.rows)
    for route in _SHORTCUTS:
        sums = route(form, batch)
        if sums is not None:
            return sums
    return routes.summarize_centred(form, batch)
