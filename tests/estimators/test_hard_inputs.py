"""Inputs on which mixture libraries are known to fail, on every device."""

import warnings

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from daskem import GaussianMixture, Mixture, SoftKMeans, families
from daskem.errors import ArgumentError, DataError, DegenerateFitWarning
from tests.helpers import COVARIANCE_TYPES, as_matrices, blobs, start

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
kinds = pytest.mark.parametrize("kind", COVARIANCE_TYPES)


@pytest.fixture
def fit(device):
    def fit(X, n_components=3, sample_weight=None, **settings):
        settings = {"random_state": 0, "device": device} | settings
        return GaussianMixture(n_components, **settings).fit(X, sample_weight=sample_weight)

    return fit


def variances(model):
    matrices = as_matrices(model.covariances_, model.covariance_type, *model.means_.shape)
    return np.diagonal(matrices, axis1=1, axis2=2)


def assert_finite(model):
    for value in (model.weights_, model.means_, model.precisions_, model.log_likelihood_):
        assert np.isfinite(value).all()


def assert_same_fit(a, b):
    assert a.n_iter_ == b.n_iter_
    for name in ("weights_", "means_", "covariances_"):
        np.testing.assert_allclose(getattr(a, name), getattr(b, name), rtol=1e-8, atol=1e-10)


@kinds
@pytest.mark.parametrize(("dtype", "offset"), [("float32", 1e6), ("float64", 1e9)])
def test_an_offset_does_not_change_the_variances(fit, kind, dtype, offset):
    model = fit((blobs()[0] + offset).astype(dtype), covariance_type=kind)
    np.testing.assert_allclose(variances(model), 1, atol=0.15)


@kinds
def test_distant_float32_clusters_keep_their_variances(fit, kind):
    model = fit(blobs(gap=1e4)[0].astype("float32"), covariance_type=kind)
    np.testing.assert_allclose(variances(model), 1, atol=0.15)


@pytest.mark.parametrize("kind", ["full", "diag"])
def test_a_start_far_from_the_data_gives_an_exact_first_step(fit, kind):
    X = blobs(k=1)[0] + 1e9
    model = fit(X, **start(np.zeros((1, 3)), 1, kind), max_iter=1, accelerate=False)
    np.testing.assert_allclose(variances(model)[0], X.var(axis=0) + 1e-6, rtol=1e-7)


@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
def test_the_columns_units_do_not_matter(fit, kind):
    X, units = blobs()[0], np.array([1e-6, 1, 1e6])
    plain, scaled = fit(X, covariance_type=kind), fit(X * units, covariance_type=kind)
    np.testing.assert_array_equal(scaled.predict(X * units), plain.predict(X))
    np.testing.assert_allclose(variances(scaled), variances(plain) * units**2, rtol=1e-6)


def test_copied_and_constant_columns_are_named_and_harmless(fit):
    X, labels, _ = blobs()
    table = pd.DataFrame(1000 * X, columns=list("abc")).assign(copy=lambda t: t.a, flat=0.1)
    with pytest.warns(DegenerateFitWarning, match="one another: 'a', 'copy', 'flat'"):
        model = fit(table.astype("float32"))
    assert adjusted_rand_score(labels, model.predict(table.astype("float32"))) == 1


@pytest.mark.filterwarnings("ignore::daskem.errors.DegenerateFitWarning")
def test_wide_sparse_float32_gives_a_finite_model(fit):
    rng = np.random.default_rng(0)
    assert_finite(fit((rng.normal(size=(200, 80)) * (rng.random((200, 80)) < 0.1)).astype("f"), 6))


def test_a_collapsed_component_is_named(fit):
    X = np.append(np.full(40, 3.0), [-4, -2.5, -1, 0.5, 6, 7.5, 9, 11])[:, None]
    with pytest.warns(DegenerateFitWarning, match="collapsed") as caught:
        model = fit(X)
    assert_finite(model)
    assert f"[{np.abs(model.means_ - 3).argmin()}]" in str(caught[0].message)


@kinds
def test_more_components_than_distinct_rows(fit, kind):
    X = np.repeat([[1.0, 5], [2, 7], [4, 6]], 500, axis=0)
    with pytest.warns(DegenerateFitWarning):
        model = fit(X, 7, covariance_type=kind)
    assert_finite(model)
    assert ((model.means_ >= X.min(axis=0) - 1e-9) & (model.means_ <= X.max(axis=0) + 1e-9)).all()


@kinds
def test_a_component_that_gets_no_rows_stays_where_it_is(fit, kind):
    X, _, centres = blobs()
    with pytest.warns(DegenerateFitWarning, match=r"Components \[3\] ended with no rows"):
        model = fit(X + 50, 4, covariance_type=kind, means_init=[*(centres + 50), [1000] * 3])
    assert_finite(model)
    np.testing.assert_allclose(model.means_, [*(centres + 50), [1000] * 3], atol=0.15)


