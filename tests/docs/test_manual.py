"""The code in the manual. Each page runs in a process and a folder of its own."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import daskem
from tests.helpers import blobs

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.M | re.S)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MARKS = {"gpu": [pytest.mark.gpu]}
#: What the pages take for given.
NAMES = """
import subprocess
import daskem, pandas, zarr
from daskem import GaussianMixture, Mixture, families
X = todays_rows = zarr.open("rows.zarr")[:]
model, table = daskem.load("model.npz"), pandas.read_csv("customers.csv")
columns = ["age", "height", "weight"]
"""
OWN = {
    "families": "table = table[['age', 'height', 'spent', 'town', 'plan']]",
    "monitoring": "GaussianMixture(3).fit(table[columns]).save('model.npz')",
}


@pytest.fixture
def folder(tmp_path, s3):
    (X, labels, _), rng = blobs(4000), np.random.default_rng(0)
    for name in ("rows.zarr", "embeddings.zarr"):
        zarr.create_array(tmp_path / name, data=X)
    daskem.GaussianMixture(3).fit(X).save(tmp_path / "model.npz")
    table = pd.DataFrame(X, columns=["age", "height", "weight"])
    table.to_csv(tmp_path / "today.csv", index=False)
    table.assign(year=2025, n_visitors=2).to_parquet(tmp_path / "visits", partition_cols=["year"])
    nightly = table.assign(id=table.index, day="2026-12-26")
    nightly.to_parquet(tmp_path / "customers", partition_cols=["day"])
    words = {name: rng.choice(["a", "b"], len(X)) for name in ("town", "plan")}
    spent = rng.gamma(2, 1 + labels) * (rng.random(len(X)) < 0.7)
    table.assign(spent=spent, **words).to_csv(tmp_path / "customers.csv", index=False)
    coords = {"time": range(4), "depth": range(5), "lat": range(20), "lon": range(30)}
    cubes = (xr.DataArray(each, coords) for each in rng.normal(size=(3, 4, 5, 20, 30)))
    ocean = xr.Dataset(dict(zip(["temperature", "salinity", "oxygen"], cubes, strict=True)))
    ocean.to_zarr(tmp_path / "ocean.zarr", consolidated=False)
    for name in ("rows.zarr", "visits"):
        s3[0].put(str(tmp_path / name), f"bucket/{name}", recursive=True)
    return tmp_path


def code_of(page):
    """`.ci/run` repeats the README's shell lines, which install."""
    return [
        text if language == "python" else f"subprocess.run(['sh', '-ec', {text!r}], check=True)"
        for language, text in BLOCK.findall(page.read_text())
        if language == "python" or page.stem != "README"
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [pytest.param(p, id=p.stem, marks=MARKS.get(p.stem, ())) for p in PAGES if code_of(p)]
)
def test_the_code_of_a_page_runs(page, folder, s3):
    script = "\n".join([NAMES, OWN.get(page.stem, ""), *code_of(page)])
    env = s3[1] | {"MPLBACKEND": "agg", "PATH": f"{Path(sys.executable).parent}:{s3[1]['PATH']}"}
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=folder, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
