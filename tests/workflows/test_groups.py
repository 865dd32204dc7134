"""Groups of rows that share a component."""

import gc
from functools import partial

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import expit, logsumexp, softmax
from scipy.stats import norm

import daskem
from daskem import Mixture, MixtureSearch
from daskem import families as f
from daskem.engine.devices.cpu import Device
from daskem.engine.reduction.plans import TaskPlanner
from daskem.engine.schedulers import Threads
from daskem.errors import (
    ArgumentError,
    CheckpointError,
    DataError,
    InputWarning,
    InvalidValuesWarning,
)
from daskem.families.composite.grouped import Grouped
from daskem.preprocessing import Standardize
from daskem.workflows.groups.table import GroupTable

pytestmark = pytest.mark.filterwarnings("error::daskem.errors.DegenerateFitWarning")
CURVES = f.Regression("score", ["week"])


def simulated(n_patients=120, seed=0):
    """Patients with 1 to 6 visits in any order, whose scores fall or rise. The old tend to rise."""
    rng = np.random.default_rng(seed)
    age = rng.normal(size=n_patients)
    rises = rng.logistic(size=n_patients) < 1.5 * age
    patient = rng.permutation(np.arange(n_patients).repeat(rng.integers(1, 7, n_patients)))
    week = rng.uniform(0, 4, len(patient))
    score = rng.normal(np.where(rises[patient], 0.6, -0.4) * week)
    names = np.char.add("p", patient.astype(str))
    table = pd.DataFrame({"patient": names, "week": week, "score": score, "age": age[patient]})
    return table, rises[patient].astype(int)


TABLE, LABELS = simulated()


def mixture(family=CURVES, k=2, **settings):
    return Mixture(
        family, k, **{"groups": "patient", "random_state": 0, "search": False, **settings}
    )


def joint(weights, intercepts, coefficients, variances):
    """Return the joint log-densities of the patients, by their names."""
    means = intercepts + TABLE[["week"]].to_numpy() * np.ravel(coefficients)
    logs = pd.DataFrame(norm.logpdf(TABLE[["score"]], means, np.sqrt(variances)))
    return logs.groupby(TABLE.patient).sum() + np.log(weights)


@pytest.fixture(scope="module")
def model():
    return mixture().fit(TABLE)


@pytest.fixture(params=["in memory", "shuffled", "spilled"])
def route(request, monkeypatch, tmp_path):
    """Take even a small lazy table through the shuffle, and then through files."""
    if request.param != "in memory":
        monkeypatch.setattr("daskem.workflows.groups.table._CHUNK_CELLS", 1000)
    if request.param == "spilled":
        monkeypatch.setattr(Threads, "cache_bytes", lambda _: 0)
    with dask.config.set({"temporary-directory": str(tmp_path)}):
        yield
    gc.collect()
    assert not list(tmp_path.glob("daskem-*"))


def test_the_fit_is_the_maximum_and_a_group_is_one_observation(model):
    def loss(x):
        logs = joint(expit([x[0], -x[0]]), x[1:3], x[3:5], np.exp(x[5:]))
        return -logsumexp(logs, axis=1).sum()

    params, weights = model.params_, model.weights_
    start = [np.log(weights[0] / weights[1]), *params.intercepts, *params.coefficients[:, 0]]
    start = np.append(start, np.log(params.variances))
    assert model.log_likelihood_ == pytest.approx(-loss(start))
    assert -minimize(loss, start).fun < model.log_likelihood_ + 1e-3
    assert (model.n_rows_, model.effective_size_) == (len(TABLE), 120)
    assert model.bic(TABLE) == pytest.approx(2 * loss(start) + 7 * np.log(120))
    assert model.score(TABLE) == pytest.approx(-loss(start) / 120)


