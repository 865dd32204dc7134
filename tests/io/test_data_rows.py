"""Which rows and columns of a file count as data, and that whole numbers stay exact."""

from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr

from daskem import GaussianMixture, Mixture, families, read
from daskem.errors import DataError, InputWarning
from tests.cli.running import report_of, run
from tests.helpers import blobs

pytestmark = pytest.mark.filterwarnings(
    "ignore::daskem.errors.InputWarning", "ignore:.*(Consolidated|specification)"
)
N = 60
FRAME = pd.DataFrame(blobs(N)[0].round(2) + 20, columns=list("abc"))
SHOPS = FRAME.set_axis([f"shop {i}" for i in range(N)]).rename_axis("name")


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def values(*arguments, **options):
    return read(*arguments, **options).to_dask_array().compute()


def as_dataset(frame):
    return xr.Dataset({name: ("obs", column.to_numpy()) for name, column in frame.items()})


def saved(frame, name):
    writers = {
        ".csv": lambda: frame.to_csv(name, index=False),
        ".parquet": lambda: frame.to_parquet(name, index=False),
        ".zarr": lambda: as_dataset(frame).to_zarr(name),
        ".nc": lambda: as_dataset(frame).to_netcdf(name, engine="h5netcdf"),
    }
    writers[Path(name).suffix]()
    return name


def fitted_columns(source):
    return list(GaussianMixture(max_iter=1, search=False).fit(source).feature_names_in_)


FORMATS = "x.csv", "x.parquet", "x.zarr", "x.nc"


@pytest.mark.parametrize("name", FORMATS)
def test_an_identifier_is_no_feature_unless_it_is_chosen(name):
    ids = {
        "customer_id": 2**60 + np.random.default_rng(0).permutation(N),
        "shop_id": np.arange(N) // 2,  # is not distinct
        "year": np.arange(N),  # is not named like one
    }
    saved(FRAME[["a"]].assign(**ids), name)
    with pytest.warns(InputWarning, match=r"'customer_id' \(an identifier\)"):
        assert fitted_columns(name) == ["a", "shop_id", "year"]
    assert fitted_columns(read(name, ["a", "customer_id"])) == ["a", "customer_id"]
    assert read(name).to_dask_array().shape == (N, 4)


def test_an_identifier_stays_if_a_family_names_it_or_nothing_else_is_left():
    saved(FRAME[["a"]].assign(id=np.arange(N)), "x.csv")
    family = families.Product({"a": families.Gaussian(), "id": families.Poisson()})
    assert Mixture(family).fit("x.csv").n_features_in_ == 2
    line = "fit x.csv -k 1 --out m.npz"
    assert report_of(line)["columns"] == ["a"]
    assert report_of(f"{line} --family gaussian --family poisson:id")["columns"] == ["a", "id"]
    assert report_of(f"{line} --exclude a")["columns"] == ["id"]


