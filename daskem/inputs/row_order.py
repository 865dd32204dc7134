"""Give the rows of a shuffled Dask DataFrame an order that is the same in every run.

A shuffle decides which partition holds a row, but the rows arrive there in any order. A fit draws
its sample and its held-out rows by their numbers, and a checkpoint hashes them in order.
"""

from dataclasses import replace

import dask.array as da
import numpy as np
import pandas as pd

from daskem.engine.block_graphs import fresh_name
from daskem.engine.blocks import EncodedBlock, as_plain_array, texts_of
from daskem.engine.table import is_sized
from daskem.errors import DataError
from daskem.inputs.input_table import InputTable
from daskem.kernels.arrays import AnyArray, Array


def sort_partitions(table: InputTable) -> InputTable:
    """Sort each partition's rows, with their weights and labels, by a hash of their values."""
    values = table.values
    roles = list(table.roles.values())
    if not all(_has_same_blocks(array, values) for array in roles):
        return table  # arrays that go by position need the rows as they come
    d = values.shape[1]
    joined = da.blockwise(
        _sort_block,
        "ij",
        *(values, "ij"),
        *(argument for array in roles for argument in (array, "i")),
        name=fresh_name("sort"),
        adjust_chunks={"j": d + len(roles)},
        align_arrays=False,
        meta=np.empty((0, 0), np.float64 if roles else values.dtype),
    )
    sorted_roles = {name: joined[:, d + i] for i, name in enumerate(table.roles)}
    table = replace(table, values=joined[:, :d] if roles else joined, roles=sorted_roles)
    return table.with_origin(is_sorted=True)


def _has_same_blocks(array: AnyArray, values: da.Array) -> bool:
    """Return whether an array is lazy, with as many blocks as the values, all of unknown size."""
    is_lazy = isinstance(array, da.Array)
    return is_lazy and not is_sized(array) and array.numblocks[0] == values.numblocks[0]


def _sort_block(values: AnyArray, *roles: Array) -> AnyArray:
    """Return a block's values and roles side by side, in the order of each row's hash."""
    if any(len(array) != len(values) for array in roles):
        raise DataError(
            "X and the values passed with it, such as sample_weight, have different numbers of "
            "rows in a partition. Filter them alike."
        )
    joined = np.column_stack([as_plain_array(values), *map(as_plain_array, roles)])
    hashes = pd.util.hash_pandas_object(pd.DataFrame(joined), index=False)
    joined = joined[np.argsort(hashes.to_numpy())]
    texts = texts_of(values)
    return EncodedBlock(joined, texts) if texts else joined
