"""Count the work that tasks have done, so that a display can show the progress within a pass.

Tasks only add to counters, and a display reads the counters on a thread of its own. So no task
ever waits for a display, or meets its errors.
"""

import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary, WeakValueDictionary

if TYPE_CHECKING:
    from distributed import Client, Worker

_TOPIC = "daskem-work"
# A worker sends its counts in one message at this interval, however many tasks and passes it runs.
_SECONDS_BETWEEN_MESSAGES = 1.0

_active_meter: ContextVar["WorkMeter | None"] = ContextVar("meter", default=None)
_counters: WeakValueDictionary[str, "_StepCounter"] = WeakValueDictionary()  # by their id
_n_listeners: WeakKeyDictionary["Client", int] = WeakKeyDictionary()  # its running fits
_subscriptions_lock = threading.Lock()
_unsent: WeakKeyDictionary["Worker", Counter[str]] = WeakKeyDictionary()  # by the counter's id
_unsent_lock = threading.Lock()


class WorkCounter:
    """The base of the counters that tasks report to. By itself it counts nothing."""

    def add(self, amount: int) -> None:
        """Count some more rows, chunks or items as done. Adding 0 shows that the task is alive."""


class WorkMeter:
    """Knows which step a fit is working on, how far that has got, and when work was last done.

    `on_work` is called at each sign of work.
    """

    def __init__(self, on_work: Callable[[], None] = lambda: None) -> None:
        self._on_work = on_work
        self._last_work_time = time.monotonic()
        self._step: _StepCounter | None = None
        self._background_step: _StepCounter | None = None

    @property
    def silent_seconds(self) -> float:
        """The time since the last sign of work."""
        return time.monotonic() - self._last_work_time

    def progress(self) -> tuple[str, float]:
        """Return the label of the current step and the share that is done. Between steps: "", 0."""
        step, background = self._step, self._background_step
        if background and not (step and step.n_done):  # the step still waits for it
            step = background
        # A task that Dask runs again is counted twice.
        return (step.label, min(step.n_done / max(step.total, 1), 1.0)) if step else ("", 0.0)

    def note_work(self) -> None:
        """Record that the fit has just done some work."""
        self._last_work_time = time.monotonic()
        self._on_work()

    @contextmanager
    def step(self, label: str, total: int) -> Iterator[WorkCounter]:
        """Yield the counter of a step. A step within another one counts only as a sign of work."""
        counter = _StepCounter(self, label, total)
        if self._step is not None:
            yield counter
            return
        self._step = counter
        try:
            yield counter
        finally:
            self._step = self._background_step = None
            self.note_work()

    def background_step(self, label: str, total: int) -> WorkCounter:
        """Return the counter of a step that may go on until the next step has ended."""
        self._background_step = _StepCounter(self, label, total)
        return self._background_step


class _StepCounter(WorkCounter):
    """Counts the work of one step, in the process that runs the fit."""

    def __init__(self, meter: WorkMeter, label: str, total: int) -> None:
        self.label = label
        self.total = total
        self.n_done = 0
        self._meter = meter
        self._lock = threading.Lock()
        self._id = uuid.uuid4().hex
        _counters[self._id] = self

    def add(self, amount: int) -> None:
        """Add to the count, and tell the meter that work was done."""
        with self._lock:
            self.n_done += amount
        self._meter.note_work()

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the counter as a `_WorkerCounter`, which sends its counts back to this one."""
        return _WorkerCounter, (self._id,)


class _WorkerCounter(WorkCounter):
    """What a counter becomes on a cluster."""

    def __init__(self, counter_id: str) -> None:
        self._id = counter_id

    def add(self, amount: int) -> None:
        """Add to the worker's next message, and schedule that message if it is new."""
        from distributed import get_worker

        with suppress(ValueError, RuntimeError), _unsent_lock:  # no worker, or one that is closing
            worker = get_worker()
            if worker not in _unsent:
                _unsent[worker] = Counter()
                loop = worker.loop
                loop.add_callback(loop.call_later, _SECONDS_BETWEEN_MESSAGES, _send_counts, worker)
            _unsent[worker][self._id] += amount


def _send_counts(worker: "Worker") -> None:
    """Send what a worker has counted since its last message to the subscribed clients."""
    with _unsent_lock:
        counts = _unsent.pop(worker)
    worker.log_event(_TOPIC, {"counts": dict(counts)})


def _receive_counts(event: tuple[float, Mapping[str, Any]]) -> None:
    """Add a worker's counts to this process's counters. Those of other clients are ignored."""
    _time, message = event
    for counter_id, amount in message["counts"].items():
        if counter := _counters.get(counter_id):
            counter.add(amount)


@contextmanager
def receiving_counts(client: "Client") -> Iterator[None]:
    """Let the counts of a client's workers reach this process within the context.

    A subscriber gets the counts of every fit on the cluster, so it leaves when its last fit ends.
    """
    with _subscriptions_lock:
        if not _n_listeners.get(client):
            client.subscribe_topic(_TOPIC, _receive_counts)
        _n_listeners[client] = _n_listeners.get(client, 0) + 1
    try:
        yield
    finally:
        with _subscriptions_lock:
            _n_listeners[client] -= 1
            if not _n_listeners[client]:
                with suppress(Exception):  # a client that has closed has no subscription left
                    client.unsubscribe_topic(_TOPIC)


@contextmanager
def measuring_work(meter: WorkMeter) -> Iterator[None]:
    """Let a meter follow all steps that start within the context."""
    token = _active_meter.set(meter)
    try:
        yield
    finally:
        _active_meter.reset(token)


@contextmanager
def counted_step(label: str, total: int) -> Iterator[WorkCounter]:
    """Yield the counter for a step of `total` rows, chunks or items. `label` names its tasks."""
    if meter := _active_meter.get():
        with meter.step(label, total) as counter:
            yield counter
    else:
        yield WorkCounter()


def counted_background_step(label: str, total: int) -> WorkCounter:
    """Return the counter for a step that a cluster works on while the client goes on."""
    meter = _active_meter.get()
    return meter.background_step(label, total) if meter else WorkCounter()


def note_work() -> None:
    """Tell any active meter that work was done, where there is nothing to count."""
    if meter := _active_meter.get():
        meter.note_work()
