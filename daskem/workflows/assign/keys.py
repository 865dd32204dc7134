"""The keys of each kind of input: columns that pass through to the results with their types."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa

from daskem.engine.maps.chunks import ChunkStart, chunk_starts, map_chunks, map_chunks_inline
from daskem.errors import ArgumentError, DataError, format_list
from daskem.inputs.frames import as_arrow_table, as_frame, is_frame, is_lazy
from daskem.inputs.input_table import InputTable
from daskem.io.columns import Fields
from daskem.io.file_table import FileTable
from daskem.kernels.arrays import AnyArray
from daskem.model.fitted import FittedModel
from daskem.workflows.assign.blocks import KeyedBlock
from daskem.workflows.tables.column_labels import find_model_columns
from daskem.workflows.tables.matching import match_file

#: The names of some columns of an input. Those of a DataFrame need not be text.
Keys: TypeAlias = tuple[Any, ...]


class KeySource:
    """Where the keys of an input come from. This base is that of an array, which has none."""

    def find(self, names: Sequence[Any]) -> Keys:
        """Return the input's exact names for these columns, or raise if it lacks one."""
        if names:
            raise ArgumentError(
                f"X is an array or a cube, so it has no column {names[0]!r} to pass on. Keys need "
                "a file or a DataFrame. The results of an array keep the order of its rows, and "
                "those of a cube its coordinates."
            )
        return ()

    def example(self, keys: Keys) -> Fields:
        """Return these keys for no rows, as Arrow arrays of the types that they keep."""
        return {name: values[:0] for name, values in self.read(keys).items()}

    def read(self, keys: Keys) -> Fields:
        """Return these keys of all rows, as Arrow arrays in memory."""
        return {}

    def read_blocks(self, table: InputTable, keys: Keys) -> da.Array:
        """Return a Dask array with a `KeyedBlock` for each chunk of the input's lazy table."""
        inputs = table.values, chunk_starts(table.values)
        # While the array has a second axis, Dask fuses the next step with the read.
        return map_chunks_inline(
            _without_keys, *inputs, label="rows", meta=_BLOCKS_META, row_shape=(1,)
        )


@dataclass(frozen=True)
class _FileKeys(KeySource):
    """The keys of a table in files."""

    file: FileTable  # with the model's columns chosen

    def find(self, names: Sequence[Any]) -> Keys:
        return tuple(self.file.find_keys(names))

    def example(self, keys: Keys) -> Fields:
        return self.file.example_keys(keys)

    def read(self, keys: Keys) -> Fields:
        return self.file.read_keys(keys) if keys else {}

    def read_blocks(self, table: InputTable, keys: Keys) -> da.Array:
        return _encode_lazily(self.file.read_with_keys(self.file.selected, keys), table)


@dataclass(frozen=True)
class _ArrowKeys(KeySource):
    """The keys of a table of Arrow, or of one that Polars or its like has handed over as such."""

    table: pa.Table

    def find(self, names: Sequence[Any]) -> Keys:
        return _find_exactly(names, self.table.column_names)

    def read(self, keys: Keys) -> Fields:
        return {key: self.table[key] for key in keys}


@dataclass(frozen=True)
class FrameKeys(KeySource):
    """The keys of a pandas DataFrame, which are columns or named levels of its index."""

    frame: Any

    def find(self, names: Sequence[Any]) -> Keys:
        index = (self.frame._meta if is_lazy(self.frame) else self.frame).index
        levels = [name for name in index.names if name not in (None, *self.frame.columns)]
        return _find_exactly(names, [*self.frame.columns, *levels])

    def read(self, keys: Keys) -> Fields:
        return _to_arrow_keys(self.frame, keys)


class DaskFrameKeys(FrameKeys):
    """The keys of a Dask DataFrame."""

    def example(self, keys: Keys) -> Fields:
        """Return these keys for no rows. Where Dask knows no type, the workers read the column."""
        meta = self.frame._meta
        example = dict(_to_arrow_keys(meta, keys))
        if untyped := tuple(key for key in keys if _is_untyped(key_series(meta, key))):
            columns = self.frame[[key for key in untyped if key in meta.columns]]
            schemas = columns.map_partitions(_schema_of_keys, untyped, meta=(None, object))
            example |= {
                field.name: pa.array([], field.type) for field in _unify(list(schemas.compute()))
            }
        return example

    def read_blocks(self, table: InputTable, keys: Keys) -> da.Array:
        split = partial(_split_partition, n_features=table.values.shape[1], keys=keys)
        frame = self.features_and_keys(table, keys)
        pairs = frame.map_partitions(split, meta=_BLOCKS_META, enforce_metadata=False)
        return _encode_lazily(pairs, table)

    def features_and_keys(self, table: InputTable, keys: Keys) -> Any:
        """Return the columns of the input's table, followed by those keys that are other columns.

        They are one selection, since two from one Parquet dataset can be partitioned differently.
        """
        features = table.origin.frame
        others = [key for key in keys if key in self.frame.columns and key not in features.columns]
        return self.frame[[*features.columns, *others]] if others else features


