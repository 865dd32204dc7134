"""Zarr, HDF5 and netCDF: absent chunks, coordinates, packing, and files that are replaced."""

import os
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

from daskem import GaussianMixture, read
from daskem.errors import DataError
from daskem.inputs.tables import as_table
from tests.cli.running import report_of, run
from tests.helpers import blobs

pytestmark = pytest.mark.filterwarnings(
    "ignore::daskem.errors.InputWarning", "ignore:.*(Consolidated|specification)"
)
X = blobs(400)[0]
DATASET = xr.Dataset({name: ("obs", X[:, j]) for j, name in enumerate("abc")})


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def values(*arguments, **options):
    return read(*arguments, **options).to_dask_array().compute()


def empty_zarr(dtype="f8", **options):
    options = {"chunks": (100, 2), **options}
    return zarr.create_array("x.zarr", shape=X.shape, dtype=dtype, **options)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"zarr_format": 2},
        {"fill_value": -1.0},
        {"shards": (400, 4)},
        {"shards": (200, 2)},
        {"shards": {"shape": (400, 2), "index_location": "start"}},
    ],
    ids=str,
)
def test_unwritten_rows_of_floats_stop_a_fit_unless_they_are_allowed(options):
    store = empty_zarr(**options)
    store[:300] = X[:300]
    for given in ("x.zarr", store):
        with pytest.raises(DataError, match=r"first at row 300.*allow_absent_chunks=True"):
            GaussianMixture().fit(given)
        np.testing.assert_array_equal(values(given, allow_absent_chunks=True), store[:])
    store[300:, 2] = X[300:, 2]  # the other chunk of these rows may well be zeros
    np.testing.assert_array_equal(values("x.zarr"), store[:])


def test_the_command_line_shows_and_allows_a_store_with_absent_rows():
    empty_zarr()[:300] = X[:300]
    assert report_of("info x.zarr")["n_rows"] == 400
    assert "--allow-absent-chunks" in report_of("fit x.zarr -k 1 --out m.npz", 3)["error"]
    assert report_of("fit x.zarr -k 1 --out m.npz --allow-absent-chunks")["n_rows"] == 400


@pytest.mark.parametrize(
    "options",
    [
        {"dtype": "i4"},
        {"dtype": "i4", "shards": (200, 2)},
        {"dtype": "bool"},
        {"fill_value": np.nan},
        {"config": {"write_empty_chunks": True}, "shards": (400, 2)},
    ],
    ids=str,
)
def test_chunks_that_equal_the_fill_value_are_data_or_missing(options):
    store = empty_zarr(**options)
    store[:] = np.where(np.arange(400)[:, None] < 300, X, store.fill_value).astype(store.dtype)
    np.testing.assert_array_equal(values("x.zarr"), store[:])
    np.testing.assert_array_equal(as_table(store).values, store[:])


def test_absent_chunks_under_a_fill_value_that_marks_missing_are_missing():
    empty_zarr(fill_value=-9.0, attributes={"missing_value": -9})[:300] = X[:300]
    assert np.isnan(values("x.zarr")[300:]).all()


def test_rows_of_a_group_are_unwritten_only_if_no_variable_stores_them():
    group = zarr.create_group("x.zarr")
    named = {"shape": (400,), "dtype": "f8", "dimension_names": ["obs"]}
    group.create_array("obs", **named)[:] = np.arange(400)
    group.create_array("rain", chunks=(100,), **named)[:200] = 1
    group.create_array("wind", chunks=(150,), **named)[:300] = 2
    with pytest.raises(DataError, match="first at row 300"):
        values("x.zarr")
    group["wind"][300:] = 3
    assert values("x.zarr").sum(axis=0).tolist() == [200, 900]


def test_unwritten_rows_in_hdf5_stop_a_fit_too():
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("x", X.shape, "f8", chunks=(100, 3))[:300] = X[:300]
        with pytest.raises(DataError, match="first at row 300"):
            GaussianMixture().fit(file["x"])
    with pytest.raises(DataError, match="first at row 300"):
        values("x.h5")
    assert not values("x.h5", allow_absent_chunks=True)[300:].any()


