"""Turn a file's blocks into Dask arrays that share one read of each block."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter

import dask.array as da
import numpy as np

from daskem.engine.blocks import as_plain_array
from daskem.engine.maps.chunks import ChunkItems, map_chunks, map_chunks_inline
from daskem.io.arrow_arrays import to_arrow
from daskem.io.columns import Block, Column, Fields, read_fields
from daskem.io.conversion import common_dtype, fields_to_rows
from daskem.kernels.arrays import AnyArray, Array


def read_lazily(
    blocks: Sequence[Block], features: Sequence[Column], roles: Mapping[str, Column]
) -> tuple[da.Array, dict[str, da.Array]]:
    """Return the features, (n, d), and each role's column, (n,), with a chunk for each block."""
    items = ChunkItems(blocks, sizes=[block.n_rows for block in blocks])
    reads = map_chunks(_BlockReader(features, roles), items, label="read", meta=np.empty(0, object))

    def take(position: int, columns: Sequence[Column], row_shape: tuple[int, ...]) -> da.Array:
        """Return the array of these columns, which is at this position of the reader's results."""
        meta = np.empty(0, common_dtype(columns))
        item = itemgetter(position)
        return map_chunks_inline(item, reads, label="rows", meta=meta, row_shape=row_shape)

    rows = take(0, features, row_shape=(len(features),))
    role_arrays = {role: take(i, [roles[role]], ()) for i, role in enumerate(roles, start=1)}
    return rows, role_arrays


def read_lazily_with_keys(
    blocks: Sequence[Block], features: Sequence[Column], keys: Sequence[Column]
) -> da.Array:
    """Return a Dask array, (n,), in which the chunk of each block is a pair from one read.

    The pair holds the features, (n, d), or None if there are none, and the keys in Arrow by name.
    """
    items = ChunkItems(blocks, sizes=[block.n_rows for block in blocks])
    read = partial(_read_with_keys, features, keys)
    return map_chunks(read, items, label="read", meta=np.empty(0, object))


def _read_with_keys(
    features: Sequence[Column], keys: Sequence[Column], block: Block
) -> tuple[AnyArray | None, Fields]:
    """Read a block once, and return any features as one array, and its keys as they are stored."""
    fields = read_fields(block, [*features, *keys])
    rows = fields_to_rows(fields, features) if features else None
    return rows, {key.name: to_arrow(key.values_in(fields)) for key in keys}


@dataclass(frozen=True)
class _BlockReader:
    """Reads a block. It returns the features, (n, d), and then each role, (n,)."""

    features: Sequence[Column]
    roles: Mapping[str, Column]

    def __call__(self, block: Block) -> tuple[Array, ...]:
        """Read a block, and return its features and roles."""
        fields = read_fields(block, [*self.features, *self.roles.values()])
        rows = fields_to_rows(fields, self.features)
        roles = {
            role: as_plain_array(fields_to_rows(fields, [column]))[:, 0]
            for role, column in self.roles.items()
        }
        if "sample_weight" in roles:
            roles["sample_weight"] = _zero_weights_of_empty_rows(
                roles["sample_weight"], as_plain_array(rows)
            )
        return rows, *roles.values()


def _zero_weights_of_empty_rows(weights: Array, rows: Array) -> Array:
    """Return the weights, (n,), with 0 where both the weight and all values are missing."""
    if weights.dtype.kind != "f" or not np.isnan(weights).any():
        return weights
    is_empty = np.isnan(weights) & np.isnan(rows).all(axis=1)
    return np.where(is_empty, 0, weights)
