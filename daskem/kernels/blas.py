"""One BLAS thread for each Dask thread: faster, and the same bits on any number of cores."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from typing import Any

import scipy.linalg  # noqa: F401  # loads SciPy's own BLAS before the libraries are listed
from threadpoolctl import ThreadpoolController


class _Limits:
    """The limits that this process has put on the thread pools of native libraries.

    A limit on MKL, or on a library that uses OpenMP, holds for the thread that sets it. Any other
    holds for the process, so the first thread to enter sets it and the last to leave lifts it.
    """

    def __init__(self, forked: bool = False) -> None:
        self._forked = forked
        self._lock = threading.Lock()
        self._users: set[object] = set()
        self._shared_counts: list[tuple[Any, int]] = []  # of threads, before they were limited

    @cached_property
    def _libraries(self) -> tuple[ThreadpoolController, ThreadpoolController]:
        """The libraries with a limit for each thread, and those with one for the process."""
        loaded = ThreadpoolController()
        per_thread: list[str] = []
        shared: list[str] = []
        for library in loaded.info():
            if library["user_api"] == "blas":
                uses_openmp = library.get("threading_layer") == "openmp"
                is_local = uses_openmp or library["internal_api"] == "mkl"
                (per_thread if is_local else shared).append(library["filepath"])
            elif self._forked:  # GNU OpenMP would wait for ever for the parent's threads
                per_thread.append(library["filepath"])
        return loaded.select(filepath=per_thread), loaded.select(filepath=shared)

    @contextmanager
    def single_threaded(self) -> Iterator[None]:
        """Hold all the libraries to one thread within a `with` block."""
        per_thread, shared = self._libraries
        user = object()
        try:
            with self._lock:
                self._users.add(user)
                if not self._shared_counts:
                    libraries = shared.lib_controllers
                    self._shared_counts = [(each, each.num_threads) for each in libraries]
                    self._set_shared([(each, 1) for each in libraries])
            with per_thread.limit(limits=1) if len(per_thread) else nullcontext():
                yield
        finally:
            with self._lock:
                self._users.discard(user)
                if not self._users:
                    self.lift()

    def lift(self) -> None:
        """Restore the thread counts of the libraries whose limit holds for the whole process."""
        if self._shared_counts:
            self._set_shared(self._shared_counts)
            self._shared_counts = []

    def _set_shared(self, counts: Sequence[tuple[Any, int]]) -> None:
        """Set some libraries' numbers of threads, and let other threads change them again.

        Once a thread has set OpenBLAS's limit, threadpoolctl ignores all other threads until that
        one leaves a `with` block. Its own limits would take longer than a prediction of one row.
        """
        with self._no_libraries.limit():
            for library, n_threads in counts:
                library.set_num_threads(n_threads)

    @cached_property
    def _no_libraries(self) -> ThreadpoolController:
        """A controller whose `with` blocks change nothing."""
        return self._libraries[1].select(filepath=[])


_limits = _Limits()


def single_threaded_blas() -> AbstractContextManager[None]:
    """Hold BLAS to one thread within a `with` block. Blocks may overlap, on any threads."""
    return _limits.single_threaded()


def _after_fork() -> None:
    """Start afresh in a forked child, which lacks the threads that held the limit or the lock."""
    global _limits
    _limits.lift()
    _limits = _Limits(forked=True)


if hasattr(os, "register_at_fork"):  # Windows does not fork
    os.register_at_fork(after_in_child=_after_fork)
