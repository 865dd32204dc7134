"""How new rows differ from those that a model was trained on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from daskem.core import arguments
from daskem.kernels.arrays import Array
from daskem.model.quantiles import Quantiles
from daskem.passes.scoring import ScoreTotals

# Chance passes each of these once in 1,000 times, in units of √(1/n + 1/m).
_KOLMOGOROV = 1.95
_SHARES_EXCESS = 1.6  # beyond the mean of the shares' shift
_ONE_SHARE = 1.65  # 3.29 standard errors of a share, each at most 0.5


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
        return bool(self.reasons)


@dataclass(frozen=True)
class Training:
    """What a model remembers of its training rows."""

    mean_score: float
    quantiles: Quantiles | None
    shares: Array  # (K,)
    missing_shares: Array  # (d,)
    n_observations: float  # that the shares rest on


@dataclass(frozen=True)
class DriftTest:
    """The limits for each shift, and the number of observations that the new rows count as."""

    max_score_shift: float
    max_share_shift: float
    effective_size: float | None = None

    def __post_init__(self) -> None:
        arguments.share("max_score_shift", self.max_score_shift)
        arguments.share("max_share_shift", self.max_share_shift)
        arguments.effective_size(self.effective_size)

    def compare(self, training: Training, new: ScoreTotals, columns: Sequence[str]) -> Drift:
        calibration, quantiles = new.calibration, training.quantiles
        sketch = calibration.sketch
        n_new = self.effective_size or (sketch.size if sketch else new.weights.n_observations)
        error = (1 / n_new + 1 / training.n_observations) ** 0.5
        reasons = []

        score_shift = np.nan
        if quantiles and sketch:
            score_shift = quantiles.distance(sketch.quantiles())
            by_chance = _KOLMOGOROV * (1 / n_new + 1 / quantiles.size) ** 0.5
            if score_shift > max(self.max_score_shift, by_chance):
                reasons.append(_shifted("log-densities", score_shift, self.max_score_shift))

        shares, usual = new.counts / (new.counts.sum() or 1), training.shares
        share_shift = float(np.abs(shares - usual).sum() / 2)
        # Half the mean absolute value of a normal is 0.4 of its standard deviation.
        by_chance = (0.4 * np.sqrt(np.abs(usual * (1 - usual))).sum() + _SHARES_EXCESS) * error
        if share_shift > max(self.max_share_shift, by_chance):
            reasons.append(_shifted("components' shares", share_shift, self.max_share_shift))

        rises = calibration.missing_shares - training.missing_shares
        column = int(rises.argmax())
        if rises[column] > max(self.max_share_shift, _ONE_SHARE * error):
            reasons.append(
                f"Column {columns[column]} has missing values or unseen levels in "
                f"{calibration.missing_shares[column]:.0%} of the rows, against "
                f"{training.missing_shares[column]:.0%} in training."
            )

        return Drift(
            score=new.mean_score,
            training_score=training.mean_score,
            score_shift=score_shift,
            shares=shares,
            training_shares=usual,
            share_shift=share_shift,
            missing_shift=max(float(rises[column]), 0.0),
            reasons=reasons,
        )


def _shifted(what: str, shift: float, limit: float) -> str:
    return f"The {what} have shifted by {shift:.3f}, and the limit is {limit:g}."
