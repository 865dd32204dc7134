import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import xarray as xr

import daskem
from daskem import GaussianMixture
from daskem.errors import DataError
from tests.cli.running import report_of, run, started
from tests.helpers import bits

RNG = np.random.default_rng(0)
DIMS = "time", "y", "x"
KINDS = RNG.integers(2, size=(6, 7, 9))
IS_SEA = RNG.random((7, 9)) < 0.8
DAYS = pd.date_range("2020-01-01", periods=6)
FIT = "-k 2 --seed 0 --no-search"


def variable():
    values = np.where(IS_SEA, RNG.normal(size=KINDS.shape) + 6 * KINDS, np.nan).round(2)
    return DIMS, values, {"grid_mapping": "crs"}


CUBE = xr.Dataset(
    {
        "heat": variable(),
        "salt": variable(),
        "crs": ((), 0, {"grid_mapping_name": "transverse_mercator"}),
        "time_bnds": (("time", "nv"), np.c_[DAYS, DAYS + pd.Timedelta("1D")]),
    },
    {
        "time": ("time", DAYS, {"bounds": "time_bnds"}),
        "y": ("y", 70.0 - 10 * np.arange(7), {"units": "m"}),
        "x": 10.0 * np.arange(9),
        "area": (("y", "x"), 1 + RNG.random((7, 9))),
        "height": 2.0,
    },
    {"title": "A sea"},
)
CUBE["time"].encoding = {"units": "hours since 2000-01-01", "dtype": "float64"}
CUBE["heat"].encoding = {"dtype": "int16", "scale_factor": 0.01, "_FillValue": -32768}
pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata is currently not part")


def save_days():
    Path("days").mkdir()
    for i, days in enumerate([slice(4, 6), slice(0, 1), slice(1, 4)]):
        CUBE.isel(time=days).to_netcdf(f"days/{i}.nc", engine="h5netcdf")


SAVERS = {
    "cube.zarr": lambda: CUBE.chunk(time=4, y=4).to_zarr("cube.zarr"),
    "old.zarr": lambda: CUBE.to_zarr("old.zarr", zarr_format=2),
    "cube.nc": lambda: CUBE.to_netcdf("cube.nc", engine="h5netcdf"),
    "classic.nc": lambda: CUBE.to_netcdf("classic.nc", engine="scipy"),
    "days": save_days,
}


def saved(path):
    SAVERS[path]()
    return path


def opened(path, **options):
    engine = "zarr" if path.endswith(".zarr") else "scipy" if "classic" in path else "h5netcdf"
    return xr.load_dataset(path, engine=engine, **options)


def estimator(**settings):
    return GaussianMixture(2, random_state=0, search=False, **settings)


@pytest.fixture(scope="module")
def fitted():
    return estimator().fit(CUBE)


@pytest.fixture
def model(fitted):
    fitted.save("model.npz")
    return fitted


def assert_on_the_grid(actual):
    for name in (*CUBE.coords, "crs", "time_bnds"):
        xr.testing.assert_identical(actual[name].variable, CUBE[name].variable)
    assert actual["time"].encoding["units"] == "hours since 2000-01-01"
    assert actual.attrs["title"] == "A sea"
    assert {array.attrs["grid_mapping"] for array in actual.values()} == {"crs"}


@pytest.mark.parametrize("path", SAVERS)
def test_a_store_reads_as_the_cube_that_was_saved(path):
    actual = daskem.read(saved(path))
    xr.testing.assert_allclose(actual, CUBE.set_coords(["crs", "time_bnds"]))


@pytest.mark.slow
@pytest.mark.parametrize(("path", "dims"), [("cube.zarr", None), ("cube.nc", "time")])
def test_a_command_and_a_path_fit_as_python_does_on_the_dataset(path, dims):
    flags = f"--feature-dims {dims}" if dims else ""
    report = report_of(f"fit {saved(path)} {FIT} {flags} --weights area --out m.npz")
    with xr.open_dataset(path, engine="h5netcdf" if dims else "zarr") as dataset:
        dataset = dataset[["heat", "salt"] if dims else list(daskem.read(path))]
        expected = estimator(feature_dims=dims).fit(dataset, sample_weight="area")
    assert bits(daskem.load("m.npz")) == bits(expected)
    assert bits(estimator(feature_dims=dims).fit(path, sample_weight="area")) == bits(expected)
    assert report["columns"] == list(expected.feature_names_in_)
    score = report_of(f"score m.npz {path}")
    assert score["score"] == pytest.approx(expected.score(CUBE))
    assert score["n_rows"] == (IS_SEA if dims else KINDS).size