@pytest.mark.parametrize("dtype", ["i8", "f8"])
def test_a_store_from_convert_must_be_complete(dtype, monkeypatch):
    monkeypatch.setattr("daskem.io.output.zarr_writer._MAX_CHUNK_ROWS", 100)
    np.save("x.npy", X.astype(dtype))
    run("convert x.npy --out x.zarr")
    Path("x.zarr/c/2/0").unlink()
    for given in (read("x.zarr", allow_absent_chunks=True), zarr.open_array("x.zarr")):
        with pytest.raises(DataError, match="lacks 1 of its 4 chunks, the first at row 200"):
            GaussianMixture().fit(given)


WRITERS = {
    "x.zarr": lambda data, path, **options: data.to_zarr(path, **options),
    "v2.zarr": lambda data, path, **options: data.to_zarr(path, zarr_format=2, **options),
    "x.nc": lambda data, path, **options: data.to_netcdf(path, engine="h5netcdf", **options),
    "v3.nc": lambda data, path, **options: data.to_netcdf(path, engine="scipy", **options),
}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in WRITERS),
        ("x.zarr", {"group": "ship/log"}),
        ("x.nc", {"group": "ship/log"}),
        ("x.nc", {"unlimited_dims": ["obs"]}),
        ("v3.nc", {"unlimited_dims": ["obs"]}),
    ],
    ids=str,
)
@pytest.mark.parametrize(
    "coordinates", [{}, {"obs": X[:, 0], "lat": ("obs", X[:, 1]), "k": [1, 2]}]
)
def test_only_the_variables_of_a_dataset_are_features(name, options, coordinates):
    WRITERS[name](DATASET.assign_coords(coordinates), name, **options)
    np.testing.assert_array_equal(values(name), X)
    assert read(name, array=options.get("group")).columns == ["a", "b", "c"]


@pytest.mark.parametrize("name", WRITERS)
def test_vectors_in_several_files_match_by_name(name):
    WRITERS[name](DATASET.astype("f4").isel(obs=slice(100)), f"1{name}")
    WRITERS[name](DATASET[["c", "a", "b"]].isel(obs=slice(100, None)), f"2{name}")
    np.testing.assert_array_equal(values(f"?{name}"), np.r_[X[:100].astype("f4"), X[100:]])


@pytest.mark.slow
@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("bands", [["red", "green", "blue"], [440.5, 550, 660], [0, 1, 2]])
def test_the_columns_of_a_variable_match_by_their_coordinate(name, bands):
    data = xr.Dataset({"x": (("obs", "band"), X)}, {"band": bands})
    WRITERS[name](data, f"1{name}")
    WRITERS[name](data.isel(band=[2, 0, 1]), f"2{name}")
    np.testing.assert_array_equal(values(f"?{name}"), np.r_[X, X])
    model = GaussianMixture().fit(f"1{name}")
    np.testing.assert_array_equal(model.score_samples(f"2{name}"), model.score_samples(f"1{name}"))


@pytest.mark.parametrize(
    ("stored", "attrs", "expected"),
    [
        (np.int16([0, 1]), {"missing_value": np.float32(1e20)}, [0, 1]),
        (np.int16([0, 1]), {"missing_value": 0.5}, [0, 1]),
        (np.uint8([255, 1]), {"_FillValue": -1}, [255, 1]),
        (np.float32([1e20, 1]), {"missing_value": 1e20}, [np.nan, 1]),
        (np.int16([7, 8, 9]), {"_FillValue": 7, "missing_value": [8, 1e9]}, [np.nan, np.nan, 9]),
        (np.int8([-1, -2]), {"_Unsigned": "true", "_FillValue": -1}, [np.nan, 254]),
        (np.array([2, -1], ">i2"), {"scale_factor": 0.5, "_FillValue": -1}, [1, np.nan]),
    ],
)
def test_a_fill_value_marks_only_the_number_that_it_is(stored, attrs, expected):
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("x", data=stored[:, None]).attrs.update(attrs)
        np.testing.assert_array_equal(as_table(file["x"]).values[:, 0], expected)
    np.testing.assert_array_equal(values("x.h5")[:, 0], expected)


