"""The search for a start: race varied starts on the sample, and then the winner's neighbours."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice

import numpy as np

from daskem.em.driver import Sweep, finish
from daskem.em.initialization.moves import Move
from daskem.em.initialization.overclustering import Opener, overcluster_and_merge, suits
from daskem.em.initialization.race import Entry, Race, Standings, StartScorer
from daskem.em.initialization.seeding import Starts
from daskem.em.initialization.split_merge import MOST_COMPONENTS, SplitMergeProposals
from daskem.em.iteration.config import EMConfig
from daskem.em.iteration.plain import EMState, PlainEM
from daskem.em.iteration.stopping import PlateauRule
from daskem.errors import DaskemError
from daskem.families import capabilities
from daskem.model.mixture import Model
from daskem.model.size import ModelSize

# The budget counts steps, each one model's E-step on the sample, and never seconds.
_FREE_WORK = 2e10  # multiplications that any fit may spend
_PASSES = 20  # or as many as this many passes over all rows take
_STEPS_A_START, _MOST_STARTS = 15, 10
_MOST_SPECIAL_STARTS = 2  # of each kind; they come ranked, so the later ones seldom win
_STEPS_A_SURVEY = 20  # of a neighbourhood
_MOVES_A_ROUND, _PATIENCE = 3, 3
_TELLING_ROWS = 25


@dataclass(frozen=True)
class StartSearch:
    config: EMConfig
    size: ModelSize
    row_work: int

    def suits(self, starts: Starts) -> bool:
        """With so many components that the sample has few rows of each, it can tell nothing."""
        k = starts.seeding.n_components
        return k <= MOST_COMPONENTS or len(starts.drawn.rows) >= _TELLING_ROWS * k

    def best(self, starts: Starts, restart: int, opener: Opener, n_rows: int) -> Model:
        """Return the best model found, fit to start on all rows."""
        budget = self._budget(len(starts.drawn.rows), starts.seeding.n_components, n_rows)
        with np.errstate(all="ignore"):
            ahead = _special_starts(starts, restart, _n_starts(budget))
            if _may_move(starts) and suits(starts, self.size):
                with suppress(ValueError):
                    model, settled = overcluster_and_merge(starts, restart, self.size, opener)
                    spent = settled and _n_starts(budget) == 1
                    if spent and not _outdone(model, ahead, starts, opener):
                        return model
                    ahead.append(model)
            with opener(starts.drawn) as sweep:
                return self._raced(starts, restart, sweep, budget, ahead)

    def _raced(
        self, starts: Starts, restart: int, sweep: Sweep, budget: float, ahead: Sequence[Model]
    ) -> Model:
        drawn = starts.drawn
        n, plain = len(drawn.rows), self.config.plain
        rough = PlainEM(PlateauRule(0.05 * self.size.n_parameters, most_rows=n), plain.max_iter)
        climber = replace(self.config, plain=rough).strategy()
        scorer = StartScorer(drawn, self.size)
        margin = 0.01 * capabilities.score_unit(starts.seeding.family) / n
        race = Race(climber, scorer, plain.max_iter, budget / 2, margin)
        first, *others = *starts.varied(restart, _n_starts(budget)), *ahead
        best, spent = _winner(race, sweep, scorer.entry(EMState.start(first)), others)
        if _may_move(starts) and best.merit > -np.inf:
            rounds, steps = race.most_rounds - spent.n_rounds, budget - spent.n_steps
            race = replace(race, most_rounds=rounds, most_steps=steps)
            best = _moved(race, sweep, starts, starts.seeds[restart], best)
        model, summary = best.run.model, best.run.summary
        if summary is None or best.merit == -np.inf:
            return first
        return (
            replace(model, tentative=False)
            if drawn.has_all_rows
            else model.hedged(summary.stats, 1 / n)
        )

    def _budget(self, n: int, k: int, n_rows: int) -> float:
        row_work = self.row_work + 30 * k  # for the softmax
        affordable = max(_FREE_WORK / row_work, _PASSES * n_rows) / n
        return min(affordable, 100 + 40 * k, 2 * n)


def _n_starts(budget: float) -> int:
    return int(np.clip(budget / 2 // _STEPS_A_START, 1, _MOST_STARTS))


def _special_starts(starts: Starts, restart: int, n_starts: int) -> list[Model]:
    """Return the starts for the data that k-means serves badly: correlated or discrete columns."""
    models: list[Model] = []
    if not _pinned(starts):
        n_tries = min(n_starts, _MOST_SPECIAL_STARTS)
        for method in (starts.whitened, starts.from_short_runs):
            with suppress(ValueError):  # a component collapsed, and the other starts remain
                models.extend(method(restart, n_tries))
    return models


def _outdone(model: Model, rivals: Sequence[Model], starts: Starts, opener: Opener) -> bool:
    """Whether one of these starts fits the sample better than the model, even before any EM."""
    if not rivals:
        return False
    with opener(starts.drawn) as sweep:
        own, *others = sweep([model, *rivals])
    return any(other.score > own.score for other in others)


def _moved(race: Race, sweep: Sweep, starts: Starts, seed: int, best: Entry) -> Entry:
    """Move to a better neighbour again and again, until that keeps failing or costs too much."""
    rng, tried, n_failures = np.random.default_rng([seed, 1]), set[Move](), 0
    if prunes := best.run.model.rule.prunes:
        race = replace(race, most_steps=max(race.most_steps, 3 * _STEPS_A_SURVEY))
    while n_failures < _PATIENCE and race.most_rounds > 0 and race.most_steps > _STEPS_A_SURVEY:
        try:
            near = SplitMergeProposals(
                best.run.model, starts.clouds[0].points, race.scorer, n_failures, rng
            )
            cost = race.scorer.size.each * np.log1p(near.prospects.counts)
            offered = chain(near.prospects.prunings(cost) if prunes else (), near.prospects.swaps())
            moves = list(islice((move for move in offered if move not in tried), _MOVES_A_ROUND))
            models = [near.model(move) for move in moves]
        except DaskemError:  # the family cannot start from such clusters
            break
        if not models:
            break
        winner, spent = _winner(race, sweep, best, models)
        free = prunes and _in_use(winner) < _in_use(best)  # pruning is what was asked for
        steps = race.most_steps - (0 if free else spent.n_steps + _STEPS_A_SURVEY)
        race = replace(race, most_rounds=race.most_rounds - spent.n_rounds, most_steps=steps)
        if winner.merit > best.merit + race.margin:
            best, tried, n_failures = winner, set(), 0
        else:
            tried, n_failures = tried | {*moves}, n_failures + 1
    return best


def _winner(
    race: Race, sweep: Sweep, holder: Entry, models: Sequence[Model]
) -> tuple[Entry, Standings]:
    entries = holder, *(race.scorer.entry(EMState.start(model)) for model in models)
    standings = finish(race, sweep, Standings(entries))
    winner = standings.entries[race.leader(standings.entries)]
    if winner is holder or winner.merit == -np.inf:
        return holder, standings
    return race.scorer.entry(winner.run), standings  # its components may have moved to other rows


def _may_move(starts: Starts) -> bool:
    """Whether the components may be renumbered, and are neither too few nor too many."""
    seeding, k = starts.seeding, starts.seeding.n_components
    return not _pinned(starts) and 2 - seeding.rule.prunes < k <= MOST_COMPONENTS


def _pinned(starts: Starts) -> bool:
    """Whether given values or known labels fix which component is which."""
    seeding = starts.seeding
    return bool(seeding.fields or seeding.weights is not None or (starts.drawn.labels >= 0).any())


def _in_use(entry: Entry) -> int:
    assert entry.run.summary is not None
    counts = entry.run.summary.counts
    return int((counts > 1e-6 * counts.sum()).sum())
