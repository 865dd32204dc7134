"""Lazy results hold their model once, and their graphs grow linearly with the chunks."""

import os
import time
import warnings
from collections import Counter
from functools import cache
from operator import itemgetter

import cloudpickle
import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr
from dask.base import collections_to_expr
from distributed import wait

import daskem
from daskem import GaussianMixture
from daskem.engine.maps.chunks import ChunkItems, chunk_starts, map_chunks, map_chunks_inline
from daskem.kernels.cpu import layout
from daskem.preprocessing import PCA, Standardize
from tests.helpers import blobs

D = 64
CHUNK_ROWS = 4
NAMES = [f"column {j}" for j in range(D)]
X = blobs(4000, d=D, k=2)[0]
# A model's covariances take 65 kB, and the axes of its PCA 30 kB.
MAX_TASK_BYTES = 12_000

pytestmark = pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")


@cache
def fitted(is_preprocessed):
    steps = [Standardize(), PCA(D - 4)] if is_preprocessed else None
    model = GaussianMixture(2, preprocess=steps, search=False, random_state=0)
    with warnings.catch_warnings(action="ignore", category=daskem.errors.InputWarning):
        return model.fit(pd.DataFrame(X, columns=NAMES))


def array(n_chunks, folder):
    store = zarr.create_array(folder / "x", data=X[: n_chunks * CHUNK_ROWS])
    return da.from_zarr(store, chunks=(CHUNK_ROWS, D))


def file(n_chunks, folder):
    table = pa.table(list(X[: n_chunks * CHUNK_ROWS].T), NAMES)
    for i in range(n_chunks):
        pq.write_table(table.slice(i * CHUNK_ROWS, CHUNK_ROWS), folder / f"{i}.parquet")
    return daskem.read(folder)


def frame(n_chunks, folder):
    return dd.from_dask_array(array(n_chunks, folder), NAMES)


def cube(n_chunks, folder):
    values = array(n_chunks, folder).reshape(-1, 2, D)
    return xr.DataArray(values, dims=("y", "x", "band"), coords={"band": NAMES})


def assigned(rows):
    results = fitted(True).assign(rows, top=1, percentile=True)
    return list(results.values()) if isinstance(results, dict) else [results]


RESULTS = {
    "predict": lambda rows: [fitted(True).predict(rows)],
    "predict_proba": lambda rows: [fitted(False).predict_proba(rows)],
    "assign": assigned,
    "impute": lambda rows: [fitted(False).impute(rows)],
}


def task_sizes(collections):
    """Return the bytes of each task that the scheduler would send, after Dask's optimizations."""
    graph = collections_to_expr(collections).optimize().__dask_graph__()
    return np.array([len(cloudpickle.dumps(task)) for task in dict(graph).values()])


@pytest.mark.parametrize("make_rows", [array, file, frame, cube])
@pytest.mark.parametrize(
    "result",
    ["assign", *(pytest.param(r, marks=pytest.mark.slow) for r in RESULTS if r != "assign")],
)
def test_only_the_tasks_that_hold_the_model_are_large(make_rows, result, tmp_path, monkeypatch):
    for model in fitted(True), fitted(False):
        monkeypatch.setattr(model, "feature_dims", "band")
    sizes = task_sizes(RESULTS[result](make_rows(12, tmp_path)))
    assert 1 <= (sizes > MAX_TASK_BYTES).sum() <= 3  # the model, its steps and their residuals


def test_a_lazy_sample_holds_its_model_once():
    sizes = task_sizes(list(fitted(True).sample(48, chunks=4)))
    assert (sizes > MAX_TASK_BYTES).sum() == 1


@pytest.mark.slow
@pytest.mark.parametrize("make_rows", [array, file])
@pytest.mark.parametrize("result", ["predict", "assign"])
def test_ten_times_the_chunks_add_ten_times_the_bytes(make_rows, result, tmp_path):
    def measure(n_chunks):
        (folder := tmp_path / str(n_chunks)).mkdir()
        results = RESULTS[result](make_rows(n_chunks, folder))
        sizes = task_sizes(results)
        return np.array([len(cloudpickle.dumps(results)), sizes[sizes < MAX_TASK_BYTES].sum()])

    assert (measure(400) <= 10.5 * measure(40)).all()


