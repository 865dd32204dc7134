import dask.array as da
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from daskem import (
    BayesianGaussianMixture,
    GaussianMixture,
    Mixture,
    SoftKMeans,
    families,
    load,
    priors,
)
from daskem.errors import ArgumentError, DataError, DegenerateFitWarning
from tests.helpers import bits, blobs

MODELS = [
    GaussianMixture(3),
    GaussianMixture(3, covariance_type="VEV", noise=True, prior=priors.NormalInverseWishart()),
    BayesianGaussianMixture(3),
    BayesianGaussianMixture(3, covariance_type="spherical"),
    SoftKMeans(3),
    Mixture(families.StudentT(), 3),
    Mixture(families.Product([([0], families.Gamma()), ([1, 2], families.Gaussian("diag"))]), 3),
]


def swept(model, batches):
    for batch in batches:
        model.partial_fit(batch)
    return model


@pytest.mark.slow
def test_one_sweep_comes_within_a_hundredth_of_the_batch_fit():
    X, _, centres = blobs(1_000_000, k=5, gap=1.7)
    start = {"means_init": centres + np.random.default_rng(1).normal(0, 0.7, centres.shape)}
    online = swept(GaussianMixture(5, **start), np.split(X, 100))
    assert online.score(X) > GaussianMixture(5, **start).fit(X).score(X) - 0.001
    assert (online.n_batches_, online.n_rows_, online.total_weight_) == (100, 10**6, 10**6)


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS, ids=str)
def test_saving_between_batches_changes_no_bit(model, tmp_path):
    X = blobs(4000, gap=4)[0] + 10
    X[::50, 1] = np.nan
    batches, model = np.split(X, 4), clone(model).set_params(random_state=0)
    expected = swept(clone(model), batches)
    for batch in batches:
        model.partial_fit(batch).save(tmp_path / "model.npz")
        model = load(tmp_path / "model.npz")
    assert bits(model) == bits(expected)
    assert model.n_missing_.tolist() == [0, 80, 0]
    assert model.score(X) > clone(model).fit(X).score(X) - 0.02


def test_a_decay_of_one_pools_uneven_weighted_batches_exactly():
    X, w = blobs(1000, k=1)[0] + 1e8, np.arange(1000) % 4
    model = GaussianMixture(learning_decay=1)
    for rows in np.split(np.arange(1000), [50, 52, 700]):
        model.partial_fit(da.from_array(X[rows], chunks=20), sample_weight=w[rows])
    np.testing.assert_allclose(model.covariances_[0], np.cov(X.T, fweights=w, ddof=0), atol=1e-7)
    assert model.log_likelihood_ == pytest.approx(w[700:] @ model.score_samples(X[700:]))


@pytest.mark.parametrize(("rate", "step"), [(0.25, 0.25), (1, 1), ("auto", 2**-0.6)])
def test_the_step_is_the_new_batchs_share(rate, step):
    model = Mixture(families.Poisson(), learning_rate=rate)
    swept(model, [np.full((10, 1), 2), np.full((10, 1), 6)])
    assert model.params_.rates[0, 0] == pytest.approx(2 + 4 * step)


def test_a_constant_step_follows_drift():
    batches = [blobs(500, seed=day)[0] + day / 10 for day in range(40)]
    model = swept(GaussianMixture(3, learning_rate=0.5, random_state=0), batches)
    assert model.means_.min() == pytest.approx(3.8, abs=0.2)


def test_a_value_that_earlier_batches_never_showed_is_learnt():
    model = Mixture(families.Bernoulli(), learning_decay=1)
    swept(model, [np.zeros((30, 2)), np.ones((10, 2))])
    np.testing.assert_allclose(model.params_.probs, 0.25)


def test_held_parameters_stay():
    X, _, centres = blobs()
    model = GaussianMixture(3, means_init=centres + 0.5, fixed={"means": [1]})
    np.testing.assert_array_equal(swept(model, np.split(X, 3)).means_[1], centres[1] + 0.5)


@pytest.mark.parametrize(
    ("batch", "settings", "error", "message"),
    [
        ([[1, 2, np.inf]], {}, DataError, "column 2 holds inf at row 0"),
        ([[1, 2]], {}, DataError, "expecting 3 features"),
        ([[np.nan] * 3], {}, DataError, "no usable row"),
        ([[1, 2, 3]], {"n_components": 4}, ArgumentError, "last fit, its weights"),
        ([[1, 2, 3]], {"learning_rate": 2}, ArgumentError, "learning_rate must be 'auto' or"),
        ([[1, 2, 3]], {"learning_decay": 0}, ArgumentError, "learning_decay must be above 0"),
    ],
)
def test_a_refused_batch_leaves_the_model_as_it_was(batch, settings, error, message):
    model = GaussianMixture(3, random_state=0).fit(blobs()[0])
    before = bits(model)
    with pytest.raises(error, match=message):
        model.set_params(**settings).partial_fit(batch)
    assert (bits(model), model.n_rows_, model.n_batches_) == (before, 3000, 1)


def test_a_new_level_is_named():
    model = Mixture(families.Categorical()).fit(pd.DataFrame({"town": ["Ayr", "Ely"]}))
    with pytest.raises(DataError, match="Rye"):
        model.partial_fit(pd.DataFrame({"town": ["Ayr", "Rye"]}))


def test_a_family_with_no_finite_statistics_refuses_by_name():
    X = np.random.default_rng(0).negative_binomial(3, 0.3, (200, 1))
    with pytest.raises(ArgumentError, match="NegativeBinomial cannot sum up its rows"):
        Mixture(families.NegativeBinomial()).partial_fit(X)


def test_a_large_batch_from_one_cluster_does_not_erase_the_others():
    X, labels, centres = blobs()
    model = swept(GaussianMixture(3, means_init=centres), np.split(X, 10))
    model.partial_fit(np.tile(X[labels == 0], (10, 1)))
    assert model.weights_.min() > 0.04
    np.testing.assert_allclose(model.means_, centres, atol=0.3)


def test_a_component_that_a_step_empties_is_warned_of():
    X, labels, _ = blobs(gap=80)
    model = GaussianMixture(3, learning_rate=1, random_state=0).fit(X)
    with pytest.warns(DegenerateFitWarning, match="no rows"):
        model.partial_fit(X[labels == 0])


def test_small_batches_do_not_let_the_prior_take_over():
    model = BayesianGaussianMixture(3, learning_rate=0.05, random_state=0).fit(blobs()[0])
    swept(model, np.split(blobs(1200, seed=1)[0], 40))
    assert np.diagonal(model.covariances_, axis1=1, axis2=2).max() < 1.5


def test_a_batch_with_a_known_id_is_folded_in_once():
    model = GaussianMixture(3, random_state=0).partial_fit(blobs()[0], batch_id="mon")
    once = bits(model.partial_fit(blobs(seed=1)[0], batch_id="tue"))
    for day in ("mon", "tue"):
        assert bits(model.partial_fit(blobs(seed=1)[0], batch_id=day)) == once
    assert (model.batch_ids_, model.n_rows_) == (["mon", "tue"], 6000)
