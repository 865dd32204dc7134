"""The default fit finds the right optimum, in few reads."""

import numpy as np
import pytest
import zarr
from scipy.spatial.distance import cdist

from daskem import BayesianGaussianMixture, GaussianMixture, Mixture, SoftKMeans, families
from tests.helpers import CountingStore, bits, blobs, matched


def forty_clusters(seed):
    rng = np.random.default_rng(seed)
    centres = 12.0 * np.indices((8, 5)).reshape(2, -1).T + rng.uniform(-2, 2, (40, 2))
    sizes = np.geomspace(30, 1500, 40).astype(int)[rng.permutation(40)]
    return centres.repeat(sizes, axis=0) + rng.normal(size=(sizes.sum(), 2)), centres


def n_found(centres, means, within=1.0):
    return int((cdist(centres, means).min(axis=1) < within).sum())


@pytest.mark.slow
def test_all_of_forty_unequal_clusters_are_found_in_nine_fits_of_ten():
    found = []
    for seed in range(10):
        X, centres = forty_clusters(seed)
        found.append(n_found(centres, GaussianMixture(40, random_state=seed).fit(X).means_))
    assert found.count(40) >= 9


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [GaussianMixture(40, init_params="random_from_data"), SoftKMeans(40, init="random")],
    ids=lambda model: type(model).__name__,
)
def test_the_search_mends_a_poor_start(model):
    X, centres = forty_clusters(0)

    def found(search):
        fitted = vars(model.set_params(random_state=0, search=search).fit(X))
        return n_found(centres, fitted.get("means_", fitted.get("cluster_centers_")))

    assert found(False) < 36 <= found(True)


def test_the_search_serves_a_family_of_counts():
    rng = np.random.default_rng(0)
    rates = (4.0 * np.indices((4, 3)).reshape(2, -1).T + 2) ** 2
    sizes = np.geomspace(20, 4000, 12).astype(int)[rng.permutation(12)]
    model = Mixture(families.Poisson(), 12, random_state=0).fit(rng.poisson(rates.repeat(sizes, 0)))
    assert n_found(rates**0.5, model.params_.rates**0.5, 0.5) == 12


@pytest.mark.slow
def test_ten_million_sorted_rows_take_at_most_six_reads(tmp_path):
    rng, sizes = np.random.default_rng(0), [5_000_000, 3_000_000, 1_500_000, 499_000, 1000]
    centres = np.array([[0, 0], [12, 0], [0, 12], [12, 12], [24, 24]], "float32")
    X = rng.standard_normal((10_000_000, 2), "float32") + centres.repeat(sizes, axis=0)
    zarr.create_array(tmp_path, data=X, chunks=(500_000, 2), compressors=None)
    store = CountingStore(tmp_path)
    model = GaussianMixture(5, cache=False, random_state=0).fit(zarr.open_array(store, mode="r"))
    assert store.sweeps(20) == model.n_passes_ <= 6
    order = matched(model.means_, centres)
    np.testing.assert_allclose(model.weights_[order] * len(X), sizes, atol=1)
    assert model.log_likelihood_ == pytest.approx(len(X) * model.score(X), rel=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("d", [2, 8])
def test_small_distant_clusters_get_their_own_components(d):
    # A uniform sample would hold one or two of their rows.
    rng, sizes = np.random.default_rng(0), [700_000, 500_000, 150, 60]
    centres = np.zeros((4, d))
    centres[:, :2] = [[0, 0], [8, 0], [-25, 10], [20, 30]]
    X = rng.normal(size=(sum(sizes), d)) + centres.repeat(sizes, axis=0)
    model = GaussianMixture(4, random_state=0).fit(X)
    order = matched(model.means_, centres)
    np.testing.assert_allclose(model.weights_[order] * len(X), sizes, rtol=0.01)


@pytest.mark.slow
def test_the_search_does_not_depend_on_the_chunks():
    X = blobs(100_000, gap=3, k=5)[0]
    whole, chunked = (
        GaussianMixture(5, random_state=0).fit(zarr.array(X, chunks=(n, 3))) for n in (10**5, 7000)
    )
    np.testing.assert_allclose(whole.means_, chunked.means_, atol=1e-3)


def test_rows_of_no_weight_never_seed():
    X, _, centres = blobs(60_000)
    weights = 1.0 * (np.arange(len(X)) % 3 > 0)
    X[weights == 0] += 1000
    model = GaussianMixture(3, random_state=0).fit(X, sample_weight=weights)
    assert n_found(centres, model.means_, 0.1) == 3


def test_a_given_start_is_not_searched():
    X, centres = forty_clusters(0)
    on, off = (
        GaussianMixture(40, means_init=X[:: len(X) // 40][:40], tol=0.01, search=search).fit(X)
        for search in (True, False)
    )
    assert bits(on) == bits(off)
    assert n_found(centres, on.means_) < 40


@pytest.mark.slow
@pytest.mark.parametrize("prior", ["dirichlet_process", "dirichlet_distribution"])
def test_a_bayesian_mixture_keeps_five_of_twenty_components(prior):
    X, _, centres = blobs(200_000, d=2, k=5)
    model = BayesianGaussianMixture(20, weight_concentration_prior_type=prior, random_state=0)
    used = model.fit(X).weights_ > 0.001
    assert used.sum() == n_found(centres, model.means_[used], 0.05) == 5


@pytest.mark.slow
def test_a_bayesian_mixture_keeps_a_small_real_cluster():
    X = blobs(100_000, d=2, k=2)[0]
    X[:400] = X[:400] % 1 * 3 + [-12, 12]
    assert (BayesianGaussianMixture(10, random_state=0).fit(X).weights_ > 0.001).sum() == 3


@pytest.mark.slow
def test_chance_clumps_of_the_sample_do_not_displace_overlapping_clusters():
    rng = np.random.default_rng(0)
    means, deviations = rng.normal(size=(16, 8)), rng.uniform(0.7, 1.3, (16, 8))
    labels = rng.integers(16, size=100_000)
    rows = means[labels] + deviations[labels] * rng.normal(size=(100_000, 8))
    assert GaussianMixture(16, random_state=1).fit(rows).weights_.min() > 0.01