def test_all_levels_of_an_index_without_names_are_left_out():
    FRAME.set_index([np.arange(N) // 10, np.arange(N) % 10]).to_csv("x.csv")
    assert read("x.csv").columns == ["a", "b", "c"]


def test_an_id_that_recurs_in_a_later_file_is_a_feature():
    for day in "12":
        saved(FRAME[["a"]].assign(shop_id=np.arange(N)), f"{day}.parquet")
    assert fitted_columns("*.parquet") == ["a", "shop_id"]


def test_a_counter_in_a_file_without_names_is_left_out_also_in_prediction():
    FRAME.to_csv("x.csv", header=False)
    model = GaussianMixture().fit("x.csv")
    np.testing.assert_allclose(model.means_[0], FRAME.mean())
    expected = model.score_samples(FRAME.to_numpy())
    for each in (model, GaussianMixture().fit(FRAME.to_numpy())):
        np.testing.assert_allclose(each.score_samples("x.csv"), expected)
    counted = FRAME.reset_index().to_numpy()
    assert GaussianMixture().fit(counted).predict("x.csv").shape == (N,)


WIDE = [2**60 + i % 3 for i in range(N)]


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("dtype", ["i8", "u8"])
def test_wide_integers_stay_exact_as_columns_keys_and_levels(name, dtype):
    wide = [each + 2**63 * (dtype == "u8") for each in WIDE]
    saved(FRAME[["a"]].assign(code=np.array(wide, dtype)), name)
    assert read(name)["code"].compute().tolist() == wide
    keys = read(name).read_keys(["code"])["code"].to_pylist()
    assert list(map(int, keys)) == wide
    family = families.Product({"a": families.Gaussian(), "code": families.Categorical()})
    model = Mixture(family).fit(name)
    assert list(map(int, model.family_.parts[1][1].levels[0])) == wide[:3]
    np.testing.assert_allclose(model.score(name), model.score(FRAME[["a"]].assign(code=wide)))


def test_wide_integers_stay_exact_beside_a_missing_value():
    Path("x.csv").write_text(f"code,a\n{WIDE[1]},1\n,2\n")
    pq.write_table(pa.table({"code": [WIDE[1], None]}), "x.parquet", write_statistics=False)
    pq.write_table(pa.table({"code": [Decimal(WIDE[1]), None]}), "decimal.parquet")
    packed = xr.Dataset({"code": ("obs", [WIDE[1], -1], {"_FillValue": -1})})
    packed.to_netcdf("x.nc", engine="h5netcdf")
    for name in ("x.csv", "x.parquet", "decimal.parquet", "x.nc"):
        first, second = read(name)["code"].compute()
        assert (type(first), first, np.isnan(second)) == (int, WIDE[1], True)
    assert read("x.csv")["a"].dtype == np.float64


@pytest.mark.parametrize(
    ("cells", "na"),
    [
        (["-9999", "-9999.0", "-9999.00", "-9.999e+03", "−9999"], "-9999"),
        (["-9999"], "-9999.0"),
        (["-9999,0", "-9.999"], -9999),
        (["-99,90"], "-99,9"),
        (["1e+20", "1.0E20", "1.0000000200408773e+20"], "1e20"),
        (["099"], "99"),
    ],
)
def test_a_number_named_as_missing_is_so_in_any_spelling(cells, na):
    Path("x.csv").write_text("a;b\n" + "".join(f"{cell};1\n" for cell in [*cells, "7"]))
    np.testing.assert_array_equal(values("x.csv", na_values=na)[:, 0], [np.nan] * len(cells) + [7])


@pytest.mark.parametrize("name", FORMATS)
def test_a_number_is_missing_in_any_format_but_only_if_it_is_named(name):
    saved(pd.DataFrame({"a": np.float32([-99.9, 1]), "b": [2, -1]}), name)
    np.testing.assert_array_equal(values(name, na_values=[-99.9, "-1"]), [[np.nan, 2], [1, np.nan]])
    assert not np.isnan(values(name)).any()


@pytest.mark.parametrize("columns", [["a"], ["a", "b", "c"]])
@pytest.mark.parametrize("separator", [",", "\t"])
def test_a_row_of_empty_cells_keeps_its_place(columns, separator, monkeypatch):
    monkeypatch.setattr("daskem.io.csv.text_file._BLOCK_CELLS", 32)
    frame = FRAME[columns].copy()
    frame.iloc[[0, 7, 8, N - 2, N - 1]] = np.nan
    lines = frame.to_csv(index=False, sep=separator).splitlines()
    Path("x.csv").write_text("\n".join([*lines[:20], "", "  ", *lines[20:], ""]))
    np.testing.assert_array_equal(values("x.csv"), frame[:-2])


@pytest.mark.parametrize("missing", ["marginalize", "omit", "raise"])
def test_a_row_of_empty_cells_counts_nowhere(missing):
    frame = FRAME.assign(id=np.arange(N), w=1 + np.arange(N) % 2).astype(float)
    frame.iloc[[3, 9]] = np.nan
    saved(frame, "x.csv")
    model = GaussianMixture(missing=missing).fit("x.csv", sample_weight="w")
    kept = frame.dropna()
    np.testing.assert_allclose(model.means_[0], np.average(kept[list("abc")], 0, kept.w))
    assert np.flatnonzero(model.predict("x.csv").compute() == -1).tolist() == [3, 9]


def test_an_error_names_the_right_line_below_a_row_of_empty_cells():
    Path("x.csv").write_text("a,b\n1,2\n,\n\n3,oops\n")
    with pytest.raises(DataError, match="'oops' on line 5"):
        values("x.csv")


def with_rows(frame, **rows):
    return pd.concat([frame, pd.DataFrame(rows).T]).rename_axis("name")


SUMMARIZED = {
    "total": with_rows(SHOPS, Total=SHOPS.sum().round(2)),
    "rounded": with_rows(SHOPS.round(), Summe=SHOPS.sum().round()),
    "another language": with_rows(SHOPS, Yhteensä=SHOPS.sum()),
    "one column": with_rows(SHOPS, **{"Grand total:": SHOPS[["b"]].sum()}),
    "mean": with_rows(SHOPS, Mean=SHOPS.mean().round(2)),
    "several": with_rows(SHOPS, SUM=SHOPS.sum(), Average=SHOPS.mean(), Max=SHOPS.max()),
    "described": pd.concat([SHOPS, SHOPS.describe()]),
    "with a note": with_rows(SHOPS, Total=SHOPS.sum(), Source=SHOPS.sum() * np.nan),
    "short": with_rows(SHOPS[:3], Total=SHOPS[:3].sum()),
    "a shop named Total": with_rows(SHOPS.rename({"shop 5": "Total"}), Total=SHOPS.sum()),
}


@pytest.mark.parametrize("case", SUMMARIZED)
def test_rows_that_summarize_a_table_are_no_data(case):
    frame = SUMMARIZED[case]
    frame.to_csv("x.csv")
    with pytest.warns(InputWarning, match=r"\d rows? of totals"):
        actual = values("x.csv")
    np.testing.assert_array_equal(actual, frame[: 3 if case == "short" else N])


def test_a_total_needs_no_column_of_names():
    SUMMARIZED["total"].to_csv("bare.csv", index=False)
    with_rows(FRAME, Total=FRAME.sum()).rename_axis("id").to_csv("counted.csv")
    np.testing.assert_array_equal(values("bare.csv"), FRAME)
    np.testing.assert_array_equal(values("counted.csv"), FRAME.reset_index())


@pytest.mark.parametrize("name", ["x.csv", "x.parquet"])
@pytest.mark.parametrize("order", [1, -1])
def test_subtotals_keep_their_place_and_count_nowhere(name, order, monkeypatch):
    monkeypatch.setattr("daskem.io.csv.text_file._BLOCK_CELLS", 64)
    groups = SHOPS[:1], SHOPS[1:20], SHOPS[20:]
    parts = [with_rows(g, **{f"Region {i} subtotal": g.sum()}) for i, g in enumerate(groups)]
    frame = with_rows(pd.concat(parts), Total=SHOPS.sum())[::order]
    actual = values(saved(frame.reset_index(), name))
    is_data = frame.index.str.startswith("shop")[: len(actual)]
    np.testing.assert_array_equal(actual[is_data], SHOPS[::order])
    assert np.isnan(actual[~is_data]).all()


@pytest.mark.parametrize("seed", range(4))
def test_a_name_alone_makes_no_row_a_summary(seed):
    rng = np.random.default_rng(seed)
    levels = rng.choice(["Total", "All", "Average", "Max", "Other"], 200)
    for numbers in (rng.poisson(1, 200), rng.normal(170, 5, 200).round(1), np.full(200, 2024)):
        pd.DataFrame({"level": levels, "x": numbers}).to_csv("x.csv", index=False)
        np.testing.assert_array_equal(values("x.csv")[:, 0], numbers)
    with_rows(SHOPS, Total=SHOPS.max() * 2).to_csv("x.csv")
    assert len(read("x.csv")) == N + 1


def test_a_few_numbers_that_add_up_by_chance_stay():
    Path("x.csv").write_text("name,x\nAral,1\nShell,2\nTotal,3\nEsso,4\n")
    assert values("x.csv")[:, 0].tolist() == [1, 2, 3, 4]


def test_a_total_of_other_rows_is_refused_by_name():
    with_rows(SHOPS[:50], Total=SHOPS.sum()).to_csv("x.csv")
    with pytest.raises(DataError, match=r"last row .* 'Total'"):
        read("x.csv")


def test_text_that_was_escaped_for_spreadsheets_reads_as_it_was():
    levels = ["-low", "+high", "=", "'-quoted", "'tis"]
    saved(pd.DataFrame({"-x": FRAME.a, "t": levels * (N // 5)}), "x.parquet")
    run("convert x.parquet --out y.csv")
    table = read("y.csv")
    assert table.columns == ["t", "-x"]
    assert pa.table(table.read_keys(["t"]))["t"].to_pylist()[:5] == levels


@pytest.mark.parametrize(
    ("family", "rows"),
    [
        (families.Poisson(), np.arange(2 * N).reshape(N, 2) % 5),
        (families.Gaussian(), FRAME.set_axis(["2019", "2020", "2021"], axis=1)),
        (families.Categorical(), pd.DataFrame({"region": ["NA", "EU", "-"] * N})),
    ],
    ids=["positions", "years", "levels"],
)
def test_a_model_reads_its_sample_from_csv_as_from_parquet(family, rows):
    model = Mixture(family).fit(rows)
    model.save("m.npz")
    for name in ("s.csv", "s.parquet"):
        run(f"sample m.npz -n 20 --seed 0 --out {name}")
    np.testing.assert_allclose(model.score_samples("s.csv"), model.score_samples("s.parquet"))


@pytest.mark.parametrize("name", ["Total", "All"])
@pytest.mark.parametrize("summary", ["sum", "mean"])
def test_a_dataframes_margin_counts_nowhere(name, summary):
    table = SHOPS.assign(n=np.arange(N) % 7)
    with_margin = pd.concat([table, table.agg(summary).to_frame(name).T])
    model = GaussianMixture(1, missing="raise")
    with pytest.warns(InputWarning, match=name):
        labels = model.fit_predict(with_margin)
    assert labels.tolist() == [0] * N + [-1]
    np.testing.assert_allclose(model.means_[0], table.mean())
    assert with_margin.notna().all(axis=None)


def test_a_dataframes_last_row_may_be_a_company_called_total():
    table = SHOPS.rename(index={SHOPS.index[-1]: "Total"})
    np.testing.assert_allclose(GaussianMixture(1).fit(table).means_[0], table.mean())


def test_the_last_of_sizes_that_double_is_no_total():
    table = pd.DataFrame({"size": 2 ** np.arange(16), "seconds": np.linspace(1, 5, 16)})
    np.testing.assert_allclose(values(saved(table, "x.csv")), table)


def test_a_key_of_whole_numbers_is_missing_in_zarr_where_a_row_is_empty():
    GaussianMixture(1).fit(FRAME).save("m.npz")
    table = FRAME.assign(id=pd.array(2**60 + np.arange(N), "Int64"))
    table.iloc[5] = None
    run(f"predict m.npz {saved(table, 'x.csv')} --keys id --out p.zarr")
    actual = read("p.zarr")
    keys = pd.array(actual["id"].compute(), "Int64")
    pd.testing.assert_extension_array_equal(keys, table["id"].array)
    assert np.flatnonzero(actual["label"].compute() < 0).tolist() == [5]
