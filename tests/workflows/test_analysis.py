"""`assign`, `calibrate`, `drift` and `describe`."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import stats

import daskem
from daskem import GaussianMixture, Mixture, MixtureSearch, SoftKMeans, families
from daskem.core.tree import tree_sum
from daskem.errors import ArgumentError, DataError
from daskem.model.quantiles import Sketch
from daskem.preprocessing import Standardize
from tests.estimators.kinds import EACH_ESTIMATOR
from tests.families.catalogue import CASES
from tests.helpers import STORED, CountingStore, blobs, host, ragged

X, LABELS, _ = blobs(6000, gap=3)
TABLE = pd.DataFrame(X, [f"id{i:05}" for i in range(len(X))], ["a", "b", "c"])


@pytest.fixture(scope="module")
def model():
    return GaussianMixture(3, random_state=0).fit(X)


@pytest.mark.parametrize("kind", EACH_ESTIMATOR)
@pytest.mark.parametrize("probabilities", [False, True])
def test_assign_agrees_with_the_separate_methods(kind, probabilities):
    model, rows = kind.fit(X), np.vstack([X, [[np.nan] * 3, [1, np.nan, 1]]])
    found = model.assign(ragged(rows), top=2, probabilities=probabilities).compute()
    resp = model.predict_proba(rows)
    np.testing.assert_array_equal(host(found["label"]), model.predict(rows))
    np.testing.assert_allclose(host(found["log_density"]), model.score_samples(rows))
    np.testing.assert_allclose(host(found["top_probabilities"]), -np.sort(-resp)[:, :2], atol=1e-12)
    order = np.argsort(model.transform(X) if kind.kmeans else -resp[:-2])[:, :2]
    np.testing.assert_array_equal(host(found["top_labels"])[:-1], [*order, [-1, -1]])
    assert ("probabilities" in found) == probabilities


def test_all_results_take_one_read(model, tmp_path):
    store = zarr.create_array(CountingStore(tmp_path / "x"), data=X, chunks=(1000, 3))
    lazy = model.assign(store, top=2, anomaly_rate=0.01)
    found = lazy.compute()
    assert store.store.sweeps(6) == 1
    (together,) = da.compute(dict(lazy))
    lazy.save(tmp_path / "out.zarr")
    assert store.store.sweeps(6) == 2
    for name, values in found.items():
        np.testing.assert_array_equal(zarr.open(tmp_path / "out.zarr")[name][:], values)
        np.testing.assert_array_equal(together[name], values)
    (tmp_path / "mine.csv").write_text("precious")
    with pytest.raises(ArgumentError, match="exists"):
        found.save(tmp_path / "mine.csv")


@pytest.mark.parametrize("steps", [None, Standardize()])
def test_data_frames_keep_their_index(steps):
    model = GaussianMixture(3, preprocess=steps, random_state=0).fit(TABLE)
    found = model.assign(TABLE, top=1, percentile=True)
    assert list(found) == ["label", "log_density", "percentile", "top_label_1", "top_probability_1"]
    pd.testing.assert_series_equal(
        found.label, pd.Series(model.predict(TABLE), TABLE.index, name="label")
    )
    lazy = dd.from_pandas(TABLE, npartitions=4)
    kept = model.assign(lazy[lazy.index > "id02000"], top=1, percentile=True).compute()
    pd.testing.assert_frame_equal(kept, found[2001:], check_index_type=False)
    with pytest.raises(DataError, match=r"index 'id00000'.*holds inf"):
        model.assign(lazy.assign(a=np.inf)).partitions[0].compute()


def test_a_sketch_keeps_its_tails_through_many_merges():
    values = np.random.default_rng(0).normal(size=(256, 4000))
    found = tree_sum(Sketch.of(part, np.ones(4000)) for part in values).quantiles()
    levels = np.array([1e-5, 1e-3, 0.1, 0.5, 0.99])
    np.testing.assert_allclose(found.shares(np.quantile(values, levels)), levels, 0.1)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_percentiles_are_those_of_the_chi_square_law(dtype):
    rows = np.random.default_rng(0).normal(size=(200_000, 4)).astype(dtype)
    model = GaussianMixture(random_state=0).fit(rows)
    wanted = 100 * stats.chi2(4).sf((rows**2).sum(axis=1))
    assert abs(model.assign(rows, percentile=True)["percentile"] - wanted).max() < 1.5
    assert model.assign(rows, anomaly_rate=1e-3)["anomaly"].mean() == pytest.approx(1e-3, 0.3)
    flags = model.calibrate(rows).assign(rows, anomaly_rate=1e-4)["anomaly"]
    assert flags.sum() == pytest.approx(20, abs=2)


def test_percentiles_follow_the_weights():
    weights = 1 + 9 * (abs(X[:, 0] - 3) > 2)
    model = GaussianMixture(3, random_state=0).fit(X, sample_weight=weights)
    flags = model.assign(X, anomaly_rate=0.2)["anomaly"]
    assert np.average(flags, weights=weights) == pytest.approx(0.2, abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_no_family_flags_more_of_its_own_rows_than_asked(name):
    model = Mixture(CASES[name].family, 2, random_state=0).fit(CASES[name].rows(3000))
    fresh = CASES[name].rows(3000, seed=1)
    assert 0.02 < model.assign(fresh, anomaly_rate=0.05)["anomaly"].mean() < 0.075
    assert not model.drift(fresh).drifted


def test_rows_that_tie_for_the_lowest_score_are_no_anomalies():
    rows = np.float32([[0.0]] * 700 + [[1.0]] * 300)
    found = Mixture(families.Bernoulli()).fit(rows).assign(rows, anomaly_rate=0.1)
    assert not found["anomaly"].any()


@pytest.mark.parametrize("cls", [GaussianMixture, SoftKMeans])
@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_missing_values_neither_raise_nor_hide_an_alarm_in_any_unit(cls, unit):
    model, rows = cls(3, random_state=0).fit(unit * X), unit * X
    rows[:, 1], rows[0, 0] = np.nan, 15 * unit
    found = model.assign(rows, anomaly_rate=0.01)
    assert found["anomaly"][0]
    assert found["anomaly"].mean() < 0.012
    assert 40 < np.median(found["percentile"]) < 60


def test_the_quantiles_follow_a_search_and_later_batches():
    search = MixtureSearch(GaussianMixture(random_state=0), {"n_components": [1, 3, 4]}).fit(X)
    assert search.assign(X, anomaly_rate=0.05)["anomaly"].mean() == pytest.approx(0.05, 0.05)
    model = search.best_estimator_.set_params(learning_rate=0.5)
    for batch in np.split(3 * X, 12):
        model.partial_fit(batch)
    assert model.assign(3 * X, anomaly_rate=0.05)["anomaly"].mean() == pytest.approx(0.05, 0.3)


def test_a_model_of_format_1_asks_to_be_calibrated():
    model = daskem.load(STORED / "v1/gaussian_full.npz")
    rows = model.sample(2000)[0]
    rows = pd.DataFrame(rows, columns=getattr(model, "feature_names_in_", None))
    assert np.isnan(model.drift(rows).score_shift)
    with pytest.raises(ArgumentError, match="calibrate"):
        model.assign(rows, percentile=True)
    assert model.calibrate(rows).drift(rows).score_shift == 0


def test_drift_tells_a_shift_from_chance_and_from_outliers(model):
    fresh, labels, _ = blobs(6000, gap=3, seed=1)
    assert not any(model.drift(few).drifted for few in np.split(fresh, 200)[:40])
    assert not model.drift(np.vstack([fresh, [[1e6] * 3] * 10])).drifted
    wider = model.drift(fresh + np.array([2, -2, 0]))
    scores = model.score_samples(X), model.score_samples(fresh + np.array([2, -2, 0]))
    assert wider.score_shift == pytest.approx(stats.ks_2samp(*scores).statistic, abs=0.01)
    assert (wider.score, wider.training_score) == pytest.approx([s.mean() for s in scores[::-1]])
    uneven = model.drift(fresh, sample_weight=1 + 3 * (labels == 0))
    assert uneven.share_shift == pytest.approx(1 / 3, abs=0.02)
    assert [len(wider.reasons), len(uneven.reasons)] == [3, 1]
    assert [sorted(wider.drifted_columns), uneven.drifted_columns] == [[0, 1], []]
    assert not model.drift(fresh, 1 + 3 * (labels == 0), max_share_shift=0.4).drifted


@pytest.mark.slow
@pytest.mark.parametrize("hard", [False, True])
@pytest.mark.parametrize("form", ["frame", "lazy frame", "file", "arrays"])
def test_describe_gives_weighted_means_and_spreads(form, hard, tmp_path):
    rng = np.random.default_rng(0)
    table = TABLE.assign(paid=1e9 + LABELS + rng.normal(size=len(X)), w=rng.random(len(X)))
    table.iloc[::7, 3], table.iloc[5, :3] = np.nan, np.nan
    model = GaussianMixture(3, random_state=0).fit(X if form == "arrays" else TABLE)
    lazy = dd.from_pandas(table, npartitions=3)
    table.to_parquet(path := tmp_path / "t.parquet")
    given = {
        "frame": (table, ["paid", "a"], table.w),
        "lazy frame": (lazy, ["paid", "a"], lazy.w),
        "file": (path, ["paid", "a"], "w"),
        "arrays": (ragged(table.values[:, :3]), table[["paid", "a"]], table.w),
    }
    found = model.describe(*given[form], hard=hard)
    rows = table.values[:, :3] if form == "arrays" else table[["a", "b", "c"]]
    resp = model.predict(rows)[:, None] == range(3) if hard else model.predict_proba(rows)
    for name in ("paid", "a"):
        seen = table[name].notna() & table.a.notna()
        for k, weights in enumerate((resp * table.w.values[:, None])[seen].T):
            mean = np.average(table[name][seen], weights=weights)
            spread = np.average((table[name][seen] - mean) ** 2, weights=weights) ** 0.5
            np.testing.assert_allclose(found[name].loc[k], [mean, spread, weights.sum()], 1e-6)


def test_bad_requests_are_refused(model):
    for settings in ({"top": 4}, {"top": -1}, {"anomaly_rate": 5}, {"percentile": "yes"}):
        with pytest.raises(ArgumentError, match=next(iter(settings))):
            model.assign(X, **settings)
    for variables, message in [
        ("paid", "no variable"),
        (X[1:, 0], "length"),
        (np.full(len(X), np.inf), "inf at row 0"),
    ]:
        with pytest.raises(DataError, match=message):
            model.describe(X, variables)
    assert list(model.describe(X, X[:, :2]).columns.levels[0]) == ["value_0", "value_1"]


@pytest.mark.parametrize("opener", [str, daskem.read, zarr.open])
def test_results_never_replace_their_own_input(model, opener, tmp_path):
    zarr.create_array(path := tmp_path / "x.zarr", data=X)
    with pytest.raises(ArgumentError, match="would change"):
        model.assign(opener(path)).save(path, overwrite=True)
    np.testing.assert_array_equal(zarr.open(path)[:], X)


def test_results_line_up_with_partitions_whose_index_repeats(model):
    parts = [TABLE[i::3].reset_index(drop=True) for i in range(3)]
    table = dd.from_map(pd.DataFrame.copy, parts)
    found = GaussianMixture(3, random_state=0).fit(TABLE).assign(table)
    joined = table.assign(segment=found["label"]).compute()
    np.testing.assert_array_equal(joined.segment, model.predict(pd.concat(parts).to_numpy()))


def test_quantiles_do_not_follow_a_period_in_the_rows_order():
    rows = np.random.default_rng(0).normal(size=(8000, 128)) * np.tile([[1], [2]], (4000, 1))
    model = GaussianMixture(covariance_type="diag", random_state=0).fit(rows)
    assert model.n_scored_ == pytest.approx(4000)
    assert model.assign(rows, anomaly_rate=0.05)["anomaly"].mean() == pytest.approx(0.05, 0.25)


def test_a_rate_that_the_quantiles_cannot_resolve_is_refused(model):
    with pytest.raises(ArgumentError, match=r"come from 6,000 rows.*calibrate"):
        model.assign(X, anomaly_rate=1e-5)


@pytest.mark.parametrize("how", ["masked", "no weight", "little weight"])
def test_rows_that_do_not_count_make_drift_no_surer(model, how):
    for seed in range(1, 9):
        rows, rest = blobs(6000, gap=3, seed=seed)[0], np.arange(6000) % 200 > 0
        weights = None if how == "masked" else np.where(rest, 1e-9 * (how == "little weight"), 1)
        rows[rest & (how == "masked")] = np.nan
        assert not model.drift(rows, weights).drifted
        assert not GaussianMixture(random_state=0).fit(rows, None, weights).drift(X).drifted


def test_an_unseen_level_ranks_as_missing():
    table = TABLE[["a"]].assign(plan=np.random.default_rng(0).choice([*"abcdefgh"], len(X)))
    family = families.Product(
        {"a": families.Gaussian(), "plan": families.Categorical(unseen="missing")}
    )
    model = Mixture(family, 2, random_state=0).fit(table)
    new, gap = (table.assign(plan=table.plan.mask(table.plan != "a", v)) for v in ("new", None))
    found = model.assign(new, percentile=True).percentile
    np.testing.assert_allclose(found, model.assign(gap, percentile=True).percentile)
    assert 45 < found.median() < 55


@pytest.mark.slow
def test_a_warm_start_takes_in_a_level_that_the_last_rows_lacked():
    rng = np.random.default_rng(0)
    table = TABLE.assign(plan=LABELS * 1.0)
    parts = {("a", "b", "c"): families.Gaussian(), "plan": families.Categorical([[0, 1, 2, 3]])}
    model = Mixture(families.Product(parts), 3, warm_start=True, random_state=0).fit(table)
    before = model.predict(table)
    model.fit(table := table.assign(plan=table.plan.mask(rng.random(len(X)) < 0.25, 3)))
    np.testing.assert_allclose(model.params_.parts[1].probs[0][:, 3], 0.25, atol=0.04)
    assert (model.predict(table) == before).mean() > 0.9
