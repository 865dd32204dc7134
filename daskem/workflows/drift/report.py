"""The test for drift, and its result."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from daskem.core import arguments
from daskem.inputs.input_table import InputTable
from daskem.kernels.arrays import Array
from daskem.kernels.blas import single_threaded_blas
from daskem.model.columns.sample import ColumnSample
from daskem.model.fitted import FittedModel
from daskem.model.size import ModelSize
from daskem.passes.scoring import ScoreTotals
from daskem.workflows.drift.columns import compare_values
from daskem.workflows.drift.measure import Measurements
from daskem.workflows.drift.unusable_values import compare_unusable

# Chance passes each of these once in 1,000 times, in units of √(1/n + 1/m).
_KOLMOGOROV_LIMIT = 1.95
_SHARES_EXCESS_LIMIT = 1.6  # beyond the mean of the shares' shift
# Cross-fitting takes few M-steps, which leave some of a model's fit to its own rows. In simulations
# with a few rows for each component, that was up to this share of what it took away.
_REMAINING_OPTIMISM = 0.5
# Up to this many times the rows that determine its spread, a component is too narrow for new rows.
_OVERFITTED_SIZE_FACTOR = 2


@dataclass(frozen=True)
class Drift:
    """What `drift` found. Each shift is 0 for rows like those of the training.

    Attributes
    ----------
    score, training_score : float
        The mean log-density. It is −∞ if a row is impossible under the model.
    score_shift : float
        The largest difference in the share of the rows that lie below an anomaly score. Unlike
        the mean, it has no unit, and a few outliers cannot move it.
    shares, training_shares : array, (K,)
    share_shift : float
        The share of the rows that would have to change their component.
    missing_shift : float
        The largest rise in a column's share of missing values and unseen levels.
    columns : DataFrame
        A row for each of the input's columns, by its name. It holds the `shift` in within-cluster
        standard deviations, the ratio `spread`, the shares of `missing`, `unseen` and `invalid`
        values, whether the column has `drifted`, and more.
    drifted_columns : list
        The names of the columns that have drifted, with the largest shift first.
    reasons : list of str
        One for each shift that is both above its limit and statistically significant.
    drifted : bool
    """

    score: float
    training_score: float
    score_shift: float
    shares: Array
    training_shares: Array
    share_shift: float
    missing_shift: float
    columns: pd.DataFrame = field(repr=False)
    drifted_columns: list[Any]
    reasons: list[str]

    @property
    def drifted(self) -> bool:
        """Whether any shift is both above its limit and statistically significant."""
        return bool(self.reasons)

    def to_report(self) -> dict[str, Any]:
        """Return all but the rows' own score in plain values, as `--json` prints them."""
        return {
            "training_score": self.training_score,
            "score_shift": self.score_shift,
            "share_shift": self.share_shift,
            "missing_shift": self.missing_shift,
            "drifted": self.drifted,
            "drifted_columns": self.drifted_columns,
            "reasons": self.reasons,
            "shares": self.shares.tolist(),
            "training_shares": self.training_shares.tolist(),
            "column_drift": self.columns.reset_index().to_dict("records"),
        }


