"""Mixtures of linear regressions, and with them every path that carries a role of columns."""

import json

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy.special import logsumexp
from scipy.stats import norm

import daskem
from daskem import Mixture, MixtureSearch, plots
from daskem.display.summary import print_model
from daskem.errors import ArgumentError, CheckpointError, DataError, DegenerateFitWarning
from daskem.estimators.base import fitted_model
from daskem.families import Product, Regression
from daskem.preprocessing import Standardize
from daskem.testing import check_family
from daskem.workflows.reports import model_report
from tests.helpers import REFERENCE

CASE, *_ = json.loads((REFERENCE / "models.json").read_text())
NPREG = pd.read_csv(REFERENCE / CASE["data"]).assign(note="text that no family reads")
FAMILY = Regression(CASE["response"], CASE["predictors"], distribution="gaussian")
ARRAY = NPREG[["x", "yp", "yn", "x2"]].to_numpy()
BY_POSITION = Regression(2, [0, 3])


def mixture(family=FAMILY, k=2, **settings):
    return Mixture(family, k, **{"random_state": 0, "search": False, **settings})


def lines(intercepts, slopes, n, noise=0.3):
    """Return rows (y, x...) from equally likely lines."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, len(slopes[0])))
    labels = rng.integers(len(slopes), size=n)
    means = np.array(intercepts)[labels] + (x * np.array(slopes)[labels]).sum(axis=1)
    return np.column_stack([rng.normal(means, noise), x])


@pytest.fixture(scope="module")
def model():
    return mixture().fit(NPREG)


@pytest.mark.parametrize("kind", ["dask frame", "array", "dask array", "csv", "parquet"])
def test_every_kind_of_input_gives_the_same_fit_and_scores(kind, model, tmp_path):
    NPREG.to_csv(tmp_path / "rows.csv", index=False)
    NPREG.to_parquet(tmp_path / "rows.parquet")
    family, X = {
        "dask frame": (FAMILY, dd.from_pandas(NPREG, npartitions=3)),
        "array": (BY_POSITION, ARRAY),
        "dask array": (BY_POSITION, da.from_array(ARRAY, chunks=(70, 2))),
        "csv": (FAMILY, tmp_path / "rows.csv"),
        "parquet": (FAMILY, tmp_path / "rows.parquet"),
    }[kind]
    scores = np.asarray(mixture(family).fit(X).score_samples(X))
    np.testing.assert_allclose(scores, model.score_samples(NPREG), atol=1e-6)


def test_scores_and_labels_are_those_of_the_response_given_the_predictors(model):
    params = model.params_
    means = params.intercepts + NPREG[["x", "x2"]].to_numpy() @ params.coefficients.T
    joint = norm.logpdf(NPREG[["yn"]], means, params.variances**0.5) + np.log(model.weights_)
    reordered = NPREG[["x2", "yb", "yn", "x"]]
    for X in (reordered, dd.from_pandas(reordered, npartitions=2)):
        results = model.assign(X)
        np.testing.assert_allclose(np.asarray(results["log_density"]), logsumexp(joint, axis=1))
        np.testing.assert_array_equal(np.asarray(results["label"]), joint.argmax(axis=1))


def test_one_component_is_weighted_least_squares():
    weights = 1 + np.arange(len(NPREG)) % 3
    params = mixture(k=1).fit(NPREG, sample_weight=weights).params_
    repeated = NPREG.loc[NPREG.index.repeat(weights)]
    design = np.column_stack([np.ones(len(repeated)), repeated[["x", "x2"]]])
    solution, (squares,), *_ = np.linalg.lstsq(design, repeated["yn"])
    np.testing.assert_allclose(np.append(params.intercepts, params.coefficients), solution)
    assert params.variances[0] == pytest.approx(squares / len(repeated))


def test_a_fixed_intercept_leaves_the_best_slopes_through_it():
    settings = {"params_init": {"intercepts": [5.0]}, "fixed": {"intercepts": [0]}}
    params = mixture(k=1, **settings).fit(NPREG).params_
    slopes, (squares,), *_ = np.linalg.lstsq(NPREG[["x", "x2"]], NPREG["yn"] - 5)
    assert params.intercepts[0] == 5
    np.testing.assert_allclose(params.coefficients[0], slopes)
    assert params.variances[0] == pytest.approx(squares / len(NPREG))


def test_it_keeps_the_rules_of_a_family():
    check_family(FAMILY, NPREG)


def test_large_means_change_only_the_intercepts(model):
    shifted = mixture().fit(NPREG.assign(x=NPREG.x + 1e9, x2=NPREG.x2 - 1e8, yn=NPREG.yn + 1e9))
    assert shifted.log_likelihood_ == pytest.approx(model.log_likelihood_, abs=1e-4)
    slopes, expected = (np.sort(m.params_.coefficients, axis=0) for m in (shifted, model))
    np.testing.assert_allclose(slopes, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("intercepts", "slopes"),
    [([0, 0], [[2], [-2]]), ([0, 2, 4], [[9], [9], [9]]), ([0, 0], [[0, 1, 3], [0, 1, -3]])],
    ids=["crossing", "parallel", "one slope of three"],
)
def test_seeding_alone_separates_lines(intercepts, slopes):
    X = lines(intercepts, slopes, n=600)
    params = mixture(Regression(0, range(1, X.shape[1])), len(slopes)).fit(X).params_
    np.testing.assert_allclose(params.variances, 0.3**2, rtol=0.3)


@pytest.mark.slow
def test_a_sampled_fit_of_streamed_rows_finds_the_lines():
    X = lines([0, 0, 3], [[2], [-2], [0]], n=200_000)
    model = Mixture(Regression(0, [1]), 3, cache=False, random_state=0).fit(
        da.from_array(X, 30_000)
    )
    np.testing.assert_allclose(np.sort(model.params_.coefficients[:, 0]), [-2, 0, 2], atol=0.01)


def test_rows_that_lack_a_value_count_nowhere_once_they_may_be_omitted():
    holed = NPREG.copy()
    holed.loc[3, "x2"] = holed.loc[5, "yn"] = np.nan
    with pytest.raises(DataError, match=r"column 'x2' holds NaN at row 3\. Use missing='omit'"):
        mixture().fit(holed)
    model = mixture(missing="omit").fit(holed)
    assert model.n_omitted_ == 2
    assert model.log_likelihood_ == pytest.approx(mixture().fit(holed.dropna()).log_likelihood_)
    assert np.flatnonzero(model.predict(holed) == -1).tolist() == [3, 5]


def test_a_saved_model_predicts_the_same_and_takes_more_rows(model, tmp_path):
    model.save(tmp_path / "model.npz")
    loaded = daskem.load(tmp_path / "model.npz")
    assert loaded.family == FAMILY
    np.testing.assert_array_equal(loaded.predict_proba(NPREG), model.predict_proba(NPREG))
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        loaded.partial_fit(NPREG[list(model.feature_names_in_)].to_numpy())
    assert loaded.n_rows_ == 2 * len(NPREG)
    np.testing.assert_allclose(loaded.params_.coefficients, model.params_.coefficients, atol=1e-4)


def test_the_summary_has_the_weights_though_there_are_no_means(model, capsys):
    print_model(model_report(fitted_model(model)))
    assert "0.4940" in capsys.readouterr().out


@pytest.mark.parametrize("is_file", [False, True])
def test_an_array_is_read_in_the_order_of_the_table_that_was_fitted(is_file, tmp_path):
    table = NPREG[["x2", "x", "yn"]]
    table.to_parquet(tmp_path / "t.parquet")
    model = mixture().fit(tmp_path / "t.parquet" if is_file else table)
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        assert model.score(table.to_numpy()) == pytest.approx(model.score(table))


def test_lines_are_aligned_whatever_the_order_of_the_columns(model):
    start = {name: values[::-1] for name, values in vars(model.params_).items()}
    other = mixture(params_init=start).fit(NPREG[NPREG.columns[::-1]])
    assert other.align_to(model).order.tolist() == [1, 0]


def test_starting_coefficients_are_matched_to_the_predictors_by_name():
    given = pd.DataFrame({"x2": [3.0, 4.0], "x": [1.0, 2.0]})
    model = mixture(params_init={"coefficients": given}, max_iter=0).fit(NPREG)
    np.testing.assert_array_equal(model.params_.coefficients, given[["x", "x2"]])


def test_the_report_has_the_table_and_the_convergence(model, tmp_path):
    plots.report(model, tmp_path / "report.html", NPREG)
    page = (tmp_path / "report.html").read_text()
    assert "49%, about 99 rows" in page
    assert "Coefficients" in page
    assert page.count("<svg") == 2


def test_a_checkpoint_resumes_with_its_predictors_and_refuses_others(model, tmp_path, monkeypatch):
    maximize = Regression.maximize

    def interrupt_once_stored(*arguments):
        if (tmp_path / "fit").exists():
            raise KeyboardInterrupt
        return maximize(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(Regression, "maximize", interrupt_once_stored)
        mixture(checkpoint=tmp_path / "fit").fit(NPREG)
    with pytest.raises(CheckpointError, match="other data"):
        mixture(checkpoint=tmp_path / "fit").fit(NPREG.assign(x2=NPREG.x2 + 1))
    resumed = mixture(checkpoint=tmp_path / "fit").fit(NPREG)
    np.testing.assert_array_equal(resumed.history_, model.history_)
    np.testing.assert_array_equal(resumed.score_quantiles_, model.score_quantiles_)


def test_a_search_finds_two_components_but_cannot_vary_the_columns():
    assert MixtureSearch(mixture(), {"n_components": [1, 2, 3]}).fit(NPREG).best_index_ == 1
    with pytest.raises(ArgumentError, match="must keep the same columns"):
        MixtureSearch(mixture(), {"family": [FAMILY, Regression("yn", ["x"])]}).fit(NPREG)


def test_an_exact_fit_is_reported():
    with pytest.warns(DegenerateFitWarning, match="fits its rows exactly"):
        mixture(k=1).fit(NPREG.assign(yn=2 * NPREG.x))


@pytest.mark.parametrize(
    ("predictors", "message"),
    [
        (["x", "yp", "x2", "sum"], "The predictors 'x', 'x2', 'sum' are collinear"),
        (["x", "tenth"], "The predictor 'tenth' is constant"),
        (["x", "note"], "Column 'note' holds only"),
        (["x", "infinite"], "column 'infinite' holds inf at row 0"),
        (["x", "yn"], "names the column 'yn' twice"),
        (["absent"], "no column 'absent'"),
    ],
)
def test_unusable_predictors_are_named(predictors, message):
    X = NPREG.assign(sum=1e3 + NPREG.x + NPREG.x2, tenth=0.1, infinite=np.inf)
    with pytest.raises((ArgumentError, DataError), match=message):
        mixture(Regression("yn", predictors)).fit(X)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: Regression(NPREG.yn, ["x"]), "the name or the position"),
        (lambda _: mixture(Regression(None, ["x"])).fit(NPREG), "Give it its response"),
        (lambda _: Product({"yn": FAMILY}), "cannot hold Regression"),
        (lambda _: mixture(noise=True).fit(NPREG), "not with Regression"),
        (lambda _: mixture(preprocess=Standardize()).fit(NPREG), "leave preprocess out"),
        (lambda _: mixture(BY_POSITION).fit(scipy.sparse.csr_array(ARRAY)), "needs dense data"),
        (lambda model: model.sample(), "no distribution of the predictors"),
        (lambda model: model.predict(NPREG[["x", "x2"]]), "lacks or repeats 'yn'"),
        (lambda model: model.original_means(), "Use describe"),
        (
            lambda model: mixture(Regression("yp", ["x2", "x"])).fit(NPREG).align_to(model),
            "columns in different ways",
        ),
        (lambda model: plots.ellipses(model, NPREG), "given the others"),
    ],
)
def test_what_a_regression_cannot_do_is_refused(call, message, model):
    with pytest.raises((ArgumentError, DataError, NotImplementedError), match=message):
        call(model)


def awkward_predictor(kind, rng, n=400):
    """Return rows (y, x) with their components, whose predictors differ in range or position."""
    labels = rng.integers(3 if kind == "apart" else 2, size=n)
    if kind == "apart":
        x = rng.normal(5.0 * labels)
        means = np.array([2, -2, 1])[labels] * (x - 5 * labels)
        return np.column_stack([rng.normal(means, 0.5), x]), labels
    x = rng.random(n) * np.where(labels, 1 if kind == "ranges" else 20, 20)
    if kind == "outlier":
        x[0] = 1e6
    return np.column_stack([rng.normal(np.where(labels, 3 * x, 100 + x / 3)), x]), labels


@pytest.mark.parametrize("kind", ["ranges", "outlier", "apart"])
def test_the_default_fit_is_as_good_as_one_from_the_true_components(kind):
    rows, labels = awkward_predictor(kind, np.random.default_rng(0))
    family, k = Regression(0, [1]), labels.max() + 1
    known = mixture(family, k).fit(rows, labels=labels)
    best = mixture(family, k, params_init=vars(known.params_), weights_init=known.weights_)
    found = mixture(family, k, search=True).fit(rows)
    assert found.log_likelihood_ > best.fit(rows).log_likelihood_ - 0.01
