"""Bias-corrected EM steps on the sample."""

from dataclasses import replace

import numpy as np
import pytest

from daskem.em.iteration.anderson import AndersonEM
from daskem.em.iteration.lookahead import SampleLookahead
from daskem.em.iteration.plain import EMState, PlainEM
from daskem.em.iteration.stopping import SmallStep
from tests.em.problems import exact_histogram, mixture

START = mixture([0.5, 0.5], [1, 5])
TRUTH = mixture([0.4, 0.6], [1.5, 4])
DATA = exact_histogram(TRUTH.weights, TRUTH.params.rates)
BIASED = exact_histogram([0.42, 0.58], [1.45, 4.1]).as_sample()
PLAIN = PlainEM(SmallStep(1e-13), max_iter=200)


def predicted_rates(sample, model, depth):
    stats = DATA.e_step(model).stats
    predicted = SampleLookahead(sample, depth).predict(model, stats, last_stats=None, depth=depth)
    return predicted.total[:, 0] / predicted.count


def test_a_sample_without_error_foresees_plain_em_exactly():
    expected = DATA.textbook_em(START, 1 + 8).params.rates
    np.testing.assert_allclose(predicted_rates(DATA.as_sample(), START, 8), expected, rtol=1e-9)


def test_a_biased_sample_does_not_move_the_optimum():
    np.testing.assert_allclose(predicted_rates(BIASED, TRUTH, 8), TRUTH.params.rates, rtol=1e-9)


def test_a_biased_sample_still_leads_nearer_to_the_optimum_than_a_plain_step():
    plain_error = np.abs(DATA.textbook_em(START, 1).params.rates - TRUTH.params.rates).max()
    assert np.abs(predicted_rates(BIASED, START, 20) - TRUTH.params.rates).max() < plain_error / 2


@pytest.mark.parametrize(
    ("n_rows", "n_parameters", "depth"),
    [(2400, 3, 10), (10**9, 3, 30), (480, 3, 0), (2400, 7, 0)],
    ids=["half a pass", "the limit", "few rows", "a small sample"],
)
def test_the_depth_is_what_the_rows_pay_for_and_the_sample_can_tell(n_rows, n_parameters, depth):
    assert len(BIASED.rows) == 120
    assert SampleLookahead.of(BIASED, n_rows, n_parameters).depth == depth


def test_a_failed_look_ahead_gives_way_to_the_plain_step_and_goes_less_far():
    strategy = AndersonEM(PLAIN, SampleLookahead(BIASED, depth=20))
    before = strategy.advance(EMState.start(START), [DATA.e_step(START)])
    assert before.candidate.tentative
    after = strategy.advance(before, [replace(DATA.e_step(before.candidate), score=-1e9)])
    expected = DATA.textbook_em(START, 1).params.rates
    np.testing.assert_allclose(after.candidate.params.rates, expected, rtol=1e-12)
    assert after.wrapper_state.lookahead_depth == 5
