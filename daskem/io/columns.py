"""What every reader reports of a file: its columns, and its blocks of rows.

A file stores its values in fields. A field is usually one column, but a 2-D array or a column of
lists is one field that holds many columns.
"""

import os
import pickle
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np
import pyarrow as pa

from daskem.engine.retries import Value, with_retries
from daskem.errors import DaskemError, DataError
from daskem.redaction import redacted_errors

#: Each field's values in one block: a NumPy array of one or two dimensions, or an Arrow array.
#: If only some columns of a 2-D field were read, it is a dict of those by their indexes.
Fields: TypeAlias = Mapping[str, Any]
#: The names of some fields, each with the indexes of the wanted columns if it has two dimensions.
WantedFields: TypeAlias = Mapping[str, Set[int]]

#: The `exclusion_reason` of the columns that the user has excluded.
EXCLUDED = "excluded"

_IMPORTING_PROCESS = os.getpid()


@dataclass(frozen=True, kw_only=True)
class Column:
    """One column of a file: where it is stored, what it holds, and how it is to be read."""

    name: str
    field: str
    index: int | None = None  # within a field of two dimensions
    stored_type: str  # in the file's own terms, such as "int64" or "text"
    dtype: np.dtype | None  # as it is read, or None if it is not stored as numbers
    arrow_type: pa.DataType | None = None  # that it keeps as a key, or None if it cannot be one
    whole_list: "Column | None" = None  # the key that holds the lists of which this is an item

    is_numeric_text: bool = False  # it is text that spells numbers, such as 007
    may_be_wide: bool = False  # it holds integers, of which float64 might round some
    exclusion_reason: str = ""  # why it is no feature unless the user chooses it
    type_error: str = ""  # the message to raise if it must be numbers, which it only resembles
    read_error: str = ""  # the message to raise if it is read at all

    # A text file stores no types, so its blocks can give a column in other ways, as further fields.
    spelled_field: str = ""  # has its cells as they are spelled
    coerced_field: str = ""  # has its text as floats, with infinity for each cell that is no number
    is_mostly_words: bool = False  # so that only a fitted model can show that it is numbers
    lost_spelling: bool = False  # its values do not give its text back, as for 1.10 or NA

    read_as_text: bool = False  # if not, numeric text is read as numbers
    is_categorical: bool = False  # its numbers are levels, which must stay exact
    missing_texts: tuple[str, ...] = ()  # that stand for a missing level
    missing_numbers: tuple[float, ...] = ()  # that the user named as missing

    @property
    def may_hold_levels(self) -> bool:
        """Whether any text in it can be levels. A damaged column of numbers is refused instead."""
        return self.is_mostly_words or not self.type_error

    @property
    def is_numeric(self) -> bool:
        """Whether the column can be read as numbers."""
        return self.dtype is not None or self.is_numeric_text

    @property
    def field_to_read(self) -> str:
        """The field that holds the column in the way that it is to be read."""
        return self.spelled_field if self.read_as_text and self.spelled_field else self.field

    def values_in(self, fields: Fields) -> Any:
        """Return this column's values, (n,), out of the fields of a block."""
        values = fields[self.field_to_read]
        if self.index is None:
            return values
        return values[self.index] if isinstance(values, dict) else values[:, self.index]


class Block(Protocol):
    """Consecutive rows of a file. A block can be pickled, and is read on a worker."""

    @property
    def n_rows(self) -> int:
        """The number of rows that `read` returns."""

    @property
    def label(self) -> str:
        """What messages call the file that holds the block."""

    def read(self, fields: WantedFields) -> Fields:
        """Return the values of at least these fields and columns."""


class ReadAheadBlock:
    """A block that holds on to what it reads while `is_caching`, and serves the next read from it.

    So a look at a table's first block, before a fit, costs no extra read.
    """

    def __init__(self, block: Block, is_caching: bool = False) -> None:
        self.n_rows = block.n_rows
        self.label = block.label
        self.is_caching = is_caching
        self._block = block
        self._cache: Fields = {}
        self._cached_fields: WantedFields = {}

    def read(self, fields: WantedFields) -> Fields:
        """Return the values of these fields, from the last read if that had them all."""
        values, held = self._cache, self._cached_fields
        if not all(field in held and held[field] >= fields[field] for field in fields):
            values, held = self._block.read(fields), fields
        self._cache, self._cached_fields = (values, held) if self.is_caching else ({}, {})
        return values

    def __reduce__(self) -> tuple[Any, ...]:
        return ReadAheadBlock, (self._block,)  # a worker reads the rows for itself


@redacted_errors()
def read_fields(block: Block, columns: Sequence[Column]) -> Fields:
    """Read the fields of a block that hold these columns, and try again if that fails."""
    fields: dict[str, set[int]] = {}
    for column in columns:
        indexes = fields.setdefault(column.field_to_read, set())
        if column.index is not None:
            indexes.add(column.index)
    if os.getpid() != _IMPORTING_PROCESS and "://" in block.label:
        block = pickle.loads(pickle.dumps(block))  # a forked child needs new connections
    return read_with_retries(block.label, block.read, fields)


@redacted_errors()
def read_with_retries(label: str, read: Callable[..., Value], *args: Any) -> Value:
    """Call `read`, and try again if that fails. A last failure names the file by its `label`."""
    try:
        return with_retries(read, *args)
    except DaskemError:
        raise
    except Exception as error:  # each codec and file system has its own kinds of error
        raise DataError(
            f"Cannot read {label} ({type(error).__name__}: {error}). Check that it is complete and "
            "unchanged, and that the workers can reach it."
        ) from error
