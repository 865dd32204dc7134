"""`pyarrow.dataset` objects give the rows that Arrow itself reads from them."""

import gzip
import pickle

import deltalake
import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.dataset as ds
import pyarrow.feather
import pyarrow.fs
import pytest

from daskem import GaussianMixture, read
from daskem.errors import ArgumentError, DataError, InputWarning

RNG = np.random.default_rng(0)
ROWS = pa.table(
    {
        "row": np.arange(300),
        "x": RNG.normal(size=300) + 8 * (np.arange(300) % 2),
        "y": RNG.normal(size=300),
        "day": np.repeat(np.array([1, 2, 3], np.int32), 100),
    }
)
FILTER = (pc.field("day") > 1) & (pc.field("y") < 0.5)


def written(folder, format, partitioning="hive", **options):
    keys = ds.partitioning(ROWS.select(["day"]).schema, flavor=partitioning)
    ds.write_dataset(
        ROWS, folder, format=format, partitioning=keys, max_rows_per_group=30, use_threads=False
    )
    return ds.dataset(folder, format=format, partitioning=keys, **options)


def in_subtree(folder):
    written(folder / "t", "parquet")
    filesystem = pyarrow.fs.SubTreeFileSystem(str(folder), pyarrow.fs.LocalFileSystem())
    return ds.dataset("t", filesystem=filesystem, partitioning="hive")


def in_fsspec(folder):
    written(folder, "parquet")
    return ds.dataset(str(folder), filesystem=fsspec.filesystem("file"), partitioning="hive")


def in_delta(folder):
    deltalake.write_deltalake(folder, ROWS, partition_by=["day"])
    deltalake.DeltaTable(folder).delete("row < 110")
    return deltalake.DeltaTable(folder).to_pyarrow_dataset()


def with_dictionary_keys(folder):
    written(folder, "parquet")
    return ds.dataset(folder, partitioning=ds.HivePartitioning.discover(infer_dictionary=True))


def with_declared_schema(folder):
    schema = pa.schema({"day": pa.int32(), "y": pa.float32(), "x": pa.float64(), "row": pa.int16()})
    return written(folder, "parquet", schema=schema)


DATASETS = {
    "parquet": lambda folder: written(folder, "parquet"),
    "plain folders": lambda folder: written(folder, "parquet", partitioning=None),
    "feather": lambda folder: written(folder, "feather"),
    "csv": lambda folder: written(folder, "csv"),
    "memory": lambda folder: ds.dataset(ROWS.to_batches(max_chunksize=70)),
    "union": lambda folder: ds.dataset([written(folder, "feather"), ds.dataset(ROWS)]),
    "subtree": in_subtree,
    "fsspec": in_fsspec,
    "delta": in_delta,
    "dictionary keys": with_dictionary_keys,
    "declared schema": with_declared_schema,
}


def rows_of(table, names):
    blocks = pickle.loads(pickle.dumps(table.blocks))
    return pa.concat_tables(pa.table(block.read(names)) for block in blocks).to_pylist()


@pytest.mark.parametrize("kind", DATASETS)
def test_a_dataset_gives_the_rows_and_types_that_arrow_reads(tmp_path, kind):
    whole = DATASETS[kind](tmp_path)
    names = whole.schema.names
    for dataset in (whole, whole.filter(FILTER)):
        table = read(dataset)
        expected = dataset.to_table()
        assert [column.arrow_type for column in table.all_columns] == expected.schema.types
        assert len(table) == len(expected)
        assert rows_of(table, names) == expected.to_pylist()
    both = read(whole.filter(FILTER), filters=[("row", "<", 250)])
    assert rows_of(both, names) == expected.filter(pc.field("row") < 250).to_pylist()


@pytest.mark.parametrize("kind", ["parquet", "delta", "csv", "subtree", "fsspec"])
def test_an_output_cannot_replace_a_file_of_the_dataset(tmp_path, kind):
    dataset = DATASETS[kind](tmp_path / "in.parquet")
    model = GaussianMixture(1).fit(read(dataset, ["x", "y"]))
    with pytest.raises(ArgumentError, match="would change"):
        model.assign(dataset).save(tmp_path / "in.parquet", overwrite=True)


