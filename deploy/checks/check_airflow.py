"""Airflow runs the DAG on normal, repeated and drifted days, and through failures.

`deploy/check` runs this on the oldest and the newest release that the DAG supports.
"""

import json
import os
import shutil
from pathlib import Path

import pandas as pd
from common import (
    DEPLOY,
    HERE,
    RELEASED,
    RELEASED_ROWS,
    TOOLS,
    logs_on_failure,
    read,
    run,
    write_day,
)

import daskem

ROOT = HERE / "root"
BIN = TOOLS / os.environ["CHECK"] / "bin"  # Airflow's environment has the name of the check
TASKS = ("update", "check_drift", "score", "publish")
#: Does daskem's work, and then once runs the file `after-COMMAND`, if there is one.
WRAPPER = f"""#!/bin/sh -e
daskem "$@"
if mv "{HERE}/after-$1" "{HERE}/hook" 2>/dev/null; then . "{HERE}/hook"; fi
"""


def night(when: str, **conf: str) -> list[str]:
    """Return each task's state, with the number of its tries if there were several."""
    run(BIN / "python", DEPLOY / "checks/run_dag.py", f"{when}T02:00Z", json.dumps(conf))
    found = map(json.loads(read("tasks.json")).get, TASKS)
    return [f"{state} {tries}" if tries > 1 else state for state, tries in found]


def published() -> tuple[Path, dict[Path, bytes]]:
    files = {path: path.read_bytes() for path in ROOT.glob("releases/**/*") if path.is_file()}
    return (ROOT / "current").readlink(), files


def assert_release(*days: str) -> None:
    assert (ROOT / "current").readlink() == Path("releases", days[-1])
    model = daskem.load(ROOT / "current/model.npz")
    assert tuple(model.batch_ids_) == days
    assert model.n_rows_ == RELEASED_ROWS + 20_000 * len(days)
    rows = pd.read_parquet(ROOT / f"rows/day={days[-1]}")
    scores = pd.read_parquet(ROOT / "current/scores")
    assert scores.id.equals(rows.id)
    before = daskem.load(ROOT / "releases" / ("first", *days)[-2] / "model.npz")
    assert (scores.label == before.predict(rows[["x", "y"]])).all()


def copy_dag() -> None:
    """Copy the DAG with a short wait between tries. Airflow 3.1 reads that from its database."""
    source, delay = (DEPLOY / "airflow/daskem_nightly.py").read_text(), "timedelta(minutes=10)"
    assert delay in source
    Path("dags").mkdir()
    Path("dags/daskem_nightly.py").write_text(source.replace(delay, "timedelta(seconds=1)"))


def main() -> None:
    copy_dag()
    Path("wrapper").write_text(WRAPPER)
    Path("wrapper").chmod(0o755)
    os.environ |= {
        "AIRFLOW__CORE__DAGS_FOLDER": str(HERE / "dags"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "DASKEM_COMMAND": str(HERE / "wrapper"),
        "DASKEM_ROOT": str(ROOT),
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    run(BIN / "airflow", "db", "migrate")
    run(BIN / "airflow", "dags", "reserialize")  # Airflow 3.1 tests only DAGs that it has stored
    print("Airflow", run(BIN / "airflow", "version"))
    (ROOT / "releases/first").mkdir(parents=True)
    shutil.copy(RELEASED / "model.npz", ROOT / "releases/first")
    (ROOT / "current").symlink_to("releases/first")
    for day in range(2, 6):
        write_day(ROOT, f"2026-03-0{day}", drifted=day == 4)

    assert night("2026-03-03") == ["success"] * 4
    assert_release("2026-03-02")
    print("a normal day, on a model of format 2: published")

    for command in ("update", "predict"):
        Path(f"after-{command}").write_text("exit 1")
    assert night("2026-03-04") == ["success 2", "success", "success 2", "success"]
    assert_release("2026-03-02", "2026-03-03")
    print("tasks that failed after writing: retried, and the day counts once")

    before = published()
    assert night("2026-03-04") == ["skipped"] * 4
    assert night("2026-03-10", day="2026-03-02") == ["skipped"] * 4
    assert published() == before
    print("the same day again, and an earlier one: nothing changed")

    assert night("2026-03-05") == ["success", "failed", "upstream_failed", "upstream_failed"]
    assert published() == before
    print("a drifted day: failed with no retry, and nothing changed")

    command = (BIN / "python", DEPLOY / "checks/run_dag.py", "2026-03-11T02:00Z")
    assert "is not a 'date'" in run(*command, '{"day": "../first; true"}', code=1)
    print("a day that is no date: refused")

    Path("after-predict").write_text(f'ln -sfn releases/first "{ROOT}/current"')
    assert night("2026-03-06") == ["success", "success", "success", "failed"]
    assert published() == (Path("releases/first"), before[1])
    print("a release that changed during the run: not replaced")


if __name__ == "__main__":
    with logs_on_failure():
        main()
