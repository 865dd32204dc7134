"""An estimate on a boundary, or one that is not identified, gets a flag and no interval."""

import numpy as np
import pandas as pd
import pytest

from daskem import GaussianMixture, Mixture, families
from daskem.errors import ArgumentError, DataError, StandardErrorWarning
from tests.helpers import blobs
from tests.workflows.inference.numerical import fit


def flagged(model, X, kind, method="hessian"):
    with pytest.warns(StandardErrorWarning, match=kind):
        errors = model.standard_errors(X, method, n_replicates=10)
    frame = errors.to_frame()
    has_flag = frame.flag.isin(["boundary", "not identified"])
    assert frame.loc[has_flag, ["std_error", "low", "high"]].isna().all(axis=None)
    assert np.isfinite(frame.loc[~has_flag, ["std_error", "low", "high"]]).all(axis=None)
    return errors


def answers(probs, n, seed=0):
    rng, probs = np.random.default_rng(seed), np.array(probs)
    return (rng.random((n, probs.shape[1])) < probs[rng.integers(len(probs), size=n)]).astype(int)


@pytest.mark.parametrize("method", ["hessian", "sandwich", "bootstrap"])
@pytest.mark.parametrize("family", [families.Bernoulli(), families.Categorical()], ids=repr)
def test_a_probability_of_0_or_1_is_flagged_and_the_others_keep_their_errors(family, method):
    X = answers([[0.9] * 6 + [0, 1], [0.1] * 6 + [0.5, 0.5]], 300)
    errors = flagged(fit(Mixture(family, 2), X), X, "boundary", method)
    frame = errors.to_frame()
    is_extreme = (frame.estimate - 0.5).abs() > 0.499
    assert is_extreme.any()
    assert frame.flag.tolist() == np.where(is_extreme, "boundary", "").tolist()
    assert frame.std_error[~is_extreme].between(0.005, 0.08).all()


def test_a_rate_of_zero_is_flagged():
    X = np.random.default_rng(0).poisson(np.repeat([[0, 20], [5, 1]], 100, axis=0))
    model = fit(Mixture(families.Poisson(), 2), X)
    errors = flagged(model, X, r"boundary.*rates of component 0")
    np.testing.assert_array_equal(errors.on_boundary.rates, model.params_.rates < 1e-3)
    expected = np.where(errors.on_boundary.rates, np.nan, np.sqrt(model.params_.rates / 100))
    np.testing.assert_allclose(errors.rates, expected, rtol=0.01)


@pytest.mark.parametrize("covariance_type", ["full", "diag", "spherical"])
def test_a_collapsed_component_has_no_errors(covariance_type):
    X = np.vstack([np.random.default_rng(0).normal(size=(200, 2)), np.full((30, 2), 9.0)])
    model = fit(GaussianMixture(2, covariance_type=covariance_type, means_init=[[0, 0], [9, 9]]), X)
    errors = flagged(model, X, "boundary")
    assert errors.on_boundary.means[1].all()
    assert errors.on_boundary.covariances[1].all()
    np.testing.assert_allclose(errors.means[0], 200**-0.5, rtol=0.1)


def test_degrees_of_freedom_and_a_dispersion_at_their_limit():
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(300, 1))
    errors = flagged(fit(Mixture(families.StudentT()), X), X, r"boundary.*dofs")
    assert errors.means[0, 0] == pytest.approx(X.std() / 300**0.5, rel=0.02)
    X = rng.binomial(10, 0.5, (300, 1))
    errors = flagged(fit(Mixture(families.NegativeBinomial()), X), X, r"boundary.*dispersions")
    assert errors.means[0, 0] == pytest.approx((X.mean() / 300) ** 0.5, rel=0.01)


