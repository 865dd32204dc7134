"""The NumPy backend against the formulas, and against the compiled kernels."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal

from daskem.kernels import Batch, Quadratic, backend, host_backend, missing_value_kernels, plain
from tests.kernels.problems import assert_moments, batch_with, check_sums, problem, tied, values

# The last two have several blocks of components, and enough cells to expand the squares.
SHAPES = [(1, 1, 1), (33, 2, 2), (50, 13, 4), (155, 3, 200), (300, 40, 5)]


def problems(dtype="float64"):
    for shape, kind in product(SHAPES, ["full", "tied", "diagonal"]):
        form, rows, weights = problem(*shape, kind == "diagonal", dtype)
        form = replace(form, variances=np.ones(form.centres.shape))
        yield tied(form) if kind == "tied" else form, rows, weights


def test_a_block_chooses_the_backend_for_its_length():
    rows = np.ones((1, 1))
    with host_backend("plain"):
        assert backend(rows) is plain
    assert backend(rows).__name__ == "daskem.kernels.cpu"


@pytest.mark.parametrize("dtype", ["float64", "float32", "int8"])
@pytest.mark.parametrize("temperature", [1.0, 2.5])
def test_values_and_sums_equal_the_formulas(dtype, temperature):
    for form, rows, weights in problems(dtype):
        joint = values(form, rows)
        np.testing.assert_allclose(plain.evaluate(form, rows), joint, rtol=1e-12, atol=1e-12)
        sums = plain.summarize(form, Batch(rows, weights, temperature))
        score = temperature * weights @ logsumexp(joint / temperature, axis=1)
        assert sums.score == pytest.approx(score, rel=1e-12)
        resp = softmax(joint / temperature, axis=1) * weights[:, None]
        for raw in sums.moments, plain.moments(form.centres, rows, resp, form.is_diagonal):
            assert_moments(raw, rows, resp, 1e-12)
            assert form.is_diagonal or np.array_equal(raw.second, raw.second.mT)


@pytest.mark.parametrize("term", ["noise", "other_logs"])
def test_other_terms_enter_the_softmax(term):
    for form, rows, weights in problems():
        batch = batch_with(term, form, rows, weights)
        check_sums(plain.summarize(form, batch), form, batch, 1e-11)


def test_hard_assignment_gives_a_tie_to_the_first():
    form, rows, weights = problem(255, 3, 17, diagonal=True)
    twice = (np.concatenate([a, a]) for a in (form.centres, form.factors, form.offsets))
    sums = plain.summarize(Quadratic(*twice, resolution=0.0), Batch(rows, weights, 0.0))
    joint = values(form, rows)
    assert sums.score == pytest.approx(weights @ joint.max(axis=1), rel=1e-12)
    assert_moments(sums.moments, rows, np.eye(34)[joint.argmax(axis=1)] * weights[:, None], 1e-12)


def test_a_component_that_is_dead_or_far_away_holds_exactly_nothing():
    offsets = np.array([0, -640, -660, -np.inf])
    form = Quadratic(np.zeros((4, 1)), np.ones((4, 1)), offsets)
    counts = plain.summarize(form, Batch(np.zeros((1, 1)))).counts
    np.testing.assert_allclose(counts, [1, np.exp(-640), 0, 0], rtol=1e-4)


def test_linear_forms_give_the_sums_of_their_features():
    form, rows, weights = problem(70, 5, 3, diagonal=True)
    sums = plain.summarize_linear(form.centres, form.offsets, Batch(rows, weights))
    joint = rows @ form.centres.T + form.offsets
    assert sums.score == pytest.approx(weights @ logsumexp(joint, axis=1), rel=1e-12)
    resp = softmax(joint, axis=1) * weights[:, None]
    np.testing.assert_allclose(sums.moments, resp.T @ rows, rtol=1e-12)


def incomplete_problem(diagonal):
    """Some rows lack no value, some all, and the others any number between."""
    form, rows, _ = problem(60, 7, 3, diagonal)
    rng = np.random.default_rng(0)
    rows[rng.random(rows.shape) < np.linspace(0, 1, len(rows))[:, None]] = np.nan
    return form, rows, rng.random((2, len(rows), 3))


@pytest.mark.parametrize("diagonal", [False, True])
def test_the_distances_of_incomplete_rows_give_scipys_marginals(diagonal):
    form, rows, _ = incomplete_problem(diagonal)
    with host_backend("plain"):
        distances, logs = missing_value_kernels(form.centres, form.factors).distances(rows)
    for k, factor in enumerate(map(np.diag, form.factors) if diagonal else form.factors):
        covariance = np.linalg.inv(factor @ factor.T)
        for i in np.flatnonzero(~np.isnan(rows).all(axis=1)):
            seen = ~np.isnan(rows[i])
            marginal = multivariate_normal(form.centres[k, seen], covariance[seen][:, seen])
            exponent = distances[i, k] + logs[i, k] + seen.sum() * np.log(2 * np.pi)
            found = np.log(np.diag(factor)).sum() - exponent / 2
            assert found == pytest.approx(marginal.logpdf(rows[i, seen]), rel=1e-12)


@pytest.mark.parametrize("diagonal", [False, True])
def test_both_backends_fill_incomplete_rows_alike(diagonal, monkeypatch):
    monkeypatch.setattr("daskem.kernels.plain.missing._MAX_BLOCK_CELLS", 100)
    form, rows, (weights, resp) = incomplete_problem(diagonal)

    def results(name):
        with host_backend(name):
            normals = missing_value_kernels(form.centres, form.factors)
        raw = normals.moments(rows, weights, resp)
        return *normals.distances(rows), *vars(raw).values(), normals.impute(rows, resp)

    for found, compiled in zip(results("plain"), results("cpu"), strict=True):
        np.testing.assert_allclose(found, compiled, rtol=1e-11, atol=1e-12)
