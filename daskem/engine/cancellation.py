"""How the tasks of a pass learn that it was given up, since no scheduler can stop a thread."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from daskem.engine.work_meter import WorkCounter


class CancelToken:
    """Shared by the tasks of one pass, which check it before each leaf.

    Closing it stops each task at its next check, and waits until none is running. It also carries
    the `counter` to which the tasks add what they have done.
    """

    def __init__(self, counter: WorkCounter) -> None:
        self.counter = counter
        self._condition = threading.Condition()
        self._is_closed = False
        self._n_running = 0

    @contextmanager
    def running(self) -> Iterator[None]:
        """Count a task as running for the length of the context, unless the pass is given up."""
        with self._condition:
            self._n_running += 1
        try:
            self.check()
            self.counter.add(0)
            yield
        finally:
            with self._condition:
                self._n_running -= 1
                self._condition.notify_all()

    def check(self) -> None:
        """Stop the running task if the pass was given up."""
        if self._is_closed:
            _stop_task()

    def close(self) -> None:
        """Give the pass up, and wait until its tasks have stopped."""
        with self._condition:
            self._is_closed = True
            self._condition.wait_for(lambda: self._n_running == 0)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the token as a `_WorkerToken`, which asks its worker what is cancelled."""
        return _WorkerToken, (self.counter,)


class _WorkerToken(CancelToken):
    """What a token becomes on a cluster, where the worker knows which tasks are cancelled."""

    def check(self) -> None:
        """Stop the running task if its worker has cancelled it."""
        stop_if_cancelled()


def stop_if_cancelled() -> None:
    """Stop the running task if this thread is a cluster's, and its worker has cancelled it."""
    if "distributed" not in sys.modules:  # which is slow to import, and which any worker has
        return
    from distributed import get_worker

    try:
        worker = get_worker()
    except ValueError:
        return
    task = worker.state.tasks.get(worker.get_current_task())
    if task is None or task.state == "cancelled":
        _stop_task()


def _stop_task() -> NoReturn:
    """End the running task. Unlike an error, that is harmless should the task be wanted again."""
    from distributed import Reschedule

    raise Reschedule


def is_cancellation(error: Exception) -> bool:
    """Return whether this is what ends a task that was given up."""
    exceptions = sys.modules.get("distributed.exceptions")
    return exceptions is not None and isinstance(error, exceptions.Reschedule)
