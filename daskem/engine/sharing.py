"""Kernels that share one read of the data, perhaps each on its own part of the rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np

from daskem.em.together import Failure
from daskem.em.weighting import binomial_quantile
from daskem.engine.chunks import Chunk
from daskem.engine.draw import uniforms
from daskem.engine.reduction import Dataset
from daskem.errors import DaskemError
from daskem.kernels.arrays import Array, beside, to_host


class Kernel(Protocol):
    @property
    def label(self) -> str:
        """What its tasks are called."""

    def __call__(self, chunk: Chunk) -> Any: ...


@dataclass(frozen=True)
class Subset:
    """The observations whose uniform number lies in [low, high), whatever the chunks."""

    seed: int
    repeat: int
    low: float
    high: float
    frequencies: bool = False  # then a row of weight w is w observations, which may be split

    def weights(self, chunk: Chunk) -> Array:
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

    kernel: Kernel
    subset: Subset | None
    scale: float

    @property
    def label(self) -> str:
        return self.kernel.label

    def __call__(self, chunk: Chunk) -> Any:
        weights = chunk.weights if self.subset is None else self.subset.weights(chunk)
        weights = np.ones(len(chunk.rows)) if weights is None else weights
        return self.kernel(replace(chunk, weights=beside(chunk.rows, self.scale * weights)))

    def again(self, total: Any, dtype: np.dtype) -> Kernel | None:
        kernel = _again(self.kernel, total, dtype)
        return kernel and replace(self, kernel=kernel)


def reweighted(kernel: Kernel, subset: Subset | None, scale: float = 1.0) -> Kernel:
    """Return the kernel for a subset and a scale of the weights, or itself if neither is given."""
    return kernel if subset is None and scale == 1 else Reweighted(kernel, subset, scale)


def shared_pass(
    data: Dataset, kernels: Sequence[Kernel], forgiving: bool = False, label: str = ""
) -> list[Any]:
    """Return each kernel's sum or, if `forgiving`, its `Failure`. Equal kernels run once."""

    def run(jobs: Mapping[Kernel, Kernel]) -> dict[Kernel, Any]:
        shared = _Shared(tuple(jobs.values()), forgiving)
        return dict(zip(jobs, data.reduce(shared, label or kernels[0].label).results, strict=True))

    found = run({kernel: kernel for kernel in kernels})
    if repeats := {k: again for k in found if (again := _again(k, found[k], data.precision))}:
        found |= run(repeats)
    return [found[kernel] for kernel in kernels]


def _again(kernel: Any, total: Any, dtype: np.dtype) -> Kernel | None:
    """Ask a kernel that can judge its sum for one to run in its place."""
    judges = hasattr(kernel, "again") and not isinstance(total, Failure)
    return kernel.again(total, dtype) if judges else None


@dataclass(frozen=True)
class _Results:
    results: tuple[Any, ...]

    def __add__(self, other: Self) -> "_Results":
        pairs = zip(self.results, other.results, strict=True)
        return _Results(
            tuple(
                a if isinstance(a, Failure) else b if isinstance(b, Failure) else a + b
                for a, b in pairs
            )
        )


@dataclass(frozen=True)
class _Shared:
    kernels: tuple[Kernel, ...]
    forgiving: bool

    def __call__(self, chunk: Chunk) -> _Results:
        return _Results(tuple(self._attempt(kernel, chunk) for kernel in self.kernels))

    def _attempt(self, kernel: Kernel, chunk: Chunk) -> Any:
        try:
            return kernel(chunk)
        except DaskemError as error:
            if not self.forgiving:
                raise
            return Failure(error.with_traceback(None))
