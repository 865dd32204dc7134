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
    texts: Mapping[float, str]
    weights: WeightTotals  # of the rows that count

    def __add__(self, other: Self) -> "RowCounts":
        # Past this, some column has too many levels, and its family will say so.
        full = len(self.texts) > (MAX_LEVELS + 1) * np.size(self.examples)
        return RowCounts(
            self.n_counted + other.n_counted,
            self.n_omitted + other.n_omitted,
            self.n_incomplete + other.n_incomplete,
            self.n_missing + other.n_missing,
            np.fmax(self.examples, other.examples),
            self.texts if full else {**self.texts, **other.texts},
            self.weights + other.weights,
        )


@dataclass(frozen=True, eq=False)
class Survey:
    """Return a `RowCounts` and the family's survey."""

    label: ClassVar[str] = "survey"
    validator: RowValidator

    def __call__(self, chunk: Rows) -> Several:
        self.validator(chunk)
        chunk = chunk.moved(to_host) if has_missing(chunk.rows) else chunk
        excluded = self.validator.excluded(chunk.rows)
        weighted = chunk.select(chunk.weights is None or chunk.weights > 0)
        counted = weighted if excluded is None else chunk.select(chunk.counts(excluded))
        rows = counted.rows
        facts = self.validator.family.survey(rows, counted.weights) if len(rows) else None
        row_counts = _row_counts(weighted, counted, excluded is not None)
        family: Any = self.validator.family
        if (known := family._blanked(rows)) is not rows:
            unseen = (np.isnan(known) & ~np.isnan(rows)).sum(axis=0)
            row_counts = replace(row_counts, n_missing=row_counts.n_missing + unseen)
        return Several((row_counts, facts))


@dataclass(frozen=True)
class SumWeights:
    """Return the `WeightTotals` of the rows that count."""

    label: ClassVar[str] = "weigh"
    missing: str

    def __call__(self, chunk: Rows) -> WeightTotals:
        counted = chunk.select(chunk.counts(excluded_rows(chunk.rows, self.missing)))
        return WeightTotals.of(len(counted.rows), counted.weights, counted.largest_count)


def _row_counts(weighted: Rows, counted: Rows, gaps: bool) -> RowCounts:
    rows, n_incomplete, n_missing, examples, texts = counted.rows, 0, 0, np.nan, {}
    if gaps:
        n_incomplete = int(np.isnan(rows).any(axis=1).sum())
        n_missing = np.isnan(weighted.rows).sum(axis=0)
    if len(rows) and not is_sparse(rows):
        examples = np.fmax.reduce(to_host(rows if gaps else rows[:1]), axis=0).astype(np.float64)
    if counted.texts:
        keys = np.unique(to_host(rows)).tolist()
        texts = {key: counted.texts[key] for key in keys if key in counted.texts}
    n_omitted = len(weighted.rows) - len(rows)
    weights = WeightTotals.of(len(rows), counted.weights, counted.largest_count)
    return RowCounts(len(rows), n_omitted, n_incomplete, n_missing, examples, texts, weights)


def check_row_counts(row_counts: RowCounts, n_rows: int, validator: RowValidator) -> None:
    """Raise unless such rows can be fitted."""
    if row_counts.n_counted == 0:
        raise DataError(NO_ROWS)
    if row_counts.n_counted < (k := validator.n_components):
        kind = "rows of positive weight" if row_counts.n_counted < n_rows else "rows"
        raise DataError(
            f"X has fewer {'usable rows' if row_counts.n_omitted else kind} "
            f"(n_samples={row_counts.n_counted}) than the {k} components asked for. "
            "Use fewer components or more rows."
        )
    if row_counts.n_incomplete and (blank := np.isnan(row_counts.examples)).any():
        raise DataError(
            f"Column {validator.columns[blank.argmax()]} has only missing values. Drop it."
        )
