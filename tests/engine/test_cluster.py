"""Real worker processes."""

import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, get_task_stream, wait

from daskem import GaussianMixture, Mixture, SoftKMeans, families
from daskem.errors import DataError
from tests.engine.clusters import SHORT, after_each_pass, daskem_tasks, own_cluster, resident
from tests.helpers import bits, blobs, start

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
    pytest.mark.usefixtures("spread"),
]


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


def test_all_passes_of_a_fit_are_one_span(store, client):
    """The cluster keeps the metrics of every span, so one for each pass would pile up."""
    spans = client.cluster.scheduler.extensions["spans"].spans
    before = set(spans)
    with client.as_current():
        GaussianMixture(**start(store[:9], 3), max_iter=4).fit(store)
    names = sorted(spans[new].name for new in spans.keys() - before)
    assert names == [("daskem",), ("daskem", "GaussianMixture.fit")]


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


def test_two_fits_at_once_do_not_collide(store, cluster):
    def fit(k):
        return bits(GaussianMixture(k, **SHORT).fit(store))

    expected = list(map(fit, (3, 3, 2)))
    # A default client, since `as_current` edits Dask's configuration and so is unfit for threads.
    with Client(cluster) as client, get_task_stream(client) as stream:
        with ThreadPoolExecutor(3) as threads:
            assert list(threads.map(fit, (3, 3, 2))) == expected
        assert daskem_tasks(client) == []
    assert any("estep" in str(task["key"]) for task in stream.data)


@pytest.mark.parametrize("cache", [True, False])
@pytest.mark.parametrize("kind", ["shuffled", "merged", "rechunked"])
def test_input_that_workers_exchange_among_themselves(client, kind, cache):
    table = pd.DataFrame(blobs()[0], columns=list("abc"))
    lazy = dd.from_pandas(table, npartitions=4)
    with client.as_current():
        X = {
            "shuffled": lambda: lazy.shuffle("a", shuffle_method="p2p"),
            "merged": lambda: lazy[["a", "b"]].merge(lazy[["a", "c"]], on="a", broadcast=False),
            "rechunked": lambda: da.from_array(table.values, (-1, 1)).rechunk(
                (700, 3), method="p2p"
            ),
        }[kind]()
        model = GaussianMixture(cache=cache).fit(X)
        assert np.asarray(model.score_samples(X)).sum() == pytest.approx(model.log_likelihood_)
    np.testing.assert_allclose(model.means_[0], table.mean())


@pytest.mark.filterwarnings("ignore::daskem.errors.DegenerateFitWarning")
def test_passes_leave_no_memory_behind():
    X = da.from_array(blobs(2000, d=40)[0], chunks=1000)
    model, seen = GaussianMixture(**start(blobs(20, d=40)[0], 20), max_iter=200), []

    def measure(n_passes):
        if n_passes in (50, 200):
            seen.append([resident(), *client.run(resident).values()])

    # Dask's log of its last 1,000 small messages holds the models that were in them.
    short_logs = dask.config.set({"distributed.admin.low-level-log-length": 10})
    with short_logs, own_cluster(2) as client, client.as_current(), after_each_pass(measure):
        model.set_params(accelerate=False).fit(X)
    # The scheduler is in this process. 150 kept models or statistics would take 40 to 80 MB.
    assert (np.diff(seen, axis=0) < 15e6).all()


@pytest.mark.filterwarnings("ignore::daskem.errors.DegenerateFitWarning")
def test_many_components_on_one_chunk_fit_small_workers():
    X = da.random.default_rng(0).normal(size=(200_000, 4), chunks=-1)
    with own_cluster(1, memory_limit="1GB") as client, client.as_current():
        workers = client.run(os.getpid)
        model = GaussianMixture(2000, max_iter=1, search=False, random_state=0).fit(X)
        assert len(np.unique(model.predict(X).compute())) > 1990
        assert model.predict_proba(X).sum().compute() == pytest.approx(200_000)
        assert client.run(os.getpid) == workers
