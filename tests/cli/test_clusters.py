import asyncio
import json
import socket
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import psutil
import pytest
import zarr
from distributed import Client, LocalCluster, Security, get_task_stream
from distributed.comm import connect
from distributed.comm.core import FatalCommClosedError

import daskem
from tests.cli.running import X, report_of, run, started
from tests.helpers import bits

FIT = "fit x.zarr -k 3 --seed 0 --out m.npz"
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "n_workers": 1}


def fits_on(client, flags):
    with get_task_stream(client) as stream:
        run(f"{FIT} {flags}")
    assert any("estep" in str(task["key"]) for task in stream.data)
    assert bits(daskem.load("m.npz")) == bits(daskem.GaussianMixture(3, random_state=0).fit(X))


@pytest.mark.slow
def test_an_address_a_scheduler_file_or_dasks_configuration_names_the_cluster(client):
    fits_on(client, f"--scheduler {client.scheduler.address}")
    Path("scheduler.json").write_text(json.dumps({"address": client.scheduler.address}))
    fits_on(client, "--scheduler scheduler.json")
    with dask.config.set({"scheduler-file": "scheduler.json"}):
        fits_on(client, "")


@pytest.mark.slow
def test_tls_comes_from_dasks_configuration():
    security = Security.temporary()
    Path("cert.pem").write_text(security.tls_client_cert)
    Path("key.pem").write_text(security.tls_client_key)
    tls = {"ca-file": "cert.pem", "client.cert": "cert.pem", "client.key": "key.pem"}
    with (
        LocalCluster(security=security, protocol="tls", processes=False, **LOOPBACK) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        flag = f"--scheduler {cluster.scheduler_address}"
        assert "TLS" in report_of(f"{FIT} {flag}", 1)["error"]
        with dask.config.set({f"distributed.comm.tls.{k}": v for k, v in tls.items()}):
            fits_on(client, flag)


def test_an_unreachable_scheduler():
    with socket.socket() as deaf, dask.config.set({"distributed.comm.timeouts.connect": "0.3s"}):
        deaf.bind(("127.0.0.1", 0))
        flag = f"--scheduler tcp://127.0.0.1:{deaf.getsockname()[1]}"
        assert "Cannot reach a scheduler" in report_of(f"{FIT} {flag}", 1)["error"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "message"),
    [("__version__ = '0.0.0'", "has daskem 0.0.0"), ("raise ImportError", "cannot import daskem")],
)
def test_a_worker_with_another_daskem_or_none(source, message):
    Path("other").mkdir()
    Path("other/daskem.py").write_text(source)
    with (
        LocalCluster(**LOOPBACK | {"n_workers": 0}) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        line = f"{cluster.scheduler_address} --no-nanny --no-dashboard --host 127.0.0.1"
        line += " --dashboard-address 127.0.0.1:0"
        with started(line, "distributed.cli.dask_worker", cwd="other") as worker:
            try:
                client.wait_for_workers(1, 60)
                error = report_of(f"{FIT} --scheduler {cluster.scheduler_address}", 1)["error"]
            finally:
                worker.kill()
    assert error.startswith("The worker at tcp://127.0.0.1")
    assert message in error


@pytest.mark.slow
def test_fit_checkpoint_resume_and_predict_on_s3_from_worker_processes(s3):
    fs, environment = s3
    fs.put("x.zarr", "bucket/x.zarr", recursive=True)
    frame = pd.DataFrame(X).assign(id=range(3000), day=np.arange(3000) // 1000)
    frame.rename(columns=str).to_parquet("table", partition_cols=["day"])
    fs.put("table", "bucket/table", recursive=True)

    def command(line):
        return started(f"{line} --workers 2 --json", env=environment)

    def finished(line):
        with command(line) as process:
            output, log = process.communicate()
        assert process.returncode == 0, log
        return json.loads(output), log

    fit = "fit s3://bucket/x.zarr -k 3 --tol 0 --max-iter 9 --no-accelerate --no-cache"
    resuming = f"{fit} --out s3://bucket/m.npz --checkpoint s3://bucket/c.ckpt"
    with command(resuming) as process:
        next(line for line in process.stderr if "pass 3," in line)
        process.terminate()
        log = process.stderr.read()
    assert process.returncode == 143, log
    report, log = finished(resuming)
    assert "pass 2," not in log
    run(f"{fit.replace('s3://bucket/', '')} --seed {report['seed']} --out calm.npz")
    fs.get("bucket/m.npz", "m.npz")
    model = daskem.load("m.npz")
    assert bits(model) == bits(daskem.load("calm.npz"))
    assert b"hush" not in fs.cat("bucket/m.npz") + fs.cat("bucket/c.ckpt")

    rows = "s3://bucket/table --filter day>=1 --keys id"
    finished(f"predict s3://bucket/m.npz {rows} --out s3://bucket/y.zarr")
    fs.get("bucket/y.zarr", "y.zarr", recursive=True)
    np.testing.assert_array_equal(zarr.open("y.zarr")["label"][:], model.predict(X[1000:]))
    np.testing.assert_array_equal(zarr.open("y.zarr")["id"][:], np.arange(1000, 3000))
    assert not [path for path in fs.find("bucket") if "partial" in path]


async def ask(port):
    """Connect as a user would who has TLS, but a key of their own, and as one who has none."""
    answers = []
    for scheme, security in (("tcp", Security()), ("tls", Security.temporary())):
        options = security.get_connection_args("client")
        with suppress(OSError, FatalCommClosedError):
            comm = await asyncio.wait_for(connect(f"{scheme}://127.0.0.1:{port}", **options), 0.5)
            answers.append(scheme)
            comm.abort()
    return answers


def pages_at(port):
    actual = []
    for path in ("status", "daskem", "health", "metrics", "info/main/workers.html"):
        with (
            suppress(OSError, HTTPException),
            closing(HTTPConnection("127.0.0.1", port, timeout=5)) as web,
        ):
            web.request("GET", f"/{path}")
            actual += [path] * (web.getresponse().status != 404)
    return actual


@pytest.mark.slow
def test_the_commands_own_workers_answer_nobody_else():
    with started(f"{FIT} --workers 1 --tol 0 --max-iter 100000 --no-accelerate") as process:
        try:
            next(line for line in process.stderr if "pass 2," in line)
            processes = [parent := psutil.Process(process.pid), *parent.children(recursive=True)]
            sockets = [
                s for each in processes for s in each.net_connections() if s.status == "LISTEN"
            ]
            assert len(sockets) >= 3  # the scheduler, the nanny and the worker
            for address in (each.laddr for each in sockets):
                assert address.ip == "127.0.0.1"
                assert asyncio.run(ask(address.port)) == []
                assert pages_at(address.port) == []
        finally:
            process.terminate()
            process.communicate()
