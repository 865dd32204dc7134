"""The result of an E-step, which adds over any split of the rows."""

from dataclasses import dataclass
from typing import Any, Self

from daskem.kernels.arrays import Array


@dataclass(frozen=True)
class EStepResult:
    """The sums of an E-step over some rows: weight, log-likelihood, counts and statistics."""

    weight: float  # Σ w
    score: float  # the log-likelihood Σ w ln Σ_k π_k p(x | θ_k), where w is a row's weight
    counts: Array  # Σ w φ, (K,), where φ is a row's responsibilities
    stats: Any  # the family's statistics

    def __add__(self, other: Self) -> "EStepResult":
        return EStepResult(
            weight=self.weight + other.weight,
            score=self.score + other.score,
            counts=self.counts + other.counts,
            stats=self.stats + other.stats,
        )


@dataclass(frozen=True)
class BatchResult:
    """The fused E-step of one `Batch` of rows."""

    e_step: EStepResult  # if the batch has noise, the last of its `counts` is the noise's
    resp: Array | None  # w·φ, (n, K), if the batch has `other_logs`