@pytest.mark.parametrize("seed", range(3))
def test_the_default_fit_does_not_stop_on_a_plateau(fit, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(200_000, 1)) + 1.5 * (rng.random((200_000, 1)) < 0.15)
    assert fit(X, 2).log_likelihood_ > fit(X, 2, tol=1e-10, max_iter=5000).log_likelihood_ - 1


def test_the_reported_likelihood_is_that_of_the_best_restart(fit):
    X = np.random.default_rng(0).uniform(size=(2000, 2))
    model = fit(X, 5, n_init=8, max_iter=3)
    assert model.log_likelihood_ == pytest.approx(model.score_samples(X).sum(), rel=1e-10)


def test_parallel_strips_get_a_component_each(fit):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=4000)
    X = rng.normal(size=(4000, 2)) * [30, 0.3] + np.outer(labels, [0, 3])
    assert adjusted_rand_score(labels, fit(X, 2).predict(X)) > 0.99


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("unit", [1, 1e-4])
def test_one_telling_column_among_many_is_enough(fit, seed, unit):
    rng = np.random.default_rng(seed)
    labels, X = rng.integers(4, size=4000), rng.normal(size=(4000, 20))
    X[:, 0] = (X[:, 0] + 10 * labels) * unit
    assert adjusted_rand_score(labels, fit(X, 4).predict(X)) == 1


def test_a_narrow_cluster_beside_a_wide_one_keeps_its_variance(fit):
    X = np.random.default_rng(0).normal([0, 1e6], [1, 1e5], (3000, 2)).reshape(-1, 1)
    assert fit(X, 2).covariances_.min() == pytest.approx(X[::2].var())


def test_a_float32_value_whose_square_overflows_is_an_outlier(fit):
    X = blobs(100_000)[0].astype("float32")
    model = fit(X)
    X[77_777, 0] = 1e25
    expected = model.score_samples(X.astype("float64"))
    np.testing.assert_allclose(model.score_samples(X), expected, rtol=1e-4)
    assert model.score(X) == pytest.approx(expected.mean())


def test_a_value_that_no_component_allows_is_named(device):
    model = Mixture(families.Poisson(), 2, device=device).fit([[1, 0], [9, 0], [4, 0]])
    with pytest.raises(DataError, match=r"impossible.*column 1 holds 2 at row 1"):
        model.predict([[1, 0], [1, 2]])


def test_a_series_of_weights_from_elsewhere_goes_by_position(fit):
    X, w = blobs()[0], np.arange(3000) < 750
    parts = [pd.DataFrame(part) for part in np.split(X, 4)]  # each index starts at 0
    lazy, weights = (
        dd.from_map(pd.DataFrame.copy, parts),
        dd.from_pandas(pd.Series(w), npartitions=3),
    )
    np.testing.assert_allclose(fit(lazy, 1, weights).means_[0], X[:750].mean(axis=0))


def test_data_simulated_from_the_fits_own_seed_is_sampled_fairly(fit):
    rng = np.random.default_rng(0)
    labels = rng.choice(3, 300_000, p=[0.5, 0.3, 0.2])
    model = fit(rng.normal(10.0 * labels)[:, None], max_iter=0)
    np.testing.assert_allclose(np.sort(model.means_[:, 0]), [0, 10, 20], atol=0.1)


def test_repeating_the_data_changes_nothing(fit):
    X = blobs(2000, gap=2)[0]
    settings = start(X, 3) | {"tol": 1e-4, "accelerate": False}
    assert_same_fit(fit(X, **settings), fit(np.tile(X, (50, 1)), **settings))


@kinds
def test_integer_weights_are_repeated_rows(fit, kind):
    X = blobs(gap=2)[0]
    w = np.random.default_rng(0).integers(4, size=len(X))
    settings = start(X, 3, kind) | {"max_iter": 10, "accelerate": False}
    assert_same_fit(fit(X, sample_weight=w, **settings), fit(X.repeat(w, axis=0), **settings))


def test_rows_of_no_weight_never_seed(fit):
    X = np.vstack([np.full((70_000, 3), 1e100), blobs()[0]])
    assert fit(X, sample_weight=X[:, 0] < 1e100).means_.max() < 17


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1] * 9 + [-2], r"negative \(-2.0\) at row 9"),
        ([1] * 7 + [np.nan] * 3, r"NaN \(nan\) at row 7"),
        ([np.inf] * 10, "infinite"),
        ([0] * 10, "zero for all rows"),
        ([1] * 9, "length 9, but X has 10 rows"),
        ([[1]] * 10, "must be 1-D"),
        ([1, 1] + [0] * 8, r"fewer rows of positive weight \(n_samples=2\)"),
    ],
)
def test_bad_weights_say_what_is_wrong(fit, weights, message):
    with pytest.raises(DataError, match=message):
        fit(da.from_array(blobs(10)[0], chunks=3), sample_weight=weights)


