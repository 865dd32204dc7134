"""The CUDA backend: walks device rows a tile at a time. Only the small sums come back."""

import threading
from collections.abc import Iterator

import cupy as cp
import numpy as np

from daskem.kernels.arrays import Array
from daskem.kernels.cuda.stages import Shares, Stages, choose
from daskem.kernels.quadratic import Quadratic, RawMoments
from daskem.kernels.top_k import plain_top_k as leaders

__all__ = ["evaluate", "evaluate_near", "leaders", "moments", "summarize"]

_TILE_CELLS = 1 << 25
_PITCH = 128  # kernels read and write whole runs of up to this many rows
# Two sweeps keep the card busy, and bound the working memory however many threads Dask has.
_sweeping = threading.BoundedSemaphore(2)


def evaluate(form: Quadratic, rows: Array) -> Array:
    form.check(rows)
    dtype = form.precision(rows)
    stages = choose(form, dtype, expand=False)
    joint = _joint(stages, len(rows), dtype)
    stages.evaluate(cp.ascontiguousarray(rows, dtype), joint)
    return joint[: len(form.offsets), : len(rows)].T


def evaluate_near(form: Quadratic, rows: Array, m: int, temperature: float) -> Array:
    return evaluate(form, rows)


def moments(centres: Array, rows: Array, resp: Array, diagonal: bool) -> RawMoments:
    (k, d), dtype = centres.shape, np.dtype(np.float64)
    form = Quadratic(centres, np.zeros((k, d) if diagonal else (k, d, d)), np.zeros(k))
    stages = choose(form, dtype, expand=False)
    joint = _joint(stages, len(rows), dtype)
    joint.fill(-np.inf)
    joint[:k, : len(rows)] = cp.log(resp.T.astype(dtype))
    shares = Shares(joint, cp.zeros(joint.shape[1]), cp.ones(joint.shape[1]), dtype.type(1))
    stages.accumulate(cp.ascontiguousarray(rows, dtype), shares)
    return stages.moments()


def summarize(
    form: Quadratic, rows: Array, weights: Array | None, temperature: float
) -> tuple[float, RawMoments]:
    form.check(rows)
    dtype = form.precision(rows)
    sharpness = dtype.type(temperature and 1 / max(temperature, float(np.finfo(dtype).tiny)))
    stages = choose(form, dtype, expand=True)
    normalise = stages.program.get_function("normalise")
    tiles = list(_tiles(len(rows), max(stages.n_components, rows.shape[1])))
    with _sweeping:
        joint = _joint(stages, tiles[0].stop, dtype)
        pitch = joint.shape[1]
        shares = Shares(joint, cp.empty(pitch, dtype), cp.empty(pitch, dtype), sharpness)
        scores = cp.zeros(pitch)
        for tile in tiles:
            x = cp.ascontiguousarray(rows[tile], dtype)
            w = np.intp(0) if weights is None else cp.ascontiguousarray(weights[tile], dtype)
            stages.evaluate(x, joint)
            sizes = map(np.int32, (pitch, len(x), len(form.offsets)))
            softness = np.float64(temperature), sharpness
            outputs = shares.tops, shares.scales, scores
            normalise((pitch // _PITCH,), (_PITCH,), (joint, *sizes, w, *softness, *outputs))
            stages.accumulate(x, shares)
        score = float(scores.sum())
        del joint, shares, outputs, scores
    return score, stages.moments()


def _tiles(n_rows: int, width: int) -> Iterator[slice]:
    n_tiles = -(-n_rows // max(min(_TILE_CELLS // width, 1 << 21), _PITCH))
    step = -(-n_rows // n_tiles)
    return (slice(start, start + step) for start in range(0, n_rows, step))


def _joint(stages: Stages, n_rows: int, dtype: np.dtype) -> Array:
    return cp.empty((stages.n_components, n_rows + -n_rows % _PITCH), dtype)