@pytest.mark.slow
def test_flags_choose_variables_and_give_them_families():
    counts = CUBE.assign(count=(DIMS, 9 * KINDS), note=("time", list("abcdef")), version=3)
    counts.to_netcdf("counts.nc", engine="h5netcdf")
    flags = "--family poisson:count --family gaussian --exclude salt"
    report = report_of(f"fit counts.nc {FIT} {flags} --out m.npz")
    assert (report["columns"], report["left_out"]) == (
        ["heat", "count"],
        ["salt", "note", "version"],
    )
    assert "'note' (no numbers)" in report["warnings"][0]
    assert sorted(np.round(report["means"])[:, 1]) == [0, 9]
    assert report_of(f"fit counts.nc {FIT} --array salt --out m.npz")["columns"] == ["salt"]
    assert (
        "no variable 'sugar'" in run(f"fit counts.nc {FIT} --columns sugar --out m.npz", 3).output
    )
    assert report_of("info counts.nc")["n_rows"] == KINDS.size


@pytest.mark.slow
def test_select_update_and_report_take_a_cube(model):
    path = saved("cube.nc")
    assert report_of(f"select {path} -k 1-3 --seed 0")["best"]["n_components"] == 2
    updated = report_of(f"update model.npz {path} --out new.npz")
    expected = daskem.load("model.npz").partial_fit(opened(path))
    np.testing.assert_allclose(updated["means"], expected.means_)
    assert report_of(f"report model.npz {path} --out page.html")["n_rows"] == KINDS.size


@pytest.mark.slow
def test_a_model_of_one_map_reads_a_store_that_is_otherwise_a_table():
    day = CUBE[["salt"]].isel(time=0)
    day.to_netcdf("map.nc", engine="h5netcdf")
    assert daskem.read("map.nc").shape == IS_SEA.shape
    run(f"fit map.nc {FIT} --feature-dims= --out m.npz")
    run("predict m.npz map.nc --out labels.zarr")
    expected = estimator().fit(day).predict(day)
    xr.testing.assert_equal(opened("labels.zarr")["label"], expected.compute())
    assert "is a table" in run(f"fit x.npy {FIT} --feature-dims band --out m.npz", 2).output


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "out"), [("cube.zarr", "out.zarr"), ("days", "out.zarr"), ("cube.zarr", "out.nc")]
)
def test_predict_writes_a_cube_with_the_coordinates_and_the_grid_mapping(model, path, out):
    command = f"predict model.npz {saved(path)} --out {out}"
    run(command)
    report = report_of(f"{command} --probabilities --log-density --anomaly-rate 0.1")
    actual = opened(out)
    assert_on_the_grid(actual)
    expected = model.assign(CUBE, probabilities=True, anomaly_rate=0.1).compute()
    xr.testing.assert_allclose(actual, expected)
    assert dict(actual.dtypes) == dict(expected.dtypes)
    assert (actual["label"].values[:, ~IS_SEA] == -1).all()
    assert report["n_anomalies"] == expected["anomaly"].sum()
    assert "exists" in run(f"convert {path} --out {out}", 2).output


def test_a_table_of_results_has_the_coordinates_as_keys(model):
    run(f"predict model.npz {saved('cube.zarr')} --out scored/ --keys salt --partition-by y")
    actual = pq.read_table("scored").to_pandas().astype({"y": float}).set_index(list(DIMS))
    expected = CUBE[["salt"]].assign(label=model.predict(CUBE)).drop_vars("crs").to_dataframe(DIMS)
    assert set(actual) == {"area", "height", "salt", "label"}
    for name in actual:
        np.testing.assert_allclose(actual[name].loc[expected.index], expected[name])


@pytest.mark.slow
@pytest.mark.parametrize(("path", "out"), [("classic.nc", "out.zarr"), ("old.zarr", "out.nc")])
def test_convert_keeps_a_cube_and_its_packing(path, out):
    run(f"convert {saved(path)} --out {out}")
    actual = opened(out)
    assert_on_the_grid(actual)
    xr.testing.assert_equal(actual.reset_coords(), opened(path).reset_coords())
    assert actual["heat"].encoding["dtype"] == np.int16


