"""Bias-corrected EM steps on the sample."""

from dataclasses import replace

import numpy as np
import pytest

from daskem.em.iteration.anderson import AndersonEM
from daskem.em.iteration.lookahead import SampleLookahead, larger_sample_size
from daskem.em.iteration.plain import EMState, PlainEM
from daskem.em.iteration.stopping import PlateauRule, SmallStep
from tests.em.problems import Histogram, exact_histogram, mixture

START = mixture([0.5, 0.5], [1, 5])
TRUTH = mixture([0.4, 0.6], [1.5, 4])
DATA = exact_histogram(TRUTH.weights, TRUTH.params.rates)
BIASED = exact_histogram([0.42, 0.58], [1.45, 4.1]).as_sample()
PLAIN = PlainEM(SmallStep(1e-13), max_iter=200)


def predicted_rates(sample, model, depth):
    stats = DATA.e_step(model).stats
    predicted = SampleLookahead(sample, depth).predict(model, stats, last_stats=None, depth=depth)
    return predicted.total[:, 0] / predicted.count


def test_a_sample_without_error_leads_as_far_as_many_plain_steps_would():
    plain_error = np.abs(DATA.textbook_em(START, 30).params.rates - TRUTH.params.rates).max()
    errors = predicted_rates(DATA.as_sample(), START, 1000) - TRUTH.params.rates
    assert np.abs(errors).max() < plain_error


def test_a_biased_sample_does_not_move_the_optimum():
    np.testing.assert_allclose(predicted_rates(BIASED, TRUTH, 8), TRUTH.params.rates, rtol=1e-9)


def test_a_biased_sample_still_leads_nearer_to_the_optimum_than_a_plain_step():
    plain_error = np.abs(DATA.textbook_em(START, 1).params.rates - TRUTH.params.rates).max()
    assert np.abs(predicted_rates(BIASED, START, 20) - TRUTH.params.rates).max() < plain_error / 2


@pytest.mark.parametrize(
    ("n_rows", "n_parameters", "depth", "max_e_steps"),
    [(2400, 3, 18, 10), (10**9, 3, 18, 30), (2400, 6, 13, 10)],
    ids=["half a pass", "the limit", "more parameters"],
)
def test_the_rows_pay_for_the_steps_and_the_sample_limits_the_depth(
    n_rows, n_parameters, depth, max_e_steps
):
    assert len(BIASED.rows) == 120
    lookahead = SampleLookahead.of(BIASED, n_rows, n_parameters)
    assert (lookahead.depth, lookahead.max_e_steps) == (depth, max_e_steps)


@pytest.mark.parametrize(("n_rows", "n_parameters"), [(480, 3), (2400, 7)])
def test_it_is_idle_with_few_rows_or_a_small_sample(n_rows, n_parameters):
    assert SampleLookahead.of(BIASED, n_rows, n_parameters).sample is None


@pytest.mark.parametrize(
    ("n_rows", "n_columns", "n_parameters", "size"),
    [
        (2_000_000, 8, 720, 125_000),
        (10**10, 8, 720, 2**17),
        (10**10, 32, 720, 2**16),
        (200_000, 8, 720, 0),
        (2_000_000, 1, 8, 0),
        (2_000_000, 8, 10_000, 0),
    ],
    ids=["one in 16", "the most rows", "the most values", "few rows", "ample", "too few anyway"],
)
def test_a_larger_sample_is_drawn_only_where_it_helps(n_rows, n_columns, n_parameters, size):
    sizes = {"n_rows": n_rows, "n_columns": n_columns, "n_parameters": n_parameters}
    assert larger_sample_size(22_000, **sizes) == size


def test_a_failed_look_ahead_goes_less_far_and_at_last_gives_way_to_the_plain_step():
    strategy = AndersonEM(PLAIN, SampleLookahead(BIASED, depth=12))
    run = strategy.advance(EMState.start(START), [DATA.e_step(START)])
    for depth in (4, 1):
        assert run.candidate.tentative
        run = strategy.advance(run, [replace(DATA.e_step(run.candidate), score=-1e9)])
        assert run.wrapper_state.lookahead_depth == depth
    expected = DATA.textbook_em(START, 1).params.rates
    np.testing.assert_allclose(run.candidate.params.rates, expected, rtol=1e-12)
    assert run.n_iter == 0


def default_fit(truth, start, seed):
    """Return the states of a fit to two million rows, and the nats by which it misses the best."""
    data = exact_histogram(truth.weights, truth.params.rates, n_rows=2e6)
    drawn = np.random.default_rng(seed).poisson(data.frequencies / 100) + 1e-9
    lookahead = SampleLookahead(Histogram(drawn).as_sample(100), depth=150)
    plain = PlainEM(PlateauRule.for_model(n_parameters=6, n_columns=1), max_iter=200)
    states = data.states(AndersonEM(plain, lookahead), start)
    return states, data.e_step(truth).score - states[-1].e_step_result.score


@pytest.mark.parametrize("seed", range(3))
def test_overlapping_counts_take_few_passes(seed):
    states, gap = default_fit(TRUTH, START, seed)
    assert states[-1].converged
    assert len(states) <= 7
    assert gap < 0.01
    assert np.diff(states[-1].history).min() > -1e-14


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("offset", [1e-2, 1e-4, 1e-5])
@pytest.mark.parametrize("rates", [(1, 6, 9), (2, 6, 7.5)], ids=str)
def test_a_run_that_first_converges_to_a_saddle_leaves_it(rates, offset, seed):
    middle = np.mean(rates[1:])
    start = mixture([0.5, 0.25, 0.25], [0.7 * rates[0], middle - offset, middle + offset])
    _, gap = default_fit(mixture([0.4, 0.3, 0.3], rates), start, seed)
    assert gap < 1  # the saddle is over 500 nats lower
