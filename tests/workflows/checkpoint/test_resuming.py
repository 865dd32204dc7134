import json
import shutil
import signal
import threading
import time
from dataclasses import dataclass

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse
from sklearn.base import clone

from daskem import (
    BayesianGaussianMixture,
    GaussianMixture,
    Mixture,
    MixtureSearch,
    SoftKMeans,
    families,
    load,
    priors,
)
from daskem.engine.devices.cpu import Device
from daskem.engine.reduction.runner import PassRunner
from daskem.errors import CheckpointError, DataError, ModelFileError
from daskem.io.archives import read_archive
from daskem.io.paths import FilePath
from daskem.preprocessing import PCA, Normalize, Standardize
from daskem.storage.archive import CHECKPOINT
from daskem.storage.records import walk
from daskem.workflows.checkpoint import file
from tests.families.catalogue import CASES
from tests.families.mixed_table import table
from tests.helpers import STORED, CountingStore, bits, blobs
from tests.storage.stored.checkpointed import FIT_ARGUMENTS, FITS

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning",
    "ignore::daskem.errors.DegenerateFitWarning",
    "ignore::daskem.errors.GridEdgeWarning",
)
X = blobs(600, gap=2)[0]


@dataclass(frozen=True)
class Spot:
    at: np.ndarray


@dataclass(frozen=True)
class Own(families.Family):
    distance: object = lambda residuals: residuals**2 / 2

    params_type = Spot

    def initial(self, rows, resp):
        return Spot(resp.T @ rows / resp.sum(axis=0)[:, None])

    def log_density(self, params, rows):
        return -self.distance(rows[:, None] - params.at).sum(axis=2)

    def statistics(self, params, rows, resp):
        return resp.T @ np.column_stack([rows, np.ones(len(rows))])

    def maximize(self, params, stats, fixed):
        return Spot(stats[:, :-1] / stats[:, -1:])

    def n_parameters(self, n_components, n_columns):
        return n_components * n_columns


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.ckpt"


def each_checkpoint(model, rows, path, monkeypatch):
    """Fit, and return the checkpoint as it was after each pass."""
    copies, write = [], file.write_archive
    with monkeypatch.context() as patch:
        patch.setattr(
            file, "write_archive", lambda *a: (write(*a), copies.append(path.read_bytes()))
        )
        model.set_params(checkpoint=path).fit(rows)
    return copies


def mixed():
    frame = table()[0][:600]
    text = [name for name in frame if frame[name].dtype.kind not in "if"]
    parts = {tuple(text): families.Categorical(), "spent": families.Hurdle(families.Gamma())}
    rest = tuple(name for name in frame if name not in (*text, "spent"))
    return Mixture(families.Product(parts | {rest: families.Gaussian()}), 3), frame


RESUMED = {
    "lookahead": lambda: (GaussianMixture(3, n_init=2), blobs(200_000, d=2, gap=1.5)[0]),
    "noise": lambda: (
        GaussianMixture(3, covariance_type="VVE", noise=True, prior=priors.NormalInverseWishart()),
        X,
    ),
    "held": lambda: (
        GaussianMixture(3, weights_init=[0.2, 0.3, 0.5], fixed={"weights": [0]}),
        X.astype("float32"),
    ),
    "bayesian": lambda: (BayesianGaussianMixture(4, search=False), X),
    "k-means": lambda: (SoftKMeans(4, search=False), X),
    "sparse": lambda: (Mixture(families.Poisson(), 3), sparse.csr_array(abs(X).round())),
    "mixed": mixed,
    "fused noise": lambda: (GaussianMixture(3, noise=True, search=False), X.astype("float32")),
    "fused product": lambda: (
        Mixture(
            families.Product({(0, 2): families.Gaussian(), 1: families.Poisson()}), 3, search=False
        ),
        abs(3 * X).round().astype("float32"),
    ),
    "sparse product": lambda: (
        Mixture(
            families.Product({(0, 2): families.Multinomial(), 1: families.Poisson()}),
            3,
            search=False,
        ),
        sparse.csr_array(abs(X).round()),
    ),
    "own": lambda: (Mixture(Own(), 3, search=False), X),
    **{
        name: lambda case=case: (Mixture(case.family, 3, search=False), case.rows(300))
        for name, case in CASES.items()
    },
}


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in CASES)) for name in RESUMED]
)
def test_resuming_after_any_pass_changes_no_bit(name, path, monkeypatch):
    model, rows = RESUMED[name]()
    model.set_params(max_iter=7, tol=0)  # and no seed
    copies = each_checkpoint(model, rows, path, monkeypatch)
    assert len(copies) >= 9
    assert bits(
        clone(model).set_params(checkpoint=None, random_state=model.seed_).fit(rows)
    ) == bits(model)
    for copy in copies:
        path.write_bytes(copy)
        resumed = clone(model).fit(rows)
        assert (bits(resumed), resumed.n_passes_) == (bits(model), model.n_passes_)


