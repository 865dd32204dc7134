"""Kernels that share one read of the data, perhaps each on its own part of the rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskem.core.rows import Rows
from daskem.kernels.arrays import Array, to_device_of, to_host
from daskem.passes.priority_sample import uniforms
from daskem.passes.reduction import Reduction, _again
from daskem.passes.sample_weights import binomial_quantile


@dataclass(frozen=True)
class Subset:
    """The observations whose uniform number lies in [low, high), whatever the chunks."""

    seed: int
    repeat: int
    low: float
    high: float
    frequencies: bool = False  # then a row of weight w is w observations, which may be split

    def weights(self, chunk: Rows) -> Array:
        """Return how much of each row's weight lies in the subset, (n,)."""
        numbers = uniforms(self.seed, 1 + self.repeat, chunk.first_row, len(chunk.rows))
        inside = 1.0 * ((self.low <= numbers) & (numbers < self.high))
        if chunk.weights is None:
            return inside
        given = to_host(chunk.weights)
        weights = np.where(given < 0, given, given * inside)  # a negative one is to be refused
        if self.frequencies and (split := (given > 1) & (given < np.inf)).any():
            below = binomial_quantile(1 - numbers[split], given[split], self.low or self.high)
            weights[split] = below
            if self.low:
                others = uniforms(self.seed, -1 - self.repeat, chunk.first_row, len(given))[split]
                chance = (self.high - self.low) / (1 - self.low)
                weights[split] = binomial_quantile(others, given[split] - below, chance)
        return weights


@dataclass(frozen=True)
class Reweighted:
    """A kernel that sees only a subset's share of the weights, multiplied by a scale."""

    kernel: Reduction
    subset: Subset | None
    scale: float

    @property
    def label(self) -> str:
        return self.kernel.label

    def __call__(self, chunk: Rows) -> Any:
        weights = chunk.weights if self.subset is None else self.subset.weights(chunk)
        weights = np.ones(len(chunk.rows)) if weights is None else weights
        return self.kernel(replace(chunk, weights=to_device_of(chunk.rows, self.scale * weights)))

    def again(self, total: Any, dtype: np.dtype) -> Reduction | None:
        kernel = _again(self.kernel, total, dtype)
        return kernel and replace(self, kernel=kernel)


def reweighted(kernel: Reduction, subset: Subset | None, scale: float = 1.0) -> Reduction:
    """Return the kernel for a subset and a scale of the weights, or itself if neither is given."""
    return kernel if subset is None and scale == 1 else Reweighted(kernel, subset, scale)
