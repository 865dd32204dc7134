"""Over millions of reads, some fail once."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

from distributed import Reschedule

from daskem.errors import DaskemError

Value = TypeVar("Value")

_PAUSES = (0.05, 0.5)  # in seconds, before each further try


def with_retries(read: Callable[..., Value], *args: Any) -> Value:
    """Call `read`, and again after any error that need not recur. Each store has its own."""
    for pause in _PAUSES:
        try:
            return read(*args)
        except (DaskemError, MemoryError, Reschedule):
            raise
        except Exception:
            time.sleep(pause)
    return read(*args)