@pytest.mark.slow
def test_a_search_resumes_too(path, monkeypatch):
    grid = {"n_components": [2, 3, 700]}  # the last one fails
    base = GaussianMixture(max_iter=3, search=False)
    search = MixtureSearch(base, grid, criterion="heldout", n_repeats=2)
    for copy in each_checkpoint(search, X, path, monkeypatch):
        path.write_bytes(copy)
        resumed = clone(search).fit(X)
        pd.testing.assert_frame_equal(resumed.results_, search.results_, check_exact=True)
        assert (bits(resumed), resumed.n_passes_) == (bits(search), search.n_passes_)


@pytest.mark.parametrize("wrap", [np.asarray, lambda rows: da.from_array(rows, chunks=70)])
def test_a_checkpoint_that_was_written_with_shorter_leaves_resumes(wrap, path, monkeypatch):
    monkeypatch.setattr(Device, "leaf_rows", lambda *_: 200)
    rows = blobs(10_000, gap=2)[0]
    model = SoftKMeans(3, beta=0, init=rows[:3], accelerate=False, max_iter=3, tol=0)
    with monkeypatch.context() as earlier:
        earlier.setattr(Device, "job_leaf_rows", lambda *_, **__: 200)
        copies = each_checkpoint(model, wrap(rows), path, monkeypatch)
    assert Device().job_leaf_rows(len(rows), 3, row_work=9) == 800
    path.write_bytes(copies[1])
    resumed = clone(model).fit(wrap(rows))
    np.testing.assert_allclose(resumed.cluster_centers_, model.cluster_centers_, rtol=1e-12)


def test_a_resumed_fit_reads_only_what_is_left(tmp_path, path, monkeypatch):
    zarr.create_array(store := CountingStore(tmp_path / "x"), data=X, chunks=(100, 3))
    rows = zarr.open_array(store)
    model = GaussianMixture(3, cache=False, search=False, max_iter=5, tol=0)
    copies = each_checkpoint(model, rows, path, monkeypatch)
    assert store.sweeps(6) == len(copies)
    for n_done, copy in enumerate(copies, 1):
        path.write_bytes(copy)
        model.fit(rows)
        assert store.sweeps(6) == max(len(copies) - n_done, 1)  # a finished fit checks its data


def test_the_rows_of_a_dataframe_are_not_counted_again(path):
    reads = []
    frame = dd.from_pandas(pd.DataFrame(X), npartitions=3)
    frame = frame.map_partitions(lambda part: (reads.append(1), part)[1], meta=frame)
    model = GaussianMixture(2, cache=False, checkpoint=path).fit(frame)
    reads.clear()
    assert bits(clone(model).fit(frame)) == bits(model)
    assert len(reads) == 3


