"""The pass that opens a fit: it checks every value, and counts."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from daskem.core.rows import Rows
from daskem.core.schema import MAX_LEVELS
from daskem.core.statistics import Several
from daskem.errors import DataError
from daskem.kernels.arrays import Array, has_missing, is_sparse, to_host
from daskem.passes.sample_weights import WeightTotals
from daskem.passes.validation import RowValidator, excluded_rows

NO_ROWS = (
    "No row counts: sample_weight is zero for all rows, or their values are missing. Give at least "
    "one row a positive weight and, with missing='omit', all of its values."
)


@dataclass(frozen=True)
class RowCounts:
    """Counts over the rows of positive weight. An array is a scalar until a leaf needs more."""

    n_counted: int
    n_omitted: int  # for their gaps
    n_incomplete: int  # of those that count
    n_missing: Array  # in each column
    examples: Array  # a value of each column, or NaN
    words: Mapping[float, str]
    weights: WeightTotals  # of the rows that count

    def __add__(self, other: Self) -> "RowCounts":
        # Past this, some column has too many levels, and its family will say so.
        full = len(self.words) > (MAX_LEVELS + 1) * np.size(self.examples)
        return RowCounts(
            self.n_counted + other.n_counted,
            self.n_omitted + other.n_omitted,
            self.n_incomplete + other.n_incomplete,
            self.n_missing + other.n_missing,
            np.fmax(self.examples, other.examples),
            self.words if full else {**self.words, **other.words},
            self.weights + other.weights,
        )


@dataclass(frozen=True, eq=False)
class Survey:
    """Return a `RowCounts` and the family's survey."""

    label: ClassVar[str] = "survey"
    inspect: RowValidator

    def __call__(self, chunk: Rows) -> Several:
        self.inspect(chunk)
        chunk = chunk.moved(to_host) if has_missing(chunk.rows) else chunk
        void = self.inspect.void(chunk.rows)
        weighted = chunk.select(chunk.weights is None or chunk.weights > 0)
        counted = weighted if void is None else chunk.select(chunk.counts(void))
        rows = counted.rows
        facts = self.inspect.family.survey(rows, counted.weights) if len(rows) else None
        census = _census(weighted, counted, void is not None)
        family: Any = self.inspect.family
        if (known := family._blanked(rows)) is not rows:
            unseen = (np.isnan(known) & ~np.isnan(rows)).sum(axis=0)
            census = replace(census, n_missing=census.n_missing + unseen)
        return Several((census, facts))


@dataclass(frozen=True)
class SumWeights:
    """Return the `WeightTotals` of the rows that count."""

    label: ClassVar[str] = "weigh"
    missing: str

    def __call__(self, chunk: Rows) -> WeightTotals:
        counted = chunk.select(chunk.counts(excluded_rows(chunk.rows, self.missing)))
        return WeightTotals.of(len(counted.rows), counted.weights, counted.largest_count)


def _census(weighted: Rows, counted: Rows, gaps: bool) -> RowCounts:
    rows, n_incomplete, n_missing, examples, words = counted.rows, 0, 0, np.nan, {}
    if gaps:
        n_incomplete = int(np.isnan(rows).any(axis=1).sum())
        n_missing = np.isnan(weighted.rows).sum(axis=0)
    if len(rows) and not is_sparse(rows):
        examples = np.fmax.reduce(to_host(rows if gaps else rows[:1]), axis=0).astype(np.float64)
    if counted.words:
        keys = np.unique(to_host(rows)).tolist()
        words = {key: counted.words[key] for key in keys if key in counted.words}
    n_omitted = len(weighted.rows) - len(rows)
    weights = WeightTotals.of(len(rows), counted.weights, counted.largest_count)
    return RowCounts(len(rows), n_omitted, n_incomplete, n_missing, examples, words, weights)


def check_row_counts(census: RowCounts, n_rows: int, inspect: RowValidator) -> None:
    """Raise unless such rows can be fitted."""
    if census.n_counted == 0:
        raise DataError(NO_ROWS)
    if census.n_counted < (k := inspect.n_components):
        kind = "rows of positive weight" if census.n_counted < n_rows else "rows"
        raise DataError(
            f"X has fewer {'usable rows' if census.n_omitted else kind} "
            f"(n_samples={census.n_counted}) than the {k} components asked for. "
            "Use fewer components or more rows."
        )
    if census.n_incomplete and (blank := np.isnan(census.examples)).any():
        raise DataError(
            f"Column {inspect.columns[blank.argmax()]} has only missing values. Drop it."
        )
