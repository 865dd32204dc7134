import gzip

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from daskem import Mixture, families, read
from daskem.errors import DataError, InputWarning

pytestmark = pytest.mark.filterwarnings("ignore::daskem.errors.InputWarning")
CLEAN = "a,b\n1.5,2\n3,-4e1\n1200.25,7\n"
ROWS = [[1.5, 2], [3, -40], [1200.25, 7]]


@pytest.fixture
def read_text(tmp_path):
    def written(content, stored_as="utf-8", **options):
        (tmp_path / "x.csv").write_bytes(content.encode(stored_as))
        return read(tmp_path / "x.csv", **options)

    return written


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr("daskem.io.csv.text_file._BLOCK_CELLS", 8)


def values(table):
    return table.to_dask_array().compute()


FORMS = {
    "clean": CLEAN,
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": "# " + CLEAN.replace(",", " "),
    "padded": CLEAN.replace(",", " , "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas and tabs": CLEAN.replace(",", "\t").replace(".", ","),
    "quoted decimal commas": 'a,b\n"1,5",2\n3,-40\n"1200,25",7\n',
    "thousands": 'a,b\n1.5,2\n3,−40\n"1,200.25",7\n',
    "thousands and decimal commas": "a;b\n1,5;2\n3;-40\n1.200,25;7\n",
    "quoted": '"a","b"\n"1.5","2"\n"3","-4e1"\n"1200.25","7"',
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n"),
    "blank rows": "a,b\n1.5,2\n  \n3,-40\n,,,\n1200.25,7\n,\n",
    "title": "Survey of 2020\n\n" + CLEAN,
    "title with a comma": "Survey of 2020, north\n" + CLEAN.replace(",", ";"),
    "padded title": "Survey of 2020,\n,\n" + CLEAN,
    "title on CR lines": ("Survey\n\n" + CLEAN).replace("\n", "\r"),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator on rows": "a,b\n" + CLEAN[4:].replace("\n", ",\n"),
    "trailing separator on the header": CLEAN.replace("b", "b,"),
    "pandas' index": pd.DataFrame(ROWS, columns=["a", "b"]).to_csv(),
    "pandas' index, saved twice": "Unnamed: 0,a,b\n0,1.5,2\n1,3,-40\n2,1200.25,7\n",
    "two of pandas' indexes": ",Unnamed: 0,a,b\n0,0,1.5,2\n1,1,3,-40\n2,2,1200.25,7\n",
    "quoted tags": 'a,b,tags\n1.5,2,"x;y"\n3,-40,"x;z"\n1200.25,7,"y;1"\n',
    "bare tags": "a,b,tags\n1.5,2,x|y\n3,-40,x|z\n1200.25,7,y|z\n",
    "dotted dates": "day;a;b\n01.02.2024;1,5;2\n02.02.2024;3;-40\n3.2.24;1200,25;7\n",
    "a note like a row": 'a,b,note\n1.5,2,"x\n1,2,3"\n3,-40,y\n1200.25,7,z\n',
    "R's write.csv": '"","a","b"\n"1",1.5,2\n"2",3,-40\n"3",1200.25,7\n',
    "R's write.csv2": '"";"a";"b"\n"x";1,5;2\n"y";3;-40\n"z";1200,25;7\n',
    "R's write.table": '"a" "b"\n"1" 1.5 2\n"2" 3 -40\n"3" 1200.25 7\n',
    "a column of text": 'a,note,b\n1.5,"two\nlines",2\n3,x,-40\n1200.25,,7\n',
}


@pytest.mark.parametrize("text", FORMS.values(), ids=FORMS)
def test_the_usual_forms_give_the_clean_table(read_text, text):
    table = read_text(text).select_features()
    assert (table.columns, values(table).tolist()) == (["a", "b"], ROWS)


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        (CLEAN[4:], ROWS),
        ("\ufeff" + CLEAN[4:], ROWS),
        ("1,5;2\n3;-40\n", ROWS[:2]),
        ("Title\n1,2,3\n4,5,6\n", [[1, 2, 3], [4, 5, 6]]),
        ("NaN,3\n1,2\n", [[np.nan, 3], [1, 2]]),
        (",3,4\n1,2,3\n5,6,7\n", [[np.nan, 3, 4], [1, 2, 3], [5, 6, 7]]),
        ("5.1,3.5,setosa\n4.9,3,setosa\n", [[5.1, 3.5], [4.9, 3]]),
        ("1.5\n2\n", [[1.5], [2]]),
        (pd.DataFrame(ROWS).to_csv(index=False), ROWS),
        (pd.DataFrame(ROWS).to_csv(), ROWS),
        ("Title\nx\n1.5\n2\n", [[1.5], [2]]),
        ("a,b\n1,TRUE\n,false\nNA,True\n2,#N/A\n", [[1, 1], [np.nan, 0], [np.nan, 1], [2, np.nan]]),
        ("a,b\n007,1\n12,2\n", [[7, 1], [12, 2]]),
    ],
)
def test_no_row_is_lost_to_a_header_and_none_is_gained(read_text, text, rows):
    np.testing.assert_array_equal(values(read_text(text)), rows)


