"""The drift of the gaps in each column: missing values, unseen levels and invalid values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from daskem.errors import format_list
from daskem.kernels.arrays import Array
from daskem.model.fitted import FittedModel
from daskem.passes.columns import GapTotals
from daskem.workflows.drift.columns import ColumnFindings
from daskem.workflows.tables.matching import input_levels

_SIGNIFICANCE = 0.0005  # of a rise in any column, for each of the two kinds of gap


@dataclass(frozen=True)
class _Gaps:
    """Each column's share of one kind of gap, (d,), in the new rows and in training."""

    description: str
    shares: Array
    usual: Array
    by_chance: Array | float  # the most that chance raises a share by

    def risen_columns(self, limit: float) -> list[int]:
        """Return the columns whose share rose by more than the limit and chance, the most first."""
        rises = self.shares - self.usual
        risen = np.flatnonzero(rises > np.maximum(limit, self.by_chance))
        return risen[np.argsort(-rises[risen], kind="stable")].tolist()

    def reason(self, risen: Sequence[int], names: Sequence[Any]) -> str:
        """Return the text that gives the shares of the first of some columns, and the others."""
        first, *others = risen
        text = (
            f"Column {names[first]!r} has {self.description} in {self.shares[first]:.0%} of the "
            f"rows, against {self.usual[first]:.0%} in training."
        )
        if others:
            text += f" They have also risen in {format_list(names[column] for column in others)}."
        return text


def compare_gaps(
    fitted: FittedModel,
    gaps: GapTotals,
    *,
    positions: Sequence[int],
    omits_incomplete: bool,
    limit: float,
    n_new: float,
) -> ColumnFindings:
    """Compare each column's shares of gaps with the training's. Only a rise is drift.

    The columns have these `positions` in the input, and the rows count as `n_new` observations.
    """
    names = fitted.inputs.names_of(positions)
    quantiles = fitted.baseline.quantiles  # which rest on the same rows as the missing shares
    n_training = min(fitted.n_observations, quantiles.size if quantiles else np.inf)
    missing, invalid = (gaps.missing + gaps.unseen) / gaps.weight, gaps.invalid / gaps.weight
    usual_missing = _training_missing_shares(fitted, len(names), omits_incomplete)
    usual_invalid = _training_invalid_shares(fitted)[list(positions)]
    # A share's standard deviation is at most 0.5.
    by_chance = -ndtri(_SIGNIFICANCE / len(names)) * 0.5 * (1 / n_new + 1 / n_training) ** 0.5
    # New rows bring unseen levels about as often as the training saw a level only once.
    n_levels = np.zeros(len(names))
    for column, levels in input_levels(fitted).items():
        n_levels[column] = len(levels)
    unseen_by_chance = np.minimum(n_levels / fitted.n_observations, gaps.unseen / gaps.weight)
    kinds = [
        _Gaps(
            "missing values or unseen levels", missing, usual_missing, by_chance + unseen_by_chance
        ),
        _Gaps("invalid values", invalid, usual_invalid, by_chance),
    ]
    drifted, reasons = [], []
    for kind in kinds:
        if risen := kind.risen_columns(limit):
            drifted += risen
            reasons.append(kind.reason(risen, names))
    # The training counted a row that is invalid as a whole in every column.
    whole, usual_whole = gaps.invalid_rows / gaps.weight, usual_invalid.min()
    if whole - usual_whole > max(limit, by_chance):
        reasons.append(
            f"{whole:.0%} of the rows are invalid as a whole, against {usual_whole:.0%} in "
            "training."
        )
    table = {
        "missing": missing,
        "missing_change": missing - usual_missing,
        "unseen": gaps.unseen / gaps.weight,
        "invalid": invalid,
        "invalid_change": invalid - usual_invalid,
    }
    return ColumnFindings(pd.DataFrame(table), drifted, reasons)


def _training_missing_shares(fitted: FittedModel, n_columns: int, omits_incomplete: bool) -> Array:
    """Return the share of the training rows that lacked each of the columns that drift compares.

    The baseline knows only of the rows that counted, and of the columns that the family models. For
    omitted rows the training record gives an upper bound.
    """
    modelled = fitted.missing_shares
    # Steps that change the number of columns take only complete rows.
    n_known = len(modelled) if len(modelled) == n_columns or not fitted.inputs.steps else 0
    shares = np.zeros(n_columns)
    record = fitted.record
    if omits_incomplete and record is not None:
        shares[:] = record.n_omitted / record.n_rows
        shares[:n_known] = record.n_missing[:n_known] / record.n_rows
    shares[:n_known] = np.maximum(shares[:n_known], modelled[:n_known])
    return shares


def _training_invalid_shares(fitted: FittedModel) -> Array:
    """Return the share of the training rows that had an invalid value in each input column."""
    record = fitted.record
    if record is None:
        return np.zeros(fitted.inputs.n_columns)
    n_with_values = min(record.n_rows - record.n_omitted + record.n_invalid_rows, record.n_rows)
    return np.broadcast_to(record.n_invalid, fitted.inputs.n_columns) / n_with_values
