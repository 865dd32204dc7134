"""Checks of values, made leaf by leaf inside a pass that runs anyway, and the rule for gaps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskem.core.invalid_values import InvalidValues
from daskem.core.rows import Rows
from daskem.errors import DataError
from daskem.families.base import Family
from daskem.kernels.arrays import Array, has_missing, is_sparse, map_stored, to_host
from daskem.model.mixture import Model
from daskem.preprocessing import Step

_LARGEST = 1e150  # its square, summed over any number of rows, is still a float64

#: What a NaN in X means, with how many of them keep a row from counting.
MISSING = {"marginalize": np.all, "omit": np.any, "raise": np.any}


def excluded_rows(rows: Array, missing: str) -> Array | None:
    """Mark the rows that count nowhere. Return None if no row has a gap."""
    return MISSING[missing](np.isnan(rows), axis=1) if has_missing(rows) else None


@dataclass(frozen=True)
class RowValidator:
    family: Family[Any, Any] | Step
    columns: Sequence[str]
    missing: str
    n_components: int
    where: Callable[[int], str] = "row {}".format
    half: bool = False  # whether the input is float16, though a leaf of it may have been widened
    has_empty_rows: bool = False  # which are no data, and so pass even if `missing` is "raise"

    def excluded(self, rows: Array) -> Array | None:
        return excluded_rows(rows, self.missing)

    def __call__(self, chunk: Rows) -> None:
        rows, gaps, places = chunk.rows, None, None
        values = rows.data if is_sparse(rows) else rows
        floats = values.dtype.kind == "f" and values.size > 0
        if floats and not -_LARGEST <= float(values.min()) <= float(values.max()) <= _LARGEST:
            self._raise(self._not_finite(rows), chunk)
            gaps = np.isnan(rows := to_host(rows))
            places = np.flatnonzero(~MISSING[self.missing](gaps, axis=1))
            rows, gaps = rows[places], gaps[places]
        invalid_values = self.family.invalid_values(rows, gaps) if len(rows) else None
        if invalid_values and self.half:  # a support may allow for the type's rounding
            invalid_values = self.family.invalid_values(rows.astype(np.float16), gaps)
        self._raise(invalid_values, chunk, places)
        if chunk.weights is not None:
            _check_weights(chunk, self.where)
        if chunk.labels is not None:
            _check_labels(chunk, self.n_components, self.where)

    def possible(self, model: Model, scores: Array, chunk: Rows) -> None:
        """Raise for the first row that no component can explain, with the value to blame if any."""
        if not (impossible := ~np.isfinite(scores)).any():
            return
        chunk = chunk.leaf(row := int(impossible.argmax()), row + 1).moved(to_host)
        remedy = "Drop the row, or fit with a prior, or from a start and on data that allow it."
        place = self.where(chunk.first_row)
        demand = f"{place[0].upper()}{place[1:]} is impossible under every component"
        demand += " that it may belong to"
        cells = chunk.rows.toarray() if is_sparse(chunk.rows) else chunk.rows
        for j in range(min(cells.shape[1], 2000)):
            alone = np.where(np.arange(cells.shape[1]) == j, cells, np.nan)
            if model.family.invalid_values(alone, np.isnan(alone)):  # it cannot judge a value alone
                break
            if np.isneginf(model.joint(alone)).all():
                self._raise(
                    InvalidValues(alone == alone, f"{demand}. Its density must be > 0", remedy),
                    chunk,
                )
        raise DataError(f"{demand}: its density is 0. {remedy}")

    def _not_finite(self, rows: Array) -> InvalidValues | None:
        demand = f"X must be finite and within ±{_LARGEST:g}"
        if is_sparse(rows):
            marks = map_stored(lambda values: ~(abs(values.astype(np.float64)) <= _LARGEST), rows)
            remedy = "Drop such rows. Only dense data can have missing values."
            return InvalidValues(marks, demand, remedy)
        if (huge := abs(rows.astype(np.float64)) > _LARGEST).any():
            return InvalidValues(huge, demand, "Drop such rows, make the value NaN, or rescale it.")
        if self.missing != "raise":
            return None
        gaps = np.isnan(rows)
        if self.has_empty_rows:
            gaps &= ~gaps.all(axis=1, keepdims=True)
        remedy = "Fill it in, or use missing='marginalize' or 'omit'."
        return InvalidValues(gaps, "missing='raise' allows no NaN", remedy) if gaps.any() else None

    def _raise(
        self, invalid_values: InvalidValues | None, chunk: Rows, places: Array = None
    ) -> None:
        """`places` has the chunk's row for each row of the refusal, unless they are the same."""
        if invalid_values is None:
            return
        row, *column = (int(index[0]) for index in invalid_values.bad.nonzero())
        row, columns = row if places is None else places[row], invalid_values.columns
        cells, place = chunk.rows[row : row + 1], self.where(chunk.first_row + row)
        cells = cells.toarray()[0] if is_sparse(cells) else to_host(cells)[0]
        if column:
            j = column[0] if columns is None else columns[column[0]]
            word = chunk.texts.get(float(cells[j]))
            value = str(cells[j]).replace("nan", "NaN") if word is None else repr(word)
            found = f"column {self.columns[j]} holds {value} at {place}"
        else:
            shown = np.array2string(cells if columns is None else cells[columns], threshold=8)
            found = f"{place} holds {shown}"
        raise DataError(f"{invalid_values.demand}, but {found}. {invalid_values.remedy}")


def _check_weights(chunk: Rows, where: Callable[[int], str]) -> None:
    weights: Array = chunk.weights
    if (bad := ~((weights >= 0) & (weights < _LARGEST))).any():
        value = float(weights[row := int(bad.argmax())])
        kind = "NaN" if np.isnan(value) else "negative" if value < 0 else "infinite or too large"
        raise DataError(
            f"sample_weight is {kind} ({value}) at {where(chunk.first_row + row)}. Weights must be "
            "finite and at least 0; use 0 to leave a row out."
        )


def _check_labels(chunk: Rows, n_components: int, where: Callable[[int], str]) -> None:
    labels = to_host(chunk.labels)
    if (bad := ~np.isin(labels, np.arange(-1, n_components))).any():
        row = int(bad.argmax())
        raise DataError(
            f"labels holds {labels[row]:g} at {where(chunk.first_row + row)}. Give a component's "
            f"number from 0 to {n_components - 1}, or −1 or NaN where it is unknown."
        )
