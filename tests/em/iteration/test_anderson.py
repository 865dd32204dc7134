"""Anderson acceleration, on a problem that plain EM crawls through."""

from dataclasses import replace

import numpy as np
import pytest

from daskem.em.driver import drive_to_end
from daskem.em.iteration.anderson import AndersonEM
from daskem.em.iteration.lookahead import SampleLookahead
from daskem.em.iteration.plain import PlainEM
from daskem.em.iteration.stopping import SmallStep
from tests.em.problems import death_notices, exact_histogram, mixture

START = mixture([0.3, 0.7], [1, 2.5])
PLAIN = PlainEM(SmallStep(1e-13), max_iter=200)
ANDERSON = AndersonEM(PLAIN, SampleLookahead())
TRUTH = mixture([0.35, 0.65], [1.2, 2.7])


def first_extrapolation(data):
    return next(run for run in data.states(ANDERSON, START) if run.wrapper_state.length > 0)


def test_it_reaches_an_optimum_that_plain_em_is_still_far_from():
    data = exact_histogram(TRUTH.weights, TRUTH.params.rates)
    run = data.states(ANDERSON, START)[-1]
    assert run.converged
    assert len(data.passes) < 50
    np.testing.assert_allclose(run.model.params.rates, TRUTH.params.rates, atol=1e-4)
    assert np.abs(data.textbook_em(START, 200).params.rates - TRUTH.params.rates).max() > 1e-2


def test_it_leaves_a_saddle_sooner_than_plain_em():
    data = exact_histogram(TRUTH.weights, TRUTH.params.rates)
    near_saddle = mixture([0.5, 0.5], [2.174, 2.176])
    run = data.states(AndersonEM(replace(PLAIN, max_iter=15), SampleLookahead()), near_saddle)[-1]
    plain = data.textbook_em(near_saddle, len(data.passes))
    assert np.ptp(run.model.params.rates) > 10 * np.ptp(plain.params.rates)


@pytest.mark.parametrize("score", [-1e6, np.nan, np.inf])
def test_a_failed_extrapolation_gives_way_to_the_plain_step(score):
    data = death_notices()
    before = first_extrapolation(data)
    after = ANDERSON.advance(before, [replace(data.e_step(before.candidate), score=score)])
    assert after.history == before.history
    expected = data.textbook_em(before.model, 1)
    np.testing.assert_allclose(after.candidate.params.rates, expected.params.rates, rtol=1e-12)
    assert after.wrapper_state.max_length < before.wrapper_state.max_length


def test_a_success_at_the_longest_length_allows_a_longer_one():
    data = death_notices()
    limits = [run.wrapper_state.max_length for run in data.states(ANDERSON, START)]
    assert max(limits) > limits[0]


def test_an_extrapolation_that_gains_nothing_does_not_end_the_run():
    data = death_notices()
    before = first_extrapolation(data)
    no_gain = replace(data.e_step(before.candidate), score=before.e_step_result.score)
    after = ANDERSON.advance(before, [no_gain])
    assert after.n_iter == before.n_iter + 1
    assert not after.converged
    assert not after.candidate.tentative


def test_a_run_resumed_from_any_state_ends_the_same():
    data = death_notices()
    states = data.states(ANDERSON, START)
    for state in states[::5]:
        assert drive_to_end(ANDERSON, data, state).history == states[-1].history
