"""Stepwise online EM (Cappé and Moulines, 2009): blend each batch's statistics into those held."""

from dataclasses import dataclass

from daskem.core.statistics import Statistics
from daskem.model.fitted import OnlineState


@dataclass(frozen=True)
class Stepwise:
    rate: float | None  # a constant step, or None for one that decays
    decay: float

    def step(self, memory: OnlineState, weight: float) -> float:
        """Return a new batch's share of the blend: t^−decay for the t-th of equal batches."""
        if self.rate is not None:
            return self.rate
        share = weight / (memory.weight + weight)
        # The first bounds a small batch's share, and the second keeps a large one's under 1.
        return min(share * (memory.n_batches + 1) ** (1 - self.decay), share**self.decay)

    def absorb(self, memory: OnlineState, stats: Statistics) -> OnlineState:
        old, new = float(memory.stats.count.sum()), float(stats.count.sum())
        step = self.step(memory, new)
        total = old + new  # against a prior, the blend stands for all rows
        blend = ((1 - step) * total / old) * memory.stats + (step * total / new) * stats
        return OnlineState(blend, memory.weight + new, memory.n_batches + 1)
