"""The bootstrap likelihood-ratio test of K components against K + 1."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse

import daskem
from daskem import BayesianGaussianMixture, GaussianMixture, Mixture, families
from daskem.em.likelihood_ratio import bootstrap_p_value
from daskem.errors import ArgumentError, DataError, DegenerateFitWarning
from tests.helpers import CountingStore, bits, blobs

X, LABELS, _ = blobs(200, d=2, k=2, gap=3)
COUNTS = np.random.default_rng(0).poisson(1 + 4 * LABELS)[:, None]


class Undrawable(families.Poisson):
    def sample(self, params, labels, rng):
        raise NotImplementedError("It has no generator.")


class Unlucky(families.Poisson):
    def sample(self, params, labels, rng):
        return np.full((len(labels), 1), -1)


@pytest.fixture(scope="module")
def single():
    return GaussianMixture(random_state=0).fit(X)


def test_the_statistic_compares_the_default_fits_and_a_missed_class_is_found(single, tmp_path):
    test = single.likelihood_ratio_test(X, n_replicates=9)
    larger = GaussianMixture(2, random_state=0).fit(X)
    assert test.statistic == pytest.approx(2 * (larger.log_likelihood_ - single.log_likelihood_))
    assert test.p_value == 1 / 10
    assert len(set(test.replicates)) == 9
    assert 3 < np.median(test.replicates) < 15  # about the 6 parameters that are added
    test.larger_model.save(tmp_path / "larger.npz")
    assert bits(daskem.load(tmp_path / "larger.npz")) == bits(larger)


def test_a_replicate_depends_only_on_the_seed_and_its_number(single, monkeypatch):
    first, other = (single.likelihood_ratio_test(X, n_replicates=3, random_state=s) for s in (1, 2))
    monkeypatch.setattr("daskem.workflows.fitting.likelihood_ratio._MAX_SAMPLED_CELLS", 1)
    one_by_one = single.likelihood_ratio_test(X, n_replicates=2, random_state=1)
    np.testing.assert_array_equal(one_by_one.replicates, first.replicates[:2])
    assert not set(first.replicates) & set(other.replicates)


def test_ties_and_failures_count_as_exceedances():
    assert bootstrap_p_value(2.0, np.array([0, 1, 2, 3, np.nan])) == 4 / 6
    with pytest.warns(DegenerateFitWarning, match="2 of 2 replicates could not be fitted.*-1"):
        test = Mixture(Unlucky()).fit(COUNTS).likelihood_ratio_test(COUNTS, n_replicates=2)
    assert test.p_value == 1


def test_frequencies_give_the_test_of_the_repeated_rows():
    values, frequencies = np.unique(COUNTS, axis=0, return_counts=True)
    model = Mixture(families.Poisson(), random_state=0).fit(values, sample_weight=frequencies)
    found = model.likelihood_ratio_test(values, frequencies, n_replicates=4)
    expected = model.likelihood_ratio_test(np.sort(COUNTS, axis=0), n_replicates=4)
    np.testing.assert_allclose(found.replicates, expected.replicates)
    assert found.statistic == pytest.approx(expected.statistic)


@pytest.mark.slow
def test_growth_curves_with_a_covariate_in_shuffled_partitions():
    rng = np.random.default_rng(0)
    patients = rng.permutation(np.arange(240) % 60)
    table = pd.DataFrame({"patient": patients, "week": rng.uniform(0, 4, 240)})
    table["age"] = rng.normal(size=60)[patients]
    table["score"] = rng.normal(patients % 2 * table.week)
    family = families.Regression("score", ["week"])
    model = Mixture(family, covariates=["age"], groups="patient", random_state=0).fit(table)
    test = model.likelihood_ratio_test(dd.from_pandas(table, npartitions=3), n_replicates=3)
    assert test.replicates.max() < 25 < test.statistic
    assert abs(np.corrcoef(test.larger_model.predict(table), patients % 2)[0, 1]) > 0.9


@pytest.mark.slow
def test_levels_of_text_with_missing_values():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(np.where(rng.random((200, 4)) < 0.1 + 0.8 * LABELS[:, None], "yes", "no"))
    table = table.add_prefix("item").mask(rng.random(table.shape) < 0.1)
    model = Mixture(families.Categorical(), random_state=0).fit(table)
    test = model.likelihood_ratio_test(table, n_replicates=3)
    assert test.replicates.max() < 25 < test.statistic
    assert test.larger_model.family_.levels == [["no", "yes"]] * 4


def test_a_search_that_misses_the_users_optimum_is_reported():
    rows = blobs(200, d=1, k=3)[0]
    model = GaussianMixture(2, means_init=[[0], [12]], random_state=0).fit(rows)
    model.set_params(max_iter=0, init_params="random")
    with pytest.warns(DegenerateFitWarning, match="search misses optima"):
        model.likelihood_ratio_test(rows, n_replicates=1)


@pytest.mark.slow
def test_all_replicates_share_each_read(tmp_path):
    zarr.create_array(tmp_path, data=X, chunks=(50, 2))
    store = CountingStore(tmp_path)
    model = GaussianMixture(cache=False, max_iter=10, random_state=0).fit(X)
    test = model.likelihood_ratio_test(zarr.open_array(store, mode="r"), n_replicates=19)
    assert store.sweeps(4) == test.n_passes <= 1 + 2 * 13


@pytest.mark.slow
def test_a_cluster_gives_the_results_of_threads(single, client):
    rows = da.from_array(X, (70, 2))
    expected = single.likelihood_ratio_test(rows, n_replicates=2)
    with client.as_current():
        found = single.likelihood_ratio_test(rows, n_replicates=2)
    np.testing.assert_array_equal(found.replicates, expected.replicates)


def test_what_a_bootstrap_cannot_draw_is_refused(single):
    for model, rows, message in [
        (BayesianGaussianMixture(2).fit(X), X, "Variational Bayes"),
        (GaussianMixture(means_init=X[:1], fixed={"means": True}).fit(X), X, "fixed"),
        (GaussianMixture(2).fit(X, labels=LABELS), X, "known labels"),
        (Mixture(Undrawable()).fit(COUNTS), COUNTS, "Undrawable cannot do. It has no generator"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            model.likelihood_ratio_test(rows)
    for weight, message in {0.5: "fractions", 1e6: "200,000,000 rows", -1: "negative"}.items():
        with pytest.raises(DataError, match=message):
            single.likelihood_ratio_test(X, np.full(len(X), weight))
    with pytest.raises(DataError, match="sparse"):
        Mixture(families.Poisson()).fit(COUNTS).likelihood_ratio_test(sparse.csr_array(COUNTS))
    with pytest.raises(ArgumentError, match="n_replicates"):
        single.likelihood_ratio_test(X, n_replicates=0)
