"""A text file whose layout is known, and the errors of reading one."""

import csv
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from daskem.engine.retries import with_retries
from daskem.errors import DataError
from daskem.io.csv.sources import TextSource
from daskem.io.opening import opening_errors

Value = TypeVar("Value")

# 8 MB as float64, so that a block's overhead is small. Checkpoints record the blocks' sizes.
_BLOCK_CELLS = 1 << 20


@dataclass(frozen=True, kw_only=True)
class TextFile:
    """All that a worker needs to cut some of a file's bytes into cells."""

    source: TextSource
    separator: str
    width: int  # the number of cells in a row
    na_values: Sequence[str]

    @property
    def label(self) -> str:
        """What messages call the file."""
        return self.source.label

    @property
    def block_rows(self) -> int:
        """The number of rows in each block but the last."""
        return _BLOCK_CELLS // self.width + 1


def read_with_retries(source: TextSource, read: Callable[[], Value]) -> Value:
    """Call a function that reads a file, and again if that fails. Any error names the file."""

    def read_once() -> Value:
        """Call the function, and turn the errors that would recur into ones with a remedy."""
        try:
            return read()
        except UnicodeError:
            raise DataError(
                f"{source.label} is not {source.stored_encoding} text. Save it as 'CSV UTF-8', or "
                "name its --encoding, such as cp1252 or utf-16."
            ) from None
        except csv.Error as error:
            message = (
                f"{source.label} cannot be read as a table ({error}). Check that its quotes close."
            )
            raise DataError(message) from None

    with opening_errors(source.label, "csv"), source.unchanged():
        return with_retries(read_once)