def edited(row):
    return np.where(np.arange(len(X))[:, None] == row, 0.0, X)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "rows", "weights", "message"),
    [
        ({"n_components": 4}, X, None, "other settings: it has 3 for n_components.* has 4"),
        ({"random_state": 5}, X, None, "it has null for random_state"),
        ({"means_init": X[:3]}, X, None, "for means_init"),
        ({}, X[:500], None, "other data: it has 600 for the number of rows.* has 500"),
        ({}, X[:, :2], None, r"\[0, 1, 2\] for the columns"),
        ({}, X.astype("float32"), None, "float64 for the type"),
        ({}, da.from_array(X, chunks=300), None, r"rows in each chunk.* \[300, 300\]"),
        ({}, X, np.ones(600), "sample_weight"),
        ({}, edited(599), None, "the values in rows 0 to 599 differ"),
    ],
)
def test_other_data_or_settings_are_refused_by_name(path, settings, rows, weights, message):
    model = GaussianMixture(3, checkpoint=path).fit(X)
    before = path.read_bytes()
    with pytest.raises(CheckpointError, match=message):
        model.set_params(**settings).fit(rows, sample_weight=weights)
    assert path.read_bytes() == before


def test_a_file_that_is_no_checkpoint_is_left_alone(path):
    GaussianMixture().fit(X).save(path)
    for content in (path.read_bytes(), b"notes"):
        path.write_bytes(content)
        with pytest.raises(CheckpointError, match="not a daskem checkpoint"):
            GaussianMixture(checkpoint=path).fit(X)
        assert path.read_bytes() == content


def test_a_checkpoint_loads_as_the_best_model_so_far(path, monkeypatch):
    model = GaussianMixture(3, search=False, accelerate=False, max_iter=4, tol=0)
    first, _, third, *_ = each_checkpoint(model, X, path, monkeypatch)
    assert bits(load(path)) == bits(model)
    assert load(path).checkpoint is None
    path.write_bytes(third)
    np.testing.assert_array_equal(load(path).history_, model.history_[:2])
    path.write_bytes(first)
    with pytest.raises(ModelFileError, match="no model yet"):
        load(path)


@pytest.fixture
def reads(monkeypatch):
    """The label of each pass that is made."""
    labels, read_once = [], PassRunner.read_once
    monkeypatch.setattr(PassRunner, "read_once", lambda *a: (labels.append(a[2]), read_once(*a))[1])
    return labels


def histories(checkpoint):
    """Return the objective after each iteration, for each run in the record of a checkpoint."""
    return [run["history"]["$tuple"] for run in walk(checkpoint["stages"]) if "history" in run]


#: The stored checkpoints whose fits take one pass that a checkpoint does not count.
ONE_UNCOUNTED_PASS = [
    "*bayesian_*",  # scores its point estimate
    "labelled_*",  # scores the labelled rows
    "search_5",  # calibrates a winner that the earlier format had scored otherwise
    "warm_reduced_*",  # draws a sample of the residuals, which format 2 lacks
]


@pytest.mark.parametrize(
    "stored", sorted(STORED.glob("*/*.ckpt")), ids=lambda p: "/".join(p.parts[-2:])
)
def test_checkpoints_of_every_format_resume_from_where_they_stood(stored, path, reads):
    name, _, n_done = stored.stem.rpartition("_")
    model, rows = FITS[name]()
    shutil.copy(stored, path)
    model.set_params(checkpoint=path).fit(rows, **FIT_ARGUMENTS.get(name, {}))
    passes = [label for label in reads if label not in ("search", "prepare", "verify")]
    before, after = (read_archive(FilePath.of(each), CHECKPOINT) for each in (stored, path))
    assert before["n_passes"] == int(n_done)
    n_uncounted = any(stored.match(f"{pattern}.ckpt") for pattern in ONE_UNCOUNTED_PASS)
    assert len(passes) == after["n_passes"] - int(n_done) + n_uncounted
    # A fit that started afresh would survey its rows. So does a search's winner that has yet to be
    # fitted to all of them, and the masked fit, which has to draw its sample again.
    refits = "fit" in after["stages"] and "fit" not in before["stages"]
    assert passes.count("survey") == (refits or name == "masked")
    for stored_history, history in zip(histories(before), histories(after), strict=False):
        assert history[: len(stored_history)] == stored_history
    if before["model"]:
        history = before["model"]["fitted"]["history_"]
        np.testing.assert_array_equal(model.history_[: len(history)], history)
    expected = json.loads((stored.parent / "expected.json").read_bytes())[name]
    assert model.seed_ == expected["seed"]
    assert model.score(rows) == pytest.approx(expected["score"], abs=1e-5)


