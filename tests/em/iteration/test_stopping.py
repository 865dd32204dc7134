"""The stopping rules, on made-up histories."""

import numpy as np
import pytest

from daskem.em.iteration.stopping import PlateauRule, SmallStep, SmallTotalStep


def stops(rule, gains, n_rows=1e6, unit=1.0):
    history = np.cumsum([0.0, *gains]).tolist()
    return rule(history, history, n_rows, unit)


@pytest.mark.parametrize("rule", [SmallStep(1.0), SmallTotalStep(1e9), PlateauRule(1e9)], ids=repr)
def test_no_rule_holds_at_the_start(rule):
    assert not stops(rule, [])


def test_a_small_step_is_measured_in_the_familys_unit_and_in_both_directions():
    assert stops(SmallStep(0.1), [5, 0.09])
    assert not stops(SmallStep(0.1), [0.01, 0.11])
    assert not stops(SmallStep(0.1), [0.01, -0.11])
    assert stops(SmallStep(0.1), [5, 0.9], unit=10)


def test_a_step_is_not_small_while_the_likelihood_trades_against_the_prior():
    assert not SmallStep(0.1)(history=[0, 0.01], scores=[0, 0.5], n_rows=100, unit=1)


def test_a_total_step_counts_all_rows():
    assert stops(SmallTotalStep(1.0), [0.009], n_rows=100)
    assert not stops(SmallTotalStep(1.0), [0.009], n_rows=200)


def test_small_gains_that_add_up_are_no_plateau():
    rule = PlateauRule(negligible_gain=1.0)  # which is 1e-6 a row
    assert not stops(rule, [1, *[3e-7] * 6])
    assert stops(rule, [1, *[1e-7] * 6])
    assert not stops(rule, [1, *[1e-7] * 5])


def test_a_long_run_is_judged_by_its_last_fifth_and_must_gain_more():
    rule = PlateauRule(negligible_gain=1.0)
    assert stops(rule, [*[1] * 47, *[3e-7] * 12])
    assert not stops(rule, [*[1] * 48, *[3e-7] * 11])


@pytest.mark.parametrize(("gain", "expected"), [(1e-9, True), (-1e-7, True), (-1e-4, False)])
def test_one_step_ends_a_run_only_if_it_shows_nothing_but_rounding(gain, expected):
    assert stops(PlateauRule(negligible_gain=1.0), [1, gain]) == expected


@pytest.mark.parametrize(
    ("gains", "expected"),
    [([2e-7, 5e-8], True), ([3e-7, 1e-7], False), ([1e-8, 1e-8], False), ([1e-8, 2e-8], False)],
    ids=["small and falling", "too large", "a plateau", "growing"],
)
def test_two_iterations_show_convergence_only_if_their_gains_die_away(gains, expected):
    history = np.cumsum([0.0, *gains]).tolist()
    assert PlateauRule(1.0).has_levelled_off(history, n_rows=1e6, unit=1.0) == expected


def test_a_sample_is_held_to_the_noise_of_its_rows_and_not_of_their_weight():
    gains = [1, *[1e-6] * 6]
    assert not stops(PlateauRule(1.0), gains, n_rows=1e7)
    assert stops(PlateauRule(1.0, max_rows=1e5), gains, n_rows=1e7)


@pytest.mark.parametrize("n_parameters", [5, 500, 50_000])
def test_the_default_tolerance_is_far_below_the_sampling_noise(n_parameters):
    noise = n_parameters / 2
    assert 0 < PlateauRule.for_model(n_parameters, 10).negligible_gain <= noise / 25


def test_only_cheap_passes_over_few_rows_are_spent_on_more_digits():
    cheap, costly = (PlateauRule.for_model(40_000, 50, row_work) for row_work in (1000, 80_000))
    negligible = cheap.negligible_gain / 60_000
    assert not stops(cheap, [1, *[0.9 * negligible / 6] * 6], n_rows=60_000)
    assert stops(costly, [1, *[0.9 * negligible / 6] * 6], n_rows=60_000)
    assert not stops(costly, [1, *[1.1 * negligible / 6] * 6], n_rows=60_000)
