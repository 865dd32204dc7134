"""The nightly recipes' commands, on a folder. `deploy/check` runs them on real services."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import yaml

import daskem
from tests.helpers import STORED

RECIPE = Path(__file__).parents[2] / "deploy/kubernetes"
#: A day of 4,000 rows, with the model and the half-finished checkpoint that 346d022 made of it.
RELEASED = STORED / "nightly/v2"


def run_job(name, root, exit_code=0, **variables):
    """Run the command of a manifest's container, as Kubernetes would, and return its log."""
    job = yaml.safe_load((RECIPE / f"{name}.yaml").read_text())
    job = job["spec"].get("jobTemplate", job)
    (container,) = job["spec"]["template"]["spec"]["containers"]
    variables |= {"ROOT": str(root), "COMPONENTS": "3", "KEYS": "id"}
    words = [
        re.sub(r"\$\((\w+)\)", lambda found: variables[found[1]], word)
        for word in container["command"] + container["args"]
    ]
    variables["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(words, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == exit_code, done.stderr
    return done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("stored", ["model.npz", "fit.ckpt"])
def test_a_file_of_format_2_goes_through_the_nightly_job(stored, tmp_path):
    shutil.copytree(RELEASED / "rows", tmp_path / "rows")
    shutil.copy(RELEASED / stored, tmp_path)
    if stored == "fit.ckpt":
        assert "resuming after pass 2" in run_job("fit", tmp_path)
    rng = np.random.default_rng(1)
    kind = rng.choice(3, 3000, p=[0.5, 0.3, 0.2])
    rows = pd.DataFrame({"x": rng.normal(6 * kind), "y": rng.normal(-4 * kind)})
    rows.assign(id=range(3000), day="2026-03-02").to_parquet(
        tmp_path / "rows", partition_cols=["day"]
    )

    run_job("nightly", tmp_path, DAY="2026-03-02")

    model = daskem.load(tmp_path / "model.npz")
    assert (list(model.batch_ids_), model.n_rows_) == (["2026-03-02"], 7000)
    scores = pd.read_parquet(tmp_path / "scores")
    assert list(scores.id) == list(range(3000))
    assert set(scores.day) == {"2026-03-02"}
    assert np.array_equal(scores.label, daskem.load(tmp_path / "reference.npz").predict(rows))
    assert np.mean(np.round(model.means_[scores.label, 0] / 6) == kind) > 0.99


DAY = "2026-03-02"


def write_day(root, shift=0.0, n_outliers=0):
    """Write a day's rows, whose first ones are outliers, and return those of the first fit."""
    rng = np.random.default_rng(0)
    first, rows = (pd.DataFrame(rng.normal(size=(2000, 2)), columns=["x", "y"]) for _ in range(2))
    rows["x"] += shift
    rows.loc[: n_outliers - 1, "y"] = 8.0
    rows.assign(id=range(2000), day=DAY).to_parquet(root / "rows", partition_cols=["day"])
    return first


def fit(rows):
    return daskem.GaussianMixture(1, random_state=0).fit(rows)


def assert_flagged_by(model, root, scores):
    expected = model.assign(pd.read_parquet(root / f"rows/day={DAY}"), anomaly_rate=0.001)
    np.testing.assert_allclose(scores.percentile, expected.percentile)
    assert scores.anomaly[:20].all()


@pytest.mark.slow
def test_kubernetes_flags_with_the_model_before_the_update_even_in_a_rerun(tmp_path):
    model = fit(write_day(tmp_path, n_outliers=20))
    model.save(tmp_path / "model.npz")
    for _ in range(2):
        run_job("nightly", tmp_path, DAY=DAY)
        assert_flagged_by(model, tmp_path, pd.read_parquet(tmp_path / "scores"))
        assert daskem.load(tmp_path / "model.npz").n_rows_ == 4000


@pytest.mark.slow
def test_kubernetes_stops_at_drift_that_the_model_has_followed(tmp_path):
    first = write_day(tmp_path, shift=1.5)
    fit(first).save(tmp_path / "reference.npz")
    fit(first.assign(x=first.x + 1.4)).save(tmp_path / "model.npz")
    assert "has drifted" in run_job("nightly", tmp_path, exit_code=5, DAY=DAY)
    assert not (tmp_path / "scores").exists()


@pytest.mark.slow
def test_airflows_tasks_flag_with_the_published_model_and_check_the_first(tmp_path, monkeypatch):
    sdk = Mock(task=lambda function=None, **_: function or (lambda function: function))
    errors = Mock(AirflowFailException=ValueError)
    for name, module in {"": Mock(), ".sdk": sdk, ".sdk.exceptions": errors}.items():
        monkeypatch.setitem(sys.modules, f"airflow{name}", module)
    monkeypatch.setenv("DASKEM_ROOT", str(tmp_path))
    monkeypatch.setenv("DASKEM_COMMAND", str(Path(sys.executable).with_name("daskem")))
    tasks = runpy.run_path(RECIPE.parent / "airflow/daskem_nightly.py")
    for folder in ("releases/first", "releases/last", f"drafts/{DAY}"):
        (tmp_path / folder).mkdir(parents=True)
    rows = write_day(tmp_path, n_outliers=20)
    fit(rows).save(tmp_path / "releases/last/model.npz")
    fit(rows.assign(x=rows.x - 1.5)).save(tmp_path / "releases/first/model.npz")
    batch = {"day": DAY, "base": str(tmp_path / "releases/last")}

    tasks["score"](batch)
    assert_flagged_by(fit(rows), tmp_path, pd.read_parquet(tmp_path / f"drafts/{DAY}/scores"))
    with pytest.raises(ValueError, match="exited with 5"):
        tasks["check_drift"](batch)
