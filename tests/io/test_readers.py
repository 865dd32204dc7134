import numpy as np
import pytest
import zarr

from daskem.errors import DataError
from daskem.io.readers import read_data

CLEAN = "a,b\n1.5,2\n3,-4e1\n"


def read(folder, text, columns=None, encoding="utf-8"):
    (folder / "x.csv").write_bytes(text.encode(encoding))
    return read_data(folder / "x.csv", columns, {})


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        "\n" + CLEAN.replace("\n", "\n\n"),
        "a;b\n1,5;2\n3;-40\n",
        "a,b,\n1.5,2,\n,,\n  \n3,-40,\n,,\n",
        "Survey of 2020\n\n" + CLEAN,
        "Survey of 2020,\n,\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        '"a","b"\n"1.5","2"\n"3","-4e1"',
    ],
)
def test_the_usual_forms_give_the_same_table(tmp_path, text):
    assert read(tmp_path, text).rows.to_dict("list") == {"a": [1.5, 3], "b": [2, -40]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("1,2\n3,4\n", "holds only numbers"),
        ("1,5;2,5\n3;4\n", "holds only numbers"),
        ("a,b\nmin,kg\n1,2\n3,4\n", "holds 'min' on line 2.*If it holds units"),
        ("a,b\n1,2\n3,4\n5,6,7\n1,1\n", "line 4.*more cells"),
        ("a,b\n1,2,3\n4,5,6\n", "line 2.*more cells"),
        ("a,b\n1,2\n3\n", "Line 3 .* has 1 cells, but the header has 2"),
        ("Title\na,b\n1,2\n\n3,#DIV/0!\n", "Column 'b' .* holds '#DIV/0!' on line 5"),
        ("NaN,3\n1,2\n", "holds only numbers"),
        ("a;b\n1,234;2\n", "holds '1,234'"),
        ("a;b\n1,5;1.234\n", "holds '1.234'"),
        ("a,a\n1,2\n", "2 columns named 'a'"),
        (",a\n0,2\n", "Column 1 .* has no name"),
    ],
)
def test_anything_else_names_its_cause(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        read(tmp_path, text)


def test_gaps_and_truths_are_numbers(tmp_path):
    rows = read(tmp_path, "a,b\n1,TRUE\n,false\nNA,True\n2,#N/A\n").rows
    np.testing.assert_array_equal(rows, [[1, 1], [np.nan, 0], [np.nan, 1], [2, np.nan]])


def test_skipped_lines_are_reported(tmp_path):
    title, empty = read(tmp_path, "Title\na,b\n1,2\n,\n3,4\n").notes
    assert title.startswith("Taking line 2")
    assert empty.endswith("from line 4 on")


def test_another_encoding_names_its_cause(tmp_path):
    with pytest.raises(DataError, match="not UTF-8"):
        read(tmp_path, CLEAN, encoding="utf-16")


def test_columns_that_are_not_chosen_are_reported_and_may_hold_text(tmp_path):
    data = read(tmp_path, "id,a,b\nx,1,2\n", ["B", "a"])
    assert data.rows.to_dict("list") == {"b": [2], "a": [1]}
    assert data.notes == ["Leaving out columns 'id'"]
    with pytest.raises(DataError, match=r"no column 'c'. Its columns are 'a', 'b'"):
        read(tmp_path, CLEAN, ["c"])


def test_arrays_that_are_not_tables_name_their_cause(tmp_path):
    zarr.create_group(tmp_path / "group").create_array("x", data=np.ones((3, 2)))
    np.save(tmp_path / "flat.npy", np.ones(100))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "flat.npy").read_bytes()[:-8])
    for name, message in {
        "group": "Zarr group. Give one of its arrays: .*group/x",
        "flat.npy": r"shape \(100,\)",
        "cut.npy": "not a whole .npy",
        "absent.zarr": "does not exist",
    }.items():
        with pytest.raises(DataError, match=message):
            read_data(tmp_path / name, None, {})