@pytest.mark.parametrize("missing", ["", "NA", "n/a", "#N/A", "NaN", "null", "None", "?", ".", "-"])
def test_the_usual_spellings_of_missing(read_text, missing):
    np.testing.assert_array_equal(
        values(read_text(f"a,b\n{missing},1\n2,3\n")), [[np.nan, 1], [2, 3]]
    )


@pytest.mark.parametrize(
    ("text", "message", "options", "rows"),
    [
        ("a;b\n1,234;2\n", "'1,234' on line 2.*--decimal", {"decimal": ","}, [[1.234, 2]]),
        ("a;b\n1,234;2\n", "'1,234' on line 2.*--decimal", {"decimal": "."}, [[1234, 2]]),
        ("a;b\n1.234;2\n", "'1.234' on line 2.*--decimal", {"decimal": ","}, [[1234, 2]]),
        ("a;b\n1.234;2\n", "'1.234' on line 2.*--decimal", {"decimal": "."}, [[1.234, 2]]),
        ("x\n1,5\n2,5\n", "Line 1 .*--separator ';'", {"separator": ";"}, [[1.5], [2.5]]),
        ("2019,2020,2021\n.1,.2,.3\n", "Line 1 .*--header", {"header": True}, [[0.1, 0.2, 0.3]]),
        ("x,2021,2020\na,1,90000\n", "Line 1 .*--header", {"header": True}, [[1, 90000]]),
        ("x,2019\na,1\nb,2\nc,9\n", "Line 1 .*--header", {"header": True}, [[1], [2], [9]]),
        ("al,,\nbo,1,2\n", "Line 1 .*--no-header", {"header": False}, [[np.nan] * 2, [1, 2]]),
        ("x\n1,5\n2,25\n", "Line 1 ", {"decimal": ","}, [[1.5], [2.25]]),
        ("0,1\n1,1\n", "Line 1 .*--no-header", {"header": False}, [[0, 1], [1, 1]]),
        ("3,oops\n1,2\n", "Line 1 .*--header", {"header": True}, [[1, 2]]),
        ("7,8\na,b,c\n1,2,3\n", "Line 1 .*--skip 1", {"skip": 1}, [[1, 2, 3]]),
        ("a\n1\nlost\n2\n", "'lost' on line 3.*", {"na_values": "lost"}, [[1], [np.nan], [2]]),
    ],
)
def test_what_is_ambiguous_names_the_flag_that_settles_it(read_text, text, message, options, rows):
    with pytest.raises(DataError, match=message):
        values(read_text(text))
    np.testing.assert_array_equal(values(read_text(text, **options)), rows)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "has no rows"),
        ("a,b\nmin,kg\n1,2\n3,4\n", "holds 'min' on line 2.*units"),
        ("a,b\n1,2\n3,4\n5,6,7\n1,1\n", "Line 4 .* has 3 cells, but the table has 2"),
        ("a,b\n1,2\n3\n4,5\n", "Line 3 .* has 1 cell,"),
        ("a,b\n1,2,3\n4,5,6\n", "Line 1 .* has 2 cells, but most lines have 3"),
        ("a,b\n1,2,3,4\n4,5,6,7\n", "Line 1 .* too few cells"),
        ("Title\na,b\n1,2\n\n3,#DIV/0!\n", "Column 'b' .* holds '#DIV/0!' on line 5"),
        ("a,b\n$5,1\n$6,2\n", r"Column 'a' .* holds '\$5' on line 2"),
        ("a;b\n1,5;1.25\n2,5;3\n", "holds '1,5'"),
        ("a,a\n1,2\n", "2 columns named 'a'"),
        ('a,b\n1,2\n3,"4\n5,6\n', "quote on line 3 .* does not close"),
        ('a,b,c\n1,2,x\n3,4,"big\n5,6,y\n7,8,"small\n9,9,z\n', "quote on line 3"),
    ],
)
def test_anything_else_names_its_cause(read_text, text, message):
    with pytest.raises(DataError, match=message):
        values(read_text(text))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (FORMS["title"], "skipping the 2 lines above"),
        (FORMS["blank rows"], "skipping 3 blank rows"),
        (FORMS["pandas' index"], r"Leaving out 'index' \(an unnamed index\)"),
        (FORMS["a column of text"], r"Leaving out 'note' \(no numbers\)"),
        (CLEAN[4:], "has no header: line 1"),
    ],
)
def test_whatever_is_left_out_or_guessed_is_reported(read_text, text, message):
    with pytest.warns(InputWarning, match=message):
        values(read_text(text))


