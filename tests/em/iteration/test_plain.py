"""Plain EM, against the textbook's loop."""

from dataclasses import replace

import numpy as np
import pytest

from daskem.em.iteration.plain import PlainEM
from daskem.em.iteration.stopping import SmallStep
from daskem.model.weight_rules import Dirichlet
from tests.em.problems import death_notices, mixture, never

START = mixture([0.5, 0.5], [1, 4])


@pytest.mark.parametrize("max_iter", [0, 1, 7])
def test_it_takes_the_textbooks_steps_with_one_pass_each(max_iter):
    data = death_notices()
    run = data.states(PlainEM(never, max_iter), START)[-1]
    expected = data.textbook_em(START, max_iter)
    np.testing.assert_allclose(run.model.params.rates, expected.params.rates, rtol=1e-12)
    np.testing.assert_allclose(run.model.weights, expected.weights, rtol=1e-12)
    assert run.history[-1] * run.weight == pytest.approx(data.e_step(expected).score, rel=1e-12)
    assert (run.n_iter, len(data.passes), run.converged) == (max_iter, max_iter + 1, False)


@pytest.mark.parametrize("lag", [0, 1])
def test_it_stops_so_many_iterations_after_the_first_small_gain(lag):
    history = death_notices().states(PlainEM(never, 100), START)[-1].history
    first_small = 1 + np.argmax(np.diff(history) < 1e-4)
    run = death_notices().states(PlainEM(SmallStep(1e-4), 100, lag), START)[-1]
    assert (run.n_iter, run.converged) == (first_small + lag, True)


def test_a_run_that_converges_in_its_last_iteration_says_so_despite_a_lag():
    needed = death_notices().states(PlainEM(SmallStep(1e-4), 100), START)[-1].n_iter
    assert death_notices().states(PlainEM(SmallStep(1e-4), needed, lag=1), START)[-1].converged


def test_the_history_includes_a_prior_and_the_scores_do_not():
    data = death_notices()
    run = data.states(PlainEM(never, 2), replace(START, rule=Dirichlet(11.0)))[-1]
    log_likelihood = data.e_step(run.model).score
    log_prior = 10 * np.log(run.model.weights).sum()
    assert run.scores[-1] * run.weight == pytest.approx(log_likelihood)
    assert run.history[-1] * run.weight == pytest.approx(log_likelihood + log_prior)
