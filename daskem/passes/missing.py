"""Which rows count: those of positive weight that the rule for missing values does not exclude."""

import numpy as np

from daskem.core.rows import Rows
from daskem.kernels.arrays import Array, has_missing, namespace, to_device_of
from daskem.kernels.threads import cached

#: For each value of the setting `missing`, whether all of a row's values or any one of them must be
#: NaN for the row to be excluded.
MISSING = {"marginalize": np.all, "omit": np.any, "raise": np.any}

NO_ROWS = (
    "X has no usable row: sample_weight is zero for all rows, or their values are missing or "
    "invalid. At least one row needs a positive weight and valid values. With missing='omit', that "
    "row must also be complete."
)


def omitted_mask(rows: Rows) -> Array | None:
    """Return a mask, (n,), of the rows left out for invalid values, or None if none was invalid."""
    return None if rows.invalid is None else to_device_of(rows.values, rows.invalid.omitted)


def excluded_mask(rows: Rows, missing: str) -> Array | None:
    """Return a mask, (n,), of the rows that missing values exclude, or None if none is missing.

    A row that lacks a predictor, or a column of any such role, has no density and is excluded too.
    `RowValidator` refuses such a row unless the rule is "omit". A row that is left out for an
    invalid value is always excluded.
    """
    excluded = omitted_mask(rows)
    if has_missing(rows.values):  # then any row that was left out is all NaN
        excluded = MISSING[missing](np.isnan(rows.values), axis=1)
    for array in rows.column_arrays.values():
        if has_missing(array):
            lacks_column = np.isnan(array).any(axis=1)
            excluded = lacks_column if excluded is None else excluded | lacks_column
    return excluded


def counted_mask(rows: Rows, excluded: Array | None) -> Array:
    """Return a mask, (n,), of the rows of positive weight that are not `excluded`."""
    counted = namespace(rows.values).ones(len(rows), bool) if excluded is None else ~excluded
    return counted if rows.weights is None else counted & (rows.weights > 0)


def is_counted(rows: Rows, missing: str) -> Array:
    """Return a mask, (n,), of the rows of positive weight that this `missing` rule keeps."""
    return counted_mask(rows, cached(excluded_mask, rows, missing))
