"""The commands of the Kubernetes recipe, on a folder. `deploy/check` runs them on real services."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

import daskem
from tests.helpers import STORED

RECIPE = Path(__file__).parents[2] / "deploy/kubernetes"
#: A day of 4,000 rows, with the model and the half-finished checkpoint that 346d022 made of it.
RELEASED = STORED / "nightly/v2"


def run_job(name, root, **variables):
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
    assert done.returncode == 0, done.stderr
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
    assert np.array_equal(scores.label, model.predict(rows))
    assert np.mean(np.round(model.means_[scores.label, 0] / 6) == kind) > 0.99