@pytest.mark.usefixtures("route")
def test_each_row_gets_its_groups_results_in_the_order_of_the_input(model):
    expected = joint(model.weights_, *vars(model.params_).values()).loc[TABLE.patient].to_numpy()
    X = dd.from_pandas(TABLE, npartitions=4)
    np.testing.assert_allclose(model.predict_proba(X).compute(), softmax(expected, axis=1))
    results = model.assign(X, keys="week").compute()
    np.testing.assert_array_equal(results.label, expected.argmax(axis=1))
    np.testing.assert_allclose(results.log_density, logsumexp(expected, axis=1))
    pd.testing.assert_series_equal(results.week, TABLE.week)
    np.testing.assert_array_equal(model.predict(TABLE), results.label)


@pytest.mark.usefixtures("route")
def test_the_chunks_change_no_bit(model):
    weights = 1.0 + TABLE.patient.str.len() % 2
    histories = []
    for n in (2, 5):
        X = dd.from_pandas(TABLE.assign(w=weights), npartitions=n)
        histories.append(mixture(covariates=["age"]).fit(X, sample_weight=X.w).history_)
    np.testing.assert_allclose(*histories, rtol=1e-12)
    in_memory = mixture(covariates=["age"]).fit(TABLE, sample_weight=weights)
    assert histories[0][-1] == pytest.approx(in_memory.history_[-1], abs=1e-6)


def test_workers_shuffle_fit_and_write(client, model, monkeypatch, tmp_path):
    monkeypatch.setattr("daskem.workflows.groups.table._CHUNK_CELLS", 1000)
    TABLE.assign(visit=TABLE.index).to_parquet(tmp_path / "rows.parquet", row_group_size=100)
    on_threads = mixture().fit(tmp_path / "rows.parquet")
    with client.as_current():
        on_workers = mixture().fit(tmp_path / "rows.parquet")
        model.assign(tmp_path / "rows.parquet", keys="visit").save(tmp_path / "out.parquet")
    np.testing.assert_array_equal(on_workers.history_, on_threads.history_)
    written = pd.read_parquet(tmp_path / "out.parquet").sort_values("visit")
    np.testing.assert_array_equal(written.label, model.predict(TABLE))


@pytest.mark.slow
def test_workers_keep_the_results_of_a_frame_for_as_long_as_they_are_used(
    client, model, monkeypatch
):
    monkeypatch.setattr("daskem.workflows.groups.table._CHUNK_CELLS", 1000)
    with client.as_current():
        labels = model.assign(dd.from_pandas(TABLE, 3))[["label"]]
        gc.collect()
        np.testing.assert_array_equal(labels.compute().label, model.predict(TABLE))


def test_keys_get_their_own_results_though_each_read_has_another_order(model, route, tmp_path):
    table = TABLE.assign(visit=TABLE.index, score=TABLE.score.mask(TABLE.index % 9 == 0))
    frame = dd.from_pandas(table, 3).map_partitions(lambda part: part.sample(frac=1))
    expected = model.assign(table, keys="visit")
    has_score = table.score.notna().groupby(table.patient).transform("any")
    np.testing.assert_array_equal(expected.label >= 0, has_score)
    assigned = model.assign(frame, keys="visit")
    assigned.save(tmp_path / "out.parquet")
    for result in (assigned.compute(), pd.read_parquet(tmp_path / "out.parquet")):
        np.testing.assert_allclose(result.sort_values("visit"), expected)


def test_rows_that_change_their_chunk_between_reads_are_refused(model):
    parts = [TABLE[TABLE.patient < "p5"], TABLE[TABLE.patient >= "p5"]]
    order = [0, 1]
    assigned = model.assign(dd.from_map(lambda i: parts[order[i]], [0, 1]))
    order.reverse()
    with pytest.raises(DataError, match=r"in another chunk.*persist it"):
        assigned.compute()


