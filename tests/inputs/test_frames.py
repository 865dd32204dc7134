"""The types of a DataFrame's columns, its identifiers, and the Series that come with it."""

from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
from sklearn.metrics import adjusted_rand_score

from daskem import GaussianMixture, Mixture, SoftKMeans, families
from daskem.errors import DataError, InputWarning
from daskem.model.column_use import ColumnUse
from daskem.preprocessing import Standardize
from daskem.workflows.tables.features import without_identifiers

pytestmark = pytest.mark.filterwarnings("error::daskem.errors.InputWarning")

GROUPS = np.random.default_rng(0).integers(3, size=120)
TABLE = pd.DataFrame(
    6.0 * GROUPS[:, None] + np.random.default_rng(1).normal(size=(120, 2)), columns=["x", "y"]
)
WEIGHTS = pd.Series(1.0 + 4 * GROUPS)
MEAN = np.average(TABLE, axis=0, weights=WEIGHTS)


def mean(X, sample_weight=None):
    return GaussianMixture().fit(X, sample_weight=sample_weight).means_[0]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, 5, None, 3], 3),
        ([True, False, None, False], 1 / 3),
        ([Decimal("1.25"), Decimal("2.00"), None, Decimal("0.50")], 1.25),
    ],
)
def test_columns_with_nulls_fit_in_every_kind_of_table(values, expected, tmp_path):
    table = pa.table({"a": values * 2})
    pq.write_table(table, path := tmp_path / "x.parquet", row_group_size=2)
    tables = [
        *(table, table.to_batches()[0], pl.from_arrow(table), table.to_pandas()),
        dd.from_pandas(table.to_pandas(), npartitions=2),
        dd.read_parquet(path, split_row_groups=True),
        dd.read_parquet(path, dtype_backend="pyarrow"),
        dd.read_parquet(path, dtype_backend="numpy_nullable"),
    ]
    for X in tables:
        model = GaussianMixture().fit(X)
        assert model.means_[0, 0] == pytest.approx(expected)
        np.testing.assert_array_equal(np.asarray(model.predict(X)), [0, 0, -1, 0] * 2)


def test_text_in_a_late_partition_of_numerals_is_named():
    X = dd.from_pandas(pd.DataFrame({"a": ["1", "2", "3", "many"]}), npartitions=2)
    with pytest.raises(DataError, match="Column 'a' holds text, such as 'many'"):
        GaussianMixture().fit(X)


@pytest.mark.parametrize(
    ("name", "container"),
    [
        ("id", lambda table: table),
        ("Unnamed: 0", lambda table: table),
        ("index", lambda table: dd.from_pandas(table, npartitions=3)),
        ("customerId", pl.from_pandas),
        ("order_no", pa.table),
        ("station_id", xr.Dataset.from_dataframe),
    ],
)
def test_an_identifier_is_left_out_and_may_stay_in_later_tables(name, container):
    X = container(TABLE.assign(**{name: 100 * np.arange(120)}))
    with pytest.warns(InputWarning, match=f"Leaving out '{name}' .an identifier."):
        model = SoftKMeans(3, random_state=0).fit(X)
    assert list(model.feature_names_in_) == ["x", "y"]
    assert adjusted_rand_score(GROUPS, np.asarray(model.partial_fit(X).predict(X))) == 1


def test_an_unlabelled_counter_is_left_out_of_a_frame_but_not_of_an_array():
    rows = np.c_[np.arange(120), TABLE]
    with pytest.warns(InputWarning, match="Leaving out 0"):
        model = GaussianMixture(3, random_state=0).fit(pd.DataFrame(rows))
    for X in (pd.DataFrame(rows), rows[:, 1:]):
        assert adjusted_rand_score(GROUPS, model.predict(X)) == 1
    assert len(mean(rows)) == 3


def test_a_chosen_or_a_lone_column_is_no_identifier():
    X = TABLE.assign(id=np.arange(120))
    assert mean(X[["id"]]) == pytest.approx(59.5)
    for columns in ("id", 2):
        family = families.Product({("x", "y"): families.Gaussian(), columns: families.Poisson()})
        assert Mixture(family).fit(X).n_features_in_ == 3
    with pytest.warns(InputWarning, match="'id'"):
        assert Mixture(families.Product({("x", "y"): families.Gaussian()})).fit(X).converged_


