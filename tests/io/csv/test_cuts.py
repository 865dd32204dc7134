"""Where a text file is cut into ranges and blocks changes nothing."""

import csv
import io
import warnings
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from daskem import read
from daskem.errors import DataError, InputWarning
from daskem.io.csv.pieces import read_pieces
from daskem.io.csv.sources import LoadedText
from daskem.io.csv.text_file import TextFile
from tests.io.csv.cuts import tiny_cuts

pytestmark = pytest.mark.filterwarnings("ignore::daskem.errors.InputWarning")
HEAD = "a;b\n" + "".join(f"{i};{i % 7}\n" for i in range(30))


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with dask.config.set(scheduler="sync"):
        yield


def read_cut(text, encoding="utf-8", **options):
    Path("x.csv").write_bytes(text.encode(encoding))
    with tiny_cuts():
        return read("x.csv", encoding=encoding, **options)


def values(table):
    return table.to_dask_array().compute()


@given(st.text('a,""\n\r', max_size=30), st.integers(1, 9))
def test_records_end_where_pythons_parser_ends_them(text, piece_bytes):
    reader = csv.reader(io.StringIO(text, newline=""))
    expected = [reader.line_num for _ in reader]
    source = LoadedText(label="x", encoding="utf-8", data=text.encode())
    file = TextFile(source=source, separator=",", width=1, na_values=())
    with tiny_cuts(piece_bytes=piece_bytes):
        pieces = list(read_pieces(file, 0, len(text)))
    records = [
        piece.data[start:stop]
        for piece in pieces
        for start, stop in zip(piece.record_offsets, piece.record_offsets[1:], strict=False)
    ]
    assert np.cumsum([len(record.splitlines()) for record in records]).tolist() == expected


USUAL_CELLS = [
    ["1", "0"],
    ["-4", "30", "1152921504606846977"],
    ["007", "12"],
    ["1.5", "2.0", "3"],
    ["1,5", "1.200,25", "3"],
    ["1.234", "987", "45", "600"],
    ["true", "False"],
    ["Total", "é", '"two\nlines"', '"x\n1,2;3\n"'],
]
ODD_CELLS = ["", "NA", "abc", "1.10", "1,234", '5" disk', '"', '"\r\n"', "\ufeff1", "1;2"]


@st.composite
def texts(draw):
    kinds = draw(st.lists(st.sampled_from(USUAL_CELLS), min_size=1, max_size=3))
    row = st.tuples(*map(st.sampled_from, kinds)).map(list)
    rows = draw(st.lists(row, min_size=6, max_size=14))
    places = st.tuples(st.sampled_from(range(len(rows))), st.sampled_from(range(len(kinds))))
    for (i, j), cell in draw(
        st.dictionaries(places, st.sampled_from(ODD_CELLS), max_size=2)
    ).items():
        rows[i][j] = cell
    lines = [";".join("abc"[: len(kinds)]), *map(";".join, rows)]
    for blank in draw(st.lists(st.sampled_from(["", " ", ";" * (len(kinds) - 1)]), max_size=3)):
        lines.insert(draw(st.integers(1, len(lines))), blank)
    end = draw(st.sampled_from(["\n", "\r\n", "\r"]))
    return (
        draw(st.sampled_from(["", "\ufeff"])) + end.join(lines) + draw(st.sampled_from(["", end]))
    )