def test_odd_chunks_equal_one_chunk(fit):
    X = blobs(38, k=2)[0]
    settings = start(X, 2) | {"max_iter": 3, "accelerate": False}
    chunked = da.from_array(X, chunks=((0, 7, 0, 1, 30), (1, 2)))
    assert_same_fit(fit(chunked, **settings), fit(X, **settings))


@pytest.mark.parametrize("cache", [True, False])
def test_a_filtered_dataframe_fits_and_predicts_row_for_row(fit, cache):
    table = pd.DataFrame(blobs()[0], columns=list("abc")).assign(w=np.arange(3000) % 4)
    table["keep"] = (table.index > 700) & (table.index % 3 > 0)
    lazy, kept = dd.from_pandas(table, npartitions=9).query("keep"), table.query("keep")
    expected = fit(kept[list("abc")], sample_weight=kept.w)
    for weights in (lazy.w, kept.w.to_numpy()):
        model = fit(lazy[list("abc")], sample_weight=weights, cache=cache)
        assert_same_fit(model, expected)
    for method in ("predict", "predict_proba"):
        found = getattr(model, method)(lazy[list("abc")]).compute()
        np.testing.assert_allclose(found, getattr(model, method)(kept[list("abc")]), atol=1e-12)


@pytest.mark.parametrize(("value", "word"), [(np.inf, "inf"), (-1e200, "-1e")])
def test_a_bad_value_is_placed(fit, value, word):
    X = blobs(200_000)[0]
    model = fit(X[:1000])
    X[170_003, 2] = value
    for method in (fit, model.score, lambda X: np.asarray(model.predict(X))):
        for data in (X, da.from_array(X, chunks=(30_000, 3))):
            with pytest.raises(DataError, match=f"column 2 holds {word}.* at row 170003. Drop"):
                method(data)


@pytest.mark.parametrize(
    ("family", "value"),
    [(families.Poisson(), -1.0), (families.Poisson(), 0.5), (families.Bernoulli(), 2.0)],
)
def test_a_value_outside_the_support_is_placed(family, value, device):
    table = pd.DataFrame({"a": np.ones(100), "b": np.where(np.arange(100) == 61, value, 0)})
    with pytest.raises(DataError, match=f"needs .*, but column 'b' holds {value} at row 61"):
        Mixture(family, 2, device=device).fit(dd.from_pandas(table, npartitions=4))


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.empty((0, 3)), "no rows"),
        (np.ones((2, 3)), "Use fewer components or more rows"),
        (np.ones(5), r"reshape\(-1, 1\)"),
        (np.ones((5, 2, 2)), r"shape \(5, 2, 2\)"),
        ([["a", "b"]] * 5, "Convert it to numbers"),
        (pd.DataFrame({"x": [1.0] * 5, "town": "Oslo"}), "Column 'town' holds text"),
        ("data.zarr", "Open it first"),
    ],
)
def test_unusable_input_gets_a_remedy(fit, X, message):
    with pytest.raises(DataError, match=message):
        fit(X)


def test_other_columns_at_predict_are_refused(fit):
    table = pd.DataFrame(blobs()[0], columns=list("abc"))
    with pytest.raises(DataError, match=r"X has 2 features.*expecting 3.*Pass the columns"):
        fit(table.to_numpy()).predict(da.ones((5, 2)))
    with pytest.raises(DataError, match="same order"):
        fit(table).predict(dd.from_pandas(table[list("cab")], npartitions=2))


def test_a_model_too_large_is_refused_before_any_read(fit):
    unreadable = da.ones((10, 60_000)).map_blocks(lambda _: 1 / 0, meta=np.empty((0, 0)))
    with pytest.raises(ArgumentError, match=r"80.5 GiB.*diagonal covariances"):
        fit(unreadable)


def test_a_count_never_seen_gets_finite_responsibilities(device):
    X = np.random.default_rng(0).poisson([2, 9], size=(500, 2))
    model = Mixture(families.Poisson(), 2, random_state=0, device=device).fit(X)
    assert model.predict_proba([[10**6, 0]]).sum() == pytest.approx(1)


def test_clean_data_raises_no_warning(fit, device):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        fit(blobs()[0])
        SoftKMeans(3, device=device).fit(blobs()[0])
