"""The CPU backend, on kernels that Numba compiles for this processor."""

import numpy as np

from daskem.kernels.arrays import Array, working_dtype
from daskem.kernels.cpu import layout, routes, sweeps, top_k
from daskem.kernels.cpu.routes import summarize_linear
from daskem.kernels.quadratic import Quadratic, RawMoments
from daskem.kernels.threads import cached
from daskem.kernels.top_k import TopK

__all__ = ["evaluate", "evaluate_near", "leaders", "moments", "summarize", "summarize_linear"]

_WORTH_SELECTING = 200_000  # rows × d², from which a call for each component costs little


def evaluate(form: Quadratic, rows: Array) -> Array:
    form.check(rows)
    dtype = form.precision(rows)
    if split := cached(Quadratic.split, form, dtype):
        common, linear = split
        rows = rows.astype(linear.origin.dtype, copy=False)
        values = np.dot(linear.coefficients.astype(rows.dtype), (rows - linear.origin).T).T
        values += linear.offsets.astype(rows.dtype)
        values += evaluate(common, rows)
        return values.astype(dtype, copy=False)
    out = np.empty((len(form.offsets), len(rows)), dtype)
    sweeps.evaluate(layout.read_only(rows, dtype), *cached(layout.packed, form, dtype), out)
    return out.T


def evaluate_near(form: Quadratic, rows: Array, m: int, temperature: float) -> Array:
    form.check(rows)
    near = routes.near_centres(form, rows, m, temperature)
    return evaluate(form, rows) if near is None else near


def leaders(logs: Array, offsets: Array, m: int, temperature: float) -> TopK:
    n, wide = len(logs), np.dtype(np.float64)
    found = np.empty(n), np.empty((n, m), np.int64), np.empty((n, m))
    given = layout.read_only(logs.T, working_dtype(logs.dtype)), layout.read_only(offsets, wide)
    top_k.lead(*given, *layout.softness(temperature, wide), *found)
    return TopK(*found)


def moments(centres: Array, rows: Array, resp: Array, diagonal: bool) -> RawMoments:
    dtype, d = np.dtype(np.float64), rows.shape[1]
    centres, rows = layout.padded(centres, dtype, diagonal), layout.read_only(rows, dtype)
    sums = layout.zeros(centres, diagonal)
    large = not diagonal and d >= 12 and rows.size * d >= _WORTH_SELECTING
    if large and (held := np.ascontiguousarray((resp != 0).T)).mean() < 0.15:  # as in a partition
        for k, places in enumerate(map(np.flatnonzero, held)):
            own = layout.data(rows[places], resp[places, k], dtype)
            sweeps.moments(*own, *(array[k : k + 1] for array in (centres, *sums)))
    else:
        sweeps.moments(rows, layout.read_only(resp, dtype), centres, *sums)
    return layout.unpadded(d, centres, *sums)


def summarize(
    form: Quadratic, rows: Array, weights: Array | None, temperature: float
) -> tuple[float, RawMoments]:
    form.check(rows)
    for route in (routes.to_nearest, routes.tied, routes.expanded, routes.around_collapsed):
        if result := route(form, rows, weights, temperature):
            return result
    return routes.centred(form, rows, weights, temperature)