def test_another_encoding_is_named(read_text):
    with pytest.raises(DataError, match=r"not utf-8 .*--encoding"):
        read_text(CLEAN, "utf-16")
    assert values(read_text(CLEAN, "utf-16", encoding="UTF-16")).tolist() == ROWS


@pytest.mark.usefixtures("small_blocks")
def test_a_late_block_decides_as_an_early_one_would(read_text):
    head = "id;x\n" + "".join(f"{i};{i}\n" for i in range(20))
    assert values(read_text(head + "20;0,5\n"))[-2:, 1].tolist() == [19, 0.5]
    with pytest.raises(DataError, match="holds 'oops' on line 22"):
        values(read_text(head + "20;oops\n"))
    keys = pa.table(read_text(head + "007;1\nNA;2\nx;3\n").read_keys(["id"]))["id"]
    assert keys.to_pylist() == [*map(str, range(20)), "007", "NA", "x"]


@pytest.mark.usefixtures("small_blocks")
def test_text_that_was_taken_for_numbers_keeps_its_spelling(read_text):
    text = "version,x\n" + "1.10,1\n" * 10 + "1.10.2,1\n"
    for options in ({}, {"text": "version"}):
        model = Mixture(families.Categorical()).fit(read_text(text, **options))
        assert model.family_.levels == [["1.10", "1.10.2"], [1]]
    with pytest.raises(DataError, match="no column 'versoin'"):
        read_text(text, text="versoin")


@pytest.mark.usefixtures("small_blocks")
def test_a_level_does_not_depend_on_the_rows_beside_it(read_text):
    model = Mixture(families.Categorical()).fit(
        read_text("x,y\n" + "None,1\n" * 8 + "2.0,1\nbig,1\n")
    )
    for level, share in (("None", 0.8), ("2.0", 0.1), ("NA", 1.0)):
        actual = model.score_samples(read_text(f"x,y\n{level},1\n", header=True)).compute()
        assert np.exp(actual) == pytest.approx([share])


@pytest.mark.parametrize(
    ("keys", "kept"),
    [
        (["1.5", "2.0", ""], [1.5, 2, None]),
        (["7", "-8", ""], [7, -8, None]),
        (["1.10", "1.1"], None),
        (["+491701234567890123", "12e3"], None),
        (["1", "-"], None),
    ],
)
def test_a_key_is_a_number_only_if_that_spells_it(read_text, keys, kept):
    table = read_text("id,x\n" + "".join(f"{key},1\n" for key in keys))
    assert pa.table(table.read_keys(["id"]))["id"].to_pylist() == (kept or keys)


