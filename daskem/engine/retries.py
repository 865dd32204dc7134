"""Repeat a read that failed. Over millions of reads some fail once, and threads have no retries."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

from daskem.engine.cancellation import is_cancellation
from daskem.errors import DaskemError

Value = TypeVar("Value")

_PAUSES = (0.05, 0.5)  # in seconds, before each further try; short, since a real fault waits too


def with_retries(read: Callable[..., Value], *args: Any) -> Value:
    """Call `read`, and call it again after any error that need not recur.

    Each kind of store raises its own errors, so all are retried but those that are known to last.
    """
    for pause in _PAUSES:
        try:
            return read(*args)
        except Exception as error:
            if isinstance(error, DaskemError | MemoryError) or is_cancellation(error):
                raise
            time.sleep(pause)
    return read(*args)
