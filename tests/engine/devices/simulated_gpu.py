"""A stand-in for CuPy and the CUDA kernels, so that the rest of the GPU path runs without a card.

Its arrays hold NumPy's. As CuPy's do, they refuse to mix with the host's or to become one.
"""

import sys
import threading
from dataclasses import replace
from functools import partial
from types import ModuleType, SimpleNamespace

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from daskem import kernels
from daskem.engine.devices import cuda
from daskem.kernels import cpu
from daskem.kernels.top_k import plain_top_k


class DeviceArray(NDArrayOperatorsMixin):
    """An array that only `get` brings to the host."""

    __array_priority__ = 100

    def __init__(self, values):
        self._values = values

    def get(self):
        return self._values.copy()

    def take(self, positions, axis):
        return DeviceArray(self._values.take(unwrap(positions, allow_host=True), axis))

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        return call(ufunc, *args, **kwargs) if method == "__call__" else NotImplemented

    def __array_function__(self, function, types, args, kwargs):
        return call(function, *args, **kwargs)

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(self._values, name)
        return partial(call, found) if callable(found) else wrap(found)

    def __getitem__(self, index):
        return wrap(self._values[unwrap(index, allow_host=True)])

    def __setitem__(self, index, values):
        self._values[unwrap(index, allow_host=True)] = unwrap(values)

    def __len__(self):
        return len(self._values)

    def __bool__(self):
        return bool(self._values)

    def __int__(self):
        return int(self._values)

    def __float__(self):
        return float(self._values)


def wrap(value):
    """Put any arrays and NumPy numbers in a result on the device."""
    if isinstance(value, tuple | list):
        return type(value)(map(wrap, value))
    return DeviceArray(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value


def unwrap(value, allow_host=False):
    """Return the NumPy arrays inside an argument, and refuse one that is not on the device."""
    if isinstance(value, tuple | list):
        return type(value)(unwrap(item, allow_host) for item in value)
    if isinstance(value, np.ndarray) and not allow_host:
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    return value._values if isinstance(value, DeviceArray) else value


def call(function, *args, **kwargs):
    """Run a NumPy function as if on the device."""
    return wrap(function(*unwrap(args), **{name: unwrap(item) for name, item in kwargs.items()}))


def upload(array, dtype=None):
    return DeviceArray(np.array(unwrap(array, allow_host=True), dtype))


def evaluate(form, rows, *_):
    return wrap(cpu.evaluate(form, unwrap(rows)))


def moments(centres, rows, resp, diagonal):
    return cpu.moments(centres, unwrap(rows), unwrap(resp), diagonal)


def summarize(form, batch):
    assert not batch.has_other_terms
    on_host = replace(batch, rows=unwrap(batch.rows), weights=unwrap(batch.weights))
    return cpu.summarize(form, on_host)


def install(monkeypatch):
    """Put the stand-ins in place, and return the one for CuPy."""
    cupy = ModuleType("cupy")
    vars(cupy).update(ndarray=DeviceArray, asarray=upload)
    for name in [
        *("arange", "argsort", "broadcast_to", "column_stack", "empty", "exp", "eye", "full"),
        *("isfinite", "log", "ones", "take_along_axis", "where", "zeros"),
    ]:
        setattr(cupy, name, partial(call, getattr(np, name)))
    on_device = SimpleNamespace(
        evaluate=evaluate,
        evaluate_near=evaluate,
        moments=moments,
        summarize=summarize,
        top_k=plain_top_k,
    )
    real = kernels._import_kernels
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr(
        kernels, "_import_kernels", lambda name: on_device if name == "cuda" else real(name)
    )
    monkeypatch.setattr(cuda, "_upload", upload)
    monkeypatch.setattr(cuda, "_free_bytes", lambda: (("host", "card"), 1e9))
    monkeypatch.setattr(cuda, "_task_slots", lambda: threading.Semaphore(2))
    return cupy
