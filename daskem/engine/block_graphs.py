"""Cut an input's Dask graph into one graph for each block, so that a task can read many in turn.

A task that took its blocks as Dask dependencies would hold all of them in memory at once.
"""

import uuid
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from operator import getitem
from typing import Any, TypeAlias

import dask.array as da
import dask.core
from dask.array.optimization import optimize
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, GraphNode, Task, TaskRef
from dask.typing import Key

from daskem.engine.block_templates import find_template
from daskem.engine.compat import convert_legacy_graph, is_shuffle_barrier
from daskem.engine.retries import with_retries
from daskem.kernels.arrays import Array

Graph: TypeAlias = dict[Key, GraphNode]

# A block that takes more tasks than this is worth computing in parallel, by the scheduler.
_MAX_INLINED_TASKS = 16


@dataclass(frozen=True)
class BlockGraph:
    """The tasks that make one block of the values, and the same rows of any roles."""

    outputs: tuple[Key, ...]  # the key of each array that it makes
    nodes: Graph  # the tasks that the block runs for itself
    dependencies: frozenset[Key]  # what those need from the scheduler
    #: The values of further keys, where the nodes are a template that serves many blocks.
    items: Mapping[Key, Any] = field(default_factory=dict)

    @classmethod
    def of_held(cls, key: Key, n_outputs: int) -> "BlockGraph":
        """Return the graph of a block that is already persisted, as a tuple, under `key`."""
        items = [Task((str(key), i), getitem, TaskRef(key), i) for i in range(n_outputs)]
        nodes: Graph = {item.key: item for item in items}
        return cls(tuple(nodes), nodes, frozenset([key]))

    @property
    def is_in_memory(self) -> bool:
        """Whether the block already is in some memory, so that reading it costs nothing."""
        return not any(isinstance(node, Task) for node in self.nodes.values())

    def compute(self, dependencies: Mapping[Key, Any]) -> tuple[Array, ...]:
        """Make the block's arrays on this thread, given the values of its dependencies."""
        return with_retries(self._compute_once, dependencies)

    def _compute_once(self, dependencies: Mapping[Key, Any]) -> tuple[Array, ...]:
        """Make the block's arrays, without trying again after an error."""
        values = {key: dependencies[key] for key in self.dependencies} | dict(self.items)
        if self.is_in_memory:
            return tuple(run_small_graph(self.nodes, self.outputs, values))
        graph = self.nodes | {key: DataNode(key, value) for key, value in values.items()}
        # `dask.get` does the same, but its bookkeeping takes a tenth as long as a small read.
        return tuple(dask.core.get(graph, list(self.outputs)))

    def task(self, key: Key, is_root: bool = False) -> Task:
        """Return one Dask task that makes the block's arrays, as a tuple. See `are_roots`."""
        keys = list(self.dependencies)
        return Task(key, _compute_block, self, keys, *map(TaskRef, keys), _data_producer=is_root)

    def __add__(self, other: "BlockGraph") -> "BlockGraph":
        """Return the graph that makes the arrays of both."""
        return BlockGraph(
            outputs=self.outputs + other.outputs,
            nodes=self.nodes | other.nodes,
            dependencies=self.dependencies | other.dependencies,
            items={**self.items, **other.items},
        )


def fresh_name(label: str) -> str:
    """Return a Dask key that is new, and reads well on the dashboard."""
    return f"daskem-{label}-{uuid.uuid4().hex}"


def cull(graph: Graph, keys: Iterable[Key]) -> Graph:
    """Return the part of a graph that computing these keys takes."""
    part: Graph = {}
    waiting = list(keys)
    while waiting:
        key = waiting.pop()
        if key in graph and key not in part:
            part[key] = graph[key]
            waiting.extend(graph[key].dependencies)
    return part


def common_dependencies(blocks: Sequence[BlockGraph]) -> frozenset[Key]:
    """Return the keys that every block needs, such as a model, or the mean in `X - X.mean(0)`.

    A single block has nothing in common with others.
    """
    if len(blocks) == 1:
        return frozenset()
    return frozenset.intersection(*{block.dependencies for block in blocks})


def are_roots(blocks: Sequence[BlockGraph]) -> bool:
    """Return whether the blocks need nothing but what they have in common, so that any worker does.

    Their tasks should then be marked as Dask's `_data_producer`, which the scheduler hands out
    evenly and a few at a time. It would otherwise send them all to where the common keys are.
    """
    common = common_dependencies(blocks)
    return all(block.dependencies == common for block in blocks)


def blocks_in_memory(array: Array, sizes: Sequence[int]) -> list[BlockGraph]:
    """Return blocks of these sizes that are views of an array's consecutive rows."""
    name = fresh_name("rows")
    spans = pairwise(accumulate(sizes, initial=0))
    nodes = [DataNode((name, i), array[start:stop]) for i, (start, stop) in enumerate(spans)]
    return [BlockGraph((node.key,), {node.key: node}, frozenset()) for node in nodes]


