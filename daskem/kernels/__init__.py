"""The tuned loops: arrays in, arrays out.

Every Gaussian-like log-density is a `Quadratic`. A backend, `cpu` or `cuda`, has these functions:

``evaluate(form, rows)``
    Each form's value at each row, (n, K).
``evaluate_near(form, rows, m, temperature)``
    Those values, perhaps with −∞ where that changes neither a row's score nor its best m.
``top_k(logs, offsets, m, temperature)``
    The `TopK` of any log-densities, (n, K), plus log-weights, (K,).
``moments(centres, rows, resp, diagonal)``
    The weighted moments of the rows about the centres.
``summarize(form, batch)``
    The whole E-step of a `Batch`: the score, and moments about nearby centres.
"""

from functools import cache
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from daskem.kernels.arrays import Array, device_of
from daskem.kernels.batch import Batch, BatchSums
from daskem.kernels.interrupts import deferred_interrupt
from daskem.kernels.quadratic import Quadratic, RawMoments

if TYPE_CHECKING:
    from daskem.kernels.cpu.missing import Normals

__all__ = ["Batch", "BatchSums", "Quadratic", "RawMoments", "backend", "missing_value_kernels"]


def backend(rows: Array) -> ModuleType:
    """Return the kernels of the device that holds `rows`."""
    return _import_kernels(device_of(rows))


def missing_value_kernels(centres: Array, factors: Array) -> "Normals":
    """Return the kernels of K Gaussians for rows with NaN. They run on the host.

    `centres` is (K, d). `factors` has each U with U·Uᵀ = Σ⁻¹: (K, d, d), or (K, d) if diagonal.
    """
    normals: type[Normals] = _import_kernels("cpu.missing").Normals
    return normals(np.asarray(centres, np.float64), np.asarray(factors, np.float64))


@cache
def _import_kernels(name: str) -> ModuleType:
    """Import a module of kernels on its first use, since Numba and CuPy are slow to load."""
    with deferred_interrupt():
        return import_module(f"daskem.kernels.{name}")
