"""Small fits and predictions, which run in NumPy and keep their model between calls."""

import gc
import pickle
import subprocess
import sys
import warnings
import weakref
from copy import deepcopy

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.callbacks import Callback

from daskem import (
    BayesianGaussianMixture,
    GaussianMixture,
    Mixture,
    MixtureSearch,
    SoftKMeans,
    families,
    kernels,
    plots,
    preprocessing,
)
from daskem.errors import DataError, InvalidValuesWarning
from daskem.estimators import base
from daskem.testing import check_family
from tests.families.catalogue import CASES
from tests.helpers import REFERENCE, blobs, force_backend

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
X = blobs(150, gap=3)[0]
METHODS = "predict", "predict_proba", "score_samples"
ESTIMATORS = {
    "gaussian": GaussianMixture(3, noise=True),
    "tied": GaussianMixture(3, covariance_type="tied"),
    "bayesian": BayesianGaussianMixture(3, covariance_type="diag"),
    "soft": SoftKMeans(3),
    "hard": SoftKMeans(3, beta=0),
    "student": Mixture(families.StudentT(), 3),
}


def fitted(name):
    return deepcopy(ESTIMATORS[name]).set_params(random_state=0, max_iter=2).fit(X)


def with_gaps(rows):
    return np.where(np.random.default_rng(0).random(rows.shape) < 0.1, np.nan, rows)


@pytest.fixture
def backends(monkeypatch):
    """The names of the backends that have been asked for."""
    names, real = set(), kernels._import_kernels
    monkeypatch.setattr(
        kernels, "_import_kernels", lambda name: names.add(name.split(".")[0]) or real(name)
    )
    return names


@pytest.mark.filterwarnings("ignore::daskem.errors.DegenerateFitWarning")
@pytest.mark.parametrize("name", CASES)
def test_both_backends_fit_each_family_alike(name, backends, monkeypatch):
    case = CASES[name]
    rows = case.rows(100)
    if case.family.marginalizes and rows.dtype.kind == "f":
        rows = with_gaps(rows)

    def results():
        model = Mixture(case.family, 2, max_iter=2, random_state=0).fit(rows)
        return model.history_, model.predict_proba(rows), model.score_samples(rows)

    plain = results()
    assert backends == {"plain"}
    force_backend(monkeypatch, "compiled")
    for found, compiled in zip(plain, results(), strict=True):
        np.testing.assert_allclose(found, compiled, rtol=1e-8, atol=1e-10)
    assert "cpu" in backends


def test_the_methods_of_a_small_model_need_no_compiled_kernels(backends, tmp_path):
    rows = pd.DataFrame(with_gaps(X), columns=list("abc"))
    model = GaussianMixture(3, random_state=0, checkpoint=tmp_path / "fit.ckpt").fit(rows)
    for method in *METHODS, "score", "bic", "icl", "impute", "drift", "calibrate", "partial_fit":
        getattr(model, method)(rows)
    model.assign(rows, top=2, percentile=True)
    model.describe(rows, "a")
    model.marginal(["a", "b"]).predict(rows)
    model.sample(5)
    model._repr_html_()
    model.align_to(fitted("student"))
    model.assign(dd.from_pandas(rows, 2)).compute()
    check_family(families.Gaussian(), X)
    reduced = GaussianMixture(2, preprocess=preprocessing.PCA(2), max_iter=2).fit(X)
    reduced.assign(X, percentile=True)
    search = MixtureSearch(GaussianMixture(max_iter=2), {"n_components": [1, 2, 3, 4]})
    with warnings.catch_warnings(action="ignore"):
        search.fit(rows)
    fitted("hard").drift(X)
    assert backends == {"plain"}


@pytest.mark.slow
def test_the_plots_of_a_small_model_need_no_compiled_kernels(backends, tmp_path):
    plots.report(fitted("tied"), tmp_path / "report.html", X)
    assert backends == {"plain"}


def test_rows_of_one_leaf_need_neither_a_graph_for_each_pass_nor_a_scheduler(monkeypatch):
    monkeypatch.delattr("daskem.engine.reduction.runner._pass_graph")
    started = []
    with Callback(start=started.append):
        model = GaussianMixture(3, max_iter=2).fit(X)
        assert model.score(X) == pytest.approx(model.score_samples(X).mean())
        assert not started
        da.ones(3).compute()
    assert len(started) == 1


def test_the_whole_job_chooses_the_backend_and_not_a_chunk(backends):
    rows = blobs(6000)[0]
    lazy = da.from_array(rows, (500, 3))
    model = GaussianMixture(3, max_iter=1).fit(lazy)
    model.predict(lazy).compute()
    assert backends == {"cpu"}


