"""Known labels as numbers and as text, in the results and in the criteria."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from scipy import stats
from scipy.special import logsumexp

import daskem
from daskem import BayesianGaussianMixture, GaussianMixture, MixtureSearch, SoftKMeans
from daskem.errors import DataError
from daskem.preprocessing import Standardize
from tests.cli.running import report_of
from tests.helpers import blobs

X, GROUPS, _ = blobs(180, d=2, gap=1.5)
KNOWN = np.where(np.arange(180) % 2, GROUPS, -1)
NAMES = ["ash", "beech", "oak"]
TEXT = np.array([*NAMES, None])[KNOWN]
TABLE = pd.DataFrame(X, columns=["x", "y"]).assign(tree=TEXT, number=KNOWN)
LAZY = dd.from_pandas(TABLE, npartitions=3)


def mixture(k=3, **settings):
    return GaussianMixture(k, random_state=0, search=False, tol=1e-9, **settings)


def in_a_file(folder, suffix):
    getattr(TABLE[["x", "y", "tree"]], f"to_{suffix}")(folder / f"x.{suffix}", index=False)
    return folder / f"x.{suffix}", "tree"


FORMS = {
    "numbers": lambda _: (X, KNOWN),
    "numerals": lambda _: (X, KNOWN.astype(str)),
    "objects": lambda _: (X, TEXT),
    "list": lambda _: (X, [name or -1 for name in TEXT]),
    "blanks": lambda _: (X, np.array([name or "" for name in TEXT])),
    "series": lambda _: (TABLE[["x", "y"]], TABLE.tree),
    "categories": lambda _: (X, pd.Categorical(TEXT)),
    "polars": lambda _: (pl.from_pandas(TABLE[["x", "y"]]), pl.from_pandas(TABLE.tree)),
    "dask arrays": lambda _: (da.from_array(X, 70), da.from_array(TEXT, 50)),
    "dask frame": lambda _: (LAZY[["x", "y"]], LAZY.tree),
    "dask frame and array": lambda _: (LAZY[["x", "y"]], KNOWN),
    "array and dask series": lambda _: (X, LAZY.tree),
    "dataset": lambda _: (xr.Dataset.from_dataframe(TABLE[["x", "y", "tree"]]), "tree"),
    "csv": lambda folder: in_a_file(folder, "csv"),
    "parquet": lambda folder: in_a_file(folder, "parquet"),
}


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_labels_in_any_form_give_the_same_fit_and_are_returned(form, tmp_path):
    rows, labels = FORMS[form](tmp_path)
    expected, model = mixture().fit(X, labels=KNOWN), mixture()
    found = np.asarray(model.fit_predict(rows, labels=labels))
    np.testing.assert_allclose(model.means_, expected.means_, atol=1e-3)
    assert (expected.predict(X) != KNOWN)[KNOWN >= 0].any()
    np.testing.assert_array_equal(found, np.where(KNOWN >= 0, KNOWN, expected.predict(X)))


@pytest.mark.parametrize(
    "model",
    [
        SoftKMeans(3, preprocess=Standardize()),
        BayesianGaussianMixture(3),
        MixtureSearch(mixture(), {"n_components": [2, 3]}),
    ],
)
@pytest.mark.filterwarnings("ignore::daskem.errors.GridEdgeWarning")
def test_every_estimator_returns_known_labels(model):
    found = model.fit_predict(X, labels=TEXT)
    np.testing.assert_array_equal(found[KNOWN >= 0], KNOWN[KNOWN >= 0])
    assert model.component_names_ == NAMES


def test_the_names_are_saved_and_follow_their_components(tmp_path):
    reference = mixture().fit(X, labels=np.where(KNOWN < 0, -1, 2 - KNOWN))
    (model := mixture().fit(X, labels=TEXT)).align_to(reference)
    model.save(tmp_path / "m.npz")
    model = daskem.load(tmp_path / "m.npz").set_params(warm_start=True)
    oaks = TEXT == "oak"
    model.partial_fit(X[oaks], labels=TEXT[oaks]).fit(X).fit(X, labels=TEXT)
    assert model.component_names_ == NAMES[::-1]
    np.testing.assert_allclose(model.means_, reference.means_, atol=1e-3)
    assert not hasattr(model.set_params(warm_start=False).fit(X), "component_names_")


def test_a_new_name_goes_to_the_component_of_its_rows():
    rows, groups, _ = blobs(180)
    model = mixture().fit(rows)
    model.partial_fit(rows, labels=np.array([None, "beech", "ash"])[groups])
    named = np.array(model.component_names_)[model.predict(rows)]
    np.testing.assert_array_equal(named, np.array([None, "beech", "ash"])[groups])
    with pytest.raises(DataError, match=r"4 different values, .* has 3 components"):
        model.partial_fit(rows, labels=np.array(["elm", "fir", "ash"])[groups])


def test_names_that_are_numerals_match_numbers():
    model = mixture().fit(X, labels=np.array(["1", "2", "3+", None])[KNOWN])
    some = KNOWN < 2
    numbers = np.where(KNOWN < 0, np.nan, KNOWN + 1)[some]
    text = np.array(["1", "2", "3+", None])[KNOWN][some]
    assert model.bic(X[some], labels=numbers) == model.bic(X[some], labels=text)


def test_more_names_than_components_are_refused():
    with pytest.raises(DataError, match="'ash', 'beech', 'oak', but the model has 2 components"):
        mixture(2).fit(X, labels=TEXT)


def test_the_criteria_of_the_training_rows_include_their_labels(tmp_path):
    mixture().fit(X, labels=TEXT).save(tmp_path / "m.npz")
    model = daskem.load(tmp_path / "m.npz")
    parts = zip(model.weights_, model.means_, model.covariances_, strict=True)
    free = np.transpose(
        [np.log(w) + stats.multivariate_normal(m, c).logpdf(X) for w, m, c in parts]
    )
    joint = np.where((KNOWN[:, None] < 0) | (KNOWN[:, None] == np.arange(3)), free, -np.inf)
    deviance, penalty = -2 * logsumexp(joint, axis=1).sum(), 17 * np.log(180)
    for rows, labels in ((X, None), (X[::-1], None), (X, TEXT), (X, KNOWN)):
        assert model.bic(rows, labels=labels) == pytest.approx(deviance + penalty)
        assert model.aic(rows, labels=labels) == pytest.approx(deviance + 34)
        assert model.icl(rows, labels=labels) == pytest.approx(-2 * joint.max(1).sum() + penalty)
    assert model.aic(X, labels=np.full(180, -1)) == pytest.approx(34 - 2 * logsumexp(free, 1).sum())
    assert model.aic(X[1:]) == pytest.approx(34 - 2 * logsumexp(free[1:], 1).sum())


def test_the_commands_take_text_labels(tmp_path):
    data, model = in_a_file(tmp_path, "csv")[0], tmp_path / "m.npz"
    report = report_of(f"fit {data} -k 3 --labels tree --out {model}")
    assert report["component_names"] == NAMES
    assert report_of(f"score {model} {data}")["aic"] == pytest.approx(
        34 - 2 * report["log_likelihood"]
    )
    assert report_of(f"update {model} {data} --labels tree")["component_names"] == NAMES
