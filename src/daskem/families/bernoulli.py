"""Independent binary columns."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from daskem.families.bounds import check_bounds
from daskem.families.exponential_family import ExponentialFamily
from daskem.kernels.arrays import Array


@dataclass(frozen=True)
class BernoulliParams:
    probs: Array  # (K, d)


@dataclass(frozen=True)
class Bernoulli(ExponentialFamily[BernoulliParams]):
    """Each column is 1 with its own probability. The one field is `probs`, (K, d)."""

    params_type = BernoulliParams
    centre_field = "probs"
    support = "0 or 1"

    def sufficient(self, rows: Array) -> Array:
        # Counting the zeros too keeps a probability of 1 as exact as one of 0.
        return np.concatenate([rows, 1 - rows], axis=1)

    def log_partition(self, eta: Array) -> Array:
        return np.logaddexp(*np.split(eta, 2, axis=1)).sum(axis=1)

    def natural(self, params: BernoulliParams) -> Array:
        return np.concatenate([np.log(params.probs), np.log1p(-params.probs)], axis=1)

    def from_mean(self, mean: Array) -> BernoulliParams:
        ones, zeros = np.split(mean, 2, axis=1)
        return BernoulliParams(ones / (ones + zeros))

    def shapes(self, n_components: int, n_columns: int) -> dict[str, tuple[int, ...]]:
        return {"probs": (n_components, n_columns)}

    def check(self, fields: Mapping[str, Array]) -> None:
        check_bounds(fields, "probs", 0, 1)

    def outside_support(self, rows: Array) -> Array:
        return (rows != 0) & (rows != 1)

    def sample(self, params: BernoulliParams, labels: Array, rng: np.random.Generator) -> Array:
        probs = params.probs[labels]
        return (rng.random(probs.shape) < probs).astype(np.int8)
