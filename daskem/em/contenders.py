"""On a small table, only the candidates that may win a search get the whole search for a start.

There that search costs far more than the fit itself. So plain Gaussian candidates first get a brief
one, all together. Then, from the best down, each gets the whole search if it might still beat the
best so far. Its start is then the one that it has alone. The others keep their brief starts.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from daskem.em.criteria import CandidateScores
from daskem.em.degeneracy import disqualifications
from daskem.em.fit import Fit
from daskem.em.initialization.restarts import Restarts
from daskem.em.initialization.stacked.brief import search_briefly
from daskem.em.initialization.stacked.race import can_stack
from daskem.em.initialization.stacked.stacks import GaussianStack
from daskem.em.iteration.plain import EMState
from daskem.em.standings import Standings
from daskem.errors import DaskemError
from daskem.model.mixture import Model
from daskem.passes.samples.weighted import WeightedSample

_MIN_CANDIDATES = 6  # of fewer, too many would get the whole search for the brief one to save time
_MAX_COLUMNS = 50  # on more, its principal axes are dear, and its few starts prove little


def with_contenders(fits: Sequence[Fit], cost: Callable[[CandidateScores], float]) -> list[Fit]:
    """Return fits of the same rows that find their starts together. The lowest `cost` will win."""
    find_starts = _Contenders(fits, cost).find_starts
    return [replace(fit, find_starts=partial(find_starts, i)) for i, fit in enumerate(fits)]


@dataclass
class _Contenders:
    """Finds the starts of all fits that take part, once the first of them has its sample."""

    fits: Sequence[Fit]
    cost: Callable[[CandidateScores], float]
    #: By the position of the fit. They depend only on the rows, so a checkpoint need not hold them.
    _starts: dict[int, Model] | None = field(default=None, init=False)

    def find_starts(self, index: int, restarts: Restarts) -> list[Model]:
        """Return the starts of one fit, which searches by itself if none has been found for it."""
        fit = self.fits[index]
        if self._starts is None and self._takes_part(fit, restarts.sample):
            self._starts = self._find_all(restarts)
        if self._starts and index in self._starts:
            return [self._starts[index]]
        return fit.find_starts(restarts)

    def _takes_part(self, fit: Fit, sample: WeightedSample) -> bool:
        """Return whether a fit is plain Gaussian, starts as by default, and shares the sample."""
        seeding, first = fit.seeding, self.fits[0]
        return (
            GaussianStack.suits(seeding.family)
            and (fit.search is not None or seeding.n_components == 1)
            and (seeding.method, seeding.n_init, seeding.params) == ("kmeans", 1, None)
            and (fit.seed, fit.effective_size) == (first.seed, first.effective_size)
            and can_stack(seeding, sample, fit.row_work)
            and seeding.n_components <= len(sample.rows)
            and sample.rows.values.shape[1] <= _MAX_COLUMNS
        )

    def _find_all(self, restarts: Restarts) -> dict[int, Model]:
        """Return the starts of the fits that take part, given the restarts of any of them."""
        sample = restarts.sample
        fits = {i: fit for i, fit in enumerate(self.fits) if self._takes_part(fit, sample)}
        # Candidates that differ in any other setting, such as `tol`, would get the same run.
        n_distinct = len({(fit.seeding.family, fit.seeding.n_components) for fit in fits.values()})
        if not _MIN_CANDIDATES <= n_distinct == len(fits):
            return {}
        runs = _brief_runs(fits, sample, restarts.seed)
        starts = {i: run.model for i, run in runs.items()}
        standings = Standings(runs, {i: fits[i].size.n_parameters for i in runs}, self.cost)
        while (i := standings.pop_contender()) is not None:
            fit = fits[i]
            try:
                starts[i] = _whole_search(fit, restarts)
                run = EMState.start(starts[i]).accept(sample.e_step(starts[i]))
            except DaskemError:  # which the fit meets again by itself, and reports
                del starts[i]
                continue
            if not disqualifications(run, fit.validator.columns, fit.size, len(sample.rows)):
                standings.record(i, run, sample.weights @ run.model.likeliest(sample.rows)[1])
        return starts


def _brief_runs(fits: dict[int, Fit], sample: WeightedSample, seed: int) -> dict[int, EMState]:
    """Return the best run of a brief search for each fit that has one."""
    sizes: dict[Any, dict[int, int]] = defaultdict(dict)
    for i, fit in fits.items():
        sizes[fit.seeding.family][fit.seeding.n_components] = i
    with np.errstate(all="ignore"):
        runs = search_briefly({family: list(each) for family, each in sizes.items()}, sample, seed)
    return {sizes[family][k]: run for (family, k), run in runs.items()}


def _whole_search(fit: Fit, restarts: Restarts) -> Model:
    """Return the start that a fit finds alone, given the restarts of another on the same sample."""
    own = replace(restarts, seeding=fit.seeding, search=fit.search, open_sample=fit.open_sample)
    (model,) = fit.find_starts(own)
    return model