@pytest.mark.parametrize("name", ["reduced_4", "reduced_search_3", "normalized_3", "cosine_4"])
def test_a_checkpoint_of_format_2_with_steps_still_refuses_other_rows(name, path):
    model, rows = FITS[name.rpartition("_")[0]]()
    shutil.copy(STORED / f"checkpoint_v2/{name}.ckpt", path)
    with pytest.raises(CheckpointError, match="other data"):
        model.set_params(checkpoint=path).fit(rows.assign(eruptions=rows.eruptions * 1.001))


def round_differently(monkeypatch):
    """Change the last digits of each PCA, as another processor's BLAS would."""
    apply = PCA.apply
    monkeypatch.setattr(PCA, "apply", lambda step, rows: apply(step, rows) * (1 + 2e-16))


@pytest.mark.parametrize("name", ["reduced_4", "reduced_search_3"])
def test_a_checkpoint_of_format_2_resumes_where_steps_round_differently(name, path, monkeypatch):
    model, rows = FITS[key := name.rpartition("_")[0]]()
    shutil.copy(STORED / f"checkpoint_v2/{name}.ckpt", path)
    round_differently(monkeypatch)
    expected = json.loads((STORED / "checkpoint_v2/expected.json").read_bytes())[key]["score"]
    assert model.set_params(checkpoint=path).fit(rows).score(rows) == pytest.approx(expected)


def test_a_first_pass_of_format_2_without_ranges_resumes_only_on_its_own_rows(path, monkeypatch):
    rows = FITS["reduced"]()[1]
    model = Mixture(families.VonMisesFisher(), 2, preprocess=[PCA(2), Normalize()], search=False)
    expected = model.set_params(random_state=0).fit(rows).log_likelihood_
    shutil.copy(STORED / "first_pass_v2.ckpt", path)
    round_differently(monkeypatch)
    other = rows.copy()
    other.loc[100, "waiting"] += 1
    with pytest.raises(CheckpointError, match="other data"):
        model.set_params(checkpoint=path).fit(other)
    assert model.fit(rows).log_likelihood_ == pytest.approx(expected)


@pytest.mark.parametrize("rows", [X, da.from_array(X, chunks=200)], ids=["memory", "lazy"])
def test_a_checkpoint_with_steps_resumes_where_they_round_differently(
    rows, path, monkeypatch, reads
):
    model = GaussianMixture(3, preprocess=[Standardize(), PCA(2)], search=False, cache=False)
    path.write_bytes(each_checkpoint(model, rows, path, monkeypatch)[2])
    round_differently(monkeypatch)
    reads.clear()
    resumed = clone(model).fit(rows)
    assert set(reads) == {"estep"}
    np.testing.assert_allclose(resumed.means_, model.means_, atol=1e-3)
    other = da.from_array(edited(599), chunks=200) if isinstance(rows, da.Array) else edited(599)
    with pytest.raises(CheckpointError, match="to 599 differ"):
        model.fit(other)


def test_workers_that_round_steps_differently_do_not_stop_a_streamed_fit(monkeypatch):
    def after_pass(self, n_passes, *_):
        if n_passes == 2:
            round_differently(monkeypatch)

    monkeypatch.setattr("daskem.display.monitor.Monitor.show", after_pass)
    model = GaussianMixture(3, preprocess=PCA(2), search=False, cache=False, random_state=0)
    assert model.fit(da.from_array(X, chunks=200)).n_passes_ > 4


