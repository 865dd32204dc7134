"""Rows to write that need no model, and ways to look at what was written."""

from collections import Counter
from dataclasses import dataclass, replace

import dask.array as da
import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds

import daskem
from daskem.io.output.destination import Destination
from daskem.io.output.rows import Batch, OutputRows


@dataclass(frozen=True)
class Take:
    """Yields the rows of a table whose numbers a chunk holds, in two batches."""

    table: pa.Table

    def __call__(self, numbers):
        for half in np.array_split(numbers, 2):
            rows = self.table.take(half)
            yield Batch(
                dict(zip(rows.column_names, rows.columns, strict=True)), Counter(n=len(half))
            )


def rows_of(columns, chunks=-1, **options):
    """Return columns as lazy rows. They count as so costly that each block gets its own task."""
    table = pa.table(columns)
    rows = OutputRows(
        arrays=[da.arange(len(table), chunks=chunks)],
        make_batches=Take(table),
        example={field.name: pa.array([], field.type) for field in table.schema},
        results={"label"} & set(table.column_names),
        row_work=1 << 40,
    )
    return replace(rows, **options)


def scored(run, days=(1,), labels=(0, 1), n_rows=4, names=("id", "day", "label", "run")):
    """Return some rows for each day. Their `run` tells them from those of other runs."""
    n = n_rows * len(days)
    columns = {
        "id": np.arange(n),
        "day": np.repeat(days, n_rows),
        "label": np.resize(labels, n),
        "run": np.full(n, run),
    }
    return rows_of({name: columns[name] for name in names}, chunks=2)


def write(location, rows, kind="predictions", **options):
    return Destination.of(location, kind, **options).write(rows)


def contents(root):
    """Return every file below a folder, hidden ones too, by its path there."""
    fs, path = fsspec.url_to_fs(str(root))
    fs.invalidate_cache()
    return {each.removeprefix(f"{path}/"): fs.cat_file(each) for each in fs.find(path)}


def runs_by_day(location):
    """Count the rows of each pair of a day and a run, as daskem reads them."""
    rows = daskem.read(location, ["day", "run"]).to_dask_array().compute(scheduler="sync")
    return dict(Counter(map(tuple, rows.astype(int).tolist())))


def read_with_arrow(location):
    fs, path = fsspec.url_to_fs(location)
    fs.invalidate_cache()
    return ds.dataset(path, filesystem=fs, partitioning="hive").to_table()
