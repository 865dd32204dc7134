"""`invalid="missing"` must equal NaN in those cells, and "omit" must equal masking those rows."""

import shutil
import warnings
from dataclasses import dataclass
from unittest.mock import patch

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

import daskem
from daskem import BayesianGaussianMixture, GaussianMixture, Mixture, MixtureSearch, SoftKMeans
from daskem import families as fam
from daskem.errors import ArgumentError, CheckpointError, DataError, InvalidValuesWarning
from daskem.passes import screening
from daskem.preprocessing import PCA, Normalize, Standardize
from tests.helpers import STORED, host
from tests.storage.stored.checkpointed import FITS

pytestmark = pytest.mark.filterwarnings(
    "ignore::daskem.errors.InvalidValuesWarning",
    "ignore::daskem.errors.DegenerateFitWarning",
    "ignore::daskem.errors.GridEdgeWarning",
    "ignore::sklearn.exceptions.ConvergenceWarning",
)

N = 240
RNG = np.random.default_rng(0)
CENTRES = np.repeat([[2.0, 9.0, 4.0], [9.0, 2.0, 14.0]], N // 2, axis=0)
NORMAL = RNG.normal(CENTRES)
AMOUNTS = RNG.gamma(20, CENTRES / 20)
COUNTS = RNG.poisson(CENTRES)
SHARES = AMOUNTS / AMOUNTS.sum(axis=1, keepdims=True)
DIRECTIONS = AMOUNTS / np.linalg.norm(AMOUNTS, axis=1, keepdims=True)
FLAGS = (RNG.random((N, 3)) < CENTRES / 15).astype(np.uint8)
# One row has two bad cells.
CELLS = [3, 50, 50, 200], [1, 0, 1, 2]
ROWS = [3, 50, 200]
BY_COLUMN = [1, 2, 1]
QUICK = {"n_components": 2, "random_state": 0, "max_iter": 2}


@dataclass(frozen=True)
class Rayleigh(fam.Family):
    """A user's family, which says no more of its support than `outside_support`."""

    def initial(self, rows, resp):
        return resp.T @ rows**2 / resp.sum(axis=0)[:, None]

    def log_density(self, params, rows):
        return stats.rayleigh.logpdf(rows[:, None], scale=np.sqrt(params / 2)).sum(axis=2)

    def statistics(self, params, rows, resp):
        return resp.T @ np.c_[np.ones(len(rows)), rows**2]

    def maximize(self, params, stats, fixed):
        return stats[:, 1:] / stats[:, :1]

    def outside_support(self, rows):
        return ~(rows > 0)


def spoiled(X, values, where=CELLS):
    """Return a read-only copy, so that any write to the user's array fails."""
    is_whole = all(isinstance(value, int) for value in np.ravel(values).tolist())
    X = X.astype(X.dtype if is_whole or X.dtype.kind == "f" else float)
    X[where] = values
    X.flags.writeable = False
    return X


def masked(X, rows=ROWS):
    return spoiled(X, np.nan, rows)


def mixture(family, **settings):
    return lambda **more: Mixture(family, **QUICK | settings | more)


def gaussians(**settings):
    return lambda **more: GaussianMixture(**QUICK | settings | more)


def assert_same_fit(model, X, expected, reference):
    assert_allclose(model.history_, expected.history_, rtol=1e-12)
    assert model.n_omitted_ == expected.n_omitted_
    assert_array_equal(model.predict(X), expected.predict(reference))
    assert_allclose(model.score_samples(X), expected.score_samples(reference), rtol=1e-6)
    assert_allclose(model.score(X), expected.score(reference), rtol=1e-6)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


HUGE = [np.inf, -np.inf, 1e200, np.inf]
MIXED = fam.Product({0: fam.Poisson(), 1: fam.Gamma(), 2: fam.Hurdle(fam.Gamma())})
MARGINALIZING = [
    (gaussians(), NORMAL, HUGE),
    (gaussians(preprocess=Standardize()), NORMAL, HUGE),
    (mixture(fam.Poisson()), COUNTS, -1),
    slow(mixture(MIXED), np.c_[COUNTS[:, 0], AMOUNTS[:, 1:]], [0, 0.5, -1, -1]),
    slow(gaussians(noise=True), NORMAL, HUGE),
    slow(gaussians(), NORMAL.astype(np.float32), np.inf),
    slow(lambda **more: BayesianGaussianMixture(**QUICK, **more), NORMAL, HUGE),
    slow(lambda **more: SoftKMeans(2, random_state=0, max_iter=2, **more), NORMAL, HUGE),
    slow(mixture(fam.StudentT()), NORMAL, HUGE),
    slow(mixture(fam.Poisson()), COUNTS, [0.5, -1, np.inf, 1e13]),
    slow(mixture(fam.NegativeBinomial()), COUNTS, -3),
    slow(mixture(fam.Binomial(40)), COUNTS, [41, -1, 50, 99]),
    slow(mixture(fam.Bernoulli()), FLAGS, 2),
    slow(mixture(fam.Categorical([[0, 1]] * 3)), FLAGS, 7),
    slow(mixture(fam.Gamma()), AMOUNTS, [0, -1, np.inf, 0]),
    slow(mixture(fam.LogNormal()), AMOUNTS, 0),
    slow(mixture(fam.Exponential()), AMOUNTS, -1),
    slow(mixture(fam.Beta()), SHARES, [0, 1, 2, -1]),
    slow(mixture(fam.Beta()), SHARES.astype(np.float16), 2),
]
NEEDING_WHOLE_ROWS = [
    (mixture(Rayleigh()), AMOUNTS, [0, np.inf, -1, np.nan]),
    (gaussians(preprocess=[Standardize(), PCA(2)]), NORMAL, HUGE),
    slow(mixture(fam.Multinomial()), COUNTS, -1),
    slow(mixture(fam.Dirichlet()), SHARES, [0, -1, 0, np.inf]),
    slow(mixture(fam.VonMisesFisher()), DIRECTIONS, np.inf),
]


@pytest.mark.parametrize(("make", "X", "values"), MARGINALIZING)
def test_missing_equals_nan_in_those_cells(make, X, values):
    bad, reference = spoiled(X, values), spoiled(X, np.nan)
    model, expected = make(invalid="missing").fit(bad), make().fit(reference)
    assert_same_fit(model, bad, expected, reference)
    assert_array_equal(model.n_missing_, expected.n_missing_)
    assert (model.n_invalid_.tolist(), model.n_invalid_rows_) == (BY_COLUMN, 3)


@pytest.mark.parametrize(("make", "X", "values"), MARGINALIZING + NEEDING_WHOLE_ROWS)
def test_omit_equals_masking_those_rows(make, X, values):
    bad = spoiled(X, values)
    model = make(invalid="omit").fit(bad)
    assert_same_fit(model, bad, make().fit(masked(X)), masked(X))
    assert_array_equal(np.flatnonzero(model.predict(bad) == -1), ROWS)
    assert (model.n_invalid_.tolist(), model.n_invalid_rows_) == (BY_COLUMN, 3)
    assert not model.n_missing_.any()


@pytest.mark.parametrize(
    ("make", "X", "values"),
    [
        *NEEDING_WHOLE_ROWS,
        (gaussians(missing="raise"), NORMAL, HUGE),
        (gaussians(missing="omit"), NORMAL, HUGE),
    ],
)
def test_a_row_that_cannot_have_a_missing_value_is_left_out(make, X, values):
    bad = spoiled(X, values)
    model = make(invalid="missing").fit(bad)
    assert_same_fit(model, bad, make(missing="omit").fit(masked(X)), masked(X))
    assert model.n_invalid_.tolist() == BY_COLUMN


def test_a_nan_of_the_users_own_is_still_refused_under_missing_raise():
    model = GaussianMixture(missing="raise", invalid="missing", **QUICK)
    with pytest.raises(DataError, match="column 2 holds NaN at row 200"):
        model.fit(spoiled(NORMAL, [np.inf, np.inf, np.inf, np.nan]))


@pytest.mark.parametrize(
    ("make", "X", "row"),
    [
        (mixture(fam.Dirichlet()), SHARES, 0.5),
        (gaussians(preprocess=Normalize()), NORMAL, 0),
        slow(mixture(fam.VonMisesFisher()), DIRECTIONS, 0),
        slow(lambda **more: SoftKMeans(2, metric="cosine", random_state=0, **more), NORMAL, 0),
    ],
)
def test_a_row_that_is_invalid_as_a_whole_counts_in_every_column(make, X, row):
    bad = spoiled(X, row, ROWS)
    with pytest.warns(InvalidValuesWarning, match="3 rows: 3 invalid as a whole. Such rows are"):
        model = make(invalid="missing").fit(bad)
    assert_same_fit(model, bad, make().fit(masked(X)), masked(X))
    assert model.n_invalid_.tolist() == [3, 3, 3]


@pytest.mark.slow
def test_each_part_of_a_product_is_judged_by_itself():
    family = fam.Product({(1, 2, 3): fam.Dirichlet(), 0: fam.Poisson()})
    X = spoiled(np.c_[COUNTS[:, 0], SHARES], [0.9, -1, -1], ([3, 3, 50], [1, 0, 0]))
    model = Mixture(family, invalid="missing", **QUICK).fit(X)
    assert model.n_invalid_.tolist() == [2, 1, 1, 1]
    assert_array_equal(np.flatnonzero(model.predict(X) == -1), [3])


@pytest.mark.parametrize("invalid", ["missing", "omit"])
def test_a_regression_counts_its_response_and_predictors_and_ignores_other_columns(invalid):
    make = mixture(fam.Regression(2, [0]))
    X = spoiled(NORMAL, [np.inf, np.inf, np.inf, np.inf])
    model = make(invalid=invalid).fit(X)
    reference = masked(NORMAL, [50, 200])
    assert_same_fit(model, X, make().fit(reference), reference)
    assert model.n_invalid_.tolist() == [1, 0, 1]


@pytest.mark.parametrize("invalid", ["missing", "omit"])
@pytest.mark.parametrize("preprocess", [None, slow(Normalize())])
def test_sparse_rows_are_left_out(invalid, preprocess):
    X = sparse.csr_array(spoiled(FLAGS + 0.0, [np.inf, np.nan, 1e200, np.inf]))
    family, kept = fam.Poisson(), np.ones(N)
    kept[ROWS] = 0
    if preprocess:
        family = fam.VonMisesFisher()
        kept[~FLAGS.any(axis=1)] = 0
    stored = X.data.copy()
    start = {"random_state": 0, "max_iter": 2, "preprocess": preprocess}
    model = Mixture(family, invalid=invalid, **start).fit(X)
    expected = Mixture(family, **start).fit(sparse.csr_array(FLAGS[kept > 0] + 0.0))
    assert_allclose(model.log_likelihood_, expected.log_likelihood_)
    assert_array_equal(model.predict(X), kept - 1)
    assert model.n_invalid_rows_ == model.n_omitted_ == N - kept.sum()
    assert_array_equal(X.data, stored)


def test_rows_on_a_device_are_screened(xp):
    X = spoiled(NORMAL, HUGE)
    model = GaussianMixture(invalid="omit", **QUICK).fit(xp.asarray(X))
    assert_allclose(model.means_, GaussianMixture(**QUICK).fit(masked(NORMAL)).means_)
    assert_array_equal(np.flatnonzero(host(model.predict(xp.asarray(X))) == -1), ROWS)


@pytest.mark.slow
def test_a_cube_keeps_its_grid_and_its_masked_cells_are_not_invalid():
    values = spoiled(masked(NORMAL, [7]), HUGE)
    cube = xr.DataArray(values.reshape(12, 20, 3), dims=["y", "x", "band"]).chunk({"y": 5})
    steps = [Standardize(), PCA(2)]
    model = GaussianMixture(invalid="omit", feature_dims="band", preprocess=steps, **QUICK)
    labels = model.fit(cube).predict(cube)
    assert labels.dims == ("y", "x")
    assert_array_equal(np.flatnonzero(labels.values == -1), [3, 7, 50, 200])
    assert model.n_invalid_.tolist() == BY_COLUMN
    assert np.isnan(model.preprocessed(cube).values).any(axis=-1).sum() == 4


def test_the_default_error_names_the_remedy():
    with pytest.raises(DataError, match=r"column 1 holds -1 at row 3.*invalid='missing' or 'omit'"):
        Mixture(fam.Poisson()).fit(spoiled(COUNTS, -1))
    with pytest.raises(DataError, match=r"holds inf at row 3.*--invalid"):
        GaussianMixture().fit(spoiled(NORMAL, np.inf))
    with pytest.raises(ArgumentError, match="invalid must be"):
        GaussianMixture(invalid="drop").fit(NORMAL)


def test_bad_weights_and_labels_stay_errors():
    model = GaussianMixture(invalid="omit", **QUICK)
    X = spoiled(NORMAL, np.inf)
    with pytest.raises(DataError, match="sample_weight is negative"):
        model.fit(X, sample_weight=spoiled(np.ones(N), -1, [3]))
    with pytest.raises(DataError, match="labels holds 5"):
        model.fit(X).bic(X, labels=spoiled(np.zeros(N), 5, [9]))


def test_rows_without_weight_are_not_counted():
    weights = spoiled(np.ones(N), 0, [50])
    model = GaussianMixture(invalid="omit", **QUICK)
    model.fit(spoiled(NORMAL, np.inf), sample_weight=weights)
    assert (model.n_invalid_.tolist(), model.n_invalid_rows_) == ([0, 1, 1], 2)


def test_data_without_valid_rows_is_refused_where_data_without_values_is():
    model = Mixture(fam.Poisson(), invalid="omit", **QUICK).fit(COUNTS)
    assert (model.predict(-1 - COUNTS) == -1).all()
    for method in model.score, model.fit:
        with pytest.raises(DataError, match=r"no usable row.*invalid"):
            method(-1 - COUNTS)
    with pytest.raises(DataError, match="Column 1 has only missing or invalid values"):
        model.set_params(invalid="missing").fit(spoiled(COUNTS, -1, np.s_[:, 1]))


@pytest.mark.parametrize(
    "call",
    [
        lambda model, X: model.fit(X),
        slow(lambda model, X: model.fit(X, labels=np.r_[0, [-1] * (N - 1)])),
        slow(lambda model, X: model.fit_predict(X)),
        slow(lambda model, X: model.partial_fit(X)),
        lambda model, X: model.predict_proba(X),
        slow(lambda model, X: model.assign(X, percentile=True)),
        lambda model, X: model.score(X),
        slow(lambda model, X: model.icl(X)),
        slow(lambda model, X: model.drift(X)),
        slow(lambda model, X: model.calibrate(X)),
        slow(lambda model, X: model.describe(X, "b")),
    ],
)
def test_each_call_warns_once_with_the_counts_by_column(call):
    frame = pd.DataFrame(spoiled(NORMAL, HUGE), columns=["a", "b", "c"])
    model = GaussianMixture(invalid="missing", preprocess=Standardize(), **QUICK).fit(frame)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", InvalidValuesWarning)
        call(model, frame)
    assert [str(warning.message) for warning in caught] == [
        "X has invalid values in 3 rows: 2 in column 'b', 1 in column 'a', 1 in column 'c'. "
        "Such values are treated as missing."
    ]


def test_valid_data_gives_the_same_bits_and_no_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error", InvalidValuesWarning)
        model = GaussianMixture(invalid="omit", **QUICK).fit(NORMAL)
        score = model.score(NORMAL)
    expected = GaussianMixture(**QUICK).fit(NORMAL)
    assert_array_equal(model.means_, expected.means_)
    assert score == expected.score(NORMAL)
    assert model.n_invalid_.tolist() == expected.n_invalid_.tolist() == [0, 0, 0]


def test_a_memory_map_warns_like_any_array_in_memory(tmp_path):
    np.save(tmp_path / "x.npy", spoiled(NORMAL, HUGE))
    model = GaussianMixture(invalid="omit", **QUICK).fit(NORMAL)
    with pytest.warns(InvalidValuesWarning, match="3 rows: 2 in column 1"):
        labels = model.predict(np.load(tmp_path / "x.npy", mmap_mode="r"))
    assert_array_equal(np.flatnonzero(labels == -1), ROWS)


@pytest.mark.parametrize("as_input", [pd.DataFrame, slow(lambda frame: dd.from_pandas(frame, 3))])
def test_text_among_the_numbers_of_a_frame_is_invalid(as_input):
    frame = pd.DataFrame(NORMAL, columns=["a", "b", "c"]).astype({"b": str})
    frame.loc[[3, 200], "b"] = "abc"
    model = GaussianMixture(invalid="omit", **QUICK).fit(as_input(frame))
    expected = GaussianMixture(**QUICK).fit(masked(NORMAL, [3, 200]))
    assert_allclose(model.means_, expected.means_)
    assert model.n_invalid_.tolist() == [0, 2, 0]
    assert model.predict(frame.loc[[3]]) == -1
    with pytest.raises(DataError, match="Column 'b' holds text"):
        model.fit(as_input(frame.assign(b="Bath")))


@pytest.mark.slow
def test_an_update_equals_that_of_masked_rows_and_adds_to_the_counts():
    X = spoiled(COUNTS, -1)
    model = Mixture(fam.Poisson(), invalid="omit", **QUICK).fit(X).partial_fit(X)
    expected = Mixture(fam.Poisson(), **QUICK).fit(masked(COUNTS)).partial_fit(masked(COUNTS))
    assert_allclose(model.params_.rates, expected.params_.rates)
    assert (model.n_invalid_.tolist(), model.n_invalid_rows_) == ([2, 4, 2], 6)


def test_imputing_fills_invalid_values_unless_their_rows_are_omitted():
    model = GaussianMixture(**QUICK).fit(NORMAL)
    X = spoiled(NORMAL, HUGE)
    expected = model.impute(spoiled(NORMAL, np.nan))
    assert_allclose(model.set_params(invalid="missing").impute(X), expected)
    assert_allclose(model.set_params(invalid="omit").impute(X), masked(NORMAL))
    assert_array_equal(np.flatnonzero(np.isnan(model.condition(X[:, :2], [0, 1]).mean)), [3, 50])


def test_an_unseen_level_is_invalid_unless_the_family_takes_it_as_missing():
    frame = pd.DataFrame({"town": np.where(FLAGS[:, 0], "Bath", "Hull"), "flag": FLAGS[:, 1]})
    new = pd.DataFrame({"town": ["Bath", "Rye"], "flag": [0, 1]})
    model = Mixture(fam.Categorical(), invalid="omit", **QUICK).fit(frame)
    assert model.predict(new)[1] == -1
    assert model.count_invalid(new).to_dict() == {"town": 1, "flag": 0}
    lenient = Mixture(fam.Categorical(unseen="missing"), invalid="omit", **QUICK).fit(frame)
    assert not lenient.count_invalid(new).any()
    expected = lenient.score_samples(new)
    assert_allclose(model.set_params(invalid="missing").score_samples(new), expected)


def test_a_value_that_may_be_either_of_two_levels_is_invalid():
    model = Mixture(fam.Categorical(), invalid="omit").fit(pd.DataFrame({"a": ["01", "001", "2"]}))
    assert model.predict(pd.DataFrame({"a": [1, 2]})).tolist() == [-1, 0]


@pytest.mark.slow
def test_negative_trials_do_not_make_the_successes_invalid():
    X = spoiled(np.c_[COUNTS, np.full(N, 50)], -1, ([3], [3]))
    model = Mixture(fam.Binomial(trials_column=3), invalid="omit", **QUICK).fit(X)
    assert model.n_invalid_.tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize("invalid", ["missing", "omit"])
def test_a_row_of_zero_density_is_left_out_when_scoring(invalid):
    seen = spoiled(COUNTS, 0, np.s_[:, 1])
    model = Mixture(fam.Poisson(), invalid=invalid, **QUICK).fit(seen)
    X = spoiled(seen, 4, ([3], [1]))
    with pytest.warns(InvalidValuesWarning, match="1 row: 1 invalid as a whole"):
        assert_array_equal(model.predict_proba(X), model.predict_proba(masked(seen, [3])))
    assert_allclose(model.bic(X), model.bic(np.delete(seen, 3, axis=0)))
    assert model.assign(X, anomaly_rate=0.01)["anomaly"][3]


@pytest.mark.parametrize("method", ["score", "icl"])
def test_a_score_looks_for_rows_of_zero_density_only_if_there_are_any(method):
    seen = spoiled(COUNTS, 0, np.s_[:, 1])
    score = getattr(Mixture(fam.Poisson(), invalid="omit", **QUICK).fit(seen), method)
    with patch.object(screening, "_mark_impossible", wraps=screening._mark_impossible) as search:
        expected = score(np.delete(seen, 3, axis=0))
        assert not search.called
        with pytest.warns(InvalidValuesWarning, match="1 row: 1 invalid as a whole"):
            assert_allclose(score(spoiled(seen, 4, ([3], [1]))), expected)
        assert search.called


def test_a_float32_value_whose_square_overflows_is_valid():
    X = spoiled(NORMAL.astype(np.float32), 1e30)
    model = GaussianMixture(invalid="omit", **QUICK).fit(NORMAL)
    assert not model.count_invalid(X).any()
    assert_allclose(model.score(X), model.score(X.astype(float)))


def test_the_setting_is_saved_and_changes_at_once(tmp_path):
    X = spoiled(NORMAL, HUGE)
    GaussianMixture(invalid="omit", **QUICK).fit(X).save(tmp_path / "model.npz")
    model = daskem.load(tmp_path / "model.npz")
    assert (model.invalid, model.n_invalid_.tolist()) == ("omit", BY_COLUMN)
    assert model.marginal([1]).predict(X[:, [1]])[3] == -1
    with pytest.raises(DataError, match="holds inf"):
        model.set_params(invalid="raise").predict(X)
    assert model.assign(X, invalid="missing")["label"].min() == 0
    assert model.count_invalid(da.from_array(X, 70)).tolist() == BY_COLUMN


@pytest.mark.slow
def test_all_candidates_of_a_search_are_fitted_to_the_same_rows():
    X = spoiled(AMOUNTS, -1)
    grid = {"family": [fam.Gaussian(), fam.Gamma()]}
    estimator = Mixture(fam.Gaussian(), **QUICK)
    search = MixtureSearch(estimator, grid, invalid="omit").fit(X)
    assert_allclose(
        search.results_.bic, MixtureSearch(estimator, grid).fit(masked(AMOUNTS)).results_.bic
    )
    assert search.n_invalid_.tolist() == BY_COLUMN
    assert (search.best_estimator_.invalid, estimator.invalid) == ("omit", "raise")
    with pytest.raises(DataError, match="holds inf"):
        search.set_params(invalid=None).predict(spoiled(AMOUNTS, np.inf))


@pytest.mark.slow
def test_a_checkpoint_keeps_the_counts_and_is_refused_under_another_setting(tmp_path):
    X = spoiled(NORMAL, HUGE)
    model = GaussianMixture(invalid="omit", checkpoint=tmp_path / "fit.ckpt", **QUICK).fit(X)
    with pytest.warns(InvalidValuesWarning, match="3 rows"):
        assert model.fit(X).n_invalid_.tolist() == BY_COLUMN
    with pytest.raises(CheckpointError, match='"omit" for invalid'):
        model.set_params(invalid="missing").fit(X)


def test_files_of_earlier_formats_have_the_default(tmp_path):
    path = STORED / "checkpoint_v2" / "tied_6.ckpt"
    old = daskem.load(path)
    assert (old.invalid, old.n_invalid_rows_) == ("raise", 0)
    assert old.n_invalid_.tolist() == [0] * old.n_features_in_
    model, rows = FITS["tied"]()
    model.set_params(checkpoint=shutil.copy(path, tmp_path), invalid="omit")
    with pytest.raises(CheckpointError, match='"raise" for invalid'):
        model.fit(rows)


@pytest.mark.slow
@pytest.mark.parametrize(("invalid", "cache"), [("missing", True), ("omit", False)])
def test_a_cluster_gives_the_same_bits_and_exact_counts(client, invalid, cache, tmp_path):
    rng = np.random.default_rng(1)
    clean = rng.normal(np.repeat(CENTRES, 300, axis=0))
    is_bad = rng.random(clean.shape) < 1e-4  # so that some chunks have none
    X = da.from_array(spoiled(clean, np.inf, is_bad), (3000, -1))
    settings = {"random_state": 0, "invalid": invalid, "cache": cache, "preprocess": Standardize()}
    expected = GaussianMixture(2, **settings).fit(X)
    expected_labels = expected.predict(X).compute()
    with client.as_current():
        model = GaussianMixture(2, **settings).fit(X)
        assert_array_equal(model.predict(X).compute(), expected_labels)
        report = model.assign(X).save(tmp_path / "scored")
        assert model.count_invalid(X).tolist() == is_bad.sum(axis=0).tolist()
    assert_array_equal(model.means_, expected.means_)
    assert_array_equal(model.n_invalid_, is_bad.sum(axis=0))
    assert report.n_invalid == dict(enumerate(is_bad.sum(axis=0)))
    assert_array_equal(pd.read_parquet(tmp_path / "scored").label, expected_labels)
    assert_array_equal(expected_labels == -1, is_bad.any(axis=1) & (invalid == "omit"))
