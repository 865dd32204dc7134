import tracemalloc

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from sklearn.metrics import adjusted_rand_score

import daskem
from daskem import SoftKMeans
from daskem.em.iteration import anderson
from daskem.errors import DataError

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def documents(n=300, d=120):
    rng = np.random.default_rng(0)
    topics = np.arange(n) % 3
    words = 30 * topics[:, None] + rng.integers(40, size=(n, 20))
    cells = np.arange(n).repeat(20), words.ravel()
    return scipy.sparse.csr_array((rng.uniform(0.5, 1.5, 20 * n), cells), (n, d)), topics


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("beta", [0, "auto"])
def test_sparse_rows_give_the_fit_of_dense_ones(metric, beta):
    sparse, _ = documents()
    dense, weights = sparse.toarray(), np.random.default_rng(0).uniform(0.5, 2, 300)
    settings = {"tol": 0, "max_iter": 3, "accelerate": False}
    ours, wanted = (
        SoftKMeans(4, beta=beta, metric=metric, init=rows[:4], **settings).fit(
            rows, sample_weight=weights
        )
        for rows in (sparse, dense)
    )
    np.testing.assert_allclose(ours.cluster_centers_, wanted.cluster_centers_, atol=1e-10)
    np.testing.assert_allclose([ours.inertia_, ours.beta_], [wanted.inertia_, wanted.beta_])
    np.testing.assert_array_equal(ours.labels_, wanted.labels_)
    for method in "transform", "predict_proba", "score_samples":
        found = getattr(ours, method)(sparse)
        np.testing.assert_allclose(found, getattr(wanted, method)(dense), atol=1e-7)


@pytest.mark.parametrize("beta", [0, "auto"])
def test_a_column_far_from_zero_costs_no_digits(beta):
    dense = documents()[0].toarray()
    far = dense + np.eye(120)[0] * 1e9
    ours, wanted = (
        SoftKMeans(3, beta=beta, init=start[:3], max_iter=5, search=False).fit(rows)
        for rows, start in [(scipy.sparse.csr_array(far), far), (dense, dense)]
    )
    np.testing.assert_array_equal(ours.labels_, wanted.labels_)
    assert ours.inertia_ == pytest.approx(wanted.inertia_, rel=1e-6)


@pytest.mark.parametrize(("metric", "beta"), [("euclidean", 0), ("cosine", "auto")])
def test_a_default_fit_finds_the_topics_of_chunks_of_counts(metric, beta, tmp_path):
    rows, topics = documents()
    counts = scipy.sparse.csr_matrix(np.ceil(rows.toarray()).astype(np.int8))
    chunks = da.from_array(counts, (70, -1), asarray=False)
    SoftKMeans(3, beta=beta, metric=metric, random_state=0).fit(chunks).save(tmp_path / "m.npz")
    model = daskem.load(tmp_path / "m.npz").partial_fit(counts)
    assert adjusted_rand_score(topics, model.predict(chunks).compute()) > 0.95


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_sparse_rows_are_never_made_dense(metric):
    rows, topics = documents(6000, 20_000)
    tracemalloc.start()
    try:
        labels = SoftKMeans(3, beta=0, metric=metric, random_state=0).fit(rows).labels_
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert adjusted_rand_score(topics, labels) > 0.95
    assert peak < 8 * np.prod(rows.shape) / 8


def test_the_search_on_wide_rows_keeps_no_earlier_steps(monkeypatch):
    rows, topics = documents(300, 5000)
    calls, real = [], anderson._extrapolate
    monkeypatch.setattr(anderson, "_extrapolate", lambda *a: calls.append(1) or real(*a))
    labels = SoftKMeans(3, random_state=0).fit_predict(rows)
    assert adjusted_rand_score(topics, labels) > 0.95
    assert not calls


def test_an_empty_sparse_row_has_no_direction():
    rows = scipy.sparse.vstack([documents()[0], scipy.sparse.csr_array((1, 120))])
    with pytest.raises(DataError, match="nonzero value in each row, but row 300"):
        SoftKMeans(3, metric="cosine").fit(rows)