def blocks_of_dask(*arrays: da.Array) -> tuple[list[BlockGraph], Graph]:
    """Return the blocks of Dask arrays with matching chunks, and the graph that those depend on."""
    merged = HighLevelGraph.merge(*(array.__dask_graph__() for array in arrays))
    if template := find_template(merged, arrays):
        names = tuple(array.name for array in arrays)
        dependencies = template.dependencies
        blocks = [
            BlockGraph(names, template.nodes, dependencies, template.items(i))
            for i in range(arrays[0].numblocks[0])
        ]
        graph = _optimized(template.layers_before(merged), list(dependencies))
    else:
        keys = [list(flatten(array.__dask_keys__())) for array in arrays]
        graph = _optimized(merged, keys)
        outputs = list(zip(*keys, strict=True))
        scheduled = _shared_keys(graph, outputs) | _shuffle_outputs(graph)
        blocks = [_cut_out_block(graph, block_keys, scheduled) for block_keys in outputs]
    needed = cull(graph, {key for block in blocks for key in block.dependencies})
    return blocks, {key: _with_retries(key, node) for key, node in needed.items()}


def _optimized(graph: HighLevelGraph, keys: list[Any]) -> Graph:
    """Return the tasks that make these keys, fused as Dask would fuse those of one array."""
    # `dask.optimize` would fuse each array by itself, and so repeat the reads that they share.
    return convert_legacy_graph(dict(optimize(graph, keys))) if keys else {}


def _shared_keys(graph: Graph, outputs: Sequence[tuple[Key, ...]]) -> set[Key]:
    """Find the keys that several blocks need, by walking back from all blocks' outputs in step."""
    users: defaultdict[Key, set[int]] = defaultdict(set)
    frontier = {(key, block) for block, keys in enumerate(outputs) for key in keys}
    while frontier:
        for key, block in frontier:
            users[key].add(block)
        frontier = {
            (dependency, block)
            for key, block in frontier
            if len(users[key]) == 1 and key in graph
            for dependency in graph[key].dependencies
            if block not in users[dependency]
        }
    return {key for key, blocks in users.items() if len(blocks) > 1}


def _shuffle_outputs(graph: Graph) -> set[Key]:
    """Find the outputs of shuffles, which can run only on the workers that the scheduler chose."""
    barriers = {key for key, node in graph.items() if is_shuffle_barrier(node)}
    return {key for key, node in graph.items() if node.dependencies & barriers}


def _cut_out_block(graph: Graph, outputs: tuple[Key, ...], scheduled: set[Key]) -> BlockGraph:
    """Return the graph of the tasks that make one block. The `scheduled` keys become its inputs.

    A block that takes too many tasks is left to the scheduler altogether.
    """
    nodes: Graph = {}
    dependencies = set()
    waiting = list(outputs)
    while waiting:
        key = waiting.pop()
        if key in scheduled or key not in graph:  # a key outside the graph is a persisted chunk
            dependencies.add(key)
        elif key not in nodes:
            nodes[key] = graph[key]
            waiting.extend(graph[key].dependencies)
        if len(nodes) > _MAX_INLINED_TASKS:
            return BlockGraph(outputs, {}, frozenset(outputs))
    return BlockGraph(outputs, nodes, frozenset(dependencies))


def _with_retries(key: Key, node: GraphNode) -> GraphNode:
    """Return a node that computes the same, but tries again after an error."""
    if type(node) is not Task:  # data, an alias or a shuffle's barrier
        return node
    keys = list(node.dependencies)
    block = BlockGraph((key,), {key: node}, frozenset(keys))
    references = map(TaskRef, keys)
    return Task(key, _compute_value, block, keys, *references, _data_producer=node.data_producer)


def _compute_block(block: BlockGraph, keys: Sequence[Key], *values: Any) -> tuple[Array, ...]:
    """Make a block's arrays from the keys and the values of its dependencies."""
    return block.compute(dict(zip(keys, values, strict=True)))


def _compute_value(block: BlockGraph, keys: Sequence[Key], *values: Any) -> Any:
    """Make a block's only output from the keys and the values of its dependencies."""
    return _compute_block(block, keys, *values)[0]


def run_small_graph(graph: Graph, keys: Collection[Key], values: dict[Key, Any]) -> list[Any]:
    """Compute keys recursively, adding to `values`. Dask takes longer to order a few nodes."""
    for key in keys:
        if key not in values:
            run_small_graph(graph, graph[key].dependencies, values)
            values[key] = graph[key](values)
    return [values[key] for key in keys]
