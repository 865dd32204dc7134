"""Independent waiting times."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from daskem import priors
from daskem.core.parameters import Domain, Positive
from daskem.core.sample import ClusteredSample
from daskem.core.statistics.base import Sums
from daskem.families.columnwise import Columnwise
from daskem.families.continuous.concentration import (
    MAX_CONCENTRATION,
    concentration_gains,
    describe_collapse,
    mark_collapsed,
)
from daskem.families.lifetimes import event_weights
from daskem.kernels.arrays import Array, Learned


@dataclass(frozen=True)
class ExponentialParams:
    """The parameters of `Exponential`."""

    rates: Array  # (K, d)


@dataclass(frozen=True)
class Exponential(Columnwise[ExponentialParams]):
    """Independent exponential distributions, for values of 0 or more, such as waiting times.

    The density of each column is λ·exp(−λx). The only field is `rates`, which holds λ and has the
    shape (K, d).

    Parameters
    ----------
    prior : priors.Gamma, optional
        A prior on each rate.
    """

    prior: priors.Gamma | None = None
    # A small value of each column, which bounds the rate of a component of zeros. `bind` sets it.
    scale: Learned = field(default=None, kw_only=True, repr=False, compare=False)

    params_type = ExponentialParams
    support = "values ≥ 0"
    devices = ("cpu",)

    def __post_init__(self) -> None:
        priors.check_prior(self, priors.Gamma)

    def sufficient(self, rows: Array) -> Array:
        """Return T(x) = x, (n, d)."""
        return rows

    def _column_log_partition(self, eta: Array) -> Array:
        """Return each column's A = −ln λ, (K, d)."""
        return -np.log(-eta)

    def natural(self, params: ExponentialParams) -> Array:
        """Return η = −λ, (K, d)."""
        return -params.rates

    def from_mean(self, mean: Array) -> ExponentialParams:
        """Return the rates 1 / mean, with a limit that keeps those of all-zero values finite."""
        return ExponentialParams(1 / np.maximum(mean, self.scale / MAX_CONCENTRATION))

    def _pseudo_counts(self, size: int) -> tuple[Array, float]:
        """Return the gamma prior as a total of its rate, and a count of its shape less 1."""
        prior = self.prior or priors.Gamma(1, 0)
        return np.full(size, float(prior.rate)), prior.shape - 1.0

    def outside_support(self, rows: Array) -> Array:
        """Return a mask of the negative values."""
        return rows < 0

    def sample(self, params: ExponentialParams, labels: Array, rng: np.random.Generator) -> Array:
        """Draw a row from each component in `labels`."""
        return rng.exponential(1 / params.rates[labels])

    def _quantiles(self, params: ExponentialParams, shares: Array) -> Array:
        """Return the values below which these shares lie."""
        return -np.log1p(-shares) / params.rates

    def log_survival(self, params: ExponentialParams, times: Array) -> Array:
        """Return ln P(T > t) = −λt, (n, K), for one column of times."""
        return -times * params.rates.T

    def censored_statistics(
        self, params: ExponentialParams, times: Array, observed: Array, resp: Array
    ) -> Sums:
        """Return the time at risk and the events, whose ratio is the best rate.

        They take the places of the total and of the number of observed values.
        """
        return Sums.of(np.hstack([times, event_weights(observed)]), resp)

    def domains(self) -> dict[str, Domain]:
        """Return the domain of the rates, which are positive."""
        return {"rates": Positive()}

    def bind(self, survey: Any, sample: ClusteredSample) -> Self:
        """Return the family with each column's lowest decile as the scale that limits its rates."""
        return replace(self, scale=_lowest_deciles(sample.rows))

    def coordinates(self, points: Array, sample: Array) -> Array:
        """Return the logarithms of the points for k-means, shifted so that zero stays finite."""
        return np.log(points + _lowest_deciles(sample))

    def typical(self, params: ExponentialParams) -> Array:
        """Return each component's mean 1 / λ, (K, d)."""
        return 1 / params.rates

    def diagnose(self, params: ExponentialParams, stats: Sums, columns: Sequence[str]) -> list[str]:
        """Return a warning's text if some rate has run to its limit."""
        return describe_collapse(params.rates * self.scale, np.zeros_like(params.rates), columns)

    def mark_at_limits(self, params: ExponentialParams) -> dict[str, Array]:
        """Mark all fields of the components that have collapsed."""
        return dict.fromkeys(vars(params), mark_collapsed(params.rates * self.scale))

    def collapse_gains(
        self, params: ExponentialParams, stats: Sums, thin: Array, n_columns: int
    ) -> Array:
        """Return the log-density that a row owes to a collapsed or `thin` component, (K,)."""
        return 2 * concentration_gains(params.rates * self.scale, thin)  # a variance is 1 / rate²


def _lowest_deciles(rows: Array) -> Array:
    """Return the lowest decile of each column's positive values, (d,), or 1 if it has none."""
    return np.array([np.quantile(x[x > 0], 0.1) if x.any() else 1.0 for x in rows.T])
