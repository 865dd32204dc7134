"""Poisson and binomial regressions, offsets, shared coefficients and categorical predictors."""

import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.optimize import minimize
from scipy.special import expit, logsumexp
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor

import daskem
from daskem import Mixture
from daskem.errors import ArgumentError, DataError, DegenerateFitWarning, InvalidValuesWarning
from daskem.families import Regression
from daskem.testing import check_family

pytestmark = pytest.mark.filterwarnings("error::daskem.errors.DegenerateFitWarning")
DISTRIBUTIONS = ["gaussian", "poisson", "binomial"]


def simulated(n=600, seed=0):
    """Two classes that differ in their intercept and in x, and share the effects of z and site."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"x": rng.normal(size=n), "z": rng.normal(size=n)})
    table["site"] = rng.choice(["north", "south", "west"], n)
    table["exposure"], table["trials"] = rng.normal(0, 0.3, n), rng.integers(5, 30, n)
    is_second = rng.random(n) < 0.4
    eta = np.where(is_second, 1.5 + 0.5 * table.x, -0.5 - 0.7 * table.x)
    eta += 0.3 * table.z + 0.4 * (table.site == "south") + table.exposure
    return table.assign(
        gaussian=rng.normal(eta, np.where(is_second, 0.2, 0.5)),
        poisson=rng.poisson(np.exp(eta + 1)),
        binomial=rng.binomial(table.trials, expit(eta)),
        binary=rng.binomial(1, expit(eta)),
    )


TABLE = simulated()
TERMS = pd.get_dummies(TABLE[["x", "z", "site"]], drop_first=True, dtype=float).to_numpy()


def family_of(distribution, **settings):
    trials = "trials" if distribution == "binomial" else None
    columns = {"offset": "exposure", "trials_column": trials}
    return Regression(distribution, ["x", "z", "site"], distribution, **columns | settings)


def mixture(family, k=2, **settings):
    return Mixture(family, k, **{"random_state": 0, "search": False, **settings})


def log_likelihood(distribution, weights, intercepts, coefficients, variances=None):
    eta = intercepts + TERMS @ coefficients.T + TABLE[["exposure"]].to_numpy()
    y = TABLE[[distribution]].to_numpy()
    if distribution == "gaussian":
        logs = stats.norm.logpdf(y, eta, np.sqrt(variances))
    elif distribution == "poisson":
        logs = stats.poisson.logpmf(y, np.exp(eta))
    else:
        logs = stats.binom.logpmf(y, TABLE[["trials"]].to_numpy(), expit(eta))
    return logsumexp(logs + np.log(weights), axis=1).sum()


@pytest.fixture(scope="module")
def model():
    return mixture(family_of("poisson", shared=["site"])).fit(TABLE)


@pytest.mark.parametrize(
    ("response", "distribution", "peer"),
    [
        ("gaussian", "gaussian", LinearRegression()),
        ("poisson", "poisson", PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-12)),
        ("binary", "binomial", LogisticRegression(C=1e20, solver="newton-cholesky", tol=1e-12)),
    ],
)
def test_one_component_is_the_ordinary_weighted_model(response, distribution, peer):
    weights = 1 + np.arange(len(TABLE)) % 3
    family = Regression(response, ["x", "z", "site"], distribution)
    model = mixture(family, 1).fit(TABLE, sample_weight=weights)
    peer.fit(TERMS, TABLE[response], sample_weight=weights)
    assert model.family_.terms == ["x", "z", "site[south]", "site[west]"]
    np.testing.assert_allclose(model.params_.coefficients[0], np.ravel(peer.coef_), atol=1e-6)
    np.testing.assert_allclose(model.params_.intercepts, peer.intercept_, atol=1e-6)


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_shared_coefficients_maximize_the_likelihood(distribution):
    model = mixture(family_of(distribution, shared=["z", "site"])).fit(TABLE)
    params = model.params_
    assert (params.coefficients[0, 1:] == params.coefficients[1, 1:]).all()
    fitted = log_likelihood(distribution, model.weights_, *vars(params).values())
    assert model.log_likelihood_ == pytest.approx(fitted)

    def loss(theta):
        weights, coefficients = expit([theta[0], -theta[0]]), theta[[[3, 5, 6, 7], [4, 5, 6, 7]]]
        return -log_likelihood(distribution, weights, theta[1:3], coefficients, np.exp(theta[8:]))

    start = [np.log(model.weights_[0] / model.weights_[1]), *params.intercepts]
    start += [*params.coefficients[:, 0], *params.coefficients[0, 1:]]
    start += list(np.log(getattr(params, "variances", [])))
    assert -minimize(loss, start).fun < fitted + 1e-3
    assert model.aic(TABLE) == pytest.approx(2 * len(start) - 2 * fitted)


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_it_keeps_the_rules_of_a_family(distribution):
    check_family(family_of(distribution, shared=["z"]), TABLE[:200])


@pytest.mark.parametrize("accelerate", [False, True])
@pytest.mark.parametrize("intercepts", [[-15.0, -14.0], [8.0, 9.0]])
def test_a_start_far_away_reaches_the_optimum_without_a_fall(intercepts, accelerate, model):
    start = {"intercepts": intercepts, "coefficients": [[0.1, 0, 0, 0], [-0.1, 0, 0, 0]]}
    far = mixture(model.family, params_init=start, accelerate=accelerate)
    single = mixture(model.family, 1).fit(TABLE)
    with warnings.catch_warnings(action="ignore"):  # one component may lose all rows to the other
        far.fit(TABLE)
    assert np.diff(far.history_).min() > -1e-9
    assert far.log_likelihood_ > single.log_likelihood_ - 1e-3


def test_acceleration_saves_passes_although_the_m_step_is_not_exact():
    table = TABLE.assign(poisson=np.random.default_rng(0).poisson(np.tile([3, 6], 300)))
    family = Regression("poisson", ["x"], "poisson")
    plain, fast = (mixture(family, accelerate=each).fit(table) for each in (False, True))
    assert fast.log_likelihood_ > plain.log_likelihood_ - 1e-3
    assert fast.n_passes_ < plain.n_passes_ / 2


def test_the_units_of_a_predictor_do_not_matter(model):
    moved = mixture(model.family).fit(TABLE.assign(x=1e9 + 1e3 * TABLE.x, z=1e-8 * TABLE.z))
    assert moved.log_likelihood_ == pytest.approx(model.log_likelihood_, abs=1e-3)


@pytest.mark.parametrize("kind", ["dask", "category", "dask category", "csv", "parquet", "padded"])
def test_every_form_of_a_categorical_predictor_gives_the_same_fit(kind, model, tmp_path):
    TABLE.to_csv(tmp_path / "rows.csv", index=False)
    TABLE.to_parquet(tmp_path / "rows.parquet")
    by_site = TABLE.sort_values("site")  # so that each partition lacks some level
    X = {
        "dask": dd.from_pandas(by_site.reset_index(drop=True), npartitions=4),
        "category": TABLE.astype({"site": "category"}),
        "dask category": dd.from_pandas(TABLE, npartitions=2).astype({"site": "category"}),
        "csv": tmp_path / "rows.csv",
        "parquet": tmp_path / "rows.parquet",
        "padded": TABLE.assign(site=TABLE.site.where(TABLE.x > 0, " " + TABLE.site)),
    }[kind]
    other = mixture(model.family).fit(X)
    assert other.family_.terms == model.family_.terms
    assert other.log_likelihood_ == pytest.approx(model.log_likelihood_, abs=1e-3)
    assert model.score(X) == pytest.approx(model.score(TABLE))


def test_numbers_are_levels_if_declared_and_the_first_category_is_the_baseline(model):
    codes = TABLE.site.map({"north": 10, "south": 20, "west": 30})
    declared = mixture(family_of("poisson", shared=["site"], categorical=["site"]))
    declared.fit(TABLE.assign(site=codes))
    ordered = mixture(model.family).fit(TABLE.assign(site=pd.Categorical(codes, [30, 5, 10, 20])))
    assert declared.family_.terms[2:] == ["site[20]", "site[30]"]
    assert ordered.family_.terms[2:] == ["site[10]", "site[20]"]
    for other in (declared, ordered):
        assert other.log_likelihood_ == pytest.approx(model.log_likelihood_, abs=1e-3)


def test_the_predicted_response_needs_only_the_predictors(model):
    params = model.params_
    rates = np.exp(
        params.intercepts + TERMS @ params.coefficients.T + TABLE[["exposure"]].to_numpy()
    )
    new = TABLE[["site", "exposure", "z", "x"]]
    for X in (TABLE, new, dd.from_pandas(new, npartitions=2)):
        np.testing.assert_allclose(model.predict_response(X, by_component=True), rates)
        np.testing.assert_allclose(model.predict_response(X), rates @ model.weights_)


def test_a_predicted_binomial_response_is_a_probability_and_nan_without_a_predictor():
    model = mixture(Regression("binomial", ["x"], "binomial", trials_column="trials"), 1).fit(TABLE)
    expected = expit(model.params_.intercepts + 2 * model.params_.coefficients[0])
    np.testing.assert_allclose(
        model.predict_response(pd.DataFrame({"x": [2, None]})), [*expected, np.nan]
    )


def test_an_unseen_level_is_invalid(model, tmp_path):
    model.save(tmp_path / "model.npz")
    loaded = daskem.load(tmp_path / "model.npz")
    new = TABLE[:3].assign(site=["north", "east", "west"])
    with pytest.raises(DataError, match=r"column 'site' holds 'east' at row 1"):
        loaded.predict_response(new)
    with pytest.warns(InvalidValuesWarning, match="1 in column 'site'"):
        assert (loaded.set_params(invalid="omit").predict(new) == -1).tolist() == [0, 1, 0]


def test_a_level_of_rows_that_count_nowhere_gets_no_coefficient(model):
    extra = pd.concat([TABLE, TABLE[:2].assign(site="east", poisson=[np.nan, 1])])
    other = mixture(model.family).fit(extra, sample_weight=np.arange(len(extra)) <= len(TABLE))
    assert other.family_.terms == model.family_.terms


def test_it_goes_on_with_more_rows_and_measures_their_drift(model):
    online = mixture(model.family).fit(TABLE).partial_fit(simulated(seed=1))
    assert online.score(simulated(seed=1)) > model.score(simulated(seed=1))
    assert not model.drift(simulated(seed=2)).drifted
    assert model.drift(simulated(seed=2).assign(site="west")).drifted_columns == ["site"]


def test_a_level_without_a_success_is_reported():
    table = TABLE.assign(binary=TABLE.binary * (TABLE.site != "west"))
    with pytest.warns(DegenerateFitWarning, match="separation by 'site'"):
        mixture(Regression("binary", ["x", "site"], "binomial"), 1).fit(table)


@pytest.mark.parametrize(
    ("distribution", "columns", "message"),
    [
        ("binomial", {"binomial": (TABLE.z > 0) * TABLE.trials}, "perfect separation: 'z' can"),
        ("binomial", {"binomial": (TABLE.z > TABLE.x) * TABLE.trials}, "separation: 'x', 'z'"),
        ("binomial", {"binomial": 0}, "'binomial' holds only failures"),
        ("binomial", {"trials": 4}, r"up to those in trials_column, but column 'binomial' holds"),
        (
            "binomial",
            {"trials": 40.5},
            r"whole numbers ≥ 0, but column 'trials' holds 40.5 at row 0",
        ),
        ("poisson", {"poisson": -1}, "column 'poisson' holds -1"),
        ("poisson", {"exposure": "long"}, "Column 'exposure' holds text"),
        ("poisson", {"z": 2.0 * (TABLE.site == "west")}, "predictors 'z', 'site' are collinear"),
        ("poisson", {"site": "north"}, "Column 'site' holds only 'north'"),
        ("poisson", {"z": [*TABLE.z[1:], "n.d."]}, "Column 'z' holds text, such as 'n.d.'"),
        ("poisson", {"poisson": "many"}, "'poisson' holds text.*Convert it to numbers.$"),
        ("poisson", {"poisson": 0}, "'poisson' holds only zeros"),
    ],
)
def test_bad_columns_are_named(distribution, columns, message):
    with pytest.raises(DataError, match=message):
        mixture(family_of(distribution)).fit(TABLE.assign(**columns))


@pytest.mark.parametrize("kind", ["frame", "csv", "parquet"])
def test_dates_are_not_taken_for_levels_unless_that_is_asked_for(kind, tmp_path):
    X = TABLE.assign(day=pd.Timestamp("2020-01-01") + pd.to_timedelta(TABLE.index % 7, "D"))
    if kind != "frame":
        getattr(X, f"to_{kind}")(X := tmp_path / f"rows.{kind}", index=False)
    with pytest.raises(DataError, match=r"'day'.*days since a start"):
        mixture(Regression("gaussian", ["day"])).fit(X)
    with pytest.raises(DataError, match=r"'site'.*Convert it to numbers.$"):
        mixture(Regression("site", ["x"])).fit(X)
    by_day = mixture(Regression("gaussian", ["day"], categorical=["day"]), 1).fit(X)
    assert by_day.params_.intercepts == pytest.approx(TABLE.gaussian[::7].mean())


@pytest.mark.parametrize(
    ("distribution", "outcome"),
    [("poisson", "zeros"), ("binomial", "zeros"), ("binomial", "successes")],
)
def test_a_class_of_one_outcome_is_not_blamed_on_a_predictor(distribution, outcome):
    rng = np.random.default_rng(0)
    is_stuck = np.arange(len(TABLE)) < 240
    y = np.where(is_stuck, 60 * (outcome == "successes"), rng.binomial(60, 0.5, len(TABLE)))
    trials = "trials" if distribution == "binomial" else None
    family = Regression("y", ["z"], distribution, trials_column=trials)
    with pytest.warns(DegenerateFitWarning, match=f"nothing but {outcome} of 'y'"):
        model = mixture(family).fit(TABLE.assign(y=y, trials=60))
    assert model.weights_.min() == pytest.approx(0.4, abs=1e-3)


def test_a_predictor_with_a_level_for_each_row_is_refused():
    table = pd.DataFrame({"y": np.arange(3000.0), "name": [f"row {i}" for i in range(3000)]})
    with pytest.raises(DataError, match=r"over 1,000 coefficients.*column 'name'"):
        mixture(Regression("y", ["name"])).fit(table)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"distribution": "gamma"}, "distribution must be one of"),
        ({"shared": ["z"]}, "shared holds 'z'"),
        ({"categorical": "z"}, "categorical holds 'z'"),
        ({"trials_column": "n"}, "needs distribution='binomial'"),
        ({"offset": TABLE.exposure}, "offset takes the name or the position"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ArgumentError, match=message):
        Regression("y", ["x"], **settings)
