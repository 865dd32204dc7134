"""`convert` and `info`."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskem.cli.clusters import connected
from daskem.cli.data import open_data, report_columns, rows_writer
from daskem.cli.options import Reading, Running, names_in
from daskem.cli.outcomes import Outcome
from daskem.display.summary import print_checkpoint, print_data, print_model
from daskem.engine.streaming import in_order
from daskem.errors import ArgumentError, DataError
from daskem.estimators import load
from daskem.estimators.base import fitted_model
from daskem.io.archives import read_archive
from daskem.io.arrow_arrays import set_null
from daskem.io.columns import Fields
from daskem.io.file_table import FileTable
from daskem.io.listing import format_of_name
from daskem.io.output.batches import OutputBatches
from daskem.io.paths import FilePath
from daskem.kernels.arrays import Array
from daskem.storage.archive import CHECKPOINT, MODEL, split_arrays
from daskem.workflows.reports import model_report

_DTYPES = "float16", "float32", "float64"


def convert(
    data: Sequence[str],
    out: str,
    overwrite: bool,
    keys: list[str] | None,
    dtype: str | None,
    reading: Reading,
    running: Running,
    outcome: Outcome,
) -> None:
    if dtype not in (None, *_DTYPES):
        raise ArgumentError(f"--dtype must be one of {', '.join(_DTYPES)}, but is {dtype!r}.")
    write = rows_writer(out, "data", overwrite=overwrite, inputs=data, copies=data, outcome=outcome)
    with connected(running):
        sheet = open_data(data, reading)
        own = sheet[names_in(keys)].columns if keys else []
        rest = [column for column in sheet.selected if column.name not in own]
        if faults := [column.type_error for column in rest if column.type_error]:
            raise DataError(faults[0])
        gaps = {column.name: column.missing_texts for column in rest if not column.dtype}
        own += list(gaps)
        numbers = [column.name for column in rest if column.dtype]
        report_columns(sheet[own + numbers], [], outcome)
        name = "rows" + "_" * max(
            (len(each) - 3 for each in own if each.rstrip("_") == "rows"), default=0
        )
        headings = {name: numbers} if sheet.has_names or own else {}
        batches = (_with_nulls(batch, gaps) for batch in _batches(sheet, own, name, numbers, dtype))
        write(OutputBatches(batches, len(sheet), headings, sheet.has_empty_rows))


def _with_nulls(batch: Fields, gaps: Mapping[str, Sequence[str]]) -> Fields:
    """Only text files spell out a missing level."""
    return {
        name: set_null(v, pc.is_in(v, pa.array(gaps[name]))) if gaps.get(name) else v
        for name, v in batch.items()
    }


def _batches(
    sheet: FileTable, own: Sequence[str], name: str, numbers: Sequence[str], dtype: str | None
) -> Iterator[Fields]:
    """Yield the `own` columns as they are stored, and the numbers as one array."""
    tables = sheet[own].to_arrow_tables() if own else repeat(pa.table({}))
    blocks: Any = in_order(sheet[numbers].to_dask_array()) if numbers else repeat([None])
    whole = np.array(["int" in column.stored_type for column in sheet[numbers or own].selected])
    for table, (rows,) in zip(tables, blocks, strict=False):
        fields = dict(zip(table.column_names, table.columns, strict=True))
        yield fields if rows is None else fields | {name: _cast(rows, dtype, whole, numbers)}


def _cast(rows: Array, dtype: str | None, whole: Array, names: Sequence[str]) -> Array:
    with np.errstate(over="ignore"):
        cast = rows.astype(dtype or rows.dtype, copy=False)
    if cast.dtype.kind == "f" and (dtype or whole.any()):
        exact = 2.0 ** (np.finfo(cast.dtype).nmant + 1)
        most = np.where(whole, exact - 1, float(np.finfo(cast.dtype).max))
        if (spoilt := ((abs(rows) > most) & np.isfinite(rows)).any(axis=0)).any():
            raise DataError(
                f"Column {names[spoilt.argmax()]!r} holds numbers too large for {cast.dtype}. "
                "Keep its type by naming it in --keys."
            )
    return cast


def info(path: str, reading: Reading, outcome: Outcome) -> None:
    place = FilePath.of(path)
    if reading.format or format_of_name(place.name) or not place.fs.isfile(place.path):
        sheet = open_data([path], reading)
        columns = [
            {"name": c.name, "type": c.stored_type, "note": c.exclusion_reason or c.type_error}
            for c in sheet.chosen or sheet.all_columns
        ]
        size = {"n_rows": len(sheet), "n_chunks": len(sheet.blocks)}
        outcome.report |= {"kind": "data", "path": sheet.label, **size, "columns": columns}
        outcome.show = print_data
        return
    record = read_archive(place, MODEL, CHECKPOINT)
    model, kind = (
        (record, "model") if record["format"] == MODEL.name else (record["model"], "checkpoint")
    )
    outcome.report |= {"kind": kind, "path": place.label, "format_version": record["version"]}
    outcome.report |= {"written_by": record["written_by"], "n_passes": record.get("n_passes")}
    outcome.show = print_checkpoint
    if model is not None:
        estimator = load(path)
        outcome.report |= model_report(fitted_model(estimator)) | {
            "estimator": model["estimator"],
            "settings": split_arrays(model["settings"])[0],
            "history": list(getattr(estimator, "history_", ())),
            "batch_ids": getattr(estimator, "batch_ids_", []),
        }
        outcome.show = print_model
