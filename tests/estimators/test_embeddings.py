import dask.array as da
import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.special import softmax
from sklearn.cluster import kmeans_plusplus
from sklearn.metrics import adjusted_rand_score, pairwise_distances_argmin_min
from sklearn.preprocessing import normalize

import daskem
from daskem import Mixture, SoftKMeans, families
from daskem.em.initialization.partitions.kmeans_plus_plus import batched_kmeans_plus_plus
from daskem.em.initialization.partitions.lloyd import fit_centres, merge_by_ward
from daskem.errors import DataError, DegenerateFitWarning
from tests.helpers import bits, ragged


def embeddings(n=3000, d=64, k=24, noise=0.6):
    rng = np.random.default_rng(0)
    labels = rng.integers(k, size=n)
    rows = rng.normal(size=(k, d))[labels] + noise * rng.normal(size=(n, d))
    return (rows * rng.lognormal(size=(n, 1))).astype(np.float16), labels


X, LABELS = embeddings()


@pytest.mark.slow
@pytest.mark.parametrize("beta", [0, 0.3])
def test_cosine_k_means_follows_the_formulas(beta, tmp_path):
    unit, centres = normalize(X.astype(float)), normalize(X[:24].astype(float))
    for _ in range(4):
        cosines = unit @ centres.T
        resp = softmax(2 * cosines / beta, 1) if beta else np.eye(24)[cosines.argmax(axis=1)]
        before, centres = centres, normalize(resp.T @ unit)
    settings = {"tol": 0, "max_iter": 3, "accelerate": False}
    model = SoftKMeans(24, beta=beta, metric="cosine", init=X[:24], **settings).fit(ragged(X))
    np.testing.assert_allclose(model.cluster_centers_, before, atol=1e-5)
    model.save(tmp_path / "m.npz")
    found = daskem.load(tmp_path / "m.npz").assign(X, top=3)
    np.testing.assert_allclose(found["top_probabilities"], -np.sort(-resp)[:, :3], atol=1e-4)
    nearest = np.take_along_axis(cosines, found["top_labels"], 1)
    np.testing.assert_allclose(nearest, -np.sort(-cosines)[:, :3], atol=1e-5)


@pytest.mark.parametrize("beta", [0, "auto"])
def test_cosine_k_means_finds_directions_whatever_the_lengths(beta):
    model = SoftKMeans(24, beta=beta, metric="cosine", random_state=0).fit(X)
    assert adjusted_rand_score(LABELS, model.labels_) == 1


def test_a_row_without_a_direction_is_named_or_left_out():
    rows, model = X.copy(), SoftKMeans(3, metric="cosine")
    rows[7] = 0
    with pytest.raises(DataError, match="nonzero value in each row, but row 7"):
        model.fit(rows)
    rows[7, 3] = np.nan
    with pytest.raises(DataError, match="missing='omit'"):
        model.fit(rows)
    assert model.set_params(missing="omit").fit(rows).labels_[7] == -1


@pytest.mark.parametrize("d", [2, 768])
def test_supports_allow_for_the_rounding_of_float16(d):
    rows = np.random.default_rng(0).uniform(0.5, 1, (2000, d)).astype(np.float16)
    unit = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    shares = rows / rows.sum(axis=1, keepdims=True)
    for family, own in [(families.VonMisesFisher(), unit), (families.Dirichlet(), shares)]:
        assert np.isfinite(Mixture(family).fit(own).log_likelihood_)
        with pytest.raises(DataError, match="needs"):
            Mixture(family).fit(1.01 * own)


def test_rows_that_were_normalised_in_bfloat16_are_directions():
    def rounded(values):
        bits = np.float32(values).view(np.uint32)
        return ((bits + 0x8000) & 0xFFFF0000).view(np.float32)

    rows = rounded(np.random.default_rng(0).normal(1, 1, (3000, 3)))
    rows = rounded(rows / rounded(np.linalg.norm(rows, axis=1, keepdims=True)))
    assert abs(np.linalg.norm(rows, axis=1) - 1).max() > 4e-3
    assert np.isfinite(Mixture(families.VonMisesFisher()).fit(rows).log_likelihood_)


