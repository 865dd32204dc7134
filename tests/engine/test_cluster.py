"""Real worker processes."""

import os
import random
import signal
import time

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import zarr
from distributed import get_task_stream, wait

from daskem import GaussianMixture, Mixture, SoftKMeans, families
from daskem.errors import DataError
from daskem.estimators.fitting import Fit
from tests.helpers import bits, blobs

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
SHORT = {"random_state": 0, "tol": 0, "max_iter": 6}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    X = np.abs(blobs(400_000, d=8, gap=1)[0]).round().astype("float32")
    return zarr.create_array(tmp_path_factory.mktemp("data") / "x", data=X, chunks=(25_000, 8))


@pytest.fixture(autouse=True)
def _spread_small_work(monkeypatch):
    monkeypatch.setattr("daskem.engine.schedulers.Cluster.least_work", 0)


def daskem_tasks(client):
    """Return the fit's keys that the scheduler still knows, once it has had time to forget."""
    for _ in range(100):
        keys = client.run_on_scheduler(lambda dask_scheduler: list(map(str, dask_scheduler.tasks)))
        if not (left := [key for key in keys if "daskem" in key]):
            break
        time.sleep(0.1)
    return left


def dawdle(block):
    time.sleep(random.random() / 50)
    return block


@pytest.mark.filterwarnings("ignore::daskem.errors.DegenerateFitWarning")
@pytest.mark.parametrize(
    "model",
    [GaussianMixture(3, n_init=2), SoftKMeans(3), Mixture(families.Poisson(), 3)],
    ids=lambda model: type(model).__name__,
)
def test_a_cluster_gives_the_bits_of_threads(model, store, client, device):
    X = da.from_zarr(store).map_blocks(dawdle)
    w = np.arange(len(X)) % 3
    model.set_params(device=device, **SHORT)
    expected = bits(model.fit(X, sample_weight=w))
    probabilities = model.predict_proba(X).compute()
    with client.as_current():
        for cache in (True, False):
            assert bits(model.set_params(cache=cache).fit(X, sample_weight=w)) == expected
        np.testing.assert_array_equal(model.predict_proba(X).compute(), probabilities)
    assert daskem_tasks(client) == []


@pytest.mark.parametrize("cache", [True, False])
def test_a_worker_killed_mid_fit_changes_no_bit(store, client, cache, monkeypatch):
    model = GaussianMixture(3, cache=cache, **SHORT)
    expected = bits(model.fit(store))
    before, advance = client.run(os.getpid), Fit.advance

    def advance_with_a_death(self, progress, results):
        if progress.n_passes == 3:
            os.kill(min(before.values()), signal.SIGKILL)
        return advance(self, progress, results)

    monkeypatch.setattr(Fit, "advance", advance_with_a_death)
    with client.as_current():
        assert bits(model.fit(store)) == expected
    client.wait_for_workers(2)
    assert min(before.values()) not in client.run(os.getpid).values()


def test_a_worker_killed_inside_a_task_changes_no_bit(store, client, tmp_path):
    def die_once(block, block_id):
        with (tmp_path / str(block_id[0])).open("a") as log:
            log.write("x")
            third_read = log.tell() == 3
        if block_id[0] == 5 and third_read:
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    X, model = da.from_zarr(store), GaussianMixture(3, cache=False, **SHORT)
    expected = bits(model.fit(X))
    with client.as_current():
        assert bits(model.fit(X.map_blocks(die_once, meta=X._meta))) == expected
    assert (tmp_path / "5").stat().st_size > model.n_passes_


@pytest.mark.parametrize("kind", ["numpy", "zarr", "persisted", "dataframe"])
def test_both_workers_share_each_kind_of_input(kind, store, client):
    model, X = GaussianMixture(3, **SHORT), store[:]
    make = {
        "numpy": lambda: X,
        "zarr": lambda: store,
        "persisted": lambda: da.from_zarr(store).persist(),
        "dataframe": lambda: dd.from_pandas(pd.DataFrame(X), npartitions=8),
    }[kind]
    expected = bits(model.fit(make()))
    with client.as_current(), get_task_stream(client) as stream:
        wait(data := make()) if kind == "persisted" else (data := make())
        assert bits(model.fit(data)) == expected
    assert len({task["worker"] for task in stream.data if "estep" in str(task["key"])}) == 2


def test_a_failed_fit_names_the_row_and_leaves_nothing_behind(client):
    X = blobs(200_000)[0]
    X[150_000, 1] = np.inf
    with client.as_current(), pytest.raises(DataError, match="column 1 holds inf at row 150000"):
        GaussianMixture(3).fit(X)
    assert daskem_tasks(client) == []


def test_a_fit_inside_a_task_uses_the_cluster_without_deadlock(store, client):
    def fit():
        return bits(GaussianMixture(3, **SHORT).fit(store))

    assert client.gather([client.submit(fit, pure=False) for _ in range(2)]) == [fit()] * 2
