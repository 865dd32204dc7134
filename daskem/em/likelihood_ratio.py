"""The fits behind a bootstrap likelihood-ratio test (McLachlan, 1987), as a strategy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from daskem.em.fit import Fit, FitState
from daskem.em.lockstep import Lockstep
from daskem.em.results import FitResult
from daskem.kernels.arrays import Array
from daskem.passes.reduction import Reduction
from daskem.passes.simulation import OnReplicate, Repetition, Simulation

#: The states of the smaller fit and of the larger one.
FitStates: TypeAlias = tuple[FitState, ...]


@dataclass(frozen=True)
class NestedFits:
    """Fits K and K + 1 components side by side, to the table or to one replicate of it."""

    fits: Sequence[Fit]
    #: None for the observed values.
    simulation: Simulation | None
    #: None if the rows have no frequencies.
    repetition: Repetition | None

    def start(self, n_rows: int) -> FitStates:
        """Return the states before the first pass over a table of `n_rows` rows."""
        n_rows = n_rows if self.repetition is None else self.repetition.n_rows
        return tuple(fit.start(n_rows) for fit in self.fits)

    def propose(self, states: FitStates) -> Sequence[Reduction]:
        """Return one reduction that holds those of both fits, or none once both have ended."""
        reductions = Lockstep(self.fits).propose(states)
        return [OnReplicate(reductions, self.simulation, self.repetition)] if reductions else []

    def advance(self, states: FitStates, results: Sequence[Any]) -> FitStates:
        """Give each fit the totals of its own reductions."""
        return Lockstep(self.fits).advance(states, results[0].parts)


def log_likelihood(state: FitState) -> float:
    """Return the log-likelihood that a fit reached, under the weights as they were given."""
    return FitResult(state).e_step_result.score / state.weight_scale


def likelihood_ratio(states: FitStates) -> float:
    """Return twice the larger fit's gain in log-likelihood.

    The larger model contains the smaller, so a search that found nothing better has gained 0.
    """
    smaller, larger = map(log_likelihood, states)
    return max(2 * (larger - smaller), 0.0)


def bootstrap_p_value(statistic: float, replicates: Array) -> float:
    """Return (1 + exceedances) / (1 + replicates). A tie counts, and so does a failure's NaN."""
    return (1 + int(np.count_nonzero(~(replicates < statistic)))) / (1 + len(replicates))