@pytest.mark.parametrize("make_rows", [array, file])
@pytest.mark.parametrize("method", ["predict", "assign"])
def test_a_read_and_its_labels_are_one_task_that_the_scheduler_queues(make_rows, method, tmp_path):
    results = getattr(fitted(True), method)(make_rows(5, tmp_path))
    labels = results["label"] if method == "assign" else results
    graph = dict(collections_to_expr(labels).optimize().__dask_graph__())
    tasks = [node for node in graph.values() if isinstance(node, dask.task_spec.Task)]
    assert [task.data_producer for task in tasks] == [True] * 5


@pytest.mark.parametrize("row_shape", [(), (2,), (2, 3)])
def test_results_have_any_shape_and_each_chunk_gets_its_own_item(row_shape):
    def pair(chunk, start, letter):
        return np.full((len(chunk), *row_shape), start.first_row), np.full(len(chunk), letter)

    values = da.ones((6, 4), chunks=((1, 3, 2), 4))
    inputs = values, chunk_starts(values), ChunkItems("abc", values.chunks[0])
    pairs = map_chunks(pair, *inputs, label="test", meta=np.empty(0, object))
    first_rows = map_chunks_inline(
        itemgetter(0), pairs, label="test", meta=np.empty(0, int), row_shape=row_shape
    )
    letters = map_chunks_inline(itemgetter(1), pairs, label="test", meta=np.empty(0, "U1"))
    assert first_rows.shape == first_rows.compute().shape == (6, *row_shape)
    assert first_rows.compute().reshape(6, -1)[:, 0].tolist() == [0, 1, 1, 1, 4, 4]
    assert "".join(letters.compute()) == "abbbcc"


@pytest.mark.usefixtures("compiled_backend")
def test_the_kernels_layout_of_a_model_is_made_once_for_all_chunks_and_never_sent(monkeypatch):
    layouts = []
    pack_form = layout.pack_form
    scores = fitted(False).score_samples(da.from_array(X[:40], (CHUNK_ROWS, D)))
    n_bytes = task_sizes([scores]).max()
    monkeypatch.setattr(layout, "pack_form", lambda *a: layouts.append(a) or pack_form(*a))
    scores.compute(scheduler="synchronous")
    assert len(layouts) == 1
    assert task_sizes([scores]).max() < 1.1 * n_bytes


class MeetsOnTwoWorkers:
    """A large function that waits until two processes run it, and counts its arrivals in each."""

    def __init__(self, folder):
        self.folder = folder
        self.weights = np.ones(1_000_000)

    def __setstate__(self, state):
        vars(self).update(state)
        ARRIVALS["function"] += 1

    def __call__(self, chunk):
        (self.folder / f"{os.getpid()}.worker").touch()
        for _ in range(6000):
            if len(list(self.folder.glob("*.worker"))) == 2:
                return chunk[:, 0]
            time.sleep(0.01)
        raise TimeoutError("No other worker got a chunk.")


ARRIVALS = Counter()


def take_arrivals():
    return ARRIVALS.pop("function", 0)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["zarr", "random", "persisted"])
def test_each_worker_gets_the_function_once_and_a_share_of_the_chunks(kind, client, tmp_path):
    client.run(take_arrivals)
    with client.as_current():
        values = (
            array(40, tmp_path) if kind == "zarr" else da.random.random((160, D), chunks=(4, D))
        )
        if kind == "persisted":
            wait(values := values.persist())
        results = map_chunks(MeetsOnTwoWorkers(tmp_path), values, label="test", meta=np.empty(0))
        np.testing.assert_array_equal(results.compute(), values[:, 0].compute())
    assert list(client.run(take_arrivals).values()) == [1, 1]


@pytest.mark.slow
@pytest.mark.parametrize("make_rows", [array, file, frame, cube])
def test_a_cluster_computes_the_results_of_threads(make_rows, client, tmp_path, monkeypatch):
    monkeypatch.setattr(fitted(True), "feature_dims", "band")
    results = assigned(make_rows(12, tmp_path))
    expected = dask.compute(*results)
    with client.as_current():
        found = dask.compute(*dask.persist(*results))
    for one, other in zip(found, expected, strict=True):
        one, other = (r.to_dataarray() if isinstance(r, xr.Dataset) else r for r in (one, other))
        np.testing.assert_array_equal(one, other)
