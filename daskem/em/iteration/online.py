"""Stepwise online EM (Cappé and Moulines, 2009): blend each batch's statistics into those held."""

from dataclasses import dataclass

from daskem.core.statistics.base import Statistics
from daskem.model.fitted import OnlineState


@dataclass(frozen=True)
class Stepwise:
    """The schedule by which online EM forgets older batches."""

    #: A constant step size, or None for one that decays.
    rate: float | None
    #: The exponent of that decay. The t-th of equal batches has a step size of t^−decay.
    decay: float

    def step_size(self, state: OnlineState, batch_weight: float) -> float:
        """Return the share of the blend that a new batch of this total weight gets."""
        if self.rate is not None:
            return self.rate
        share = batch_weight / (state.weight + batch_weight)
        # The first bounds a small batch's share, and the second keeps a large one's under 1.
        return min(share * (state.n_batches + 1) ** (1 - self.decay), share**self.decay)

    def absorb(self, state: OnlineState, stats: Statistics) -> OnlineState:
        """Return the state after a new batch, whose E-step gave these statistics."""
        held_weight = float(state.stats.count.sum())
        batch_weight = float(stats.count.sum())
        step_size = self.step_size(state, batch_weight)
        total = held_weight + batch_weight  # against a prior, the blend stands for all rows
        held_factor = (1 - step_size) * total / held_weight
        batch_factor = step_size * total / batch_weight
        blend = held_factor * state.stats + batch_factor * stats
        return OnlineState(blend, state.weight + batch_weight, state.n_batches + 1)
