"""Both recipes on a Slurm of one node, where an urgent job pre-empts them mid-fit and mid-write."""

import os
import re
import ssl
import stat
from http.client import HTTPConnection
from pathlib import Path
from socket import create_connection

import pandas as pd
from common import (
    DEPLOY,
    HERE,
    LONG_FIT,
    assert_same_bits,
    last_pass,
    logs_on_failure,
    read,
    run,
    start,
    until,
    write_rows,
)

ADDRESS = "10.0.0.1"  # on ib0, which stands for the network between nodes
SCORING = ("predict", "threads.npz", "rows.zarr", "--probabilities")
CONFIGURATION = f"""
ClusterName=local
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket=/run/munge.socket,cred_expire=10
StateSaveLocation={HERE}/state
SlurmdSpoolDir={HERE}/spool
SlurmctldPidFile={HERE}/slurmctld.pid
SlurmdPidFile={HERE}/slurmd.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
ReturnToService=2
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4 RealMemory=8192
PartitionName=normal Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2
"""


def start_slurm() -> None:
    run("mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", "/run")
    setup = f"link add ib0 up type bridge\naddress add {ADDRESS}/24 dev ib0\n"
    run("ip", "-batch", "-", input=setup)
    Path("slurm.conf").write_text(CONFIGURATION)
    os.environ["SLURM_CONF"] = str(HERE / "slurm.conf")
    run("mungekey", "--create", "--keyfile=/run/munge.key")
    files = [f"--{kind}-file=/run/munge.{kind}" for kind in ("key", "pid", "seed")]
    start("munged", "munged", "--foreground", "--socket=/run/munge.socket", *files)
    until("munged", Path("/run/munge.socket").exists)
    start("slurmctld", "slurmctld", "-D")
    start("slurmd", "slurmd", "-D")
    until("the node", lambda: run("sinfo", "-ho", "%t") == "idle", 60)
    print(run("sinfo", "--version"))


def field(job: str, name: str) -> str:
    return re.findall(rf"\b{name}=(\S+)", run("scontrol", "show", "job", job))[0]


def submit(*words: object) -> tuple[str, str]:
    job = run("sbatch", "--parsable", *words)
    return job, f"slurm-{job}.out"


def finish(job: str, code: int = 0) -> None:
    until(f"job {job}", lambda: field(job, "JobState") in ("COMPLETED", "FAILED"), 300)
    assert field(job, "ExitCode") == f"{code}:0"
    until("an empty queue", lambda: not run("squeue", "-h"), 30)
    assert not [*HERE.glob(".daskem-*")], "A key or a staging folder was left behind."


def knock(socket: str) -> str:
    """Say how one of the job's ports answers a caller who has no key."""
    host, port = socket.split(":")
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    try:
        with context.wrap_socket(create_connection((host, int(port)), 1)) as connection:
            connection.recv(1)
        return "open"
    except (ssl.SSLError, ConnectionError) as error:
        if "CERTIFICATE_REQUIRED" in str(error):
            return "wants a certificate"
    except TimeoutError:  # a web server is still waiting for a request
        pass
    pages = set()
    for path in ("/health", "/daskem"):
        (web := HTTPConnection(socket, timeout=10)).request("GET", path)
        pages.add(str(web.getresponse().status))
    return " and ".join(pages)


def assert_private(address: str) -> None:
    """Look at a running fit as another user of the node would."""
    (private,) = HERE.glob(".daskem-*")
    assert stat.S_IMODE(private.stat().st_mode) == 0o700
    lines = run("ss", "-Hltnp").splitlines()
    sockets = [line.split()[3] for line in lines if re.search(r'"(dask|python)', line)]
    assert len(sockets) >= 6, lines
    assert {socket.split(":")[0] for socket in sockets} == {address, "127.0.0.1"}, sockets
    answers = {socket: knock(socket) for socket in sockets}
    assert {*answers.values()} == {"wants a certificate", "404"}, answers


