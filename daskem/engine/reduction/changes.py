"""Notice input that changes from one pass, or one run, to the next."""

from collections.abc import Sequence

import numpy as np

from daskem.errors import CheckpointError, DataError
from daskem.kernels.arrays import Array


class ChangeDetector:
    def __init__(self, ends: Sequence[int], streamed: bool) -> None:
        """`ends` has the row after each part. Parts that stay in memory need no second look."""
        self.ends, self._streamed = ends, streamed
        self.digests: Array | None = None
        self.due = streamed
        self.promised_by: str | None = None

    def expect(self, digests: Array | None, checkpoint: str) -> None:
        """Hash the next pass in any case, and hold it to a checkpoint's digests if it has any."""
        self.digests, self.due = digests, True
        self.promised_by = None if digests is None else checkpoint

    def compare(self, found: Sequence[int]) -> None:
        if not self.due:
            return
        digests = np.array(found, np.uint64)
        if self.digests is not None and (changed := digests != self.digests).any():
            part = int(changed.argmax())
            rows = f"rows {[0, *self.ends][part]:,} to {self.ends[part] - 1:,}"
            if self.promised_by:
                difference = f"other data: the values in {rows} differ"
                raise CheckpointError.of_other(self.promised_by, difference)
            raise DataError(
                f"The data changed between two passes, in {rows}. Fit a copy that nothing writes "
                "to. If it is computed anew for each pass, persist it, or use cache=True."
            )
        self.digests, self.due, self.promised_by = digests, self._streamed, None
