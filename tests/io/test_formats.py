import pickle
from decimal import Decimal
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr

from daskem import GaussianMixture, Mixture, families, read
from daskem.errors import ArgumentError, DataError, InputWarning
from tests.helpers import bits, blobs

pytestmark = pytest.mark.filterwarnings(
    "ignore::daskem.errors.InputWarning", "ignore:.*(Consolidated|specification)"
)
X = blobs(1000)[0]
FRAME = pd.DataFrame(X, columns=list("abc"))


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def values(*arguments, **options):
    return read(*arguments, **options).to_dask_array().compute()


def in_hdf5(name):
    with h5py.File(name, "w") as file:
        file.create_dataset("run/x", data=X, chunks=(100, 3), compression="gzip")
        file["run/time"] = np.arange(1000)


STORES = {
    "v2.zarr": lambda name: zarr.create_array(name, data=X, chunks=(300, 3), zarr_format=2),
    "sharded.zarr": lambda name: zarr.create_array(name, data=X, chunks=(50, 3), shards=(200, 3)),
    "by_column": lambda name: zarr.create_array(name, data=X, chunks=(300, 1)),
    "group.zarr": lambda name: zarr.create_group(name).create_array("deep/x", data=X),
    "inner.zarr/x": lambda name: zarr.create_group("inner.zarr").create_array("x", data=X),
    "vectors.zarr": lambda name: FRAME.to_xarray().to_zarr(name),
    "c.npy": lambda name: np.save(name, X),
    "fortran.npy": lambda name: np.save(name, X.copy("F")),
    "big_endian.npy": lambda name: np.save(name, X.astype(">f8")),
    "x.h5": in_hdf5,
    "x.PARQUET": lambda name: FRAME.to_parquet(name, row_group_size=300),
    "indexed.parquet": lambda name: FRAME.set_axis(np.arange(1000) ** 2).to_parquet(name),
    "x.csv": lambda name: FRAME.to_csv(name, index=False),
}


@pytest.mark.parametrize("name", STORES)
def test_a_scheduler_passes_blocks_on_without_access_to_their_files(name):
    STORES[name](name)
    sent, top = pickle.dumps(read(name)), Path(name.partition("/")[0])
    top.rename("away")
    sent = pickle.dumps(pickle.loads(sent))
    Path("away").rename(top)
    np.testing.assert_array_equal(pickle.loads(sent).to_dask_array(), X)


@pytest.mark.slow
@pytest.mark.parametrize("name", STORES)
def test_every_format_fits_as_the_array_does_here_and_on_workers(name, client):
    STORES[name](name)
    model = GaussianMixture(3, random_state=0)
    expected, labels = bits(model.fit(X)), model.predict(X)
    assert bits(model.fit(name)) == expected
    with client.as_current():
        assert bits(model.fit(name)) == expected
        np.testing.assert_array_equal(model.predict(name), labels)


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(
    "encoding",
    [
        {},
        {"_FillValue": -9999.0},
        {"dtype": "float32", "_FillValue": 1e20},
        {"dtype": "int16", "scale_factor": 0.01, "add_offset": 5.0, "_FillValue": -32768},
    ],
)
def test_what_xarray_wrote_reads_as_xarray_reads_it(zarr_format, encoding):
    rows = np.where(np.arange(3000).reshape(-1, 3) % 7, X, np.nan)
    rows[1] = 0
    cube = xr.Dataset({"x": (("row", "band"), rows)}, {"band": ["red", "green", "blue"]})
    cube.to_zarr("x.zarr", zarr_format=zarr_format, encoding={"x": encoding})
    expected = xr.open_zarr("x.zarr").x.to_numpy()
    for path in ("x.zarr", "x.zarr/x"):
        np.testing.assert_allclose(values(path), expected, rtol=1e-12)
        assert read(path).columns == ["red", "green", "blue"]
    model = GaussianMixture().fit(zarr.open_array("x.zarr/x"))
    assert model.n_missing_.sum() == np.isnan(expected).sum()


def test_globs_follow_the_numbers_in_names():
    for i, part in enumerate(np.split(X, 20)):
        np.save(f"part{i}.npy", part)
    np.testing.assert_array_equal(values("part*.npy"), X)
    np.save("part20.npy", X[:, :2])
    with pytest.raises(DataError, match=r"part20\.npy and .* differ in their columns"):
        read("part*.npy")


def test_hive_partitions_are_filters_and_no_features():
    frame = FRAME.assign(year=np.repeat([2023, 2024], 500), town=["Ayr", "Ely"] * 500)
    frame.to_parquet("sales", partition_cols=["year"], row_group_size=100, index=False)
    with pytest.warns(InputWarning, match=r"'town' \(no numbers\), 'year' \(a partition\)"):
        np.testing.assert_array_equal(values("sales"), X)
    filters = [("Year", ">=", "2024"), ("town", "in", ["Ely"]), ("a", "<", 12)]
    expected = frame.query("year >= 2024 and town == 'Ely' and a < 12")[["b", "year"]]
    for path in ("sales", "sales/*/*.parquet", "sales/year=2024"):
        np.testing.assert_array_equal(values(path, ["b", "year"], filters=filters), expected)
    with pytest.raises(DataError, match=r"has no rows.*filters"):
        read("sales", filters=[("year", "==", 1999)])
    with pytest.raises(ArgumentError, match="the columns are 'a'"):
        read("sales", filters=[("month", "==", 1)])


