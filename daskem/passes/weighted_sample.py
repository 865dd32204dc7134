"""The bounded sample on which a fit is seeded and searched."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from daskem.core.sample import ClusteredSample, fill_missing
from daskem.families.base import EStepResult
from daskem.kernels.arrays import Array, has_missing
from daskem.model.mixture import Model

_USUAL_ROWS, _AMPLE_ROWS = 20_000, 80_000
_USUAL_CELLS, _MOST_CELLS = 1 << 22, 1 << 24
_KEPT_CELLS, _KEPT_ROWS = 1 << 19, 2000


def sample_size(n_components: int, n_columns: int, n_parameters: int, n_rows: int) -> int:
    """Return how many rows to draw: more for larger models and data, and all if few more."""
    usual = min(max(n_rows // 500, _USUAL_ROWS), _AMPLE_ROWS)
    size = max(min(usual, _USUAL_CELLS // n_columns), 50 * n_components, n_parameters)
    size = 1250 << ((size - 1) // 1250).bit_length()  # few sizes, so that candidates share draws
    size = 2 * size if n_rows <= 2 * size else size
    return max(min(size, _MOST_CELLS // n_columns), 4 * n_components)


@dataclass(frozen=True)
class WeightedSample:
    rows: Array  # (n, d), float64, perhaps sparse or with gaps
    weights: Array  # (n,), under which they stand for all rows
    own_weights: Array  # (n,), as in the data
    labels: Array  # (n,), −1 where unknown
    survey: Any  # the family's, of all rows
    examples: Array  # a value of each column, for one that `rows` has none of
    texts: Mapping[float, str]

    @property
    def whole(self) -> bool:
        """Whether these are all the rows that count."""
        return bool((self.weights == self.own_weights).all())

    @property
    def variances(self) -> Array:
        """What each row adds to the variance of a weighted count."""
        return self.weights * (self.weights - self.own_weights)

    def summary(self, model: Model, weights: Array | None = None) -> EStepResult:
        """Run the E-step on this thread."""
        weights = self.weights if weights is None else weights
        if has_missing(self.rows) or (self.labels >= 0).any():
            return model.plain_e_step(self.rows, weights, self.labels)
        return model.e_step(self.rows, weights)

    def sample(self, labels: Array) -> ClusteredSample:
        rows = fill_missing(self.rows, labels, self.examples)
        return ClusteredSample(rows, self.weights / self.weights.mean(), labels, self.texts)

    @staticmethod
    def affordable_rows(n_columns: int) -> int:
        """Return how many rows a checkpoint can afford to hold."""
        return min(max(_KEPT_CELLS // n_columns, _KEPT_ROWS), _USUAL_ROWS)

    def excerpt(self, n_rows: int | None = None) -> Self:
        """Return about so many rows, or by default as many as a checkpoint can afford to hold."""
        affordable = min(math.ceil(self.rows.size / _KEPT_CELLS), len(self.rows) // _KEPT_ROWS)
        step = max(affordable if n_rows is None else len(self.rows) // n_rows, 1)
        # Any row of each run, since every step-th would follow a period in the rows' order.
        firsts = np.arange(0, len(self.rows), step)
        places = firsts + np.random.default_rng(0).integers(step, size=len(firsts))
        kept = self.thinned(places[places < len(self.rows)], 1 / step)
        return replace(kept, survey=None, texts={})

    def thinned(self, kept: Array, chances: Array) -> Self:
        """Return some rows, which were kept by these chances and stand for the rest."""
        return replace(
            self,
            rows=self.rows[kept],
            weights=self.weights[kept] / chances,
            own_weights=self.own_weights[kept],
            labels=self.labels[kept],
        )
