"""Finds each row's likeliest components, a strip of rows at a time."""

import numpy as np

from daskem.kernels.arrays import Array
from daskem.kernels.cpu.elementary import exp, log
from daskem.kernels.cpu.simd import (
    REGISTER_BYTES,
    STRIP_BYTES,
    at_least,
    equal,
    fill_strip,
    fma,
    kernel,
    load_strip,
    load_wide,
    maximum,
    store,
)
from daskem.kernels.cpu.tiles import buffer


@kernel
def _best(joint: Array, found: Array) -> None:
    """Set the first two lines of `found` to the highest value that is no NaN, and its line."""
    top, label = fill_strip(joint, -np.inf), fill_strip(joint, 0)
    for k in range(len(joint) - 1, -1, -1):
        value = load_strip(joint, k, 0)
        label = fma(at_least(value, top), k - label, label)
        top = maximum(value, top)
    store(found, 0, 0, top)
    store(found, 1, 0, label)


@kernel
def _score(joint: Array, temperature: float, sharpness: float, found: Array) -> None:
    """Given the highest values, set the third line to the scores, and the last to 0 at a NaN."""
    top, mass, valid = load_strip(found, 0, 0), fill_strip(joint, 0), fill_strip(joint, 1)
    for k in range(len(joint)):
        value = load_strip(joint, k, 0)
        valid = valid * equal(value, value)
        if temperature > 0:
            mass = mass + exp((value - top) * sharpness)
    store(found, 2, 0, fma(log(maximum(mass, 1)), temperature, top))
    store(found, 3, 0, valid)


@kernel
def lead(
    logs: Array,
    offsets: Array,
    temperature: float,
    sharpness: float,
    scores: Array,
    labels: Array,
    joints: Array,
) -> None:
    """Fill the last three, which are the fields of `Leaders`. `logs` is (K, rows)."""
    strip = STRIP_BYTES // 8
    joint, found = buffer(len(logs), strip, scores), buffer(4, strip, scores)
    for start in range(0, len(scores), strip):
        n = min(strip, len(scores) - start)
        for k in range(len(logs)):
            if n == strip:
                for t in range(0, strip, REGISTER_BYTES // 8):
                    store(joint, k, t, load_wide(logs, k, start + t) + offsets[k])
            else:
                for t in range(n):
                    joint[k, t] = logs[k, start + t] + offsets[k]
        for rank in range(labels.shape[1]):
            _best(joint, found)
            if rank == 0:
                _score(joint, temperature, sharpness, found)
            for t in range(n):
                labels[start + t, rank], joints[start + t, rank] = found[1, t], found[0, t]
                joint[np.uintp(found[1, t]), t] = np.nan
        for t in range(n):
            scores[start + t] = found[2, t] if found[3, t] else np.nan
