"""Results that the candidates of a search share, such as a partition of the same rows by k-means.

A result is found again by the values of its arguments, so sharing changes no bit of any fit.
"""

import hashlib
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# A result may be a few times as large as its arguments, so both limits together bound the memory.
_MAX_ARGUMENT_BYTES = 1 << 18
_MAX_RESULTS = 256

_results: ContextVar[dict[Any, Any] | None] = ContextVar("shared_results", default=None)


@contextmanager
def sharing_results() -> Iterator[None]:
    """Let each `shared` function compute only once for equal arguments within a `with` block."""
    token = _results.set({})
    try:
        yield
    finally:
        _results.reset(token)


def shared(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Mark a pure function, whose callers never change its result, for `sharing_results`."""

    @wraps(function)
    def compute_once(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        """Return the function's earlier result for such arguments, or else call it."""
        results = _results.get()
        if results is None or (digest := _digest((args, kwargs))) is None:
            return function(*args, **kwargs)
        key = function, digest
        result: Result = results[key] if key in results else function(*args, **kwargs)
        if len(results) < _MAX_RESULTS:
            results[key] = result
        return result

    return compute_once


def _digest(value: Any) -> bytes | None:
    """Return a hash of all that a value holds, or None if its arrays are too large to share."""
    buffers: list[pickle.PickleBuffer] = []
    header = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    parts = [memoryview(header), *(buffer.raw() for buffer in buffers)]
    if sum(part.nbytes for part in parts) > _MAX_ARGUMENT_BYTES:
        return None
    return hashlib.sha256(b"".join(parts)).digest()
