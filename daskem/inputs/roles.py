"""Convert the values that go beside X with one for each row, such as weights and known labels."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd

from daskem.core.columns.schema import TextError
from daskem.engine.blocks import EncodedBlock, encode
from daskem.errors import DataError
from daskem.inputs.arrays import as_array
from daskem.inputs.frames import is_lazy
from daskem.inputs.input_table import InputTable
from daskem.kernels.arrays import AnyArray, is_sparse


def add_roles(table: InputTable, roles: Mapping[str, Any]) -> InputTable:
    """Return the table with a column for each of these roles that is given, and that it lacks."""
    columns = dict(table.roles)
    has_text_labels = table.has_text_labels
    for name, values in roles.items():
        if values is None or name in columns:
            continue
        if name == "labels":
            columns[name], has_text_labels = _as_labels(values)
        else:
            columns[name] = as_column(values, name)
    return replace(table, roles=columns, has_text_labels=has_text_labels)


def as_column(values: Any, name: str) -> AnyArray:
    """Return an argument as a vector of numbers, (n,). `name` is what messages call it."""
    is_pandas = isinstance(values, pd.Series | pd.api.extensions.ExtensionArray)
    try:
        if is_pandas or hasattr(values, "to_dask_array"):
            values = values.astype("float32" if values.dtype == np.float32 else "float64")
        values = as_array(values, name)
        if values.dtype.kind in "OUT":
            values = values.astype(np.float64)
    except DataError:
        raise
    except (TypeError, ValueError) as error:
        raise TextError(
            f"{name} must be numbers, but cannot be read as such ({error}). Convert it."
        ) from None
    if values.ndim != 1 or is_sparse(values):
        raise DataError(
            f"{name} must be 1-D, but has shape {values.shape}. Give one value per row."
        )
    return values


def encode_labels(block: Any) -> EncodedBlock:
    """Return a block of known labels, (n,), with a hash in place of each text."""
    return encode(pd.DataFrame({"labels": block}), categorical=[0])[:, 0]


def has_numbers(values: Any) -> bool:
    """Return whether an array or a Series holds numbers, perhaps as its categories."""
    categories = getattr(values.dtype, "categories", values)
    return categories.dtype.kind in "biuf"


def _as_labels(values: Any) -> tuple[AnyArray, bool]:
    """Return known labels as a vector, (n,), and whether hashes of text may be among them."""
    if isinstance(values, pd.Index | pd.api.extensions.ExtensionArray):
        values = pd.Series(values)
    is_series = isinstance(values, pd.Series) or (is_lazy(values) and values.ndim == 1)
    if not is_series:
        values = as_array(values, "labels")
    if has_numbers(values) or values.ndim != 1:
        return as_column(values, "labels"), False
    if is_lazy(values):
        return values.map_partitions(encode_labels, meta=np.empty(0), enforce_metadata=False), True
    if isinstance(values, da.Array):
        return values.map_blocks(encode_labels, meta=np.empty(0)), True
    return encode_labels(values), True
