"""The blocks that are cut out of a Dask graph are the chunks that Dask itself computes."""

import dask
import dask.array as da
import numpy as np
import pytest
import zarr

from daskem.engine.block_graphs import are_roots, blocks_of_dask
from daskem.engine.maps.chunks import ChunkItems, map_chunks
from daskem.engine.schedulers import Threads

X = np.random.default_rng(0).normal(size=(12, 3))


def stored(chunks=(4, 3), **options):
    return da.from_zarr(zarr.array(X), chunks=chunks, **options)


def add_position(chunk, shift, block_info=None, scale=1):
    return scale * chunk + shift + block_info[0]["array-location"][0][0]


# All blocks of these are made alike.
ALIKE = {
    "read": stored,
    "inlined": lambda: stored(inline_array=True),
    "constant": lambda: da.full((12, 3), 7.0, chunks=((5, 4, 3), 3)),
    "elementwise": lambda: np.exp(stored()).astype("float32") * 2 + stored(),
    "centred": lambda: stored() - stored().mean(axis=0),
    "one row": lambda: stored() - stored()[:1],
    "scalar": lambda: stored() / stored().std(),
    "numpy": lambda: stored() + X[0],
    "delayed": lambda: stored().map_blocks(np.add, dask.delayed(sum)([1, 2]), meta=X[:0]),
    "keyword": lambda: stored().map_blocks(np.round, decimals=dask.delayed(2), meta=X[:0]),
    "dropped axis": lambda: da.blockwise(lambda c: c[0][:, 0], "i", stored(), "ij", meta=X[0]),
}
UNLIKE = {
    "in memory": lambda: da.from_array(X, (4, 3)),
    "located": lambda: stored().map_blocks(add_position, 1.0, scale=2, meta=X[:0]),
    "sliced": lambda: stored()[::-1],
    "transposed": lambda: da.from_zarr(zarr.array(X.T), chunks=(3, 4)).T,
    "outer": lambda: da.outer(stored()[:, 0], stored()[:, 1]).rechunk({1: -1}),
    "columns": lambda: stored((4, 1)).rechunk({1: -1}),
    "joined": lambda: da.blockwise(
        lambda c: c.sum(axis=1), "i", stored((4, 1)), "ij", concatenate=True, meta=X[0]
    ),
    "one block": lambda: stored((12, 3)),
}


def computed_blocks(*arrays):
    blocks, graph = blocks_of_dask(*arrays)
    tasks = {("block", i): block.task(("block", i)) for i, block in enumerate(blocks)}
    return Threads().get(graph | tasks, list(tasks))


@pytest.mark.parametrize("name", ALIKE | UNLIKE)
def test_blocks_are_the_chunks_that_dask_computes(name):
    array = (ALIKE | UNLIKE)[name]()
    blocks = [block for (block,) in computed_blocks(array)]
    assert tuple(map(len, blocks)) == array.chunks[0]
    np.testing.assert_array_equal(np.concatenate(blocks), array.compute())


@pytest.mark.parametrize("name", ALIKE)
def test_blocks_that_are_made_alike_share_their_tasks_and_may_run_anywhere(name):
    blocks, _ = blocks_of_dask(ALIKE[name]())
    assert blocks[0].nodes is blocks[1].nodes is blocks[2].nodes
    assert are_roots(blocks)


def test_no_task_is_written_out_for_blocks_that_are_made_alike(monkeypatch):
    items = ChunkItems(np.split(X, 3), sizes=[4, 4, 4])
    rows = map_chunks(np.copy, items, label="read", meta=X[:0], row_shape=(3,))
    rows = map_chunks(np.negative, rows, label="negate", meta=X[:0], row_shape=(3,))
    monkeypatch.delattr("dask.blockwise._make_blockwise_graph")
    np.testing.assert_array_equal(np.concatenate(computed_blocks(rows), axis=1)[0], -X)


def test_arrays_from_one_read_share_it():
    reads = []
    rows = stored().map_blocks(lambda chunk: reads.append(chunk) or chunk, meta=X[:0])
    doubled, negated = map(np.concatenate, zip(*computed_blocks(2 * rows, -rows), strict=True))
    np.testing.assert_array_equal([doubled, negated], [2 * X, -X])
    assert len(reads) == 3


def test_blocks_that_need_their_neighbours_are_no_roots():
    blocks, _ = blocks_of_dask(stored().rechunk((3, 3)))
    assert not are_roots(blocks)
