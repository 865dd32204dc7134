"""Outcomes by class, corrected for classification error."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import daskem
from daskem import BayesianGaussianMixture, GaussianMixture, Mixture, families
from daskem.errors import ArgumentError, DataError, DegenerateFitWarning
from tests.families.catalogue import CASES
from tests.helpers import STORED


def survey(n, seed=0):
    """Two overlapping classes, whose outcome `y` has the means 0 and 3."""
    rng = np.random.default_rng(seed)
    age = rng.normal(size=n)
    classes = (rng.logistic(size=n) < age).astype(int)
    return pd.DataFrame(
        {
            "x": rng.normal(2.6 * classes),
            "y": rng.normal(3 * classes),
            "town": np.array(["Bath", "Ely", "York"])[classes + rng.integers(2, size=n)],
            "age": age,
            "truth": classes,
        }
    )


def fit(table, **settings):
    model = GaussianMixture(2, means_init=[[0], [2.6]], tol=1e-12, reg_covar=0, **settings)
    return model.fit(table[["x"]], sample_weight=table.get("w"))


TABLE = survey(600)


@pytest.fixture(scope="module")
def model():
    return fit(TABLE)


def bch_means(resp, y):
    """The textbook's steps: a table of classification errors, its inverse, and weighted means."""
    errors = resp.T @ resp / resp.sum(axis=0)[:, None]
    weights = (resp @ np.linalg.inv(errors))[~np.isnan(y)]
    return y[~np.isnan(y)] @ weights / weights.sum(axis=0), errors


def test_the_estimates_are_those_of_the_textbooks_steps(model):
    table = TABLE.assign(y=TABLE.y.mask(TABLE.index % 4 == 0) + 1e6)
    found = model.outcomes(table, ["y", "town"])
    resp = model.predict_proba(table)
    means, errors = bch_means(resp, table.y.to_numpy())
    np.testing.assert_allclose(found.estimates.estimate["y"], means, rtol=0, atol=1e-7)
    np.testing.assert_allclose(found.classification_matrix, errors)
    for town in ("Bath", "Ely", "York"):
        shares, _ = bch_means(resp, (table.town == town).to_numpy(float))
        np.testing.assert_allclose(found.estimates.estimate[f"town[{town}]"], shares)
    assert found.tests.dof.tolist() == [1, 2]
    estimate, error, lower, upper = found.estimates.to_numpy().T
    np.testing.assert_allclose([lower, upper], stats.norm.interval(0.95, estimate, error))


def test_the_errors_are_those_of_the_delta_method_on_both_steps(model):
    x, y = TABLE.x.to_numpy(), TABLE.y.mask(TABLE.index % 4 == 0).to_numpy()

    def joint(theta):
        return stats.norm.pdf(x[:, None], theta[:2], theta[2:4]) * [1 - theta[4], theta[4]]

    def means(theta, weights):
        """The assignment stays as fitted, since its derivative has a mean of 0."""
        resp = joint(theta) / joint(theta).sum(axis=1, keepdims=True)
        assigned = fitted_resp.T * weights
        sums = assigned @ np.column_stack([np.nan_to_num(y), ~np.isnan(y)])
        totals, shares = np.linalg.solve(assigned @ resp, sums).T
        return totals / shares

    def slopes(function, at):
        steps = 1e-5 * np.eye(len(at))
        return np.array([function(at + h) - function(at - h) for h in steps]) / 2e-5

    theta = np.r_[model.means_[:, 0], model.covariances_.ravel() ** 0.5, model.weights_[1]]
    fitted_resp, ones = model.predict_proba(TABLE), np.ones(len(x))
    scores = slopes(lambda theta: np.log(joint(theta).sum(axis=1)), theta).T
    own = slopes(lambda weights: means(theta, weights), ones)
    by_model = scores @ np.linalg.solve(scores.T @ scores, slopes(lambda t: means(t, ones), theta))
    for model_error, influences in {False: own, True: own + by_model}.items():
        found = model.outcomes(TABLE, {"y": y}, model_error=model_error)
        np.testing.assert_allclose(found.estimates.std_error, np.hypot.reduce(influences), 1e-3)
        statistic = np.diff(means(theta, ones))[0] ** 2 / (np.diff(influences) ** 2).sum()
        assert found.tests.statistic["y"] == pytest.approx(statistic, rel=2e-3)
    assert (np.hypot.reduce(own + by_model) > 1.2 * np.hypot.reduce(own)).all()


