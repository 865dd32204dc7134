"""Weights that follow a multinomial logit of some columns."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax, logsumexp, softmax
from scipy.stats import poisson
from sklearn.linear_model import LogisticRegression

import daskem
from daskem import Mixture, MixtureSearch, plots
from daskem import families as f
from daskem.errors import ArgumentError, CheckpointError, DataError, DegenerateFitWarning
from daskem.model.logit import Logit

pytestmark = pytest.mark.filterwarnings("error::daskem.errors.DegenerateFitWarning")
COUNTS, COVARIATES = ["a", "b"], ["age", "town"]


def simulated(n=600, seed=0):
    rng = np.random.default_rng(seed)
    age, town = rng.normal(40, 10, n), rng.choice(["Bath", "Hull", "York"], n)
    logits = np.column_stack([0 * age, 0.1 * (age - 40), (town == "York") - 0.5])
    labels = (logits + rng.gumbel(size=(n, 3))).argmax(axis=1)
    a, b = rng.poisson(np.array([[2, 2], [9, 3], [3, 10]])[labels]).T
    return pd.DataFrame({"a": a, "age": age, "b": b, "town": town}), labels


TABLE, LABELS = simulated()
TERMS = pd.get_dummies(TABLE[COVARIATES], drop_first=True, dtype=float).to_numpy()


def mixture(family=None, k=3, **settings):
    settings = {"covariates": COVARIATES, "random_state": 0, "search": False, **settings}
    return Mixture(family or f.Poisson(), k, **settings)


def joint(rates, intercepts, slopes):
    logs = poisson.logpmf(TABLE[COUNTS].to_numpy()[:, None], rates).sum(axis=2)
    return logs + log_softmax(intercepts + TERMS @ slopes.T, axis=1)


@pytest.fixture(scope="module")
def model():
    return mixture().fit(TABLE)


def test_the_fit_is_the_maximum_of_the_likelihood(model):
    assert model.covariates_.terms == ["age", "town[Hull]", "town[York]"]
    theta = np.column_stack([model.weight_intercepts_, model.weight_coefficients_])
    assert not theta[0].any()

    def loss(x):
        theta = np.vstack([np.zeros(4), x[6:].reshape(2, 4)])
        return -logsumexp(joint(np.exp(x[:6]).reshape(3, 2), theta[:, 0], theta[:, 1:]), 1).sum()

    start = np.append(np.log(model.params_.rates), theta[1:])
    assert model.log_likelihood_ == pytest.approx(-loss(start))
    assert -minimize(loss, start).fun < model.log_likelihood_ + 1e-3
    assert model.aic(TABLE) == pytest.approx(2 * len(start) + 2 * loss(start))
    priors = softmax(theta[:, 0] + TERMS @ theta[:, 1:].T, axis=1)
    np.testing.assert_allclose(model.weights_, priors.mean(axis=0), atol=1e-4)


def test_every_result_for_a_row_uses_its_covariates(model):
    expected = joint(model.params_.rates, model.weight_intercepts_, model.weight_coefficients_)
    for X in (TABLE, dd.from_pandas(TABLE[TABLE.columns[::-1]], npartitions=2)):
        np.testing.assert_allclose(model.predict_proba(X), softmax(expected, axis=1))
        np.testing.assert_allclose(model.score_samples(X), logsumexp(expected, axis=1))
        np.testing.assert_array_equal(model.predict(X), expected.argmax(axis=1))
    results = model.assign(TABLE, top=2, percentile=True)
    np.testing.assert_allclose(results["log_density"], logsumexp(expected, axis=1))


def test_with_known_labels_it_is_a_multinomial_logistic_regression():
    weights = 1 + np.arange(len(TABLE)) % 3
    model = mixture().fit(TABLE, sample_weight=weights, labels=LABELS)
    peer = LogisticRegression(C=1e12, solver="newton-cg", tol=1e-12).fit(TERMS, LABELS, weights)
    np.testing.assert_allclose(model.weight_coefficients_, peer.coef_ - peer.coef_[0], atol=1e-5)


@pytest.mark.parametrize(
    "family",
    [
        f.Gaussian(),
        f.NegativeBinomial(),
        f.Product({"b": f.Categorical(), "a": f.Poisson()}),
        f.Regression("a", ["age"], "poisson"),
    ],
    ids=lambda family: type(family).__name__,
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_any_family_gains_by_covariates_and_can_be_saved(family, tmp_path):
    table = TABLE.assign(b=TABLE.b.clip(0, 8)) if isinstance(family, f.Product) else TABLE
    without = mixture(family, 2, covariates=None)
    without.fit(table if family.row_roles else table[COUNTS])
    model = mixture(family, 2, max_iter=60).fit(table)
    assert model.log_likelihood_ > without.log_likelihood_ + 3
    assert np.diff(model.history_).min() > -1e-9
    model.save(tmp_path / "model.npz")
    assert daskem.load(tmp_path / "model.npz").score(table) == model.score(table)


@pytest.mark.filterwarnings("ignore:Leaving out 'id'")
@pytest.mark.parametrize("kind", ["dask", "csv", "array", "other units", "identifier"])
def test_every_kind_of_input_gives_the_same_fit(kind, model, tmp_path):
    TABLE.to_csv(tmp_path / "rows.csv", index=False)
    by_position = f.Product({3: f.Poisson(), 4: f.Poisson()})
    estimator, X = {
        "dask": (mixture(), dd.from_pandas(TABLE, npartitions=3)),
        "csv": (mixture(), tmp_path / "rows.csv"),
        "array": (mixture(by_position, covariates=[0, 1, 2]), np.hstack([TERMS, TABLE[COUNTS]])),
        "other units": (mixture(), TABLE.assign(age=1e9 + 1e2 * TABLE.age)),
        "identifier": (mixture(), TABLE.assign(id=TABLE.index)),
    }[kind]
    assert estimator.fit(X).score(X) == pytest.approx(model.score(TABLE), abs=1e-6)


def test_positions_keep_their_columns_where_the_labels_are_other_integers():
    table = TABLE[["a", "age", "b"]]
    family = f.Regression(0, [], "poisson")
    by_position = mixture(family, 2, covariates=[2]).fit(table.to_numpy()[:, [0, 2, 1]])
    labelled = table.set_axis([5, 2, 1], axis=1)  # 2 is a label, and 0 can only be a position
    model = mixture(family, 2, covariates=[2]).fit(labelled)
    assert model.score(labelled) == pytest.approx(by_position.log_likelihood_ / len(table))


def test_workers_give_the_same_bits(client):
    X = dd.from_pandas(TABLE, npartitions=3)
    on_threads = mixture().fit(X)
    with client.as_current():
        np.testing.assert_array_equal(mixture().fit(X).history_, on_threads.history_)


def test_missing_values_of_the_family_are_marginalized_but_not_those_of_covariates():
    holed = TABLE.assign(a=TABLE.a.mask(TABLE.index % 5 == 0))
    model = mixture().fit(holed)
    assert model.n_missing_.tolist() == [120, 0]
    assert model.assign(holed, percentile=True).percentile.notna().all()
    holed.loc[1, "town"] = None
    with pytest.raises(
        DataError, match=r"missing covariates, but column 'town' holds NaN at row 1"
    ):
        mixture().fit(holed)


def test_an_imputed_value_depends_on_the_covariates():
    model = mixture(f.Gaussian("diag"), 2).fit(TABLE.assign(a=TABLE.a + 10 * (LABELS == 1)))
    holed = TABLE.assign(a=np.nan)[TABLE.columns[::-1]]
    expected = np.column_stack([TABLE.b, model.predict_proba(holed) @ model.params_.means[:, 0]])
    np.testing.assert_allclose(model.impute(holed)[["b", "a"]], expected)


def test_renumbering_keeps_the_model_and_its_statistics(model):
    other = mixture(params_init={"rates": model.params_.rates[[2, 0, 1]]}).fit(TABLE)
    assert other.align_to(model).order.tolist() == [1, 2, 0]
    np.testing.assert_allclose(other.weight_coefficients_, model.weight_coefficients_, atol=5e-3)
    other.partial_fit(TABLE)
    np.testing.assert_allclose(other.weight_coefficients_, model.weight_coefficients_, atol=5e-3)


def test_a_warm_start_goes_on_but_cannot_change_the_covariates(model):
    warm = mixture(warm_start=True).fit(TABLE).fit(TABLE)
    assert warm.history_[0] == pytest.approx(model.history_[-1])
    with pytest.raises(ArgumentError, match="must keep the same columns"):
        warm.set_params(covariates=["age"]).fit(TABLE)


def test_a_checkpoint_resumes_to_the_same_bits(model, tmp_path, monkeypatch):
    m_step, calls = Logit.m_step, []

    def interrupt_later(*arguments):
        calls.append((tmp_path / "fit").exists())
        if sum(calls) > 5:
            raise KeyboardInterrupt
        return m_step(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(Logit, "m_step", interrupt_later)
        mixture(checkpoint=tmp_path / "fit").fit(TABLE)
    assert daskem.load(tmp_path / "fit").weight_coefficients_.shape == (3, 3)
    with pytest.raises(CheckpointError, match="other data"):
        mixture(checkpoint=tmp_path / "fit").fit(TABLE.assign(age=TABLE.age + 1))
    resumed = mixture(checkpoint=tmp_path / "fit").fit(TABLE)
    np.testing.assert_array_equal(resumed.history_, model.history_)


@pytest.mark.filterwarnings("ignore::daskem.errors.DegenerateFitWarning")
def test_a_search_counts_the_coefficients():
    search = MixtureSearch(mixture(search=True), {"n_components": [1, 3, 4]}).fit(TABLE)
    assert search.results_.n_parameters.tolist() == [2, 14, 20]
    assert search.best_params_ == {"n_components": 3}


def test_reports_and_samples_have_the_modelled_columns(model, tmp_path):
    assert list(model.original_means().columns) == COUNTS
    assert model.sample(5)[0].shape == (5, 2)
    plots.report(model, tmp_path / "report.html", TABLE)
    assert "town[York]" in (tmp_path / "report.html").read_text()
    new, _ = simulated(seed=1)
    assert not model.drift(new).drifted
    assert "age" in model.drift(new.assign(age=new.age + 15)).drifted_columns


def test_a_covariate_that_separates_the_components_is_reported():
    table = TABLE.assign(a=TABLE.a + 50 * (TABLE.town == "York"))
    with pytest.warns(DegenerateFitWarning, match="separation by the covariates 'town'"):
        mixture(k=2).fit(table)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"covariates": ["age", "town", "months"]}, "covariates 'age', 'months' are collinear"),
        ({"covariates": ["age", "age"]}, "names the column 'age' twice"),
        ({"covariates": ["height"]}, "no column 'height'"),
        ({"covariates": ["a", "b", "months", *COVARIATES]}, "Every column of X is used for"),
        ({"covariates": TABLE[["age"]]}, "covariates takes the name or the position"),
        ({"weight_concentration_prior": 2}, "cannot also be fixed, have a prior"),
    ],
)
def test_bad_covariates_are_refused(settings, message):
    with pytest.raises((ArgumentError, DataError), match=message):
        mixture(**settings).fit(TABLE.assign(months=12 * TABLE.age))
