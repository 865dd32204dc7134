"""A pass over files on S3 downloads little more than the bytes in use, as the server counts."""

import io
from collections import Counter
from dataclasses import dataclass, field

import deltalake
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.fs
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr

from daskem import read
from daskem.errors import DataError
from daskem.io.parquet import footers

pytestmark = pytest.mark.slow

ROWS = np.random.default_rng(0).normal(size=(60_000, 16))
NAMES = [f"c{j}" for j in range(16)]
TABLE = pa.table(dict(zip(NAMES, ROWS.T, strict=True)))
CHOICES = {"neighbours": [2, 3], "apart": [13, 1], "all": list(range(16))}
MAX_RATIO = 1.2


@dataclass
class Store:
    """An S3 server, and what it has been asked and has sent since `reset`."""

    fs: object
    n_bytes: int = 0
    requests: Counter = field(default_factory=Counter)

    def reset(self):
        self.n_bytes = 0
        self.requests.clear()

    def upload(self, path):
        self.fs.put(str(path), f"bucket/{path.name}", recursive=path.is_dir())
        return f"s3://bucket/{path.name}"

    def open(self, path, columns=None, **options):
        return read(self.upload(path), columns, storage_options=self.fs.storage_options, **options)

    def read_once(self, table):
        """Return a table's rows, read as by a worker that has seen none of its files."""
        footers._kept.clear()
        self.reset()
        return table.to_dask_array().compute()


@pytest.fixture
def store(s3, monkeypatch):
    from moto.server import DomainDispatcherApplication

    store = Store(s3[0])
    respond = DomainDispatcherApplication.__call__

    def count(application, environ, start_response):
        body = b"".join(respond(application, environ, start_response))
        store.requests[environ["REQUEST_METHOD"]] += 1
        store.n_bytes += len(body)
        return [body]

    monkeypatch.setattr(DomainDispatcherApplication, "__call__", count)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    return store


def parquet_bytes(paths, columns, groups=slice(None)):
    """Return the stored size of some columns in some row groups of each file."""
    return sum(
        metadata.row_group(group).column(column).total_compressed_size
        for metadata in map(pq.read_metadata, paths)
        for group in range(metadata.num_row_groups)[groups]
        for column in columns
    )


@pytest.mark.parametrize("group_rows", [1500, 60_000])
def test_parquet_columns(store, tmp_path, group_rows):
    path = tmp_path / "t.parquet"
    pq.write_table(TABLE, path, row_group_size=group_rows)
    table = store.open(path)
    n_groups = len(ROWS) // group_rows
    max_reads = {"neighbours": n_groups, "apart": 2 * n_groups, "all": 1}
    for choice, columns in CHOICES.items():
        rows = store.read_once(table[[NAMES[j] for j in columns]])
        np.testing.assert_array_equal(rows, ROWS[:, columns])
        assert store.n_bytes <= MAX_RATIO * parquet_bytes([path], columns)
        assert store.requests.keys() == {"GET"}
        assert store.requests["GET"] <= 1 + max_reads[choice]  # and the footer


def test_a_footer_is_fetched_once_for_all_blocks_and_passes(store, tmp_path, monkeypatch):
    monkeypatch.setattr("daskem.io.arrow_files.tables._BLOCK_CELLS", 1)
    pq.write_table(TABLE, tmp_path / "t.parquet", row_group_size=6000)
    table = store.open(tmp_path / "t.parquet", ["c0"])
    store.read_once(table)
    table.to_dask_array().compute()
    assert store.requests == {"GET": 1 + 2 * 10}


def test_a_filter_fetches_only_the_row_groups_that_it_needs(store, tmp_path):
    path = tmp_path / "t.parquet"
    pq.write_table(TABLE.append_column("t", [np.arange(len(ROWS))]), path, row_group_size=6000)
    url = store.upload(path)
    store.reset()
    table = read(
        url, ["c0"], filters=[("t", ">=", 40_000)], storage_options=store.fs.storage_options
    )
    tested_bytes = parquet_bytes([path], [16], slice(6, 7))
    assert store.n_bytes <= MAX_RATIO * (tested_bytes + pq.read_metadata(path).serialized_size)
    np.testing.assert_array_equal(store.read_once(table), ROWS[40_000:, :1])
    assert store.n_bytes <= MAX_RATIO * (tested_bytes + parquet_bytes([path], [0], slice(6, None)))