@dataclass(frozen=True, kw_only=True)
class DriftTest:
    """The limits for each shift, and the number of observations that the new rows count as."""

    max_score_shift: float = 0.1
    max_share_shift: float = 0.1
    max_column_shift: float = 0.5  # in standard deviations: what statisticians call a medium effect
    effective_size: float | None = None

    def __post_init__(self) -> None:
        arguments.share("max_score_shift", self.max_score_shift)
        arguments.share("max_share_shift", self.max_share_shift)
        if self.max_column_shift != np.inf:  # which turns the alarm off
            arguments.number("max_column_shift", self.max_column_shift, positive=True)
        arguments.effective_size(self.effective_size)

    def compare(self, fitted: FittedModel, new: Measurements, table: InputTable) -> Drift:
        """Compare what was measured of a table with the training."""
        totals = new.scores
        sketch = totals.calibration.sketch
        n_new = self.effective_size or (sketch.size if sketch else totals.weights.n_observations)
        names = fitted.inputs.names_of(table.used_columns)
        unusable = compare_unusable(
            fitted,
            new.unusable,
            positions=table.used_columns,
            limit=self.max_share_shift,
            n_new=n_new,
        )
        with single_threaded_blas(), new.sample_backend(fitted):
            sample = new.column_sample(fitted, self.effective_size)
            values = compare_values(
                fitted,
                sample,
                names=names,
                limit=self.max_column_shift,
                less_complete=unusable.drifted,
            )
            shares, n_behind_shares = _new_shares(totals, sample, n_new)
        score_shift, score_reasons = self._compare_scores(fitted, totals, n_new)
        share_shift, share_reasons = self._compare_shares(fitted, shares, n_behind_shares)
        drifted = list(dict.fromkeys([*values.drifted, *unusable.drifted]))
        columns = values.table.join(unusable.table).assign(
            drifted=unusable.table.index.isin(drifted)
        )

        training_score = fitted.baseline.mean_score
        return Drift(
            score=totals.mean_score,
            training_score=np.nan if training_score is None else training_score,
            score_shift=score_shift,
            shares=shares,
            training_shares=_training_shares(fitted),
            share_shift=share_shift,
            missing_shift=max(float(columns["missing_change"].max()), 0.0),
            columns=columns.set_axis(pd.Index(names, name="column")),
            drifted_columns=[names[column] for column in drifted],
            reasons=[*values.reasons, *unusable.reasons, *score_reasons, *share_reasons],
        )

    def _compare_scores(
        self, fitted: FittedModel, new: ScoreTotals, n_new: float
    ) -> tuple[float, list[str]]:
        """Return the shift of the anomaly scores, or NaN if it is not known, and any reason."""
        quantiles, sketch = fitted.baseline.quantiles, new.sketch
        if not (quantiles and sketch):
            return np.nan, []
        shift = quantiles.distance(sketch.quantiles())
        by_chance = _KOLMOGOROV_LIMIT * (1 / n_new + 1 / quantiles.size) ** 0.5
        by_chance += _REMAINING_OPTIMISM * quantiles.optimism
        # Cross-fitting cannot undo a nearly singular fit, which survives in the filled-in values.
        pairs = _observed_shares(fitted) ** 2
        by_chance += (1 - pairs) @ _overfitted_shares(fitted, usable=pairs)
        return shift, _reasons("log-densities", shift, self.max_score_shift, by_chance=by_chance)

    def _compare_shares(
        self, fitted: FittedModel, shares: Array, n_new: float
    ) -> tuple[float, list[str]]:
        """Return the shift of the components' shares, and any reason."""
        usual = _training_shares(fitted)
        shift = float(np.abs(shares - usual).sum() / 2)
        # Half the mean absolute value of a normal is 0.4 of its standard deviation.
        mean_shift = 0.4 * np.sqrt(np.abs(usual * (1 - usual))).sum()
        by_chance = (mean_shift + _SHARES_EXCESS_LIMIT) * (
            1 / n_new + 1 / fitted.n_observations
        ) ** 0.5
        by_chance += _overfitted_shares(fitted, usable=1.0).sum()
        return shift, _reasons(
            "components' shares", shift, self.max_share_shift, by_chance=by_chance
        )


def _observed_shares(fitted: FittedModel) -> Array:
    """Return the share of each component's training values that were observed, (K,)."""
    summary = fitted.baseline.columns
    return np.ones(fitted.n_components) if summary is None else summary.observed.mean(axis=1)


def _overfitted_shares(fitted: FittedModel, *, usable: Array | float) -> Array:
    """Return each component's share of the training rows, (K,), or 0 if it had enough rows.

    Only the share `usable` of a component's rows counts towards that.
    """
    shares = _training_shares(fitted)
    size = ModelSize.of(fitted.model.family, fitted.n_components, fitted.n_columns)
    needed_share = _OVERFITTED_SIZE_FACTOR * size.min_rows / fitted.n_observations
    return np.where(usable * shares < needed_share, shares, 0.0)


def _new_shares(totals: ScoreTotals, sample: ColumnSample, n_new: float) -> tuple[Array, float]:
    """Return each component's share of the new rows, (K,), and the observations behind those.

    If some are impossible, the others favour the components with the fewest rates of zero. Then the
    shares are those of the sample, whose model is hedged.
    """
    if totals.log_likelihood == -np.inf:
        return sample.weights @ sample.model.posterior(sample.values), 1 / sample.variances.sum()
    return totals.counts / totals.counts.sum(), n_new


def _training_shares(fitted: FittedModel) -> Array:
    """Return each component's share of the training rows, (K,), or failing that its weight."""
    model = fitted.model
    counts = fitted.online.stats.count if fitted.online else model.rule.proportions(model.weights)
    return counts / counts.sum()


def _reasons(what: str, shift: float, limit: float, *, by_chance: float) -> list[str]:
    """Return the sentence that reports a shift, if that passes its limit and what chance gives."""
    if shift <= max(limit, by_chance):
        return []
    return [f"The {what} have shifted by {shift:.3f}, and the limit is {limit:g}."]
