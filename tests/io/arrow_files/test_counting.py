"""Filtered rows are counted exactly, though statistics settle most row groups unread."""

import operator
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from daskem import read
from daskem.errors import ArgumentError
from daskem.io.parquet.row_groups import RowGroups

VALUES = {"f": [0.0, 1.0, 2.0, np.nan, None], "n": [0, 1, 2, None], "s": ["a", "b", None]}
TYPES = {"f": pa.float64(), "n": pa.int32(), "s": pa.string()}
COMPARISONS = operator.eq, operator.ne, operator.lt, operator.ge


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    """A file with a row group for each pair of floats, three times over, and its rows."""
    floats = [v for a in VALUES["f"] for b in VALUES["f"] for v in (a, b)] * 3
    rng = np.random.default_rng(0)
    columns = {name: rng.choice(np.array(VALUES[name], object), len(floats)) for name in "ns"}
    table = pa.table({"f": floats, **columns}, pa.schema(TYPES))
    table = table.append_column("row", [np.arange(len(floats))])
    path = tmp_path_factory.mktemp("pairs") / "pairs.parquet"
    pq.write_table(table, path, row_group_size=2)
    return path, table


@st.composite
def terms(draw):
    name = draw(st.sampled_from("ffns"))
    field = pc.field(name)
    values = st.sampled_from(VALUES[name])
    first, second = (pa.scalar(draw(values), TYPES[name]) for _ in range(2))
    members = pa.array([first.as_py(), second.as_py()], TYPES[name])
    tests = [field.isin(members), field.is_null(), field.is_null(nan_is_null=True)]
    return draw(st.sampled_from([*tests, *(compare(field, first) for compare in COMPARISONS)]))


def combined(parts):
    joins = st.sampled_from([operator.and_, operator.or_])
    return st.builds(reduce, joins, st.tuples(parts, parts)) | parts.map(operator.invert)


@settings(max_examples=30)
@given(st.recursive(terms(), combined, max_leaves=3))
@example(pc.field("f") != 1)
@example(~(pc.field("f") >= 0))
@example(pc.field("f").isin([0.0]))
@example(~pc.field("f").isin([0.0]))
@example(~pc.field("n").isin([1]))
def test_a_filter_keeps_the_rows_that_it_keeps_in_memory(pairs, expression):
    path, stored = pairs
    expression |= pc.field("row") == 0  # a table without rows is refused
    table = read(path, filters=expression)
    assert table["row"].compute().tolist() == stored.filter(expression)["row"].to_pylist()


@pytest.fixture
def reads(monkeypatch):
    """The row groups that have been read, each with its fields."""
    seen = []
    read_groups = RowGroups.read

    def record(self, indexes, fields):
        seen.extend((index, *sorted(fields)) for index in indexes)
        return read_groups(self, indexes, fields)

    monkeypatch.setattr(RowGroups, "read", record)
    return seen


def test_row_groups_that_statistics_settle_are_not_read(tmp_path, reads):
    path = tmp_path / "t.parquet"
    pq.write_table(pa.table({"t": range(50), "x": np.arange(50.0)}), path, row_group_size=10)
    assert len(read(path, filters=[("t", ">=", 25)])) == 25
    assert reads == [(2, "t")]
    reads.clear()
    assert read(path, filters=[("t", ">=", 30)])["x"].compute().tolist() == list(range(30, 50))
    assert reads == [(3, "x"), (4, "x")]
    reads.clear()
    assert len(read(path, filters=[("x", ">=", 30)])) == 20
    assert reads == [(3, "x"), (4, "x")]  # which might hold NaN


def test_a_filter_on_partition_keys_reads_no_rows(tmp_path, reads):
    pq.write_to_dataset(pa.table({"day": [1, 2, 2, None], "x": range(4)}), tmp_path, ["day"])
    assert len(read(tmp_path, filters=[("day", "!=", 1)])) == 2
    assert len(read(tmp_path, filters=pc.field("day").is_null() & (pc.field("x") >= 0))) == 1
    assert reads == []


@pytest.mark.parametrize("expression", [pc.field("absent") > 1, pc.field(0) > 1, pc.field("x") + 1])
def test_an_expression_that_is_no_filter_on_these_columns_is_refused(tmp_path, expression):
    pq.write_table(pa.table({"x": range(4)}), tmp_path / "t.parquet")
    with pytest.raises(ArgumentError, match="Cannot filter by"):
        read(tmp_path / "t.parquet", filters=expression)


def test_a_nan_within_a_struct_passes_no_comparison(tmp_path):
    points = [{"x": 1.0}, {"x": np.nan}]
    pq.write_table(pa.table({"row": [0, 1], "point": points}), tmp_path / "t.parquet")
    assert read(tmp_path, filters=pc.field("point", "x") > 0)["row"].compute().tolist() == [0]


def test_a_large_row_group_of_which_few_rows_pass_is_not_searched_for_totals(
    tmp_path, reads, monkeypatch
):
    monkeypatch.setattr("daskem.io.arrow_files.tables._BLOCK_CELLS", 10)
    pq.write_table(pa.table({"t": range(50), "note": ["a"] * 50}), tmp_path / "t.parquet")
    assert len(read(tmp_path, filters=[("t", "==", 25)])) == 1
    assert reads == [(0, "t")]