@pytest.mark.parametrize("n_done", [2, -1])
@pytest.mark.parametrize("search", [False, True])
@pytest.mark.parametrize("method", ["log_density", "maximize"])
def test_a_checkpoint_is_refused_once_the_code_of_its_family_has_changed(
    n_done, search, method, path, monkeypatch
):
    model = Mixture(Own(), 3, search=False, max_iter=4)
    model = MixtureSearch(model, {"n_components": [2, 3]}) if search else model
    path.write_bytes(each_checkpoint(model, X, path, monkeypatch)[n_done])
    corrected = {
        "log_density": lambda self, params, rows: -abs(rows[:, None] - params.at).sum(axis=2),
        "maximize": lambda self, params, stats, fixed: Spot(stats[:, :-1] / (stats[:, -1:] + 1)),
    }
    monkeypatch.setattr(Own, method, corrected[method])
    with pytest.raises(CheckpointError, match="another version of Own"):
        model.fit(X)


@pytest.mark.parametrize("holder", ["product", "search"])
def test_instances_of_one_class_resume_each_with_its_own_function(holder, path, monkeypatch):
    normal, laplace = Own(), Own(distance=abs)
    model = Mixture(families.Product({(0, 1): normal, 2: laplace}), 3, search=False, max_iter=4)
    if holder == "search":
        model = MixtureSearch(model, {"family": [normal, laplace]})
    path.write_bytes(each_checkpoint(model, X, path, monkeypatch)[2])
    assert clone(model).fit(X).score(X) == model.score(X)


def test_the_current_format_has_stored_samples():
    assert list((STORED / f"checkpoint_v{CHECKPOINT.version}").glob("*.ckpt"))


def test_input_that_changes_between_passes_stops_the_fit(tmp_path, monkeypatch):
    rows = zarr.create_array(tmp_path / "x", data=blobs(300_000)[0], chunks=(100_000, 3))

    def meddle(self, n_passes, *_):
        if n_passes == 2:
            rows[250_000, 1] += 1e-9

    monkeypatch.setattr("daskem.display.monitor.Monitor.show", meddle)
    with pytest.raises(DataError, match="changed between two passes, in rows 200,000 to 299,999"):
        GaussianMixture(3, cache=False).fit(rows)


def slowly(block, folder):
    """Once the file `slow` exists, each read takes a while and leaves a mark."""
    if (folder / "slow").exists():
        time.sleep(0.05)
        with (folder / "reads").open("a") as file:
            file.write("x")
    return block


@pytest.mark.slow
@pytest.mark.parametrize("remote", [False, True])
def test_an_interrupt_stops_the_tasks_and_keeps_the_best_model(
    remote, client, tmp_path, monkeypatch
):
    rows = da.from_array(blobs(8192, d=32)[0].astype("float16"), chunks=-1)
    rows = da.concatenate([rows] * 400).map_blocks(slowly, tmp_path, meta=rows._meta)
    model = GaussianMixture(3, covariance_type="diag", means_init=np.eye(3, 32), cache=False, tol=0)

    def interrupt_soon(self, n_passes, *_):
        if n_passes == 2:
            (tmp_path / "slow").touch()
            main = threading.main_thread().ident
            threading.Timer(1, signal.pthread_kill, (main, signal.SIGINT)).start()

    monkeypatch.setattr("daskem.display.monitor.Monitor.show", interrupt_soon)
    monkeypatch.setattr("daskem.engine.schedulers.Cluster.min_task_work", 1)
    with client.as_current() if remote else monkeypatch.context(), pytest.raises(KeyboardInterrupt):
        model.fit(rows)
    assert (model.n_iter_, model.converged_, model.means_.shape) == (0, False, (3, 32))
    deadline = time.monotonic() + 30
    while remote and any(client.run(lambda dask_worker: len(dask_worker.state.tasks)).values()):
        assert time.monotonic() < deadline
    n_reads = len((tmp_path / "reads").read_text())
    time.sleep(0.3)
    assert len((tmp_path / "reads").read_text()) == n_reads < 64  # the two running tasks' 32 each
