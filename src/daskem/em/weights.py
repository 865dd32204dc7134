"""Weight rules: how π follows from the counts, whatever the family."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from daskem.kernels.arrays import Array


class WeightRule(ABC):
    @abstractmethod
    def maximize(self, counts: Array) -> Array:
        """Return the weights that maximise Σ n_k ln π_k plus the penalty."""

    def log_weights(self, weights: Array) -> Array:
        """Return what the E-step adds to each component's log-density."""
        with np.errstate(divide="ignore"):
            return np.log(weights)

    def penalty(self, weights: Array) -> float:
        return 0.0

    def n_parameters(self, n_components: int) -> int:
        return n_components - 1


@dataclass(frozen=True)
class Free(WeightRule):
    """π_k = n_k / n."""

    def maximize(self, counts: Array) -> Array:
        return counts / counts.sum()


@dataclass(frozen=True)
class Dirichlet(WeightRule):
    """The mode under a symmetric Dirichlet prior: π_k ∝ max(n_k + α − 1, 0)."""

    concentration: float

    def maximize(self, counts: Array) -> Array:
        mass = np.maximum(counts + (self.concentration - 1), 0.0)
        if not mass.any():  # the prior outweighs all rows, and one component has to remain
            mass[counts.argmax()] = 1.0
        return mass / mass.sum()

    def penalty(self, weights: Array) -> float:
        return float((self.concentration - 1) * np.log(weights[weights > 0]).sum())


@dataclass(frozen=True)
class Equal(WeightRule):
    """No component is preferred, as in k-means."""

    def maximize(self, counts: Array) -> Array:
        return np.full(len(counts), 1 / len(counts))

    def log_weights(self, weights: Array) -> Array:
        return np.zeros(len(weights))

    def n_parameters(self, n_components: int) -> int:
        return 0
