"""What keeps the Python between two kernels from holding up the threads of a pass."""

import os
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, TypeAlias, TypeVar

from daskem.kernels.arrays import Array

Value = TypeVar("Value")
Memo: TypeAlias = dict[Hashable, Any]

_SMALL = 1 << 15  # cells, on which an operation takes no longer than a handover of the GIL

_memo: ContextVar[Memo | None] = ContextVar("memo", default=None)
_turn = threading.RLock()


def _renew_lock() -> None:
    """A forked child lacks the thread that may have held the lock."""
    global _turn
    _turn = threading.RLock()


if hasattr(os, "register_at_fork"):  # Windows does not fork
    os.register_at_fork(after_in_child=_renew_lock)


@contextmanager
def pass_cache(memo: Memo) -> Iterator[None]:
    """Promise that no parameters change for as long as `memo` is in use, as within one pass."""
    token = _memo.set(memo)
    try:
        yield
    finally:
        _memo.reset(token)


def cached(make: Callable[..., Value], owner: Any, *args: Hashable) -> Value:
    """Return `make(owner, *args)`, which is worked out only once while `pass_cache`."""
    if (memo := _memo.get()) is None:
        return make(owner, *args)
    if (key := (make, id(owner), args)) not in memo:
        memo[key] = owner, make(owner, *args)  # while it lives, its id is no other's
    value: Value = memo[key][1]
    return value


def in_turn(array: Array) -> AbstractContextManager[Any]:
    """Let one thread at a time do a run of operations on small arrays.

    NumPy gives the GIL up in each, and two such runs at once take several times as long as both.
    """
    return _turn if array.size <= _SMALL else nullcontext()
