"""Run several reductions in one read of the data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from daskem.core.failure import Failure
from daskem.core.rows import Rows
from daskem.engine.reduction.runner import PassRunner
from daskem.errors import DaskemError
from daskem.passes.reduction import Reduction, _again


def shared_pass(
    data: PassRunner, kernels: Sequence[Reduction], forgiving: bool = False, label: str = ""
) -> list[Any]:
    """Return each kernel's sum or, if `forgiving`, its `Failure`. Equal kernels run once."""

    def run(jobs: Mapping[Reduction, Reduction]) -> dict[Reduction, Any]:
        shared = _Shared(tuple(jobs.values()), forgiving)
        return dict(zip(jobs, data.reduce(shared, label or kernels[0].label).results, strict=True))

    found = run({kernel: kernel for kernel in kernels})
    if repeats := {k: again for k in found if (again := _again(k, found[k], data.precision))}:
        found |= run(repeats)
    return [found[kernel] for kernel in kernels]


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
    kernels: tuple[Reduction, ...]
    forgiving: bool

    def __call__(self, chunk: Rows) -> _Results:
        return _Results(tuple(self._attempt(kernel, chunk) for kernel in self.kernels))

    def _attempt(self, kernel: Reduction, chunk: Rows) -> Any:
        try:
            return kernel(chunk)
        except DaskemError as error:
            if not self.forgiving:
                raise
            return Failure(error.with_traceback(None))
