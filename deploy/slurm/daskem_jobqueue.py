#!/usr/bin/env python
"""Run a daskem command on workers that are Slurm jobs of their own. Other arguments go to it."""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress

import dask
from dask_jobqueue import SLURMCluster
from distributed import Security


def parse() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("command", help="such as fit or predict")
    parser.add_argument("--checkpoint", help="of a fit, from which the same command resumes")
    parser.add_argument("--interface", required=True, help="the network between nodes, as in ib0")
    parser.add_argument("--jobs", type=int, default=4, help="how many workers")
    parser.add_argument("--cores", type=int, default=4, help="of each worker")
    parser.add_argument("--memory", default="8GiB", help="of each worker")
    parser.add_argument("--walltime", default="04:00:00", help="of each worker")
    parser.add_argument("--partition", help="of the workers")
    options, arguments = parser.parse_known_args()
    if options.checkpoint:
        arguments += ["--checkpoint", options.checkpoint]
    elif options.command in ("fit", "select"):
        parser.error("Give --checkpoint, or a requeued job would start its fit again.")
    return options, arguments


def main() -> int:
    options, arguments = parse()
    # Unwinding cancels the workers' jobs and removes their key.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    # Whoever can talk to a scheduler or a worker can run code as you. Web pages ask for no key.
    security = Security.temporary()
    dask.config.set({"distributed.scheduler.http.routes": []})
    with (
        tempfile.TemporaryDirectory(prefix=".daskem-", dir=".") as private,
        SLURMCluster(
            n_workers=options.jobs,
            processes=1,
            cores=options.cores,
            memory=options.memory,
            walltime=options.walltime,
            queue=options.partition,
            interface=options.interface,
            security=security,
            shared_temp_directory=private,
            scheduler_options={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            job_name="daskem-worker",
            job_extra_directives=["--requeue", "--open-mode=append"],
            job_script_prologue=["export DASK_DISTRIBUTED__WORKER__HTTP__ROUTES='[]'"],
            worker_extra_args=["--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
        ) as cluster,
    ):
        # A fit decides whether to cache its input from the workers that it finds at its start.
        with suppress(TimeoutError):
            cluster.wait_for_workers(options.jobs, timeout=300)
        keys = {
            "DASK_DISTRIBUTED__COMM__TLS__CA_FILE": security.tls_ca_file,
            "DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT": security.tls_client_cert,
            "DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY": security.tls_client_key,
        }
        command = [sys.executable, "-m", "daskem", options.command]
        command += ["--scheduler", cluster.scheduler_address, *arguments]
        return subprocess.run(command, env=os.environ | keys).returncode


if __name__ == "__main__":
    sys.exit(main())
