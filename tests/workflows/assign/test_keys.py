"""Keys pass from every kind of table to the results, with their types and from the same read."""

import datetime
import pickle
from contextlib import nullcontext
from decimal import Decimal
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
import zarr
from zarr.storage import LocalStore

import daskem
from daskem import GaussianMixture, MixtureSearch
from daskem.errors import ArgumentError, DataError, InvalidValuesWarning
from daskem.preprocessing import PCA
from daskem.workflows.assign import blocks
from tests.helpers import blobs

N = 600
X = blobs(N)[0]
FEATURES = pd.DataFrame(X, columns=list("abc"))
ROWS = np.arange(N)
IS_NULL = ROWS % 7 == 3
KEYS = {
    "id": pa.array(2**62 + ROWS),
    "unsigned": pa.array(ROWS.astype(np.uint64) + np.uint64(2**63), mask=IS_NULL),
    "code": pa.array([f"{i:03}" for i in ROWS], mask=IS_NULL),
    "price": pa.array([Decimal(int(i)) / 100 for i in ROWS], pa.decimal128(9, 2)),
    "seen": pa.array(ROWS, pa.timestamp("ns", "Europe/Oslo")),
    "plan": pa.array(["gold", "free", None] * (N // 3)).dictionary_encode(),
    "hash": pa.array([bytes([255, i % 256]) for i in ROWS]),
    "flag": pa.array(ROWS % 2 == 0, mask=IS_NULL),
}
TABLE = pa.table({**KEYS, **FEATURES})
DAYS = FEATURES.assign(id=ROWS, day=np.repeat(["mon", "tue"], N // 2))


@pytest.fixture(scope="module")
def model():
    return GaussianMixture(3, search=False, random_state=0).fit(FEATURES)


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(table, name="x.parquet"):
    pq.write_table(pa.table(table), name, row_group_size=250)
    return name


def as_pandas(table):
    return table.to_pandas(types_mapper=pd.ArrowDtype)


INPUTS = {
    "path": saved,
    "arrow": lambda table: table,
    "pandas": as_pandas,
    "dask": lambda table: dd.from_pandas(as_pandas(table), npartitions=3),
    "polars": pl.from_arrow,
    "lazy polars": lambda table: pl.scan_parquet(saved(table)),
    "polars query": lambda table: pl.from_arrow(table).lazy(),
    "dataset": lambda table: ds.dataset(saved(table)),
}


def assert_has_keys(actual, expected, names):
    for name in names:
        assert actual[name].to_pylist() == expected[name].to_pylist(), name
        assert actual[name].type == expected[name].type, name


@pytest.mark.parametrize("kind", INPUTS)
def test_saved_keys_keep_their_types_and_values(model, kind):
    with dask.config.set({"dataframe.convert-string": False}):
        report = model.assign(INPUTS[kind](TABLE), keys=list(KEYS)).save("scored/")
    actual = pq.read_table("scored")
    assert actual.column_names == [*KEYS, "label", "log_density"]
    expected = pl.from_arrow(TABLE).to_arrow() if "polars" in kind else TABLE
    assert_has_keys(actual, pq.read_table(saved(expected, "expected.parquet")), KEYS)
    np.testing.assert_array_equal(actual["label"], model.predict(FEATURES))
    assert (report.n_rows, report.n_anomalies, report.n_invalid) == (N, None, {})


@pytest.mark.parametrize("kind", ["path", "arrow"])
def test_keys_are_among_the_arrays_and_are_not_rounded(model, kind):
    lazy = model.assign(INPUTS[kind](TABLE), keys=list(KEYS))
    computed = pickle.loads(pickle.dumps(lazy.compute()))
    for arrays in (computed, da.compute(dict(lazy))[0]):
        for name in KEYS.keys() - {"seen"}:
            assert arrays[name].tolist() == TABLE[name].to_pylist(), name
            assert arrays[name].dtype == lazy[name].dtype
        np.testing.assert_array_equal(arrays["seen"], ROWS.astype("datetime64[ns]"))
    computed.save("scored.parquet")
    assert_has_keys(pq.read_table("scored.parquet"), TABLE, KEYS)


@pytest.mark.parametrize("kind", ["path", "lazy polars"])
def test_a_list_is_one_key_even_if_its_items_are_features(kind):
    lists = {"point": X.tolist(), "orders": [[2**60 + 1] * (1 + i % 3) for i in ROWS]}
    table = INPUTS[kind](pa.table(lists))
    model = GaussianMixture(1).fit(daskem.read(saved(lists), "point"))
    model.assign(table, keys=["Orders", "point"]).save("scored/")
    assert pq.read_table("scored", columns=list(lists)).to_pydict() == lists
    with pytest.raises(DataError, match="Name 'orders' whole"):
        model.assign(table, keys="orders[0]")


def test_arrays_that_were_added_to_the_results_are_not_dropped_silently(model):
    found = model.assign(saved(DAYS))
    found["id"] = ROWS
    with pytest.raises(ArgumentError, match="has been changed"):
        found.save("scored/")


def test_keys_and_features_take_one_read(model):
    reads = []

    class RecordingStore(LocalStore):
        async def get(self, key, *args, **kwargs):
            reads.append(key)
            return await super().get(key, *args, **kwargs)

    group = zarr.create_group(RecordingStore("x"))
    chunks = [f"{name}/c/{i}" for name in (*FEATURES, "id") for i in range(3)]
    for name in ("id", *FEATURES):
        group.create_array(name, data=DAYS[name].to_numpy(), chunks=200)
    lazy = model.assign(daskem.read(group), keys=["id", "a"])
    for use in (lazy.compute, lambda: da.compute(dict(lazy)), lambda: lazy.save("scored/")):
        reads.clear()
        use()
        assert sorted(key for key in reads if "/c/" in key) == chunks


def test_a_dask_data_frame_is_computed_once_for_keys_and_features(model):
    reads = []

    def read(start):
        reads.append(start)
        return DAYS[["id", *FEATURES]][start : start + 200]

    frame = dd.from_map(read, [0, 200, 400], meta=DAYS[["id", *FEATURES]][:0])
    model.assign(frame, keys="id").save("scored.zarr")
    assert sorted(reads) == [0, 200, 400]
    np.testing.assert_array_equal(zarr.open("scored.zarr")["id"][:], ROWS)


def test_a_key_of_text_keeps_its_spelling_while_the_model_takes_its_numbers():
    pd.DataFrame({"x": ["1.10", "1.1", "2"], "code": ["007", "7", "8"]}).to_csv(
        "x.csv", index=False
    )
    numbers = pd.DataFrame({"x": [1.1, 1.1, 2]})
    model = GaussianMixture(1).fit(numbers)
    found = model.assign("x.csv", keys=["code", "x"]).compute()
    assert (list(found["code"]), list(found["x"])) == (["007", "7", "8"], ["1.10", "1.1", "2"])
    np.testing.assert_allclose(found["log_density"], model.score_samples(numbers))


@pytest.mark.filterwarnings("ignore:X has feature names")
@pytest.mark.parametrize("kind", ["path", "chosen", "arrow", "pandas", "dask"])
def test_a_model_without_names_never_takes_a_key_for_a_feature(kind):
    make = INPUTS.get(kind, lambda table: daskem.read(saved(table), table.column_names))
    table = pa.table({"shop": ROWS % 5, **FEATURES})
    model = GaussianMixture(3, search=False, random_state=0).fit(X)
    found = model.assign(make(table), keys="shop")
    np.testing.assert_allclose(np.asarray(found["log_density"]), model.score_samples(X))
    if kind != "chosen":
        with pytest.raises(DataError, match=r"has 3 columns|has 2 features"):
            model.assign(make(table.drop_columns("c")), keys="shop")


@pytest.mark.parametrize("is_lazy", [False, True])
def test_a_data_frame_gives_one_with_its_keys_that_can_be_saved(model, is_lazy):
    frame = DAYS.astype({"day": "category"}).set_index("id")
    found = model.assign(dd.from_pandas(frame, 3) if is_lazy else frame, keys=["id", "day", "a"])
    assert type(found) is (dd.DataFrame if is_lazy else pd.DataFrame)
    expected = frame.reset_index()[["id", "day", "a"]].assign(label=model.predict(FEATURES))
    actual = found.compute() if is_lazy else found
    options = {"check_index_type": False, "check_categorical": False}
    pd.testing.assert_frame_equal(actual.drop(columns="log_density"), expected, **options)
    found.save("scored/")
    pd.testing.assert_frame_equal(pd.read_parquet("scored")[list(expected)], expected, **options)
    found["note"] = 1
    with pytest.raises(ArgumentError, match="has been changed"):
        found.save("scored/")


def test_python_objects_get_one_type_in_all_partitions(model):
    keys = {
        "price": [None] * 200 + [Decimal("1.5")] * 200 + [Decimal("1000.25")] * 200,
        "day": [None] * 400 + [datetime.date(2026, 1, 31)] * 200,
    }
    with dask.config.set({"dataframe.convert-string": False}):
        frame = dd.from_pandas(FEATURES.assign(**keys), npartitions=3)
        frame["shop"] = (frame.a > 4).astype(int).astype("category")
        model.assign(frame, keys=[*keys, "shop"]).save("scored/")
    actual = pq.read_table("scored", columns=[*keys, "shop"]).to_pydict()
    assert actual == keys | {"shop": (X[:, 0] > 4).tolist()}
    with pytest.raises(DataError, match="'mixed' has no single type"):
        model.assign(FEATURES.assign(mixed=[1, "a"] * 300), keys="mixed").save("scored/")


@pytest.mark.parametrize("out", ["scored/", "scored.parquet"])
@pytest.mark.parametrize("open_table", [str, dd.read_parquet])
def test_categories_stay_readable_if_together_they_outgrow_their_indices(model, open_table, out):
    shops = [f"shop {i}" for i in range(N)]
    Path("parts").mkdir()
    for start in range(0, N, 100):
        rows = slice(start, start + 100)
        part = pa.table(FEATURES[rows].assign(shop=pd.Categorical(shops[rows])))
        assert part["shop"].type.index_type == pa.int8()
        pq.write_table(part.replace_schema_metadata(), f"parts/{start}.parquet")
    model.assign(open_table("parts"), keys="shop").save(out)
    found = pd.read_parquet(out)["shop"]
    assert (found.dtype, found.tolist()) == ("category", shops)


@pytest.mark.parametrize("is_ordered", [False, True])
def test_a_later_day_may_have_more_categories(model, is_ordered):
    for day, n_shops in enumerate([3, N]):
        shops = pd.Categorical([f"shop {i % n_shops}" for i in range(N)], ordered=is_ordered)
        found = model.assign(FEATURES.assign(day=day, shop=shops), keys="shop")
        found.save("scored/", partition_by="day")
    assert pd.read_parquet("scored").groupby("day", observed=True).shop.nunique().tolist() == [3, N]


@pytest.mark.parametrize("is_lazy", [False, True])
def test_bands_of_values_can_be_a_key(model, is_lazy):
    frame = FEATURES.assign(band=pd.cut(FEATURES.a, 3))
    model.assign(dd.from_pandas(frame, 2) if is_lazy else frame, keys="band").save("scored/")
    assert pd.read_parquet("scored")["band"].tolist() == frame["band"].tolist()


def test_a_key_that_has_another_type_than_dask_declares_is_named(model):
    frame = dd.from_pandas(FEATURES.assign(price=1), 2)
    halved = frame.map_partitions(lambda part: part.assign(price=0.5), meta=frame._meta)
    with pytest.raises(DataError, match=r"'price' should hold int64, but some .* hold double"):
        model.assign(halved, keys="price").save("scored/")


@pytest.mark.parametrize("kind", ["path", "computed", "polars", "pandas", "dask"])
def test_a_column_to_partition_by_is_carried(model, kind):
    found = model.assign(INPUTS.get(kind, saved)(pa.table(DAYS)), keys="id")
    (found.compute() if kind == "computed" else found).save("scored/", partition_by="day")
    assert pq.read_table("scored/day=tue")["id"].to_pylist() == list(range(N // 2, N))


def test_a_column_and_a_result_that_differ_in_case_are_two_partitions(model):
    model.assign(FEATURES.assign(Label="x")).save("scored/", partition_by=["Label", "label"])
    assert {path.name for path in Path("scored/Label=x").iterdir()} == {
        f"label={k}" for k in range(3)
    }


def test_a_search_scores_one_day_of_a_dataset_and_keeps_the_others():
    DAYS.to_parquet("days", partition_cols=["day"])
    search = MixtureSearch(GaussianMixture(search=False), {"n_components": [1]}).fit(FEATURES)
    search.assign("days", keys="id").save("scored/", partition_by="Day")
    monday = daskem.read("days", filters=[("day", "==", "mon"), ("id", "<", 5)])
    assert search.assign(monday, keys="id").save("scored/", partition_by="day").n_rows == 5
    assert pq.read_table("scored")["id"].to_pylist() == [*range(5), *range(N // 2, N)]


@pytest.mark.parametrize("out", ["scored/", "scored.parquet"])
def test_a_block_with_too_many_results_is_cut_with_its_keys(monkeypatch, out):
    model = GaussianMixture(3, preprocess=PCA(2), search=False, random_state=0).fit(FEATURES)
    request = {"keys": "id", "probabilities": True, "anomaly_rate": 0.1}
    expected = model.assign(DAYS, **request)
    monkeypatch.setattr("daskem.engine.maps.rows._MAX_CHUNK_CELLS", 6 * 100)
    lazy = model.assign(saved(DAYS), **request)
    assert max(lazy["probabilities"].chunks[0]) <= 100
    np.testing.assert_array_equal(lazy["id"], ROWS)
    assert lazy.save(out).n_anomalies == expected.anomaly.sum() > 0
    pd.testing.assert_frame_equal(pd.read_parquet(out), expected)
    with pytest.raises(DataError, match="inf at row 555"):
        model.assign(saved(DAYS.assign(a=np.where(ROWS == 555, np.inf, 0))), **request).save(out)


@pytest.mark.parametrize("kind", ["path", "arrow", "dask"])
def test_invalid_values_are_counted_by_column_and_their_rows_keep_their_keys(model, kind):
    table = pa.table(DAYS.assign(b=np.where(ROWS % 200 == 9, np.inf, DAYS.b)))
    with pytest.warns(InvalidValuesWarning, match="3 in column 'b'") as warned:
        report = model.assign(INPUTS[kind](table), keys="id", invalid="omit").save("scored/")
    assert (report.n_invalid, report.n_invalid_rows, len(warned)) == ({"b": 3}, 3, 1)
    assert pd.read_parquet("scored").query("label < 0").id.tolist() == [9, 209, 409]


@pytest.mark.parametrize("kind", ["path", "arrow", "pandas", "dask"])
def test_bad_keys_are_refused_before_any_work(model, kind, tmp_path):
    table = INPUTS[kind](pa.table(DAYS.assign(label=0, probability_1=0)))
    for keys, error, message in [
        ("absent", DataError, "no column 'absent'"),
        (["id", "id"], ArgumentError, "twice"),
        ("label", ArgumentError, "name of a result"),
        ("probability_1", ArgumentError, "name of a result"),
        ([1.5], ArgumentError, "keys must be"),
    ]:
        with pytest.raises(error, match=message):
            model.assign(table, keys=keys, probabilities=True)
    with pytest.raises(DataError, match="no column 'absent'"):
        model.assign(table).save("scored/", partition_by="absent")
    assert not (tmp_path / "scored").exists()


def test_an_array_has_no_keys():
    model = GaussianMixture(3, search=False, random_state=0).fit(X)
    with pytest.raises(ArgumentError, match="array or a cube"):
        model.assign(X, keys="id")
    with pytest.raises(ArgumentError, match="no column 'day'"):
        model.assign(X).save("scored/", partition_by="day")
    model.assign(X).save("scored/", partition_by="label")
    assert len(pq.read_table("scored/label=0")) == (model.predict(X) == 0).sum()


@pytest.mark.parametrize("on_cluster", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_one_huge_row_group_is_shared_by_many_tasks(model, on_cluster, request, monkeypatch):
    monkeypatch.setattr(blocks, "_MIN_RUN_ROWS", 100)
    rows = pd.concat([FEATURES] * 100, ignore_index=True).assign(id=np.arange(100 * N))
    rows.to_parquet("x.parquet")
    folder = Path.cwd()
    with request.getfixturevalue("client").as_current() if on_cluster else nullcontext():
        model.assign(folder / "x.parquet", keys="id").save(folder / "scored")
    assert len(list(Path("scored").glob("*.parquet"))) >= 4
    pd.testing.assert_frame_equal(pd.read_parquet("scored"), model.assign(rows, keys="id"))


@pytest.mark.slow
@pytest.mark.parametrize("out", ["scored", "scored.zarr", "scored.parquet"])
def test_a_shuffled_data_frame_keeps_each_key_with_its_row_on_a_cluster(model, client, out):
    frame = dd.from_pandas(DAYS, npartitions=3)
    with client.as_current():
        found = model.assign(frame.shuffle("id", shuffle_method="p2p"), keys="id")
        assert found.save(Path.cwd() / out).n_rows == N
    actual = daskem.read(out)[["id", "log_density"]].to_dask_array().compute()
    np.testing.assert_allclose(actual[actual[:, 0].argsort(), 1], model.score_samples(FEATURES))
