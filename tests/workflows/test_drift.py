"""Drift names the columns that have changed, no others, and none by chance."""

import copy

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse
from sklearn.base import clone

import daskem
from benchmarks import drift as benchmark
from daskem import (
    BayesianGaussianMixture,
    GaussianMixture,
    Mixture,
    MixtureSearch,
    SoftKMeans,
    families,
)
from daskem.errors import ArgumentError, DataError, InvalidValuesWarning, ModelFileError
from daskem.preprocessing import PCA, Normalize, Standardize
from tests.families.catalogue import CASES
from tests.helpers import REFERENCE, STORED

CENTRES = np.array([[0, 0, 0, 0], [4, 3, 2, 0], [8, 6, 4, 0]])
UNITS = np.array([1, 100, 0.01, 5])


def table(n=1500, seed=1, weights=None, correlation=0.0):
    """Return three clusters that the columns a, b and c tell apart, and each row's cluster."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(3, n, p=weights)
    common, own = rng.normal(size=(n, 1)), rng.normal(size=(n, 4))
    noise = np.sqrt(correlation) * common + np.sqrt(1 - correlation) * own
    return pd.DataFrame(CENTRES[labels] + noise, columns=[*"abcd"]), labels


def fit(model, rows, **given):
    return clone(model).set_params(search=False, random_state=0).fit(rows, **given)


TRAINING, TRAINING_LABELS = table(2000, seed=0)
NEW, LABELS = table()


@pytest.fixture(scope="module")
def model():
    return fit(GaussianMixture(3), TRAINING, labels=TRAINING_LABELS)


def test_a_shift_in_one_of_200_columns_is_named():
    case = benchmark.CASES["wide"]
    rates = benchmark.measure(case, [fit(case.model, case.rows(600, 99))], n_rows=200, n_batches=4)
    assert (rates.named, rates.named_another, rates.false_alarms) == (1, 0, 0)
    assert rates.shift == pytest.approx(1.4, abs=0.15)


@pytest.mark.slow
def test_at_most_one_in_a_hundred_unshifted_batches_raises_an_alarm():
    rates = benchmark.wide_case(n_batches=100, n_rows=200)
    assert (rates.named, rates.named_another, rates.named_for_weights) == (1, 0, 0)
    assert rates.false_alarms <= 0.01


@pytest.mark.slow
@pytest.mark.parametrize("name", benchmark.CASES)
def test_each_kind_of_model_names_the_shifted_column_and_raises_no_false_alarm(name):
    case = benchmark.CASES[name]
    small, large = case.fit(100), case.fit(2000)
    rates = benchmark.measure(case, [large], n_rows=1000, n_batches=1)
    assert (rates.named, rates.named_another, rates.false_alarms) == (1, 0, 0)
    for n_rows in (5, 30, 2000):
        assert not small.drift(case.rows(n_rows, seed=0)).drifted
        assert not large.drift(case.rows(n_rows, seed=0)).drifted


def test_the_shift_is_signed_and_in_deviations_whatever_the_units():
    found = fit(GaussianMixture(3), TRAINING * UNITS).drift(
        (NEW + np.array([0, -1.4, 0, 0.3])) * UNITS
    )
    np.testing.assert_allclose(found.columns["shift"], [0, -1.4, 0, 0.3], atol=0.1)
    np.testing.assert_allclose(found.columns["spread"], 1, atol=0.1)
    assert found.columns["drifted"].to_dict() == {"a": False, "b": True, "c": False, "d": False}
    assert "Column 'b' has shifted by -1." in found.reasons[0]
    assert "drifted_columns=['b']" in repr(found)


def test_the_limit_decides_what_is_large(model):
    assert model.drift(NEW.assign(d=NEW.d + 0.4), max_column_shift=0.25).drifted_columns == ["d"]
    assert not model.drift(NEW.assign(d=NEW.d + 9), max_column_shift=np.inf).drifted_columns
    with pytest.raises(ArgumentError, match="max_column_shift"):
        model.drift(NEW, max_column_shift=0)


@pytest.mark.parametrize(
    ("estimator", "correlation"),
    [
        (GaussianMixture(3), 0.9),
        pytest.param(SoftKMeans(3, beta=0), 0, marks=pytest.mark.slow),
        pytest.param(
            GaussianMixture(3, preprocess=[Standardize(), PCA(2)]), 0, marks=pytest.mark.slow
        ),
        pytest.param(GaussianMixture(3, noise=True), 0, marks=pytest.mark.slow),
        pytest.param(BayesianGaussianMixture(6, max_iter=500), 0, marks=pytest.mark.slow),
    ],
    ids=["correlated", "k-means", "pca", "noise", "bayesian"],
)
def test_a_column_that_sends_rows_to_other_components_is_named_alone(estimator, correlation):
    model = fit(estimator, table(2000, seed=0, correlation=correlation)[0])
    rows = table(600, correlation=correlation)[0]
    reweighted = table(600, weights=[0.1, 0.1, 0.8], correlation=correlation)[0]
    assert model.drift(reweighted).drifted_columns == []
    for batch, shift in [(rows, 4), (reweighted, -4)]:
        found = model.drift(batch.assign(a=batch.a + shift))
        assert found.drifted_columns == ["a"]
        assert found.columns.loc["a", "shift"] == pytest.approx(shift, rel=0.15)
    for broken in (1000 * rows.a, 0.0):
        assert model.drift(rows.assign(a=broken)).drifted_columns == ["a"]


@pytest.mark.slow
def test_overlapping_clusters_tell_a_shift_from_a_change_of_weights():
    rng = np.random.default_rng(0)

    def draw(share):
        return rng.normal(2.0 * (rng.random((3000, 1)) < share))

    model = GaussianMixture(2, means_init=[[0], [2]]).fit(draw(0.5))
    assert model.drift(draw(0.95)).columns.loc[0, "shift"] == pytest.approx(0, abs=0.15)
    assert model.drift(draw(0.5) + 1.4).columns.loc[0, "shift"] == pytest.approx(1.4, abs=0.15)


def test_shifts_in_single_components_and_another_spread_are_found(model):
    confined = model.drift(NEW.assign(d=NEW.d + 1.4 * (LABELS == 1)))
    assert confined.drifted_columns == ["d"]
    assert confined.columns.loc["d", "component"] == 1
    assert confined.columns.loc["d", "component_shift"] == pytest.approx(1.4, abs=0.2)
    assert "in component 1" in confined.reasons[0]
    opposite = model.drift(NEW.assign(d=NEW.d + 1.4 * (LABELS - 1)))
    assert opposite.drifted_columns == ["d"]
    assert opposite.columns.loc["d", "shift"] == pytest.approx(0, abs=0.15)
    wider = model.drift(NEW.assign(d=2 * NEW.d))
    assert wider.drifted_columns == ["d"]
    assert wider.columns.loc["d", "spread"] == pytest.approx(2, abs=0.15)


@pytest.mark.slow
def test_many_drifted_columns_come_largest_first_in_a_few_sentences():
    training, rows = np.random.default_rng(0).normal(size=(2, 500, 30))
    found = GaussianMixture(covariance_type="diag").fit(training).drift(rows + np.arange(30))
    assert found.drifted_columns[-3:] == [3, 2, 1]
    assert (len(found.drifted_columns), len(found.reasons)) == (29, 7)


def test_a_constant_column_is_named_only_if_it_changes():
    model = fit(SoftKMeans(3, beta=0), TRAINING.assign(d=0.1))
    assert not model.drift(NEW.assign(d=0.1).astype(np.float32)).drifted
    assert "'d' was constant" in model.drift(NEW.assign(d=0.2)).reasons[0]


def test_a_few_heavy_rows_raise_no_alarm(model):
    weights = np.where(np.arange(len(NEW)) == NEW.d.argmax(), 3000.5, 1)
    assert not model.drift(NEW, weights).drifted
    shifted = NEW.assign(d=NEW.d + 1.4)
    assert not model.drift(shifted, effective_size=3).drifted
    assert model.drift(shifted[:8], np.full(8, 500)).drifted_columns[0] == "d"


def test_tails_without_a_variance_pass_for_no_change_of_spread():
    rng = np.random.default_rng(0)
    model = GaussianMixture().fit(rng.standard_cauchy((3000, 40)))
    for n_rows in (10, 100, 100, 500, 500):
        assert model.drift(rng.standard_cauchy((n_rows, 40))).drifted_columns == []
    assert model.drift(
        rng.standard_cauchy((2000, 40)) * np.r_[10, np.ones(39)]
    ).drifted_columns == [0]


def answers(seed, n=1000, yes=(0.999, 0.85, 0.85, 0.8, 0.8)):
    rng = np.random.default_rng(seed)
    is_first = rng.random((n, 1)) < 0.5
    says_yes = rng.random((n, len(yes))) < np.where(is_first, yes, 1 - np.array(yes))
    return pd.DataFrame(np.where(says_yes, "yes", "no"), columns=[*"pqrst"])


def test_a_level_whose_share_changes_is_named_with_its_column():
    model = fit(Mixture(families.Categorical(unseen="missing"), 2), answers(0))
    assert not model.drift(answers(1)).drifted
    assert model.drift(answers(1).assign(p="yes")).drifted_columns == ["p"]
    found = model.drift(answers(1).assign(t=np.resize(["no"] * 9 + ["yes"], 1000)))
    assert found.drifted_columns == ["t"]
    assert f"The share of {found.columns.loc['t', 'level']!r} in column 't'" in found.reasons[0]
    incomplete = answers(1).assign(q=np.resize(["yes", "no", "maybe", None], 1000))
    figures = model.drift(incomplete).columns.loc["q"]
    assert figures[["missing", "missing_change", "unseen"]].tolist() == [0.5, 0.5, 0.25]


def test_the_unseen_levels_that_few_rows_must_expect_are_no_drift():
    training, rows = np.random.default_rng(0).integers(1000, size=(2, 500, 1))
    found = Mixture(families.Categorical(unseen="missing")).fit(training).drift(rows)
    assert found.missing_shift > 0.5
    assert not found.drifted_columns


@pytest.mark.parametrize("steps", [None, PCA(2), Normalize()], ids=["plain", "pca", "normalize"])
def test_missing_and_invalid_values_are_named_though_their_rows_are_left_out(steps):
    incomplete = NEW.assign(b=NEW.b.mask(NEW.index % 3 == 0))
    model = fit(GaussianMixture(3, missing="omit", invalid="omit", preprocess=steps), TRAINING)
    found = model.drift(incomplete)
    assert found.drifted_columns == ["b"]
    assert found.columns["missing"].tolist() == pytest.approx([0, 1 / 3, 0, 0])
    with pytest.warns(InvalidValuesWarning):
        found = model.drift(incomplete.fillna(np.inf))
    assert found.reasons == [
        "Column 'b' has invalid values in 33% of the rows, against 0% in training."
    ]
    assert not model.fit(incomplete).drift(incomplete).drifted
    assert model.drift(incomplete.assign(a=NEW.a.mask(NEW.index % 4 == 0))).drifted_columns == ["a"]


@pytest.mark.filterwarnings("ignore::daskem.errors.InvalidValuesWarning")
@pytest.mark.parametrize(
    "settings",
    [
        {"invalid": "missing"},
        {"invalid": "omit", "missing": "omit"},
        {"invalid": "omit", "missing": "omit", "preprocess": PCA(2)},
    ],
    ids=["missing", "omit", "pca"],
)
def test_rows_have_the_missing_values_of_a_baseline_that_was_taken_from_them(settings):
    kinds = np.arange(500) % 5  # valid, invalid, incomplete, masked and of no weight
    rows = NEW[:500].assign(b=NEW.b[:500].mask(kinds == 1, np.inf), c=NEW.c[:500].mask(kinds == 2))
    rows[kinds == 3] = np.nan
    weights = np.array([1, 3, 4, 9, 0])[kinds]
    estimator = GaussianMixture(learning_rate=1, **settings)
    for model in (
        fit(estimator, rows, sample_weight=weights),
        fit(estimator, TRAINING).calibrate(rows, weights),
        fit(estimator, TRAINING).partial_fit(rows, sample_weight=weights),
    ):
        np.testing.assert_allclose(model.invalid_shares_, [0, 3 / 8, 0, 0])
        np.testing.assert_allclose(model.missing_shares_, [0, 0, 4 / 8, 0])
        found = model.drift(rows, weights)
        np.testing.assert_allclose(found.columns[["missing_change", "invalid_change"]], 0)
        assert not found.drifted


def test_a_model_without_measured_missing_shares_takes_them_from_its_counts():
    rows = NEW.assign(b=NEW.b.mask(NEW.index % 3 == 0))
    rows[:300] = np.nan
    model = fit(GaussianMixture(), rows)
    del model.missing_shares_, model.invalid_shares_, model.invalid_row_share_
    np.testing.assert_allclose(model.drift(rows).columns["missing_change"], 0, atol=1e-12)


def test_the_error_for_a_batch_without_a_valid_row_names_the_column():
    with pytest.raises(DataError, match="1,500 in column 'b'"):
        fit(GaussianMixture(invalid="omit"), TRAINING).drift(NEW.assign(b=np.inf))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.filterwarnings("ignore::daskem.errors.DegenerateFitWarning")
@pytest.mark.parametrize(
    ("covariance", "n_rows", "n_columns", "k"), [("diag", 30, 40, 3), ("full", 100, 20, 1)]
)
def test_a_model_of_few_incomplete_rows_expects_new_rows_to_score_lower(
    covariance, n_rows, n_columns, k
):
    rows = half_missing(n_rows + 600, n_columns, k)
    model = fit(GaussianMixture(k, covariance_type=covariance, max_iter=40), rows[:n_rows])
    assert model.score(rows[n_rows:]) < model.score(rows[:n_rows]) - 3
    assert not model.drift(rows[n_rows:]).drifted


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_model_of_enough_incomplete_rows_notices_lower_scores():
    rows = half_missing(1200, 10, k=1)
    model = fit(GaussianMixture(), rows[:600])
    assert model.in_sample_quantiles_ is not None
    assert not model.drift(rows[600:]).drifted
    centre = np.nanmean(rows, axis=0)
    (reason,) = model.drift(centre + 1.3 * (rows[600:] - centre)).reasons
    assert "log-densities have shifted" in reason


def half_missing(n_rows, n_columns, k):
    rng = np.random.default_rng(0)
    rows = 2 * rng.normal(size=(k, n_columns))[np.arange(n_rows) % k]
    rows += rng.normal(size=rows.shape)
    return np.where(rng.random(rows.shape) < 0.5, np.nan, rows)


def test_a_regression_names_a_predictor_but_not_the_response_that_follows_it():
    case = benchmark.CASES["regression"]
    rng = np.random.default_rng(0)
    labels = rng.choice(3, 1500)
    model = fit(case.model, case.draw(rng, labels, 0), labels=labels)
    corrupted = case.draw(rng, labels, 0) + np.array([0, 1.4, 0])
    assert model.drift(corrupted).drifted_columns == [1]
    corrupted[:, 0] += 1.4 * benchmark.centres(2, 2)[labels, 0]
    assert model.drift(corrupted).drifted_columns == [1]


def test_sparse_rows_give_the_shifts_of_dense_ones():
    case = benchmark.CASES["counts"]
    training, rows = case.rows(1000, 0), case.rows(500, 1, shift=1.4)
    dense = fit(case.model, training).drift(rows)
    found = fit(case.model, sparse.csr_array(training)).drift(sparse.csr_array(rows))
    assert found.drifted_columns == dense.drifted_columns == [0]
    np.testing.assert_allclose(found.columns["shift"], dense.columns["shift"], atol=0.1)


@pytest.mark.slow
def test_a_cube_names_its_variable_and_band():
    def cube(rows):
        values = rows.to_numpy().reshape(-1, 50, 4)
        light, heat = (("y", "x", "band"), values[..., :3]), (("y", "x"), values[..., 3])
        return xr.Dataset({"light": light, "heat": heat}, {"band": ["r", "g", "b"]})

    model = fit(GaussianMixture(3, feature_dims="band"), cube(TRAINING))
    found = model.drift(cube(NEW + np.array([0, 1.4, 0, 0])).chunk(y=10))
    assert found.drifted_columns == [model.feature_names_in_[1]]


@pytest.mark.slow
def test_a_cluster_finds_what_a_pca_discards_as_threads_do(client):
    model = fit(GaussianMixture(3, preprocess=PCA(1)), da.from_array(TRAINING.to_numpy(), (300, 4)))
    rows = table(30_000)[0].to_numpy() + np.array([0, 0, 0, 1.4])
    found = model.drift(da.from_array(rows, (7000, 4)))
    assert found.drifted_columns == [3]
    pd.testing.assert_frame_equal(found.columns, model.drift(rows).columns)


@pytest.mark.parametrize("steps", [None, [Standardize(), PCA(3)]], ids=["plain", "pca"])
def test_the_baseline_follows_updates_warm_starts_and_calibration(steps, tmp_path):
    first = fit(GaussianMixture(3, preprocess=steps, learning_rate=0.5), TRAINING)
    moved, more = NEW.assign(d=NEW.d + 2), table(400, seed=2)[0] + np.array([0, 0, 0, 2])
    updated = copy.deepcopy(first)
    for start in range(0, 1500, 250):
        updated.partial_fit(moved[start : start + 250])
    updated.save(tmp_path / "m.npz")
    warm = copy.deepcopy(first).set_params(warm_start=True).fit(moved)
    for model in (daskem.load(tmp_path / "m.npz"), warm, copy.deepcopy(first).calibrate(moved)):
        assert model.drift(more).drifted_columns == []
        assert model.drift(TRAINING[:400]).columns.loc["d", "shift"] == pytest.approx(-2, abs=0.3)


def test_the_summary_of_two_batches_is_that_of_their_rows_together():
    rows = np.random.default_rng(0).exponential(size=(24, 3))  # each part has too few to winsorize
    model = GaussianMixture(learning_decay=1).fit(rows[:9]).partial_fit(rows[9:])
    summary = model.column_summary_
    np.testing.assert_allclose(summary.means[0], rows.mean(axis=0))
    np.testing.assert_allclose(summary.variances[0], rows.var(axis=0))
    assert summary.sizes[0] == pytest.approx(24)


def test_a_marginal_expects_the_missing_values_of_its_columns(tmp_path):
    rows = NEW.assign(b=NEW.b.mask(NEW.index % 3 == 0))
    fit(GaussianMixture(3), rows).marginal(["b", "a"]).save(tmp_path / "m.npz")
    part = daskem.load(tmp_path / "m.npz")
    np.testing.assert_allclose(part.missing_shares_, [1 / 3, 0])
    assert not part.drift(rows).drifted
    assert part.drift(rows.assign(a=NEW.a.mask(NEW.index % 3 == 1))).drifted_columns == ["a"]


def test_a_marginal_allows_for_the_error_in_the_weights_of_few_rows():
    rows = np.random.default_rng(0).normal(size=(2030, 2))
    rows[np.r_[:10, 30:1030]] += 20  # a third of the training rows, and half of the new ones
    found = fit(GaussianMixture(2), rows[:30]).marginal([0]).drift(rows[30:, :1])
    assert found.share_shift == pytest.approx(1 / 6)
    assert not found.drifted


def test_a_marginal_keeps_the_means_and_their_errors():
    part = fit(GaussianMixture(3), TRAINING).marginal(["d", "a"])
    assert part.drift(NEW + np.array([0, 0, 0, 1.4])).drifted_columns == ["d"]
    few = GaussianMixture().fit(TRAINING.nlargest(1200, "d").sample(6, random_state=0))
    found = few.marginal(["d"]).drift(NEW)
    assert abs(found.columns.loc["d", "shift"]) > 0.5
    assert not found.drifted


@pytest.mark.slow
def test_a_search_and_a_resumed_fit_keep_the_baseline(tmp_path):
    estimator = GaussianMixture(search=False, random_state=0, preprocess=Standardize())
    search = MixtureSearch(estimator, {"n_components": [1, 3, 4]}).fit(TRAINING * UNITS)
    assert search.drift((NEW + np.array([0, 0, 1.4, 0])) * UNITS).drifted_columns == ["c"]
    stored = GaussianMixture(3, preprocess=PCA(2), checkpoint=tmp_path / "c")
    first, resumed = (fit(stored, TRAINING).drift(NEW + np.array([0, 0, 0, 1.4])) for _ in range(2))
    assert resumed.drifted_columns == ["d"]
    pd.testing.assert_frame_equal(resumed.columns, first.columns)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_no_family_names_a_column_of_rows_like_its_own(name):
    model = fit(Mixture(CASES[name].family, 2), CASES[name].rows(1000))
    rows = CASES[name].rows(1000, seed=1)
    measured = model.drift(rows)
    assert measured.columns["shift"].abs().max() < 0.3
    del model.column_summary_
    assert model.drift(rows).drifted_columns == measured.drifted_columns == []


@pytest.mark.parametrize("name", ["v1/gaussian_spherical", "v1/soft_kmeans", "v2/reduced"])
def test_a_model_of_an_earlier_format_judges_shifts_by_its_parameters(name):
    model, rows = daskem.load(STORED / f"{name}.npz"), pd.read_csv(REFERENCE / "faithful.csv")
    assert not model.drift(rows).drifted
    later = rows.assign(waiting=rows.waiting + 1.4 * 6)
    found = model.drift(later)
    assert found.drifted_columns == ["waiting"]
    assert found.columns["spread"].isna().all()
    calibrated = model.calibrate(rows).drift(later).columns.loc["waiting"]
    assert calibrated[["shift", "spread"]].tolist() == pytest.approx([1.4, 1], abs=0.15)


def test_a_file_whose_summary_does_not_suit_its_model_is_refused(model, tmp_path):
    broken = copy.deepcopy(model)
    broken.column_summary_ = model.column_summary_.take_features([0, 1])
    broken.save(tmp_path / "m.npz")
    with pytest.raises(ModelFileError, match=r"column_summary_\.means"):
        daskem.load(tmp_path / "m.npz")


def test_the_summary_of_sparse_rows_takes_little_room_in_a_file(tmp_path):
    cells = np.arange(400), np.random.default_rng(0).integers(20_000, size=400)
    model = fit(Mixture(families.Multinomial(), 1), sparse.csr_array((np.ones(400), cells)))
    model.save(tmp_path / "with.npz")
    np.testing.assert_equal(
        vars(daskem.load(tmp_path / "with.npz").column_summary_), vars(model.column_summary_)
    )
    one_moment = model.column_summary_.means.nbytes
    del model.column_summary_
    model.save(tmp_path / "without.npz")
    sizes = [(tmp_path / name).stat().st_size for name in ("with.npz", "without.npz")]
    assert sizes[0] - sizes[1] < one_moment / 2
