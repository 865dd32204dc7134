"""The distributions of a regression's response, each with its canonical link.

Their methods take the response y and its trials as (n, 1), and linear predictors η as (n, K).
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import expit, logit, ndtri

from daskem.families.counts import COUNT_SUPPORT, mark_non_counts
from daskem.kernels.arrays import Array
from daskem.kernels.special import log_factorial

_MAX_LOG_RATE = 100.0  # far above that of any count, and so small that sums of rates stay finite


@dataclass(frozen=True)
class GLMParams:
    """Each component's linear predictor."""

    intercepts: Array  # (K,)
    coefficients: Array  # (K, p), in the order of the family's `terms`


@dataclass(frozen=True)
class RegressionParams(GLMParams):
    """Each component's line, and the variance of a normal response about it."""

    variances: Array  # (K,)


class Distribution(ABC):
    """How a response is distributed, given its linear predictor."""

    params_type: ClassVar[type] = GLMParams
    #: What `outside_support` demands of the response, for error messages.
    support: ClassVar[str] = "finite values"

    @abstractmethod
    def log_density(self, params: Any, y: Array, eta: Array, trials: Array | float) -> Array:
        """Return ln p(y | η), (n, K)."""

    @abstractmethod
    def mean(self, eta: Array) -> Array:
        """Return the expected response for one trial, which is the inverse of the link."""

    @abstractmethod
    def slope(self, mean: Array) -> Array:
        """Return the derivative of the mean by η, given the mean."""

    @abstractmethod
    def linked(self, y: Array, trials: Array | float) -> Array:
        """Return the response on the scale of η, moved a little off the ends of its range."""

    @abstractmethod
    def draw(
        self, params: Any, labels: Array, means: Array, trials: Any, rng: np.random.Generator
    ) -> Array:
        """Draw a response, (n, 1), from each component in `labels`, given one trial's mean."""

    @abstractmethod
    def quantiles(
        self, params: Any, labels: Array, means: Array, trials: Any, shares: Array
    ) -> Array:
        """Return the responses, (n, 1), below which these `shares` of what `draw` gives lie."""

    def outside_support(self, y: Array, trials: Array | float) -> Array | None:
        """Return a mask of the responses that no parameters could explain."""
        return None


class Normal(Distribution):
    """y ~ N(η, σ²), where each component has its own σ²."""

    params_type = RegressionParams

    def log_density(self, params: Any, y: Array, eta: Array, trials: Array | float) -> Array:
        """Return the normal log-density of the residuals."""
        return -0.5 * ((y - eta) ** 2 / params.variances + np.log(2 * np.pi * params.variances))

    def mean(self, eta: Array) -> Array:
        """Return η itself."""
        return eta

    def slope(self, mean: Array) -> Array:
        """Return ones."""
        return np.ones_like(mean)

    def linked(self, y: Array, trials: Array | float) -> Array:
        """Return y itself."""
        return y

    def draw(
        self, params: Any, labels: Array, means: Array, trials: Any, rng: np.random.Generator
    ) -> Array:
        """Draw normal responses with their components' variances."""
        return rng.normal(means, np.sqrt(params.variances[labels, None]))

    def quantiles(
        self, params: Any, labels: Array, means: Array, trials: Any, shares: Array
    ) -> Array:
        """Return normal quantiles with their components' variances."""
        return means + np.sqrt(params.variances[labels, None]) * ndtri(shares)


class Poisson(Distribution):
    """y ~ Poisson(exp η)."""

    support = COUNT_SUPPORT

    def log_density(self, params: Any, y: Array, eta: Array, trials: Array | float) -> Array:
        """Return y·η − exp η − ln y!."""
        return y * np.minimum(eta, _MAX_LOG_RATE) - self.mean(eta) - log_factorial(y)

    def mean(self, eta: Array) -> Array:
        """Return the rate exp η."""
        return np.exp(np.minimum(eta, _MAX_LOG_RATE))

    def slope(self, mean: Array) -> Array:
        """Return the rate itself."""
        return mean

    def linked(self, y: Array, trials: Array | float) -> Array:
        """Return ln(y + ½)."""
        return np.log(y + 0.5)

    def draw(
        self, params: Any, labels: Array, means: Array, trials: Any, rng: np.random.Generator
    ) -> Array:
        """Draw counts at these rates."""
        return rng.poisson(means)

    def quantiles(
        self, params: Any, labels: Array, means: Array, trials: Any, shares: Array
    ) -> Array:
        """Return the quantiles of counts at these rates."""
        from scipy import stats  # which is slow to import

        return stats.poisson.ppf(shares, means)

    def outside_support(self, y: Array, trials: Array | float) -> Array:
        """Return a mask of the responses that are not counts."""
        return mark_non_counts(y)


class Binomial(Distribution):
    """y ~ Binomial(trials, p), where η is the log-odds of p."""

    support = "a response of 0 or 1, or whole numbers from 0 up to those in trials_column"

    def log_density(self, params: Any, y: Array, eta: Array, trials: Array | float) -> Array:
        """Return y·η − trials·ln(1 + exp η), plus the logarithm of the binomial coefficient."""
        # In this form no two large terms cancel, however sure the outcome is.
        logs = -np.where(eta > 0, (trials - y) * eta, -y * eta)
        logs -= trials * np.log1p(np.exp(-np.abs(eta)))
        if isinstance(trials, np.ndarray):
            logs += log_factorial(trials) - log_factorial(y) - log_factorial(trials - y)
        return logs

    def mean(self, eta: Array) -> Array:
        """Return the probability of a success."""
        return expit(eta)

    def slope(self, mean: Array) -> Array:
        """Return p·(1 − p)."""
        return mean * (1 - mean)

    def linked(self, y: Array, trials: Array | float) -> Array:
        """Return the empirical log-odds, with half a success and half a failure added."""
        return logit((y + 0.5) / (trials + 1))

    def draw(
        self, params: Any, labels: Array, means: Array, trials: Any, rng: np.random.Generator
    ) -> Array:
        """Draw the successes in each row's trials."""
        return rng.binomial(np.asarray(trials, np.int64), means)

    def quantiles(
        self, params: Any, labels: Array, means: Array, trials: Any, shares: Array
    ) -> Array:
        """Return the quantiles of the successes in each row's trials."""
        from scipy import stats  # which is slow to import

        return stats.binom.ppf(shares, trials, means)

    def outside_support(self, y: Array, trials: Array | float) -> Array:
        """Return a mask of the responses that are not counts, or are more than their trials."""
        return mark_non_counts(y) | (y > trials)


DISTRIBUTIONS = {"gaussian": Normal(), "poisson": Poisson(), "binomial": Binomial()}
