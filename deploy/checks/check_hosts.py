"""A client, a scheduler and two workers on four hosts. One worker's link goes silent mid-fit."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import distributed
from common import (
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

HOSTS = {"scheduler": "10.0.0.2", "kept": "10.0.0.3", "cut": "10.0.0.4"}
SCHEDULER = f"tcp://{HOSTS['scheduler']}:8786"


@contextmanager
def host(name: str, *command: str) -> Iterator[None]:
    """Run a command in a network namespace of its own, which is plugged into the switch."""
    run("ip", "netns", "add", name)
    run("ip", "link", "add", name, "type", "veth", "peer", "name", "eth0", "netns", name)
    run("ip", "link", "set", name, "master", "switch", "up")
    setup = f"address add {HOSTS[name]}/24 dev eth0\nlink set eth0 up\nlink set lo up\n"
    run("ip", "-n", name, "-batch", "-", input=setup)
    process = start(name, "ip", "netns", "exec", name, *command, "--host", HOSTS[name])
    try:
        yield
    finally:
        process.kill()
        process.wait()
        run("ip", "link", "delete", name)
        run("ip", "netns", "delete", name)


@contextmanager
def cluster() -> Iterator[distributed.Client]:
    with ExitStack() as stack:
        stack.enter_context(host("scheduler", "dask", "scheduler", "--no-dashboard"))
        for name in ("kept", "cut"):
            flags = ("--nthreads=1", "--no-nanny", "--no-dashboard")
            stack.enter_context(host(name, "dask", "worker", SCHEDULER, *flags))
        client = stack.enter_context(distributed.Client(SCHEDULER, timeout=60))
        client.wait_for_workers(2, timeout=60)
        yield client


def fit_with_a_cut(client: distributed.Client, caching: str) -> None:
    command = ("daskem", *LONG_FIT, "--scheduler", SCHEDULER, caching)
    whole, disturbed = f"whole{caching}.npz", f"disturbed{caching}.npz"
    run(*command, "--out", whole)
    (victim,) = (address for address in client.nthreads() if HOSTS["cut"] in address)

    def tasks_done() -> int:
        return client.run(lambda dask_worker: dask_worker.state.executed_count)[victim]

    fit = start("fit", *command, "--out", disturbed)
    until("pass 10", lambda: last_pass("fit.log") >= 10)
    before = tasks_done()
    until("pass 20", lambda: last_pass("fit.log") >= 20)
    worked = tasks_done() - before
    assert worked >= 10, "The worker had no part in the fit."

    run("ip", "link", "set", "cut", "nomaster")  # neither end is told: packets just vanish
    cut_at = time.monotonic()
    time.sleep(5)
    stalled = last_pass("fit.log")
    time.sleep(3)
    assert last_pass("fit.log") == stalled, "The fit did not miss the worker."
    assert fit.poll() is None, "The fit ended before the cut."
    assert not Path(disturbed).exists()

    until("the fit to go on", lambda: last_pass("fit.log") > stalled or fit.poll(), 420)
    pause = time.monotonic() - cut_at
    assert fit.wait(300) == 0, read("fit.log")
    assert [victim == address for address in client.nthreads()] == [False]
    assert last_pass("fit.log") > stalled + 10
    assert_same_bits(whole, disturbed)
    print(
        f"{caching}: a worker that ran {worked} tasks in passes 10 to 20 was cut off after pass "
        f"{stalled} of {last_pass('fit.log')}; {pause:.0f} s later it went on, to the same bits"
    )


def main() -> None:
    print("distributed", distributed.__version__)
    os.environ |= {"OPENBLAS_NUM_THREADS": "1"}  # as a nanny would
    run("mount", "-t", "tmpfs", "tmpfs", "/run")  # keeps the namespaces' names private
    setup = "link add switch up type bridge\naddress add 10.0.0.1/24 dev switch\n"
    # Or else the bridge takes its address from whichever port is plugged in.
    run("ip", "-batch", "-", input=f"{setup}link set switch address 02:00:00:00:00:01\n")
    write_rows()
    for caching in ("--cache", "--no-cache"):
        run("ip", "neighbour", "flush", "all")
        with cluster() as client:
            fit_with_a_cut(client, caching)


if __name__ == "__main__":
    with logs_on_failure():
        main()