@pytest.mark.filterwarnings("ignore::daskem.errors.DegenerateFitWarning")
def test_an_impossible_group_is_refused_by_its_row_or_left_out_whole(route, tmp_path):
    table = TABLE[["patient"]].assign(n=LABELS * 5 + TABLE.index % 3, never=0.0)
    model = mixture(f.Poisson()).fit(table)
    is_bad = (table.patient == "p7").to_numpy()
    rows = np.flatnonzero(is_bad)
    assert len(rows) > 1
    spoiled = table.assign(never=table.never.mask(table.index == rows[-1], 1))
    frame = dd.from_pandas(spoiled, 3)
    with pytest.raises(DataError, match=f"The group of row {rows[0]} is impossible"):
        model.score(frame)

    model.set_params(invalid="omit")
    warns = partial(pytest.warns, InvalidValuesWarning, match=f"in {len(rows)} rows")
    expected = np.where(is_bad, -1, model.predict(table))
    with warns():
        assert model.score(frame) == pytest.approx(model.score(table[~is_bad]))
    with warns():
        np.testing.assert_array_equal(model.predict(frame), expected)
    for X in (spoiled, frame):
        with warns():
            report = model.assign(X).save(tmp_path / "out.csv")
        assert report.n_invalid_rows == len(rows)
        np.testing.assert_array_equal(pd.read_csv(tmp_path / "out.csv").label, expected)


def test_a_summary_counts_the_groups_and_not_their_weights(tmp_path):
    model = mixture().fit(TABLE, sample_weight=1 + (TABLE.age > 0))
    model.save(tmp_path / "model.npz")
    assert model.effective_size_ > model.n_groups_ == 120
    assert ", 120 groups," in daskem.load(tmp_path / "model.npz").summary().lines[0]
    assert model.partial_fit(simulated(30)[0]).n_groups_ == 150


def test_a_fit_warns_of_names_that_differ_only_in_case(monkeypatch):
    table = TABLE.assign(patient=TABLE.patient.mask(TABLE.index == 0, TABLE.patient.str.upper()))
    name = TABLE.patient[0]
    with pytest.warns(InputWarning, match=f"'{name.upper()}' and '{name}'.* different groups"):
        assert mixture().fit(dd.from_pandas(table, 3)).n_groups_ == 121
    # A sample of the names still holds both spellings, though their rows are far apart.
    monkeypatch.setattr("daskem.passes.group_names._MAX_NAMES", 4)
    table = pd.concat([TABLE, TABLE.assign(patient=TABLE.patient.str.upper())], ignore_index=True)
    with pytest.warns(InputWarning, match="different groups"):
        mixture().fit(dd.from_pandas(table, 2))


def test_categorical_warns_of_levels_that_differ_only_in_case():
    towns = pd.DataFrame({"town": ["North", "north", "south"] * 5})
    with pytest.warns(InputWarning, match="'town' holds both 'North' and 'north'"):
        assert Mixture(f.Categorical()).fit(towns).family_.levels == [["North", "north", "south"]]


def test_groups_of_one_row_are_rows():
    table = TABLE.assign(patient=2**60 + TABLE.index)  # which floats could not tell apart
    alone = mixture(groups=None).fit(table)
    assert mixture().fit(table).log_likelihood_ == pytest.approx(alone.log_likelihood_, abs=1e-3)


def test_spaces_around_a_name_make_no_other_group(model):
    padded = TABLE.assign(patient=TABLE.patient.mask(TABLE.week > 2, " " + TABLE.patient))
    assert model.score(padded) == model.score(TABLE)


def test_the_weight_of_a_group_repeats_it():
    is_double = TABLE.patient.str.endswith("1")
    copies = TABLE[is_double].assign(patient=TABLE.patient + " again")
    repeated = mixture().fit(pd.concat([TABLE, copies]))
    weighted = mixture().fit(TABLE, sample_weight=1 + is_double)
    assert weighted.log_likelihood_ == pytest.approx(repeated.log_likelihood_, abs=1e-3)
    assert weighted.effective_size_ == repeated.effective_size_


