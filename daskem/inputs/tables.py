"""Turn an array or a DataFrame, with its weights and labels, into an `InputTable`."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd

from daskem.core.columns.schema import Schema, as_label
from daskem.engine.blocks import EncodedBlock, encode
from daskem.errors import DataError
from daskem.inputs.arrays import as_array
from daskem.inputs.cubes.layout import is_data_array
from daskem.inputs.frames import FrameEncoder, find_bad_cells, is_frame, is_lazy
from daskem.inputs.input_table import InputTable, Origin
from daskem.inputs.roles import add_roles, has_numbers
from daskem.inputs.series import can_join, check_pairing
from daskem.kernels.arrays import is_sparse


def as_table(
    X: Any,
    sample_weight: Any = None,
    labels: Any = None,
    *,
    categorical: Callable[[Schema], Collection[int]] = lambda _: (),
    max_text_share: float = 0.0,
    **other_roles: Any,
) -> InputTable:
    """Return the table of X and its roles, after all checks that need no read of a lazy input.

    `categorical` gives the positions of the columns that hold levels, which are kept exact. Any
    other column of a DataFrame holds numbers if at most `max_text_share` of its first cells are
    other text. Those cells are then ∞, which is an invalid value.
    """
    given = {"sample_weight": sample_weight, "labels": labels, **other_roles}
    roles = {name: values for name, values in given.items() if values is not None}
    for name, values in roles.items():
        check_pairing(X, name, values)
    data = X if is_frame(X) else as_array(X, "X")
    shape = (0, len(X.columns)) if is_frame(X) else data.shape
    check_shape(shape)
    if isinstance(data, da.Array) and data.numblocks[1] > 1:
        data = data.rechunk({1: -1})
    if isinstance(data, np.ndarray) and data.dtype.kind in "OUT":
        data = pd.DataFrame(data)
    given_labels = tuple(column_labels(X))
    schema = Schema.of(given_labels, shape[1])

    if is_frame(data):
        encoder = FrameEncoder.of(data, categorical(schema), max_text_share)
        if is_lazy(data):
            table = _from_dask_frame(data, schema, roles, encoder=encoder)
        else:
            table = _from_pandas_frame(data, schema, encoder=encoder)
    elif data.dtype.kind in "OUT":  # a Dask array, in which any column may hold text
        values = data.map_blocks(encode, frozenset(categorical(schema)), meta=np.empty((0, 0)))
        schema = replace(schema, text=frozenset(range(shape[1])))
        table = InputTable(values, {}, schema, origin=Origin(is_lazy=True))
    else:
        is_dask = isinstance(data, da.Array)
        schema = replace(schema, sparse=is_sparse(data._meta if is_dask else data))
        origin = Origin(is_lazy=is_dask and not isinstance(X, np.ndarray))
        table = InputTable(data, {}, schema, origin=origin)
    return add_roles(table.with_origin(column_labels=given_labels), roles)


def column_labels(X: Any) -> list[Any]:
    """Return the labels of a DataFrame's columns, or of a 2-D DataArray's if it has any."""
    if is_frame(X):
        return list(map(as_label, X.columns))
    if is_data_array(X) and X.ndim == 2 and X.dims[1] in X.indexes:
        return list(map(as_label, X.indexes[X.dims[1]]))
    return []


def check_shape(shape: tuple[int, ...]) -> None:
    """Raise unless X has two dimensions and a known number of columns, which is not 0."""
    if len(shape) != 2:
        remedy = "X.reshape(-1, 1) for one column" if len(shape) < 2 else "X.reshape(len(X), -1)"
        raise DataError(
            f"X must be 2-D, (rows, columns), but has shape {shape}. "
            f"Reshape your data, with {remedy}."
        )
    if math.isnan(shape[1]):
        raise DataError("X has an unknown number of columns. Call X.compute_chunk_sizes() first.")
    if shape[1] == 0:
        raise DataError(
            f"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required. "
            "Select at least one column."
        )


def _from_pandas_frame(frame: Any, schema: Schema, *, encoder: FrameEncoder) -> InputTable:
    """Return the table of a DataFrame in memory. Its schema marks the columns that do hold text."""
    text = encoder.text_columns(frame)
    rows = encoder(frame)
    if isinstance(rows, EncodedBlock):
        text = frozenset(j for j in text if np.isin(rows.values[:, j], list(rows.texts)).any())
        rows = rows if rows.texts else rows.values
    bad_cells = find_bad_cells(frame, text - encoder.categorical)
    return InputTable(rows, {}, _with_text(schema, text, bad_cells))


def _with_text(
    schema: Schema, text: frozenset[int], bad_cells: Mapping[int, tuple[str, int]]
) -> Schema:
    """Return a schema with its columns of text, and their bad cells, given by their positions."""
    by_heading = {schema.headings[j]: cell for j, cell in bad_cells.items()}
    return replace(schema, text=text, bad_cells=by_heading)


def _from_dask_frame(
    frame: Any, schema: Schema, roles: Mapping[str, Any], *, encoder: FrameEncoder
) -> InputTable:
    """Return the lazy table of a Dask DataFrame, with those roles that come from the same one.

    Such roles are read as more columns of the frame, since different selections from one Parquet
    dataset can be partitioned differently.
    """
    joined = {name: series for name, series in roles.items() if can_join(frame, name, series)}
    has_text_labels = "labels" in joined and not has_numbers(joined["labels"])
    d = len(frame.columns)
    wide_frame = frame
    wide_encoder = replace(encoder, dtype=np.dtype(np.float64)) if joined else encoder
    for position, (name, series) in enumerate(joined.items(), start=d):
        if name == "labels" and has_text_labels:
            wide_encoder = replace(wide_encoder, categorical=encoder.categorical | {position})
        else:
            series = series.astype("float64")
        wide_frame = wide_frame.assign(**{f"_daskem_{name}": series})
    meta = np.empty((0, d + len(joined)), wide_encoder.dtype)
    rows = wide_frame.map_partitions(wide_encoder, meta=meta, enforce_metadata=False)
    return InputTable(
        values=rows[:, :d] if joined else rows,
        roles={name: rows[:, position] for position, name in enumerate(joined, start=d)},
        schema=_with_text(schema, encoder.text_columns(frame), encoder.bad_cells),
        origin=Origin(is_lazy=True, frame=frame, encoders=(encoder,)),
        has_text_labels=has_text_labels,
    )
