"""Find the one small graph that makes any block of some Dask arrays, if there is one.

Most inputs are a read followed by steps that each work on one chunk. Dask keeps such a step as a
`Blockwise` layer: one task, and a rule for filling in its arguments. Taking the tasks from there
spares the client writing out, optimizing and cutting apart a graph of all the chunks.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, GraphNode, List, TaskRef
from dask.typing import Key

from daskem.engine.compat import ArrayBlockwiseDep, Blockwise, blockwise_token


@dataclass(frozen=True)
class BlockTemplate:
    """The tasks that make a block, in which an array's name stands for its chunk of that block."""

    nodes: dict[Key, GraphNode]
    #: By name, the arguments that differ from block to block, such as the slice to read.
    item_sources: Mapping[Key, ArrayBlockwiseDep]

    @property
    def dependencies(self) -> frozenset[Key]:
        """The keys of the whole graph that every block needs, such as that of a model."""
        needed = {key for node in self.nodes.values() for key in node.dependencies}
        return frozenset(needed.difference(self.nodes, self.item_sources))

    def layers_before(self, graph: HighLevelGraph) -> HighLevelGraph:
        """Return the layers of the arrays' whole graph that it takes to make the `dependencies`."""
        inputs = {layer for name in self.nodes for layer in graph.dependencies[str(name)]}
        return graph.cull_layers(inputs.difference(self.nodes))

    def items(self, block: int) -> dict[Key, Any]:
        """Return the arguments of the block with this number."""
        return {
            name: source[(block, *[0] * (len(source.numblocks) - 1))]
            for name, source in self.item_sources.items()
        }


def find_template(graph: HighLevelGraph, arrays: Sequence[da.Array]) -> BlockTemplate | None:
    """Return the template of the arrays' blocks, or None unless all blocks are made alike."""
    n_blocks = arrays[0].numblocks[0]
    if n_blocks == 1 or not all(_is_cut_into_rows(array.numblocks, n_blocks) for array in arrays):
        return None
    nodes: dict[Key, GraphNode] = {}
    item_sources: dict[Key, Any] = {}
    waiting: list[Any] = [array.name for array in arrays]
    while waiting:
        name = waiting.pop()
        if name in nodes or name in item_sources:
            continue
        layer: Any = graph.layers.get(name)
        if not _works_block_by_block(layer, n_blocks):
            return None
        nodes[name] = _layer_task(layer)
        item_sources |= layer.io_deps
        waiting += [key for key, axes in layer.indices if axes and layer.numblocks[key][0] > 1]
    return BlockTemplate(nodes, item_sources)


def _is_cut_into_rows(numblocks: Sequence[int], n_blocks: int) -> bool:
    """Return whether an array has this many chunks along its first axis, and one along the rest."""
    return tuple(numblocks) == (n_blocks, *[1] * (len(numblocks) - 1))


def _works_block_by_block(layer: Any, n_blocks: int) -> bool:
    """Return whether each task of a layer takes its own block of each input, or the whole input."""
    if not isinstance(layer, Blockwise) or layer.concatenate:
        return False
    if not all(isinstance(source, ArrayBlockwiseDep) for source in layer.io_deps.values()):
        return False  # other sources may hold tasks or keys
    for name, axes in layer.indices:
        if axes is None:  # an argument that is no array
            continue
        numblocks = layer.numblocks[name]  # type: ignore[index]
        is_whole = all(n == 1 for n in numblocks) and name not in layer.io_deps
        is_aligned = axes[:1] == layer.output_indices[:1] and _is_cut_into_rows(numblocks, n_blocks)
        if not (is_whole or is_aligned):
            return False
    return True


def _layer_task(layer: Blockwise) -> GraphNode:
    """Return a layer's task, under the layer's name and with its arguments filled in."""
    arguments: dict[Any, Any] = {
        blockwise_token(position): _argument(layer, value, axes)
        for position, (value, axes) in enumerate(layer.indices)
    }
    return layer.task.substitute(arguments, key=layer.output)


def _argument(layer: Blockwise, value: Any, axes: Sequence[str] | None) -> GraphNode | TaskRef:
    """Return what a layer's task gets for one input: a value, or the name of an array with axes."""
    if axes is None:
        return value if isinstance(value, GraphNode | TaskRef) else DataNode(None, value)
    is_whole = all(n == 1 for n in layer.numblocks[value])
    chunk: GraphNode | TaskRef = TaskRef((value, *[0] * len(axes)) if is_whole else value)
    for _ in set(axes) - set(layer.output_indices):  # Dask lists the chunks along a dropped axis
        chunk = List(chunk)
    return chunk
