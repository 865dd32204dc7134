"""Known labels, fixed parameters and the noise component."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import daskem
from daskem import GaussianMixture, Mixture, SoftKMeans, families
from daskem.errors import ArgumentError, DataError
from daskem.estimators.base import fitted_model
from tests.helpers import bits, blobs, matched, ragged, start

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def test_with_all_labels_known_each_component_is_its_class(device):
    X, labels, _ = blobs(gap=1)
    model = GaussianMixture(3, device=device).fit(ragged(X), labels=ragged(labels, 1))
    for k in range(3):
        np.testing.assert_allclose(model.covariances_[k], np.cov(X[labels == k].T, ddof=0), 1e-10)
    np.testing.assert_allclose(model.weights_, np.bincount(labels) / len(X))


def test_some_labels_give_the_semi_supervised_step(device):
    X, labels, _ = blobs(gap=1.5)
    known, settings = np.where(np.arange(len(X)) % 5, -1, labels), start(X, 3)
    joint = np.column_stack([stats.multivariate_normal(mean).pdf(X) / 3 for mean in X[:3]])
    joint *= (known[:, None] < 0) | (known[:, None] == np.arange(3))
    resp = joint / joint.sum(axis=1, keepdims=True)
    model = GaussianMixture(**settings, max_iter=1, device=device).fit(X, labels=known)
    np.testing.assert_allclose(model.means_, resp.T @ X / resp.sum(axis=0)[:, None], rtol=1e-10)
    assert model.history_[0] == pytest.approx(np.log(joint.sum(axis=1)).mean(), rel=1e-12)


@pytest.mark.parametrize("estimator", [GaussianMixture, SoftKMeans])
def test_two_labelled_rows_among_many_number_the_components(estimator):
    X, labels, _ = blobs(300_000)
    wanted, known = np.array([2, 0, 1])[labels], np.full(len(X), np.nan)
    for k in (0, 1):
        known[np.flatnonzero(labels == k)[-1]] = wanted[labels == k][0]
    frame = dd.from_pandas(pd.DataFrame(X).add_prefix("x").assign(known=known), npartitions=4)
    rows = frame.drop(columns="known")
    found = estimator(3, random_state=0).fit_predict(rows, labels=frame.known)
    np.testing.assert_array_equal(found.compute(), wanted)


def test_y_is_ignored_and_a_bad_label_is_placed():
    X, labels, _ = blobs(gap=1)
    model = GaussianMixture(3, random_state=0)
    assert bits(model.fit(X, labels)) == bits(model.fit(X))
    with pytest.raises(DataError, match=r"labels holds 3 at row 2999.*from 0 to 2"):
        model.fit(X, labels=np.append(labels[1:], 3))


def test_a_fixed_mean_keeps_every_bit_and_the_covariance_is_taken_about_it(device):
    X, labels, centres = blobs()
    means = centres + np.array([[2.0, 0, 0], [0, 0, 0], [0, 0, 0]])
    model = GaussianMixture(3, means_init=means, fixed={"means": [0]}, device=device).fit(X)
    residuals = X[labels == 0] - means[0]
    assert model.means_[0].tobytes() == means[0].tobytes()
    np.testing.assert_allclose(
        model.covariances_[0], residuals.T @ residuals / len(residuals), atol=1e-6
    )
    assert model.aic(X) == pytest.approx(-2 * model.log_likelihood_ + 2 * (29 - 3))


def test_fixed_weights_stay_and_the_others_share_the_rest():
    X, labels, centres = blobs()
    settings = {"means_init": centres, "weights_init": [0.6, 0.2, 0.2], "fixed": {"weights": [0]}}
    counts = np.bincount(labels)[1:]
    expected = [0.6, *(0.4 * counts / counts.sum())]
    np.testing.assert_allclose(GaussianMixture(3, **settings).fit(X).weights_, expected)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"fixed": {"means": True}}, "'means', which has no starting value"),
        ({"fixed": {"weights": True}}, "Give weights_init"),
        ({"fixed": {"mean": True}}, "keys among"),
        ({"fixed": {"means": [2]}}, "components from 0 to 1"),
        ({"fixed": {"covariances": [0]}, "covariance_type": "tied"}, "all the components or none"),
        ({"noise": -1}, "noise must be"),
        ({"missing": "drop"}, "missing must be one of"),
        ({"covariance_type": "EEI", "precisions_init": [np.eye(3) + 0.1] * 2}, "must be diagonal"),
    ],
)
def test_a_bad_constraint_is_named(settings, message):
    with pytest.raises(ArgumentError, match=message):
        GaussianMixture(2, **settings).fit(blobs()[0])


@pytest.mark.parametrize(
    "estimator", [GaussianMixture(3), Mixture(families.StudentT(30), 3)], ids=["gaussian", "t"]
)
def test_noise_takes_the_outliers(estimator, tmp_path):
    clean, _, centres = blobs()
    X = np.vstack([clean, np.random.default_rng(0).uniform(-300, 300, (150, 3))])
    X[::7, 1] = np.nan
    estimator.set_params(noise=True, random_state=0).fit(ragged(X)).save(tmp_path / "m.npz")
    model = daskem.load(tmp_path / "m.npz")
    means = fitted_model(model).model.params.means
    np.testing.assert_allclose(means[matched(means, centres)], centres, atol=0.15)
    assert (model.noise_weight_, model.weights_.sum()) == pytest.approx(
        (150 / 3150, 3000 / 3150), abs=0.002
    )
    assert (model.predict(X)[3000:] == 3).mean() > 0.98
    widths = np.nanmax(X, axis=0) - np.nanmin(X, axis=0)
    assert model.score_samples([[1e30, np.nan, 0]]) == pytest.approx(
        np.log(model.noise_weight_ / widths[0] / widths[2])
    )
    rows, labels = model.sample(5000)
    assert rows[labels == 3].std() == pytest.approx(600 / np.sqrt(12), rel=0.1)
    assert model.set_params(warm_start=True).fit(X).n_iter_ <= 2


@pytest.mark.parametrize("n_outliers", [0, 100])
def test_noise_does_not_swallow_a_small_cluster(n_outliers):
    rng = np.random.default_rng(0)
    parts = (
        rng.normal(size=(9700, 2)),
        rng.normal(20, 1, (300, 2)),
        rng.uniform(-60, 60, (n_outliers, 2)),
    )
    model = GaussianMixture(2, noise=True, random_state=0).fit(np.vstack(parts))
    np.testing.assert_allclose(np.sort(model.means_[:, 0]), [0, 20], atol=0.2)
