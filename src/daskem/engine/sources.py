"""A table as a list of blocks of known size, each with the recipe that makes it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
from dask.task_spec import Task, TaskRef
from dask.typing import Key

from daskem.engine.chunks import even_spans
from daskem.engine.recipes import Graph, Recipe, fresh_name, from_dask, from_memory
from daskem.engine.schedulers import Scheduler
from daskem.engine.tables import Table
from daskem.errors import DataError
from daskem.kernels.arrays import Array


@dataclass(frozen=True)
class Source:
    recipes: Sequence[Recipe]
    graph: Graph  # makes what the recipes need
    sizes: Sequence[int]
    n_passes: int = 0  # spent on counting rows

    @property
    def persisted(self) -> bool:
        """Whether the user already keeps every block of rows on the cluster."""
        return all(
            recipe.outputs[0] in recipe.needs and recipe.outputs[0] not in self.graph
            for recipe in self.recipes
        )


def open_source(table: Table, scheduler: Scheduler, leaf_rows: int, room: float) -> Source:
    """Line up rows and weights. Rows that must be counted are kept if they fit in `room` bytes."""
    rows, weights = table.rows, table.weights
    if not table.lazy:
        sizes = [stop - start for start, stop in even_spans(len(rows), leaf_rows)]
        source = Source(from_memory(rows, sizes), {}, sizes)
        return source if weights is None else _beside(source, weights)

    arrays = [rows]
    if isinstance(weights, da.Array) and _is_sized(rows):
        arrays.append(_split(weights, rows.chunks[0]))
    elif isinstance(weights, da.Array) and not _is_sized(weights):
        arrays += [weights] if weights.numblocks[0] == rows.numblocks[0] else []
    # Taken together, rows and weights that come from one store share each read.
    source = _hold_broadcasts(Source(*from_dask(*arrays), rows.chunks[0]), scheduler)
    if not _is_sized(rows):
        source = _count(source, scheduler, room)
    return source if weights is None or len(arrays) == 2 else _beside(source, weights)


def _is_sized(array: Array) -> bool:
    return not math.isnan(array.shape[0])


def _split(weights: Array, sizes: Sequence[int]) -> Array:
    if not _is_sized(weights):
        weights = weights.copy().compute_chunk_sizes()
    if len(weights) != sum(sizes):
        raise DataError(
            f"sample_weight has length {len(weights)}, but X has {sum(sizes)} rows. "
            "Give one weight per row."
        )
    return weights.rechunk((tuple(sizes),)) if isinstance(weights, da.Array) else weights


def _beside(source: Source, weights: Array) -> Source:
    weights = _split(weights, source.sizes)
    if isinstance(weights, da.Array):
        recipes, graph = from_dask(weights)
    else:
        recipes, graph = from_memory(weights, source.sizes), {}
    joined = [rows + extra for rows, extra in zip(source.recipes, recipes, strict=True)]
    return replace(source, recipes=joined, graph=source.graph | graph)


def _hold_broadcasts(source: Source, scheduler: Scheduler) -> Source:
    """Compute once what every block needs, such as the mean in `X - X.mean(0)`."""
    common = frozenset.intersection(*(recipe.needs for recipe in source.recipes))
    keys = [key for key in common if key in source.graph] if len(source.recipes) > 1 else []
    if not keys:
        return source
    rest = {key: node for key, node in source.graph.items() if key not in common}
    return replace(source, graph=rest | scheduler.hold(source.graph, keys))


def _count(source: Source, scheduler: Scheduler, room: float) -> Source:
    """Read blocks in doubling waves, and keep them while the whole promises to fit in `room`."""
    recipes, name, counter = source.recipes, fresh_name("read"), fresh_name("count")
    keeper = scheduler.branch()
    held: Graph | None = {} if room > 0 else None
    measures: list[tuple[int, int]] = []
    while len(measures) < len(recipes):
        n_wave = len(recipes) if held is None else max(len(measures), scheduler.n_threads())
        wave = range(len(measures), min(len(measures) + n_wave, len(recipes)))
        reads: Graph = {(name, i): _read_task((name, i), recipes[i]) for i in wave}
        graph = source.graph | reads
        if held is not None:
            graph = keeper.hold(graph, list(reads))
            held |= graph
        counts: Graph = {
            (counter, i): Task((counter, i), _measure, TaskRef((name, i))) for i in wave
        }
        measures += scheduler.get(graph | counts, list(counts))
        # Half, because keeping them for the passes may copy them once more.
        if sum(n_bytes for _, n_bytes in measures) * len(recipes) / len(measures) > room / 2:
            held = None
            keeper.release()
    sizes = [n_rows for n_rows, _ in measures]
    if held is None:
        return replace(source, sizes=sizes, n_passes=1)
    n_outputs = len(recipes[0].outputs)
    return Source([Recipe.of_held((name, i), n_outputs) for i in range(len(sizes))], held, sizes, 1)


def _read_task(key: Key, recipe: Recipe) -> Task:
    needs = list(recipe.needs)
    return Task(key, _read, recipe, needs, *map(TaskRef, needs))


def _read(recipe: Recipe, needs: Sequence[Key], *values: Any) -> tuple[Array, ...]:
    return recipe(dict(zip(needs, values, strict=True)))


def _measure(block: tuple[Array, ...]) -> tuple[int, int]:
    return len(block[0]), sum(array.nbytes for array in block)
