"""`assign`, which returns its results in the kind of container that the rows came in."""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import pandas as pd
from dask.base import tokenize

from daskem.core import arguments
from daskem.engine.maps.chunks import beside_partitions, map_partitions
from daskem.errors import ArgumentError, DataError
from daskem.inputs.frames import is_lazy
from daskem.io.columns import Fields
from daskem.io.paths import Location
from daskem.io.polars.reader import is_lazy_frame
from daskem.kernels.arrays import AnyArray
from daskem.model.fitted import FittedModel
from daskem.workflows.assign.blocks import BlockAssigner
from daskem.workflows.assign.cubes import results_on_grid
from daskem.workflows.assign.keys import DaskFrameKeys, FrameKeys, Keys, key_series
from daskem.workflows.assign.request import RowRequest
from daskem.workflows.assign.results import (
    GroupedResults,
    LazyResults,
    Results,
    SaveReport,
    assign_input,
)
from daskem.workflows.evaluation import RunOptions
from daskem.workflows.tables.opening import open_to_match

_CHANGED_MESSAGE = (
    "The result of assign has been changed, and save would not write that change. Name further "
    "columns of X in keys, or write a changed DataFrame with its to_parquet."
)


class Assignment(dict[str, AnyArray]):
    """Keys and results by name. Lazy ones share their read when computed or saved together."""

    def __init__(
        self, results: Results, assign_again: Callable[[Sequence[str]], Results] | None = None
    ) -> None:
        """`assign_again` opens a query anew, and keeps some further columns of it."""
        super().__init__(results.arrays())
        self._results = results
        self._returned = dict(self)
        self._assign_again = assign_again

    def compute(self) -> "Assignment":
        """Return all the keys and results in memory."""
        return Assignment(self._results.compute())

    def save(
        self,
        path: Location,
        *,
        partition_by: str | Sequence[str] | None = None,
        overwrite: bool = False,
    ) -> SaveReport:
        """Write all the keys and results, as `daskem predict` does, and report what was written.

        Parameters
        ----------
        path : path or fsspec URL
            A folder such as `"scored/"` for a Parquet dataset, or a `.zarr` store, both of which
            the workers write. Or one `.parquet` or `.csv` file, which the client writes.
        partition_by : str or list of str, optional
            Columns of X, or results such as `label`, by which to write hive partitions. Only the
            partitions that get rows are replaced.
        overwrite : bool, default False
            Replace what is at the path even if it holds no earlier predictions.
        """
        if self._is_changed():
            raise ArgumentError(_CHANGED_MESSAGE)
        results = self._results
        names = results.request.other_names(arguments.names("partition_by", partition_by))
        if self._assign_again is not None and not set(names) <= set(results.keys):
            results = self._assign_again(names)
        return results.save(path, partition_by=partition_by, overwrite=overwrite)

    def _is_changed(self) -> bool:
        """Return whether an array has been added, removed or replaced."""
        names = self.keys() | self._returned.keys()
        return any(self.get(name) is not self._returned.get(name) for name in names)


def assign(
    fitted: FittedModel, X: Any, options: RunOptions, *, request: RowRequest, keys: Any
) -> Any:
    """Return the results as a Dataset for a cube, a DataFrame for one, or else an `Assignment`."""
    names = arguments.names("keys", keys)
    open_and_assign = partial(_open_and_assign, fitted, X, options, request=request, keys=names)
    results = open_and_assign(())
    if results.origin.cube:
        return results_on_grid(results)
    if not isinstance(results.key_source, FrameKeys):
        return Assignment(results, open_and_assign if is_lazy_frame(X) else None)
    frame = _to_frame(results)
    # The frame stays a plain one, since a subclass would leak into users' pickles and comparisons.
    vars(frame)["save"] = _FrameSaver.of(frame, results)
    return frame


