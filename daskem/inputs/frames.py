"""DataFrames as blocks of rows: those of pandas and Dask, and through pandas those of others."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import dask
import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pyarrow as pa

from daskem.core.schema import TextError
from daskem.core.spellings import number_in
from daskem.engine.blocks import encode, has_wide_integers
from daskem.kernels.arrays import Array

# So many leading rows show whether a column's text spells numbers, and rule most identifiers out.
_FIRST_ROWS = 1000


def is_frame(X: Any) -> bool:
    """Return whether X is a DataFrame of pandas or of Dask."""
    return hasattr(X, "columns") and hasattr(X, "iloc")


def is_lazy(data: Any) -> bool:
    """Return whether this is a DataFrame or a Series of Dask."""
    return hasattr(data, "to_dask_array") and hasattr(data, "expr")


def as_frame(X: Any) -> Any:
    """Return a table of Polars, Arrow or their like as pandas', and anything else as it is."""
    if is_frame(X) or not hasattr(X, "schema"):
        return X
    native = pa.table(X) if isinstance(X, pa.RecordBatch) else X
    frame = nw.from_native(native, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        return X
    # As floats, which pandas makes of integers with a null, wide ones would be rounded.
    exact = {kind: pd.ArrowDtype(kind) for kind in (pa.int64(), pa.uint64())}
    return frame.to_arrow().to_pandas(types_mapper=exact.get)


def select_columns(frame: Any, positions: Sequence[int]) -> Any:
    """Return some columns of a DataFrame, in the order given."""
    if list(positions) == list(range(len(frame.columns))):
        return frame
    return frame.iloc[:, list(positions)]


class LeadingPartitions:
    """Reads some columns of a DataFrame from its start, together, and only as far as is asked."""

    def __init__(self, frame: Any, positions: Sequence[int]) -> None:
        self._columns = {position: i for i, position in enumerate(positions)}
        self._frame = frame
        self._read: list[pd.DataFrame] = []

    def column(self, position: int) -> Iterator[Array]:
        """Yield a column's values in each partition, without the missing ones."""
        if is_lazy(self._frame):
            parts = (part.iloc[:, self._columns[position]] for part in self._partitions())
        else:
            whole = self._frame.iloc[:, position]
            parts = (whole.iloc[rows] for rows in (slice(_FIRST_ROWS), slice(_FIRST_ROWS, None)))
        return (part.dropna().infer_objects().to_numpy() for part in parts)

    def _partitions(self) -> Iterator[pd.DataFrame]:
        for i in range(len(self._delayed)):
            # Twice as many each time, since each computation repeats any shuffle before it.
            if i == len(self._read):
                self._read += dask.compute(*self._delayed[i : 2 * i + 1])
            yield self._read[i]

    @cached_property
    def _delayed(self) -> list[Any]:
        return list(select_columns(self._frame, list(self._columns)).to_delayed())


@dataclass(frozen=True)
class FrameEncoder:
    """Turns a DataFrame, or each partition of one, into a block of rows."""

    dtype: np.dtype
    categorical: frozenset[int]
    numerals: frozenset[int] = frozenset()  # columns of text that spells numbers

    @classmethod
    def of(cls, frame: Any, categorical: Collection[int]) -> Self:
        """Choose the rows' type, and refuse columns that hold neither numbers nor levels."""
        for j, (name, dtype) in enumerate(frame.dtypes.items()):
            if dtype.kind not in ("biufOUmM" if j in categorical else "biufOU"):
                raise TextError(
                    f"Column {name!r} has type {dtype}, but only numbers and categories can be "
                    "fitted. Drop it, convert it, or give it the Categorical family."
                )
        dtypes = [dtype if _is_plain(dtype) else np.float64 for dtype in frame.dtypes]
        encoder = cls(np.result_type(np.bool_, *dtypes), frozenset(categorical))
        # Dask makes text of all objects, and so of decimals and of truth values with a gap.
        suspects = sorted(encoder.text_columns(frame) - encoder.categorical)
        if not suspects or not is_lazy(frame):
            return encoder
        head = frame.iloc[:, suspects].partitions[0].compute().head(_FIRST_ROWS)
        numerals = [j for i, j in enumerate(suspects) if _spells_numbers(head.iloc[:, i])]
        return replace(encoder, numerals=frozenset(numerals))

    def text_columns(self, frame: Any) -> frozenset[int]:
        """Return the columns whose types allow text."""
        others = (j for j, dtype in enumerate(frame.dtypes) if dtype.kind not in "biuf")
        return frozenset(others) - self.numerals

    def __call__(self, frame: pd.DataFrame) -> Array:
        if self.numerals:
            frame = frame.copy(deep=False)
            for j in self.numerals:
                frame.isetitem(j, _as_numbers(frame.iloc[:, j]))
        if not all(dtype.kind in "biuf" for dtype in frame.dtypes) or self._would_round(frame):
            return encode(frame, self.categorical)
        if not all(map(_is_plain, frame.dtypes)):
            return frame.astype(np.float64).to_numpy()
        # A partition of integers holds floats if it has a gap, whatever type Dask expects.
        return frame.to_numpy(np.result_type(self.dtype, *frame.dtypes))

    def _would_round(self, frame: pd.DataFrame) -> bool:
        integers = (j for j, dtype in enumerate(frame.dtypes) if dtype.kind in "iu")
        return any(has_wide_integers(frame.iloc[:, j]) for j in integers if j in self.categorical)


def _is_plain(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def _spells_numbers(column: pd.Series) -> bool:
    return all(number_in(str(cell)) is not None for cell in column.dropna())


def _as_numbers(column: pd.Series) -> Array:
    codes, cells = pd.factorize(column)
    numbers = [number_in(str(cell)) for cell in cells]
    if None in numbers:
        raise TextError(
            f"Column {column.name!r} holds text, such as {cells[numbers.index(None)]!r}, among its "
            "numbers. Convert it to numbers, drop it, or give it the Categorical family."
        )
    return np.array([*numbers, np.nan], np.float64)[codes]
