"""Backtracking, for an M-step that overshoots."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

from daskem.em.iteration.backtracking import Backtracking
from daskem.em.iteration.plain import EMState, PlainEM
from daskem.em.iteration.stopping import SmallStep
from daskem.errors import DataError
from tests.em.problems import Counts, RateParams, exact_histogram, mixture, never

PLAIN = PlainEM(SmallStep(1e-12), max_iter=200)
BACKTRACKING = Backtracking(PLAIN, if_sufficient=PLAIN)


@dataclass(frozen=True)
class Overshooting(Counts):
    """Its M-step goes so many times as far as it should."""

    factor: float = 12.0

    exact_m_step = False

    def maximize(self, params, stats, fixed):
        best = super().maximize(params, stats, fixed)
        return RateParams(params.rates + self.factor * (best.rates - params.rates))


@dataclass(frozen=True)
class NeverShorter(Overshooting):
    def backtrack(self, old, new):
        return new


def two_clusters():
    return exact_histogram([0.4, 0.6], [3, 20])


def test_it_reaches_the_optimum_and_the_objective_never_falls():
    data = two_clusters()
    run = data.states(BACKTRACKING, mixture([0.5, 0.5], [5, 15], Overshooting()))[-1]
    assert run.converged
    assert np.diff(run.history).min() > -1e-12
    np.testing.assert_allclose(run.model.params.rates, [3, 20], atol=1e-4)
    assert any((model.params.rates < 0).any() for (model,) in data.passes)


def test_each_step_starts_nearly_as_short_as_the_last():
    data = two_clusters()
    run = data.states(BACKTRACKING, mixture([0.5, 0.5], [5, 15], Overshooting(factor=200)))[-1]
    # Each step needs seven halvings, and starting from the full length would try them all.
    assert run.converged
    assert len(data.passes) < 2 * run.n_iter + 10


def test_a_step_that_cannot_be_made_to_rise_is_named():
    start = mixture([0.4, 0.6], [4, 18], NeverShorter(factor=-1))
    with pytest.raises(DataError, match=r"NeverShorter\.maximize lowers the objective"):
        two_clusters().states(BACKTRACKING, start)


def test_a_slight_loss_is_taken_for_rounding_once_a_shorter_step_has_it_too():
    data = two_clusters()
    start = mixture([0.5, 0.5], [5, 15], Overshooting())
    result = data.e_step(start)
    slight_loss = replace(result, score=result.score - 1e-7 * result.weight)
    run = BACKTRACKING.advance(EMState.start(start), [result])
    rejected = BACKTRACKING.advance(run, [slight_loss])
    accepted = BACKTRACKING.advance(rejected, [slight_loss])
    assert (rejected.n_iter, accepted.n_iter) == (0, 1)


def test_an_exact_m_step_is_left_to_the_other_strategy():
    strategy = Backtracking(PLAIN, if_sufficient=PlainEM(never, max_iter=2))
    assert two_clusters().states(strategy, mixture([0.5, 0.5], [5, 15]))[-1].n_iter == 2