def test_the_test_of_levels_is_pearsons_if_the_classes_are_certain():
    table = survey(4000).assign(x=lambda t: t.x + 50 * t.truth)
    table["town"] = np.random.default_rng(0).permutation(table.town)
    certain = GaussianMixture(2, random_state=0).fit(table[["x"]])
    tests = certain.outcomes(table.assign(constant=0.1), ["town", "constant"]).tests
    expected = stats.chi2_contingency(pd.crosstab(table.truth, table.town))
    np.testing.assert_allclose(tests.loc["town"], [expected[0], 2, expected[1]], rtol=0.01)
    assert np.isnan(tests.p_value["constant"])


def test_frequencies_count_as_rows_and_other_weights_have_no_scale():
    counts = np.arange(len(TABLE)) % 3
    repeated = TABLE.loc[TABLE.index.repeat(counts)]
    expected = fit(repeated).outcomes(repeated, "y").estimates
    found = fit(TABLE.assign(w=counts)).outcomes(TABLE, "y", counts).estimates
    np.testing.assert_allclose(found, expected, rtol=1e-3)
    unweighted = fit(TABLE).outcomes(TABLE, "y").estimates
    scaled = TABLE.assign(w=7.5)
    np.testing.assert_allclose(
        fit(scaled).outcomes(scaled, "y", scaled.w).estimates, unweighted, 1e-3
    )


def test_a_covariate_may_affect_the_outcome_and_missingness_may_depend_on_the_class():
    table = survey(8000)
    table["y"] += 2 * table.age
    truth = table.groupby("truth")[["y", "age"]].mean()
    table["y"] = table.y.mask((table.truth == 1) & (table.index % 2 == 0))
    settings = {"covariates": ["age"], "params_init": {"means": [[0], [2.6]]}}
    by_age = Mixture(families.Gaussian(), 2, **settings).fit(table[["x", "age"]])
    found = by_age.outcomes(table, ["y", "age"]).estimates
    assert (abs(found.estimate - truth.unstack().to_numpy()) < 3 * found.std_error).all()
    uncorrected = by_age.describe(table, "y")["y", "mean"]
    assert abs(uncorrected - truth.y).max() > 5 * found.std_error.max()


def test_a_sample_of_the_rows_measures_the_models_error(monkeypatch):
    table = survey(16_000)
    large = fit(table)
    expected = large.outcomes(table, "y").estimates
    monkeypatch.setattr("daskem.workflows.outcomes._MIN_SAMPLED_ROWS", 4000)
    found = large.outcomes(table, "y").estimates
    np.testing.assert_array_equal(found.estimate, expected.estimate)
    np.testing.assert_allclose(found.std_error, expected.std_error, rtol=0.1)
    assert (found.std_error != expected.std_error).all()


def test_files_and_shuffled_partitions_give_the_same_after_loading(model, tmp_path):
    expected = model.outcomes(TABLE, ["y", "town"]).estimates
    model.save(tmp_path / "model.npz")
    TABLE.to_csv(tmp_path / "rows.csv", index=False)
    shuffled = dd.from_pandas(TABLE, npartitions=3).shuffle("age")
    for rows in (tmp_path / "rows.csv", shuffled):
        found = daskem.load(tmp_path / "model.npz").outcomes(rows, ["y", "town"]).estimates
        pd.testing.assert_frame_equal(found, expected, rtol=1e-3)


@pytest.mark.parametrize("name", ["gaussian_full", "gaussian_vev_noise_prior", "bayesian"])
def test_a_model_of_format_1_has_outcomes(name):
    old = daskem.load(STORED / "v1" / f"{name}.npz").set_params(random_state=0)
    rows, labels = old.sample(500)
    frame = pd.DataFrame(rows, columns=getattr(old, "feature_names_in_", None))
    found = old.outcomes(frame, np.random.default_rng(0).normal(labels)).estimates.dropna()
    truth = found.index.get_level_values("component").to_numpy()
    assert len(found) >= 2
    assert (abs(found.estimate - truth) < 4 * found.std_error).all()