def preempt(job: str, log: str, out: str) -> None:
    until("pass 10", lambda: last_pass(log) >= 10)
    submit("--partition=urgent", "--exclusive", "--mem=1G", "--wrap=true")
    until("the pre-emption", lambda: field(job, "JobState") == "PENDING")
    stopped = last_pass(log)
    assert not Path(out).exists(), "The fit ended before it was pre-empted."
    finish(job)
    assert field(job, "Restarts") == "1"
    (resumed,) = map(int, re.findall(r"resuming after pass (\d+)", read(log)))
    assert 10 <= stopped <= resumed + 1 < last_pass(log)
    assert_same_bits("threads.npz", out)
    print(f"  pre-empted after pass {stopped} of {last_pass(log)}; resumed, to the same bits")


def score(*script: object, out: str, is_preempted: bool = False) -> None:
    """Let the workers write a dataset, which must hold the rows of a run on threads."""
    job, _ = submit(*script, *SCORING, f"--out={out}/")
    if is_preempted:
        until("a staged part", lambda: len([*HERE.glob(".daskem-*.staging/*")]) > 4)
        run("scontrol", "requeue", job)
        until("the requeue", lambda: field(job, "JobState") == "PENDING")
        assert not [*HERE.glob(f"{out}/*.parquet")], "The job ended before it was requeued."
    finish(job)
    assert pd.read_parquet(out).equals(pd.read_parquet("threads.parquet"))
    print(f"  scores{', requeued mid-write' if is_preempted else ''}: the rows of a run on threads")


def batch_script() -> None:
    print("daskem.sbatch")
    script = ("--cpus-per-task=1", DEPLOY / "slurm/daskem.sbatch")
    job, log = submit(*script, *LONG_FIT, "--out=whole.npz")
    until("the first pass", lambda: last_pass(log))
    assert_private("127.0.0.1")
    finish(job)
    assert_same_bits("threads.npz", "whole.npz")
    print("  undisturbed: the bits of a fit on threads; loopback only, with TLS and no pages")

    job, log = submit("--export=ALL,DASKEM_INTERFACE=ib0", *script, *LONG_FIT, "--out=batch.npz")
    preempt(job, log, "batch.npz")
    assert f"tls://{ADDRESS}:" in read(log)

    score(*script, out="batch", is_preempted=True)

    job, log = submit(*script, "fit", "absent.zarr", "-k2", "--out=none.npz")
    finish(job, code=3)
    print("  absent data: the job fails with daskem's exit code")


def jobqueue_script() -> None:
    print("daskem_jobqueue.py")
    script = ("--requeue", "--open-mode=append", "--mem=2G", DEPLOY / "slurm/daskem_jobqueue.py")
    script += ("--interface=ib0", "--jobs=2", "--cores=1", "--memory=2GiB")
    job, log = submit(*script, *LONG_FIT, "--checkpoint=workers.ckpt", "--out=workers.npz")
    until("the first pass", lambda: last_pass(log))
    assert_private(ADDRESS)
    workers = run("squeue", "-ho", "%i", "--name=daskem-worker").split()
    run("scontrol", "requeue", ",".join(workers))
    until("the workers to stop", lambda: all(field(w, "JobState") == "PENDING" for w in workers))
    stopped = last_pass(log)
    finish(job)
    assert field(job, "Restarts") == "0"
    assert stopped < last_pass(log)
    assert_same_bits("threads.npz", "workers.npz")
    print(f"  all workers requeued after pass {stopped}: the same bits; TLS and no pages")

    job, log = submit(*script, *LONG_FIT, "--checkpoint=queue.ckpt", "--out=queue.npz")
    preempt(job, log, "queue.npz")
    score(*script, out="queue")


if __name__ == "__main__":
    with logs_on_failure():
        start_slurm()
        write_rows()
        run("daskem", *LONG_FIT, "--out=threads.npz")
        run("daskem", *SCORING, "--out=threads.parquet")
        batch_script()
        jobqueue_script()
