"""The reductions that open a fit: they check every value, and count the rows and their weights."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from daskem.core.columns.levels import MAX_LEVELS
from daskem.core.invalid_values import InvalidCounts
from daskem.core.rows import Rows
from daskem.core.tree import add_optional
from daskem.errors import DataError, format_count
from daskem.families import capabilities
from daskem.kernels.arrays import Array, is_sparse, to_host
from daskem.kernels.threads import cached
from daskem.passes.missing import NO_ROWS, counted_mask, excluded_mask, is_counted
from daskem.passes.sample_weights import WeightTotals
from daskem.passes.screening import CountInvalid
from daskem.passes.unusable_values import CountUnusable, UnusableTotals
from daskem.passes.validation import RowValidator


@dataclass(frozen=True)
class RowCounts:
    """Counts over the rows of positive weight. An array is a scalar until a leaf needs more."""

    n_counted: int
    n_omitted: int  # for their missing or invalid values
    n_incomplete: int  # of those that count
    n_missing: Array | int  # (d,), in each column
    examples: Array | float  # (d,), a value of each column, or NaN
    texts: Mapping[float, str]  # that the hashes among the values stand for
    weights: WeightTotals  # of the rows that count
    invalid: InvalidCounts = field(default_factory=InvalidCounts)
    unusable: UnusableTotals | None = None  # which a checkpoint of format 1 or 2 lacks

    def __add__(self, other: Self) -> "RowCounts":
        # Past this, some column has too many levels, and its family will say so.
        has_too_many_texts = len(self.texts) > (MAX_LEVELS + 1) * np.size(self.examples)
        return RowCounts(
            n_counted=self.n_counted + other.n_counted,
            n_omitted=self.n_omitted + other.n_omitted,
            n_incomplete=self.n_incomplete + other.n_incomplete,
            n_missing=self.n_missing + other.n_missing,
            examples=np.fmax(self.examples, other.examples),
            texts=self.texts if has_too_many_texts else {**self.texts, **other.texts},
            weights=self.weights + other.weights,
            invalid=self.invalid + other.invalid,
            unusable=add_optional(self.unusable, other.unusable),
        )


@dataclass(frozen=True)
class SurveyResult:
    """The counts of some rows, and what the family wants to know of them before EM starts."""

    row_counts: RowCounts
    family_survey: Any  # None if the family takes no survey, or no row counts

    def __add__(self, other: Self) -> Self:
        family_survey = add_optional(self.family_survey, other.family_survey)
        return type(self)(self.row_counts + other.row_counts, family_survey)


@dataclass(frozen=True, eq=False)
class Survey:
    """The reduction that checks every value, and gives a `SurveyResult`."""

    label: ClassVar[str] = "survey"
    validator: RowValidator

    def __call__(self, rows: Rows) -> SurveyResult:
        """Check these rows, and return their counts and the family's survey of them."""
        self.validator(rows)
        excluded = cached(excluded_mask, rows, self.validator.missing)
        if excluded is not None:
            rows, excluded = rows.map(to_host), to_host(excluded)
        weighted = rows if rows.weights is None else rows.select(rows.weights > 0)
        counted = weighted if excluded is None else rows.select(counted_mask(rows, excluded))
        family: Any = self.validator.family
        family_survey = None
        if len(counted):
            family_input = counted.view(family.row_roles)
            family_survey = capabilities.survey(family, family_input, counted.weights)
        has_nans = excluded is not None and not is_sparse(rows.values)
        row_counts = _count_rows(family, weighted, counted, has_nans=has_nans)
        invalid = CountInvalid(self.validator.missing)(rows)
        row_counts = replace(row_counts, invalid=invalid, unusable=CountUnusable(family)(rows))
        return SurveyResult(row_counts, family_survey)


@dataclass(frozen=True)
class SumWeights:
    """The reduction that gives the `WeightTotals` of the rows that count."""

    label: ClassVar[str] = "weigh"
    missing: str

    def __call__(self, rows: Rows) -> WeightTotals:
        """Return the `WeightTotals` of those of these rows that count."""
        counted = rows.select(is_counted(rows, self.missing))
        return WeightTotals.of(len(counted), counted.weights, counted.max_frequency)


def _count_rows(family: Any, weighted: Rows, counted: Rows, has_nans: bool) -> RowCounts:
    """Return the counts of a leaf, from its rows of positive weight and those that count."""
    values = counted.values
    n_incomplete = int(np.isnan(values).any(axis=1).sum()) if has_nans else 0
    n_missing = np.isnan(weighted.values).sum(axis=0) if has_nans else 0
    if has_nans and weighted.invalid is not None:
        # The rows that were left out for an invalid value were only filled with NaN.
        n_missing = n_missing - weighted.invalid.omitted.sum()
    known_values = capabilities.mask_unseen(family, values)
    if known_values is not values:  # a level that the family does not know counts as missing
        n_missing = n_missing + (np.isnan(known_values) & ~np.isnan(values)).sum(axis=0)
    examples = np.nan
    if len(values) and not is_sparse(values):
        searched = to_host(values if has_nans else values[:1])
        examples = np.fmax.reduce(searched, axis=0).astype(np.float64)
    keys = np.unique(to_host(values)).tolist() if counted.texts else []
    return RowCounts(
        n_counted=len(counted),
        n_omitted=len(weighted) - len(counted),
        n_incomplete=n_incomplete,
        n_missing=n_missing,
        examples=examples,
        texts={key: counted.texts[key] for key in keys if key in counted.texts},
        weights=WeightTotals.of(len(counted), counted.weights, counted.max_frequency),
    )


def check_row_counts(row_counts: RowCounts, n_rows: int, validator: RowValidator) -> None:
    """Raise `DataError` if too few of the `n_rows` count for a fit, or a column has no value."""
    if row_counts.n_counted == 0:
        raise DataError(NO_ROWS)
    if row_counts.n_counted < validator.n_components:
        if row_counts.n_omitted:
            kind = "usable rows"
        else:
            kind = "rows of positive weight" if row_counts.n_counted < n_rows else "rows"
        raise DataError(
            f"X has fewer {kind} (n_samples={row_counts.n_counted}) than the "
            f"{format_count(validator.n_components, 'component')} asked for. Use fewer components "
            "or more rows."
        )
    is_empty = np.isnan(row_counts.examples)
    if row_counts.n_incomplete and is_empty.any():
        column = validator.columns[int(is_empty.argmax())]
        kind = "missing or invalid" if row_counts.invalid.n_rows else "missing"
        raise DataError(f"Column {column} has only {kind} values. Drop it.")
