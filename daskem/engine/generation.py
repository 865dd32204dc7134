"""Random rows from a model. They depend on the seed and not on the chunks.

Rows are drawn in pages of a fixed size, each page from its own random stream. A chunk draws the
pages that it overlaps, and keeps its own rows of them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import dask.array as da
import numpy as np

from daskem.engine.maps.chunks import ChunkItems, map_chunks
from daskem.kernels.arrays import AnyArray, Array
from daskem.kernels.blas import single_threaded_blas
from daskem.model.mixture import Model
from daskem.preprocessing import Step, inverse_transform_rows

# A page stays in the cache, but is long enough to outweigh the making of its generator.
_PAGE_CELLS = 1 << 16
_MIN_PAGE_ROWS = 1024
_CHUNK_CELLS = 1 << 23  # 64 MiB of float64
_MAX_EAGER_CELLS = 1 << 27  # 1 GiB of float64
_STREAM = 0x70616765  # arbitrary, so that no `default_rng` of the user's gives the same numbers


@dataclass(frozen=True)
class _Pages:
    """Draws any page of a model's components, or of its rows."""

    proportions: Array  # of the components, (K,)
    seed: int
    page_rows: int

    def labels(self, page: int) -> Array:
        """Draw the component of each row of a page."""
        return self._rng(page, 0).choice(len(self.proportions), self.page_rows, p=self.proportions)

    def values(self, model: Model, steps: Sequence[Step], page: int) -> Array:
        """Draw the rows of a page, and undo the preprocessing `steps`."""
        values = model.family.sample(model.params, self.labels(page), self._rng(page, 1))
        return inverse_transform_rows(steps, values)

    def _rng(self, page: int, purpose: int) -> np.random.Generator:
        """Return the generator for a page's labels (0) or for its values (1)."""
        seeds = np.random.SeedSequence(self.seed, spawn_key=(_STREAM, page, purpose))
        return np.random.default_rng(seeds)


def generate(
    model: Model,
    steps: Sequence[Step],
    n_rows: int,
    n_columns: int,
    seed: int,
    chunk_rows: int | None,
) -> tuple[AnyArray, AnyArray]:
    """Return rows and their components: lazily if `chunk_rows` is given or they are very many."""
    weights = model.rule.proportions(model.weights)
    page_rows = max(_PAGE_CELLS // n_columns, _MIN_PAGE_ROWS)
    pages = _Pages(weights / weights.sum(), seed, page_rows)
    draw_values = partial(_draw_span, partial(pages.values, model, steps), page_rows)
    draw_labels = partial(_draw_span, pages.labels, page_rows)
    if chunk_rows is None and n_rows * n_columns <= _MAX_EAGER_CELLS:
        return draw_values(range(n_rows)), draw_labels(range(n_rows))
    chunk_rows = chunk_rows or max(_CHUNK_CELLS // n_columns, 1)
    values = _draw_lazily(draw_values, n_rows, chunk_rows)
    return values, _draw_lazily(draw_labels, n_rows, chunk_rows)


def _draw_span(draw_page: Callable[[int], Array], page_rows: int, span: range) -> Array:
    """Return the rows with a range of numbers, out of the pages that hold them."""
    start, stop = span.start, span.stop
    first_rows = range(start - start % page_rows, stop, page_rows)
    with single_threaded_blas():
        pieces = [
            draw_page(first // page_rows)[max(start - first, 0) : stop - first]
            for first in first_rows
        ]
    return np.concatenate(pieces)


def _draw_lazily(draw_span: Callable[[range], Array], n_rows: int, chunk_rows: int) -> da.Array:
    """Return a Dask array whose chunks each draw their own span of the rows."""
    meta = draw_span(range(1))[:0]
    spans = [range(n_rows)[start : start + chunk_rows] for start in range(0, n_rows, chunk_rows)]
    items = ChunkItems(spans, sizes=[len(span) for span in spans])
    return map_chunks(draw_span, items, label="sample", meta=meta, row_shape=meta.shape[1:])