def test_one_labelled_row_labels_its_group():
    first_only = np.where(TABLE.patient.duplicated(), -1, LABELS)
    model = mixture().fit(TABLE, labels=first_only)
    assert model.weights_[1] == pytest.approx(LABELS[first_only >= 0].mean())
    np.testing.assert_array_equal(mixture().fit_predict(TABLE, labels=first_only), LABELS)


@pytest.mark.parametrize(
    "family",
    [f.Gaussian(), f.Product({"score": f.StudentT(), "mood": f.Categorical()})],
    ids=["Gaussian", "Product"],
)
def test_any_family_takes_groups_with_missing_values(family, tmp_path):
    table = TABLE[["patient"]].assign(score=(TABLE.score + 3 * LABELS).mask(TABLE.index % 7 == 0))
    if isinstance(family, f.Product):
        table["mood"] = np.where(TABLE.week + LABELS > 2.5, "good", "bad")
    model = mixture(family, search=True).fit(table)
    labels = model.predict(table)
    assert max((labels == LABELS).mean(), (labels == 1 - LABELS).mean()) > 0.8
    assert model.n_missing_[0] == table.score.isna().sum()
    model.save(tmp_path / "model.npz")
    np.testing.assert_array_equal(daskem.load(tmp_path / "model.npz").predict(table), labels)
    assert model.sample(3)[0].shape == (3, table.shape[1] - 1)


def test_an_invalid_row_is_left_out_of_its_group():
    spoiled = TABLE.assign(week=TABLE.week.mask(TABLE.index == 3, np.inf))
    with pytest.raises(DataError, match="column 'week' holds inf at row 3"):
        mixture().fit(spoiled)
    with pytest.warns(InvalidValuesWarning, match="1 in column 'week'"):
        model = mixture(invalid="omit").fit(spoiled)
    assert model.log_likelihood_ == pytest.approx(mixture().fit(TABLE.drop(3)).log_likelihood_)
    with pytest.warns(InvalidValuesWarning):
        probabilities = model.predict_proba(spoiled)
    others = TABLE.drop(3)
    of_group = model.predict_proba(others)[others.patient == TABLE.patient[3]]
    np.testing.assert_allclose(probabilities[3], of_group[0])
    assert model.count_invalid(spoiled)["week"] == 1


@pytest.mark.parametrize("criterion", ["bic", "heldout"])
@pytest.mark.filterwarnings("ignore::daskem.errors.GridEdgeWarning")
def test_a_search_compares_whole_groups(criterion, model):
    search = MixtureSearch(mixture(), {"n_components": [1, 2]}, criterion=criterion).fit(TABLE)
    assert search.best_index_ == 1
    if criterion == "bic":
        assert search.best_score_ == pytest.approx(model.bic(TABLE), abs=1e-3)
    else:  # the score of a group of about 3.5 rows
        assert search.best_score_ == pytest.approx(model.score(TABLE), rel=0.25)


