"""How the tasks of a pass learn that it was given up, since no scheduler can stop a thread."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from distributed import Reschedule, get_worker


class CancelToken:
    """Tasks work inside it, and report after each leaf. Closing it waits until all have left."""

    def __init__(self, on_rows: Callable[[int], None] | None = None) -> None:
        self._on_rows, self._changed = on_rows, threading.Condition()
        self._closed, self._n_inside = False, 0

    @contextmanager
    def inside(self) -> Iterator[None]:
        with self._changed:
            self._n_inside += 1
        try:
            self.report(0)
            yield
        finally:
            with self._changed:
                self._n_inside -= 1
                self._changed.notify_all()

    def report(self, n_rows: int) -> None:
        if self._closed:
            raise Reschedule  # unlike an error, it is harmless should the task be wanted again
        if self._on_rows and n_rows:
            self._on_rows(n_rows)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.wait_for(lambda: self._n_inside == 0)

    def __reduce__(self) -> tuple[Any, ...]:
        return _WorkerGate, ()


class _WorkerGate(CancelToken):
    """What a gate becomes on a cluster, where the worker knows which tasks are cancelled."""

    def report(self, n_rows: int) -> None:
        worker = get_worker()
        task = worker.state.tasks.get(worker.get_current_task())
        if task is None or task.state == "cancelled":
            raise Reschedule
