"""A loopback S3 server that counts what it serves, and the processor time of a whole cluster."""

import logging
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from unittest.mock import patch

import numpy as np
import s3fs
from distributed import Client

BUCKET = "s3://bucket"
SPAWN = multiprocessing.get_context("spawn")


class Traffic:
    """The requests that the S3 server has answered, and the bytes of its answers' bodies."""

    def __init__(self):
        self._counts = SPAWN.Array("q", 2)

    def add(self, n_bytes):
        with self._counts.get_lock():
            self._counts[0] += 1
            self._counts[1] += n_bytes

    def read(self):
        return np.array(self._counts[:])


def _serve_s3(pipe, traffic):
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import make_server

    store = DomainDispatcherApplication(create_backend_app)

    def counted(environ, start_response):
        body = b"".join(store(environ, start_response))
        traffic.add(len(body))
        return [body]

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, counted, threaded=True)
    pipe.send(server.port)
    server.serve_forever()


@contextmanager
def s3_server():
    """Serve one bucket from another process, which this one and its later children then use."""
    traffic = Traffic()
    here, there = SPAWN.Pipe()
    server = SPAWN.Process(target=_serve_s3, args=(there, traffic))
    server.start()
    try:
        environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{here.recv()}",
            "AWS_ACCESS_KEY_ID": "benchmark",
            "AWS_SECRET_ACCESS_KEY": "benchmark",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        with patch.dict(os.environ, environment):
            s3fs.S3FileSystem().mkdir(BUCKET)
            yield traffic
    finally:
        server.kill()
        server.join()


@dataclass
class Usage:
    """The seconds that some work took by the clock, and on the processor in each process."""

    elapsed: float = 0.0
    client: float = 0.0
    scheduler: float = 0.0
    workers: tuple[float, ...] = ()

    @property
    def total(self):
        return self.client + self.scheduler + sum(self.workers)


def read_clocks(client):
    """Return the time, and the processor seconds of the client, the scheduler and each worker."""
    workers = client.run(time.process_time)
    scheduler = client.run_on_scheduler(time.process_time)
    own = time.perf_counter(), time.process_time()
    return np.array([*own, scheduler, *(workers[address] for address in sorted(workers))])


@contextmanager
def metered(client):
    """Yield a `Usage`, which is filled in when the block ends."""
    usage = Usage()
    before = read_clocks(client)
    yield usage
    seconds = read_clocks(client) - before
    usage.elapsed, usage.client, usage.scheduler, *workers = seconds.tolist()
    usage.workers = tuple(workers)


def in_new_client(client, function, *arguments):
    """Return `function(client, *arguments)` from a new process, with a client of its own."""
    with ProcessPoolExecutor(1, SPAWN) as pool:
        return pool.submit(
            _connect_and_call, client.scheduler.address, function, arguments
        ).result()


def _connect_and_call(address, function, arguments):
    with Client(address) as client:
        return function(client, *arguments)


def print_table(headings, rows):
    """Print a Markdown table, each line as soon as its row is measured."""
    print("\n|", " | ".join(headings), "|\n" + "|---" * len(headings) + "|")
    for row in rows:
        print("|", " | ".join(row), "|", flush=True)