_BLOCKS_META = np.empty(0, object)  # of a Dask array whose chunks are no arrays


def split_input(
    X: Any, fitted: FittedModel, names: Sequence[Any], *, invalid: str
) -> tuple[Any, KeySource]:
    """Return X as a model can take it without mistaking a key for a feature, and its keys' source.

    The keys with these `names` stay in X only if the model finds its columns by their labels.
    """
    if isinstance(X, FileTable):
        file = match_file(X.under_invalid(invalid), fitted, reserved=names)
        return file, _FileKeys(file)
    source: KeySource
    if (table := as_arrow_table(X)) is not None:
        source = _ArrowKeys(table)
    elif is_frame(X):
        # The copy shares the cells, but not what the user may later do to X in place.
        source = DaskFrameKeys(X.copy()) if is_lazy(X) else FrameKeys(X.copy(deep=False))
    else:
        return X, KeySource()
    keys = source.find(names)
    frame = as_frame(X)
    if keys and find_model_columns(frame, fitted.inputs) is None:
        frame = frame.drop(columns=[key for key in keys if key in frame.columns])
    return frame, source


def key_series(frame: pd.DataFrame, key: Any) -> pd.Series:
    """Return a pandas DataFrame's column of this name, or else that level of its index."""
    return frame[key] if key in frame.columns else frame.index.get_level_values(key).to_series()


def _find_exactly(names: Sequence[Any], offered: Sequence[Any]) -> Keys:
    """Return these names, or raise unless each is given once, and is once among those offered."""
    for name in names:
        if names.count(name) > 1:
            raise ArgumentError(f"Column {name!r} is chosen twice. Name it once.")
        if name not in offered:
            raise DataError(f"X has no column {name!r}. Its columns are {format_list(offered)}.")
        if offered.count(name) > 1:
            raise DataError(f"X has {offered.count(name)} columns named {name!r}. Rename them.")
    return tuple(names)


def _to_arrow_keys(frame: pd.DataFrame, keys: Keys) -> Fields:
    """Return these keys of a pandas DataFrame as Arrow arrays, with null for a missing value."""
    fields = {}
    for key in keys:
        try:
            fields[str(key)] = _as_parquet_holds(pa.array(key_series(frame, key)))
        except (pa.ArrowException, OverflowError) as error:
            raise DataError(
                f"The key {key!r} has no single type in which it can be written ({error}). Convert "
                "it, as with astype(str)."
            ) from None
    return fields


def _as_parquet_holds(values: Any) -> Any:
    """Return an Arrow array as it is, unless Parquet has no such categories, as of `pandas.cut`."""
    is_categorical = pa.types.is_dictionary(values.type)
    if is_categorical and isinstance(values.type.value_type, pa.ExtensionType):
        return values.dictionary_decode()
    return values


def _is_untyped(empty: pd.Series) -> bool:
    """Return whether the type of a Dask DataFrame's column depends on values that are unread."""
    from dask.dataframe.utils import has_known_categories

    if empty.dtype == "category":  # of a file that pandas did not write, Dask "knows" none
        return not has_known_categories(empty) or bool(empty.cat.categories.empty)
    return bool(empty.dtype == object)


def _schema_of_keys(partition: pd.DataFrame, keys: Keys) -> pd.Series:
    """Return a Series whose one item is the Arrow schema of a partition's keys."""
    schemas = np.empty(1, object)
    schemas[0] = pa.table(_to_arrow_keys(partition, keys)).schema
    return pd.Series(schemas)


def _unify(schemas: Sequence[pa.Schema]) -> pa.Schema:
    """Return the schema that holds the keys of all partitions, or raise if there is none."""
    try:
        return pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowException as error:
        raise DataError(
            f"A key has different types in different partitions ({error}). Convert it, as with "
            "astype(str)."
        ) from None


def _split_partition(
    partition: pd.DataFrame, *, n_features: int, keys: Keys
) -> tuple[pd.DataFrame, Fields]:
    """Return a partition's first columns, which are its features, and its keys."""
    return partition.iloc[:, :n_features], _to_arrow_keys(partition, keys)


def _encode_lazily(pairs: da.Array, table: InputTable) -> da.Array:
    """Turn an array whose chunks are pairs of features and keys into one of `KeyedBlock`s."""
    encode = partial(_encode_pair, table.origin.encoders)
    return map_chunks(encode, pairs, chunk_starts(pairs), label="encode", meta=_BLOCKS_META)


def _encode_pair(
    encoders: Sequence[Callable[[Any], AnyArray]], pair: tuple[Any, Fields], start: ChunkStart
) -> KeyedBlock:
    """Return a chunk's features, after each of the encoders in turn, as a block with its keys."""
    rows, keys = pair
    for encode in encoders:
        rows = encode(rows)
    return KeyedBlock(rows, keys, start)


def _without_keys(rows: AnyArray, start: ChunkStart) -> KeyedBlock:
    """Return a chunk of an array as a block that has no keys."""
    return KeyedBlock(rows, {}, start)
