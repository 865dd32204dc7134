"""Turn DataFrames into blocks of rows. Those of other libraries are converted to pandas first."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import dask
import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pyarrow as pa

from daskem.core.columns.schema import TextError
from daskem.core.columns.spellings import number_in
from daskem.core.invalid_values import TOLERATE_INVALID
from daskem.core.roles import MAX_MAGNITUDE
from daskem.engine.blocks import encode, has_wide_integers
from daskem.kernels.arrays import AnyArray, Array

# This many leading rows show whether a column's text spells numbers, and rule most identifiers out.
_N_HEAD_ROWS = 1000
#: A column with more text than numbers is one of text, and not a damaged one.
MAX_TEXT_SHARE = 0.5


def is_frame(X: Any) -> bool:
    """Return whether X is a DataFrame of pandas or of Dask."""
    return hasattr(X, "columns") and hasattr(X, "iloc")


def is_lazy(data: Any) -> bool:
    """Return whether this is a DataFrame or a Series of Dask."""
    return hasattr(data, "to_dask_array") and hasattr(data, "expr")


def as_arrow_table(X: Any) -> pa.Table | None:
    """Return a table of Polars, Arrow or their like as Arrow's, and None for any other X."""
    if is_frame(X) or not hasattr(X, "schema"):
        return None
    native = pa.table(X) if isinstance(X, pa.RecordBatch) else X
    frame = nw.from_native(native, eager_only=True, pass_through=True)
    return frame.to_arrow() if isinstance(frame, nw.DataFrame) else None


def as_frame(X: Any) -> Any:
    """Return a table of Polars, Arrow or their like as a pandas DataFrame, and else X itself."""
    table = as_arrow_table(X)
    if table is None:
        return X
    # As floats, which pandas makes of integers with a null, wide ones would be rounded.
    exact_types = {wide: pd.ArrowDtype(wide) for wide in (pa.int64(), pa.uint64())}
    return _with_signed_codes(table).to_pandas(types_mapper=exact_types.get)


def _with_signed_codes(table: pa.Table) -> pa.Table:
    """Recode Polars' categories, whose unsigned codes older releases of Arrow deny to pandas."""
    for j, (name, kind) in enumerate(zip(table.schema.names, table.schema.types, strict=True)):
        if pa.types.is_dictionary(kind) and pa.types.is_unsigned_integer(kind.index_type):
            signed = pa.dictionary(pa.int64(), kind.value_type, kind.ordered)
            table = table.set_column(j, name, table.column(j).cast(signed))
    return table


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
        self._computed: list[pd.DataFrame] = []

    def column(self, position: int) -> Iterator[Array]:
        """Yield a column's values in each partition, without the missing ones."""
        parts: Iterator[pd.Series]
        if is_lazy(self._frame):
            parts = (part.iloc[:, self._columns[position]] for part in self._partitions())
        else:
            series = self._frame.iloc[:, position]
            parts = iter([series.iloc[:_N_HEAD_ROWS], series.iloc[_N_HEAD_ROWS:]])
        return (part.dropna().infer_objects().to_numpy() for part in parts)

    def _partitions(self) -> Iterator[pd.DataFrame]:
        """Yield the partitions of a Dask DataFrame, and compute each only once."""
        for i in range(len(self._delayed)):
            # Twice as many each time, since each computation repeats any shuffle before it.
            if i == len(self._computed):
                self._computed += dask.compute(*self._delayed[i : 2 * i + 1])
            yield self._computed[i]

    @cached_property
    def _delayed(self) -> list[Any]:
        """The partitions of the wanted columns, as delayed objects."""
        return list(select_columns(self._frame, list(self._columns)).to_delayed())


