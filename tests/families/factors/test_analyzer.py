"""Mixtures of factor analysers, against SciPy, scikit-learn, R and the Gaussians that they are."""

import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.datasets import load_iris, load_wine
from sklearn.decomposition import FactorAnalysis
from sklearn.metrics import adjusted_rand_score

import daskem
from daskem import GaussianMixture, Mixture, MixtureSearch
from daskem.errors import ArgumentError, DegenerateFitWarning
from daskem.families import FactorAnalyzer, Poisson, Product
from daskem.families.factors.components import FactorParams
from daskem.testing import check_family
from tests.cli.running import report_of
from tests.helpers import REFERENCE, bits, ragged
from tests.storage.stored.current_format import checkpoints_by_pass

pytestmark = pytest.mark.filterwarnings(
    "error::daskem.errors.DegenerateFitWarning", "ignore::sklearn.exceptions.ConvergenceWarning"
)


def clusters(n=900, d=10, q=2, k=3, gap=3.0, noise=0.5, seed=0):
    """Return rows from k factor analysers, and their labels."""
    rng = np.random.default_rng(seed)
    means, loadings = gap * rng.normal(size=(k, d)), rng.normal(size=(k, q, d))
    labels = rng.integers(k, size=n)
    signal = np.einsum("iq,iqj->ij", rng.normal(size=(n, q)), loadings[labels])
    return means[labels] + signal + noise * rng.normal(size=(n, d)), labels


def with_gaps(rows, share=0.2):
    return np.where(np.random.default_rng(1).random(rows.shape) < share, np.nan, rows)


def mixture(k=3, q=2, **settings):
    return Mixture(FactorAnalyzer(q), k, **{"random_state": 0, "search": False, **settings})


def covariances(params):
    noise = params.noise_variances[:, None] * np.eye(params.means.shape[1])
    return params.loadings.mT @ params.loadings + noise


def as_gaussians(model):
    start = {"means_init": model.params_.means, "weights_init": model.weights_}
    precisions = np.linalg.inv(covariances(model.params_))
    return GaussianMixture(model.n_components, precisions_init=precisions, max_iter=0, **start)


X, LABELS = clusters()


@pytest.fixture(scope="module")
def model():
    return mixture().fit(X)


def test_the_default_fit_matches_factanal():
    cases = json.loads((REFERENCE / "models.json").read_text())
    (case,) = [case for case in cases if case["kind"] == "factors"]
    items, expected = pd.read_csv(REFERENCE / case["data"]), case["expected"]
    model = Mixture(FactorAnalyzer(case["n_factors"]), case["n_components"]).fit(items)
    assert model.log_likelihood_ == pytest.approx(expected["log_likelihood"], abs=1e-3)
    penalty = expected["n_parameters"] * np.log(expected["n"])
    assert model.bic(items) + 2 * model.log_likelihood_ == pytest.approx(penalty)


def test_one_component_is_scikit_learns_factor_analysis():
    rows = clusters(k=1)[0]
    theirs = FactorAnalysis(2, tol=1e-10, svd_method="lapack").fit(rows)
    ours = mixture(1, tol=1e-13).fit(rows)
    np.testing.assert_allclose(covariances(ours.params_)[0], theirs.get_covariance(), atol=1e-5)
    np.testing.assert_allclose(ours.score_samples(rows), theirs.score_samples(rows), atol=1e-4)
    scores = ours.family_.factor_scores(ours.params_, rows, ours.predict(rows))
    signal = theirs.transform(rows) @ theirs.components_
    np.testing.assert_allclose(scores @ ours.params_.loadings[0], signal, atol=1e-4)


def test_factors_far_above_the_noise_converge_in_few_steps():
    rows = clusters(k=1, noise=1e-2)[0]
    start = {"means": np.zeros((1, 10)), "loadings": [[np.ones(10), np.arange(10)]]}
    best = FactorAnalysis(2, tol=1e-10, svd_method="lapack").fit(rows).score(rows)
    model = mixture(1, params_init=start, accelerate=False, max_iter=30).fit(rows)
    assert model.score(rows) == pytest.approx(best, abs=1e-5)


