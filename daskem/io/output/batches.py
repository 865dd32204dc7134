"""The rows that a writer takes, as a stream of batches."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from daskem.errors import ArgumentError
from daskem.io.columns import Fields


@dataclass(frozen=True)
class OutputBatches:
    """The rows of an output in their order. The batches may be read only once."""

    batches: Iterable[Fields]  # at least one, all with the same fields
    n_rows: int
    headings: Mapping[str, Sequence[str]]  # of 2-D fields' columns
    has_empty_rows: bool = False  # that keep the position of a line which is no data

    def to_arrow_tables(self) -> Iterator[pa.Table]:
        """Yield each batch as a table, in which a 2-D field becomes several columns."""
        for batch in self.batches:
            names, columns = zip(*self._named_columns(batch), strict=True)
            yield pa.table(list(columns), names)

    def _named_columns(self, batch: Fields) -> Iterator[tuple[str, Any]]:
        """Yield the name and the Arrow array of each column of a batch. NaN becomes null."""
        for name, values in batch.items():
            if not isinstance(values, np.ndarray):
                yield name, values
                continue
            columns = np.asfortranarray(values).reshape(len(values), -1).T
            names = [name] if values.ndim == 1 else self.headings.get(name) or range(len(columns))
            for heading, column in zip(names, columns, strict=True):
                yield str(heading), pa.array(column, from_pandas=True)


def count_rows(batch: Fields) -> int:
    """Return the number of rows in a batch."""
    return len(next(iter(batch.values())))


def cast_to_text(values: Any) -> Any:
    """Return an Arrow array as text, for a format that lacks its type. Raise if it has no text."""
    try:
        return values.cast(pa.string())
    except pa.ArrowException:
        raise ArgumentError(f"Only Parquet can hold {values.type}. Write that instead.") from None