def test_estimators_take_a_dataset_as_they_take_its_folder(tmp_path):
    dataset = written(tmp_path, "parquet")
    with pytest.warns(InputWarning, match=r"'day' \(a partition\)"):
        models = [GaussianMixture(2, random_state=0).fit(X) for X in (dataset, tmp_path)]
    np.testing.assert_array_equal(models[0].means_, models[1].means_)
    expected = models[0].predict(dataset.to_table(filter=FILTER).to_pandas())
    np.testing.assert_array_equal(models[0].predict(dataset.filter(FILTER)).compute(), expected)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["parquet", "csv", "union", "delta"])
def test_the_workers_read_a_dataset(tmp_path, client, monkeypatch, kind):
    monkeypatch.setattr("daskem.io.opening._MAX_TINY_BYTES", 0)
    dataset = DATASETS[kind](tmp_path).filter(FILTER)
    with client.as_current():
        means = GaussianMixture(1).fit(read(dataset, ["x", "y"])).means_
    np.testing.assert_allclose(means[0], dataset.to_table(columns=["x", "y"]).to_pandas().mean())


@pytest.mark.parametrize(
    ("top", "options"),
    [
        ("\na;b\n", {}),
        ("title;\na;b\r\n", {"skip_rows": 1}),
        ("a;b\nm;s\n", {"skip_rows_after_names": 1}),
        ("", {"column_names": ["a", "b"]}),
    ],
)
@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz"])
def test_a_large_text_file_is_cut_into_blocks(tmp_path, monkeypatch, top, options, name):
    monkeypatch.setattr("daskem.io.arrow_datasets.formats._TEXT_BLOCK_BYTES", 100)
    text = (top + "".join(f"{i};{i * i}\n" for i in range(200))).encode()
    (tmp_path / name).write_bytes(gzip.compress(text) if name.endswith("gz") else text)
    format = ds.CsvFileFormat(
        pa.csv.ParseOptions(delimiter=";"), read_options=pa.csv.ReadOptions(**options)
    )
    table = read(ds.dataset(tmp_path / name, format=format))
    assert (len(table.blocks[0].segments) > 10) == (name == "t.csv")
    assert table.to_dask_array().compute().tolist() == [[i, i * i] for i in range(200)]


def test_a_slice_of_rows_in_memory_is_sent_without_the_others():
    table = read(ds.dataset(pa.table({"x": np.arange(3e6)})))
    assert len(pickle.dumps(table.blocks)) < 1.01 * 8 * 3e6


@pytest.mark.parametrize("is_in_memory", [False, True])
def test_the_views_of_text_that_polars_writes_can_be_filtered(tmp_path, is_in_memory):
    text = pa.array(["01", "02", "10"], pa.string_view())
    columns = {
        "text": text,
        "level": pa.DictionaryArray.from_arrays([0, 1, 2], text),
        "bytes": pa.array([b"a", b"b", b"c"], pa.binary_view()),
        "tags": pa.ListArray.from_arrays([0, 1, 2, 3], text),
        "point": pa.StructArray.from_arrays([text], ["name"]),
    }
    rows = pa.table(columns)
    pyarrow.feather.write_feather(rows, tmp_path / "t.arrow")
    dataset = ds.dataset(rows) if is_in_memory else ds.dataset(tmp_path, format="ipc")
    table = read(dataset, filters=[("text", ">", 1), ("level", "<", 10)])
    assert rows_of(table, list(columns)) == rows.to_pylist()[1:2]


def test_a_dataset_without_rows_is_refused(tmp_path):
    with pytest.raises(DataError, match="has no rows"):
        read(written(tmp_path, "parquet").filter(pc.field("day") > 5))


def test_a_scanner_is_refused_with_the_remedy():
    with pytest.raises(ArgumentError, match="Pass its dataset"):
        GaussianMixture().fit(ds.dataset(ROWS).scanner())
