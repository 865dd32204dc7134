"""Turn an input's graph into one recipe for each block, so that a task can read many in turn.

A task that took its blocks as Dask dependencies would hold all of them at once.
"""

import uuid
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from operator import getitem
from typing import Any, TypeAlias

import dask.array as da
import dask.core
from dask._task_spec import convert_legacy_graph
from dask.array.optimization import optimize
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, GraphNode, Task, TaskRef
from dask.typing import Key
from distributed.shuffle._core import P2PBarrierTask

from daskem.engine.retries import with_retries
from daskem.kernels.arrays import Array

Graph: TypeAlias = dict[Key, GraphNode]

# A block that takes more tasks than this is worth computing in parallel, by the scheduler.
_MOST_INLINED = 16


@dataclass(frozen=True)
class BlockGraph:
    """How to make one block of rows, and of weights if there are any."""

    outputs: tuple[Key, ...]
    nodes: Graph  # the tasks that only this block needs
    needs: frozenset[Key]  # what they need from the scheduler

    @classmethod
    def of_held(cls, key: Key, n_outputs: int) -> "BlockGraph":
        """Return the recipe that picks up what another recipe left under `key`."""
        picks = [Task((str(key), i), getitem, TaskRef(key), i) for i in range(n_outputs)]
        nodes: Graph = {pick.key: pick for pick in picks}
        return cls(tuple(nodes), nodes, frozenset([key]))

    @property
    def free(self) -> bool:
        """Whether the block already is in some memory."""
        return not any(isinstance(node, Task) for node in self.nodes.values())

    def __call__(self, shared: Mapping[Key, Any]) -> tuple[Array, ...]:
        return with_retries(self._make, shared)

    def _make(self, shared: Mapping[Key, Any]) -> tuple[Array, ...]:
        values = {key: shared[key] for key in self.needs}
        if self.free:
            return tuple(computed(self.nodes, self.outputs, values))
        graph = self.nodes | {key: DataNode(key, value) for key, value in values.items()}
        # `dask.get` does the same, but its bookkeeping takes a tenth as long as a small read.
        return tuple(dask.core.get(graph, list(self.outputs)))

    def task(self, key: Key) -> Task:
        """Return the task that makes the block."""
        needs = list(self.needs)
        return Task(key, _follow, self, needs, *map(TaskRef, needs))

    def __add__(self, other: "BlockGraph") -> "BlockGraph":
        nodes = self.nodes | other.nodes
        return BlockGraph(self.outputs + other.outputs, nodes, self.needs | other.needs)


def _follow(recipe: BlockGraph, needs: Sequence[Key], *values: Any) -> tuple[Array, ...]:
    return recipe(dict(zip(needs, values, strict=True)))


def computed(graph: Graph, keys: Collection[Key], done: dict[Key, Any]) -> list[Any]:
    """Run a graph of a few nodes on this thread. Dask takes longer to put them in order."""
    for key in keys:
        if key not in done:
            computed(graph, graph[key].dependencies, done)
            done[key] = graph[key](done)
    return [done[key] for key in keys]


def fresh_name(label: str) -> str:
    """Return a key that is new, and reads well on the dashboard."""
    return f"daskem-{label}-{uuid.uuid4().hex}"


def needed_for(keys: Iterable[Key], graph: Graph) -> Graph:
    """Return the part of `graph` that computing `keys` takes."""
    part: Graph = {}
    waiting = list(keys)
    while waiting:
        if (key := waiting.pop()) in graph and key not in part:
            part[key] = graph[key]
            waiting.extend(graph[key].dependencies)
    return part


def from_memory(array: Array, sizes: Sequence[int]) -> list[BlockGraph]:
    """Return recipes for views of consecutive rows."""
    name = fresh_name("rows")
    spans = pairwise(accumulate(sizes, initial=0))
    nodes = [DataNode((name, i), array[start:stop]) for i, (start, stop) in enumerate(spans)]
    return [BlockGraph((node.key,), {node.key: node}, frozenset()) for node in nodes]


def from_dask(*arrays: da.Array) -> tuple[list[BlockGraph], Graph]:
    """Return recipes for arrays with matching blocks, and the graph that makes what they need."""
    keys = [list(flatten(array.__dask_keys__())) for array in arrays]
    whole = HighLevelGraph.merge(*(array.__dask_graph__() for array in arrays))
    # `dask.optimize` would fuse each array by itself, and so repeat the reads that they share.
    graph = convert_legacy_graph(dict(optimize(whole, keys)))
    blocks = list(zip(*keys, strict=True))
    shared = _shared(graph, blocks) | _pinned(graph)
    recipes = [_recipe(graph, outputs, shared) for outputs in blocks]
    needed = needed_for({key for recipe in recipes for key in recipe.needs}, graph)
    return recipes, {key: _retrying(key, node) for key, node in needed.items()}


def _retrying(key: Key, node: GraphNode) -> GraphNode:
    if type(node) is not Task:  # data, an alias or a shuffle's barrier
        return node
    needs = list(node.dependencies)
    recipe = BlockGraph((key,), {key: node}, frozenset(needs))
    return Task(key, _only, recipe, needs, *map(TaskRef, needs), _data_producer=node.data_producer)


def _only(recipe: BlockGraph, needs: Sequence[Key], *values: Any) -> Any:
    return _follow(recipe, needs, *values)[0]


def _shared(graph: Graph, blocks: Sequence[tuple[Key, ...]]) -> set[Key]:
    """Walk back from all blocks in step, and stop at each key where two of them meet."""
    users: defaultdict[Key, set[int]] = defaultdict(set)
    level = {(key, block) for block, keys in enumerate(blocks) for key in keys}
    while level := {(key, block) for key, block in level if block not in users[key]}:
        for key, block in level:
            users[key].add(block)
        level = {
            (dependency, block)
            for key, block in level
            if len(users[key]) == 1 and key in graph
            for dependency in graph[key].dependencies
        }
    return {key for key, blocks in users.items() if len(blocks) > 1}


def _pinned(graph: Graph) -> set[Key]:
    """The outputs of a shuffle can run only on the workers that the scheduler chose for them."""
    barriers = {key for key, node in graph.items() if isinstance(node, P2PBarrierTask)}
    return {key for key, node in graph.items() if node.dependencies & barriers}


def _recipe(graph: Graph, outputs: tuple[Key, ...], shared: set[Key]) -> BlockGraph:
    nodes: Graph = {}
    needs, waiting = set(), list(outputs)
    while waiting:
        key = waiting.pop()
        if key in shared or key not in graph:  # a key outside the graph is a persisted chunk
            needs.add(key)
        elif key not in nodes:
            nodes[key] = graph[key]
            waiting.extend(graph[key].dependencies)
        if len(nodes) > _MOST_INLINED:
            return BlockGraph(outputs, {}, frozenset(outputs))
    return BlockGraph(outputs, nodes, frozenset(needs))
