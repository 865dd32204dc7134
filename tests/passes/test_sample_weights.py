"""Whole weights are frequencies, and the scale of fractional ones decides nothing."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats
from sklearn.base import clone

import daskem
from daskem import (
    BayesianGaussianMixture,
    GaussianMixture,
    Mixture,
    MixtureSearch,
    SoftKMeans,
    families,
    priors,
)
from daskem.core.rows import Rows
from daskem.errors import DataError
from daskem.passes.reweighting import Subset, binomial_quantile
from tests.helpers import bits, blobs

X, LABELS, CENTRES = blobs(600, d=2, gap=6)
SURVEY = np.random.default_rng(0).uniform(0.5, 1.5, 600)
SURVEY /= SURVEY.mean()
WITH_PRIORS = {
    "wishart": GaussianMixture(3, prior=priors.NormalInverseWishart(), means_init=CENTRES),
    "dirichlet": GaussianMixture(3, weight_concentration_prior=50.0, means_init=CENTRES),
    "bayesian": BayesianGaussianMixture(3, means_init=CENTRES),
}


def histogram(shares, seed=0):
    """100,000 Poisson counts, as each distinct value and how often it occurs."""
    rng = np.random.default_rng(seed)
    rates = rng.choice([1, 7, 18], 100_000, p=shares)
    values, counts = np.unique(rng.poisson(rates), return_counts=True)
    return values[:, None], counts


@pytest.mark.slow
@pytest.mark.parametrize("scale", [1 / 600, 2500.5])
@pytest.mark.parametrize("criterion", ["bic", "aic"])
def test_a_search_ranks_alike_at_any_scale_of_fractional_weights(scale, criterion):
    base = GaussianMixture(random_state=0, search=False)
    search = MixtureSearch(base, {"n_components": [2, 3, 4]}, criterion=criterion)
    usual, scaled = (clone(search).fit(X, sample_weight=s * SURVEY) for s in (1, scale))
    np.testing.assert_allclose(scaled.results_[criterion], usual.results_[criterion], rtol=1e-5)
    assert scaled.best_params_ == {"n_components": 3}
    as_given = (scale * SURVEY * scaled.score_samples(X)).sum()
    assert scaled.log_likelihood_ == pytest.approx(as_given)
    assert scaled.results_.log_likelihood[1] == pytest.approx(as_given)
    assert scaled.bic(X, scale * SURVEY) == pytest.approx(-2 * as_given + 17 * np.log(600 * scale))


@pytest.mark.parametrize("name", WITH_PRIORS)
@pytest.mark.parametrize("scale", [1 / 600, 2500.5])
def test_a_prior_weighs_the_same_at_any_scale_also_in_an_update(name, scale):
    usual, scaled = (clone(WITH_PRIORS[name]).fit(X, None, s * SURVEY) for s in (1, scale))
    assert scaled.effective_size_ == 600
    assert scaled.log_likelihood_ == pytest.approx(scale * usual.log_likelihood_, rel=1e-5)
    for _ in range(2):
        np.testing.assert_allclose(scaled.covariances_, usual.covariances_, atol=1e-4)
        np.testing.assert_allclose(scaled.weights_, usual.weights_, atol=1e-5)
        usual.partial_fit(X[:200] + 0.2, sample_weight=3 * SURVEY[:200])
        scaled.partial_fit(X[:200] + 0.2, sample_weight=3 * scale * SURVEY[:200])
    assert scaled.effective_size_ == 1000


def test_weights_are_scaled_over_all_rows_and_not_by_chunk():
    weights = np.append(np.full(300, 40.0), 0.1 * SURVEY[300:])  # the first chunk's are whole
    model = WITH_PRIORS["wishart"]
    chunked = clone(model).fit(da.from_array(X, chunks=300), sample_weight=weights)
    whole = clone(model).fit(X, sample_weight=weights / weights.mean())
    np.testing.assert_allclose(chunked.covariances_, whole.covariances_, atol=1e-4)


def test_effective_size_overrides_the_scale_under_a_prior():
    model = WITH_PRIORS["dirichlet"]
    told = clone(model).set_params(effective_size=3000).fit(X, sample_weight=np.full(600, 0.1))
    repeated = clone(model).fit(np.repeat(X, 5, axis=0))
    np.testing.assert_allclose(told.weights_, repeated.weights_, atol=1e-6)


def test_whole_weights_stay_frequencies_through_updates():
    model = GaussianMixture(3, means_init=CENTRES).fit(X, sample_weight=np.full(600, 3))
    for _ in range(3):
        model.partial_fit(X[:100].astype("float32"), sample_weight=np.full(100, 2))
    assert model.effective_size_ == 2400


def test_k_means_reports_its_sums_in_the_given_weights():
    model = SoftKMeans(3, beta=0, init=CENTRES).fit(X, sample_weight=7.3 * SURVEY)
    squares = ((X - model.cluster_centers_[model.labels_]) ** 2).sum(axis=1)
    assert model.inertia_ == pytest.approx(7.3 * SURVEY @ squares)
    np.testing.assert_allclose(model.counts_, np.bincount(model.labels_, 7.3 * SURVEY))


@pytest.mark.parametrize("settings", [{"criterion": "heldout"}, {"subsample": 5000}])
@pytest.mark.filterwarnings("ignore::daskem.errors.GridEdgeWarning")
def test_a_search_splits_the_observations_of_a_histogram(settings):
    values, counts = histogram([1 / 3] * 3)
    base = Mixture(families.Poisson(), random_state=0)
    search = MixtureSearch(base, {"n_components": [1, 2, 3]}, **settings)
    found = search.fit(values, sample_weight=counts).results_
    per_observation = search.log_likelihood_ / 100_000
    assert search.best_params_ == {"n_components": 3}
    n_fitted = settings.get("subsample", 80_000)
    assert found.log_likelihood[2] == pytest.approx(n_fitted * per_observation, rel=0.05)


@pytest.mark.parametrize("trials", [2, 30, 400, 10**7])
@pytest.mark.parametrize("chance", [1e-6, 0.2, 0.8, 1.0])
def test_binomial_quantiles_are_scipys(trials, chance):
    shares = np.linspace(0.001, 0.999, 500)
    found = binomial_quantile(shares, np.full(500, float(trials)), chance)
    errors = abs(found - stats.binom.ppf(shares, trials, chance))
    assert errors.max() <= 1
    assert errors.mean() < 0.02


def test_fitted_and_held_out_observations_are_disjoint_whatever_the_chunks():
    weights = np.random.default_rng(0).integers(0, 2000, 600) ** 2 // 5000.0
    rows = Rows(X, {"sample_weight": weights})
    fitted, held_out = Subset(1, 0, 0.0, 0.8, True), Subset(1, 0, 0.8, 1.0, True)
    np.testing.assert_array_equal(fitted.weights(rows) + held_out.weights(rows), weights)
    np.testing.assert_array_equal(fitted.weights(rows.leaf(200, 600)), fitted.weights(rows)[200:])


def test_drift_counts_the_observations_of_a_histogram():
    values, counts = histogram([1 / 3] * 3)
    model = Mixture(families.Poisson(), 3, random_state=0).fit(values, sample_weight=counts)
    assert model.n_scored_ == pytest.approx(100_000)
    assert not model.drift(*histogram([1 / 3] * 3, seed=1)).drifted
    values, counts = histogram([0.2, 0.3, 0.5], seed=1)
    assert model.drift(values, counts).drifted
    assert not model.drift(values, counts, effective_size=20).drifted
    assert not model.drift(values, counts + 0.5).drifted  # which makes them a few dozen rows
    assert model.drift(values, counts / counts.sum(), effective_size=100_000).drifted


def test_a_model_remembers_its_weights_column(tmp_path):
    table = pd.DataFrame(X, columns=["a", "b"]).assign(w=1 + 4 * LABELS)
    table.to_parquet(weighted := tmp_path / "weighted.parquet")
    table[["a", "b"]].to_parquet(bare := tmp_path / "bare.parquet")
    GaussianMixture(3, random_state=0).fit(weighted, sample_weight="w").save(tmp_path / "m.npz")
    model = daskem.load(tmp_path / "m.npz").set_params(warm_start=True)
    shares = model.weights_
    assert not model.drift(weighted).drifted
    assert model.score(table) == pytest.approx(model.mean_score_)
    assert model.score(bare) == model.score(weighted, sample_weight=False)
    for method in (model.fit, model.partial_fit):
        np.testing.assert_allclose(method(weighted).weights_, shares, atol=1e-6)
        before = bits(model)
        with pytest.raises(DataError, match="weights in column 'w'"):
            method(bare)
        assert bits(model) == before
    model.fit(bare, sample_weight=False)
    assert not hasattr(model, "weights_column_")
    np.testing.assert_allclose(np.sort(model.weights_), np.sort(np.bincount(LABELS)) / 600, 1e-2)


def test_areas_that_are_whole_only_in_float32_are_no_frequencies():
    areas = (1e10 * SURVEY).astype(np.float32)
    model = GaussianMixture(3, search=False, random_state=0)
    assert model.fit(X, sample_weight=areas).effective_size_ == 600
    assert model.fit(pd.DataFrame(X), sample_weight=pd.Series(areas)).effective_size_ == 600
    assert model.fit(X, sample_weight=areas.astype(np.int64)).effective_size_ > 1e12

    cube = xr.DataArray(X.reshape(20, 30, 2), dims=["lat", "lon", "depth"])
    cells = xr.DataArray(areas.reshape(20, 30), dims=["lat", "lon"])
    model.set_params(feature_dims="depth").fit(cube, sample_weight=cells)
    assert model.effective_size_ == 600
