"""Turn a file's blocks into Dask arrays that share one read of each block."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import dask.array as da
import numpy as np

from daskem.engine.block_graphs import fresh_name
from daskem.engine.blocks import as_plain_array
from daskem.io.columns import Block, Column, read_fields
from daskem.io.conversion import common_dtype, fields_to_rows
from daskem.kernels.arrays import Array


def read_lazily(
    blocks: Sequence[Block], features: Sequence[Column], roles: Mapping[str, Column]
) -> tuple[da.Array, dict[str, da.Array]]:
    """Return the features, (n, d), and each role's column, (n,), with a chunk for each block."""
    block_array = np.empty((len(blocks), 1), object)
    block_array[:, 0] = blocks
    results = da.from_array(block_array, 1, name=False).map_blocks(
        _BlockReader(features, roles), name=fresh_name("read"), meta=block_array[:0]
    )
    sizes = tuple(block.n_rows for block in blocks)

    def pick(position: int, columns: Sequence[Column]) -> da.Array:
        """Return the array of these columns, which is at this position of the reader's results."""
        return results.map_blocks(
            _pick,
            position,
            name=fresh_name("rows"),
            chunks=(sizes, (len(columns),)),
            meta=np.empty((0, 0), common_dtype(columns)),
        )

    role_arrays = {role: pick(i, [roles[role]])[:, 0] for i, role in enumerate(roles, start=1)}
    return pick(0, features), role_arrays


@dataclass(frozen=True)
class _BlockReader:
    """The task that reads a block. It returns the features, (n, d), and then each role, (n, 1)."""

    features: Sequence[Column]
    roles: Mapping[str, Column]

    def __dask_tokenize__(self) -> int:
        return id(self)

    def __call__(self, block_array: Array) -> tuple[Array, ...]:
        """Read the block that an array of one item holds, and return its features and roles."""
        fields = read_fields(block_array.item(), [*self.features, *self.roles.values()])
        rows = fields_to_rows(fields, self.features)
        roles = {
            role: as_plain_array(fields_to_rows(fields, [c])) for role, c in self.roles.items()
        }
        if "sample_weight" in roles:
            roles["sample_weight"] = _zero_weights_of_empty_rows(
                roles["sample_weight"], as_plain_array(rows)
            )
        return rows, *roles.values()


def _pick(arrays: Sequence[Array], position: int) -> Array:
    """Return one of the arrays that a block's read gave."""
    return arrays[position]


def _zero_weights_of_empty_rows(weights: Array, rows: Array) -> Array:
    """Return the weights, (n, 1), with 0 where both the weight and all values are missing."""
    if weights.dtype.kind != "f" or not np.isnan(weights).any():
        return weights
    is_empty = np.isnan(weights) & np.isnan(rows).all(axis=1, keepdims=True)
    return np.where(is_empty, 0, weights)
