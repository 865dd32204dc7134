"""The loop of split-and-merge EM: propose a few moves, race them, and keep any that is better."""

from dataclasses import replace
from itertools import chain, islice

import numpy as np

from daskem.em.driver import RunESteps
from daskem.em.initialization.race import Race, Start
from daskem.em.initialization.scoring import ScoredRun
from daskem.em.initialization.split_merge.moves import Move, SplitMergeGains
from daskem.em.initialization.split_merge.proposals import propose
from daskem.errors import DaskemError
from daskem.kernels.arrays import Array

_MOVES_PER_ATTEMPT = 3  # they come ranked, and the estimates are made anew for each attempt
_MAX_FAILURES = 3  # attempts in a row; each makes other cuts, so one failure proves little
_STEPS_PER_PROPOSAL = 20  # what estimating all merges and splits costs, in E-steps on the sample
_MIN_PRUNING_STEPS = 3 * _STEPS_PER_PROPOSAL  # pruning was asked for, so it gets some budget
_MIN_USED_SHARE = 1e-6  # of the rows; a pruned component keeps less, but seldom exactly 0


def improve_by_split_merge(
    best: ScoredRun, race: Race, run_e_steps: RunESteps, *, points: Array, seed: int
) -> ScoredRun:
    """Make moves from a run until they keep failing or the race's limits are spent.

    Return the best run found. `points`, (n, d), are the sample's rows as k-means sees them.
    """
    rng = np.random.default_rng([seed, 1])
    prunes = best.run.model.rule.prunes
    if prunes:
        race = replace(race, max_steps=max(race.max_steps, _MIN_PRUNING_STEPS))
    tried_moves: set[Move] = set()
    n_failures = 0
    while n_failures < _MAX_FAILURES and _can_afford_a_move(race):
        attempts = range(n_failures, n_failures + race.n_attempts)
        starts: list[Start] = []
        try:
            for proposals in propose(best.run.model, race, points, attempts, rng=rng):
                moves = _next_moves(proposals.gains, tried_moves, race, prunes=prunes)
                tried_moves.update(moves)
                starts += map(proposals.start_after, moves)
        except (DaskemError, np.linalg.LinAlgError):  # the family cannot start from such clusters
            break
        if not starts:
            break

        winner, state = race.run(best, starts, run_e_steps)
        race = replace(race, max_rounds=race.max_rounds - state.n_rounds)
        has_pruned = prunes and _n_used_components(winner) < _n_used_components(best)
        if not has_pruned:  # pruning was asked for, so it is not charged to the budget
            race = replace(race, max_steps=race.max_steps - (state.n_steps + _STEPS_PER_PROPOSAL))

        if winner.adjusted_objective > best.adjusted_objective + race.margin:
            best = winner
            tried_moves.clear()
            n_failures = 0
        else:
            n_failures += len(attempts)
    return best


def _can_afford_a_move(race: Race) -> bool:
    """Return whether a race's remaining budget pays for a proposal and some steps after it."""
    return race.max_rounds > 0 and race.max_steps > _STEPS_PER_PROPOSAL


def _next_moves(
    gains: SplitMergeGains, tried: set[Move], race: Race, *, prunes: bool
) -> list[Move]:
    """Return the most promising untried moves. If the rule prunes, merges go first."""
    moves = gains.swaps()
    if prunes:
        component_costs = race.scorer.size.per_component * np.log1p(
            gains.counts
        )  # about what the prior charges
        moves = chain(gains.prunings(component_costs), moves)
    untried = (move for move in moves if move not in tried)
    return list(islice(untried, _MOVES_PER_ATTEMPT))


def _n_used_components(scored: ScoredRun) -> int:
    """Return how many of a run's components have not been pruned."""
    counts = scored.run.counts
    return int((counts > _MIN_USED_SHARE * counts.sum()).sum())