@pytest.mark.parametrize("family", [families.Dirichlet(), families.Beta()])
@pytest.mark.parametrize("chunks", [None, 5000])
def test_shares_that_float16_rounds_to_0_or_1_are_taken(family, chunks):
    exact = np.random.default_rng(0).dirichlet([0.5, 0.4], 20_000)
    rows = exact.astype(np.float16)
    assert {0, 1} <= {*rows.flat}
    model = Mixture(family).fit(rows if chunks is None else da.from_array(rows, (chunks, 2)))
    for name, wanted in vars(Mixture(family).fit(exact).params_).items():
        np.testing.assert_allclose(getattr(model.params_, name), wanted, rtol=0.04)
    assert np.isfinite(model.score_samples(rows)).all()
    with pytest.raises(DataError, match="needs"):
        model.fit(rows.astype(np.float64))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_empty_clusters_are_seeded_again(metric):
    start = np.vstack([X[:1]] * 24)
    model = SoftKMeans(24, beta=0, metric=metric, init=start).fit(X)
    assert model.counts_.min() > 0
    assert np.diff(model.history_).min() > -1e-6


def test_clusters_stay_empty_only_for_want_of_distinct_rows():
    with pytest.warns(DegenerateFitWarning, match="no rows"):
        SoftKMeans(3, beta=0, init=[[0], [1], [9]]).fit([[0.1]] * 9 + [[0.7]] * 9)


def test_batched_seeds_are_as_good_as_k_means_plus_plus_on_any_threads():
    points = embeddings(6000, 16, 300, 0.2)[0].astype(float)
    points = normalize(points)
    seeds = [
        batched_kmeans_plus_plus(points, np.ones(6000), 300, 0, n_threads) for n_threads in (1, 3)
    ]
    assert list(seeds[0]) == list(seeds[1])
    ours, theirs = (
        (pairwise_distances_argmin_min(points, centres)[1] ** 2).sum()
        for centres in (points[seeds[0]], kmeans_plusplus(points, 300, random_state=0)[0])
    )
    assert ours < 1.05 * theirs
    assert len(set(batched_kmeans_plus_plus(np.zeros((50, 2)), np.ones(50), 50, 0, 1))) == 50


@pytest.mark.slow
@pytest.mark.parametrize("gap", [1, 1e7])
def test_many_clusters_are_found_with_the_same_bits_on_a_cluster(gap, client):
    rows, labels = embeddings(12_000, 200, 500, 0.3)
    rows = normalize(rows.astype(float)) + gap * (labels % 2)[:, None] / 1e4
    model = SoftKMeans(500, beta=0, random_state=0)
    assert adjusted_rand_score(labels, model.fit(rows).labels_) > 0.95
    found = bits(model)
    with client.as_current():
        assert bits(model.fit(rows)) == found


def test_wards_merges_are_those_of_hierarchical_clustering():
    points = np.random.default_rng(0).normal(size=(60, 3))
    labels = fcluster(linkage(points, "ward"), 9, "maxclust")
    means = np.array([points[labels == label].mean(axis=0) for label in range(1, 10)])
    merged = merge_by_ward(points, np.ones(60), 9)
    np.testing.assert_allclose(np.sort(merged, axis=0), np.sort(means, axis=0))


def test_a_large_sample_gets_a_centre_in_each_cluster_on_any_threads():
    rows, labels = embeddings(9000, 40, 50, 0.5)
    points = normalize(rows.astype(np.float32))
    one, three = (
        fit_centres(points, np.ones(9000), 50, seed=0, max_iter=10, n_threads=n) for n in (1, 3)
    )
    np.testing.assert_array_equal(one, three)
    assert adjusted_rand_score(labels, pairwise_distances_argmin_min(points, one)[0]) > 0.999
