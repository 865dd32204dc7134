"""Filters compare text as the numbers or dates that it spells, and leave it on the workers."""

import operator
import pickle
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

from daskem import read

COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
LONG = 10**22  # a float cannot tell it from its neighbours
NUMBERS = [
    "-1e999",
    "-0",
    "0.",
    ".5",
    "+5",
    "007",
    "1E2",
    "1e999",
    *(f"0{LONG + i}" for i in (-1, 0, 1)),
]
TIMES = [
    *("2023-12-31 23:59:59.5", "2024-1-2", "2024-01-02T00:00", "2024-1-2T9:05", "2024-01-02 10:00"),
    *("2024-01-02 09:05:00.001", "2024-1-10", "2024-01-20", "2024-10-1"),
]


def kept(source, *terms):
    return read(source, filters=list(terms))["row"].compute().tolist()


@pytest.mark.parametrize(
    ("texts", "parse", "limit"),
    [
        (NUMBERS, Decimal, 0),
        (NUMBERS, Decimal, LONG),
        (TIMES, pd.Timestamp, "2024-01-02"),
        (TIMES, pd.Timestamp, "2024-01-02 09:05:00"),
    ],
)
def test_text_passes_as_the_value_that_it_spells(tmp_path, texts, parse, limit):
    cells = [*texts, "0000-00-00", None]
    path = tmp_path / "t.parquet"
    pq.write_table(pa.table({"row": range(len(cells)), "text": cells}), path, row_group_size=5)
    for name, compare in COMPARISONS.items():
        expected = [row for row, text in enumerate(texts) if compare(parse(text), parse(limit))]
        expected += [len(texts)] * (name == "!=")
        assert kept(path, ("text", name, limit)) == expected, name


@pytest.mark.parametrize("term", [("id", ">", "500"), ("id", "!=", 500)])
def test_a_block_does_not_list_the_texts_that_pass(tmp_path, term):
    ids = [f"{i:06}" for i in range(5000)]
    pq.write_table(pa.table({"row": range(5000), "id": ids}), tmp_path / "t.parquet")
    (block,) = read(tmp_path, filters=[term]).blocks
    assert len(pickle.dumps(block)) < 3 * len(ids)  # the ids themselves take 10 bytes each
    assert len(pickle.loads(pickle.dumps(block)).read(["row"])["row"]) == block.n_rows > 4000


@pytest.mark.parametrize("term", [("zip", "!=", "01234"), ("zip", "not in", ["01234"])])
def test_a_code_stays_distinct_once_its_partition_is_ruled_out(tmp_path, term):
    rows = pa.table({"row": range(3), "zip": ["01234", "1234", "5678"]})
    pq.write_to_dataset(rows, tmp_path, ["zip"])
    keys = ds.partitioning(rows.select(["zip"]).schema, flavor="hive")
    assert kept(tmp_path, term) == kept(ds.dataset(tmp_path, partitioning=keys), term) == [1, 2]
