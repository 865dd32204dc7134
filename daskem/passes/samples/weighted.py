"""The bounded sample on which a fit is seeded, and on which starts are compared."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from daskem.core.rows import Rows
from daskem.core.sample import ClusteredSample, fill_missing
from daskem.core.statistics.e_step_result import EStepResult
from daskem.kernels.arrays import Array, has_missing
from daskem.model.e_step import e_step, plain_e_step
from daskem.model.mixture import Model

# A sample takes one row in 500, so that work on it is cheap beside a pass, but within these limits.
_SAMPLED_ONE_IN = 500
_CHECKED_ONE_IN = 50  # so few rows cost less to prepare than one pass over all of them
_USUAL_ROWS = 20_000
_AMPLE_ROWS = 80_000
_ROWS_PER_COMPONENT = 50  # enough to place a centre
_MIN_ROWS_PER_COMPONENT = 4  # however wide the rows are
_USUAL_CELLS = 1 << 22  # 32 MB of float64, which only a large model may exceed
_MAX_CELLS = 1 << 24
_SMALLEST_SIZE = 1250  # sizes double from here, so that a search's candidates share their draws
# A checkpoint is written after every pass, so it holds about 4 MB of rows, or at least 2,000.
_STORED_CELLS = 1 << 19
_MIN_STORED_ROWS = 2000


def sample_size(n_components: int, n_columns: int, n_parameters: int, n_rows: int) -> int:
    """Return how many rows to draw: more for larger models and data, or all if that is few more."""
    usual = min(max(n_rows // _SAMPLED_ONE_IN, _USUAL_ROWS), _AMPLE_ROWS)
    usual = min(usual, _USUAL_CELLS // n_columns)
    needed = max(usual, _ROWS_PER_COMPONENT * n_components, n_parameters)
    size = _SMALLEST_SIZE * 2 ** ((needed - 1) // _SMALLEST_SIZE).bit_length()
    if n_rows <= 2 * size:
        size *= 2
    return max(min(size, _MAX_CELLS // n_columns), _MIN_ROWS_PER_COMPONENT * n_components)


def checking_size(n_components: int, n_columns: int, n_rows: int) -> int:
    """Return how many rows will do if the start owes nothing to them, as in Lloyd's from centres.

    They then serve only for checks, for the scale of the tolerance and for the look-ahead.
    """
    least = max(storable_rows(n_columns), _MIN_ROWS_PER_COMPONENT * n_components)
    return max(least, n_rows // _CHECKED_ONE_IN)


def storable_rows(n_columns: int) -> int:
    """Return how many rows of `n_columns` columns a checkpoint can afford to hold."""
    return min(max(_STORED_CELLS // n_columns, _MIN_STORED_ROWS), _USUAL_ROWS)


def can_store_copies(n_rows: int, n_columns: int, n_copies: int) -> bool:
    """Return whether any sample of a table holds all its rows, and a checkpoint so many samples."""
    return n_rows <= _MIN_STORED_ROWS and n_rows * n_columns * n_copies <= _STORED_CELLS


@dataclass(frozen=True)
class WeightedSample:
    """Sampled rows, with the weights under which they stand for all rows of the data."""

    #: On the host, with all their roles. The values are float64, and may be sparse or missing.
    rows: Rows
    #: (n,): each row's own weight, divided by its chance of being drawn.
    weights: Array
    #: The family's survey of all rows.
    survey: Any = None
    #: A value of each column, (d,), for a column of which the sample has none.
    examples: Array | Any = np.nan

    @property
    def own_weights(self) -> Array:
        """Each row's weight in the data, (n,)."""
        return self.rows.roles["sample_weight"]

    @property
    def labels(self) -> Array:
        """Each row's known component, or −1 where it is unknown, (n,)."""
        return self.rows.roles["labels"]

    @property
    def has_all_rows(self) -> bool:
        """Whether the sample holds all the rows that count."""
        return bool((self.weights == self.own_weights).all())

    @property
    def variances(self) -> Array:
        """What each row adds to the sampling variance of a weighted count, (n,)."""
        return self.weights * (self.weights - self.own_weights)

    def e_step(self, model: Model, weights: Array | None = None) -> EStepResult:
        """Run the E-step on this thread, under the sample's weights unless others are given."""
        rows = self.rows.with_roles(sample_weight=self.weights if weights is None else weights)
        if has_missing(rows.values) or (self.labels >= 0).any():
            return plain_e_step(model, rows)
        return e_step(model, rows)

    def clustered(self, labels: Array) -> ClusteredSample:
        """Return the sample split into these clusters, with its missing values filled in."""
        values = fill_missing(self.rows.values, labels, self.examples)
        return ClusteredSample(
            rows=values,
            weights=self.weights / self.weights.mean(),
            labels=labels,
            texts=self.rows.texts,
            roles=self.rows.roles,
        )

    def subsample(self, kept: Array, chances: Array | float) -> Self:
        """Return the `kept` rows, each with its weight divided by its chance of being kept."""
        return replace(self, rows=self.rows[kept], weights=self.weights[kept] / chances)

    def excerpt(self, n_rows: int | None = None) -> Self:
        """Return a subsample of about the given size, by default as large as a checkpoint holds."""
        n = len(self.rows)
        if n_rows is None:
            step = min(math.ceil(self.rows.values.size / _STORED_CELLS), n // _MIN_STORED_ROWS)
        else:
            step = n // n_rows
        if step <= 1:
            return self.without_survey()
        # Any row of each run, since every step-th would follow a period in the rows' order.
        starts = np.arange(0, n, step)
        positions = starts + np.random.default_rng(0).integers(step, size=len(starts))
        return self.subsample(positions[positions < n], 1 / step).without_survey()

    def with_values(self, values: Array) -> Self:
        """Return the same sample with other values in its rows."""
        return replace(self, rows=self.rows.with_values(values))

    def without_survey(self) -> Self:
        """Drop the survey and the texts, which only seeding needs, and which can be large."""
        return replace(self, rows=replace(self.rows, texts={}), survey=None)

    def divide_weights(self, divisor: float) -> Self:
        """Return the same sample of data whose weights are all divided by this number."""
        rows = self.rows.with_roles(sample_weight=self.own_weights / divisor)
        return replace(self, rows=rows, weights=self.weights / divisor)
