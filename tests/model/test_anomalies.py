"""Anomaly flags keep their rate on new rows and miss no wild one, and drift is no false alarm."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import daskem
from daskem import (
    BayesianGaussianMixture,
    GaussianMixture,
    Mixture,
    MixtureSearch,
    SoftKMeans,
    families,
)
from daskem.errors import DataError
from daskem.preprocessing import PCA, Standardize
from tests.helpers import STORED, blobs

X = blobs(3000, gap=6)[0]


def flagged(model, rows, rate):
    return np.asarray(model.assign(rows, anomaly_rate=rate)["anomaly"])


@pytest.mark.parametrize(
    ("model", "d"),
    [
        (GaussianMixture(3, search=False), 30),
        (GaussianMixture(3, search=False, covariance_type="tied"), 60),
        (BayesianGaussianMixture(3, search=False), 30),
        (Mixture(families.StudentT(), 3, search=False), 30),
        (SoftKMeans(60, beta=0, search=False), 30),
        (GaussianMixture(3, search=False, preprocess=[Standardize(), PCA(20)]), 200),
        (MixtureSearch(GaussianMixture(search=False), {"n_components": [3]}), 30),
    ],
    ids=["full", "tied", "bayesian", "student", "k-means", "pca", "search"],
)
def test_a_model_of_few_rows_flags_new_ones_at_its_rate(model, d):
    model = clone(model).set_params(random_state=0).fit(blobs(600, d)[0])
    fresh = blobs(4000, d, seed=1)[0]
    assert 0.02 < flagged(model, fresh, 0.05).mean() < 0.08
    assert not model.drift(fresh).drifted


def test_the_rate_holds_where_the_sample_is_only_part_of_the_rows():
    rows, fresh = np.random.default_rng(0).normal(size=(2, 6000, 200))
    model = GaussianMixture().fit(rows)
    assert model.n_scored_ < 6000
    assert 0.03 < flagged(model, fresh, 0.05).mean() < 0.07


def test_the_rate_holds_after_an_update_with_few_rows():
    model = GaussianMixture(3, search=False, random_state=0).fit(blobs(600, 30)[0])
    model.set_params(learning_rate=0.5).partial_fit(blobs(600, 30, seed=2)[0])
    assert 0.01 < flagged(model, blobs(4000, 30, seed=1)[0], 0.05).mean() < 0.08


def test_a_rate_beyond_the_sample_is_extrapolated():
    rng = np.random.default_rng(0)
    fresh, shares = rng.normal(size=(50_000, 2)), []
    for _ in range(40):
        shares.append(flagged(GaussianMixture().fit(rng.normal(size=(500, 2))), fresh, 3e-4).mean())
    assert 1e-4 < np.mean(shares) < 7e-4  # a threshold at the lowest row would flag 2e-3


def test_a_noise_component_hides_no_wild_row():
    rng = np.random.default_rng(1)
    rows = np.vstack([X, rng.uniform(-20, 30, (150, 3))])
    model = GaussianMixture(3, noise=True, search=False, random_state=0).fit(rows)
    wild = rng.uniform(1e3, 1e6, (50, 3))
    assert flagged(model, wild, 0.001).all()
    assert flagged(model, rows, 0.01).mean() == pytest.approx(0.01, abs=0.002)
    found = model.assign(wild, percentile=True)["log_density"]
    np.testing.assert_array_equal(found, model.score_samples(wild))


@pytest.mark.parametrize("cls", [GaussianMixture, SoftKMeans])
@pytest.mark.parametrize("form", ["array", "dask", "frame", "dask frame"])
def test_a_pca_hides_no_row_that_lies_off_its_plane(cls, form):
    as_form = {
        "array": np.asarray,
        "dask": lambda rows: da.from_array(rows, chunks=700),
        "frame": pd.DataFrame,
        "dask frame": lambda rows: dd.from_pandas(pd.DataFrame(rows), npartitions=3),
    }[form]
    model = cls(3, preprocess=PCA(1), search=False, random_state=0).fit(as_form(X))
    off = X + np.array([6, -6, 0])
    assert flagged(model, as_form(off), 0.01).all()
    assert flagged(model, as_form(X), 0.05).mean() == pytest.approx(0.05, abs=0.01)
    assert model.drift(as_form(off)).drifted
    assert not model.partial_fit(as_form(X)).drift(as_form(X)).drifted


@pytest.mark.parametrize("name", ["noise", "reduced"])
def test_models_of_format_2_flag_wild_rows_and_keep_their_rate(name):
    model = daskem.load(STORED / "v2" / f"{name}.npz")
    rows = pd.read_csv(STORED.parents[1] / "reference" / "faithful.csv")
    assert flagged(model, rows, 0.1).mean() == pytest.approx(0.1, abs=0.01)
    # This moves no row along the first principal component of the standardised columns.
    wild = rows + 100 * rows.std() * np.array([1, -1])
    assert flagged(model, wild, 0.01).all()


def test_an_impossible_row_is_flagged_and_counts_as_drift():
    rng = np.random.default_rng(0)
    rows = rng.poisson(np.array([[2, 9, 0], [8, 1, 0]])[np.arange(1000) % 2])
    model = Mixture(families.Poisson(), 2, search=False, random_state=0).fit(rows)
    rows[:300, 2] = 1
    found = model.assign(rows, anomaly_rate=0.01, top=2, probabilities=True)
    assert found["anomaly"][:300].all()
    assert (found["label"][:300] == -1).all()
    assert np.isneginf(found["log_density"][:300]).all()
    np.testing.assert_array_equal(found["label"][300:], model.predict(rows[300:]))
    drift = model.drift(rows)
    assert (drift.drifted, drift.score) == (True, -np.inf)
    assert drift.score_shift == pytest.approx(0.3, abs=0.03)
    assert model.drift(rows[:300]).drifted
    assert not model.drift(rows[299:]).drifted
    with pytest.raises(DataError, match="impossible"):
        model.predict(rows)


@pytest.mark.parametrize("n_rows", [20, 3000])
@pytest.mark.parametrize(
    "family", [families.Poisson(), families.Bernoulli(), families.Categorical()], ids=repr
)
def test_discrete_rows_neither_drift_nor_become_anomalies_after_updates(family, n_rows):
    rng = np.random.default_rng(0)

    def draw(n):
        return (rng.random((n, 3)) < rng.choice([0.1, 0.8], (n, 1))).astype(int)

    model = Mixture(family, 2, search=False, random_state=0, learning_rate=0.02).fit(draw(3000))
    for _ in range(6):
        fresh = draw(3000)
        assert model.partial_fit(draw(n_rows)).drift(fresh).score_shift < 0.09
        assert flagged(model, fresh, 0.01).mean() == 0  # the rarest pattern has 4% of the rows


@pytest.mark.parametrize("cls", [GaussianMixture, SoftKMeans])
def test_missing_values_do_not_shift_the_scores_but_are_named(cls):
    rng = np.random.default_rng(0)
    rows = blobs(6000, d=4)[0] @ (np.eye(4) + 0.7 * (cls is GaussianMixture))
    gappy = np.where(rng.random(rows.shape) < 0.4, np.nan, rows)
    model = cls(3, search=False, random_state=0).fit(rows[:3000])
    found = model.drift(gappy[3000:])
    assert found.score_shift < 0.04
    assert ["missing values" in reason for reason in found.reasons] == [True]
    model.fit(gappy[:3000])
    assert not model.drift(gappy[3000:]).drifted
    if cls is GaussianMixture:  # k-means gives missing values no variance, so it draws too little
        assert not model.drift(rows[3000:]).drifted
        assert flagged(model, rows[3000:], 0.05).mean() == pytest.approx(0.05, abs=0.015)


def test_unseen_levels_are_counted_and_are_drift():
    table = pd.DataFrame({"x": X[:, 0], "plan": np.resize(["a", "b", "c"], len(X))})
    parts = {"x": families.Gaussian(), "plan": families.Categorical(unseen="missing")}
    model = Mixture(families.Product(parts), 3, search=False, random_state=0).fit(table)
    assert model.n_missing_.tolist() == [0, 0]
    later = table.assign(plan=table.plan.replace("a", "z"))
    (reason,) = model.drift(later).reasons
    assert "'plan' has missing values or unseen levels in 33%" in reason
    assert model.partial_fit(later).n_missing_.tolist() == [0, 1000]


def yes_no_answers(seed):
    rng = np.random.default_rng(seed)
    chances = np.array([[0.9, 0.8, 0.9], [0.1, 0.2, 0.2]])
    return (rng.random((200, 3)) < chances[np.arange(200) % 2]).astype(int)


def wide_rows(seed, n=150, d=30):
    return np.random.default_rng(seed).normal(size=(n, d)) + 6 * (np.arange(n) % 2)[:, None]


@pytest.mark.parametrize(
    ("model", "draw"),
    [
        (Mixture(families.Bernoulli(), 2), yes_no_answers),
        (GaussianMixture(2), wide_rows),
        (GaussianMixture(2, preprocess=PCA(20)), lambda seed: wide_rows(seed, d=100)),
    ],
    ids=["tied scores", "wide", "PCA"],
)
def test_few_rows_drift_neither_from_themselves_nor_from_their_like(model, draw, tmp_path):
    clone(model).set_params(search=False, random_state=0).fit(draw(0)).save(tmp_path / "m.npz")
    model = daskem.load(tmp_path / "m.npz")
    assert not model.drift(draw(0)).drifted
    assert not model.drift(np.vstack([draw(0), draw(1)])).drifted
    for seed in range(2, 5):
        assert not model.drift(draw(seed)).drifted
        assert not model.partial_fit(draw(seed)).drift(draw(seed)).drifted


@pytest.mark.parametrize("spread", [0.5, 1.5])
def test_a_model_of_few_rows_still_notices_another_spread(spread):
    model = GaussianMixture(2, search=False, random_state=0).fit(wide_rows(0))
    centres = 6 * (np.arange(150) % 2)[:, None]
    assert model.drift(centres + spread * (wide_rows(1) - centres)).drifted


@pytest.mark.parametrize("lazy", [False, True])
def test_a_warm_start_after_a_pca_still_allows_for_the_usual_residuals(lazy, tmp_path):
    model = GaussianMixture(3, preprocess=PCA(1), search=False, random_state=0).fit(X[:600])
    rows = da.from_array(X[600:1800], chunks=(500, -1)) if lazy else X[600:1800]
    model.set_params(warm_start=True, checkpoint=tmp_path / "c")
    for _ in ("fit", "resume"):
        model.fit(rows)
        assert not model.drift(X[1800:]).drifted
        assert flagged(model, X[1800:], 0.05).mean() == pytest.approx(0.05, abs=0.025)


def test_an_impossible_row_is_flagged_though_training_rows_have_flags_of_their_own():
    own_flags = np.eye(200, 8, dtype=int)  # each of these rows is impossible without itself
    rows = np.column_stack([yes_no_answers(0), own_flags, np.zeros(200, int)])
    model = Mixture(families.Bernoulli(), 2, search=False, random_state=0).fit(rows)
    rows[-1, -1] = 1
    found = model.assign(rows[-2:], anomaly_rate=0.01, percentile=True)
    assert found["anomaly"].tolist() == [False, True]
    assert found["percentile"][1] == 0