@pytest.mark.parametrize("kind", [pa.list_(pa.float32()), pa.list_(pa.float32(), 2)])
def test_lists_decimals_and_nulls_are_numbers(kind):
    prices = [Decimal("0.10"), None, Decimal("1234.57")]
    columns = {"v": pa.array([[1, 2], [5, 6], [3, None]], kind), "price": prices}
    pq.write_table(pa.table(columns | {"n": [1, None, 3], "ok": [True, False, None]}), "x.pq")
    assert read("x.pq").columns == ["v[0]", "v[1]", "price", "n", "ok"]
    nan = np.nan
    expected = [[1, 2, 0.1, 1, 1], [5, 6, nan, nan, 0], [3, nan, 1234.57, 3, nan]]
    np.testing.assert_array_equal(values("x.pq"), expected)
    assert values("x.pq", ["v"]).dtype == np.float32


def test_a_null_list_is_missing_and_a_short_one_is_an_error():
    pq.write_table(pa.table({"v": [None, [1, 2]]}), "x.pq")
    np.testing.assert_array_equal(values("x.pq"), [[np.nan, np.nan], [1, 2]])
    pq.write_table(pa.table({"v": [[1, 2], [3], [4, 5, 6]]}), "x.pq")
    with pytest.raises(DataError, match="lists of 1 number, but others have 2"):
        values("x.pq")


def test_files_whose_columns_differ_lose_none():
    pq.write_table(pa.table({"a": [1]}), "1.parquet")
    pq.write_table(pa.table({"b": [2], "a": [0.5]}), "2.parquet")
    with pytest.warns(InputWarning, match=r"1\.parquet lacks 'b'"):
        np.testing.assert_array_equal(values("*.parquet"), [[1, np.nan], [0.5, 2]])


def test_a_mixed_table_in_a_file_fits_as_its_frame_does_and_predicts_by_name():
    frame = FRAME.assign(town=np.where(X[:, 0] > 4, "Ayr", "Ely"), w=np.arange(1000) % 3)
    frame.astype({"town": "category"}).assign(id=frame.index.map("c{}".format)).to_parquet("x.pq")
    family = families.Product(
        {("a", "b", "c"): families.Gaussian(), "town": families.Categorical()}
    )
    model, X_ = Mixture(family, 3, random_state=0), frame.drop(columns="w")
    expected = bits(model.fit(X_, sample_weight=frame.w))
    assert bits(model.fit("x.pq", sample_weight="w")) == expected
    frame[frame.columns[::-1]].rename(columns=str.upper).to_csv("y.csv")
    np.testing.assert_array_equal(model.score_samples("y.csv"), model.score_samples(X_))
    frame.drop(columns="b").to_csv("y.csv")
    with pytest.raises(DataError, match="no column 'b'"):
        model.predict("y.csv")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("two.zarr", r"holds x \(1000, 3\), y \(1000, 3\). Choose one .*--array"),
        ("cube.npy", r"shape \(2, 2, 2\)"),
        ("cut.npy", "cut short"),
        ("cut.parquet", "Cannot read cut.parquet as parquet"),
        ("cut.h5", "Cannot read cut.h5 as hdf5"),
        ("cut.xlsx", "Cannot tell what"),
        ("cut.*", "several formats"),
        ("absent.zarr", "does not exist"),
    ],
)
def test_what_is_no_table_names_its_cause(tmp_path, name, message):
    zarr.save_group("two.zarr", x=X, y=X)
    np.save("cube.npy", np.ones((2, 2, 2)))
    np.save("x.npy", X)
    for suffix in ("npy", "parquet", "h5", "xlsx"):
        (tmp_path / f"cut.{suffix}").write_bytes((tmp_path / "x.npy").read_bytes()[:-8])
    with pytest.raises(DataError, match=message):
        read(name)
    assert read("two.zarr", array="y").shape == (1000, 3)


def test_partitions_keep_their_spelling_and_hidden_folders_stay_out(tmp_path):
    for folder in ("f=9.5/zip=01234", "f=10.5/zip=10115", "_temporary/0"):
        (tmp_path / folder).mkdir(parents=True)
        pd.DataFrame({"x": [1.0]}).to_parquet(tmp_path / folder / "p.parquet")
    table = read(tmp_path / "**" / "*.parquet", filters=[("f", ">", "9")])
    actual = pa.table(table.read_keys(["f", "zip"])).to_pydict()
    assert actual == {"f": [9.5, 10.5], "zip": ["01234", "10115"]}


def test_dates_coordinates_and_bounds_are_no_features(tmp_path):
    variables = {"a": ("t", X[:, 0]), "when": ("t", np.arange(len(X)).astype("datetime64[D]"))}
    coords = {"t": ("t", X[:, 1], {"bounds": "t_bnds"}), "lat": ("t", X[:, 2])}
    xr.Dataset(variables | {"t_bnds": (("t", "nv"), X[:, :2])}, coords).to_zarr(tmp_path / "x.zarr")
    with pytest.warns(InputWarning, match=r"'lat' \(a coordinate\), 't' .*'when' \(dates\)"):
        assert list(GaussianMixture().fit(tmp_path / "x.zarr").feature_names_in_) == ["a"]


def test_a_filter_that_leaves_no_rows_is_quoted(tmp_path):
    pd.DataFrame({"x": [1.5, 2.5], "day": ["a", "b"]}).to_parquet(tmp_path / "t.parquet")
    with pytest.raises(DataError, match="no rows that pass the filter day == 'c' and x > 1"):
        read(tmp_path / "t.parquet", filters=[("day", "==", "c"), ("x", ">", 1)])