def test_missing_values_have_the_density_of_the_other_columns(model):
    rows, params = with_gaps(X[:40], 0.3), model.params_
    expected = []
    for row, seen in zip(rows, ~np.isnan(rows), strict=True):
        normals = map(
            multivariate_normal, params.means[:, seen], covariances(params)[:, seen][:, :, seen]
        )
        expected.append(logsumexp([each.logpdf(row[seen]) for each in normals], b=model.weights_))
    np.testing.assert_allclose(model.score_samples(rows), expected, rtol=1e-11)


def test_a_fit_with_missing_values_ends_where_the_likelihood_is_flat():
    rows = with_gaps(clusters(300, d=6, q=1, k=2, gap=1)[0])
    model = mixture(2, 1, tol=1e-13).fit(rows)
    assert np.diff(model.history_).min() > -1e-12
    best, rng = model.params_, np.random.default_rng(0)
    for name, value in vars(best).items():
        step = 1e-4 * rng.normal(size=value.shape)
        scores = []
        for moved in value - step, value + step:
            model.params_ = type(best)(**vars(best) | {name: moved})
            scores.append(model.score(rows))
        assert abs(scores[1] - scores[0]) / 1e-4 < 1e-4


def test_it_imputes_as_the_same_gaussians_do(model):
    rows = with_gaps(X[:60], 0.7)
    rows[0], rows[1] = np.nan, X[1]
    expected = as_gaussians(model).fit(X).impute(rows)
    np.testing.assert_allclose(model.impute(ragged(rows)), expected, atol=1e-9)


@pytest.mark.parametrize(("units", "offset"), [(np.logspace(-60, 60, 10), 0), (1, 1e9)])
def test_the_fit_follows_the_units_and_the_origin(model, units, offset):
    moved = mixture().fit(X * units + offset)
    assert adjusted_rand_score(moved.predict(X * units + offset), LABELS) == 1
    assert moved.log_likelihood_ == pytest.approx(model.log_likelihood_, abs=0.01)


def test_float32_rows_far_from_the_origin_fit_as_their_float64_copies_do():
    rows = (X + 1e5).astype(np.float32)
    single, double = (mixture().fit(each) for each in (rows, rows.astype(np.float64)))
    assert single.log_likelihood_ == pytest.approx(double.log_likelihood_, abs=1e-3)


@pytest.mark.parametrize(
    ("rows", "q", "best"), [(load_iris().data, 1, -422.378), (load_wine().data, 4, -3371.481)]
)
def test_a_heywood_case_is_reached_and_named(rows, q, best):
    """The likelihoods are those of L-BFGS-B on the noise variances, bounded by the floor."""
    with pytest.warns(DegenerateFitWarning, match="entirely: 2.*Heywood"):
        model = mixture(1, q).fit(rows)
    assert model.log_likelihood_ == pytest.approx(best, abs=0.01)


@pytest.mark.parametrize(
    ("column", "q", "named"),
    [(np.full(len(X), 1e37), 2, "10"), (2 * X[:, 0], 3, "0, 10")],
)
def test_a_constant_or_copied_column_is_named(column, q, named):
    rows = np.column_stack([X, column])
    with pytest.warns(DegenerateFitWarning, match=f"determine one another: {named}\\."):
        model = mixture(q=q).fit(rows)
    assert adjusted_rand_score(model.predict(rows), LABELS) == 1


def test_a_component_on_a_repeated_row_is_named():
    rows = np.vstack([X, np.full((50, 10), 30.0)])
    with pytest.warns(DegenerateFitWarning, match=r"Component \d collapsed"):
        model = mixture(4).fit(rows)
    assert model.weights_.min() == pytest.approx(50 / 950)


def test_noise_takes_the_outliers():
    outliers = np.random.default_rng(0).uniform(-30, 30, (100, 10))
    rows = np.vstack([X, outliers])
    model = mixture(noise=True).fit(rows)
    assert adjusted_rand_score(model.predict(rows), [*LABELS, *[3] * 100]) == 1
    assert model.log_likelihood_ == pytest.approx(model.score_samples(rows).sum(), rel=1e-12)