@pytest.mark.parametrize("role", ["sample_weight", "labels"])
def test_a_series_whose_index_disagrees_with_its_position_is_refused(role):
    named = TABLE.rename(index=str), WEIGHTS.rename(index=str)
    pairs = [
        (TABLE.sort_values("x"), WEIGHTS),
        (TABLE, WEIGHTS[::-1]),
        (named[0].sample(frac=1, random_state=0), named[1]),
        (named[0][:100], named[1][20:]),
        (dd.from_pandas(TABLE[::-1], npartitions=2), WEIGHTS[::-1]),  # which sorts the rows
        (xr.DataArray(TABLE[::-1]), xr.DataArray(WEIGHTS)),
    ]
    for X, values in pairs:
        with pytest.raises(DataError, match=f"index.*{role}.*by position"):
            GaussianMixture().fit(X, **{role: values})


def test_any_other_series_goes_by_position():
    pairs = [
        (TABLE[::-1], WEIGHTS[::-1]),
        (TABLE.set_axis(3 * np.arange(120)), WEIGHTS),
        (TABLE.set_axis(pd.date_range("2020", periods=120)), WEIGHTS),
        (TABLE.set_axis(np.arange(120) % 7), WEIGHTS.set_axis(np.arange(120) % 7)),
        (TABLE.to_numpy()[::-1], WEIGHTS[::-1]),
        (pl.from_pandas(TABLE[::-1]), WEIGHTS[::-1]),
        (TABLE[::-1], pl.from_pandas(WEIGHTS[::-1])),
        (dd.from_pandas(TABLE, npartitions=3), WEIGHTS),
    ]
    for X, weights in pairs:
        np.testing.assert_allclose(mean(X, weights), MEAN)


def test_a_dask_series_stays_with_its_rows_or_is_refused():
    whole = dd.from_pandas(TABLE.assign(w=WEIGHTS, key=np.arange(120)[::-1]), npartitions=3)
    restarting = whole.reset_index(drop=True)
    by_key = whole.set_index("key")
    pairs = [
        (by_key, by_key.w),
        (whole.sort_values("x"), whole.w),
        (restarting.repartition(npartitions=2), restarting.w),
    ]
    for X, weights in pairs:
        np.testing.assert_allclose(mean(X[["x", "y"]], weights), MEAN)
    for X, weights in ((by_key, whole.w), (restarting.sort_values("x"), restarting.w)):
        with pytest.raises(DataError, match="their rows are in different orders"):
            mean(X[["x", "y"]], weights)


def test_a_masked_cell_stays_masked_beside_a_broadcast_variable():
    cube = xr.DataArray(TABLE.to_numpy().reshape(10, 12, 2).copy(), dims=["lat", "lon", "depth"])
    cube[:3, :4] = np.nan
    X = xr.Dataset({"heat": cube, "sun": ("lat", np.linspace(0, 1, 10))})
    model = GaussianMixture(3, feature_dims="depth", random_state=0).fit(X)
    assert model.n_omitted_ == 12
    np.testing.assert_array_equal(model.predict(X) == -1, cube.isnull().all("depth"))


def test_the_search_for_identifiers_reads_one_partition_of_ordinary_columns():
    reads = []

    def partition(i):
        reads.append(i)
        return pd.DataFrame(np.random.default_rng(i).poisson(3, (20, 30)))

    X = dd.from_map(partition, range(8), meta=partition(0))
    reads.clear()
    assert list(without_identifiers(X, ColumnUse(None)).columns) == list(range(30))
    assert reads == [0]


@pytest.mark.parametrize("is_lazy", [False, True])
@pytest.mark.parametrize("preprocess", [None, Standardize()])
def test_one_bad_cell_among_numbers_is_named_with_its_row(is_lazy, preprocess):
    visits = [str(n % 7) for n in range(200)]
    visits[30] = "unknown"
    frame = pd.DataFrame({"age": np.linspace(20, 60, 200), "visits": visits})
    with pytest.raises(DataError, match=r"'visits' holds 'unknown' at row 30.*invalid='missing'"):
        GaussianMixture(preprocess=preprocess).fit(dd.from_pandas(frame, 2) if is_lazy else frame)
