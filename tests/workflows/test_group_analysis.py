"""What a model with groups says after its fit: descriptions, outcomes, imputations and errors."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import expit, logsumexp, softmax
from scipy.stats import norm

import daskem
from daskem import Mixture
from daskem import families as f
from daskem.errors import DataError, InvalidValuesWarning

MEANS = np.array([[0.0, 0.0], [1.5, 1.0]])
ITEMS = ["a", "b"]


def simulated(n_patients=150, seed=0):
    """Patients with 1 to 5 visits in any order. Some visits, and patient 7, have no value."""
    rng = np.random.default_rng(seed)
    age = rng.normal(size=n_patients)
    classes = (rng.logistic(size=n_patients) < age).astype(int)
    patients = pd.DataFrame({"age": age, "truth": classes, "cost": rng.normal(2 * classes)})
    patients["ward"] = np.array(["east", "north", "west"])[classes + rng.integers(2, size=len(age))]
    patients["w"] = rng.integers(1, 4, n_patients).astype(float)
    patients.index = pd.Index([f"p{i}" for i in patients.index], name="patient")
    sizes = rng.integers(1, 6, n_patients)
    table = patients.iloc[rng.permutation(np.arange(n_patients).repeat(sizes))].reset_index()
    table[ITEMS] = rng.normal(MEANS[table.truth])
    table[ITEMS] = table[ITEMS].mask(rng.random((len(table), 2)) < 0.25)
    table.loc[table.patient == "p7", ITEMS] = np.nan
    table["pulse"] = pd.Series(rng.normal(table.truth)).mask(table.index % 3 == 0)
    table["shift"] = rng.choice(["day", "night"], len(table))
    return table.assign(visit=table.index), patients


TABLE, PATIENTS = simulated()
COLUMNS = ["patient", *ITEMS, "age"]
VALUES, PATIENT_NUMBERS = TABLE[ITEMS].to_numpy(), PATIENTS.index.get_indexer(TABLE.patient)
HAS_VALUES = TABLE[ITEMS].notna().any(axis=1).groupby(TABLE.patient).any()


def mixture(**settings):
    roles = {"groups": "patient", "covariates": ["age"], "params_init": {"means": MEANS}}
    return Mixture(f.Gaussian("diag"), 2, **{**roles, "tol": 1e-11, "random_state": 0, **settings})


@pytest.fixture(scope="module")
def model():
    return mixture().fit(TABLE[COLUMNS], sample_weight=TABLE.w)


@pytest.fixture
def X(request, monkeypatch):
    if request.param == "in memory":
        return TABLE
    monkeypatch.setattr("daskem.workflows.groups.table._CHUNK_CELLS", 2000)
    return dd.from_pandas(TABLE, npartitions=3).shuffle("visit")


in_memory_and_shuffled = pytest.mark.parametrize("X", ["in memory", "shuffled"], indirect=True)
# For the tests whose many shuffles take seconds.
slow_if_shuffled = pytest.mark.parametrize(
    "X", ["in memory", pytest.param("shuffled", marks=pytest.mark.slow)], indirect=True
)


def parameters(model):
    odds = [model.weight_intercepts_[1], model.weight_coefficients_[1, 0]]
    return np.concatenate([odds, model.params_.means.ravel(), model.params_.covariances.ravel()])


def joint(theta, weights=None):
    """Return each patient's joint log-densities, by default under the logit's weights."""
    means, variances = theta[2:].reshape(2, 2, 2)
    logs = np.nansum(norm.logpdf(VALUES[:, None], means, np.sqrt(variances)), axis=2)
    logs = np.column_stack([np.bincount(PATIENT_NUMBERS, column) for column in logs.T])
    if weights is None:
        weights = expit(np.outer(theta[0] + theta[1] * PATIENTS.age.to_numpy(), [-1, 1]))
    return logs + np.log(weights)


def responsibilities(model, weights=None):
    return pd.DataFrame(softmax(joint(parameters(model), weights), axis=1), PATIENTS.index)


def in_order(table):
    return (table.compute() if isinstance(table, dd.DataFrame) else table).sort_values("visit")


@in_memory_and_shuffled
def test_describe_counts_each_group_once(model, X):
    found = model.describe(X, ["cost", "ward", "pulse", "shift"], X.w)
    resp = responsibilities(model).mul(PATIENTS.w * HAS_VALUES, axis=0).loc[PATIENTS.index]
    of_patients = PATIENTS.cost @ resp / resp.sum()
    np.testing.assert_allclose(found["cost", "mean"], of_patients)
    np.testing.assert_allclose(found["cost", "weight"], resp.sum())
    np.testing.assert_allclose(found["ward"], (resp.groupby(PATIENTS.ward).sum() / resp.sum()).T)
    shifts = pd.crosstab(TABLE.patient, TABLE["shift"], normalize="index")
    np.testing.assert_allclose(found["shift"], (shifts.T @ resp / resp.sum()).T)
    known = TABLE.dropna(subset="pulse")
    n_known = known.groupby("patient").pulse.transform("size").to_numpy()
    for k, weights in enumerate(resp.loc[known.patient].to_numpy().T / n_known):
        mean = np.average(known.pulse, weights=weights)
        deviation = np.average((known.pulse - mean) ** 2, weights=weights) ** 0.5
        np.testing.assert_allclose(found["pulse"].loc[k], [mean, deviation, weights.sum()])


@in_memory_and_shuffled
def test_outcomes_take_a_group_for_one_observation(model, X):
    # Only one row of each patient holds the cost, and some of those rows have no modelled value.
    last = TABLE.visit[~TABLE.patient.duplicated(keep="last")].tolist()
    X = X.assign(cost=X.cost.where(X.visit.isin(last)))
    found = model.outcomes(X, ["cost", "ward"], X.w, model_error=False).estimates
    w = (PATIENTS.w * HAS_VALUES).loc[PATIENTS.index].to_numpy()
    resp, assigned = (responsibilities(model, x).to_numpy() for x in (None, model.weights_))
    bch = assigned @ np.linalg.inv((assigned.T * w) @ resp).T
    for name, y in {"cost": PATIENTS.cost, "ward[west]": PATIENTS.ward == "west"}.items():
        means = (w * y.to_numpy()) @ bch
        influences = bch * (y.to_numpy() - resp @ means)[:, None]
        np.testing.assert_allclose(found.estimate[name], means)
        np.testing.assert_allclose(found.std_error[name], np.sqrt(w @ influences**2))


def test_the_error_of_outcomes_is_that_of_the_same_model_of_a_wide_table():
    rng = np.random.default_rng(1)
    classes = rng.integers(2, size=300)
    counts, cost = rng.poisson(2 + 2 * classes[:, None], (300, 3)), rng.normal(3 * classes)
    long = pd.DataFrame({"patient": np.arange(300).repeat(3), "count": counts.ravel()})
    settings = {"tol": 1e-12, "random_state": 0}
    # The sum of a patient's counts is sufficient, and is Poisson at three times the rate.
    sums = counts.sum(axis=1, keepdims=True)
    wide = Mixture(f.Poisson(), 2, params_init={"rates": [[6], [12]]}, **settings).fit(sums)
    grouped = Mixture(f.Poisson(), 2, groups="patient", params_init={"rates": [[2], [4]]})
    found = grouped.set_params(**settings).fit(long).outcomes(long, cost.repeat(3))
    expected = wide.outcomes(sums, cost)
    pd.testing.assert_frame_equal(found.estimates, expected.estimates, rtol=1e-3)
    pd.testing.assert_frame_equal(found.tests, expected.tests, rtol=1e-3)


def test_variables_that_do_not_suit_groups_are_refused(model):
    first, second = TABLE.index[TABLE.patient == TABLE.patient.mode()[0]][:2]
    is_second = TABLE.index == second
    for values, message in [
        (TABLE.truth * 0 + is_second, f"'y' varies .* 0.0 at row {first}, and 1.0 at row {second}"),
        (TABLE.ward.mask(is_second, "attic"), f"'y' varies .* and 'attic' at row {second}"),
        (TABLE.cost.mask(is_second, np.inf), f"'y' holds inf at row {second}"),
    ]:
        with pytest.raises(DataError, match=message):
            model.outcomes(TABLE, {"y": values})
    with_constant = TABLE[["patient", "a", "cost"]]
    both = Mixture(f.Gaussian("diag"), 2, groups="patient", search=False).fit(with_constant)
    with pytest.raises(DataError, match="'y' is a copy of the model's column 'cost'"):
        both.outcomes(TABLE, {"y": TABLE.cost})


@in_memory_and_shuffled
def test_a_row_is_imputed_given_its_whole_group(model, X):
    means = responsibilities(model).loc[TABLE.patient].to_numpy() @ model.params_.means
    expected = TABLE.fillna(pd.DataFrame(means, columns=ITEMS))
    found = in_order(model.impute(X))
    np.testing.assert_allclose(found[ITEMS], expected[ITEMS])
    pd.testing.assert_frame_equal(found.drop(columns=ITEMS), in_order(X).drop(columns=ITEMS))


@slow_if_shuffled
def test_each_imputation_draws_one_component_for_a_group(X):
    # Column b shows the component that was drawn, and being missing, it says nothing of that.
    model = mixture().fit(TABLE[COLUMNS])
    model.params_.means[:, 1] = [-100, 100]
    tables = model.impute(X.assign(b=np.nan), n_imputations=4, random_state=0)
    is_second = pd.DataFrame([(in_order(table).b > 0).to_numpy() for table in tables]).T
    by_patient = is_second.groupby(TABLE.patient)
    assert (by_patient.nunique() == 1).all(axis=None)
    chances = model.predict_proba(TABLE.assign(b=np.nan))[:, 1]
    chances = pd.Series(chances).groupby(TABLE.patient).max().dropna()
    residuals = by_patient.first().loc[chances.index].sub(chances, axis=0)
    variance = (chances * (1 - chances)).sum()
    assert abs(residuals.sum(axis=None)) < 3 * np.sqrt(4 * variance)
    assert (residuals**2).sum(axis=None) == pytest.approx(4 * variance, rel=0.25)
    assert not (is_second[0] == is_second[1]).all()
    assert in_order(tables[0]).b.is_unique


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_every_kind_of_table_gets_the_same_draws(model, tmp_path):
    def draw(X):
        return model.impute(X, n_imputations=1)[0]

    table = TABLE[COLUMNS]
    expected = draw(table)
    table.to_parquet(tmp_path / "rows.parquet", row_group_size=200)
    pd.testing.assert_frame_equal(
        draw(pl.from_pandas(table).lazy()).collect().to_pandas(), expected
    )
    lazy = draw(dd.from_pandas(table, npartitions=3))
    np.testing.assert_allclose(
        lazy.partitions[2].compute()[ITEMS].iloc[-1], expected[ITEMS].iloc[-1]
    )
    numbers = table.assign(patient=PATIENT_NUMBERS).to_numpy()
    np.testing.assert_allclose(draw(da.from_array(numbers, 200)), draw(numbers))
    for found in map(np.asarray, [draw(table.to_numpy()), draw(tmp_path / "rows.parquet")]):
        np.testing.assert_array_equal(found[:, 0], table.patient)
        np.testing.assert_allclose(found[:, 1:].astype(float), expected[COLUMNS[1:]])


def test_a_row_without_its_group_is_refused_or_comes_back_as_it_is():
    row = TABLE.index[TABLE.a.isna() & TABLE.b.notna()][0]
    table = TABLE[COLUMNS].assign(patient=TABLE.patient.mask(TABLE.index == row))
    model = mixture().fit(TABLE[COLUMNS])
    with pytest.raises(DataError, match=f"'patient' holds NaN at row {row}"):
        model.impute(table)
    expected = model.impute(table.drop(row))
    found = model.set_params(missing="omit").impute(table)
    pd.testing.assert_frame_equal(found.drop(row), expected)
    pd.testing.assert_series_equal(found.loc[row], table.loc[row])
    with pytest.raises(DataError, match="column 'a' holds inf at row 5"):
        model.impute(table.assign(a=table.a.mask(table.index == 5, np.inf)))


def test_empty_partitions_and_a_sorted_index_are_kept(model):
    lazy = dd.from_pandas(TABLE.set_axis(TABLE.index * 10), npartitions=4)
    lazy = lazy[(lazy.visit < 100) | (lazy.visit > 300)]
    assert 0 in lazy.map_partitions(len).compute().tolist()
    found, expected = model.impute(lazy), model.impute(lazy.compute())
    assert found.divisions == lazy.divisions
    pd.testing.assert_frame_equal(found.compute(), expected)
    pd.testing.assert_frame_equal(found.loc[4000:].compute(), expected.loc[4000:])


def test_a_table_that_changes_before_it_is_completed_is_refused():
    rows = np.column_stack([PATIENT_NUMBERS, VALUES])
    model = mixture(groups=0, covariates=None).fit(rows)
    shift = np.zeros(3)
    completed = model.impute(da.from_array(rows, 200).map_blocks(lambda block: block + shift))
    shift[0] = 1000
    with pytest.raises(DataError, match="when X was first read"):
        completed.compute()


@slow_if_shuffled
def test_a_table_in_which_no_row_counts_gets_blank_results(model, X):
    empty = X.assign(a=np.nan, b=np.nan)
    assert (np.asarray(model.predict(empty)) == -1).all()
    assert np.isnan(np.asarray(model.predict_proba(empty))).all()
    assert (in_order(model.assign(empty, keys="visit")).label == -1).all()
    weights = expit(np.outer(parameters(model)[0] + parameters(model)[1] * TABLE.age, [-1, 1]))
    np.testing.assert_allclose(in_order(model.impute(empty))[ITEMS], weights @ model.params_.means)
    for call in (model.score, model.standard_errors, lambda X: model.describe(X, "cost")):
        with pytest.raises(DataError, match="no usable row"):
            call(empty)


def test_rows_that_are_all_invalid_are_counted():
    model = mixture(invalid="omit").fit(TABLE[COLUMNS])
    with pytest.warns(InvalidValuesWarning, match=f"{len(TABLE)} in column 'a'"):
        assert (model.predict(TABLE.assign(a=np.inf)) == -1).all()


@slow_if_shuffled
def test_the_standard_errors_are_those_of_the_groups_likelihood(model, X):
    theta, w = parameters(model), PATIENTS.w.to_numpy()

    def slopes(function, at):
        steps = 1e-4 * np.eye(len(at))
        return np.array([function(at + h) - function(at - h) for h in steps]) / 2e-4

    def scores(at):
        return slopes(lambda x: logsumexp(joint(x), axis=1), at)

    inverse = np.linalg.inv(-slopes(lambda x: scores(x) @ w, theta))
    robust = inverse @ (scores(theta) * w) @ scores(theta).T @ inverse
    for method, covariance in {"hessian": inverse, "sandwich": robust}.items():
        errors = model.standard_errors(X, sample_weight=X.w, method=method)
        found = [errors.weight_coefficients[1], errors.means.ravel(), errors.covariances.ravel()]
        np.testing.assert_allclose(np.concatenate(found), np.diag(covariance)[1:] ** 0.5, 2e-3)
    summary = model.summary()
    np.testing.assert_allclose(
        summary.sizes, (w * HAS_VALUES[PATIENTS.index]) @ responsibilities(model), 1e-4
    )
    assert "groups" in repr(summary)


def test_a_batch_of_whole_groups_adds_its_statistics(tmp_path):
    is_early = TABLE.patient.str.len() < 4
    table = TABLE[["patient", "cost"]].assign(cost=TABLE.pulse + 50 * TABLE.truth)
    settings = {"covariates": None, "params_init": {"means": [[0], [50]]}, "learning_decay": 1}
    mixture(**settings).partial_fit(table[is_early], sample_weight=TABLE.w[is_early]).save(
        tmp_path / "model.npz"
    )
    later = dd.from_pandas(table.assign(w=TABLE.w)[~is_early], npartitions=2)
    model = daskem.load(tmp_path / "model.npz")
    model.partial_fit(later[["patient", "cost"]], sample_weight=later.w).save(
        tmp_path / "model.npz"
    )
    known = TABLE.assign(cost=table.cost).dropna(subset="cost")
    sizes = known.drop_duplicates("patient").groupby("truth").w.sum()
    means = (known.cost * known.w).groupby(known.truth).sum() / known.groupby("truth").w.sum()
    model = daskem.load(tmp_path / "model.npz")
    np.testing.assert_allclose(model.weights_, sizes / sizes.sum())
    np.testing.assert_allclose(model.params_.means[:, 0], means)
    assert (model.n_rows_, model.n_omitted_) == (len(TABLE), len(TABLE) - len(known))
    assert model.effective_size_ == sizes.sum()


@pytest.mark.slow
def test_a_cluster_gives_the_results_of_one_process(model, client, monkeypatch):
    monkeypatch.setattr("daskem.workflows.groups.table._CHUNK_CELLS", 2000)
    X = dd.from_pandas(TABLE, npartitions=3).shuffle("visit")
    with client.as_current():
        filled, described = in_order(model.impute(X)), model.describe(X, "pulse")
    np.testing.assert_allclose(filled[ITEMS], model.impute(TABLE)[ITEMS])
    pd.testing.assert_frame_equal(described, model.describe(TABLE, "pulse"))
