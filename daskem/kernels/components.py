"""Work on a large stack of matrices, (K, d, d), a few components at a time and on several threads.

The stack's shape alone decides the batches, and BLAS runs on one thread for each. So the number of
threads changes no bit.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import TypeVar

import numpy as np

from daskem.kernels.arrays import Array
from daskem.kernels.blas import single_threaded_blas

Result = TypeVar("Result")

_BATCH_CELLS = 1 << 16  # half a megabyte, so that a batch and its temporaries stay in the cache
_MIN_STACK_CELLS = 1 << 20  # such an M-step takes 25 ms, of which starting threads takes 3
_MIN_MATRIX_CELLS = 32 * 32  # with smaller matrices, the threads would mostly wait for the GIL
# glibc hands freed memory back to the system, and faults it in again for the next batch, until it
# has once freed a larger array, of at most 32 MiB. That would take 40% of the time.
_KEPT_BYTES = 31 << 20

_n_threads: ContextVar[int] = ContextVar("n_threads", default=1)


@contextmanager
def component_threads(n_threads: int) -> Iterator[None]:
    """Let large stacks take up to this many threads within a `with` block, and BLAS only one."""
    token = _n_threads.set(n_threads)
    try:
        with single_threaded_blas():
            yield
    finally:
        _n_threads.reset(token)


def map_matrices(function: Callable[..., Array], stack: Array, *others: Array) -> Array:
    """Return `function(stack, *others)`, which has the stack's shape, computed in batches.

    The function must treat each component by itself. The `others` have an entry for each, (K, ...).
    """
    if not _is_large(stack):
        return function(stack, *others)
    arrays = stack, *others
    return fill_in_batches(np.empty(stack.shape), lambda at: function(*(a[at] for a in arrays)))


def map_batches(function: Callable[[Array], Result], stack: Array) -> list[Result]:
    """Return a function's result for each batch of a stack. A small stack is one batch."""
    if not _is_large(stack):
        return [function(stack)]
    return _run_batches(lambda batch: function(stack[batch]), stack)


def fill_in_batches(results: Array, make: Callable[[slice], Array]) -> Array:
    """Fill each batch of an array's first axis with `make` of that slice, and return the array."""

    def fill(batch: slice) -> None:
        """Compute and store one batch."""
        results[batch] = make(batch)

    _run_batches(fill, results)
    return results


def _is_large(stack: Array) -> bool:
    """Return whether a stack has several large entries, and enough work to share out."""
    return stack.size >= _MIN_STACK_CELLS and len(stack) > 1 and stack[0].size >= _MIN_MATRIX_CELLS


def _run_batches(function: Callable[[slice], Result], stack: Array) -> list[Result]:
    """Call a function with each batch of a stack's components, and return the results in order."""
    if not _is_large(stack):
        return [function(slice(None))]
    batch_size = max(_BATCH_CELLS // stack[0].size, 1)
    batches = [slice(start, start + batch_size) for start in range(0, len(stack), batch_size)]
    np.empty(_KEPT_BYTES, np.uint8)  # freed at once, and never touched
    if _n_threads.get() == 1:
        return list(map(function, batches))
    context = copy_context()  # which holds NumPy's rules for floating-point errors

    def run_on_one_thread(batch: slice) -> Result:
        """Call the function, which must not start threads of its own."""
        with component_threads(1):
            return function(batch)

    with ThreadPoolExecutor(_n_threads.get(), "daskem-components") as pool:
        return list(pool.map(lambda batch: context.copy().run(run_on_one_thread, batch), batches))
