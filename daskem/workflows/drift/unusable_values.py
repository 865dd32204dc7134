"""The drift of each column's shares of missing values, unseen levels and invalid values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from daskem.errors import format_list
from daskem.kernels.arrays import Array
from daskem.model.fitted import FittedModel
from daskem.passes.unusable_values import UnusableTotals
from daskem.workflows.drift.columns import ColumnFindings
from daskem.workflows.tables.matching import input_levels

_SIGNIFICANCE = 0.0005  # of a rise in any column, for missing and for invalid values


@dataclass(frozen=True)
class _ColumnShares:
    """Each column's share of missing or of invalid values, (d,), now and in training."""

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


def compare_unusable(
    fitted: FittedModel,
    unusable: UnusableTotals,
    *,
    positions: Sequence[int],
    limit: float,
    n_new: float,
) -> ColumnFindings:
    """Compare the shares of missing and invalid values with the training's. Only a rise is drift.

    The columns have these `positions` in the input, and the rows count as `n_new` observations.
    """
    names = fitted.inputs.names_of(positions)
    quantiles = fitted.baseline.quantiles  # whose size, like the shares, forgets old batches
    n_training = min(fitted.n_observations, quantiles.size if quantiles else np.inf)
    new, usual = unusable.shares(positions), fitted.unusable_shares
    unseen = unusable.unseen / unusable.weight
    # A share's standard deviation is at most 0.5.
    by_chance = -ndtri(_SIGNIFICANCE / len(names)) * 0.5 * (1 / n_new + 1 / n_training) ** 0.5
    # New rows bring unseen levels about as often as the training saw a level only once.
    levels = input_levels(fitted)
    n_levels = np.array([len(levels.get(position, ())) for position in positions])
    unseen_by_chance = np.minimum(n_levels / fitted.n_observations, unseen)
    kinds = [
        _ColumnShares(
            "missing values or unseen levels",
            new.missing,
            usual.missing,
            by_chance + unseen_by_chance,
        ),
        _ColumnShares("invalid values", new.invalid, usual.invalid, by_chance),
    ]
    drifted, reasons = [], []
    for kind in kinds:
        if risen := kind.risen_columns(limit):
            drifted += risen
            reasons.append(kind.reason(risen, names))
    if new.invalid_rows - usual.invalid_rows > max(limit, by_chance):
        reasons.append(
            f"{new.invalid_rows:.0%} of the rows are invalid as a whole, against "
            f"{usual.invalid_rows:.0%} in training."
        )
    table = {
        "missing": new.missing,
        "missing_change": new.missing - usual.missing,
        "unseen": unseen,
        "invalid": new.invalid,
        "invalid_change": new.invalid - usual.invalid,
    }
    return ColumnFindings(pd.DataFrame(table), drifted, reasons)
