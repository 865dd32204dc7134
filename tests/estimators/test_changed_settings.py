"""A fitted model keeps its meaning, whatever becomes of the estimator's settings."""

import copy
import pickle

import numpy as np
import pytest
import xarray as xr
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import daskem
from daskem import BayesianGaussianMixture, GaussianMixture, Mixture, SoftKMeans, families, priors
from daskem.errors import ArgumentError, DataError
from daskem.preprocessing import PCA, Standardize
from tests.helpers import blobs

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

# With as many components as columns, diagonal and tied covariances have the same shape.
X, _, CENTRES = blobs(150, d=3, k=3)
QUICK = {"search": False, "max_iter": 5, "random_state": 0}
INPUTS = {"preprocess": PCA(2), "feature_dims": "row"}
CONSTRAINTS = {"n_components": 5, "weight_concentration_prior": 9.0, "weights_init": [1, 0]}

#: For each estimator, a change to every setting that describes its model.
CASES = {
    "gaussian": (
        GaussianMixture(
            3, covariance_type="diag", noise=1e-4, means_init=CENTRES, fixed={"means": [0]}, **QUICK
        ),
        {
            **{"covariance_type": "tied", "reg_covar": 5.0, "noise": False, "fixed": {"x": [7]}},
            **{"prior": priors.NormalInverseWishart(), "means_init": object(), **CONSTRAINTS},
            **{"precisions_init": object(), **INPUTS},
        },
    ),
    "bayesian": (
        BayesianGaussianMixture(3, covariance_type="diag", preprocess=Standardize(), **QUICK),
        {
            **{"n_components": 9, "covariance_type": "tied", "reg_covar": 5.0, "means_init": [0]},
            "weight_concentration_prior_type": "dirichlet_distribution",
            **{"weight_concentration_prior": 900.0, "mean_precision_prior": 50.0},
            **{"mean_prior": [9, 9, 9], "degrees_of_freedom_prior": 40, "covariance_prior": 2.0},
            **INPUTS,
        },
    ),
    "kmeans": (
        SoftKMeans(3, **QUICK),
        {"n_clusters": 2, "metric": "cosine", "beta": 0, "init": object(), **INPUTS},
    ),
    "mixture": (
        Mixture(families.StudentT(dof=5), 3, **QUICK),
        {
            **{"family": families.Poisson(), "noise": 0.5, "fixed": {"weights": True}},
            **{"params_init": {"x": object()}, **CONSTRAINTS, **INPUTS},
        },
    ),
}


@pytest.fixture(scope="module")
def fits():
    return {name: clone(model).fit(X) for name, (model, _) in CASES.items()}


def outputs(model):
    rows = xr.DataArray(X, dims=["row", "column"])
    results = {"proba": model.predict_proba(rows), "scores": model.score_samples(X)}
    results["percentiles"] = model.assign(X, percentile=True)["percentile"]
    if hasattr(model, "bic"):
        results |= {"bic": model.bic(X), "icl": model.icl(X), "sample": model.sample(5)[0]}
    return results


@pytest.mark.parametrize("name", CASES)
def test_no_setting_changes_a_fitted_model_or_its_file(name, fits, tmp_path):
    model, expected = copy.deepcopy(fits[name]), outputs(fits[name])
    for setting, value in CASES[name][1].items():
        setattr(model, setting, value)
        np.testing.assert_array_equal(model.score_samples(X), expected["scores"], err_msg=setting)
    model.save(tmp_path / "m.npz")
    loaded = daskem.load(tmp_path / "m.npz")
    np.testing.assert_equal(outputs(loaded), expected)
    np.testing.assert_equal(outputs(pickle.loads(pickle.dumps(model))), expected)
    np.testing.assert_equal(outputs(loaded.set_params(**CASES[name][1])), expected)


def test_a_setting_that_is_edited_in_place_changes_no_criterion(fits):
    model = copy.deepcopy(fits["gaussian"])
    model.fixed["means"].append(1)
    assert model.bic(X) == fits["gaussian"].bic(X)


def test_the_next_fit_follows_the_new_settings(fits):
    changes = {"covariance_type": "tied", "noise": False, "fixed": None}
    model = copy.deepcopy(fits["gaussian"]).set_params(**changes).fit(X)
    assert model.score(X) == clone(model).fit(X).score(X)
    assert not hasattr(model, "noise_box_")


def test_settings_of_how_to_run_take_effect_at_once(fits):
    model = copy.deepcopy(fits["gaussian"])
    assert model.set_params(missing="omit").predict([[0, np.nan, 0]]) == [-1]
    assert not np.array_equal(model.sample(3)[0], model.set_params(random_state=1).sample(3)[0])
    with pytest.raises(DataError):
        model.set_params(missing="raise").predict([[0, np.nan, 0]])
    with pytest.raises(ArgumentError, match="device must be one of"):
        model.set_params(device="tpu").predict(X)