@pytest.mark.parametrize("sure_site", ["a", "c"])
def test_a_separated_level_is_flagged_and_with_the_baseline_the_intercept(sure_site):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=400), "site": rng.choice(list("abc"), 400)})
    table["y"] = ((rng.logistic(size=400) < table.x) & (table.site != sure_site)).astype(int)
    family = families.Regression("y", ["x", "site"], "binomial")
    errors = flagged(fit(Mixture(family), table), table, "boundary")
    assert errors.on_boundary.coefficients.tolist() == [[False, sure_site == "a", True]]
    assert errors.on_boundary.intercepts.tolist() == [sure_site == "a"]
    rest = table[table.site != sure_site]
    expected = fit(Mixture(family), rest).standard_errors(rest).coefficients[0, 0]
    assert errors.coefficients[0, 0] == pytest.approx(expected, rel=1e-3)


def test_a_covariate_that_rules_out_a_component_is_flagged():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.normal(size=300), "site": rng.choice(list("ab"), 300)})
    table["n"] = rng.poisson(np.where((rng.random(300) < 0.5) & (table.site == "a"), 30, 2))
    model = fit(Mixture(families.Poisson(), 2, covariates=["age", "site"]), table)
    errors = flagged(model, table, r"boundary.*weight_coefficients")
    assert errors.on_boundary.weight_coefficients.tolist() == [[False, False], [False, True]]
    assert (errors.rates > 0).all()
    assert errors.weight_intercepts[1] == pytest.approx(2 / (table.site == "a").sum() ** 0.5, 0.05)


@pytest.mark.parametrize("seed", range(2))
def test_three_classes_on_four_answers_are_not_identified(seed):
    X = answers([[0.85] * 4, [0.15] * 4, [0.8, 0.7, 0.2, 0.3]], 2000, seed)
    errors = flagged(fit(Mixture(families.Bernoulli(), 3), X), X, "not identified")
    assert errors.not_identified.weights.any()
    assert np.isnan(errors.probs).mean() > 0.5


@pytest.mark.parametrize("method", ["hessian", "bootstrap"])
def test_two_equal_components_are_not_identified_but_a_third_is(method):
    rng = np.random.default_rng(0)
    X = np.append(rng.binomial(10, 0.5, 300), rng.poisson(50, 100))[:, None]
    model = fit(Mixture(families.Poisson(), 3, params_init={"rates": [[4], [6], [50]]}), X)
    errors = flagged(model, X, "not identified", method)
    assert errors.not_identified.weights.tolist() == [True, True, False]
    assert errors.not_identified.rates[:, 0].tolist() == [True, True, False]
    assert errors.rates[2, 0] == pytest.approx(0.5**0.5, rel=0.02 if method == "hessian" else 0.5)


def test_a_factor_analyser_has_errors_for_all_but_its_loadings():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 2)) @ rng.uniform(-1, 1, (2, 8)) + rng.normal(0, 0.7, (500, 8))
    model = fit(Mixture(families.FactorAnalyzer(2)), X)
    errors = flagged(model, X, "not identified.*: loadings of component 0. The")
    assert errors.not_identified.loadings.all()
    np.testing.assert_allclose(errors.means[0], X.std(axis=0) / 500**0.5, rtol=1e-3)
    # Lawley and Maxwell (1971): the information of Ψ is n/2 times the squares of this matrix.
    (loadings,), (noise,) = model.params_.loadings, model.params_.noise_variances
    scaled = loadings / noise
    residual = np.diag(1 / noise) - scaled.T @ np.linalg.solve(scaled @ loadings.T, scaled)
    expected = np.sqrt(2 / 500 * np.linalg.inv(residual**2).diagonal())
    np.testing.assert_allclose(errors.noise_variances[0], expected, rtol=0.1)