@pytest.mark.slow
def test_convert_gives_a_cube_another_type_or_a_row_for_each_cell():
    path = saved("cube.nc")
    run(f"convert {path} --out out.zarr --dtype float32 --keys salt")
    assert dict(opened("out.zarr").dtypes) == {"heat": np.float32, "salt": np.float64}
    run(f"convert {path} --out out.parquet --feature-dims time --columns salt")
    table = pd.read_parquet("out.parquet")
    np.testing.assert_array_equal(table["x"], np.tile(CUBE["x"], 7))
    np.testing.assert_array_equal(
        table.filter(like="salt[time=").T, CUBE.salt.values.reshape(6, -1)
    )
    assert "only hold a cube" in run("convert x.npy --out rows.nc", 2).output


@pytest.mark.slow
@pytest.mark.parametrize("coords", [{"station": np.arange(40) * 2.5}, {}])
@pytest.mark.parametrize("dims", [("station", "depth"), ("depth", "station")])
def test_a_model_of_profiles_reads_one_matrix_as_a_cube(dims, coords):
    values = np.random.default_rng(1).normal(size=(40, 3)) + 6 * (np.arange(40) % 2)[:, None]
    profiles = xr.Dataset({"heat": (("station", "depth"), values)}, {"depth": [0, 5, 9], **coords})
    profiles.transpose(*dims).to_netcdf("profiles.nc", engine="h5netcdf")
    run(f"fit profiles.nc {FIT} --feature-dims depth --out m.npz")
    run("predict m.npz profiles.nc --out labels.nc")
    model = daskem.load("m.npz")
    xr.testing.assert_equal(opened("labels.nc")["label"], model.predict(profiles).compute())
    run("sample m.npz -n 9 --out rows.zarr")
    assert report_of("score m.npz rows.zarr")["n_rows"] == 9


@pytest.mark.slow
@pytest.mark.parametrize("invalid", ["missing", "omit"])
def test_convert_takes_the_infinite_values_out_of_a_cube(invalid):
    clean = CUBE.assign(count=(DIMS, KINDS), note=("time", list("abcdef")), floor=CUBE["area"] * 2)
    clean = clean.assign(salt=clean["salt"].fillna(1), scale=0.5, slope=("x", np.arange(9.0)))
    broken = clean.copy(deep=True)
    broken["salt"][[1, 2], 3, 4] = np.inf
    broken["salt"][2, 6, 0] = -np.inf
    broken.to_netcdf("broken.nc", engine="h5netcdf")
    command = f"convert broken.nc --feature-dims time --invalid {invalid}"
    report = report_of(f"{command} --out out.zarr")
    assert (list(report["n_invalid"].values()), report["n_invalid_rows"]) == ([1, 2], 2)
    assert list(report["n_invalid"]) == [f"salt[time={day}]" for day in DAYS[1:3]]
    is_valid = np.isfinite(broken["salt"])
    masked = ["salt", "heat", "count", "floor"] if invalid == "omit" else ["salt"]
    is_kept = is_valid.all("time") if invalid == "omit" else is_valid
    actual = opened("out.zarr")
    for name in ("salt", "heat", "count", "floor", "scale", "slope"):
        expected = clean[name].where(is_kept) if name in masked else clean[name]
        np.testing.assert_allclose(actual[name], expected, atol=1e-6)
    run(f"{command} --out out.parquet")
    assert pd.read_parquet("out.parquet").filter(like="salt").isna().sum().sum() == (
        actual["salt"].isnull().sum()
    )


@pytest.mark.slow
def test_an_unpacked_cube_has_no_packed_range_and_no_type_that_netcdf_lacks():
    ranged = CUBE.copy(deep=True)
    ranged["heat"].attrs["valid_range"] = np.int16([-2000, 2000])
    ranged["salt"].attrs["valid_min"] = -50.0
    ranged.to_netcdf("ranged.nc", engine="h5netcdf")
    run("convert ranged.nc --out packed.nc")
    assert "valid_range" in opened("packed.nc")["heat"].attrs
    run("convert ranged.nc --out out.nc --dtype float16")
    actual = opened("out.nc")
    assert "valid_range" not in actual["heat"].attrs
    assert actual["salt"].attrs["valid_min"] == -50
    assert actual["salt"].dtype == np.float32
    np.testing.assert_array_equal(actual["salt"], CUBE["salt"].astype(np.float16))


