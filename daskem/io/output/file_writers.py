"""Write rows as one Parquet, CSV or `.npy` file.

The workers make and encode the rows, and the client stores them, so the workers need no access.
"""

import csv
import io
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq

from daskem.errors import ArgumentError
from daskem.io.columns import Fields
from daskem.io.conversion import NUMBER_PATTERN
from daskem.io.csv.cells import FORMULA_PATTERN
from daskem.io.output.marks import OutputKind, mark_of
from daskem.io.output.rows import RowLayout, cast_to_text

# Past this size, Arrow gives up a column's dictionary. Its default of 1 MB would hold all of a
# part's ids, which takes a quarter of the time to write the part, and makes it larger.
_MAX_DICTIONARY_BYTES = 1 << 17


@dataclass(frozen=True)
class FileFormat(ABC):
    """How rows with some layout become one file."""

    layout: RowLayout
    kind: OutputKind
    n_rows: int | None  # None if it is unknown

    def check(self) -> None:
        """Raise if the format cannot hold rows of this layout."""
        self.encode([self.layout.example], first_row=0)

    @abstractmethod
    def encode(self, batches: Iterable[Fields], first_row: int | None) -> Any:
        """On a worker, turn consecutive rows into a piece of the file."""

    @abstractmethod
    def store(self, pieces: Iterable[Any], file: Any) -> None:
        """On the client, write all pieces into an open file."""


class ParquetFormat(FileFormat):
    """One Parquet file, with daskem's mark among its metadata."""

    def encode(self, batches: Iterable[Fields], first_row: int | None) -> pa.Table:
        """Return the rows as one table. Arrow cannot join row groups that are encoded already."""
        tables = [self.layout.to_table(batch) for batch in batches]
        return pa.concat_tables(tables or [self.layout.schema.empty_table()])

    def store(self, pieces: Iterable[pa.Table], file: Any) -> None:
        with open_parquet_writer(file, self.layout.schema, self.kind) as writer:
            for table in filter(len, pieces):
                writer.write_table(table)


class CsvFormat(FileFormat):
    """A CSV file with a header, in which no cell would run as a spreadsheet's formula."""

    def encode(self, batches: Iterable[Fields], first_row: int | None) -> bytes:
        lines = io.BytesIO()
        for table in map(self.layout.to_table, batches):
            escaped = pa.table(list(map(_escape_formulas, table.columns)), table.column_names)
            arrow_csv.write_csv(escaped, lines, arrow_csv.WriteOptions(include_header=False))
        return lines.getvalue()

    def store(self, pieces: Iterable[bytes], file: Any) -> None:
        file.write(_header_line(self.layout.schema.names).encode())
        for lines in pieces:
            file.write(lines)


class NpyFormat(FileFormat):
    """One `.npy` array, for rows that have a single field of numbers."""

    def check(self) -> None:
        values, *others = self.layout.example.values()
        if others or not isinstance(values, np.ndarray):
            raise ArgumentError(
                "A .npy file can hold one array of numbers, but there are "
                f"{', '.join(self.layout.example)}. Write .parquet, .zarr or .csv."
            )

    def encode(self, batches: Iterable[Fields], first_row: int | None) -> bytes:
        return b"".join(values.tobytes() for batch in batches for values in batch.values())

    def store(self, pieces: Iterable[bytes], file: Any) -> None:
        """Write the header and the rows. Until they are counted, they wait in a temporary file."""
        if self.n_rows is not None:
            self._write_header(file, self.n_rows)
            for piece in pieces:
                file.write(piece)
            return
        with tempfile.TemporaryFile() as rows:
            rows.writelines(pieces)
            self._write_header(file, rows.tell() // self.layout.row_bytes)
            rows.seek(0)
            shutil.copyfileobj(rows, file)

    def _write_header(self, file: Any, n_rows: int) -> None:
        """Write the header of an array with so many rows."""
        (values,) = self.layout.example.values()
        shape = n_rows, *values.shape[1:]
        header = {"descr": values.dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)


@contextmanager
def open_parquet_writer(file: Any, schema: pa.Schema, kind: OutputKind) -> Iterator[Any]:
    """Yield Arrow's writer of a Parquet file that is marked as an output of this kind."""
    # Floats seldom repeat, and the search for repeats would take most of the time.
    repeating = [field.name for field in schema if not pa.types.is_floating(field.type)]
    with pq.ParquetWriter(
        file, schema, use_dictionary=repeating, dictionary_pagesize_limit=_MAX_DICTIONARY_BYTES
    ) as writer:
        writer.add_key_value_metadata(mark_of(kind))
        yield writer


def _header_line(column_names: list[str]) -> str:
    """Return the first line of a CSV file. Quotes tell names such as 2019 from a row of numbers."""
    names = _escape_formulas(pa.array(column_names))
    has_numbers = pc.any(pc.match_substring_regex(names, NUMBER_PATTERN)).as_py()
    quoting: Any = csv.QUOTE_ALL if has_numbers else csv.QUOTE_MINIMAL
    line = io.StringIO()
    csv.writer(line, lineterminator="\n", quoting=quoting).writerow(names.to_pylist())
    return line.getvalue()


def _escape_formulas(values: Any) -> Any:
    """Return a column for CSV, with an apostrophe before text that a spreadsheet would run."""
    if pa.types.is_float16(values.type):  # which Arrow cannot write
        return values.cast(pa.float32())
    if pa.types.is_primitive(values.type) or pa.types.is_decimal(values.type):
        return values
    text = cast_to_text(values)
    is_formula = pc.and_not(
        pc.match_substring_regex(text, f"^{FORMULA_PATTERN}"),
        pc.match_substring_regex(text, NUMBER_PATTERN),
    )
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)