def test_opening_takes_one_request_for_each_small_file(store, tmp_path):
    def n_requests(n_files, pattern):
        folder = tmp_path / f"{n_files}-{len(pattern)}"
        days = pa.table({"day": range(n_files), "x": range(n_files)})
        pq.write_to_dataset(days, folder, ["day"])
        url = store.upload(folder) + pattern
        store.reset()
        assert len(read(url, storage_options=store.fs.storage_options)) == n_files
        return store.requests.total()

    for pattern in ("", "/**/*.parquet"):
        assert n_requests(12, pattern) - n_requests(2, pattern) == 10


def test_a_replaced_file_is_noticed_without_asking(store, tmp_path):
    pq.write_table(TABLE[:100], tmp_path / "t.parquet")
    table = store.open(tmp_path / "t.parquet")
    replacement = io.BytesIO()
    pq.write_table(TABLE[100:200], replacement)
    store.fs.pipe("bucket/t.parquet", replacement.getvalue())
    with pytest.raises(DataError, match="has changed since it was opened"):
        table.to_dask_array().compute()


def test_delta_columns(store, tmp_path):
    deltalake.write_deltalake(tmp_path / "lake", TABLE)
    rows = store.read_once(store.open(tmp_path / "lake", ["c2", "c3"]))
    np.testing.assert_array_equal(rows, ROWS[:, 2:4])
    assert store.n_bytes <= MAX_RATIO * parquet_bytes(tmp_path.glob("lake/*.parquet"), [2, 3])


@pytest.mark.parametrize("library", ["fsspec", "arrow"])
def test_the_columns_of_an_arrow_dataset(store, tmp_path, library):
    path = tmp_path / "t.parquet"
    pq.write_table(TABLE, path, row_group_size=20_000)
    store.upload(path)
    filesystem = store.fs
    if library == "arrow":
        filesystem = pyarrow.fs.S3FileSystem(
            endpoint_override=store.fs.endpoint_url,
            access_key=store.fs.key,
            secret_key=store.fs.secret,
            region="us-east-1",
        )
    table = read(ds.dataset("bucket/t.parquet", filesystem=filesystem), ["c13", "c1"])
    np.testing.assert_array_equal(store.read_once(table), ROWS[:, [13, 1]])
    assert store.n_bytes <= MAX_RATIO * parquet_bytes([path], [13, 1])
    assert [source.url for source in table.sources] == ["s3://bucket/t.parquet"]


def write_hdf5(path, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=ROWS, **options)


def write_vectors(path):
    group = zarr.create_group(path)
    for name, values in zip(NAMES, ROWS.T, strict=True):
        group.create_array(name, data=values, chunks=(30_000,), compressors=None)


def write_netcdf(path):
    dataset = xr.Dataset.from_dataframe(pd.DataFrame(ROWS, columns=NAMES)).drop_vars("index")
    encoding = {name: {"chunksizes": (5000,)} for name in NAMES}
    dataset.to_netcdf(path, engine="h5netcdf", encoding=encoding)


def zarr_writer(**layout):
    return lambda path: zarr.create_array(path, data=ROWS, compressors=None, **layout)


#: How each file is written, and how many columns its chunks hold.
ARRAYS = {
    "rows.zarr": (zarr_writer(chunks=(10_000, 16)), 16),
    "columns.zarr": (zarr_writer(chunks=(30_000, 2)), 2),
    "shards.zarr": (zarr_writer(chunks=(15_000, 1), shards=(30_000, 16)), 1),
    "vectors.zarr": (write_vectors, 1),
    "rows.npy": (lambda path: np.save(path, ROWS), 16),
    "columns.npy": (lambda path: np.save(path, np.asfortranarray(ROWS)), 1),
    "rows.h5": (write_hdf5, 16),
    "columns.h5": (lambda path: write_hdf5(path, chunks=(2000, 2)), 2),
    "vectors.nc": (write_netcdf, 1),
}


@pytest.mark.parametrize("name", ARRAYS)
def test_the_chunks_of_arrays(store, tmp_path, name):
    write, chunk_columns = ARRAYS[name]
    write(tmp_path / name)
    url = store.upload(tmp_path / name)
    store.reset()
    table = read(url, storage_options=store.fs.storage_options)
    assert store.n_bytes < ROWS.nbytes / 20
    for columns in CHOICES.values():
        rows = store.read_once(table[[NAMES[j] if table.has_names else j for j in columns]])
        np.testing.assert_array_equal(rows, ROWS[:, columns])
        n_held = chunk_columns * len({j // chunk_columns for j in columns})
        assert store.n_bytes <= MAX_RATIO * ROWS[:, :n_held].nbytes
        assert store.requests.total() <= 60  # the most chunks that any choice has apart
