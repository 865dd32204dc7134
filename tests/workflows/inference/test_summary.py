"""Intervals, tidy tables and the summary."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import daskem
from daskem import GaussianMixture, Mixture, families
from daskem.errors import ArgumentError
from tests.cli.running import report_of, run
from tests.families.catalogue import CASES
from tests.helpers import REFERENCE, blobs
from tests.workflows.inference.numerical import fit

RNG = np.random.default_rng(0)
IS_BIG = RNG.random(300) < 0.4
TABLE = pd.DataFrame(
    {
        "age": RNG.normal(np.where(IS_BIG, 60, 30), 5),
        "spent": RNG.exponential(1 + 4 * IS_BIG) * (RNG.random(300) < 0.7),
        "plan": RNG.choice(["<free>", "gold", "team"], 300),
    }
)
MIXED = families.Product(
    {
        "plan": families.Categorical(),
        "age": families.Gaussian(),
        "spent": families.Hurdle(families.Exponential()),
    }
)


@pytest.fixture(scope="module")
def mixed():
    model = fit(Mixture(MIXED, 2), TABLE)
    return model, model.standard_errors(TABLE)


def test_the_errors_mirror_the_parameters(mixed):
    model, errors = mixed
    errors = pickle.loads(pickle.dumps(errors))
    assert errors.parts[2].positive.rates is errors["2.positive.rates"]
    sizes, (probs,) = 300 * model.weights_[:, None], model.params_.parts[0].probs
    np.testing.assert_allclose(errors.parts[0].probs, [np.sqrt(probs * (1 - probs) / sizes)], 0.01)
    np.testing.assert_array_equal(errors.estimates.parts[1].means, model.params_.parts[1].means)
    with pytest.raises(
        AttributeError, match=r"no parameter 'means'\. The parameters are .*'1\.means'"
    ):
        _ = errors.means


def test_intervals_are_normal_on_the_scale_of_each_link(mixed):
    model, errors = mixed
    for z, end in zip([-1.644854, 1.644854], errors.intervals(0.9), strict=True):
        normal, p = model.params_.parts[1], model.weights_
        np.testing.assert_allclose(end["1.means"], normal.means + z * errors["1.means"], 1e-6)
        expected = normal.covariances * np.exp(z * errors["1.covariances"] / normal.covariances)
        np.testing.assert_allclose(end["1.covariances"], expected, 1e-6)
        expected = expit(logit(p) + z * errors.weights / (p * (1 - p)))
        np.testing.assert_allclose(end.weights, expected, 1e-6)


def test_the_summary_names_each_estimate_and_prints_its_error(mixed):
    model, errors = mixed
    summary = model.summary()
    pd.testing.assert_frame_equal(summary.to_frame(), errors.to_frame())
    line = (
        summary.to_frame().set_index(["component", "field", "term"]).loc[1, "0.probs", "plan[gold]"]
    )
    assert line.estimate == model.params_.parts[0].probs[0][1, 1]
    assert line.std_error == errors["0.probs"][0][1, 1]
    assert f"Component 1: {300 * model.weights_[1]:.1f} rows" in str(summary)
    assert f"{line.estimate:.4f} {line.std_error:.4f}" in " ".join(str(summary).split())
    assert "plan[&lt;free&gt;]" in summary._repr_html_()


def test_a_summary_never_shows_stale_errors(tmp_path):
    X = blobs(200, d=2, k=2)[0]
    reference = fit(GaussianMixture(2, means_init=[[8, 8], [0, 0]]), X)

    def edit(model):
        model.means_[0, 0] += 1

    for change in (
        lambda model: model.fit(X),
        lambda model: model.partial_fit(X[:50]),
        lambda model: model.align_to(reference),
        edit,
    ):
        model = fit(GaussianMixture(2, means_init=[[0, 0], [8, 8]]), X)
        errors = model.standard_errors(X)
        assert "std_error" in model.summary().to_frame()
        change(model)
        assert "std_error" not in model.summary().to_frame()
    with pytest.raises(ArgumentError, match="other estimates"):
        model.summary(errors)
    errors = reference.standard_errors(X)
    reference.save(tmp_path / "model.npz")
    loaded = daskem.load(tmp_path / "model.npz")
    assert str(loaded.summary(errors)) == str(reference.summary())
    np.testing.assert_array_equal(loaded.standard_errors(X).covariances, errors.covariances)


@pytest.mark.parametrize("name", CASES)
def test_every_family_has_a_summary_of_its_fields(name):
    case = CASES[name]
    model = fit(Mixture(case.family, 2, params_init=case.truth, max_iter=0), case.seed_rows())
    frame = model.summary().to_frame()
    assert not frame.duplicated(["component", "field", "term"]).any()
    for field, truth in case.truth.items():
        truth = np.hstack(truth) if name == "categorical" else np.array(truth)
        truth = truth.diagonal(0, 1, 2) if "covariances" in field and truth.ndim == 3 else truth
        np.testing.assert_allclose(frame.estimate[frame.field == field], truth.ravel())


def test_the_command_prints_the_summary_of_groups_with_covariates(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pd.read_csv(REFERENCE / "npreg.csv").assign(arm=lambda t: np.where(t.id2 % 2, "a", "b"))
    table.to_csv("rows.csv", index=False)
    family = families.Regression("yn", ["x", "x2"])
    model = fit(Mixture(family, 2, groups="id2", covariates=["arm"]), table)
    model.save("model.npz")
    assert run("summary model.npz").stdout == f"{model.summary()}\n"
    assert "25.0 groups" in str(model.summary())
    report = report_of("summary model.npz rows.csv --errors bootstrap --replicates 5 --seed 3")
    expected = model.standard_errors(table, "bootstrap", n_replicates=5, random_state=3).to_frame()
    pd.testing.assert_frame_equal(pd.DataFrame(report["estimates"]), expected, check_dtype=False)
    assert expected.term[expected.field == "weight_coefficients"].tolist() == ["arm[b]"] * 2
    assert "DATA" in run("summary model.npz --errors hessian", 2).stderr
    daskem.SoftKMeans(2).fit(table[["x"]]).save("kmeans.npz")
    assert "daskem info" in run("summary kmeans.npz", 2).stderr