@dataclass(frozen=True)
class FrameEncoder:
    """Turns a DataFrame, or each partition of one, into a block of rows."""

    dtype: np.dtype
    categorical: frozenset[int]  # the columns whose values are levels
    numeric_text: frozenset[int] = frozenset()  # the columns of text that spells numbers
    takes_other_text: bool = False  # whether any other text in those is ∞, and not an error
    #: For a Dask DataFrame, the `find_bad_cells` of its first rows.
    bad_cells: Mapping[int, tuple[str, int]] = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, frame: Any, categorical: Collection[int], max_text_share: float) -> Self:
        """Choose the rows' type, and refuse columns that hold neither numbers nor levels.

        A column still holds numbers if at most `max_text_share` of its first cells spell none.
        """
        given = frame.dtypes  # which pandas makes anew each time
        for j, (name, dtype) in enumerate(given.items()):
            if dtype.kind not in ("biufOUmM" if j in categorical else "biufOU"):
                raise TextError(
                    f"Column {name!r} has type {dtype}, but only numbers and categories can be "
                    "fitted. Drop it, or convert it to numbers, such as the days since a start "
                    "date. If its values are levels, make it a pandas category."
                )
        dtypes = [dtype if _is_numpy_number(dtype) else np.float64 for dtype in given]
        encoder = cls(np.result_type(np.bool_, *dtypes), frozenset(categorical))
        # Dask makes text of all objects, and so of decimals and of booleans with a missing value.
        suspects = sorted(_text_columns(given) - encoder.categorical)
        if not suspects or not (is_lazy(frame) or max_text_share):
            return encoder
        head = _first_rows(frame.iloc[:, suspects])
        shares = {j: _text_share(head.iloc[:, i]) for i, j in enumerate(suspects)}
        numeric = frozenset(j for j, share in shares.items() if share <= max_text_share)
        refused = [i for i, j in enumerate(suspects) if j not in numeric]
        bad_cells = {suspects[i]: cell for i, cell in find_bad_cells(head, refused).items()}
        return replace(
            encoder, numeric_text=numeric, takes_other_text=max_text_share > 0, bad_cells=bad_cells
        )

    def text_columns(self, frame: Any) -> frozenset[int]:
        """Return the columns whose types allow text."""
        return _text_columns(frame.dtypes) - self.numeric_text

    def __call__(self, frame: pd.DataFrame) -> AnyArray:
        """Return a DataFrame as an array, (n, d), or as an `EncodedBlock` if it needs hashes."""
        if self.numeric_text:
            frame = frame.copy(deep=False)
            for j in self.numeric_text:
                frame.isetitem(j, _parse_numbers(frame.iloc[:, j], self.takes_other_text))
        dtypes = frame.dtypes.tolist()
        if _text_columns(dtypes) or self._has_wide_levels(frame, dtypes):
            return encode(frame, self.categorical)
        if not all(map(_is_numpy_number, dtypes)):
            return frame.astype(np.float64).to_numpy()
        # A partition of integers holds floats if one is missing, whatever type Dask expects.
        return frame.to_numpy(np.result_type(self.dtype, *dtypes))

    def _has_wide_levels(self, frame: pd.DataFrame, dtypes: Sequence[Any]) -> bool:
        """Return whether a categorical column holds an integer that float64 might round."""
        integers = (j for j, dtype in enumerate(dtypes) if dtype.kind in "iu")
        return any(has_wide_integers(frame.iloc[:, j]) for j in integers if j in self.categorical)


def _text_columns(dtypes: Iterable[Any]) -> frozenset[int]:
    """Return the positions of those of a DataFrame's types that allow text."""
    return frozenset(j for j, dtype in enumerate(dtypes) if dtype.kind not in "biuf")


def _is_numpy_number(dtype: Any) -> bool:
    """Return whether a column's type is one of NumPy's own for numbers or booleans."""
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def _first_rows(frame: Any) -> pd.DataFrame:
    """Return the leading rows of a DataFrame of pandas or of Dask, in memory."""
    if not is_lazy(frame):
        return frame.head(_N_HEAD_ROWS)
    return frame.partitions[0].map_partitions(pd.DataFrame.head, _N_HEAD_ROWS).compute()


def _text_share(column: pd.Series) -> float:
    """Return the share of a column's cells, without the missing ones, that spell no number."""
    cells = column.dropna()
    return sum(number_in(str(cell)) is None for cell in cells) / max(len(cells), 1)


def find_bad_cells(frame: pd.DataFrame, positions: Iterable[int]) -> dict[int, tuple[str, int]]:
    """Return the first other text and its row, for each of these columns that is mostly numbers."""
    found = {}
    for j in positions:
        if _text_share(frame.iloc[:_N_HEAD_ROWS, j]) > MAX_TEXT_SHARE:
            continue
        codes, cells = pd.factorize(frame.iloc[:, j])
        bad = (i for i, cell in enumerate(cells) if number_in(str(cell)) is None)
        if (first := next(bad, None)) is not None:
            found[j] = str(cells[first]), int((codes == first).argmax())
    return found


def _parse_numbers(column: pd.Series, takes_other_text: bool) -> Array:
    """Return a column of text as floats, with NaN where it is missing.

    Text that spells no number is an error, unless the caller `takes_other_text`. Then it is ∞.
    """
    codes, cells = pd.factorize(column)
    numbers = [number_in(str(cell)) for cell in cells]
    if takes_other_text:
        numbers = [np.inf if x is None or abs(x) > MAX_MAGNITUDE else x for x in numbers]
    elif None in numbers:
        raise TextError(
            f"Column {column.name!r} holds text, such as {cells[numbers.index(None)]!r}, among its "
            f"numbers. Convert it to numbers, or drop it. {TOLERATE_INVALID}"
        )
    return np.array([*numbers, np.nan], np.float64)[codes]
