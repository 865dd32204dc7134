"""A Polars query that can travel to the workers, and the reading of its rows."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa


@dataclass(frozen=True)
class RowCounts:
    """The sizes of a query's result that its schema does not give."""

    n_rows: int
    list_widths: Mapping[str, int]  # the length of the first list in each column of lists


class Query:
    """A LazyFrame that is pickled as bytes, so that Dask's scheduler needs no Polars."""

    def __init__(self, frame: Any) -> None:
        self.frame = frame

    def __getstate__(self) -> dict[str, bytes]:
        return {"serialized": self.serialized}

    @cached_property
    def serialized(self) -> bytes:
        """The LazyFrame in Polars' own format, with any data that it holds in memory."""
        return bytes(self.frame.serialize())

    @cached_property
    def frame(self) -> Any:
        """The LazyFrame."""
        return self.reopen().frame

    def reopen(self) -> "Query":
        """Return the same query, without the listings and footers that Polars has kept of it."""
        import polars as pl

        return Query(pl.LazyFrame.deserialize(io.BytesIO(self.serialized)))

    def select(self, fields: Sequence[str]) -> Any:
        """Return a LazyFrame of these columns. By name, Polars would take ^a$ for a pattern."""
        import polars as pl

        positions = {name: j for j, name in enumerate(self.frame.collect_schema())}
        return self.frame.select(pl.nth([positions[field] for field in fields]))

    def read(self, fields: Sequence[str], rows: slice) -> pa.Table:
        """Return some consecutive rows of these columns."""
        return self.select(fields)[rows].collect().to_arrow()

    def count_rows(self) -> int:
        """Return the number of rows, which a scan finds in its files' footers."""
        import polars as pl

        return int(self.frame.select(pl.len()).collect().item())

    def count(self) -> RowCounts:
        """Count the rows, and the items of the first list in each column of lists of numbers."""
        import polars as pl

        widths = {}
        for name, dtype in self.frame.collect_schema().items():
            if isinstance(dtype, pl.List | pl.Array) and dtype.inner.is_numeric():
                first = self.select([name]).drop_nulls().head(1).collect(engine="streaming")
                widths[name] = len(first.item()) if len(first) else 0
        return RowCounts(self.count_rows(), widths)