def test_files_in_different_units_are_not_joined():
    for day, units in enumerate(["K", "degC"]):
        heat = CUBE["heat"][day : day + 1].assign_attrs(units=units)
        heat.to_netcdf(f"{day}.nc", engine="h5netcdf")
    with pytest.raises(DataError, match="'heat' in the units 'K', 'degC'"):
        daskem.read(["0.nc", "1.nc"])


def test_tiles_join_with_the_corner_of_the_first_but_not_across_projections():
    def save_tile(path, columns, **projection):
        tile = CUBE.isel(x=columns).copy(deep=True)
        tile["crs"].attrs |= {"GeoTransform": f"{10 * columns.start} 10 0 70 0 -10", **projection}
        tile.to_netcdf(path, engine="h5netcdf")

    save_tile("west.nc", slice(0, 4), longitude_of_central_meridian=9.0)
    save_tile("east.nc", slice(4, 9), longitude_of_central_meridian=9)
    save_tile("other.nc", slice(4, 9), longitude_of_central_meridian=15.0)
    assert daskem.read(["east.nc", "west.nc"])["crs"].attrs["GeoTransform"] == "0 10 0 70 0 -10"
    with pytest.raises(DataError, match="'crs' differ in 'longitude_of_central_meridian'"):
        daskem.read(["other.nc", "west.nc"])


@pytest.mark.slow
def test_files_with_other_packings_join_without_loss_and_other_grids_are_refused():
    late = CUBE.isel(time=slice(3, None)).copy(deep=True)
    late["heat"] = late["heat"].copy(data=1000 * late["heat"].values)
    late["heat"].encoding = {}
    CUBE.isel(time=slice(3)).to_netcdf("a.nc", engine="h5netcdf")
    late.to_netcdf("b.nc", engine="h5netcdf")
    run("convert a.nc b.nc --out both.zarr")
    np.testing.assert_allclose(opened("both.zarr")["heat"][3:], late["heat"])
    late.assign_coords(area=2 * late["area"]).to_netcdf("b.nc", engine="h5netcdf")
    assert "Cannot join" in run("convert a.nc b.nc --out both.zarr", 3).output


@pytest.mark.slow
def test_a_converted_cube_that_lacks_a_chunk_is_refused():
    run(f"convert {saved('cube.nc')} --out out.zarr")
    Path("out.zarr/salt/c/0/0/0").unlink()
    assert "lacks 1 of its 1 chunk," in run(f"fit out.zarr {FIT} --out m.npz", 3).output
    allowed = daskem.read("out.zarr", allow_absent_chunks=True)
    np.testing.assert_array_equal(allowed["salt"], opened("out.zarr")["salt"])


def test_a_number_can_be_named_as_missing():
    CUBE[["salt"]].fillna(-99.9).to_netcdf("filled.nc", engine="h5netcdf")
    np.testing.assert_array_equal(daskem.read("filled.nc", na_values=[-99.9]).salt, CUBE.salt)


@pytest.mark.slow
def test_a_cube_that_is_replaced_stops_a_lazy_result_and_a_failure_keeps_the_old_output(model):
    labels = model.predict(saved("cube.nc"))
    run("predict model.npz cube.nc --out out.zarr")
    CUBE.assign(salt=CUBE["salt"].fillna(np.inf)).to_netcdf("cube.nc", engine="h5netcdf")
    with pytest.raises(DataError, match="has changed"):
        labels.compute()
    assert "isel(time=0" in run("predict model.npz cube.nc --out out.zarr", 3).output
    np.testing.assert_array_equal(opened("out.zarr")["label"], model.predict(CUBE))
    assert not [name for name in os.listdir() if "staging" in name]  # noqa: PTH208


@pytest.mark.slow
def test_workers_read_and_write_cubes_on_s3(model, s3):
    fs, environment = s3
    fs.put(saved("cube.nc"), "bucket/cube.nc")
    for line in (
        "convert s3://bucket/cube.nc --out s3://bucket/cube.zarr",
        "predict model.npz s3://bucket/cube.zarr --out s3://bucket/out.zarr --workers 2",
        "predict model.npz s3://bucket/cube.nc --out s3://bucket/out.nc",
    ):
        process = started(f"{line} --json", env=environment, stderr=subprocess.DEVNULL)
        report = json.loads(process.communicate()[0])
        assert report["exit_code"] == 0, report
    for out in ("out.zarr", "out.nc"):
        fs.get(f"bucket/{out}", out, recursive=out.endswith(".zarr"))
        assert_on_the_grid(opened(out))
        np.testing.assert_array_equal(opened(out)["label"], model.predict(CUBE))
