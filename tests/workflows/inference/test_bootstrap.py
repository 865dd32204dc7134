"""The bootstrap's resamples, its errors and its reads."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import stats

from daskem import GaussianMixture, Mixture, families, load
from daskem.core.rows import Rows
from daskem.em.driver import drive_to_end
from daskem.em.lockstep import Lockstep
from daskem.errors import StandardErrorWarning
from daskem.passes.reweighting import Resample
from tests.helpers import REFERENCE, STORED, CountingStore, blobs, ragged
from tests.workflows.inference.numerical import fit, flat

X = blobs(500, d=1, k=2, gap=4.0)[0]


def weights_of(resample, n, weights=None):
    return resample.weights(Rows(np.zeros((n, 1))).with_roles(sample_weight=weights))


@pytest.mark.parametrize("frequency", [1.0, 6.0, 1000.0])
def test_a_row_of_some_frequency_gets_a_poisson_count(frequency):
    counts = weights_of(Resample(0, 3, frequencies=True), 20_000, np.full(20_000, frequency))
    values = np.unique(counts)
    shares = np.searchsorted(np.sort(counts), values, side="right") / len(counts)
    np.testing.assert_allclose(shares, stats.poisson.cdf(values, frequency), atol=0.012)


def test_a_replicate_is_the_fit_of_its_resample_whatever_the_chunks():
    model = fit(GaussianMixture(2), X)
    errors = model.standard_errors(ragged(X), "bootstrap", n_replicates=3, random_state=7)
    refits = []
    for number in range(3):
        refit = GaussianMixture(2, means_init=model.means_, tol=1e-12)
        refit.fit(X, sample_weight=weights_of(Resample(7, number, True), len(X)))
        refits.append(refit.means_)
    np.testing.assert_allclose(errors.means, np.std(refits, axis=0, ddof=1), rtol=0.01)


@pytest.mark.parametrize("kind", ["histogram", "survey", "groups"])
@pytest.mark.slow
def test_the_bootstrap_agrees_with_the_sandwich(kind):
    rng = np.random.default_rng(0)
    ids = rng.integers(200, size=800)
    # The rows of a group are alike, so resampling rows would give smaller errors.
    rates = np.where(np.arange(200) % 2, 3.0, 25.0) * rng.gamma(20, 1 / 20, 200)
    table, weights, groups = pd.DataFrame({"n": rng.poisson(rates[ids])}), None, None
    if kind == "histogram":
        table = table.value_counts().reset_index()
        weights = table.pop("count")
    elif kind == "survey":
        weights = rng.lognormal(size=800)
    else:
        table["id"], groups = ids, "id"
    model = fit(Mixture(families.Poisson(), 2, groups=groups), table, sample_weight=weights)
    sandwich = model.standard_errors(table, "sandwich", sample_weight=weights)
    errors = model.standard_errors(table, "bootstrap", sample_weight=weights, n_replicates=150)
    assert errors.n_replicates == 150
    np.testing.assert_allclose(flat(*errors.values()), flat(*sandwich.values()), rtol=0.2)
    for ours, theirs in zip(
        errors.intervals(0.8, percentile=True), sandwich.intervals(0.8), strict=True
    ):
        assert (np.abs(ours.rates - theirs.rates) < 0.5 * sandwich.rates).all()


@pytest.mark.slow
def test_fifty_replicates_cost_at_most_twice_the_reads_of_the_slowest_alone(tmp_path, monkeypatch):
    store = CountingStore(tmp_path / "rows.zarr")
    rows = zarr.create_array(store, data=X, chunks=(250, 1))
    model = fit(GaussianMixture(2, cache=False), X)
    errors = model.standard_errors(rows, "bootstrap", n_replicates=50)
    together = store.sweeps(2)  # with the passes before and after the replicates
    alone = []

    def one_by_one(lockstep, run_pass, states):
        store.sweeps(2)
        ends = []
        for strategy, state in zip(lockstep.strategies, states, strict=True):
            ends += drive_to_end(Lockstep([strategy]), run_pass, (state,))
            alone.append(store.sweeps(2))
        return ends

    monkeypatch.setattr("daskem.workflows.inference.bootstrap.drive_to_end", one_by_one)
    separately = model.standard_errors(rows, "bootstrap", n_replicates=50)
    np.testing.assert_array_equal(separately.means, errors.means)
    assert together == errors.n_passes == max(alone) + 2
    assert together <= 2 * max(alone)


def test_replicates_share_their_reads(tmp_path):
    store = CountingStore(tmp_path / "rows.zarr")
    rows = zarr.create_array(store, data=X, chunks=(250, 1))
    errors = fit(GaussianMixture(2, cache=False), X).standard_errors(
        rows, "bootstrap", n_replicates=30
    )
    assert store.sweeps(2) == errors.n_passes < 30


@pytest.mark.parametrize("rare", ["a", "z"], ids=["baseline", "other"])
def test_a_resample_that_lacks_a_level_is_left_out(rare):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"site": [rare] * 2 + ["m"] * 98})
    table["y"] = rng.normal(50 * (table.site == rare))
    model = Mixture(families.Regression("y", ["site"])).fit(table)
    with pytest.warns(StandardErrorWarning, match="left out.*lacks a rare level"):
        errors = model.standard_errors(table, "bootstrap", n_replicates=30, random_state=0)
    y, counts = table.y.to_numpy(), [weights_of(Resample(0, i, True), 100) for i in range(30)]
    effects = [
        np.average(y[:2], weights=w[:2]) - np.average(y[2:], weights=w[2:])
        for w in counts
        if w[:2].any()
    ]
    assert errors.n_replicates == len(effects) < 30
    assert errors.coefficients.item() == pytest.approx(np.std(effects, ddof=1))


def test_a_resample_that_is_separated_is_left_out():
    table = pd.DataFrame({"site": ["z"] * 20 + ["m"] * 80, "y": [1] * 2 + [0] * 58 + [1] * 40})
    model = Mixture(families.Regression("y", ["site"], "binomial")).fit(table)
    with pytest.warns(StandardErrorWarning, match="left out.*separated"):
        errors = model.standard_errors(table, "bootstrap", n_replicates=30, random_state=0)
    counts = [weights_of(Resample(0, i, True), 100) for i in range(30)]
    cells = np.array([np.add.reduceat(w, [0, 2, 20, 60]) for w in counts if w[:2].any()])
    log_odds_ratios = np.log(cells) @ [1, -1, 1, -1]
    assert errors.coefficients.item() == pytest.approx(log_odds_ratios.std(ddof=1), rel=1e-3)


def test_a_replicate_in_which_a_component_collapses_is_left_out_and_counted():
    rows = np.append(X[:100] % 1, [20.0, 21.0, 22.5, 23.0])[:, None]
    model = fit(GaussianMixture(2, means_init=[[0], [21]]), rows)
    with pytest.warns(StandardErrorWarning):
        errors = model.standard_errors(rows, "bootstrap", n_replicates=40, random_state=0)
    kept = [np.count_nonzero(weights_of(Resample(0, i, True), 104)[100:]) for i in range(40)]
    assert errors.n_replicates == sum(n != 1 for n in kept) < 40  # with none, it takes other rows
    left_out, inflated = errors.problems
    assert "of 40 replicates had to be left out" in left_out
    assert "make up most of some errors: means of component 1." in inflated


def test_switched_labels_are_undone():
    rows = X[:200]
    model = fit(GaussianMixture(2), rows)
    expected = model.standard_errors(rows, "bootstrap", n_replicates=4)

    def swapped(lockstep, run_pass, states):
        ends = drive_to_end(lockstep, run_pass, states)
        first = ends[0].model
        params = type(first.params)(*(field[::-1] for field in vars(first.params).values()))
        first = replace(first, params=params, weights=first.weights[::-1])
        return (replace(ends[0], model=first), *ends[1:])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("daskem.workflows.inference.bootstrap.drive_to_end", swapped)
        errors = model.standard_errors(rows, "bootstrap", n_replicates=4)
    np.testing.assert_allclose(flat(*errors.values()), flat(*expected.values()))


@pytest.mark.parametrize("structure", ["full", "spherical"])
def test_a_model_of_format_1_gets_the_errors_of_a_new_fit(structure):
    rows = pd.read_csv(REFERENCE / "faithful.csv")[["eruptions", "waiting"]]
    models = (
        load(STORED / "v1" / f"gaussian_{structure}.npz"),
        GaussianMixture(2, covariance_type=structure, random_state=0).fit(rows),
    )
    old, new = (
        m.standard_errors(rows, "bootstrap", n_replicates=4, random_state=0) for m in models
    )
    np.testing.assert_allclose(old.weights, new.weights, rtol=0.05)
