import inspect

import numpy as np
import pytest
import sklearn.mixture

import daskem
from daskem import BayesianGaussianMixture
from tests.helpers import COVARIANCE_TYPES, blobs, ragged

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
kinds = pytest.mark.parametrize("kind", COVARIANCE_TYPES)
rules = pytest.mark.parametrize("rule", ["dirichlet_process", "dirichlet_distribution"])
X = blobs(600, gap=2.5)[0] * [1, 2, 3]


def continuing(theirs):
    """Return our estimator, at the point that scikit-learn's has reached."""
    ours = BayesianGaussianMixture(**theirs.get_params(), accelerate=False)
    vars(ours).update({name: value for name, value in vars(theirs).items() if name.endswith("_")})
    return ours


@pytest.mark.slow
@kinds
@rules
@pytest.mark.parametrize("given", [False, True], ids=["default priors", "given priors"])
def test_each_iteration_is_scikit_learns(kind, rule, given, device):
    scale = {"diag": [1.0, 2, 3], "spherical": 2.0}.get(kind, np.eye(3) + 0.5)
    priors = {"mean_prior": [1.0, 0, 2], "covariance_prior": scale, "mean_precision_prior": 0.1}
    priors |= {"degrees_of_freedom_prior": 7, "weight_concentration_prior": 3.0}
    theirs = sklearn.mixture.BayesianGaussianMixture(
        n_components=4, covariance_type=kind, weight_concentration_prior_type=rule, reg_covar=1e-3
    )
    theirs.set_params(max_iter=1, tol=0, warm_start=True, random_state=0, **priors if given else {})
    ours = continuing(theirs.fit(X)).set_params(device=device)
    for _ in range(4):
        theirs.fit(X)
        ours.fit(ragged(X))
        for name in vars(theirs):
            if name.endswith("_") and not name.startswith("lower_bound"):
                assert np.shape(getattr(ours, name)) == np.shape(getattr(theirs, name)), name
                np.testing.assert_allclose(
                    getattr(ours, name), getattr(theirs, name), 1e-9, 1e-12, err_msg=name
                )
    for method in ("predict", "predict_proba", "score_samples", "score"):
        np.testing.assert_allclose(
            getattr(ours, method)(X), getattr(theirs, method)(X), 1e-9, 1e-12
        )


@pytest.mark.slow
@kinds
@rules
def test_the_bound_at_convergence_is_scikit_learns_and_never_falls(kind, rule):
    settings = {"covariance_type": kind, "weight_concentration_prior_type": rule, "reg_covar": 0}
    theirs = sklearn.mixture.BayesianGaussianMixture(n_components=4, max_iter=1, **settings)
    ours = continuing(theirs.set_params(warm_start=True, random_state=0).fit(X))
    for model in (ours, theirs):
        model.set_params(tol=1e-9, max_iter=5000).fit(X)
    assert ours.lower_bound_ == pytest.approx(theirs.lower_bound_, abs=1e-5)
    assert np.diff(ours.history_).min() > -1e-12


def test_the_whole_interface_is_there():
    theirs, ours = (
        sklearn.mixture.BayesianGaussianMixture().fit(X),
        BayesianGaussianMixture().fit(X),
    )
    assert {name for name in dir(theirs) if name[0] != "_"} <= set(dir(ours))
    names = [list(inspect.signature(type(each)).parameters) for each in (theirs, ours)]
    assert names[1][: len(names[0])] == names[0]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["full", "tied", "VEI"])
@rules
def test_it_empties_spare_components_and_saves(kind, rule, tmp_path):
    rows = blobs(600)[0]
    model = BayesianGaussianMixture(6, covariance_type=kind, weight_concentration_prior_type=rule)
    model.set_params(random_state=0).fit(rows).save(tmp_path / "m.npz")
    assert (model.weights_ < 0.02).sum() >= 2
    assert model.log_likelihood_ == pytest.approx(model.marginal([0, 1, 2]).score(rows) * 600)
    loaded = daskem.load(tmp_path / "m.npz")
    assert loaded.predict_proba(rows).tobytes() == model.predict_proba(rows).tobytes()
    assert loaded.sample(5)[0].shape == (5, 3)
