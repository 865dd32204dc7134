"""The tuned loops: arrays in, arrays out.

Every Gaussian-like log-density is a `Quadratic`. A backend has these functions:

``evaluate(form, rows)``
    Each form's value at each row, (n, K).
``evaluate_near(form, rows, m, temperature)``
    Those values, perhaps with −∞ where that changes neither a row's score nor its best m.
``best_forms(form, rows)``
    The `TopK` of one, at temperature 0, for forms whose factors are identities.
``top_k(logs, offsets, m, temperature)``
    The `TopK` of any log-densities, (n, K), plus log-weights, (K,).
``moments(centres, rows, resp, diagonal)``
    The weighted moments of the rows about the centres.
``summarize(form, batch)``
    The whole E-step of a `Batch`: the score, and moments about nearby centres.

The backend `cuda` takes rows on a GPU. On the host, `cpu` has the compiled kernels, and `plain`
does small jobs in NumPy. Both have `summarize_linear` too, and a module `missing`. Work on chosen
pairs of a component and a row is always compiled, and is in `cpu.pairs`.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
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

__all__ = [
    "Batch",
    "BatchSums",
    "Quadratic",
    "RawMoments",
    "backend",
    "choose_host_backend",
    "host_backend",
    "host_backend_for",
    "is_compiling",
    "logit_kernels",
    "merge_diagonal_moments",
    "missing_value_kernels",
    "pair_kernels",
]

#: Rows × columns × components. Up to here NumPy adds little to the fixed cost of an iteration, and
#: less to a whole fit than it takes to load the compiled kernels.
MAX_PLAIN_CELLS: float = 1 << 15
#: However large the model. The compiled kernels would fill so few rows up to a whole strip.
MAX_PLAIN_ROWS: float = 4

_host_backend: ContextVar[str] = ContextVar("host_backend", default="cpu")


def choose_host_backend(n_rows: int, n_columns: int, n_components: int) -> str:
    """Return the name of the backend for a whole job, such as a fit, on rows in the host's memory.

    The backends round differently, so nothing but the size of the job may decide.
    """
    is_small = n_rows <= MAX_PLAIN_ROWS or n_rows * n_columns * n_components <= MAX_PLAIN_CELLS
    return "plain" if is_small else "cpu"


@contextmanager
def host_backend(name: str) -> Iterator[None]:
    """Let this backend take the rows on the host within a `with` block. Otherwise `cpu` does."""
    token = _host_backend.set(name)
    try:
        yield
    finally:
        _host_backend.reset(token)


def host_backend_for(
    n_rows: int, n_columns: int, n_components: int
) -> AbstractContextManager[None]:
    """Let the backend that suits a job of this size take the rows within a `with` block."""
    return host_backend(choose_host_backend(n_rows, n_columns, n_components))


def backend(rows: Array) -> ModuleType:
    """Return the kernels of the device that holds `rows`."""
    return _import_kernels("cuda" if device_of(rows) == "cuda" else _host_backend.get())


def missing_value_kernels(centres: Array, factors: Array) -> "Normals":
    """Return the kernels of K Gaussians for rows with NaN. They run on the host.

    `centres` is (K, d). `factors` has each U with U·Uᵀ = Σ⁻¹: (K, d, d), or (K, d) if diagonal.
    """
    normals: type[Normals] = _import_kernels(f"{_host_backend.get()}.missing").Normals
    return normals(*(np.array(array, np.float64, order="C") for array in (centres, factors)))


def is_compiling() -> bool:
    """Return whether the current job is large enough for compiled kernels on the host."""
    return _host_backend.get() == "cpu"


def pair_kernels() -> ModuleType:
    """Return the compiled kernels for chosen `Pairs` of a component and a row on the host."""
    return _import_kernels("cpu.pairs")


def logit_kernels() -> ModuleType:
    """Return the compiled kernels of a `LogitForm`, which run on the host."""
    return _import_kernels("cpu.logit")


@cache
def _import_kernels(name: str) -> ModuleType:
    """Import a module of kernels on its first use, since Numba and CuPy are slow to load."""
    with deferred_interrupt():
        return import_module(f"daskem.kernels.{name}")


def merge_diagonal_moments(
    ours: tuple[Array, ...], theirs: tuple[Array, ...]
) -> tuple[Array, Array]:
    """Return `cpu.merging.merge` of two sets of moments. It compiles, so they should be large."""
    merged: tuple[Array, Array] = _import_kernels("cpu.merging").merge(ours, theirs)
    return merged
