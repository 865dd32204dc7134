"""Inputs on which mixture libraries are known to fail, on every device."""

import warnings

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from daskem import GaussianMixture, Mixture, SoftKMeans, families
from daskem.errors import ArgumentError, DataError
from tests.estimators.kinds import DIAGONAL, EACH_ESTIMATOR, SPHERICAL, kinds
from tests.helpers import as_matrices, blobs, start

pytestmark = [
    pytest.mark.usefixtures("either_backend"),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]


@pytest.fixture
def fit(device):
    def fit(X, n_components=3, sample_weight=None, **settings):
        settings = {"random_state": 0, "device": device} | settings
        return GaussianMixture(n_components, **settings).fit(X, sample_weight=sample_weight)

    return fit


@pytest.fixture(params=EACH_ESTIMATOR)
def any_fit(request):
    return request.param.fit


def variances(model):
    matrices = as_matrices(model.covariances_, model.covariance_type, *model.means_.shape)
    return np.diagonal(matrices, axis1=1, axis2=2)


@pytest.mark.parametrize("kind", ["full", "diag"])
def test_a_start_far_from_the_data_gives_an_exact_first_step(fit, kind):
    X = blobs(k=1)[0] + 1e9
    model = fit(X, **start(np.zeros((1, 3)), 1, kind), max_iter=1, accelerate=False)
    np.testing.assert_allclose(variances(model)[0], X.var(axis=0) + 1e-6, rtol=1e-7)


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
@pytest.mark.parametrize(("dtype", "gap", "width"), [("float32", 7, 1e-3), ("float64", 98, 1e-7)])
@pytest.mark.parametrize("aside", [0, 2])
def test_so_does_a_start_far_wider_than_the_clusters(fit, kind, dtype, gap, width, aside):
    rng, means = np.random.default_rng(0), gap * np.array([[-1.0, -1], [-1, 1], [1, -1], [1, 1]])
    X = (means[:, None] + width * rng.normal(size=(4, 1250, 2))).astype(dtype)
    settings = start(means + aside, 4, kind) | {"reg_covar": 0, "accelerate": False}
    model = fit(X.reshape(-1, 2), **settings, max_iter=1)
    pooled = {"tied": 0, "spherical": 1}.get(kind, ())
    expected = np.broadcast_to(X.astype(float).var(axis=1).mean(pooled, keepdims=True), (4, 2))
    np.testing.assert_allclose(variances(model), expected, rtol=1e-6)


@pytest.mark.filterwarnings("ignore::daskem.errors.DegenerateFitWarning")
@pytest.mark.parametrize("kind", ["full", "diag"])
@pytest.mark.parametrize("seed", range(3))
def test_float32_columns_of_two_values_end_at_reg_covar(fit, kind, seed):
    rng = np.random.default_rng(seed)
    centres, labels = 2 * rng.normal(size=(4, 3)), rng.integers(4, size=5000)
    flags = 100 * (labels % 2), 10 * rng.integers(2, size=5000)
    X = np.column_stack([centres[labels] + rng.normal(size=(5000, 3)), *flags]).astype("float32")
    model = fit(X, 4, covariance_type=kind, search=False, reg_covar=1e-6)
    np.testing.assert_allclose(variances(model)[:, 3].min(), 1e-6, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_the_default_fit_does_not_stop_on_a_plateau(fit, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(200_000, 1)) + 1.5 * (rng.random((200_000, 1)) < 0.15)
    assert fit(X, 2).log_likelihood_ > fit(X, 2, tol=1e-10, max_iter=5000).log_likelihood_ - 1


@pytest.mark.slow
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


@pytest.mark.slow
@kinds()
def test_rows_of_no_weight_never_seed(kind):
    X = np.vstack([np.full((70_000, 3), 1e100), blobs()[0]])
    assert kind.means(kind.fit(X, sample_weight=X[:, 0] < 1e100)).max() < 17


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
def test_bad_weights_say_what_is_wrong(any_fit, weights, message):
    with pytest.raises(DataError, match=message):
        any_fit(da.from_array(blobs(10)[0], chunks=3), sample_weight=weights)


@pytest.mark.slow
@pytest.mark.parametrize("cache", [True, False])
def test_a_filtered_dataframe_fits_and_predicts_row_for_row(any_fit, cache):
    table = pd.DataFrame(blobs()[0], columns=list("abc")).assign(w=np.arange(3000) % 4)
    table["keep"] = (table.index > 700) & (table.index % 3 > 0)
    lazy, kept = dd.from_pandas(table, npartitions=9).query("keep"), table.query("keep")
    expected = any_fit(kept[list("abc")], sample_weight=kept.w)
    for weights in (lazy.w, kept.w.to_numpy()):
        model = any_fit(lazy[list("abc")], sample_weight=weights, cache=cache)
        np.testing.assert_allclose(model.history_, expected.history_, rtol=1e-10)
    for method in ("predict", "predict_proba"):
        found = getattr(model, method)(lazy[list("abc")]).compute()
        np.testing.assert_allclose(found, getattr(model, method)(kept[list("abc")]), atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize(("value", "word"), [(np.inf, "inf"), (-1e200, "-1e")])
def test_a_bad_value_is_placed(any_fit, value, word):
    X = blobs(200_000)[0]
    model = any_fit(X[:1000])
    X[170_003, 2] = value
    for method in (any_fit, model.score, lambda X: np.asarray(model.predict(X))):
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
        ("data.zarr", "does not exist"),
    ],
)
def test_unusable_input_gets_a_remedy(any_fit, X, message):
    with pytest.raises(DataError, match=message):
        any_fit(X)


@pytest.mark.slow
def test_other_columns_at_predict_are_refused(any_fit):
    table = pd.DataFrame(blobs()[0], columns=list("abc"))
    with pytest.raises(DataError, match=r"X has 2 features.*expecting 3.*Pass the columns"):
        any_fit(table.to_numpy()).predict(da.ones((5, 2)))
    with pytest.raises(DataError, match="lacks or repeats 'b'"):
        any_fit(table).predict(dd.from_pandas(table.rename(columns={"b": "d"}), npartitions=2))


@kinds(lambda kind: kind.covariance not in (*SPHERICAL, *DIAGONAL))
def test_a_model_too_large_is_refused_before_any_read(kind):
    unreadable = da.ones((10, 60_000)).map_blocks(lambda _: 1 / 0, meta=np.empty((0, 0)))
    with pytest.raises(ArgumentError, match=r"80.5 GiB.*diagonal covariances"):
        kind.fit(unreadable)


def test_a_count_never_seen_gets_finite_responsibilities(device):
    X = np.random.default_rng(0).poisson([2, 9], size=(500, 2))
    model = Mixture(families.Poisson(), 2, random_state=0, device=device).fit(X)
    assert model.predict_proba([[10**6, 0]]).sum() == pytest.approx(1)


def test_clean_data_raises_no_warning(fit, device):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        fit(blobs()[0])
        SoftKMeans(3, device=device).fit(blobs()[0])
