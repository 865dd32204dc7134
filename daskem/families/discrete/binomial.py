"""Independent counts of successes."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from daskem import priors
from daskem.core.checks import check_setting
from daskem.core.sample import ClusteredSample, thinned
from daskem.core.schema import Schema
from daskem.errors import ArgumentError, DataError
from daskem.families.discrete.bernoulli import Probabilities, Trials
from daskem.kernels.arrays import Array
from daskem.kernels.special import log_factorial, not_counts


@dataclass(frozen=True)
class Binomial(Trials):
    """Each column counts successes, with its own probability. The one field is `probs`.

    Parameters
    ----------
    trials : int, optional
        The number of trials, if it is the same for all rows.
    trials_column : str or int, optional
        Or else the column of X that holds it, by name or position. `probs` leaves that column out.
    prior : priors.Beta, optional
    """

    trials: int | None = None
    trials_column: str | int | None = None
    prior: priors.Beta | None = None
    # Quantiles of the column of trials, for `sample`. `bind` fills them in.
    seen_trials: Array = field(default=None, kw_only=True, repr=False, compare=False)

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

    def for_columns(self, schema: Schema) -> Self:
        super().for_columns(schema)
        if self.trials_column is None:
            return self
        if len(schema.names) < 2:
            raise DataError("Binomial has only its column of trials. Give it the successes too.")
        return replace(self, trials_column=schema.find(self.trials_column))

    def _split(self, rows: Array) -> tuple[Array, Array]:
        """Return the successes, and the trials as a column."""
        if self.trials_column is None:
            return rows, np.full((1, 1), self.trials, np.float64)
        return np.delete(rows, int(self.trials_column), axis=1), rows[:, [int(self.trials_column)]]

    def _joined(self, successes: Array, trials: Array) -> Array:
        if self.trials_column is None:
            return successes
        return np.insert(successes, [int(self.trials_column)], trials, axis=1)

    def sufficient(self, rows: Array) -> Array:
        successes, trials = self._split(rows)
        return np.concatenate([successes, trials - successes], axis=1)

    def column_base(self, rows: Array) -> Array:
        successes, trials = self._split(rows)
        return log_factorial(trials) - log_factorial(successes) - log_factorial(trials - successes)

    def shapes(self, n_components: int, n_columns: int) -> dict[str, tuple[int, ...]]:
        return {"probs": (n_components, n_columns - (self.trials_column is not None))}

    def level_counts(self, n_columns: int) -> Array:
        counts = np.full(n_columns, self.seen_trials.max() + 1.0)
        if self.trials_column is not None:  # which is given, and not modelled
            counts[int(self.trials_column)] = 1.0
        return counts

    def outside_support(self, rows: Array) -> Array:
        return not_counts(rows) | (rows > self._split(rows)[1])

    def bind(self, survey: Any, sample: ClusteredSample) -> Self:
        return replace(self, seen_trials=thinned(self._split(sample.rows)[1][:, 0]))

    def sample(self, params: Probabilities, labels: Array, rng: np.random.Generator) -> Array:
        trials = rng.choice(self.seen_trials, (len(labels), 1))
        return self._joined(rng.binomial(trials, params.probs[labels]), trials)

    def typical(self, params: Probabilities) -> Array:
        return self._joined(params.probs * self.seen_trials.mean(), self.seen_trials.mean())

    def coordinates(self, points: Array, sample: Array) -> Array:
        successes, trials = self._split(points)
        return np.arcsin(np.sqrt((successes + 0.375) / (trials + 0.75)))  # evens the variance out
