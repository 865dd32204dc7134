"""How new rows differ from those that a model was trained on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from daskem.core import arguments
from daskem.kernels.arrays import Array
from daskem.model.fitted import FittedModel
from daskem.passes.scoring import ScoreTotals

# Chance passes each of these once in 1,000 times, in units of √(1/n + 1/m).
_KOLMOGOROV_LIMIT = 1.95
_SHARES_EXCESS_LIMIT = 1.6  # beyond the mean of the shares' shift
_ONE_SHARE_LIMIT = 1.65  # 3.29 standard errors of a share, each at most 0.5


@dataclass(frozen=True)
class Drift:
    """What `drift` found. A shift is 0 for rows like those of the training, and at most 1.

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
    reasons: list[str]

    @property
    def drifted(self) -> bool:
        """Whether any shift is both above its limit and statistically significant."""
        return bool(self.reasons)


@dataclass(frozen=True)
class DriftTest:
    """The limits for each shift, and the number of observations that the new rows count as."""

    max_score_shift: float
    max_share_shift: float
    effective_size: float | None

    def __post_init__(self) -> None:
        arguments.share("max_score_shift", self.max_score_shift)
        arguments.share("max_share_shift", self.max_share_shift)
        arguments.effective_size(self.effective_size)

    def compare(self, fitted: FittedModel, new: ScoreTotals, columns: Sequence[str]) -> Drift:
        """Compare new rows' totals with a model's training. Reasons call the columns `columns`."""
        calibration = new.calibration
        sketch = calibration.sketch
        quantiles = fitted.baseline.quantiles
        n_new = self.effective_size or (sketch.size if sketch else new.weights.n_observations)
        error = (1 / n_new + 1 / _n_training_observations(fitted)) ** 0.5
        reasons = []

        score_shift = np.nan
        if quantiles and sketch:
            score_shift = quantiles.distance(sketch.quantiles())
            by_chance = _KOLMOGOROV_LIMIT * (1 / n_new + 1 / quantiles.size) ** 0.5
            if score_shift > max(self.max_score_shift, by_chance):
                reasons.append(_shift_reason("log-densities", score_shift, self.max_score_shift))

        shares = new.counts / (new.counts.sum() or 1)
        usual = _training_shares(fitted)
        share_shift = float(np.abs(shares - usual).sum() / 2)
        # Half the mean absolute value of a normal is 0.4 of its standard deviation.
        mean_shift = 0.4 * np.sqrt(np.abs(usual * (1 - usual))).sum()
        if share_shift > max(self.max_share_shift, (mean_shift + _SHARES_EXCESS_LIMIT) * error):
            reasons.append(_shift_reason("components' shares", share_shift, self.max_share_shift))

        rises = calibration.missing_shares - fitted.missing_shares
        column = int(rises.argmax())
        if rises[column] > max(self.max_share_shift, _ONE_SHARE_LIMIT * error):
            reasons.append(
                f"Column {columns[column]} has missing values or unseen levels in "
                f"{calibration.missing_shares[column]:.0%} of the rows, against "
                f"{fitted.missing_shares[column]:.0%} in training."
            )

        training_score = fitted.baseline.mean_score
        return Drift(
            score=new.mean_score,
            training_score=np.nan if training_score is None else training_score,
            score_shift=score_shift,
            shares=shares,
            training_shares=usual,
            share_shift=share_shift,
            missing_shift=max(float(rises[column]), 0.0),
            reasons=reasons,
        )


def _training_shares(fitted: FittedModel) -> Array:
    """Return each component's share of the training rows, (K,), or failing that its weight."""
    model = fitted.model
    counts = fitted.online.stats.count if fitted.online else model.rule.proportions(model.weights)
    return counts / counts.sum()


def _n_training_observations(fitted: FittedModel) -> float:
    """Return how many observations the training's shares rest on. Given parameters are exact."""
    if fitted.record is None:
        return np.inf
    quantiles = fitted.baseline.quantiles
    if quantiles and fitted.has_scaled_weights:
        return min(fitted.record.effective_size, quantiles.size)  # uneven weights tell less
    return fitted.record.effective_size


def _shift_reason(what: str, shift: float, limit: float) -> str:
    """Return the sentence that reports a shift above its limit."""
    return f"The {what} have shifted by {shift:.3f}, and the limit is {limit:g}."
