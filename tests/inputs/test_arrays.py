import os
import subprocess
import sys

import dask.array as da
import dask.dataframe as dd
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

from daskem import GaussianMixture
from tests.helpers import blobs, host

X = blobs(5000)[0]
TABLE = pd.DataFrame(X, columns=list("abc"))


def hdf5(folder):
    with h5py.File(folder / "x.h5", "w") as file:
        file["x"] = X
    return h5py.File(folder / "x.h5")["x"]


def mapped(folder):
    np.save(folder / "x.npy", X.copy("F"))
    return np.load(folder / "x.npy", mmap_mode="r")


def parquet(folder):
    dd.from_pandas(TABLE.astype({"a": "Float64"}), npartitions=3).to_parquet(folder / "x")
    return dd.read_parquet(folder / "x")


IN_MEMORY = {
    "lists": lambda _: X.tolist(),
    "big-endian": lambda _: X.astype(">f8"),
    "pandas": lambda _: TABLE,
    "nullable": lambda _: TABLE.astype("Float64"),
    "xarray": lambda _: xr.DataArray(X),
    "memory map": mapped,
}
LAZY = {
    "zarr": lambda folder: zarr.create_array(folder / "x", data=X, chunks=(700, 2)),
    "shards": lambda folder: zarr.create_array(
        folder / "x", data=X, chunks=(100, 3), shards=(900, 3)
    ),
    "zarr 2": lambda folder: zarr.create_array(folder / "x", data=X, zarr_format=2),
    "hdf5": hdf5,
    "parquet": parquet,
    "lazy xarray": lambda _: xr.DataArray(X).chunk(600),
    "rechunked": lambda _: da.from_array(X, chunks=(900, 1)).map_blocks(np.copy).rechunk(400),
    "one block of many": lambda _: (
        da.from_array(X, chunks=(100, 3)).map_blocks(np.copy).rechunk(-1)
    ),
}


@pytest.mark.parametrize("kind", [*IN_MEMORY, *LAZY])
def test_every_kind_of_input_gives_the_same_fit(kind, tmp_path, device):
    data = (IN_MEMORY | LAZY)[kind](tmp_path)
    expected = GaussianMixture(3, random_state=0).fit(X)
    model = GaussianMixture(3, random_state=0, device=device).fit(data)
    np.testing.assert_allclose(model.covariances_, expected.covariances_, atol=1e-10)
    for method in ("predict", "predict_proba", "score_samples"):
        result = getattr(model, method)(data)
        assert isinstance(result, da.Array if kind in LAZY else np.ndarray)
        np.testing.assert_allclose(host(result), getattr(expected, method)(X), atol=1e-9)


def test_prediction_reads_nothing_until_it_is_computed():
    unreadable = da.ones((100, 3), chunks=(30, 3)).map_blocks(lambda _: 1 / 0, meta=X[:0])
    assert GaussianMixture(2).fit(X).predict(unreadable).chunks == ((30, 30, 30, 10),)


@pytest.mark.slow
def test_dasks_query_planning_works_too():
    # In this mode Dask itself cannot yet wrap an HDF5 dataset or turn a DataFrame into an array.
    selected = "same_fit and cpu and not hdf5 and not parquet or reads_nothing"
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, "-k", selected],
        env=os.environ | {"DASK_ARRAY__QUERY_PLANNING": "True"},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout


@pytest.mark.slow
def test_workers_need_not_import_scikit_learn():
    code = (
        "import sys, daskem.engine.reduction.tasks, daskem.passes.e_step, daskem.engine.maps.rows;"
        "print('sklearn' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_a_memory_map_whose_file_was_replaced_keeps_its_own_values(tmp_path):
    rows = mapped(tmp_path)
    np.save(tmp_path / "other.npy", X + 100)
    (tmp_path / "other.npy").replace(tmp_path / "x.npy")
    np.testing.assert_allclose(GaussianMixture().fit(rows).means_[0], X.mean(axis=0))