@pytest.mark.slow
def test_a_cluster_gives_the_results_of_threads(model, client):
    lazy = dd.from_pandas(TABLE, npartitions=3)
    expected = model.outcomes(lazy, ["y", "town"]).estimates
    with client.as_current():
        pd.testing.assert_frame_equal(model.outcomes(lazy, ["y", "town"]).estimates, expected)


def test_the_unused_components_of_variational_bayes_get_no_estimate():
    table = TABLE.assign(x=TABLE.x + 3 * TABLE.truth)
    bayesian = BayesianGaussianMixture(4, random_state=0).fit(table[["x"]])
    found = bayesian.outcomes(table, "y").estimates
    assert found.estimate.notna().tolist() == (bayesian.weights_ > 0.1).tolist()
    np.testing.assert_allclose(np.sort(found.estimate.dropna()), [0, 3], atol=0.2)


def test_a_component_without_known_outcomes_gets_none(model):
    with pytest.warns(DegenerateFitWarning, match=r"'y' is known in too few .* component 1\."):
        found = model.outcomes(TABLE, TABLE.y.where(TABLE.truth == 0))
    assert found.estimates.estimate.isna().tolist() == [False, True]
    assert np.isnan(found.tests.p_value["y"])


def test_components_that_the_rows_cannot_tell_apart_are_flagged_or_refused():
    def with_gap(gap):
        start = {"means_init": [[0], [gap]], "precisions_init": np.ones((2, 1, 1))}
        held = {
            "weights_init": [0.5, 0.5],
            "fixed": {"means": True, "covariances": True, "weights": True},
        }
        return GaussianMixture(2, **start, **held).fit(TABLE[["x"]])

    with pytest.warns(DegenerateFitWarning, match=r"components 0 and 1:.* near singular"):
        with_gap(0.4).outcomes(TABLE, "y")
    with pytest.raises(DataError, match="No correction is possible"):
        with_gap(0.001).outcomes(TABLE, "y")


def test_outcomes_that_cannot_be_corrected_are_refused(model, monkeypatch):
    for variables, message in [
        ("x", "'x' is one of the model's own columns"),
        (TABLE.x.mask(TABLE.age > 0).to_numpy(), "copy of the model's column 'x'"),
        (np.full(len(TABLE), np.nan), "missing in all usable rows"),
        (TABLE.y.mask(TABLE.index == 5, np.inf), "'y' holds inf at row 5"),
    ]:
        with pytest.raises(DataError, match=message):
            model.outcomes(TABLE, variables)
    lines = Mixture(families.Regression("x", ["age"]), 2, random_state=0).fit(TABLE)
    with pytest.raises(DataError, match="'age' is one of the model's own columns"):
        lines.outcomes(TABLE, "age")
    with pytest.raises(ArgumentError, match=r"marginal.*model_error=False"):
        model.marginal(["x"]).outcomes(TABLE, "y")
    monkeypatch.setattr("daskem.workflows.outcomes._MAX_PARAMETERS", 4)
    with pytest.raises(ArgumentError, match=r"5 parameters.*model_error=False"):
        model.outcomes(TABLE, "y")


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_no_familys_errors_depend_on_the_random_directions(case, monkeypatch):
    rows = case.rows(300)
    model = Mixture(case.family, 2, random_state=0).fit(rows)
    y = np.random.default_rng(0).normal(100 * model.predict_proba(rows)[:, 0])
    as_if_known = model.outcomes(rows, y, model_error=False).estimates.std_error
    first = model.outcomes(rows, y).estimates.std_error
    monkeypatch.setattr("daskem.passes.model_error._STREAM", 1)
    np.testing.assert_allclose(model.outcomes(rows, y).estimates.std_error, first, rtol=0.02)
    assert (first > 0.9 * as_if_known).all()
