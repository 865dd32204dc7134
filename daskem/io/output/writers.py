"""Write rows as Parquet, CSV, `.npy` or Zarr. The client does it, so workers need no access."""

import csv
import io
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq

from daskem.errors import ArgumentError
from daskem.io.atomic import ANYONE, atomic_write
from daskem.io.conversion import NUMBER_PATTERN
from daskem.io.csv.cells import FORMULA_PATTERN
from daskem.io.output.batches import OutputBatches, cast_to_text
from daskem.io.output.checks import check_output
from daskem.io.output.marks import OutputKind, is_output, mark_local_file, mark_of
from daskem.io.output.zarr_writer import write_zarr
from daskem.io.paths import FilePath


def check_rows_output(
    path: FilePath, kind: OutputKind, *, overwrite: bool, inputs: Iterable[FilePath]
) -> None:
    """Raise if a path names no format of rows, or if writing them there would destroy something."""
    if path.suffix not in _WRITERS:
        raise ArgumentError(f"--out must end in {', '.join(_WRITERS)}, but is {path}.")
    is_same_kind = partial(is_output, kind=kind)
    check_output(path, overwrite=overwrite, is_replaceable=is_same_kind, inputs=inputs)


def write_rows(
    path: FilePath, rows: OutputBatches, kind: OutputKind, *, allowed: int = ANYONE
) -> None:
    """Write rows atomically, in the format that the path's suffix names.

    The output is marked with its `kind`, so that only an output of the same kind replaces it later.
    It gets at most the `allowed` permissions.
    """
    with atomic_write(path, folder=path.suffix == ".zarr", allowed=allowed) as draft:
        _WRITERS[path.suffix](draft, rows, mark_of(kind))
        mark_local_file(draft, kind)


def _write_parquet(path: FilePath, rows: OutputBatches, mark: Mapping[str, str]) -> None:
    """Write one Parquet file, with the mark among its metadata."""
    tables = rows.to_arrow_tables()
    first = next(tables)
    with path.open("wb") as file, pq.ParquetWriter(file, first.schema) as writer:
        writer.add_key_value_metadata(mark)
        for table in chain([first], tables):
            writer.write_table(table)


def _write_csv(path: FilePath, rows: OutputBatches, _mark: Mapping[str, str]) -> None:
    """Write a CSV file with a header, in which no cell would run as a spreadsheet's formula."""
    tables = rows.to_arrow_tables()
    first = next(tables)
    header = _header_line(first.column_names)
    with path.open("wb") as file:
        file.write(header.encode())
        for table in chain([first], tables):
            escaped = pa.table(list(map(_escape_formulas, table.columns)), table.column_names)
            arrow_csv.write_csv(escaped, file, arrow_csv.WriteOptions(include_header=False))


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


def _write_npy(path: FilePath, rows: OutputBatches, _mark: Mapping[str, str]) -> None:
    """Write rows that have a single field of numbers as one `.npy` array."""
    with path.open("wb") as file:
        for i, batch in enumerate(rows.batches):
            values, *others = batch.values()
            if others or not isinstance(values, np.ndarray):
                raise ArgumentError(
                    f"{path} can hold one array of numbers, but there are {', '.join(batch)}. "
                    "Write .parquet, .zarr or .csv."
                )
            if i == 0:
                shape = rows.n_rows, *values.shape[1:]
                header = {"descr": values.dtype.str, "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(file, header)
            file.write(values.tobytes())


_WRITERS: dict[str, Callable[[FilePath, OutputBatches, Mapping[str, str]], None]] = {
    ".zarr": write_zarr,
    ".parquet": _write_parquet,
    ".csv": _write_csv,
    ".npy": _write_npy,
}
