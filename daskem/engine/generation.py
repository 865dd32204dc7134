"""Random rows from a model. They depend on the seed and not on the chunks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import dask.array as da
import numpy as np

from daskem.engine.block_graphs import fresh_name
from daskem.kernels.arrays import Array
from daskem.kernels.blas import single_threaded_blas
from daskem.model.mixture import Model
from daskem.preprocessing import Step, undone

_PAGE_CELLS = 1 << 16  # rows are drawn a page at a time, each page from its own stream
_CHUNK_CELLS = 1 << 23
_EAGER_CELLS = 1 << 27  # 1 GiB of float64


@dataclass(frozen=True)
class _Pages:
    model: Model
    steps: Sequence[Step]
    seed: int
    page_rows: int
    token: str = field(default_factory=lambda: fresh_name("model"))

    def __dask_tokenize__(self) -> str:
        return self.token

    def _rng(self, *place: int) -> np.random.Generator:
        """Return a stream that no `default_rng` of the user's repeats."""
        return np.random.default_rng(
            np.random.SeedSequence(self.seed, spawn_key=(0x70616765, *place))
        )

    def labels(self, page: int) -> Array:
        rng = self._rng(page, 0)
        weights = self.model.rule.proportions(self.model.weights)
        return rng.choice(len(weights), self.page_rows, p=weights / weights.sum())

    def rows(self, page: int) -> Array:
        rng = self._rng(page, 1)
        rows = self.model.family.sample(self.model.params, self.labels(page), rng)
        return undone(self.steps, rows)


def _between(draw: Callable[[int], Array], page_rows: int, start: int, stop: int) -> Array:
    firsts = range(start - start % page_rows, stop, page_rows)
    with single_threaded_blas():
        return np.concatenate(
            [draw(first // page_rows)[max(start - first, 0) : stop - first] for first in firsts]
        )


def _block(
    between: Callable[[int, int], Array], step: int, n_rows: int, block_id: tuple[int, ...]
) -> Array:
    return between(block_id[0] * step, min((block_id[0] + 1) * step, n_rows))


def generate(
    model: Model,
    steps: Sequence[Step],
    n_rows: int,
    n_columns: int,
    seed: int,
    chunk_rows: int | None,
) -> tuple[Array, Array]:
    """Return rows and their components: lazily if `chunk_rows` is given or they are very many."""
    pages = _Pages(model, steps, seed, max(_PAGE_CELLS // n_columns, 1024))
    rows, labels = (partial(_between, draw, pages.page_rows) for draw in (pages.rows, pages.labels))
    if chunk_rows is None and n_rows * n_columns <= _EAGER_CELLS:
        return rows(0, n_rows), labels(0, n_rows)
    step = chunk_rows or max(_CHUNK_CELLS // n_columns, 1)

    def lazy(between: Callable[[int, int], Array]) -> da.Array:
        meta = between(0, 1)[:0]
        chunks = da.core.normalize_chunks((step, *meta.shape[1:]), (n_rows, *meta.shape[1:]))
        block = partial(_block, between, step, n_rows)
        return da.map_blocks(
            block, name=fresh_name("sample"), chunks=chunks, dtype=meta.dtype, meta=meta
        )

    return lazy(rows), lazy(labels)
