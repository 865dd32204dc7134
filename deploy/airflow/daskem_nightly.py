"""Score a day's rows with the published model, fold them into it, and publish both together.

This needs Airflow 3.1 or later. Under `$DASKEM_ROOT`:

    rows/day=2026-12-26/    the input, in Parquet
    drafts/2026-12-26/      model.npz and the dataset scores/, until they are published
    releases/2026-12-26/    the same, afterwards
    releases/first/         the first model, against which slow drift is checked
    current                 a link to the latest release
"""

import json
import os
import shutil
import subprocess
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Any, TypedDict

from airflow.sdk import Param, dag, get_current_context, task

try:
    from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException
except ImportError:  # Airflow 3.1
    from airflow.exceptions import AirflowFailException, AirflowSkipException

ROOT = Path(os.environ.get("DASKEM_ROOT", "/srv/daskem")).absolute()
COMMAND = os.environ.get("DASKEM_COMMAND", "daskem")
RESULTS = ("--keys", "id", "--anomaly-rate", "0.001")
CURRENT = ROOT / "current"
REFERENCE = Path(os.environ.get("DASKEM_REFERENCE", ROOT / "releases/first/model.npz"))
FINAL = {2, 5}  # bad usage and drift, which no retry cures; absent data may yet arrive


class Batch(TypedDict):
    day: str
    base: str  # the release that the draft builds on


def daskem(command: str, model: Path, day: str, *flags: str | Path) -> dict[str, Any]:
    words = [COMMAND, command, model, ROOT / "rows" / f"day={day}", *flags, "--json", "--quiet"]
    done = subprocess.run(words, capture_output=True, text=True)
    print(done.stdout, done.stderr)
    if done.returncode:
        error = AirflowFailException if done.returncode in FINAL else RuntimeError
        raise error(f"daskem {command} exited with {done.returncode}: {done.stderr}")
    return json.loads(done.stdout)


def chosen_day() -> str:
    context = get_current_context()
    if given := context["params"]["day"]:
        return date.fromisoformat(given).isoformat()  # it becomes part of a path
    run = context["dag_run"]
    return ((run.logical_date or run.run_after).date() - timedelta(days=1)).isoformat()


@task(multiple_outputs=False)
def update() -> Batch:
    day, base = chosen_day(), CURRENT.resolve(strict=True)
    draft = ROOT / "drafts" / day
    draft.mkdir(parents=True, exist_ok=True)
    flags = ("--batch-id", day, "--out", draft / "model.npz")
    if not daskem("update", base / "model.npz", day, *flags)["applied"]:
        shutil.rmtree(draft)
        raise AirflowSkipException(f"The published model already holds {day}.")
    return {"day": day, "base": str(base)}


@task
def check_drift(batch: Batch) -> None:
    """Judge by the published model, and by a fixed one, since updates follow slow drift."""
    for model in (Path(batch["base"], "model.npz"), REFERENCE):
        daskem("score", model, batch["day"], "--fail-on-drift")


@task
def score(batch: Batch) -> None:
    """Use the published model, since the draft has learnt from any anomalies in these rows."""
    model, draft = Path(batch["base"], "model.npz"), ROOT / "drafts" / batch["day"]
    daskem("predict", model, batch["day"], *RESULTS, "--out", f"{draft}/scores/")


@task
def publish(batch: Batch) -> None:
    draft, release = (ROOT / folder / batch["day"] for folder in ("drafts", "releases"))
    if CURRENT.resolve() == release.resolve():
        return
    if CURRENT.resolve() != Path(batch["base"]):
        raise AirflowFailException("Another release came out meanwhile. Clear the whole run.")
    if draft.exists():  # or else an earlier try got this far
        shutil.rmtree(release, ignore_errors=True)
        draft.rename(release)
    link = ROOT / ".current"
    link.unlink(missing_ok=True)
    link.symlink_to(release.resolve(strict=True).relative_to(ROOT.resolve()))
    link.replace(CURRENT)


@dag(
    schedule="0 2 * * *",
    start_date=datetime(2026, 1, 1, tzinfo=UTC),
    catchup=False,
    max_active_runs=1,  # each day builds on the last
    default_args={"retries": 2, "retry_delay": timedelta(minutes=10)},
    params={"day": Param(None, "Default: yesterday.", type=["null", "string"], format="date")},
)
def daskem_nightly() -> None:
    batch = update()
    check_drift(batch) >> score(batch) >> publish(batch)


daskem_nightly()
