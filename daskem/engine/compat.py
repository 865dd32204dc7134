"""All that daskem takes from Dask, Zarr, Arrow and Delta but that they do not declare public.

When a new release of one of them breaks daskem, look here first. Dask DataFrames, `distributed`
and Zarr are imported only when they are used, since that is slow and many jobs need none of them.
"""

import sys
from collections.abc import AsyncIterator, Coroutine, Mapping
from typing import Any
from uuid import uuid4

from dask._expr import LLGExpr
from dask._task_spec import convert_legacy_graph
from dask.blockwise import Blockwise, blockwise_token
from dask.layers import ArrayBlockwiseDep

__all__ = [
    "ArrayBlockwiseDep",
    "Blockwise",
    "are_co_aligned",
    "as_expression",
    "blockwise_token",
    "chosen_row_groups",
    "collect_from_zarr",
    "convert_legacy_graph",
    "delta_root_url",
    "has_source_index",
    "is_abandoned_gather",
    "is_persisted",
    "is_reordered",
    "is_shuffle_barrier",
    "is_shuffled",
    "run_in_zarr_loop",
    "source_names",
    "split_filter",
]


def as_expression(graph: Mapping[Any, Any]) -> Any:
    """Wrap a graph for `Client.get`, which would otherwise hash all of it, models and rows too."""
    return LLGExpr(graph, _determ_token=uuid4().hex)


def is_abandoned_gather(error: BaseException | None) -> bool:
    """Return whether this is the error of a task that an interrupted `gather` left behind."""
    from distributed.client import AllExit

    return isinstance(error, AllExit)


def is_shuffle_barrier(node: Any) -> bool:
    """Return whether a node of a graph is the barrier of a peer-to-peer shuffle."""
    shuffles = sys.modules.get("distributed.shuffle._core")  # without which there is no such node
    return shuffles is not None and isinstance(node, shuffles.P2PBarrierTask)


def are_co_aligned(first: Any, second: Any) -> bool:
    """Return whether Dask knows that two DataFrames or Series have the same rows in each part."""
    from dask.dataframe.dask_expr import _expr

    return bool(_expr.are_co_aligned(first.expr, second.expr))


def source_names(data: Any) -> set[str]:
    """Name the reads that a Dask DataFrame or Series comes from."""
    return {node._name for node in data.expr.walk() if not node.dependencies()}


def has_source_index(data: Any) -> bool:
    """Return whether a Dask DataFrame or Series still has its source's own, sorted index."""
    from dask.dataframe.dask_expr import _expr, _merge, _shuffle

    nodes = _row_operations(data)
    reindexing = _shuffle.SetIndex, _merge.Merge, _expr.ResetIndex
    if any(isinstance(node, reindexing) for node in nodes):
        return False
    return all(node.known_divisions for node in nodes if not node.dependencies())


def is_reordered(data: Any) -> bool:
    """Return whether rows move between partitions on the way to a Dask DataFrame or Series."""
    return any(isinstance(node, _reordering_operations()) for node in _row_operations(data))


def is_shuffled(frame: Any) -> bool:
    """Return whether the order of a Dask DataFrame's rows may change from one run to the next."""
    from dask.dataframe.dask_expr import _reductions

    # Those of `drop_duplicates` and `groupby` come from a shuffle too.
    shuffling = (*_reordering_operations(), _reductions.ApplyConcatApply)
    return any(
        isinstance(node, shuffling) and not _is_lookup(node) for node in _row_operations(frame)
    )


def is_persisted(frame: Any) -> bool:
    """Return whether a Dask DataFrame was persisted, which hides any shuffle that made it."""
    from dask.dataframe.dask_expr.io import FromGraph

    return any(isinstance(node, FromGraph) for node in _row_operations(frame))


def _reordering_operations() -> tuple[type, ...]:
    """Return the types of Dask's expressions that move rows between partitions."""
    from dask.dataframe.dask_expr import _groupby, _merge, _shuffle

    sorting = _shuffle.ShuffleBase, _shuffle.BaseSetIndexSortValues
    return *sorting, _merge.Merge, _groupby.GroupByApply


def _is_lookup(node: Any) -> bool:
    """Return whether this is a merge in which each partition only looks rows up in one other."""
    from dask.dataframe.dask_expr._merge import Merge

    return isinstance(node, Merge) and node.right.npartitions == 1 and node.how in ("inner", "left")


def _row_operations(data: Any) -> list[Any]:
    """Return the expressions that make the rows, but not those that make a scalar of them."""
    nodes = {}
    waiting = [data.expr]
    while waiting:
        node = waiting.pop()
        if node._name not in nodes and getattr(node, "ndim", 0) > 0:
            nodes[node._name] = node
            waiting.extend(node.dependencies())
    return list(nodes.values())


def run_in_zarr_loop(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """Run a coroutine on the event loop that Zarr's stores use, and return its result."""
    from zarr.core.sync import sync

    return sync(coroutine)


def collect_from_zarr(items: AsyncIterator[Any]) -> tuple[Any, ...]:
    """Return all the items of a Zarr store's asynchronous iterator."""
    from zarr.core.sync import collect_aiterator

    return collect_aiterator(items)


def split_filter(dataset: Any) -> tuple[Any, Any]:
    """Return an Arrow dataset without what its `filter` method added, and that filter or None."""
    expression = dataset._scan_options.get("filter")
    if expression is None:
        return dataset, None
    unfiltered = dataset.filter(expression)  # a copy
    unfiltered._scan_options = {}
    return unfiltered, expression


def chosen_row_groups(fragment: Any) -> list[int] | None:
    """Return the row groups to which an Arrow fragment is limited, or None for its whole file.

    The public `row_groups` would read the footer of a whole file.
    """
    _, (_path, _filesystem, _partition, *of_parquet) = fragment.__reduce__()
    return of_parquet[0] if of_parquet else None


def delta_root_url(handler: Any) -> str | None:
    """Return the URL of the Delta table whose files an Arrow handler serves, if it serves one's."""
    if type(handler).__name__ != "DeltaStorageHandler":
        return None
    url, *_options = handler._handler.__getnewargs__()
    return f"{url.rstrip('/')}/"
