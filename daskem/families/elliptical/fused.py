"""The E-step of any family whose log-density is a quadratic form, on the fused kernels."""

import math
from dataclasses import replace

import numpy as np

from daskem.core.e_step_result import EStepResult
from daskem.core.moments import Moments
from daskem.kernels import Quadratic, backend
from daskem.kernels.arrays import Array
from daskem.kernels.threads import cached


def fused_summary(
    form: Quadratic,
    log_weights: Array,
    rows: Array,
    weights: Array | None,
    temperature: float,
    kind: type[Moments] = Moments,
) -> EStepResult:
    form = cached(_weighted, form, np.asarray(log_weights, np.float64).tobytes())
    # Weights near 1 stay within float32's range, and a power of two changes no bit.
    scale = 1.0 if weights is None else 2.0 ** int(np.frexp(float(weights.max()))[1])
    scaled = None if weights is None else weights / scale
    score, raw = backend(rows).summarize(form, rows, scaled, temperature)
    if rows.dtype == np.float32 and not math.isfinite(score + raw.second.sum()):  # overflow
        score, raw = backend(rows).summarize(form, rows.astype(np.float64), scaled, temperature)
    if weights is None:
        weight, stats = float(len(rows)), kind.from_raw(raw)
    else:
        weight, stats = float(weights.sum()), scale * kind.from_raw(raw)
    return EStepResult(weight, scale * score, stats.count, stats)


def _weighted(form: Quadratic, log_weights: bytes) -> Quadratic:
    return replace(form, offsets=form.offsets + np.frombuffer(log_weights))
