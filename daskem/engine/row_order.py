"""Give the rows of a shuffled Dask DataFrame an order that is the same in every run.

A shuffle decides which partition holds a row, but the rows arrive there in any order. A fit draws
its sample and its held-out rows by their numbers, and a checkpoint hashes them in order.
"""

from dataclasses import replace

import dask.array as da
import numpy as np
import pandas as pd

from daskem.engine.block_graphs import fresh_name
from daskem.engine.blocks import Coded, plain, texts_of
from daskem.engine.table import Table
from daskem.errors import DataError
from daskem.kernels.arrays import Array


def in_fixed_order(table: Table) -> Table:
    """Sort each partition's rows, with their weights and labels, by a hash of their values."""
    rows, extras = table.rows, list(table.extras.values())
    if not all(_has_same_blocks(values, rows) for values in extras):
        return table  # values that go by position need the rows as they come
    d = table.n_columns
    dtype = np.float64 if extras else rows.dtype
    joined = da.blockwise(
        _sorted,
        "ij",
        *(rows, "ij"),
        *(argument for values in extras for argument in (values, "i")),
        name=fresh_name("sort"),
        adjust_chunks={"j": d + len(extras)},
        align_arrays=False,
        meta=np.empty((0, 0), dtype),
    )
    own = {name: joined[:, d + i] for i, name in enumerate(table.extras)}
    return replace(table, rows=joined[:, :d] if extras else joined, extras=own, sorted=True)


def _has_same_blocks(values: Array, rows: da.Array) -> bool:
    lazy = isinstance(values, da.Array)
    return lazy and np.isnan(values.shape[0]) and values.numblocks[0] == rows.numblocks[0]


def _sorted(rows: Array, *extras: Array) -> Array:
    if any(len(values) != len(rows) for values in extras):
        raise DataError(
            "X and the values beside it differ in a partition's rows. Filter them alike."
        )
    values = np.column_stack([plain(rows), *map(plain, extras)])
    hashes = pd.util.hash_pandas_object(pd.DataFrame(values), index=False)
    values = values[np.argsort(hashes.to_numpy())]
    return Coded(values, texts) if (texts := texts_of(rows)) else values
