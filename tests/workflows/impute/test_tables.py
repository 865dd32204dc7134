"""`impute` returns the kind of table that it was given."""

from datetime import UTC, datetime, time, timedelta

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal

from daskem import Mixture
from daskem import families as f
from daskem.errors import DataError

N = 120
LEVELS = "town", "plan", "day", "member", "code"
MODELLED = ["height", "visits", *LEVELS]
DRAWS = {"n_imputations": 2, "random_state": 0}
both_ways = pytest.mark.parametrize("settings", [{}, DRAWS], ids=["expected", "drawn"])


def gappy_table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "note": [f"row {i}" for i in range(N)],
            "town": rng.choice(["Ely", "York"], N),
            "height": rng.normal(170, 10, N).astype(np.float32),
            "visits": pd.array(rng.poisson(3, N), "Int64"),
            "plan": pd.Categorical(rng.choice(["gold", "free"], N), ["gold", "free"], ordered=True),
            "day": pd.Timestamp("2026-01-01") + pd.to_timedelta(rng.integers(3, size=N), "D"),
            "member": pd.array(rng.random(N) < 0.7, "boolean"),
            "code": pd.array(2**60 + rng.integers(2, size=N), "Int64"),
        },
        index=pd.Index(np.arange(N) * 3, name="id"),
    )
    for name in MODELLED:  # the first rows stay complete, and so does a first partition
        table[name] = table[name].mask((rng.random(N) < 0.2) & (np.arange(N) >= N // 2))
    return table


TABLE = gappy_table()


@pytest.fixture(scope="module")
def model():
    family = f.Product({"height": f.Gaussian(), "visits": f.Poisson(), LEVELS: f.Categorical()})
    return Mixture(family, 2, random_state=0, search=False, tol=1e-3).fit(TABLE[MODELLED])


def last(result):
    return result[-1] if isinstance(result, list) else result


@both_ways
def test_a_dataframe_keeps_its_index_its_types_and_its_values(model, settings):
    before = TABLE.copy()
    filled = last(model.impute(TABLE, **settings))
    assert_frame_equal(TABLE, before)
    assert filled.notna().all(axis=None)
    expected = TABLE if settings else TABLE.astype({"visits": "Float64"})
    assert_frame_equal(filled.mask(TABLE.isna()), expected, check_exact=True)
    for name in LEVELS:
        assert set(filled[name]) == set(TABLE[name].dropna())


@both_ways
def test_a_dask_dataframe_stays_lazy_and_all_partitions_have_its_types(model, settings):
    lazy = last(model.impute(dd.from_pandas(TABLE, 4), **settings))
    expected = last(model.impute(TABLE, **settings)).astype(lazy.dtypes[["note", "town"]].to_dict())
    assert lazy.known_divisions
    assert_frame_equal(lazy.compute(), expected)
    assert_frame_equal(lazy.partitions[0].compute(), expected[:30])
    assert_frame_equal(lazy.partitions[3].compute(), expected[90:])
    assert lazy.dtypes.equals(expected.dtypes)


def test_draws_survive_partitions_that_dask_joins(model, tmp_path):
    dd.from_pandas(TABLE.assign(**dict.fromkeys("abcdefghijkl", 0.5)), 8).to_parquet(tmp_path)
    lazy = last(model.impute(dd.read_parquet(tmp_path)[MODELLED], **DRAWS))
    expected = last(model.impute(TABLE, **DRAWS))
    np.testing.assert_allclose(lazy.height.compute(), expected.height)


@both_ways
def test_arrow_and_polars_keep_their_kind_and_types(model, settings):
    expected = pa.Table.from_pandas(last(model.impute(TABLE, **settings)))
    table = pa.Table.from_pandas(TABLE)
    assert last(model.impute(table, **settings)).equals(expected)
    assert last(model.impute(table, **settings)).to_pandas().visits.tolist() == (
        expected["visits"].to_pylist()
    )
    assert last(model.impute(table.to_batches()[0], **settings)).equals(expected.to_batches()[0])
    types = {"plan": pl.Enum(["gold", "free"]), "town": pl.Categorical, "day": pl.Date}
    frame, expected = (pl.from_arrow(each).cast(types) for each in (table, expected))
    query = last(model.impute(frame.lazy(), **settings))
    for found in last(model.impute(frame, **settings)), query.collect():
        assert found.schema == expected.schema == query.collect_schema()
        assert found.equals(expected)
    assert query.filter(pl.col("id") > 300).collect().equals(expected.filter(pl.col("id") > 300))


def test_a_column_takes_a_level_that_its_type_lacks(model):
    row = TABLE[:1].assign(town=np.nan, code=np.nan, plan=pd.Categorical([None], []))
    filled = model.impute(row)
    assert filled.town.item() in ("Ely", "York")
    assert filled.plan.item() in ("gold", "free")
    assert type(filled.code.item()) is int


@pytest.mark.parametrize(
    "level", [time(9, 30), timedelta(hours=36), datetime(2026, 1, 2, 3, tzinfo=UTC)]
)
def test_times_come_back_as_times(level):
    model = Mixture(f.Categorical()).fit(pl.DataFrame({"when": [level, level]}))
    gappy = pl.DataFrame({"when": [level, None]})[1:]
    assert model.impute(gappy.lazy()).collect().equals(gappy.fill_null(level))
    assert model.impute(gappy.to_arrow())["when"].to_pylist() == [level]


def test_empty_partitions_and_unknown_divisions_shift_no_draw(model):
    lazy = dd.from_pandas(TABLE.reset_index(), 4).clear_divisions()
    found = last(model.impute(lazy[lazy.id > 200], **DRAWS))
    expected = last(model.impute(TABLE[TABLE.index > 200], **DRAWS))
    np.testing.assert_allclose(found.height.compute(), expected.height)


def test_a_file_gives_a_lazy_array_with_the_levels_themselves(model, tmp_path):
    TABLE.to_parquet(tmp_path / "rows.parquet")
    filled = model.impute(tmp_path / "rows.parquet").compute()
    assert filled[:, MODELLED.index("town")].tolist() == model.impute(TABLE).town.tolist()


def test_invalid_values_are_refused_or_replaced_as_the_settings_say():
    table = pd.DataFrame({"a": [1, 2, 3, 6], "b": [2, 2, 5, 3]})
    model = Mixture(f.Poisson()).fit(table)
    table.loc[2, "a"] = -1
    with pytest.raises(DataError, match=r"In a partition.* column 'a' holds -1 at row 0"):
        model.impute(dd.from_pandas(table, 2)).compute()
    lazy = model.set_params(invalid="missing").impute(dd.from_pandas(table, 2))
    assert lazy.a.compute().tolist() == pytest.approx([1, 2, 3, 6])
    with pytest.warns(UserWarning, match="invalid values"):
        filled = model.set_params(invalid="omit").impute(table)
    assert filled.isna().all(axis=1).tolist() == [False, False, True, False]


@pytest.mark.slow
def test_a_cluster_draws_what_one_process_does(model, client):
    with client.as_current():
        found = last(model.impute(dd.from_pandas(TABLE, 4), **DRAWS)).compute(scheduler=client)
    assert_frame_equal(found, last(model.impute(TABLE, **DRAWS)), check_dtype=False)
