"""Which candidates of a search may still win, judged by the runs of a brief search for a start."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from itertools import pairwise

import numpy as np

from daskem.em.criteria import CandidateScores
from daskem.em.iteration.plain import EMState

# Nats for each coordinate of the means, which is what fitting one to noise gains. Local optima that
# hold the same clusters differ by about their sum.
_GAIN_PER_COORDINATE = 0.5
_GAIN_FACTOR = 2  # any candidate may gain so many times the most that another has gained


class Standings:
    """The candidates that wait for the whole search, and the best of those that have had it.

    Each candidate has a number, by which the arguments are keyed. The lowest `cost` wins.
    """

    def __init__(
        self,
        runs: Mapping[int, EMState],
        n_parameters: Mapping[int, int],
        cost: Callable[[CandidateScores], float],
    ) -> None:
        self._runs = runs
        self._n_parameters = n_parameters
        self._cost = cost
        self._next_larger = _next_larger(runs)
        self._costs = {i: self._cost_at(i, run.scores[-1]) for i, run in runs.items()}
        self._bounds = {i: self._cost_at(i, self._optimistic_score(i)) for i in runs}
        self._waiting = sorted(runs, key=self._costs.__getitem__)
        self._best: int | None = None
        self._best_cost = np.inf
        self._largest_gain = 0.0

    def pop_contender(self) -> int | None:
        """Return the best waiting candidate that may win, which then waits no more, or None."""
        contender = next(filter(self._may_win, self._waiting), None)
        if contender is not None:
            self._waiting.remove(contender)
        return contender

    def record(self, i: int, run: EMState, classified: float) -> None:
        """Take note of the sound run that the whole search found, and its classified likelihood."""
        gain = self._costs[i] - self._cost_at(i, run.scores[-1])
        self._largest_gain = max(self._largest_gain, gain)
        cost = self._cost_at(i, run.scores[-1], classified)
        if cost < self._best_cost:
            self._best, self._best_cost = i, cost

    def _may_win(self, i: int) -> bool:
        """Return whether the whole search might take a candidate past the best so far."""
        # A brief run that has missed a cluster looks like the best with a component to spare.
        if self._best is None or i == self._next_larger.get(self._best):
            return True
        bound = min(self._bounds[i], self._costs[i] - _GAIN_FACTOR * self._largest_gain)
        return bound < self._best_cost

    def _optimistic_score(self, i: int) -> float:
        """Return the log-likelihood per row that the whole search might reach for a candidate.

        If its brief run has misplaced a component, it may gain as much as one more component does.
        """
        run = self._runs[i]
        if run.model.n_components == 1:
            return run.scores[-1]
        larger = self._runs[self._next_larger.get(i, i)]
        gain = _GAIN_PER_COORDINATE * run.model.params.means.size / run.weight
        return float(max(run.scores[-1] + gain, larger.scores[-1]))

    def _cost_at(self, i: int, score: float, classified: float | None = None) -> float:
        """Return a candidate's cost at a log-likelihood per row. By default labels are certain."""
        weight = self._runs[i].weight
        scores = CandidateScores(
            n_parameters=self._n_parameters[i],
            weight=weight,
            log_likelihood=score * weight,
            classified=score * weight if classified is None else classified,
        )
        return self._cost(scores)


def _next_larger(runs: Mapping[int, EMState]) -> dict[int, int]:
    """Return for each candidate the one of its family that comes next in size, if there is one."""
    by_family = defaultdict(list)
    for i in sorted(runs, key=lambda i: runs[i].model.n_components):
        by_family[runs[i].model.family].append(i)
    return {i: larger for each in by_family.values() for i, larger in pairwise(each)}
