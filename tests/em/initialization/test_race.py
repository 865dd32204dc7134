"""The race between starts, and the score that decides it."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

from daskem.em.initialization.race import Race
from daskem.em.initialization.scoring import StartScorer
from daskem.em.iteration.plain import EMState, PlainEM
from daskem.em.iteration.stopping import SmallStep
from daskem.errors import DataError
from daskem.model.size import ModelSize
from tests.em.problems import Counts, exact_histogram, mixture, never

SIZE = ModelSize(6, 2, 0.0)
THIRDS = np.full(3, 1 / 3)
GOOD = mixture(THIRDS, [1, 30, 45])
STUCK = mixture(THIRDS, [2, 2, 40])  # EM never separates equal components


@dataclass(frozen=True)
class Degenerate(Counts):
    def diagnose(self, params, stats, columns):
        return ["A component has collapsed."]


@dataclass(frozen=True)
class Failing(Counts):
    def maximize(self, params, stats, fixed):
        raise DataError("no M-step")


def three_clusters():
    return exact_histogram(THIRDS, [2, 20, 60])


def run_race(incumbent, *challengers, **settings):
    """Return the winner, the last state, and the number of models in each pass."""
    data = three_clusters()
    scorer = StartScorer(data.as_sample(), SIZE)
    race = Race(PlainEM(SmallStep(1e-10), 100), scorer, max_rounds=100, max_steps=1e9, margin=1e-6)
    race = replace(race, **settings)
    winner, state = race.challenge(scorer.score(EMState.start(incumbent)), challengers, data)
    return winner, state, [len(models) for models in data.passes]


def test_the_start_that_ends_highest_wins():
    winner, _, _ = run_race(STUCK, STUCK, GOOD)
    np.testing.assert_allclose(winner.run.model.params.rates, [2, 20, 60], rtol=1e-4)


def test_a_hopeless_run_is_left_behind_while_the_leader_goes_on():
    _, state, _ = run_race(GOOD, STUCK, strategy=PlainEM(never, max_iter=20))
    leader, hopeless = state.runs
    assert leader.run.n_iter == 20
    assert 3 <= hopeless.run.n_iter < 10


def test_the_incumbent_keeps_its_place_against_a_gain_within_the_margin():
    winner, state, _ = run_race(STUCK, GOOD, margin=100.0)
    assert state.runs[1].adjusted_objective > winner.adjusted_objective
    assert np.ptp(winner.run.model.params.rates[:2]) == 0


def test_a_more_degenerate_run_does_not_win_by_a_higher_score():
    winner, state, _ = run_race(STUCK, replace(GOOD, family=Degenerate()))
    assert state.runs[1].adjusted_objective > winner.adjusted_objective
    assert winner.n_problems == 0


def test_a_run_that_fails_drops_out_and_any_other_may_win():
    winner, state, _ = run_race(
        replace(STUCK, family=Failing()), replace(GOOD, family=Degenerate())
    )
    assert not state.runs[0].has_score
    assert winner.run.converged


def test_after_its_steps_only_the_leader_goes_on_and_after_its_rounds_none():
    slow = PlainEM(never, max_iter=100)
    _, state, sizes = run_race(GOOD, STUCK, STUCK, strategy=slow, max_steps=6, max_rounds=5)
    assert sizes == [3, 3, 1, 1, 1]
    assert (state.n_rounds, state.n_steps) == (5, 9)


def test_the_field_is_halved_every_six_rounds_however_hopeful_it_is():
    slow = PlainEM(never, max_iter=100)
    _, _, sizes = run_race(*[GOOD] * 8, strategy=slow, max_rounds=20, margin=-1.0)
    assert sizes == [8] * 6 + [4] * 6 + [2] * 8


@pytest.mark.parametrize(
    ("scale", "family", "penalty"),
    [(1, Counts(), 0), (1, Degenerate(), 7 * 2), (11, Counts(), 2 * 6 * 10)],
    ids=["none", "degenerate", "overfitted"],
)
def test_the_score_is_the_objective_less_its_penalties(scale, family, penalty):
    counts = np.random.default_rng(0).poisson([2, 20, 60], (100, 3)).reshape(-1, 1)
    sample = three_clusters().as_sample()
    roles = {"sample_weight": np.ones(300), "labels": np.full(300, -1)}
    rows = replace(sample.rows, values=counts.astype(float), roles=roles)
    sample = replace(sample, rows=rows, weights=np.full(300, float(scale)))
    model = replace(GOOD, family=family)
    run = EMState.start(model).accept(sample.e_step(model))
    scored = StartScorer(sample, SIZE).score(run)
    assert (run.history[-1] - scored.adjusted_objective) * run.weight == pytest.approx(penalty)


@pytest.mark.parametrize(("scale", "excess_weight"), [(1, 0), (11, 10)], ids=["all", "sampled"])
def test_a_small_component_pays_for_its_pick_of_the_sampled_rows(scale, excess_weight):
    sizes = [5, 145, 150]
    rates = np.array([2.0, 200.0, 2000.0])
    counts = np.random.default_rng(0).poisson(rates.repeat(sizes))[:, None]
    sample = three_clusters().as_sample()
    roles = {"sample_weight": np.ones(300), "labels": np.full(300, -1)}
    rows = replace(sample.rows, values=counts.astype(float), roles=roles)
    sample = replace(sample, rows=rows, weights=np.full(300, float(scale)))
    scorer = StartScorer(sample, SIZE)
    start = EMState.start(mixture(THIRDS, rates))  # whose weights are far from the rows' shares
    np.testing.assert_allclose(scorer.score(start).excess_weights, excess_weight)

    run = start.accept(sample.e_step(start.model))
    penalty = (run.history[-1] - scorer.score(run).adjusted_objective) * run.weight
    assert penalty == pytest.approx(excess_weight * 2 * (2 * 3 + 0.3 * np.log(50 / 5)))
