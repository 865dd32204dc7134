"""Independent counts of successes."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy.special import betaincc

from daskem import priors
from daskem.core.checks import check_setting
from daskem.core.columns.schema import Schema
from daskem.core.parameters import Shape
from daskem.core.rows import Rows
from daskem.core.sample import ClusteredSample
from daskem.errors import ArgumentError, DataError
from daskem.families.capabilities import Outcomes, Uniforms, check_numeric_columns
from daskem.families.counts import count_quantiles, invert_count_cdf, mark_non_counts
from daskem.families.discrete.bernoulli import Probabilities, Trials
from daskem.kernels.arrays import Array, Learned
from daskem.kernels.special import log_factorial


@dataclass(frozen=True)
class Binomial(Trials):
    """Independent counts of successes in a known number of trials.

    The only field is `probs`, which holds each column's probability of a success. Give either
    `trials` or `trials_column`.

    Parameters
    ----------
    trials : int, optional
        The number of trials, if it is the same for all rows.
    trials_column : str or int, optional
        The name or position of the column of X that holds each row's number of trials. `probs`
        has no entry for that column.
    prior : priors.Beta, optional
        A prior on each probability.
    """

    trials: int | None = None
    trials_column: str | int | None = None
    prior: priors.Beta | None = None
    # Quantiles of the column of trials, for `sample`. `bind` fills them in.
    seen_trials: Learned = field(default=None, kw_only=True, repr=False, compare=False)

    support = "whole numbers from 0 to the number of trials"
    devices = ("cpu",)

    def __post_init__(self) -> None:
        priors.check_prior(self, priors.Beta)
        if (self.trials is None) == (self.trials_column is None):
            raise ArgumentError("Binomial needs either trials or trials_column. Give exactly one.")
        if self.trials is not None:
            check_setting("trials", self.trials, 1)
            if self.trials % 1:
                raise ArgumentError(f"trials must be a whole number, but got {self.trials!r}.")

    def _split_trials(self, rows: Array) -> tuple[Array, Array]:
        """Return the successes, and the trials as a column that broadcasts against them."""
        if self.trials_column is None:
            return rows, np.full((1, 1), self.trials, np.float64)
        position = int(self.trials_column)
        return np.delete(rows, position, axis=1), rows[:, [position]]

    def _insert_trials(self, successes: Array, trials: Array) -> Array:
        """Return whole rows: the successes, with the column of trials if the data has one."""
        if self.trials_column is None:
            return successes
        return np.insert(successes, [int(self.trials_column)], trials, axis=1)

    def sufficient(self, rows: Array) -> Array:
        """Return T(x): each column's successes, and then its failures."""
        successes, trials = self._split_trials(rows)
        return np.concatenate([successes, trials - successes], axis=1)

    def _column_log_base(self, rows: Array) -> Array:
        """Return the logarithm of each value's binomial coefficient."""
        successes, trials = self._split_trials(rows)
        return log_factorial(trials) - log_factorial(successes) - log_factorial(trials - successes)

    def shapes(self, n_components: int, n_columns: int) -> dict[str, Shape]:
        """Return the shape of `probs`, which has no entry for a column of trials."""
        n_modelled = n_columns if self.trials_column is None else n_columns - 1
        return {"probs": (n_components, n_modelled)}

    def outside_support(self, rows: Array) -> Array:
        """Return a mask of the values that are not counts, or exceed their row's trials."""
        _, trials = self._split_trials(rows)
        exceeds_trials = rows > np.where(trials < 0, np.inf, trials)  # else the trials are at fault
        return mark_non_counts(rows) | exceeds_trials

    def sample(self, params: Probabilities, labels: Array, rng: np.random.Generator) -> Array:
        """Draw a row from each component in `labels`, with trials like the training rows'."""
        trials = rng.choice(self.seen_trials, (len(labels), 1))
        return self._insert_trials(rng.binomial(trials, params.probs[labels]), trials)

    def sample_given(
        self, params: Probabilities, rows: Rows, labels: Array, rng: np.random.Generator
    ) -> Array:
        """Draw new successes for each row, which keeps its own trials."""
        trials = np.nan_to_num(self._split_trials(rows.values)[1]).astype(np.int64)
        return self._insert_trials(rng.binomial(trials, params.probs[labels]), trials)

    def impute(self, params: Probabilities, rows: Array, resp: Array) -> Array:
        """Fill in the expected successes. Trials are not modelled, so missing ones stay NaN."""
        successes, trials = self._split_trials(rows)
        expected = trials * np.dot(resp, params.probs)
        return self._insert_trials(np.where(np.isnan(successes), expected, successes), trials)

    def sample_missing(
        self, params: Probabilities, rows: Array, labels: Array, uniforms: Uniforms
    ) -> Array:
        """Draw the missing successes of each row whose trials are known."""
        successes, trials = self._split_trials(rows)
        all_trials = np.broadcast_to(trials, successes.shape)
        i, j = (np.isnan(successes) & ~np.isnan(all_trials)).nonzero()
        shares = uniforms(successes.shape[1])[i, j]
        filled = successes.copy()
        filled[i, j] = _quantiles(all_trials[i, j], params.probs[labels[i], j], shares)
        return self._insert_trials(filled, trials)

    def for_columns(self, schema: Schema) -> Self:
        """Return the family with `trials_column` resolved to a position among these columns."""
        check_numeric_columns(self, schema)
        if self.trials_column is None:
            return self
        if len(schema.names) < 2:
            raise DataError("Binomial has only its column of trials. Give it the successes too.")
        return replace(self, trials_column=schema.find(self.trials_column))

    def bind(self, survey: Any, sample: ClusteredSample) -> Self:
        """Return the family with quantiles of the sample's trials, from which `sample` draws."""
        _, trials = self._split_trials(sample.rows)
        return replace(self, seen_trials=count_quantiles(trials[:, 0]))

    def coordinates(self, points: Array, sample: Array) -> Array:
        """Apply Anscombe's transform, which makes the variance nearly the same everywhere."""
        successes, trials = self._split_trials(points)
        return np.arcsin(np.sqrt((successes + 0.375) / (trials + 0.75)))

    def typical(self, params: Probabilities) -> Array:
        """Return each component's mean successes at the mean number of trials, (K, d)."""
        mean_trials = self.seen_trials.mean()
        return self._insert_trials(params.probs * mean_trials, mean_trials)

    def outcomes(self, n_columns: int) -> Outcomes:
        """Return that each column of successes takes one value more than the most trials seen."""
        per_column = np.full(n_columns, self.seen_trials.max() + 1.0)
        if self.trials_column is not None:  # which is given, and not modelled
            per_column[int(self.trials_column)] = 1.0
        return Outcomes.of_independent(per_column)


def _quantiles(trials: Array, probs: Array, shares: Array) -> Array:
    """Return the least numbers of successes up to which these shares lie."""

    def cdf(x: Array) -> Array:
        """Return the probability of at most x successes."""
        return np.where(x < trials, betaincc(x + 1, np.maximum(trials - x, 1), probs), 1.0)

    return invert_count_cdf(cdf, shares, trials)