def _open_and_assign(
    fitted: FittedModel,
    X: Any,
    options: RunOptions,
    further_columns: Sequence[str],
    *,
    request: RowRequest,
    keys: Sequence[Any],
) -> Results:
    """Open X so that its keys and some further columns can be read, and return its results."""
    opened = open_to_match(X, fitted.inputs, [*keys, *further_columns])
    return assign_input(fitted, opened, options, request=request, keys=keys)


@dataclass(frozen=True)
class _FrameSaver:
    """The method `save` of a DataFrame that `assign` has returned. It is that of `Assignment`."""

    results: Results
    frame: "weakref.ref[Any]"  # weak, so that the frame's memory is freed as soon as it is unused
    token: str | None  # of a Dask DataFrame, as it was returned

    @classmethod
    def of(cls, frame: Any, results: Results) -> Self:
        """Return the method for a DataFrame that holds these results."""
        return cls(results, weakref.ref(frame), tokenize(frame) if is_lazy(frame) else None)

    def __call__(self, path: Location, *, partition_by: Any = None, overwrite: bool = False) -> Any:
        """Write the results, unless that would lose a change that was made to their frame."""
        if self._is_changed():
            raise ArgumentError(_CHANGED_MESSAGE)
        return self.results.save(path, partition_by=partition_by, overwrite=overwrite)

    def _is_changed(self) -> bool:
        """Return whether the DataFrame is still in use, and has been changed in place."""
        frame = self.frame()
        if frame is None:
            return False
        if is_lazy(frame):
            return tokenize(frame) != self.token
        return not frame.equals(_to_frame(self.results))


def _to_frame(results: Any) -> Any:
    """Return the keys and the results of a DataFrame as one of the same kind and index."""
    keys: Keys = results.keys
    request: RowRequest = results.request
    if not isinstance(results, LazyResults):
        return _join(results.key_source.frame, keys, request.to_columns(results.batch.fields))
    assert isinstance(results.key_source, DaskFrameKeys)
    frame = results.key_source.features_and_keys(results.table, keys)
    meta = _join(frame._meta, keys, request.to_columns(request.example))
    assign_partition = partial(
        _assign_partition,
        n_features=results.table.values.shape[1],
        encoders=results.origin.encoders,
        assigner=results.assigner,
        keys=keys,
    )
    if not isinstance(results, GroupedResults):
        return map_partitions(assign_partition, frame, meta=meta)
    sizes = results.sizes_of(frame)
    frame = frame.optimize(fuse=False)  # only then has it the partitions in which it is read
    lines = beside_partitions(results.lines, frame, sizes)
    return map_partitions(assign_partition, frame, lines, meta=meta)


def _assign_partition(
    partition: pd.DataFrame,
    group_lines: pd.DataFrame | None = None,
    *,
    n_features: int,
    encoders: Sequence[Callable[[Any], AnyArray]],
    assigner: BlockAssigner,
    keys: Keys,
) -> pd.DataFrame:
    """Return the keys and the results of a partition whose first columns are its features."""
    if group_lines is not None:
        assigner = assigner.in_groups(group_lines.to_numpy())
    try:
        rows = partition.iloc[:, :n_features]
        for encode in encoders:
            rows = encode(rows)
        batch = assigner.assign_rows(rows, first_row=0)
    except DataError as error:
        first = partition.index[0]
        raise DataError(
            f"In the partition that starts at the index {first!r}, counting from there: {error}"
        ) from None
    return _join(partition, keys, assigner.request.to_columns(batch.fields))


def _join(frame: pd.DataFrame, keys: Keys, columns: Fields) -> pd.DataFrame:
    """Return some keys of a pandas DataFrame, followed by further columns, with the same index.

    A level of the index that becomes a key loses its name, which pandas would find ambiguous.
    """
    from_index = [key for key in keys if key not in frame.columns]
    index = frame.index.set_names([None if n in from_index else n for n in frame.index.names])
    key_columns = {key: key_series(frame, key).set_axis(index) for key in keys}
    return pd.DataFrame({**key_columns, **columns}, index)
