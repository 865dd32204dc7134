"""Some columns of arrays that are chunked by columns, in one file or in many."""

import numpy as np
import pytest
import zarr

from daskem import read
from daskem.errors import InputWarning

ROWS = np.arange(70.0).reshape(10, 7)
NAMES = list("abcdefg")


def write(path, order, dtype):
    array = zarr.create_array(path, data=ROWS[:, order].astype(dtype), chunks=(4, 2))
    array.attrs["columns"] = [NAMES[j] for j in order]


@pytest.mark.parametrize("columns", [[6], [5, 0, 3], [1, 2], [6, 4, 2, 0]])
def test_columns_are_found_in_files_of_other_orders_and_types(tmp_path, columns):
    write(tmp_path / "1.zarr", list(range(7)), np.float64)
    write(tmp_path / "2.zarr", [3, 6, 0, 5, 1, 4, 2], np.float32)
    table = read(tmp_path / "*.zarr", [NAMES[j] for j in columns])
    np.testing.assert_array_equal(table.to_dask_array(), np.vstack([ROWS, ROWS])[:, columns])


def test_the_chunks_of_other_columns_are_not_read(tmp_path):
    write(tmp_path / "t.zarr", list(range(7)), np.float64)
    (tmp_path / "t.zarr" / "c" / "1" / "1").write_bytes(b"damaged")
    table = read(tmp_path / "t.zarr", ["b", "e"])
    np.testing.assert_array_equal(table.to_dask_array(), ROWS[:, [1, 4]])


@pytest.mark.slow
def test_the_workers_open_many_files_and_their_warnings_arrive(tmp_path, client):
    for day in range(20):
        group = zarr.create_group(tmp_path / f"{day}.zarr")
        group.create_array("x", data=ROWS + day)
    group.create_array("notes", data=np.ones(3))
    with client.as_current(), pytest.warns(InputWarning, match=r"19\.zarr, and not 'notes'"):
        firsts = read(tmp_path / "*.zarr")[0].compute()[::10]
    assert firsts.tolist() == list(range(20))