def test_other_rows_and_an_unfinished_fit_are_refused_or_reported():
    X = blobs(600, d=2, k=2, gap=2.0)[0]
    model = fit(GaussianMixture(2), X)
    with pytest.raises(DataError, match="not at a maximum"):
        model.standard_errors(X + 0.5)
    unfinished = GaussianMixture(2, means_init=[[0, 2], [2, 0]], max_iter=1)
    with pytest.warns(UserWarning, match="converge"):
        fit(unfinished, X)
    with pytest.raises(DataError, match="not at a maximum"):
        unfinished.standard_errors(X)
    single = fit(GaussianMixture(1), X[:, :1])
    with pytest.warns(StandardErrorWarning, match=r"up to 1\.0 standard errors"):
        single.standard_errors(X[:, :1] + X[:, 0].std() / 600**0.5)


@pytest.mark.parametrize(
    ("n_columns", "message"), [(45, "1,080 free parameters"), (20, "26,335 pairs")]
)
def test_too_large_a_model_is_refused_before_any_row_is_read(n_columns, message):
    model = fit(GaussianMixture(1), blobs(100, d=n_columns)[0])
    with pytest.raises(ArgumentError, match=message):
        model.standard_errors("no such file.csv")


def test_bad_arguments_and_bad_rows_are_named():
    X = blobs(100, k=1)[0]
    model = fit(GaussianMixture(1), X)
    for settings, message in [({"method": "jackknife"}, "method"), ({"n_replicates": 1}, "≥ 2")]:
        with pytest.raises(ArgumentError, match=message):
            model.standard_errors(X, **settings)
    errors = model.standard_errors(X)
    with pytest.raises(ArgumentError, match="level must lie between"):
        errors.intervals(95)
    with pytest.raises(ArgumentError, match="at least 39 replicates"):
        errors.intervals(percentile=True)
    spoilt = np.vstack([X, [0, np.inf, 0]])
    with pytest.raises(DataError, match="row 100"):
        model.standard_errors(spoilt)
    with pytest.warns(UserWarning, match="nvalid"):
        omitted = model.set_params(invalid="omit").standard_errors(spoilt)
    np.testing.assert_allclose(omitted.means, errors.means)
    with pytest.raises(ArgumentError, match="effective_size"):
        model.set_params(effective_size=10).standard_errors(X)


def test_boundaries_that_pin_three_classes_down_do_not_identify_them():
    # Stouffer and Toby's (1951) table of four answers, to which Goodman (1974) fitted such a model.
    counts = [42, 23, 6, 25, 6, 24, 7, 38, 1, 4, 1, 6, 2, 9, 2, 20]
    patterns = np.array(list(np.ndindex(2, 2, 2, 2)))
    X = patterns.repeat(counts, axis=0)
    errors = flagged(fit(Mixture(families.Categorical(), 3), X), X, "not identified")
    assert np.isnan(errors.weights).any()
    assert (fit(Mixture(families.Categorical(), 2), X).standard_errors(X).weights > 0).all()


def test_rows_that_count_for_another_number_of_observations_are_reported():
    X, weights = blobs(100, d=1, k=1)[0], np.full(100, 25)
    model = GaussianMixture(1).fit(X, sample_weight=weights)
    with pytest.warns(
        StandardErrorWarning, match="2,500 observations, but these rows amount to 100"
    ):
        model.standard_errors(X)
    errors = model.standard_errors(X, sample_weight=weights)
    assert errors.problems == []
    assert errors.means.item() == pytest.approx(X.std() / 50, rel=1e-4)


def test_a_family_can_state_a_limit_of_its_own():
    class Capped(families.Poisson):
        def maximize(self, params, stats, fixed):
            params = super().maximize(params, stats, fixed)
            return type(params)(np.minimum(params.rates, 5))

        def mark_at_limits(self, params):
            return {"rates": params.rates >= 5}

    X = np.random.default_rng(0).poisson([2, 9], (200, 2))
    model = Mixture(Capped(), params_init={"rates": [[1, 1]]})
    errors = flagged(fit(model, X), X, "boundary")
    assert errors.on_boundary.rates.tolist() == [[False, True]]
    assert errors.rates[0, 0] == pytest.approx((X[:, 0].mean() / 200) ** 0.5, rel=1e-4)