def test_files_of_a_glob_follow_in_order_and_match_by_name(tmp_path):
    (tmp_path / "p2.csv").write_text("a,b\n1.5,2\n")
    (tmp_path / "p10.csv.gz").write_bytes(gzip.compress(b"B;A\n-40;3\n7;1200,25\n"))
    assert values(read(tmp_path / "p*")).tolist() == ROWS
    (tmp_path / "p3.csv").write_text("a,c\n1,2\n")
    with pytest.raises(DataError, match="differ in the columns 'b', 'c'"):
        read(tmp_path)


@pytest.mark.parametrize("separator", [";", "\t", "|", ","])
def test_points_among_whole_numbers_may_group_thousands(read_text, separator):
    text = "a;b\n987;1\n1.230;2\n45;3\n600;4\n".replace(";", separator)
    with pytest.raises(DataError, match=r"'1\.230' on line 3.*--decimal"):
        values(read_text(text))
    assert values(read_text(text, decimal=","))[1, 0] == 1230
    assert values(read_text(text.replace("45", "1.000.000")))[1, 0] == 1230
    assert values(read_text(text.replace("45", "0.045")))[1, 0] == 1.23


@pytest.mark.parametrize("text", ["a,b\n1.230,1\n0,2\n-999,3\n", "a\n1.230\n4.567\n"])
def test_three_decimals_are_decimals_where_nothing_suggests_otherwise(read_text, text):
    assert values(read_text(text))[0, 0] == 1.23


@pytest.mark.parametrize(
    "text",
    [
        "a,b,tags\n1.5,2,3|7\n3,-40,1|2\n1200.25,7,4|4\n",
        "a,b,tags\n1.5,2,3;7\n3,-40,1;2\n1200.25,7,4;4\n",
        "tags,a,b\n3|7,1.5,2\n1|2,3,-40\n4|4,1200.25,7\n",
        "a;b;tags\n1,5;2;3|7\n3;-40;1|2\n1200,25;7;4|4\n",
        "a;b;net, gross\n1,5;2;x, y\n3;-40;x, z\n1200,25;7;y, z\n",
    ],
)
def test_a_list_within_a_cell_is_not_split(read_text, text):
    assert values(read_text(text, columns=["a", "b"])).tolist() == ROWS


def test_empty_parts_of_a_folder_add_no_rows(tmp_path):
    (tmp_path / "part-0.csv").touch()
    (tmp_path / "part-1.csv").write_text("a,b\n")
    (tmp_path / "part-2.csv.gz").write_bytes(gzip.compress(b""))
    with pa.output_stream(tmp_path / "part-3.csv.zst") as file:
        file.write(CLEAN.encode())
    (tmp_path / "part-4.csv").write_text("\n")
    assert values(read(tmp_path)).tolist() == ROWS


def test_dates_that_a_spreadsheet_saved_as_day_numbers_are_no_features(read_text):
    table = read_text(
        "order_date,day,sales,sales_to_date\n45292,1,45000,45000\n45293,2,46000,46000\n"
    )
    assert table.columns == ["day", "sales", "sales_to_date"]
    assert table["order_date"].compute().tolist() == [45292, 45293]


@pytest.mark.parametrize(
    "head",
    [
        "visits\nunknown",
        "visits\nlost in the post",
        "Visits\nUnknown",
        "Visits\n#DIV/0!",
        "Visits\n<5",
        "Survey of 2020\nVisits\nunknown",
    ],
)
def test_a_bad_first_value_of_a_single_column_is_not_its_header(read_text, head):
    table = read_text(f"{head}\n4\n1\n4\n")
    assert table.columns == [head.split("\n")[-2]]
    with pytest.warns(InputWarning, match="invalid value"):
        model = Mixture(families.Poisson(), invalid="missing").fit(table)
    assert (len(table), model.params_.rates.item()) == (4, pytest.approx(3))


def test_the_warning_quotes_the_first_skipped_line(read_text):
    with pytest.warns(InputWarning, match=r"above its table \(starting with 'Survey of 2020'\)"):
        read_text(FORMS["title"])
