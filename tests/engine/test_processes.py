"""What daskem leaves behind in its process, what a forked child inherits, and empty clusters."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from distributed import Client, LocalCluster
from threadpoolctl import ThreadpoolController, threadpool_limits

import daskem
from daskem import GaussianMixture
from daskem.kernels.blas import single_threaded_blas
from tests.cli.running import run
from tests.helpers import bits, blobs

X = blobs()[0]
LAZY = da.from_array(X, chunks=(300, 3))
LOOPBACK = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}


def fit(rows):
    return GaussianMixture(3, search=False, random_state=0).fit(rows)


def blas_threads():
    return {each["num_threads"] for each in ThreadpoolController().select(user_api="blas").info()}


@pytest.fixture
def two_blas_threads():
    limit = threadpool_limits(2, "blas")  # a `with` block would lock other threads out
    with threadpool_limits():
        pass
    yield
    with threadpool_limits():
        limit.restore_original_limits()


def test_blas_stays_limited_until_the_last_of_two_threads_leaves(two_blas_threads):
    first, second = single_threaded_blas(), single_threaded_blas()
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        one.submit(first.__enter__).result()
        other.submit(second.__enter__).result()
        one.submit(first.__exit__, None, None, None).result()
        assert other.submit(blas_threads).result() == {1}
        other.submit(second.__exit__, None, None, None).result()
        assert blas_threads() == {2}


def test_blas_gets_its_threads_back_after_every_kind_of_call(two_blas_threads):
    model = fit(X)
    calls = [
        lambda: fit(LAZY),
        lambda: model.predict(LAZY).compute(num_workers=4),
        lambda: model.sample(3000, chunks=300)[0].compute(num_workers=4),
        lambda: model.score(LAZY),
    ]
    for call in calls:
        call()
        assert blas_threads() == {2}
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda call: call(), calls))
    assert blas_threads() == {2}


def in_a_forked_child(job):
    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=lambda: sender.send(job()))
    child.start()
    sender.close()
    try:
        assert receiver.poll(60), "The child hangs."
        return receiver.recv()
    finally:
        child.kill()
        child.join()


def fit_and_predict(rows):
    model = fit(rows)
    return bits(model), np.asarray(model.predict(rows)).tolist()


@pytest.mark.parametrize(
    ("kind", "n_threads"), [("dask", None), ("x.zarr", 3), ("x.parquet", None), ("x.csv", 3)]
)
def test_a_forked_child_repeats_its_parents_fit(tmp_path, kind, n_threads):
    zarr.create_array(tmp_path / "x.zarr", data=X, chunks=(300, 3))
    frame = pd.DataFrame(X, columns=list("abc"))
    frame.to_parquet(tmp_path / "x.parquet")
    frame.to_csv(tmp_path / "x.csv", index=False)
    rows = LAZY if kind == "dask" else daskem.read(tmp_path / kind)
    with dask.config.set(num_workers=n_threads):
        expected = fit_and_predict(rows)
        assert in_a_forked_child(lambda: fit_and_predict(rows)) == expected


def test_a_forked_child_does_not_wait_for_its_parents_openmp_threads():
    def centres():
        model = GaussianMixture(3, init_params="k-means++", search=False, random_state=0)
        return bits(model.fit(X))

    with threadpool_limits(2, "openmp"):
        expected = centres()
        assert in_a_forked_child(centres) == expected


def test_a_child_that_is_forked_during_a_fit_gets_blas_back(two_blas_threads):
    entered, done = threading.Event(), threading.Event()

    def hold():
        with single_threaded_blas():
            entered.set()
            done.wait()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(hold)
        entered.wait()
        try:
            assert in_a_forked_child(lambda: fit(X) and blas_threads()) == {2}
        finally:
            done.set()


@pytest.mark.slow
def test_a_forked_child_uses_threads_in_place_of_its_parents_client(client):
    with client.as_current():
        expected = fit_and_predict(LAZY)
        assert in_a_forked_child(lambda: fit_and_predict(LAZY)) == expected


@pytest.mark.slow
def test_a_forked_child_reads_a_table_that_its_parent_opened_on_s3(s3, tmp_path):
    fs, _ = s3
    zarr.create_array(tmp_path / "x.zarr", data=X, chunks=(300, 3))
    pd.DataFrame(X, columns=list("abc")).to_parquet(tmp_path / "x.parquet")
    for name in ("x.zarr", "x.parquet"):
        fs.put(str(tmp_path / name), f"bucket/{name}", recursive=True)
        table = daskem.read(f"s3://bucket/{name}", storage_options=fs.storage_options)
        expected = fit_and_predict(table)
        assert in_a_forked_child(partial(fit_and_predict, table)) == expected


@pytest.mark.parametrize("through", ["python", "command"])
def test_an_adaptive_cluster_starts_from_no_workers(tmp_path, through):
    np.save(tmp_path / "x.npy", X)
    with LocalCluster(n_workers=0, processes=False, **LOOPBACK) as cluster:
        cluster.adapt(minimum=0, maximum=1, interval="50ms")
        if through == "python":
            with Client(cluster):
                model = fit(tmp_path / "x.npy")
        else:
            flags = f"-k 3 --no-search --seed 0 --scheduler {cluster.scheduler_address}"
            run(f"fit {tmp_path}/x.npy --out {tmp_path}/m.npz {flags}")
            model = daskem.load(tmp_path / "m.npz")
    assert bits(model) == bits(fit(tmp_path / "x.npy"))


def test_rows_in_memory_need_no_worker():
    expected = fit_and_predict(X)
    with LocalCluster(n_workers=0, processes=False, **LOOPBACK) as cluster, Client(cluster):
        assert fit_and_predict(X) == expected
