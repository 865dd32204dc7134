"""A cache and a lock, which keep the Python between two kernels from holding up other threads."""

import os
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, TypeVar

from daskem.kernels.arrays import Array

Value = TypeVar("Value")

_MAX_SMALL_CELLS = 1 << 15  # on which an operation takes no longer than a handover of the GIL


class Memo(dict[Hashable, Any]):
    """The results that `cached` keeps. They stay behind when it is sent to another process."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Memo, ()  # the keys hold the ids of objects, which mean nothing there


_memo: ContextVar[dict[Hashable, Any] | None] = ContextVar("memo", default=None)
_lock = threading.RLock()


def _renew_lock() -> None:
    """Give a forked child a new lock, since it lacks the thread that may have held the old one."""
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):  # Windows does not fork
    os.register_at_fork(after_in_child=_renew_lock)


@contextmanager
def pass_cache(memo: dict[Hashable, Any]) -> Iterator[None]:
    """Let `cached` keep its results in `memo` within a `with` block.

    No parameters may change for as long as that memo is in use, as none do within one pass.
    """
    token = _memo.set(memo)
    try:
        yield
    finally:
        _memo.reset(token)


def cached(make: Callable[..., Value], owner: Any, *args: Hashable) -> Value:
    """Return `make(owner, *args)`, computed only once for these arguments within a `pass_cache`.

    The `owner`, such as the parameters, is told apart by its identity and need not be hashable.
    """
    memo = _memo.get()
    if memo is None:
        return make(owner, *args)
    key = make, id(owner), args
    if key not in memo:
        memo[key] = owner, make(owner, *args)  # the owner is kept, so that its id is not reused
    value: Value = memo[key][1]
    return value


def small_array_lock(array: Array) -> AbstractContextManager[Any]:
    """Return a lock to hold over a run of NumPy operations if `array` is small, and else a no-op.

    NumPy gives the GIL up in each, and two such runs at once take several times as long as both.
    """
    return _lock if array.size <= _MAX_SMALL_CELLS else nullcontext()
