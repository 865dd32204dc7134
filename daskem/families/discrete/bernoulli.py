"""Independent binary columns."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from daskem import priors
from daskem.core.checks import check_bounds
from daskem.core.statistics import Sums
from daskem.families.columnwise import Columnwise
from daskem.families.exponential_family import linear
from daskem.kernels.arrays import Array, is_sparse
from daskem.kernels.special import not_counts


@dataclass(frozen=True)
class Probabilities:
    probs: Array  # (K, d)


class Trials(Columnwise[Probabilities]):
    """T is the successes and then the failures, so a probability of 1 is as exact as one of 0."""

    prior: priors.Beta | None

    params_type = Probabilities
    n_statistics = 2

    def column_partition(self, eta: Array) -> Array:
        return np.zeros((len(eta), eta.shape[1] // 2))

    def natural(self, params: Probabilities) -> Array:
        return np.concatenate([np.log(params.probs), np.log1p(-params.probs)], axis=1)

    def from_mean(self, mean: Array) -> Probabilities:
        successes, failures = np.split(mean, 2, axis=1)
        return Probabilities(successes / (successes + failures))

    def pseudo_counts(self, size: int) -> tuple[Array, float]:
        prior = self.prior or priors.Beta(1, 1)
        return np.repeat([prior.a - 1.0, prior.b - 1.0], size // 2), 0.0

    def check(self, fields: Mapping[str, Array]) -> None:
        check_bounds(fields, "probs", 0, 1)


@dataclass(frozen=True)
class Bernoulli(Trials):
    """Each column is 1 with its own probability. The one field is `probs`, (K, d)."""

    prior: priors.Beta | None = None

    centre_field = "probs"
    support = "0 or 1"
    takes_sparse = True

    def __post_init__(self) -> None:
        priors.check_prior(self, priors.Beta)

    def sufficient(self, rows: Array) -> Array:
        return np.concatenate([rows, 1 - rows], axis=1)

    def log_density(self, params: Probabilities, rows: Array) -> Array:
        if not is_sparse(rows):
            return super().log_density(params, rows)
        # Start from a row of zeros, and correct for the ones.
        rows, (ones, zeros) = rows.astype(np.float64), np.split(self._eta(params), 2, axis=1)
        certain = np.isneginf(zeros)
        zeros = np.where(certain, 0.0, zeros)
        density = linear(rows, ones - zeros) + zeros.sum(axis=1)
        if certain.any():
            density[rows @ certain.T < certain.sum(axis=1)] = -np.inf
        return density

    def _sums(self, rows: Array, resp: Array) -> Sums:
        if not is_sparse(rows):
            return super()._sums(rows, resp)
        ones = Sums.of(rows.astype(np.float64), resp)
        zeros = np.maximum(ones.count[:, None] - ones.total, 0.0)
        return Sums(ones.count, np.hstack([ones.total, zeros]))

    def level_counts(self, n_columns: int) -> Array:
        return np.full(n_columns, 2.0)

    def outside_support(self, rows: Array) -> Array:
        return not_counts(rows) + (rows > 1) if is_sparse(rows) else (rows != 0) & (rows != 1)

    def sample(self, params: Probabilities, labels: Array, rng: np.random.Generator) -> Array:
        probs = params.probs[labels]
        return (rng.random(probs.shape) < probs).astype(np.int8)
