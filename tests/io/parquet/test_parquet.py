"""Parquet datasets as their writers leave them, and filters on their rows."""

import datetime
import json
import sys
from decimal import Decimal
from pathlib import Path

import deltalake
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from daskem import GaussianMixture, read
from daskem.errors import ArgumentError, DataError

pytestmark = pytest.mark.filterwarnings("ignore::daskem.errors.InputWarning")


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, **columns):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def xs(source, *terms):
    return read(source, filters=list(terms) or None)["x"].compute().tolist()


@pytest.mark.parametrize("layout", ["folders", "column"])
@pytest.mark.parametrize(
    ("comparison", "value", "kept"),
    [
        ("<=", "6", [1, 2, 6]),
        ("<=", 6, [1, 2, 6]),
        (">", "02", [6, 10, 12]),
        (">=", 2.5, [6, 10, 12]),
        ("==", "2", [2]),
        ("=", "02", [2]),
        ("!=", 6, [1, 2, 10, 12]),
        ("in", ["1", "12"], [1, 12]),
        ("not in", [1, 2], [6, 10, 12]),
    ],
)
def test_padded_numbers_are_filtered_as_numbers(layout, comparison, value, kept):
    months = [1, 2, 6, 10, 12]
    if layout == "column":
        write("t/all.parquet", x=months, month=[f"{month:02}" for month in months])
    else:
        for month in months:
            write(f"t/month={month:02}/part.parquet", x=[month])
    assert xs("t", ("month", comparison, value)) == kept


def test_codes_that_differ_only_in_their_zeros_stay_distinct():
    write("t/zip=01234/p.parquet", x=[1])
    write("t/zip=1234/p.parquet", x=[2])
    assert xs("t", ("zip", "==", "01234")) == [1]
    assert xs("t", ("zip", "==", "1234")) == [2]


@pytest.mark.parametrize("limit", ["2024-01-10", datetime.date(2024, 1, 10)])
def test_dates_in_folder_names_are_filtered_as_dates(limit):
    for day in (2, 9, 10, 21):
        write(f"t/day=2024-1-{day}/p.parquet", x=[day])
    assert xs("t", ("day", "<", limit)) == [2, 9]


def test_a_partition_that_a_filter_rules_out_is_not_opened():
    write("t/month=01/p.parquet", x=[1, 2])
    Path("t/month=11").mkdir()
    Path("t/month=11/p.parquet").write_text("damaged")
    assert xs("t", ("month", "<", "6"), ("x", ">", 1)) == [2]


DAYS = pd.date_range("2024-01-01", periods=4)
COLUMNS = {
    "int": pa.array([1, 2, 3, 4], pa.int8()),
    "wide": pa.array([2**63 + i for i in range(4)], pa.uint64()),
    "float": pa.array([0.1, 0.2, np.nan, 0.4], pa.float32()),
    "decimal": [Decimal(f"0.{i}0") for i in (1, 2, 3, 4)],
    "date": DAYS.date,
    "time": DAYS,
    "zoned": DAYS.tz_localize("Asia/Tokyo"),
    "flag": [True, False, True, False],
    "town": pa.array(["Ayr", "Ely", "Ayr", None]).dictionary_encode(),
}


@pytest.mark.parametrize(
    ("term", "kept"),
    [
        (("int", ">=", 2.5), [2, 3]),
        (("int", "<", "2.5"), [0, 1]),
        (("int", "!=", 2.5), [0, 1, 2, 3]),
        (("int", "<", 1000), [0, 1, 2, 3]),
        (("int", "in", [1, 2.5, "4", 1000]), [0, 3]),
        (("int", "not in", [2.5, 3.0]), [0, 1, 3]),
        (("wide", ">", str(2**63 + 1)), [2, 3]),
        (("wide", ">", 0.5), [0, 1, 2, 3]),
        (("float", ">", 0), [0, 1, 3]),
        (("float", "<=", "0.2"), [0, 1]),
        (("float", "in", [0.1, 0.4]), [0, 3]),
        (("decimal", ">", 0.2), [2, 3]),
        (("decimal", ">=", "0.205"), [2, 3]),
        (("date", ">=", "2024-01-03"), [2, 3]),
        (("date", ">=", datetime.datetime(2024, 1, 2, 12)), [2, 3]),
        (("date", "in", ["2024-01-02"]), [1]),
        (("time", "<", datetime.date(2024, 1, 3)), [0, 1]),
        (("time", ">", "2024-01-02 00:00:01"), [2, 3]),
        (("zoned", "==", "2024-01-02"), [1]),
        (("flag", "==", "true"), [0, 2]),
        (("town", "!=", "Ayr"), [1]),
        (("town", "in", "Ayr"), [0, 2]),
    ],
    ids=str,
)
def test_a_filter_compares_with_the_value_as_it_was_given(term, kept):
    write("t.parquet", x=range(4), **COLUMNS)
    assert xs("t.parquet", term) == kept


