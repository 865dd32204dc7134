"""The CUDA sources, compiled on first use for one precision and width. CuPy caches them on disk."""

from functools import cache
from importlib.resources import files
from typing import Any

import cupy as cp
import numpy as np

_HEADERS = {"full": ["tensor.cuh"], "expanded": ["tensor.cuh"], "diagonal": []}


def capability() -> int:
    """Return the current card's compute capability, such as 90 for 9.0."""
    return int(cp.cuda.Device().compute_capability)


def n_processors() -> int:
    """Return the current card's number of multiprocessors."""
    return _n_processors(cp.cuda.Device().id)


@cache
def _n_processors(device: int) -> int:
    """Ask a card for its number of multiprocessors, which is slow."""
    return int(cp.cuda.Device(device).attributes["MultiProcessorCount"])


def program(name: str, dtype: np.dtype, n_columns: int) -> Any:
    """Return the kernels of the file `name`.cu, for this precision and width, on this card."""
    return _compile(name, "float" if dtype == np.float32 else "double", n_columns, capability())


@cache
def _compile(name: str, real: str, n_columns: int, capability: int) -> Any:
    """Make a module of the file `name`.cu and its headers. `real` is "float" or "double"."""
    sources = ["common.cuh", *_HEADERS[name], f"{name}.cu"]
    code = "\n".join((files(__package__) / source).read_text() for source in sources)
    preamble = (
        f"typedef {real} real;\nconstexpr int D = {n_columns};\n#define CAPABILITY {capability}\n"
    )
    return cp.RawModule(code=preamble + code, options=("--std=c++17",))
