"""The result of an E-step, which adds over any split of the rows."""

from dataclasses import dataclass
from typing import Any, Self

from daskem.kernels.arrays import Array


@dataclass(frozen=True)
class EStepResult:
    """What an E-step learns from some rows. The likelihood rides along, so it costs no pass."""

    weight: float  # Σ w
    score: float  # Σ w ln Σ_k π_k p(x | θ_k)
    counts: Array  # Σ w φ, (K,)
    stats: Any  # the family's statistics

    def __add__(self, other: Self) -> "EStepResult":
        return EStepResult(
            weight=self.weight + other.weight,
            score=self.score + other.score,
            counts=self.counts + other.counts,
            stats=self.stats + other.stats,
        )
