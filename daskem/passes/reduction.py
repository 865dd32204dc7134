"""The interface of what a pass computes."""

from typing import Any, Protocol

import numpy as np

from daskem.core.failure import Failure
from daskem.core.rows import Rows


class Reduction(Protocol):
    @property
    def label(self) -> str:
        """What its tasks are called."""

    def __call__(self, chunk: Rows) -> Any: ...


def _again(kernel: Any, total: Any, dtype: np.dtype) -> Reduction | None:
    """Ask a kernel that can judge its sum for one to run in its place."""
    judges = hasattr(kernel, "again") and not isinstance(total, Failure)
    return kernel.again(total, dtype) if judges else None
