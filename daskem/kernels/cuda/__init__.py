"""The CUDA backend, which walks device rows a tile at a time. Only the small sums come back."""

import threading
from collections.abc import Iterator

import cupy as cp
import numpy as np

from daskem.kernels.arrays import AnyArray, Array
from daskem.kernels.batch import Batch, BatchSums
from daskem.kernels.cuda.stages import Stages, TileResp, choose_stages
from daskem.kernels.quadratic import Quadratic, RawMoments
from daskem.kernels.top_k import TopK
from daskem.kernels.top_k import plain_top_k as top_k

__all__ = ["best_forms", "evaluate", "evaluate_near", "moments", "summarize", "top_k"]

# A tile is large enough to fill the card, but its working memory stays a few hundred megabytes.
_MAX_TILE_CELLS = 1 << 25
_MAX_TILE_ROWS = 1 << 21
_ROW_ALIGNMENT = 128  # kernels read and write whole runs of up to this many rows
# Two sweeps keep the card busy, and bound the working memory however many threads Dask has.
_sweep_slots = threading.BoundedSemaphore(2)


def evaluate(form: Quadratic, rows: Array) -> Array:
    """Return each form's value at each row, (n, K), on the device."""
    form.check_columns(rows)
    dtype = form.precision(rows)
    stages = choose_stages(form, dtype, may_expand=False)
    joint = _empty_joint(stages, len(rows), dtype)
    stages.evaluate(cp.ascontiguousarray(rows, dtype), joint)
    return joint[: len(form.offsets), : len(rows)].T


def evaluate_near(form: Quadratic, rows: Array, m: int, temperature: float) -> Array:
    """Return each form's value at each row, (n, K). This backend leaves none of them out."""
    return evaluate(form, rows)


def best_forms(form: Quadratic, rows: Array) -> TopK:
    """Return the best of the forms at each row, as a `TopK` of one at temperature 0."""
    return top_k(evaluate(form, rows), np.zeros(len(form.offsets)), 1, 0.0)


def moments(centres: Array, rows: Array, resp: Array, diagonal: bool) -> RawMoments:
    """Return the rows' moments about `centres`, (K, d), under `resp`, (n, K), in float64."""
    k, d = centres.shape
    dtype = np.dtype(np.float64)
    form = Quadratic(centres, np.zeros((k, d) if diagonal else (k, d, d)), np.zeros(k))
    stages = choose_stages(form, dtype, may_expand=False)
    joint = _empty_joint(stages, len(rows), dtype)
    joint.fill(-np.inf)
    joint[:k, : len(rows)] = cp.log(resp.T.astype(dtype))
    pitch = joint.shape[1]
    tile_resp = TileResp(
        joint, tops=cp.zeros(pitch), scales=cp.ones(pitch), inverse_temperature=dtype.type(1)
    )
    stages.accumulate(cp.ascontiguousarray(rows, dtype), tile_resp)
    return stages.moments()


def summarize(form: Quadratic, batch: Batch) -> BatchSums:
    """Run the whole E-step of a batch, whose rows and weights are on the device."""
    if batch.has_other_terms:
        raise NotImplementedError("Only the CPU's kernels take noise or other log-densities.")
    form.check_columns(batch.rows)
    dtype = form.precision(batch.rows)
    stages = choose_stages(form, dtype, may_expand=True)
    with _sweep_slots:
        score = _sweep(stages, batch, dtype, len(form.offsets))
    raw = stages.moments()
    return BatchSums(score, raw.count, raw)


def _sweep(stages: Stages, batch: Batch, dtype: np.dtype, n_components: int) -> float:
    """Add every tile of a batch to the sums that `stages` holds, and return the score."""
    rows = batch.rows
    tiles = list(_even_tiles(len(rows), max(stages.n_components, rows.shape[1])))
    joint = _empty_joint(stages, tiles[0].stop, dtype)
    pitch = joint.shape[1]
    resp = TileResp(
        joint,
        tops=cp.empty(pitch, dtype),
        scales=cp.empty(pitch, dtype),
        inverse_temperature=_inverse_temperature(batch.temperature, dtype),
    )
    scores = cp.zeros(pitch)
    temperatures = np.float64(batch.temperature), resp.inverse_temperature
    normalise = stages.program.get_function("normalise")
    for tile in tiles:
        x = cp.ascontiguousarray(rows[tile], dtype)
        weights: AnyArray = np.intp(0)  # a null pointer
        if batch.weights is not None:
            weights = cp.ascontiguousarray(batch.weights[tile], dtype)
        stages.evaluate(x, joint)
        sizes = map(np.int32, (pitch, len(x), n_components))
        arguments = joint, *sizes, weights, *temperatures, resp.tops, resp.scales, scores
        normalise((pitch // _ROW_ALIGNMENT,), (_ROW_ALIGNMENT,), arguments)
        stages.accumulate(x, resp)
    return float(scores.sum())


def _inverse_temperature(temperature: float, dtype: np.dtype) -> np.floating:
    """Return 1 / temperature in `dtype`, or 0, by which the kernels know hard assignments."""
    inverse: np.floating = dtype.type(0)
    if temperature > 0:
        inverse = dtype.type(1 / max(temperature, float(np.finfo(dtype).tiny)))
    return inverse


def _even_tiles(n_rows: int, width: int) -> Iterator[slice]:
    """Cut rows into tiles of about equal length, given the cells that each row needs."""
    max_rows = max(min(_MAX_TILE_CELLS // width, _MAX_TILE_ROWS), _ROW_ALIGNMENT)
    n_tiles = -(-n_rows // max_rows)
    step = -(-n_rows // n_tiles)
    return (slice(start, start + step) for start in range(0, n_rows, step))


def _empty_joint(stages: Stages, n_rows: int, dtype: np.dtype) -> Array:
    """Return room on the device for a tile's joint log-densities, padded on both axes."""
    return cp.empty((stages.n_components, n_rows + -n_rows % _ROW_ALIGNMENT), dtype)