def test_it_keeps_the_rules_in_a_product():
    rows, labels = clusters(200, d=5, k=2, gap=0.5)
    counts = np.random.default_rng(0).poisson(1 + 3 * labels)
    family = Product({tuple(range(5)): FactorAnalyzer(2), 5: Poisson()})
    check_family(family, np.column_stack([rows, counts]))


def test_partial_fit_follows_a_shift_along_a_factor_and_keeps_the_noise():
    rows = clusters(3000, k=1, noise=0.02)[0]
    first, *others = np.split(rows, 6)
    model = mixture(1).partial_fit(first)
    shift = 2 * model.params_.loadings[0, 0]
    for batch in others:
        model.partial_fit(batch + shift)
    left = model.params_.means - rows.mean(axis=0) - shift
    assert np.linalg.norm(left) < np.linalg.norm(shift) / 8
    np.testing.assert_allclose(model.params_.noise_variances, 0.02**2, rtol=0.2)


def test_a_fit_resumes_from_its_checkpoint_with_the_same_bits(tmp_path):
    rows = clusters(gap=0.3)[0]
    settings = {"max_iter": 12, "tol": 0}
    whole = mixture(**settings).fit(rows)
    copies = checkpoints_by_pass(mixture(**settings), rows)
    (path := tmp_path / "fit.ckpt").write_bytes(copies[8])
    assert bits(mixture(checkpoint=path, **settings).fit(rows)) == bits(whole)


@pytest.mark.slow
def test_a_search_finds_the_numbers_of_components_and_factors():
    grid = {"n_components": [2, 3, 4], "family__n_factors": [1, 2, 3]}
    search = MixtureSearch(mixture(), grid).fit(X)
    assert search.best_params_ == {"n_components": 3, "family__n_factors": 2}


@pytest.mark.slow
def test_the_default_fit_tells_apart_clusters_that_differ_only_in_their_factors():
    rows, labels = clusters(2000, d=30, k=4, gap=0.0)
    found = Mixture(FactorAnalyzer(2), 4, random_state=0).fit_predict(rows)
    assert adjusted_rand_score(found, labels) > 0.9


@pytest.mark.slow
def test_no_matrix_of_all_pairs_of_columns_is_made():
    rows, labels = clusters(30, d=1000, k=2)
    mixture(2, max_iter=3).fit_predict(rows)  # which loads the kernels
    tracemalloc.start()
    try:
        found = mixture(2, max_iter=3).fit_predict(rows)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert adjusted_rand_score(found, labels) == 1
    assert peak < 8 * 1000**2 / 2


def test_the_command_takes_the_number_of_factors(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("rows.npy", X)
    report_of("fit rows.npy -k 3 --family factor-analyzer --n-factors 2 --no-search --out m.npz")
    assert daskem.load("m.npz").score(X) == pytest.approx(model.score(X), abs=1e-5)


@pytest.mark.parametrize(
    ("q", "message"), [(0, "n_factors"), (1.5, "n_factors"), (10, "more columns than factors")]
)
def test_a_bad_number_of_factors_is_refused(q, message):
    with pytest.raises(ArgumentError, match=message):
        mixture(q=q).fit(X)


def test_factor_scores_take_one_label_for_all_rows_and_refuse_what_does_not_match():
    rows = np.random.default_rng(0).normal(size=(60, 4))
    family = FactorAnalyzer(1)
    params = FactorParams(np.zeros((2, 4)), np.ones((2, 1, 4)), np.ones((2, 4)))
    expected = rows.sum(axis=1, keepdims=True) / 5
    np.testing.assert_allclose(family.factor_scores(params, rows, 1), expected)
    for wrong in (rows, [0, 1]), (rows[:, :3], 0), (pd.DataFrame(rows), 0):
        with pytest.raises(ArgumentError, match="factor_scores"):
            family.factor_scores(params, *wrong)
