"""Find the levels of a variable that is no part of the model, and put their positions in it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd

from daskem.core.columns.levels import as_level, level_of_code
from daskem.core.columns.spellings import (
    distinct_levels,
    in_preferred_order,
    warn_of_similar_levels,
)
from daskem.engine.block_graphs import fresh_name
from daskem.engine.blocks import EncodedBlock, encode, translate_values
from daskem.errors import DataError, format_list
from daskem.inputs.cubes.layout import is_xarray
from daskem.inputs.frames import is_lazy
from daskem.io.file_table import FileTable
from daskem.kernels.arrays import Array, to_host

_N_EXAMPLES = 3  # of the levels, in a message


@dataclass(frozen=True)
class NumberedLevels:
    """A variable's levels, and each row's position among them."""

    levels: Sequence[Any]
    #: Floats, with NaN for a missing value, in the same kind of container as the variable was.
    positions: Any


def number_levels(
    X: Any,
    name: Any,
    values: Any,
    *,
    is_categorical: bool,
    max_levels: int,
    known: Sequence[Any] = (),
) -> NumberedLevels | None:
    """Return the levels of a variable of X, or None if it holds numbers. A lazy one is read.

    Text is sorted, and categories keep their own order. A level that no row has is left out. If a
    model's `known` levels of the variable were given in an order of their own, that order wins.
    """
    if isinstance(X, FileTable) and isinstance(values, str):
        values = _levels_in_file(X, values, is_categorical)
        is_categorical = values is not None
    dtype: Any = getattr(values, "dtype", None)
    is_categorical = is_categorical or isinstance(dtype, pd.CategoricalDtype)
    if dtype is None or not (is_categorical or dtype.kind in "OUT"):
        return None
    by_code = _distinct(values.data if is_xarray(values) else values, max_levels)
    texts = [value for value in by_code.values() if not _is_number(value)]
    if not (is_categorical or texts):
        return None
    if not by_code:
        raise DataError(f"{name!r} has only missing values. Leave it out.")
    if len(by_code) > max_levels:
        examples = format_list((texts or list(by_code.values()))[:_N_EXAMPLES])
        raise DataError(
            f"{name!r} has over {max_levels:,} levels, such as {examples}. Convert it to numbers, "
            "or merge its rare levels."
        )
    levels, other_spellings = distinct_levels(list(by_code.values()))
    level_of = {value: levels[position] for value, position in other_spellings}
    declared = list(map(as_level, getattr(dtype, "categories", ())))
    if list(known) != list(distinct_levels(list(known))[0]):  # else they may just have been sorted
        declared = list(known)
    if not declared:
        warn_of_similar_levels(name, levels)
    levels = in_preferred_order(levels, declared)
    positions = {code: levels.index(level_of.get(x, x)) for code, x in by_code.items()}
    return NumberedLevels(levels, _with_positions(values, positions))


def _levels_in_file(file: FileTable, name: str, is_categorical: bool) -> da.Array | None:
    """Return a file's column with the codes of its levels, or None if it is read as numbers."""
    chosen = file[[name]]
    column, *more = chosen.selected
    if more or not (is_categorical or (not column.is_numeric and column.may_hold_levels)):
        return None
    return chosen.with_level_types({0: False}).with_categorical({0: ()}).to_table({}).values[:, 0]


def _is_number(value: Any) -> bool:
    """Return whether a value is a number, or a text that would be read as one."""
    try:
        float(value)
    except ValueError:
        return False
    return True


def _encoded(block: Any) -> EncodedBlock:
    """Return a block of any shape as one column of codes, (n,)."""
    if isinstance(block, EncodedBlock):
        return block
    if not isinstance(block, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        block = np.ravel(to_host(block))
    return encode(pd.DataFrame({"variable": block}), categorical=[0])[:, 0]


def _distinct(values: Any, max_levels: int) -> dict[float, Any]:
    """Return the value that each distinct code stands for, or else more than `max_levels` do."""
    if not (is_lazy(values) or isinstance(values, da.Array)):
        return _distinct_in_block(values, max_levels)
    blocks = np.ravel(values.to_delayed()) if isinstance(values, da.Array) else values.to_delayed()
    found = dask.compute(*(dask.delayed(_distinct_in_block)(each, max_levels) for each in blocks))
    return {code: value for block in found for code, value in block.items()}


def _distinct_in_block(block: Any, max_levels: int) -> dict[float, Any]:
    """Return what a block's codes stand for: up to one more than `max_levels`, with text first."""
    encoded = _encoded(block)
    codes = pd.unique(encoded.values.astype(np.float64))
    values = {x: level_of_code(x, encoded.texts) for x in codes[~np.isnan(codes)].tolist()}
    return dict(sorted(values.items(), key=lambda item: _is_number(item[1]))[: max_levels + 1])


def _with_positions(values: Any, positions: Mapping[float, int]) -> Any:
    """Return the values with each code's position, in a container that pairs with X as they do."""
    if is_xarray(values):
        return values.copy(deep=False, data=_with_positions(values.data, positions))
    in_block = partial(_positions_in_block, positions)
    if is_lazy(values):
        return values.map_partitions(in_block, meta=(values.name, "float64"))
    if isinstance(values, da.Array):
        meta = np.empty((0,) * values.ndim)
        return values.map_blocks(in_block, name=fresh_name("levels"), meta=meta)
    return in_block(values)


def _positions_in_block(positions: Mapping[float, int], block: Any) -> Array | pd.Series:
    """Return the position of each value's level, or NaN where it is missing."""
    numbers = translate_values(_encoded(block).values, positions, otherwise=np.nan)
    if isinstance(block, pd.Series):
        return pd.Series(numbers, block.index, name=block.name)
    return numbers.reshape(block.shape)