def test_a_checkpoint_resumes_to_the_same_bits(model, tmp_path, monkeypatch):
    maximize, calls = Grouped.maximize, []

    def interrupt_later(*arguments):
        calls.append((tmp_path / "fit").exists())
        if sum(calls) > 2:
            raise KeyboardInterrupt
        return maximize(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(Grouped, "maximize", interrupt_later)
        mixture(checkpoint=tmp_path / "fit").fit(TABLE)
    with pytest.raises(CheckpointError, match="other data"):
        mixture(checkpoint=tmp_path / "fit").fit(TABLE.assign(patient=TABLE.patient[::-1].array))
    resumed = mixture(checkpoint=tmp_path / "fit").fit(TABLE)
    np.testing.assert_array_equal(resumed.history_, model.history_)


def test_it_starts_warm_aligns_and_predicts_a_response(model):
    warm = mixture(warm_start=True).fit(TABLE).fit(TABLE)
    assert warm.history_[0] == pytest.approx(model.history_[-1])
    start = {name: values[::-1] for name, values in vars(model.params_).items()}
    assert mixture(params_init=start).fit(TABLE).align_to(model).order.tolist() == [1, 0]
    at_start = model.predict_response(pd.DataFrame({"week": [0.0]}))
    assert at_start == pytest.approx(model.weights_ @ model.params_.intercepts)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda _: mixture(covariates=["week"]).fit(TABLE),
            "covariate 'week' varies within a group",
        ),
        (lambda _: mixture().fit(TABLE, sample_weight=1 + TABLE.week), "sample_weight varies"),
        (lambda _: mixture().fit(TABLE, labels=TABLE.index % 2), r"row \d+ and row \d+ differ"),
        (lambda _: mixture().fit(TABLE.assign(patient=TABLE.patient[1:])), "'patient' holds NaN"),
        (lambda _: mixture(groups="score").fit(TABLE), "names the column 'score' twice"),
        (lambda _: mixture(groups=TABLE.patient).fit(TABLE), "groups takes the name"),
        (lambda _: mixture(k=3).fit(TABLE.assign(patient=TABLE.index % 2)), "fewer"),
        (lambda model: model.drift(TABLE), "not available for a model with groups"),
        (lambda model: model.predict(TABLE[["week", "score"]]), "lacks or repeats 'patient'"),
    ],
)
def test_what_does_not_suit_groups_is_refused(call, message, model):
    with pytest.raises((ArgumentError, DataError), match=message):
        call(model)


@pytest.mark.filterwarnings("ignore:.*converge")
def test_workers_neither_cache_shuffled_groups_again_nor_wait_for_many_chunks(client, monkeypatch):
    monkeypatch.setattr("daskem.workflows.groups.table._CHUNK_CELLS", 200)
    monkeypatch.setattr("daskem.engine.reduction.plans._MAX_WAITING_CELLS", 200)
    plans = []
    plan = TaskPlanner.plan

    def record(planner):
        plans.append((planner.table, plan(planner)))
        return plans[-1][1]

    monkeypatch.setattr(TaskPlanner, "plan", record)
    monkeypatch.setattr(Device, "leaf_rows", lambda *_: 8)
    with client.as_current():
        mixture(max_iter=1, tol=0).fit(dd.from_pandas(TABLE, npartitions=2))
    (of_groups,) = [plan for table, plan in plans if isinstance(table, GroupTable)]
    assert of_groups.is_streamed
    assert len(of_groups.subtrees) >= len(TABLE) * 4 // 200


@pytest.mark.filterwarnings("ignore::daskem.errors.InvalidValuesWarning")
@pytest.mark.parametrize(
    "route", ["in memory", pytest.param("shuffled", marks=pytest.mark.slow)], indirect=True
)
@pytest.mark.parametrize(
    ("column", "value", "settings"),
    [
        ("score", np.nan, {}),
        ("week", np.nan, {"missing": "omit"}),
        ("score", np.inf, {"invalid": "omit"}),
        ("score", np.inf, {"invalid": "omit", "family": f.Gaussian(), "preprocess": Standardize()}),
    ],
)
def test_a_row_that_does_not_count_gets_its_groups_result(route, column, value, settings):
    is_spoiled = (TABLE.index % 9 == 0) | (TABLE.patient == "p7").to_numpy()
    table = TABLE.assign(**{column: TABLE[column].mask(is_spoiled, value)})
    model = mixture(**settings)
    fit_labels = model.fit_predict(table)
    whole = TABLE[~is_spoiled]
    by_patient = model.assign(whole, probabilities=True).groupby(whole.patient).first()
    expected = by_patient.reindex(TABLE.patient).fillna({"label": -1})
    assert (expected.label[is_spoiled] >= 0).any()
    assert (expected.label["p7"] == -1).all()

    np.testing.assert_array_equal(fit_labels, expected.label)
    np.testing.assert_allclose(model.predict_proba(table), expected.iloc[:, 2:])
    np.testing.assert_allclose(model.assign(table, probabilities=True), expected)
    lazy = model.assign(dd.from_pandas(table, 2), probabilities=True)
    np.testing.assert_allclose(lazy.compute(), expected)