@pytest.mark.parametrize(
    "term", [("int", "==", "many"), ("town", "<", 3), ("date", ">", "01/02/2024"), ("x", "~", 1)]
)
def test_a_filter_that_means_nothing_is_refused(term):
    write("t.parquet", x=range(4), **COLUMNS)
    with pytest.raises(ArgumentError, match="Cannot filter by"):
        xs("t.parquet", term)


@pytest.mark.parametrize("filters", [[], [[]], "x>1", ["x>1"], ("x", ">", 1), {"x": 1}], ids=str)
def test_filters_of_another_form_are_refused_with_an_example(filters):
    write("day=1/t.parquet", x=range(4))
    with pytest.raises(ArgumentError, match=r"Give a list of \(column, operator, value\)"):
        read("day=1/t.parquet", filters=filters)


@pytest.mark.parametrize("filters", [[("new", ">", 1)], pc.field("new") > 1])
def test_a_filter_may_name_a_column_that_only_later_files_have(filters):
    write("t/1.parquet", x=[1])
    write("t/2.parquet", x=[2, 3], new=[1, 2])
    assert read("t", filters=filters)["x"].compute().tolist() == [3]


@pytest.mark.parametrize("nothing", [[np.nan], pa.array([None], pa.float64()), [None]])
def test_a_column_without_values_on_one_day_keeps_the_type_of_the_others(nothing):
    write("t/1.parquet", x=[1], note=nothing, v=nothing, y=pa.array([None], pa.string()))
    write("t/2.parquet", x=[2], note=["late"], v=[[3, 4]], y=[5.5])
    table = read("t")
    np.testing.assert_array_equal(table.to_dask_array(), [[1, *[np.nan] * 3], [2, 3, 4, 5.5]])
    assert pa.table(table.read_keys(["note"]))["note"].to_pylist() == [None, "late"]


def test_a_column_whose_type_changes_stops_only_those_who_use_it():
    write("t/1.parquet", x=[1], code=[7], tags=[["a"]])
    write("t/2.parquet", x=[2], code=["A7"], tags=[{"a": 1}])
    assert xs("t") == [1, 2]
    with pytest.raises(DataError, match=r"'code' holds int64 in .*1\.parquet, but string in"):
        read("t").to_dask_array()


def test_an_integer_that_the_floats_of_another_day_cannot_hold_is_named():
    write("t/1.parquet", id=[2**60 + 1])
    write("t/2.parquet", id=[1.5])
    with pytest.raises(DataError, match=r"1\.parquet .*'id' is int64 here, but double"):
        read("t").read_keys(["id"])


def test_both_zeros_are_in_a_list_with_zero():
    write("t.parquet", x=range(3), f=[-0.0, 0.0, 1.0])
    assert xs("t.parquet", ("f", "in", [0])) == [0, 1]


def test_a_part_without_rows_decides_nothing():
    pd.DataFrame({"x": pd.Series([], dtype=str), "old": []}).to_parquet("0.parquet")
    pd.DataFrame().to_parquet("1.parquet")
    write("2.parquet", x=[1.5])
    assert read("*.parquet").to_dask_array().compute().tolist() == [[1.5]]


