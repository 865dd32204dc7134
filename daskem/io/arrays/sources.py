"""What the reader of each format of arrays offers to a task: parts of its arrays, as stored."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from daskem.kernels.arrays import Array


@dataclass(frozen=True)
class Selection:
    """A part of one array in a file."""

    path: str  # of the array, within the file
    index: tuple[Any, ...]  # of slices and integers


class ArraySource(ABC):
    """A file of arrays. It can be pickled, and each task opens it for itself."""

    @abstractmethod
    def read(self, selections: Sequence[Selection]) -> list[Array]:
        """Return the stored values of each selection. Raise if the file has changed."""

    def for_rows(self, rows: slice) -> Self:
        """Return a source for just these rows of the arrays, which may be smaller to pickle."""
        return self
