"""A cluster on loopback whose client, scheduler and workers are all processes of their own."""

import multiprocessing
from contextlib import contextmanager

import dask
from distributed import Client, LocalCluster


def serve(pipe, n_workers, n_threads, config):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        dask.config.set(config),
        LocalCluster(n_workers=n_workers, threads_per_worker=n_threads, **options) as served,
    ):
        pipe.send(served.scheduler_address)
        pipe.recv()


@contextmanager
def cluster(n_workers, n_threads=1, config=None):
    context = multiprocessing.get_context("spawn")
    here, there = context.Pipe()
    (
        server := context.Process(target=serve, args=(there, n_workers, n_threads, config or {}))
    ).start()
    try:
        with Client(here.recv()) as client:
            yield client
    finally:
        here.send("stop")
        server.join()