@pytest.mark.parametrize("name", [None, "visit"])
def test_an_index_that_any_file_stores_is_no_feature(name):
    frame = pd.DataFrame({"x": np.arange(10.0) ** 2}).rename_axis(name)
    frame.to_parquet("1.parquet")
    frame.iloc[[0, 1, 5]].to_parquet("2.parquet")
    assert read("*.parquet").columns == ["x"]


def test_an_index_stays_one_after_a_copy_without_its_metadata():
    write("t.parquet", x=[1, 2, 3], __index_level_0__=[7, 7, 9])
    assert read("t.parquet").columns == ["x"]


def test_a_tensor_is_a_column_for_each_item():
    items = np.arange(12, dtype=np.float32).reshape(3, 2, 2)
    write("t.parquet", image=pa.FixedShapeTensorArray.from_numpy_ndarray(items))
    np.testing.assert_array_equal(read("t.parquet").to_dask_array(), items.reshape(3, 4))


@pytest.fixture
def lake():
    """A Delta table in which each of x = 1 and x = 2 still lies in a file that is not live."""
    old = pa.table({"x": [1.0, 2, 3, 4], "day": ["01", "a b", "a b", None]})
    deltalake.write_deltalake("lake", old, partition_by=["day"])
    deltalake.DeltaTable("lake").delete("x <= 2")
    new = pa.table({"x": [5, np.nan], "day": ["01", "01"], "y": [6.0, 7]})
    deltalake.write_deltalake("lake", new, mode="append", schema_mode="merge")
    return Path("lake")


def test_a_delta_table_gives_its_live_rows(lake):
    positive = "x", ">", 0
    for source in (lake, "lake/*/*.parquet", list(lake.glob("day*/*.parquet"))):
        assert sorted(xs(source, positive)) == [3, 4, 5]
    assert xs("lake/day=01", positive) == xs(lake, positive, ("day", "==", 1)) == [5]
    table = read(lake, filters=[positive])
    assert table.columns == ["x", "y"]
    keys = pa.table(table.read_keys(["x", "day"])).sort_by("x")
    assert keys["day"].to_pylist() == ["a b", None, "01"]
    assert GaussianMixture().fit(read(lake, "x")).means_ == pytest.approx(4)


def test_a_delta_table_is_never_read_as_a_plain_folder(lake, monkeypatch):
    write("other/p.parquet", x=[1.0])
    with pytest.raises(DataError, match="Delta table among other files"):
        read(".")
    features = {"readerFeatures": ["deletionVectors"], "writerFeatures": ["deletionVectors"]}
    protocol = {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}}
    (lake / "_delta_log" / f"{3:020}.json").write_text(json.dumps(protocol))
    with pytest.raises(DataError, match=r"Cannot read the Delta table .*deletionVectors"):
        read(lake)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(DataError, match=r"daskem\[delta\]"):
        read(lake)


@pytest.mark.parametrize("source", ["t", "t/data", "t/data/day=1", "t/**/*.parquet"])
@pytest.mark.parametrize(
    ("name", "sign"),
    [("Iceberg", "metadata/v1.metadata.json"), ("Hudi", "data/.hoodie/hoodie.properties")],
)
def test_other_tables_with_a_log_are_refused(source, name, sign):
    write("t/data/day=1/p.parquet", x=[1])
    Path("t", sign).parent.mkdir()
    Path("t", sign).write_text("{}")
    with pytest.raises(DataError, match=f"Apache {name} table"):
        read(source)
    assert xs("t/data/day=1/p.parquet") == [1]


@pytest.mark.slow
def test_empty_keys_that_stand_for_folders_are_no_files(s3):
    fs, _ = s3
    write("p.parquet", x=[1])
    markers = "marked/", "marked/day=1/", "marked/day=1_$folder$"
    for key in markers:
        fs.call_s3("put_object", Bucket="bucket", Key=key, Body=b"")
    fs.put_file("p.parquet", "bucket/marked/day=1/p.parquet")
    for url in ("s3://bucket/marked", "s3://bucket/marked/*", "s3://bucket/marked/**"):
        assert len(read(url, storage_options=fs.storage_options)) == 1
    for key in markers:
        fs.call_s3("delete_object", Bucket="bucket", Key=key)
