"""`describe` reads a model's own columns as the model does."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from daskem import GaussianMixture, Mixture
from daskem import families as f

pytestmark = pytest.mark.filterwarnings("ignore::daskem.errors.InputWarning")
RNG = np.random.default_rng(0)
CLEAN = pd.DataFrame({"visits": RNG.poisson(3, 60), "grade": RNG.integers(1, 3, 60)})
FAMILY = f.Product({"visits": f.Poisson(), "grade": f.Categorical()})
SPOILED = CLEAN.assign(visits=["unknown", "-999", *map(str, CLEAN.visits[2:])])


@pytest.mark.parametrize("kind", ["pandas", "dask", "csv"])
@pytest.mark.parametrize("variables", [None, ["visits", "grade"]])
def test_invalid_cells_are_skipped_and_levels_are_the_models(kind, variables, tmp_path):
    model = Mixture(FAMILY, invalid="missing").fit(SPOILED)
    table = SPOILED.assign(other=1.5)[["other", "grade", "visits"]]
    table.to_csv(tmp_path / "x.csv", index=False)
    X = {"pandas": table, "dask": dd.from_pandas(table, 2), "csv": tmp_path / "x.csv"}[kind]
    row = model.describe(X, variables).iloc[0]
    assert list(row.index.unique(0)) == ["visits", "grade"]
    valid = CLEAN.visits[2:]
    np.testing.assert_allclose(row["visits"], [valid.mean(), valid.std(ddof=0), 58])
    np.testing.assert_allclose(row["grade"], np.bincount(CLEAN.grade)[1:] / 60)


def test_the_column_of_groups_is_not_described():
    table = SPOILED.assign(unit=np.arange(60) // 3)
    row = Mixture(FAMILY, groups="unit", invalid="missing").fit(table).describe(table).iloc[0]
    assert list(row.index.unique(0)) == ["visits", "grade"]
    means = CLEAN.visits[2:].groupby(table.unit).mean()
    assert row["visits", "mean"] == pytest.approx(means.mean())


@pytest.mark.parametrize("convert", [np.asarray, da.from_array, np.ndarray.tolist])
def test_an_array_is_described_by_position(convert):
    X = RNG.normal(size=(40, 2))
    described = GaussianMixture(1).fit(X).describe(convert(X))
    np.testing.assert_allclose(described.xs("mean", axis=1, level=1).loc[0, [0, 1]], X.mean(axis=0))


def test_a_cube_is_described_by_its_variables():
    cube = xr.Dataset(
        {
            "heat": (("y", "x", "depth"), RNG.normal(size=(5, 6, 2))),
            "salt": (("y", "x"), RNG.normal(size=(5, 6))),
        }
    )
    described = GaussianMixture(1, feature_dims="depth").fit(cube).describe(cube)
    means = described.sel(statistic="mean", component=0)
    np.testing.assert_allclose(means.heat, cube.heat.mean(["y", "x"]))
    np.testing.assert_allclose(means.salt, cube.salt.mean())


@pytest.mark.parametrize("variables", [None, ["answer"]])
@pytest.mark.parametrize("dtype", [object, "category"])
def test_levels_keep_the_order_that_the_family_was_given(variables, dtype):
    table = pd.DataFrame({"answer": ["low"] * 5 + ["mid"] * 3 + ["high"] * 2}, dtype=dtype)
    model = Mixture(f.Categorical(levels=[["low", "mid", "high"]])).fit(table)
    shares = model.describe(table, variables).loc[0, "answer"]
    assert list(shares.index) == ["low", "mid", "high"]
    np.testing.assert_allclose(shares, [0.5, 0.3, 0.2])


def test_sorted_levels_of_a_model_leave_the_order_of_categories():
    order = ["low", "mid", "high"]
    table = pd.DataFrame({"answer": pd.Categorical(order * 3, order)})
    described = Mixture(f.Categorical()).fit(table).describe(table)
    assert list(described["answer"].columns) == order
