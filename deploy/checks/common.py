"""What the checks share. Each runs in a scratch folder and namespaces that `deploy/check` makes."""

import os
import re
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import zarr

DEPLOY = Path(__file__).parents[1]
TOOLS = Path(os.environ["TOOLS"])
HERE = Path.cwd()
#: A day of rows, with the model and the half-finished checkpoint that release 346d022 made of it.
RELEASED = DEPLOY.parent / "tests/storage/stored/nightly/v2"
RELEASED_ROWS = 4_000
#: A fit of many short passes, so that there is time to disturb it.
LONG_FIT = ["fit", "rows.zarr", "-k8", "--seed=0", "--no-search", "--no-accelerate"]
LONG_FIT += ["--tol=0", "--max-iter=80"]


def run(*words: object, code: int = 0, **options: Any) -> str:
    """Return a command's output, or if it is meant to fail, its errors."""
    done = subprocess.run(
        [*map(str, words)], capture_output=True, text=True, timeout=600, **options
    )
    assert done.returncode == code, f"{words}: {done.returncode}\n{done.stdout}{done.stderr}"
    return (done.stderr if code else done.stdout).strip()


def start(name: str, *words: object, **options: Any) -> subprocess.Popen[bytes]:
    with Path(f"{name}.log").open("w") as log:
        return subprocess.Popen([*map(str, words)], stdout=log, stderr=log, **options)


def read(path: str) -> str:
    return Path(path).read_text() if Path(path).exists() else ""


def until(what: str, condition: Callable[[], Any], seconds: float = 180) -> Any:
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"Waited {seconds} s for {what}."
        time.sleep(0.1)
    return found


@contextmanager
def logs_on_failure() -> Iterator[None]:
    try:
        yield
    except Exception:
        for path in sorted([*HERE.glob("*.log"), *HERE.glob("*.out")]):
            print(f"-- {path.name}", *path.read_text().splitlines()[-12:], sep="\n")
        raise


def last_pass(log: str) -> int:
    return max(map(int, re.findall(r"^pass (\d+),", read(log), re.MULTILINE)), default=0)


def write_rows() -> None:
    """Write clusters that overlap, so that every iteration changes the model."""
    rng, n = np.random.default_rng(0), 400_000
    rows = rng.normal(size=(n, 16)) + 0.4 * rng.normal(size=(8, 16))[rng.integers(8, size=n)]
    zarr.create_array("rows.zarr", data=rows, chunks=(25_000, 16))


def write_day(root: object, day: str, drifted: bool = False, **options: Any) -> None:
    rng, n = np.random.default_rng(list(day.encode())), 20_000
    kind = rng.choice(3, n, p=[0.1, 0.2, 0.7] if drifted else [0.5, 0.3, 0.2])
    columns = {"id": range(n), "x": rng.normal(6 * kind), "y": rng.normal(-4 * kind), "day": day}
    pd.DataFrame(columns).to_parquet(f"{root}/rows", partition_cols=["day"], **options)


def assert_same_bits(one: str, other: str) -> None:
    with np.load(one) as a, np.load(other) as b:
        assert a.files == b.files
        assert "fitted.means_" in a.files
        for name in a.files:
            assert a[name].tobytes() == b[name].tobytes(), f"{one} and {other} differ in {name}."
