"""Columns match by label, whatever the labels' type and the table's kind."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from sklearn.base import clone

import daskem
from daskem import BayesianGaussianMixture, GaussianMixture, Mixture, MixtureSearch, SoftKMeans
from daskem import families as f
from daskem.errors import ArgumentError, DataError, InputWarning
from daskem.preprocessing import Standardize
from daskem.priors import NormalInverseWishart
from tests.helpers import blobs

X = blobs(150)[0] * [1, 10, 100]
ORDER = [2, 0, 1]
LABELS = {
    "text": list("abc"),
    "years": [2019, 2020, 2021],
    "default": [0, 1, 2],
    "from one": [1, 2, 3],
    "floats": [0.5, 1.5, 2.5],
    "dates": pd.date_range("2020", periods=3),
    "tuples": pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)]),
    "mixed": ["a", 7, 2.5],
}
QUICK = "years", "from one", "tuples"
KINDS = [pytest.param(kind, marks=() if kind in QUICK else pytest.mark.slow) for kind in LABELS]
YEARS = pd.DataFrame(X, columns=LABELS["years"])
SWAPPED = YEARS.iloc[:, ORDER]


def fit(table, **settings):
    return GaussianMixture(3, random_state=0, search=False, **settings).fit(table)


@pytest.mark.parametrize("kind", KINDS)
def test_labels_of_any_type_match_after_saving(kind, tmp_path):
    table = pd.DataFrame(X, columns=LABELS[kind])
    fit(table).save(tmp_path / "m.npz")
    model, swapped = daskem.load(tmp_path / "m.npz"), table.iloc[:, ORDER]
    expected = fit(X).score_samples(X)
    lazy = dd.from_pandas(swapped, npartitions=2)
    for other in (swapped, lazy, xr.DataArray(swapped)):
        np.testing.assert_allclose(np.asarray(model.score_samples(other)), expected)
    np.testing.assert_allclose(model.assign(lazy).log_density.compute(), expected)


@pytest.mark.parametrize("convert", [pa.table, pl.from_pandas, xr.DataArray])
def test_other_kinds_of_table_match_each_other_and_pandas(convert):
    table = YEARS.rename(columns=str)
    model, expected = fit(convert(table)), fit(X).score_samples(X)
    for other in (convert(table.iloc[:, ORDER]), SWAPPED):
        np.testing.assert_allclose(model.score_samples(other), expected)


@pytest.mark.parametrize("kind", ["years", "floats", "dates"])
def test_a_file_and_a_frame_match(kind, tmp_path):
    table, expected = pd.DataFrame(X, columns=LABELS[kind]), fit(X).score(X)
    table.iloc[:, ORDER].to_csv(tmp_path / "x.csv", index=False)
    file = daskem.read(tmp_path / "x.csv", header=True)
    assert fit(table).score(file) == pytest.approx(expected)
    assert fit(file).score(table) == pytest.approx(expected)


def test_a_cubes_coordinate_matches_the_columns_of_a_table(tmp_path):
    model = fit(xr.DataArray(YEARS, dims=["cell", "year"]), feature_dims="year")
    SWAPPED.to_parquet(tmp_path / "x.parquet")
    for table in (SWAPPED, tmp_path / "x.parquet"):
        assert model.score(table) == pytest.approx(fit(X).score(X))


def test_every_method_matches():
    model = fit(YEARS)
    assert model.bic(SWAPPED) == pytest.approx(model.bic(YEARS))
    pd.testing.assert_frame_equal(model.describe(SWAPPED, 2020), model.describe(YEARS, [2020]))
    np.testing.assert_allclose(fit(YEARS).partial_fit(SWAPPED).means_, model.means_, atol=1e-3)
    warm = fit(YEARS, warm_start=True, preprocess=Standardize()).fit(SWAPPED).fit(X)
    assert warm.column_labels_ == LABELS["years"]
    np.testing.assert_allclose(warm.original_means(), model.means_, atol=1e-3)
    search = MixtureSearch(GaussianMixture(search=False), {"n_components": [3]}).fit(YEARS)
    np.testing.assert_array_equal(search.predict(SWAPPED), search.predict(X))


@pytest.mark.parametrize("kind", KINDS)
def test_marginal_and_condition_take_labels(kind):
    table, plain = pd.DataFrame(X, columns=LABELS[kind]), fit(X)
    model, given = fit(table), [table.columns[2], table.columns[0]]
    expected = plain.marginal([0, 2]).score(X[:, [0, 2]])
    assert model.marginal(given).score(table.iloc[:, [0, 2]]) == pytest.approx(expected)
    expected = plain.condition(X[:, [0, 2]], [0, 2]).mean
    for columns in (None, given):
        np.testing.assert_allclose(model.condition(table.iloc[:, [0, 2]], columns).mean, expected)


@pytest.mark.parametrize("kind", KINDS)
def test_a_product_takes_labels(kind, tmp_path):
    table = pd.DataFrame(X, columns=LABELS[kind])
    first, *rest = table.columns
    model = Mixture(f.Product({first: f.Gaussian(), tuple(rest): f.Gaussian("diag")}))
    model.fit(table.iloc[:, ORDER]).save(tmp_path / "m.npz")
    for found in (model, daskem.load(tmp_path / "m.npz").fit(table)):
        np.testing.assert_allclose(found.params_.parts[0].means, [X[:, :1].mean(axis=0)])
        np.testing.assert_allclose(found.params_.parts[1].means, [X[:, 1:].mean(axis=0)])


def test_other_labels_are_refused_and_default_ones_go_by_position():
    model = fit(YEARS)
    with pytest.raises(DataError, match="lacks or repeats 2019"):
        model.predict(YEARS.set_axis([2020, 2021, 2022], axis=1))
    np.testing.assert_array_equal(model.predict(pd.DataFrame(X)), model.predict(X))
    np.testing.assert_array_equal(fit(pd.DataFrame(X)).predict(YEARS), model.predict(X))


def test_an_update_names_a_column_that_the_model_lacks():
    with pytest.warns(InputWarning, match="Leaving out 'new' .not a column of the model."):
        fit(YEARS).partial_fit(YEARS.assign(new=1.5))


def test_starts_and_priors_match(tmp_path):
    means, spread = SWAPPED[:3], SWAPPED.cov()
    plain, matrix = X[:3], YEARS.cov().to_numpy()
    parts = f.Product({(2021, 2019): f.Gaussian(), 2020: f.Gaussian()})

    def models(means, centre, spread, part):
        return [
            GaussianMixture(3, means_init=means, precisions_init=[spread] * 3),
            GaussianMixture(prior=NormalInverseWishart(centre, 100, scale=spread)),
            BayesianGaussianMixture(
                3, means_init=means, mean_prior=centre, covariance_prior=spread
            ),
            SoftKMeans(3, init=means),
            Mixture(f.Gaussian(), 3, params_init={"means": means, "covariances": [spread] * 3}),
            Mixture(parts, 3, params_init={"0.means": part}),
        ]

    labelled = models(means, means.iloc[0], spread, YEARS[[2019, 2021]][:3])
    for model, same in zip(labelled, models(plain, X[0], matrix, plain[:, [2, 0]]), strict=True):
        settings = {"max_iter": 0, "random_state": 0, "search": False}
        expected = same.set_params(**settings).fit(YEARS).score(YEARS)
        model.set_params(**settings).fit(YEARS).save(tmp_path / "m.npz")
        for found in (model, clone(daskem.load(tmp_path / "m.npz")).fit(YEARS)):
            assert found.score(YEARS) == pytest.approx(expected, rel=1e-12)
    with pytest.raises(ArgumentError, match="means_init has the labels"):
        fit(YEARS, means_init=means.rename(columns={2019: 1999}))


def test_models_align_across_column_orders_and_level_types():
    groups = blobs(150)[1]
    table = pd.DataFrame({"x": blobs(150, gap=0.1)[0][:, 0], "kind": groups})
    family = f.Product({"x": f.Gaussian(), "kind": f.Categorical()})
    reference = Mixture(family, 3).fit(table, labels=groups)
    other = table.astype({"kind": str})[["kind", "x"]]
    model = Mixture(family, 3).fit(other, labels=(groups + 1) % 3)
    assert model.align_to(reference).overlap.min() > 0.9
    np.testing.assert_array_equal(model.predict(table), groups)


@pytest.mark.parametrize("wrap", [pd.DataFrame, xr.DataArray, lambda t: dd.from_pandas(t, 2)])
def test_imputed_columns_are_in_the_order_of_the_table(wrap):
    model = GaussianMixture(1).fit(YEARS)
    gappy = YEARS.mask(np.eye(*YEARS.shape, dtype=bool))
    found = model.impute(wrap(gappy.iloc[:, ORDER]))
    np.testing.assert_allclose(np.asarray(found), model.impute(gappy).iloc[:, ORDER])
