"""The E-step of any family whose log-density is a quadratic form, on the fused kernels."""

import math
from dataclasses import replace

import numpy as np

from daskem.core.statistics.e_step_result import BatchResult, EStepResult
from daskem.core.statistics.moments import Moments
from daskem.kernels import Batch, BatchSums, Quadratic, backend
from daskem.kernels.arrays import Array
from daskem.kernels.threads import cached


def fused_e_step(
    form: Quadratic, log_weights: Array, batch: Batch, moments_type: type[Moments] = Moments
) -> BatchResult:
    """Run the E-step of a batch under K quadratic log-densities. The statistics are moments."""
    form = cached(_add_log_weights, form, np.asarray(log_weights, np.float64).tobytes())
    if batch.weights is None:
        sums = _run_kernel(form, batch)
        stats = moments_type.from_raw(sums.moments)
        e_step = EStepResult(float(len(batch.rows)), sums.score, sums.counts, stats)
        return BatchResult(e_step, sums.resp)
    # Weights near 1 stay within float32's range, and a power of two changes no bit.
    scale = 2.0 ** int(np.frexp(float(batch.weights.max()))[1])
    sums = _run_kernel(form, replace(batch, weights=batch.weights / scale))
    e_step = EStepResult(
        weight=float(batch.weights.sum()),
        score=scale * sums.score,
        counts=scale * sums.counts,
        stats=scale * moments_type.from_raw(sums.moments),
    )
    return BatchResult(e_step, None if sums.resp is None else scale * sums.resp)


def _add_log_weights(form: Quadratic, log_weights: bytes) -> Quadratic:
    """Return the form with K log-weights in its offsets. They are bytes, to be a cache's key."""
    return replace(form, offsets=form.offsets + np.frombuffer(log_weights))


def _run_kernel(form: Quadratic, batch: Batch) -> BatchSums:
    """Run the E-step's kernel on the rows' device, and again in float64 if float32 overflows."""
    rows = batch.rows
    sums: BatchSums = backend(rows).summarize(form, batch)
    if rows.dtype == np.float32 and not math.isfinite(sums.score + sums.moments.second.sum()):
        sums = backend(rows).summarize(form, replace(batch, rows=rows.astype(np.float64)))
    return sums
