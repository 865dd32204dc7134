import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, softmax
from sklearn.cluster import KMeans

from daskem import SoftKMeans
from daskem.em.iteration.lookahead import SampleLookahead
from daskem.errors import DegenerateFitWarning
from tests.helpers import blobs, host, matched, ragged

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.parametrize("beta", [1e-3, 0.5, 4.0])
def test_it_follows_its_two_update_rules(beta, device):
    X, _, _ = blobs(gap=2)
    w = np.random.default_rng(0).uniform(size=len(X))
    centres = X[:3]
    for _ in range(6):
        resp = softmax(-cdist(X, centres, "sqeuclidean") / beta, axis=1) * w[:, None]
        centres = resp.T @ X / resp.sum(axis=0)[:, None]

    settings = {"tol": 0, "max_iter": 6, "accelerate": False, "device": device}
    model = SoftKMeans(3, beta=beta, init=X[:3], **settings).fit(ragged(X), sample_weight=w)
    squares = cdist(X, centres, "sqeuclidean")
    resp, scores = softmax(-squares / beta, axis=1), beta * logsumexp(-squares / beta, axis=1)
    np.testing.assert_allclose(model.cluster_centers_, centres, rtol=1e-10)
    np.testing.assert_allclose(host(model.transform(ragged(X))), np.sqrt(squares), rtol=1e-9)
    np.testing.assert_allclose(model.predict_proba(X), resp, atol=1e-9)
    np.testing.assert_allclose(model.score_samples(X), scores, atol=1e-9)
    assert model.inertia_ == pytest.approx(w @ (resp * squares).sum(axis=1), rel=1e-10)
    assert model.free_energy_ == pytest.approx(-w @ scores, rel=1e-10)
    assert (np.diff(model.history_) > 0).all()


def test_beta_zero_is_lloyds_algorithm(device):
    X, _, _ = blobs(gap=2)
    theirs = KMeans(3, init=X[:3], tol=0).fit(X)
    ours = SoftKMeans(3, beta=0, init=X[:3], tol=1e-12, accelerate=False, device=device).fit(X)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, rtol=1e-10)
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    np.testing.assert_array_equal(ours.predict_proba(X), np.eye(3)[theirs.labels_])
    assert ours.inertia_ == pytest.approx(theirs.inertia_, rel=1e-10)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("unit", [1e-25, 1.0, 1e25])
def test_the_default_beta_follows_the_datas_scale(unit, dtype):
    X, _, centres = blobs()
    model = SoftKMeans(3, random_state=0).fit((X * unit).astype(dtype))
    found = model.cluster_centers_ / unit
    np.testing.assert_allclose(found[matched(found, centres)], centres, atol=0.15)
    assert model.beta_ / unit**2 == pytest.approx(1, rel=0.05)
    assert model.converged_


def test_a_large_beta_warns_that_centres_merge():
    X, _, _ = blobs()
    with pytest.warns(DegenerateFitWarning, match=r"Centres 0, 1 and 2 merged.*beta=1000"):
        model = SoftKMeans(3, beta=1000, random_state=0).fit(X)
    np.testing.assert_allclose(model.cluster_centers_, [X.mean(axis=0)] * 3, atol=0.05)


def test_labels_are_kept_only_for_input_in_memory():
    X, _, _ = blobs()
    model = SoftKMeans(3, random_state=0)
    labels = model.fit(X).labels_
    np.testing.assert_array_equal(model.fit_predict(ragged(X)).compute(), labels)
    assert not hasattr(model, "labels_")


@pytest.mark.parametrize("gaps", [False, True])
def test_hard_labels_are_the_nearest_centres_and_skip_the_rows_left_out(gaps):
    X = blobs(20_000)[0]
    model = SoftKMeans(3, beta=0, init=X[:3], missing="omit").fit(X[:500])
    wanted = cdist(X, model.cluster_centers_).argmin(axis=1)
    if gaps:
        X[5, 1], wanted[5] = np.nan, -1
    np.testing.assert_array_equal(model.predict(X), wanted)


def test_a_far_row_in_a_starting_cluster_does_not_stop_hard_kmeans_early():
    rows = np.vstack([np.random.default_rng(0).normal(size=(600, 4)), np.full(4, 1e8)])
    model = SoftKMeans(8, beta=0, init=rows[:8]).fit(rows)
    means = [rows[model.labels_ == k].mean(axis=0) for k in range(8)]
    np.testing.assert_allclose(model.cluster_centers_, means, atol=1e-9)


@pytest.mark.filterwarnings("ignore::daskem.errors.DegenerateFitWarning")
@pytest.mark.usefixtures("either_backend")
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("k", [5, 8])
def test_hard_kmeans_converges_where_only_rounding_is_left_of_the_inertia(metric, k):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(5, 3)).repeat(40, axis=0) * (1 + 2e-16 * rng.integers(3, size=(200, 1)))
    model = SoftKMeans(k, beta=0, metric=metric, random_state=0)
    model.fit(rows, sample_weight=rng.random(200))
    assert model.inertia_ < 1e-25
    assert model.converged_
    assert model.n_iter_ < 20


@pytest.mark.parametrize(("beta", "looks_ahead"), [(0, False), (0.5, True)])
def test_cheap_passes_of_hard_k_means_go_without_a_look_ahead(beta, looks_ahead, monkeypatch):
    samples, predict = [], SampleLookahead.predict

    def spy(self, *args, **kwargs):
        samples.append(self.sample)
        return predict(self, *args, **kwargs)

    monkeypatch.setattr(SampleLookahead, "predict", spy)
    X = np.random.default_rng(0).normal(size=(150_000, 2))
    SoftKMeans(3, beta=beta, init=X[:3], max_iter=3).fit(X)
    assert {sample is not None for sample in samples} == {looks_ahead}


def test_hard_k_means_of_few_rows_for_each_centre_takes_plain_steps():
    X = np.random.default_rng(0).normal(size=(900, 2))
    default, plain = (
        SoftKMeans(10, beta=0, init=X[:10], accelerate=a).fit(X) for a in (True, False)
    )
    assert plain.n_iter_ > 10
    np.testing.assert_array_equal(default.history_, plain.history_)
