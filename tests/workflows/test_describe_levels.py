"""`describe` gives the shares of a categorical variable's levels."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from daskem import GaussianMixture
from daskem.errors import ArgumentError, DataError
from tests.helpers import blobs

X, LABELS, _ = blobs(240, d=2, k=2, gap=2)
RNG = np.random.default_rng(1)
TOWNS = np.array(["Ely", "Bath", "York"], object)[LABELS + RNG.integers(2, size=len(X))]
TOWNS[::7] = None
TABLE = pd.DataFrame(X, columns=["a", "b"]).assign(
    town=TOWNS, code=LABELS + 5, w=RNG.random(len(X))
)


@pytest.fixture(scope="module")
def model():
    return GaussianMixture(2, random_state=0).fit(TABLE[["a", "b"]])


def shares(model, column):
    resp = pd.DataFrame(model.predict_proba(TABLE) * TABLE.w.to_numpy()[:, None])
    totals = resp.groupby(column.to_numpy()).sum()
    return (totals / totals.sum()).T


@pytest.mark.parametrize("form", ["frame", "lazy", "lazy categories", "parquet", "csv", "arrays"])
def test_levels_get_their_weighted_shares_beside_the_moments_of_numbers(model, form, tmp_path):
    lazy = dd.from_pandas(TABLE, npartitions=3)
    unknown = lazy.astype({"town": "category"})
    TABLE.to_parquet(tmp_path / "t.parquet")
    TABLE.to_csv(tmp_path / "t.csv", index=False)
    names = ["town", "a", "code"]
    arrays = {"town": da.from_array(TOWNS, 100), "a": list(TABLE.a), "code": list(TABLE.code)}
    given = {
        "frame": (TABLE, names, TABLE.w),
        "lazy": (lazy, names, lazy.w),
        "lazy categories": (unknown, names, unknown.w),
        "parquet": (tmp_path / "t.parquet", names, "w"),
        "csv": (tmp_path / "t.csv", names, "w"),
        "arrays": (TABLE, arrays, TABLE.w),
    }
    found = model.describe(*given[form], categorical="code")
    for name in ("town", "code"):
        expected = shares(model, TABLE[name])
        assert list(found[name]) == list(expected)
        np.testing.assert_allclose(found[name], expected)
    np.testing.assert_allclose(found["a"], model.describe(TABLE, "a", TABLE.w)["a"])


def test_categories_keep_their_order_and_text_that_spells_numbers_stays_numbers(model):
    ordered = pd.Categorical(TOWNS, ["York", "Hull", "Ely", "Bath"])
    found = model.describe(TABLE, {"town": ordered, "code": TABLE.code.astype(str)}, hard=True)
    assert list(found["town"]) == ["York", "Ely", "Bath"]
    labels = model.predict(TABLE)
    expected = pd.crosstab(labels, TOWNS, normalize="index")[["York", "Ely", "Bath"]]
    np.testing.assert_allclose(found["town"], expected)
    np.testing.assert_allclose(found["code", "mean"], TABLE.code.groupby(labels).mean())


def test_a_cube_gets_a_dimension_for_the_levels(model):
    cube = xr.Dataset(
        {name: (("y", "x"), TABLE[name].to_numpy().reshape(12, 20)) for name in TABLE}
    )
    found = model.describe(cube.chunk(y=6), ["town", "a"], "w")
    assert found.town.dims == ("component", "town_level")
    np.testing.assert_allclose(found.town, shares(model, TABLE.town))


def test_identifiers_and_unknown_names_are_refused(model, monkeypatch):
    monkeypatch.setattr("daskem.workflows.describe._MAX_LEVELS", 50)
    damaged = TABLE.a.astype(str).mask(TABLE.index == 200, "oops")
    with pytest.raises(DataError, match="'a' has over 50 levels, such as 'oops'"):
        model.describe(TABLE, damaged)
    with pytest.raises(ArgumentError, match="categorical holds 'code'"):
        model.describe(TABLE, "town", categorical=["code"])
