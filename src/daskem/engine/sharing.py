"""Kernels that share one read of the data, perhaps each on its own part of the rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np

from daskem.em.together import Failure
from daskem.engine.chunks import Chunk
from daskem.engine.draw import uniforms
from daskem.engine.reduction import Dataset
from daskem.errors import DaskemError
from daskem.kernels.arrays import beside


class Kernel(Protocol):
    @property
    def label(self) -> str:
        """What its tasks are called."""

    def __call__(self, chunk: Chunk) -> Any: ...


@dataclass(frozen=True)
class Subset:
    """The rows whose uniform number lies in [low, high), whatever the chunks."""

    seed: int
    repeat: int
    low: float
    high: float


@dataclass(frozen=True)
class Restricted:
    """A kernel for which the other rows have no weight."""

    kernel: Kernel
    subset: Subset

    @property
    def label(self) -> str:
        return self.kernel.label

    def __call__(self, chunk: Chunk) -> Any:
        subset = self.subset
        numbers = uniforms(subset.seed, 1 + subset.repeat, chunk.first_row, len(chunk.rows))
        inside = beside(chunk.rows, 1.0 * ((subset.low <= numbers) & (numbers < subset.high)))
        if chunk.weights is not None:  # a negative one stays, and is refused
            inside = chunk.weights * (inside + (1 - inside) * (chunk.weights < 0))
        return self.kernel(replace(chunk, weights=inside))

    def again(self, total: Any, dtype: np.dtype) -> Kernel | None:
        kernel = _again(self.kernel, total, dtype)
        return kernel and replace(self, kernel=kernel)


def restricted(kernel: Kernel, subset: Subset | None) -> Kernel:
    return kernel if subset is None else Restricted(kernel, subset)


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