def test_feature_dims_lets_a_model_of_a_table_read_a_cube(fits):
    model = copy.deepcopy(fits["kmeans"]).set_params(feature_dims="column")
    cube = xr.DataArray(X.reshape(10, 15, 3), dims=["y", "x", "column"])
    np.testing.assert_array_equal(model.predict(cube).values.ravel(), model.predict(X))


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("gaussian", {"covariance_type": "tied"}),
        ("gaussian", {"noise": False}),
        ("bayesian", {"covariance_type": "tied"}),
        ("kmeans", {"metric": "cosine"}),
        ("kmeans", {"n_clusters": 4}),
        ("mixture", {"family": families.Gaussian()}),
        ("mixture", {"noise": True}),
    ],
)
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_training_does_not_go_on_with_another_kind_of_model(name, changes, method, fits):
    model = copy.deepcopy(fits[name]).set_params(warm_start=True, **changes)
    with pytest.raises(ArgumentError, match=r"continues? the last fit"):
        getattr(model, method)(X)
    assert model.score(X) == fits[name].score(X)


@pytest.mark.parametrize(
    ("name", "setting", "value"),
    [
        ("gaussian", "prior", priors.NormalInverseWishart()),
        ("gaussian", "noise", 4e-3),
        ("bayesian", "weight_concentration_prior", 50.0),
        ("kmeans", "beta", 60.0),
    ],
)
def test_a_warm_start_follows_a_change_that_partial_fit_refuses(name, setting, value, fits):
    model = copy.deepcopy(fits[name]).set_params(warm_start=True, **{setting: value})
    with pytest.raises(ArgumentError, match=f"whose {setting} was"):
        model.partial_fit(X)
    model.set_params(max_iter=200, tol=1e-10).fit(X)
    assert model.score(X) == pytest.approx(clone(model).fit(X).score(X), rel=1e-3)
    assert model.score(X) != pytest.approx(fits[name].score(X))
    assert model.partial_fit(X).n_batches_ == 2


def test_partial_fit_follows_a_new_reg_covar_and_keeps_the_first_steps(tmp_path):
    model = GaussianMixture(covariance_type="diag", preprocess=Standardize()).fit(X)
    model.set_params(reg_covar=3.0, preprocess=PCA(1)).partial_fit(X).save(tmp_path / "m.npz")
    np.testing.assert_allclose(model.covariances_, [[4, 4, 4]], rtol=1e-2)
    loaded = daskem.load(tmp_path / "m.npz")
    assert (loaded.reg_covar, type(loaded.preprocess)) == (3.0, Standardize)


def test_components_can_be_aligned_once_they_are_no_longer_fixed(fits):
    model = copy.deepcopy(fits["gaussian"])
    reference = GaussianMixture(3, means_init=CENTRES[::-1], **QUICK).fit(X)
    with pytest.raises(ArgumentError, match="Set fixed to None first"):
        model.align_to(reference)
    assert model.set_params(fixed=None).align_to(reference).order.tolist() == [2, 1, 0]


@pytest.mark.parametrize("is_fitted", [False, True])
def test_attributes_that_are_set_by_hand_are_a_model(is_fitted, tmp_path):
    model = GaussianMixture(2, **QUICK)
    if is_fitted:
        model.fit(X)
    model.covariance_type = "spherical"
    model.weights_, model.means_ = np.array([0.25, 0.75]), CENTRES[:2]
    model.covariances_, model.precisions_cholesky_ = np.array([4.0, 1]), np.array([0.5, 1])
    parts = zip(model.weights_, model.means_, model.covariances_, strict=True)
    joint = [
        np.log(w) + multivariate_normal(mean, variance).logpdf(X) for w, mean, variance in parts
    ]
    model.save(tmp_path / "m.npz")
    for each in (model, daskem.load(tmp_path / "m.npz")):
        np.testing.assert_allclose(each.score_samples(X), logsumexp(joint, axis=0))


def test_attributes_that_make_no_model_are_refused_by_name(tmp_path):
    model = GaussianMixture()
    model.weights_, model.means_, model.covariances_ = np.ones(1), CENTRES[:1], np.ones((1, 3))
    with pytest.raises(ArgumentError, match=r"covariances_ must have shape \(1, 3, 3\)"):
        model.save(tmp_path / "m.npz")
    with pytest.raises(NotFittedError, match="no precisions_cholesky_"):
        model.set_params(covariance_type="diag").predict(X)