def test_hdf5_links_are_followed_but_add_nothing_twice():
    with h5py.File("other.h5", "w") as file:
        file["b"] = X[:, 1]
    with h5py.File("x.h5", "w") as file:
        file["run/x"] = X
        file["latest"] = h5py.SoftLink("/run/x")
        file["last_run"] = h5py.SoftLink("/run")
        file["lost"] = h5py.SoftLink("/nowhere")
        file["vectors/a"] = X[:, 0]
        file["vectors/b"] = h5py.ExternalLink("other.h5", "b")
    for array in (None, "latest", "last_run", "/last_run/x"):
        np.testing.assert_array_equal(values("x.h5", array=array), X)
    np.testing.assert_array_equal(values("x.h5", array="vectors"), X[:, :2])
    with pytest.raises(DataError, match="no array or group 'lost'"):
        read("x.h5", array="lost")


def save_hdf5(path, rows):
    with h5py.File(path, "w") as file:
        file["x"] = rows


SAVERS = {
    "x.npy": np.save,
    "x.h5": save_hdf5,
    "x.parquet": lambda path, rows: pd.DataFrame(rows, columns=list("abc")).to_parquet(path),
    "x.zarr": lambda path, rows: zarr.create_array(path, data=rows, overwrite=True),
}


@pytest.mark.parametrize(
    ("name", "opener"),
    [
        *((name, lambda path: read(path).to_dask_array()) for name in SAVERS),
        ("x.zarr", lambda path: as_table(zarr.open_array(path)).values),
        ("x.npy", lambda path: as_table(np.load(path, mmap_mode="r")).values),
    ],
)
def test_a_file_that_is_replaced_under_a_lazy_result_is_noticed(name, opener):
    SAVERS[name](name, X)
    for path in Path().rglob("*"):  # a clock may not tick between two saves
        os.utime(path, (1e9, 1e9))
    lazy = opener(name)
    np.testing.assert_array_equal(lazy, X)
    SAVERS[name](name, X[::-1])
    with pytest.raises(DataError, match="has changed since it was opened"):
        lazy.compute()


def test_a_store_may_grow_under_a_lazy_result():
    store = zarr.create_array("x.zarr", data=X, chunks=(100, 3))
    lazy = read("x.zarr").to_dask_array()
    store.append(X)
    store.attrs["note"] = "longer"
    np.testing.assert_array_equal(lazy, X)


@pytest.mark.slow
@pytest.mark.parametrize("prefix", ["", "simplecache::"])
def test_every_format_is_read_from_an_object_store_also_through_a_cache(s3, prefix):
    fs, _ = s3
    for name, save in SAVERS.items():
        save(name, X)
    pd.DataFrame(X, columns=list("abc")).to_csv("x.csv", index=False)
    for name, save in WRITERS.items():
        save(DATASET, f"labelled_{name}")
    zarr.create_array("shards.zarr", data=X, chunks=(100, 3), shards=(300, 3))
    options = {"s3": fs.storage_options} if prefix else fs.storage_options
    for path in sorted(Path().iterdir()):
        fs.put(str(path), key := f"bucket/formats{len(prefix)}/{path}", recursive=path.is_dir())
        np.testing.assert_array_equal(values(f"{prefix}s3://{key}", storage_options=options), X)
    np.testing.assert_array_equal(values(f"{prefix}{Path('x.csv').resolve()}"), X)


@pytest.mark.parametrize("name", SAVERS)
def test_a_copy_with_another_time_is_the_same_file(name):
    SAVERS[name](name, X)
    lazy = read(name).to_dask_array()
    for path in Path().rglob("*"):
        os.utime(path, (1e9, 1e9))
    np.testing.assert_array_equal(lazy, X)
