import multiprocessing
import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest
import zarr
from zarr.storage import LocalStore

import daskem
from daskem.io.archives import read_archive
from daskem.io.paths import FilePath
from daskem.storage.archive import CHECKPOINT
from tests.cli.running import report_of, run, started
from tests.helpers import bits, blobs

N_CHUNKS = 4
FIT = "fit big.zarr -k 4 --n-init 2 --no-cache --tol 0 --max-iter 9"
RESUMING = f"{FIT} --out m.npz --checkpoint c.ckpt"
# A shell starts a job in the background with SIGINT ignored.
HEEDING = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
# A new interpreter for each run would spend most of the test on imports.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["daskem.cli.commands.fit", "zarr"])


@pytest.fixture(autouse=True)
def _big(_files):
    zarr.create_array("big.zarr", data=blobs(400_000, gap=1.5)[0], chunks=(100_000, 3))
    Path("reads").touch()


def counting_reads(folder):
    os.chdir(folder)
    get = LocalStore.get

    async def counted(self, key, *args, **kwargs):
        with Path("reads").open("a") as file:
            file.write("x" * key.startswith("c/"))
        return await get(self, key, *args, **kwargs)

    LocalStore.get = counted
    run(RESUMING)


def n_reads():
    return Path("reads").stat().st_size


def stored():
    return read_archive(FilePath.of("c.ckpt"), CHECKPOINT) if Path("c.ckpt").exists() else {}


def is_as_if_undisturbed():
    model = daskem.load("m.npz")
    run(f"{FIT} --out calm.npz --seed {model.seed_}")
    return bits(model) == bits(daskem.load("calm.npz"))


@pytest.mark.slow
def test_twenty_kills_change_no_bit_and_repeat_at_most_a_pass_each(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    rng, left_behind = np.random.default_rng(0), []
    while len(left_behind) < 20:
        Path("c.ckpt").unlink(missing_ok=True)
        while True:
            before, n_done = n_reads(), stored().get("n_passes", 0)
            process = PROCESSES.Process(target=counting_reads, args=(tmp_path,))
            process.start()
            wanted = before + rng.integers(1, 2 * N_CHUNKS + 1)
            while process.is_alive() and n_reads() < wanted:
                time.sleep(0.001)
            process.join(rng.exponential(0.04) if len(left_behind) < 20 else None)
            process.kill()
            process.join()
            n_kept = stored().get("n_passes", 0) - n_done
            assert n_reads() - before <= (n_kept + 1) * N_CHUNKS
            if process.exitcode != -signal.SIGKILL:
                break
            left_behind.append(stored().get("model") is not None)
        assert process.exitcode == 0
        assert is_as_if_undisturbed()
    assert set(left_behind) == {False, True}  # some fell in the search, and some in the iteration


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGTERM, 143), (signal.SIGINT, 130)])
@pytest.mark.slow
def test_a_signal_leaves_a_checkpoint_that_resumes(sent, status):
    with started(RESUMING, **HEEDING) as process:
        next(line for line in process.stderr if "pass 1," in line)
        process.send_signal(sent)
        rest = process.stderr.read()
    assert (process.returncode, Path("m.npz").exists()) == (status, False)
    assert rest.endswith("the same command resumes.\n")
    assert not list(Path().glob(".*"))
    seed = stored()["seeds"][0]
    assert report_of(RESUMING)["seed"] == seed
    assert is_as_if_undisturbed()


@pytest.mark.slow
def test_ctrl_c_at_a_terminal_closes_the_workers_quietly():
    with started(f"{RESUMING} --workers 1", start_new_session=True, **HEEDING) as process:
        next(line for line in process.stderr if "pass 1," in line)
        os.killpg(process.pid, signal.SIGINT)
        rest = process.stderr.read()
    assert (process.returncode, "Traceback" in rest) == (130, False), rest