def outcome():
    """Return all that a user sees of x.csv."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", InputWarning)
        try:
            table = read("x.csv", separator=";")
        except DataError as error:
            return str(error)
    cells = {}
    for column in table.all_columns:
        for field in (column.field, column.spelled_field):
            cells[field] = [v for b in table.blocks for v in b.read([field])[field].to_pylist()]
    return table.all_columns, table.has_empty_rows, cells, [str(w.message) for w in caught]


def check_cuts(text, sizes):
    Path("x.csv").write_bytes(text.encode())
    whole = outcome()
    with tiny_cuts(*sizes):
        assert outcome() == whole


SIZES = st.tuples(st.integers(8, 99), st.integers(12, 60), st.integers(16, 60), st.integers(1, 30))


@settings(max_examples=8)
@given(texts(), SIZES)
def test_tiny_ranges_and_blocks_give_what_the_whole_file_gives(text, sizes):
    check_cuts(text, sizes)


@pytest.mark.slow
@settings(max_examples=120)
@given(texts(), SIZES)
def test_many_more_files_do_not_depend_on_their_cuts(text, sizes):
    check_cuts(text, sizes)


@pytest.mark.parametrize("look_back_bytes", [1, 200])
def test_a_quoted_cell_that_looks_like_rows_stays_one_cell(look_back_bytes):
    notes = ["".join(f"{i},{j},x\n" for j in range(i)) + "end" for i in range(16)]
    frame = pd.DataFrame({"a": range(16), "b": 0.5, "note": notes})
    frame.to_csv("x.csv", index=False)
    with tiny_cuts(look_back_bytes=look_back_bytes):
        table = read("x.csv")
    np.testing.assert_array_equal(values(table), frame[["a", "b"]])
    assert table.read_keys(["note"])["note"].to_pylist() == notes


def test_a_late_range_shows_the_decimal_mark_of_an_early_one():
    text = HEAD.replace("0;0\n", "1.234;0\n", 1)
    assert values(read_cut(text + "7;0,5\n"))[0, 0] == 1234
    assert values(read_cut(text + "7;0.5\n"))[0, 0] == 1.234
    with pytest.raises(DataError, match=r"'1\.234' on line 2.*--decimal"):
        values(read_cut(text))


def test_lists_that_look_like_numbers_in_one_part_do_not_set_its_decimal_mark():
    Path("part-0.csv").write_text('tags,a\n"1,2,3",1.254\n"red,green",2.531\n')
    Path("part-1.csv").write_text('tags,a\n"1,2",1.251\n"4,5",2.507\n')
    assert read("part-*.csv")["a"].compute().tolist() == [1.254, 2.531, 1.251, 2.507]


def test_a_late_part_shows_the_decimal_mark_of_an_early_one():
    Path("1.csv").write_text("a;b\n1.234;2\n")
    Path("2.csv").write_text("b;a\n0,5;3\n")
    assert values(read("*.csv")).tolist() == [[1234, 2], [3, 0.5]]


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("1;oops\n", "'oops' on line 67"),
        ("1;2;3\n4;5\n", "Line 67 .* has 3 cells"),
        ('1;"2\n3;4\n', "quote on line 67 "),
    ],
)
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_an_error_in_a_late_range_names_its_line(last, message, end):
    text = "Title\n\n" + HEAD + '"5\n";5\n\n' + HEAD[4:] + last
    with pytest.raises(DataError, match=message):
        values(read_cut(text.replace("\n", end)))


def test_a_record_without_end_is_refused_before_it_fills_the_memory(monkeypatch):
    monkeypatch.setattr("daskem.io.csv.pieces._MAX_RECORD_BYTES", 100)
    with pytest.raises(DataError, match="quote on line 32 "):
        read_cut(HEAD + '1;"2\n' + "3\n" * 300)
    with pytest.raises(DataError, match=r"Line 32 .* is longer than"):
        read_cut(HEAD + "1;" + "2" * 600)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16", "shift_jis"])
def test_any_encoding_can_be_cut(encoding):
    word = "ポ表" if encoding == "shift_jis" else "é€"  # of which the first ends in the byte of |
    table = read_cut("a|b\n" + "".join(f"{i}|{word}\n" for i in range(40)), encoding)
    assert values(table)[:, 0].tolist() == list(range(40))
    assert table.read_keys(["b"])["b"].to_pylist() == [word] * 40


def test_subtotals_and_a_total_are_found_in_any_range():
    rng = np.random.default_rng(0)
    groups = [rng.integers(10, 99, (3, 2)) for _ in range(45)]
    lines = ["id,a,b"]
    for group in groups:
        lines += [*(f"1,{a},{b}" for a, b in group), "Subtotal,{},{}".format(*group.sum(axis=0))]
    lines.append("Total,{},{}".format(*np.vstack(groups).sum(axis=0)))
    Path("x.csv").write_text("\n".join(lines))
    with tiny_cuts(block_cells=150, range_bytes=400, piece_bytes=300):
        actual = values(read("x.csv"))
    assert np.isnan(actual[3::4]).all()
    np.testing.assert_array_equal(np.delete(actual, np.s_[3::4], axis=0)[:, 1:], np.vstack(groups))


def test_cells_that_are_no_numbers_can_be_read_as_infinity():
    table = read_cut(HEAD + "abc;1\n1.200,5;NA\nNA;2\n").under_invalid("missing")
    np.testing.assert_array_equal(values(table)[-4:, 0], [29, np.inf, 1200.5, np.nan])
    with pytest.raises(DataError, match="--decimal"):
        values(read_cut(HEAD + "1,234;1\n").under_invalid("missing"))


def test_words_with_a_few_numbers_are_invalid_cells_only_to_a_model_that_needs_numbers():
    table = read_cut("a;b\n" + "High Street;1\n" * 3 + "12;2\n").under_invalid("missing")
    with pytest.raises(DataError, match=r"'High Street' on line 2.*categorical family\.$"):
        values(table)
    assert values(table.with_level_types({}))[:, 0].tolist() == [np.inf] * 3 + [12]


@pytest.mark.parametrize(
    "text",
    [
        'x,sizes\n1.234,"1,2"\n2.345,"3,4"\n3.456,"1,2,3"\n',
        "x;section\n1.234;1.2\n2.345;1.10\n3.456;1.2a\n",
    ],
)
def test_a_column_of_lists_or_versions_does_not_show_the_decimal_mark_of_another(text):
    with pytest.raises(DataError, match=r"'1\.234' on line 2.*--decimal"):
        values(read_cut(text)[["x"]])


def test_a_column_with_a_rare_typo_shows_the_decimal_mark_of_another():
    table = read_cut("x;y\n" + "1.234;0,5\n" * 100 + "1.234;oops\n")
    assert set(values(table[["x"]]).flat) == {1234}