@pytest.mark.parametrize(("n_rows", "expected"), [(150, "plain"), (8000, "cpu")])
def test_a_chunk_chooses_the_backend_if_the_jobs_size_is_unknown(n_rows, expected, backends):
    model, rows = fitted("tied"), blobs(n_rows)[0]
    lazy = da.from_array(rows, (n_rows // 2, 3))
    backends.clear()
    scores = model.score_samples(lazy[lazy[:, 0] < np.inf]).compute()
    assert backends == {expected}
    np.testing.assert_allclose(scores, model.score_samples(rows), rtol=1e-12)


def test_workers_take_the_backend_of_the_job(client):
    lazy = da.from_array(with_gaps(X), (40, 3))
    on_threads = GaussianMixture(3, random_state=0, max_iter=2).fit(lazy)
    scores = on_threads.score_samples(lazy).compute()
    with client.as_current():
        on_workers = GaussianMixture(3, random_state=0, max_iter=2).fit(lazy)
        np.testing.assert_array_equal(on_workers.score_samples(lazy).compute(), scores)
    np.testing.assert_array_equal(on_workers.covariances_, on_threads.covariances_)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_row_alone_gets_what_it_gets_in_a_large_batch(name, backends):
    model = fitted(name)
    rows = with_gaps(blobs(4000, gap=3, seed=1)[0])
    for method in METHODS:
        predict = getattr(model, method)
        alone = np.concatenate([predict(row[None]) for row in rows[:12]])
        np.testing.assert_allclose(alone, predict(rows)[:12], rtol=1e-11, atol=1e-14)
    assert backends == {"plain", "cpu"}


def test_the_model_is_read_once_for_many_predictions_and_is_not_stored(monkeypatch):
    model, reads, real = fitted("gaussian"), [], base.fitted_model
    monkeypatch.setattr(base, "fitted_model", lambda each: reads.append(1) or real(each))
    pickled = pickle.dumps(model)
    for method in METHODS * 2:
        getattr(model, method)(X[:1])
    assert len(reads) == 1
    assert pickle.dumps(model) == pickled


EDITS = [
    ("gaussian", lambda model: np.add(model.means_, 1, out=model.means_)),
    ("gaussian", lambda model: setattr(model, "means_", model.means_ + 1)),
    ("gaussian", lambda model: np.put(model.weights_, 0, 0.01)),
    ("gaussian", lambda model: setattr(model, "noise_weight_", 0.5)),
    ("gaussian", lambda model: delattr(model, "noise_box_")),
    ("tied", lambda model: np.put(model.precisions_cholesky_, 0, 3.0)),
    ("tied", lambda model: model.partial_fit(X + 1)),
    ("bayesian", lambda model: np.put(model.weight_concentration_[0], 0, 500.0)),
    ("hard", lambda model: np.add(model.cluster_centers_, 1, out=model.cluster_centers_)),
    ("student", lambda model: np.add(model.params_.means, 1, out=model.params_.means)),
]


@pytest.mark.parametrize(("name", "edit"), EDITS)
def test_an_edit_after_a_prediction_takes_effect(name, edit):
    model = fitted(name)
    before = model.score_samples(X)
    edit(model)
    after = model.score_samples(X)
    assert not np.allclose(after, before)
    np.testing.assert_array_equal(after, deepcopy(model).score_samples(X))


def test_an_edit_takes_effect_in_a_model_that_does_not_pickle():
    class Local(families.Poisson):
        pass

    counts = np.arange(20)[:, None]
    model = Mixture(Local(), 1).fit(counts)
    model.score_samples(counts)
    model.params_.rates[:] = 2.0
    assert model.score_samples(counts)[0] == pytest.approx(-2.0)


def test_every_call_checks_its_own_row_under_the_current_settings():
    model = fitted("tied")
    bad = np.array([[0.0, np.inf, 0.0]])
    first = model.predict(X[:1])
    with pytest.raises(DataError, match="column 1 holds inf at row 0"):
        model.predict(bad)
    model.set_params(invalid="omit")
    for _ in range(2):
        with pytest.warns(InvalidValuesWarning, match="1 in column 1"):
            assert model.predict(bad) == -1
    assert model.predict(X[:1]) == first != -1
    with pytest.raises(DataError, match="X has 2 features"):
        model.predict(X[:1, :2])


def test_every_call_warns_of_an_array_without_the_fits_names():
    model = GaussianMixture(1).fit(pd.DataFrame(X, columns=list("abc")))
    for _ in range(2):
        with pytest.warns(UserWarning, match="does not have valid feature names"):
            model.predict(X[:1])


def test_a_prediction_keeps_neither_its_rows_nor_its_estimator_alive():
    model, rows = fitted("tied"), X.copy()
    model.predict(rows[:1])
    references = [weakref.ref(each) for each in (rows, model, model.means_)]
    del rows, model
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


SMALL_COMMANDS = """
import sys
import numpy as np
from daskem import load
from daskem.cli import main

data, model, scored = sys.argv[1:]
for sys.argv[1:] in [
    ["fit", data, "-k", "3", "--out", model],
    ["predict", model, data, "--out", scored],
]:
    try:
        main()
    except SystemExit as stop:
        assert not stop.code
load(model).fit(np.random.default_rng(0).random((50, 2))).predict(np.array([[1, np.nan]]))
print("imported:", *sys.modules)
"""


@pytest.mark.slow
def test_small_jobs_leave_the_slow_imports_out(tmp_path):
    paths = REFERENCE / "iris.csv", tmp_path / "model.npz", tmp_path / "scored.csv"
    output = subprocess.check_output([sys.executable, "-c", SMALL_COMMANDS, *paths], text=True)
    imported = set(output.partition("imported:")[2].split())
    assert "sklearn" in imported
    assert len(pd.read_csv(paths[2])) == 150
    slow = {"numba", "distributed", "dask.dataframe", "xarray", "zarr", "matplotlib", "h5py"}
    assert imported & slow == set()
