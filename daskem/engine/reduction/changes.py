"""Notice input that changes from one pass, or one run, to the next."""

from collections.abc import Sequence

import numpy as np

from daskem.errors import CheckpointError, DataError
from daskem.kernels.arrays import Array


class ChangeDetector:
    """Compares a hash of each part of the rows with its hash in the last pass, or in a checkpoint.

    `end_rows` has the number of the row after each part. Rows that are not streamed stay in memory,
    and so are hashed only for a checkpoint, and only once.
    """

    def __init__(self, end_rows: Sequence[int], is_streamed: bool) -> None:
        self._end_rows = end_rows
        self._is_streamed = is_streamed
        #: The hashes that the parts are known or expected to have.
        self.digests: Array | None = None
        #: Whether the next pass must hash the parts.
        self.needs_digests = is_streamed
        #: The name of the checkpoint that the hashes came from, until a pass has confirmed them.
        self.checkpoint: str | None = None

    def expect(self, digests: Array | None, checkpoint: str) -> None:
        """Make the next pass hash the rows, and compare with a checkpoint's digests if any."""
        self.digests = digests
        self.needs_digests = True
        self.checkpoint = None if digests is None else checkpoint

    def compare(self, new_digests: Sequence[int]) -> None:
        """Raise if the hashes of a pass differ from those expected, and otherwise remember them."""
        if not self.needs_digests:
            return
        digests = np.array(new_digests, np.uint64)
        if self.digests is not None and (digests != self.digests).any():
            raise self._error(part=int((digests != self.digests).argmax()))
        self.digests = digests
        self.needs_digests = self._is_streamed
        self.checkpoint = None

    def _error(self, part: int) -> Exception:
        """Return the error that says which rows have changed."""
        first_row = [0, *self._end_rows][part]
        rows = f"rows {first_row:,} to {self._end_rows[part] - 1:,}"
        if self.checkpoint is not None:
            return CheckpointError.of_other(
                self.checkpoint, f"other data: the values in {rows} differ"
            )
        return DataError(
            f"The data changed between two passes, in {rows}. Fit a copy that nothing writes "
            "to. If it is computed anew for each pass, persist it, or use cache=True."
        )
