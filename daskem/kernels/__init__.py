"""The tuned loops: arrays in, arrays out.

Every Gaussian-like density is a `Quadratic`. A backend offers these functions:

``evaluate(form, rows)``
    The form at each row, (rows, K).
``evaluate_near(form, rows, m, temperature)``
    The same, perhaps with −∞ where that changes neither a row's score nor its best m.
``leaders(logs, offsets, m, temperature)``
    The `Leaders` of any (rows, K) log-densities plus K log-weights.
``moments(centres, rows, resp, diagonal)``
    The weighted moments of the rows about the centres.
``summarize(form, rows, weights, temperature)``
    The whole E-step: the score, and moments about nearby centres.
"""

from functools import cache
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from daskem.kernels.arrays import Array, device_of
from daskem.kernels.interrupts import deferred_interrupt
from daskem.kernels.quadratic import Quadratic, RawMoments

if TYPE_CHECKING:
    from daskem.kernels.cpu.missing import Normals

__all__ = ["Quadratic", "RawMoments", "backend", "missing_value_kernels"]


def backend(rows: Array) -> ModuleType:
    """Return the kernels of the device that holds `rows`."""
    return _module(device_of(rows))


def missing_value_kernels(centres: Array, factors: Array) -> "Normals":
    """Return the kernels for rows with NaN. They run on the host, whatever the device."""
    normals: type[Normals] = _module("cpu.missing").Normals
    return normals(np.asarray(centres, np.float64), np.asarray(factors, np.float64))


@cache
def _module(name: str) -> ModuleType:
    """Import kernels on their first use, since Numba and CuPy are slow to load."""
    with deferred_interrupt():
        return import_module(f"daskem.kernels.{name}")
