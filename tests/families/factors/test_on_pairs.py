"""The E-step that skips pairs of row and component, against one that computes them all."""

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from daskem.families import FactorAnalyzer
from daskem.families.factors import on_pairs
from daskem.families.factors.components import Components, FactorParams
from daskem.families.factors.expanded import Expansion
from daskem.kernels import Batch, host_backend

K, D, N = 12, 40, 700
FAMILY = FactorAnalyzer(3)
LOG_WEIGHTS = np.log(np.arange(1, K + 1) / (K * (K + 1) / 2))
PROBLEMS = {
    "overlapping": {"gap": 0.1, "signal": 0.2},
    "apart": {},
    "close pairs far from the others": {"gap": 0.1, "signal": 0.2, "far": 1e5},
    "factors far above the noise": {"signal": 1e4},
    "units beyond float32": {"units": np.logspace(-80, 80, D)},
    "widths beyond float32": {"widths": np.logspace(-30, 30, K)},
}
problems = pytest.mark.parametrize("settings", PROBLEMS.values(), ids=PROBLEMS)


def problem(gap=1.0, signal=1.0, far=0.0, units=1.0, widths=1.0):
    """Return parameters, and rows that are drawn from them."""
    rng = np.random.default_rng(0)
    scales = np.reshape(widths, (-1, 1)) * units
    params = FactorParams(
        means=scales * (gap * rng.normal(size=(K, D)) + far * (np.arange(K)[:, None] // 2)),
        loadings=scales[:, None] * signal * rng.normal(size=(K, 3, D)),
        noise_variances=scales**2 * rng.uniform(0.5, 2, (K, D)),
    )
    return params, FAMILY.sample(params, rng.integers(K, size=N), rng)


def exact_log_densities(params, rows):
    components = Components.of(params)
    return np.column_stack([components.log_density(k, rows) for k in range(K)])


def assert_same_moments(actual, params, rows, resp, rtol):
    every = on_pairs.pairs_above(resp, 0.0)
    with host_backend("plain"):
        expected = FAMILY.statistics_at(params, rows, every, resp[every.rows, every.components])
    np.testing.assert_allclose(actual.count, expected.count, rtol=rtol)
    actual, expected = expected.to_vectors([actual, expected])
    np.testing.assert_allclose(actual, expected, atol=rtol)


@problems
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_estimates_lie_within_their_bounds(settings, dtype):
    params, rows = problem(**settings)
    components = Components.of(params)
    exact = 2 * (components.log_peaks - exact_log_densities(params, rows)).T
    distances, errors = Expansion.of(components, dtype).distances(rows)
    has_bound = np.isfinite(distances) & np.isfinite(errors)
    assert (np.abs(distances - exact)[has_bound] <= errors[has_bound] + 1e-11).all()


@problems
def test_all_log_densities_are_exact(settings):
    params, rows = problem(**settings)
    expected = exact_log_densities(params, rows)
    np.testing.assert_allclose(FAMILY.log_density(params, rows), expected, rtol=1e-11, atol=1e-9)


@problems
@pytest.mark.parametrize("m", [1, 3])
def test_the_top_log_densities_keep_the_score_and_the_best(settings, m):
    params, rows = problem(**settings)
    expected = exact_log_densities(params, rows) + LOG_WEIGHTS
    actual = FAMILY.top_log_densities(params, LOG_WEIGHTS, rows, m) + LOG_WEIGHTS
    np.testing.assert_allclose(np.sort(actual)[:, -m:], np.sort(expected)[:, -m:], rtol=1e-11)
    np.testing.assert_allclose(logsumexp(actual, 1), logsumexp(expected, 1), rtol=1e-11)


@problems
def test_the_e_step_is_that_of_all_pairs(settings):
    params, rows = problem(**settings)
    joint = exact_log_densities(params, rows) + LOG_WEIGHTS
    result = FAMILY.summarize(params, LOG_WEIGHTS, rows, None)
    assert result.score == pytest.approx(logsumexp(joint, axis=1).sum(), rel=1e-12)
    assert_same_moments(result.stats, params, rows, softmax(joint, axis=1), 1e-9)


def test_batches_of_float32_rows_take_weights_noise_and_other_columns(monkeypatch):
    monkeypatch.setattr(on_pairs, "_BATCH_CELLS", 300 * K)
    monkeypatch.setattr(on_pairs, "_TILE_CELLS", 16 * D)
    params, rows = problem()
    rows, rng = rows.astype(np.float32), np.random.default_rng(1)
    batch = Batch(rows, rng.uniform(1, 9, N), noise=-70.0, other_logs=rng.normal(0, 30, (N, K)))
    regular = exact_log_densities(params, rows) + LOG_WEIGHTS + batch.other_logs
    joint = np.column_stack([regular, np.full(N, batch.noise)])
    resp = softmax(joint, axis=1) * batch.weights[:, None]
    result = FAMILY.summarize_batch(params, LOG_WEIGHTS, batch)
    assert result.e_step.score == pytest.approx(batch.weights @ logsumexp(joint, axis=1), rel=1e-8)
    np.testing.assert_allclose(result.e_step.counts, resp.sum(axis=0), rtol=1e-6)
    np.testing.assert_allclose(result.resp, resp[:, :K], atol=1e-6)
    assert_same_moments(result.e_step.stats, params, rows, resp[:, :K], 1e-6)


def test_clusters_apart_need_few_pairs_and_a_far_component_keeps_its_nearest_row():
    params, rows = problem(gap=2.0)
    rows = rows[exact_log_densities(params, rows).argmax(axis=1) > 0]
    assert len(on_pairs._candidates(Components.of(params), LOG_WEIGHTS, Batch(rows)).rows) < 1.5 * N
    expected = softmax(exact_log_densities(params, rows) + LOG_WEIGHTS, axis=1)[:, 0].sum()
    assert 0 < expected < 1e-20
    actual = FAMILY.summarize(params, LOG_WEIGHTS, rows, None).counts[0]
    assert actual == pytest.approx(expected, rel=1e-9, abs=0)


def test_one_collapsed_component_does_not_loosen_the_bounds_of_the_others():
    params, rows = problem(gap=2.0)
    params.means[0] += 1e3
    params.noise_variances[0] = 1e-12
    assert len(on_pairs._candidates(Components.of(params), LOG_WEIGHTS, Batch(rows)).rows) < 2.5 * N
