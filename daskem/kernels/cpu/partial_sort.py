"""The kernel that finds each row's score and likeliest components.

It takes a *strip* of rows at a time, which is as many as fill four vector registers.
"""

import numpy as np

from daskem.kernels.arrays import Array
from daskem.kernels.cpu.compiler.caching import kernel
from daskem.kernels.cpu.compiler.elementary import exp, log
from daskem.kernels.cpu.compiler.simd import (
    REGISTER_BYTES,
    STRIP_BYTES,
    at_least,
    equal,
    fill_strip,
    fma,
    load_float64,
    load_strip,
    maximum,
    store,
)
from daskem.kernels.cpu.tiles import buffer

# The indices on the first axis of `results`, which is (4, the rows of a strip).
_TOP, _LABEL, _SCORE, _IS_VALID = range(4)


@kernel
def _find_top(joint: Array, results: Array) -> None:
    """Put in `results` each row's highest value in `joint`, (K, rows), and its first component.

    A NaN is passed over.
    """
    top = fill_strip(joint, -np.inf)
    label = fill_strip(joint, 0)
    for k in range(len(joint) - 1, -1, -1):
        value = load_strip(joint, k, 0)
        label = fma(at_least(value, top), k - label, label)
        top = maximum(value, top)
    store(results, _TOP, 0, top)
    store(results, _LABEL, 0, label)


@kernel
def _find_scores(
    joint: Array, temperature: float, inverse_temperature: float, results: Array
) -> None:
    """Put in `results` each row's score, and whether it is free of NaN, given its highest value."""
    top = load_strip(results, _TOP, 0)
    mass = fill_strip(joint, 0)
    is_valid = fill_strip(joint, 1)
    for k in range(len(joint)):
        value = load_strip(joint, k, 0)
        is_valid = is_valid * equal(value, value)
        if temperature > 0:
            mass = mass + exp((value - top) * inverse_temperature)
    store(results, _SCORE, 0, fma(log(maximum(mass, 1)), temperature, top))
    store(results, _IS_VALID, 0, is_valid)


@kernel
def top_k(
    logs: Array,
    offsets: Array,
    temperature: float,
    inverse_temperature: float,
    scores: Array,
    labels: Array,
    joints: Array,
) -> None:
    """Find the m highest of `logs`, (K, n), plus `offsets`, (K,), for each of the n rows.

    The results go to the fields of a `TopK`: `scores`, (n,), and `labels` and `joints`, (n, m).
    """
    strip = STRIP_BYTES // 8
    joint = buffer(len(logs), strip, scores)
    results = buffer(4, strip, scores)
    for start in range(0, len(scores), strip):
        n = min(strip, len(scores) - start)
        for k in range(len(logs)):
            if n == strip:
                for t in range(0, strip, REGISTER_BYTES // 8):
                    store(joint, k, t, load_float64(logs, k, start + t) + offsets[k])
            else:
                for t in range(n):
                    joint[k, t] = logs[k, start + t] + offsets[k]
        for rank in range(labels.shape[1]):
            _find_top(joint, results)
            if rank == 0:
                _find_scores(joint, temperature, inverse_temperature, results)
            for t in range(n):
                labels[start + t, rank] = results[_LABEL, t]
                joints[start + t, rank] = results[_TOP, t]
                joint[np.uintp(results[_LABEL, t]), t] = np.nan
        for t in range(n):
            scores[start + t] = results[_SCORE, t] if results[_IS_VALID, t] else np.nan
