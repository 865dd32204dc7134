"""A level is the same level in any type, any Unicode form and any container."""

import datetime
import warnings
from decimal import Decimal

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import daskem
from daskem import Mixture, families
from daskem.errors import DataError

COMPOSED, DECOMPOSED = "Z\u00fcrich", "Zu\u0308rich"
WIDE = [2**60, 2**60 + 1, 2**60 + 2]


def fitted(column, **settings):
    """Return a model in which the i-th of the values has the probability (i + 1) / their sum."""
    column = pd.Series(column)
    rows = column.repeat(np.arange(1, len(column) + 1)).reset_index(drop=True)
    return Mixture(families.Categorical(**settings)).fit(rows.to_frame("a"))


def probabilities(model, X):
    return np.exp(np.asarray(model.score_samples(X)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("levels", "later"),
    [
        (["1", "2", "3+"], [1, 2]),
        (["1", "2", "3+"], [1.0, 2.0]),
        (["1", "2", "3+"], ["1.0", "2.0"]),
        (["1", "2", "3+"], pd.Categorical([1, 2])),
        (["1", "2", "3+"], pd.array([1, 2], "int8[pyarrow]")),
        (["01", "02", "none"], [1, 2]),
        (["0.5", "1.50", "more"], [0.5, 1.5]),
        ([0.5, 1.5, 2.0], [Decimal("0.50"), Decimal("1.50")]),
        (["True", "False", "unsure"], [True, False]),
        (["True", "False", "unsure"], ["TRUE", "FALSE"]),
        ([1, 2, 3], ["1", "02"]),
        ([1.0, 2.5, 3.0], ["1", "2.5"]),
        ([0.1, 0.2, 0.3], np.float32([0.1, 0.2])),
        (np.float32([0.1, 0.2, 0.3]), [0.1, 0.2]),
        ([COMPOSED, "New York", "x"], [DECOMPOSED, "New\u00a0York"]),
        ([DECOMPOSED, "A1", "x"], [COMPOSED, "\uff21\uff11"]),
        (pd.date_range("2020-01-01", periods=3), ["2020-01-01", "2020-01-02T00:00"]),
        (["2020-01-01", "2020-01-02", "never"], pd.date_range("2020-01-01", periods=2)),
        (["2020-01-01", "2020-01-02", "never"], [datetime.date(2020, 1, day) for day in (1, 2)]),
        (WIDE, list(map(str, WIDE[:2]))),
        (list(map(str, WIDE)), WIDE[:2]),
    ],
)
def test_a_level_matches_in_another_type_or_form(levels, later, tmp_path):
    fitted(levels, unseen="missing").save(tmp_path / "m.npz")
    model, batch = daskem.load(tmp_path / "m.npz"), pd.DataFrame({"a": later})
    lazy = dd.from_pandas(batch, npartitions=2)
    for X in (batch, lazy):
        np.testing.assert_allclose(probabilities(model, X), [1 / 6, 2 / 6])
    np.testing.assert_allclose(np.exp(model.assign(lazy).log_density.compute()), [1 / 6, 2 / 6])
    assert model.partial_fit(batch).params_.probs[0].min() < 0.3


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(
    "levels",
    [
        ["1", "2", "3+"],
        ["01", "1", "x"],
        ["True", "False", "unsure"],
        [1, 2, 3],
        WIDE,
        pd.date_range("2020-01-01", periods=3),
    ],
)
def test_levels_match_between_a_frame_and_a_file(levels, suffix, tmp_path):
    table = pd.DataFrame({"a": pd.Series(levels).iloc[[0, 1, 1, 2, 2, 2]], "b": 7})
    for name, rows in (("all", table), ("some", table[:2])):
        getattr(rows, f"to_{suffix}")(tmp_path / f"{name}.{suffix}", index=False)
    model = Mixture(families.Categorical(unseen="missing"))
    np.testing.assert_allclose(
        probabilities(model.fit(table), tmp_path / f"some.{suffix}"), [1 / 6, 2 / 6]
    )
    np.testing.assert_allclose(
        probabilities(model.fit(tmp_path / f"all.{suffix}"), table[:2]), [1 / 6, 2 / 6]
    )


@pytest.mark.parametrize(
    ("values", "levels"),
    [
        ([COMPOSED, "Oslo", DECOMPOSED], ["Oslo", COMPOSED]),
        (["York", "Oslo", "York "], ["Oslo", "York"]),
        ([1, "0", "1"], ["0", "1"]),
        (["1.0", "0", "1"], ["0", "1"]),
        (["true", "Maybe", "True"], ["Maybe", "True"]),
        (["2020-01-02 00:00:00", "2020-01-01", "2020-01-02"], ["2020-01-01", "2020-01-02"]),
    ],
)
def test_spellings_within_one_table_are_one_level(values, levels, tmp_path):
    fitted(values).save(tmp_path / "m.npz")
    model = daskem.load(tmp_path / "m.npz")
    assert model.family_.levels == [levels]
    expected = [4 / 6, 2 / 6, 4 / 6]
    np.testing.assert_allclose(probabilities(model, pd.DataFrame({"a": values})), expected)


@pytest.mark.parametrize(
    "values", [["01", "1"], ["1.1", "1.10"], ["102", "10\u00b2"], ["A", "a"], ["1", "true"]]
)
def test_texts_that_differ_stay_apart(values):
    model = fitted(values)
    np.testing.assert_allclose(probabilities(model, pd.DataFrame({"a": values})), [1 / 3, 2 / 3])
    with pytest.raises(DataError, match="a level that it knows"):
        fitted(values[:1]).predict(pd.DataFrame({"a": values}))


def test_a_number_that_two_levels_spell_is_refused():
    with pytest.raises(DataError, match=r"holds 1, which may be the level '01' or '1'.*as text"):
        fitted(["01", "1"], unseen="missing").predict(pd.DataFrame({"a": [1]}))


def test_declared_levels_match_too_and_an_exact_match_comes_first():
    model = fitted([2, 1], levels=[["1", "2", "3+"]])
    np.testing.assert_allclose(model.params_.probs[0], [[2 / 3, 1 / 3, 0]])
    both = [1, "1", COMPOSED, DECOMPOSED]
    model = fitted(both, levels=[np.array(both, object)])
    np.testing.assert_allclose(model.params_.probs[0], [[0.1, 0.2, 0.3, 0.4]])


@pytest.mark.parametrize(
    "container",
    [
        lambda table: table,
        lambda table: table.astype({"a": "Int64"}),
        lambda table: table.astype({"a": "uint64"}),
        lambda table: table.astype({"a": "category"}),
        lambda table: table.assign(b=0.5),
        lambda table: table.assign(b="text"),
        lambda table: dd.from_pandas(table.assign(b=0.5), npartitions=3),
        lambda table: pa.table({"a": [*table.a, None], "b": [0.5] * 7}),
        lambda table: table.to_numpy(),
        lambda table: da.from_array(table.to_numpy(), chunks=(2, 2)),
    ],
)
def test_wide_integers_stay_exact(container):
    table = pd.DataFrame({"a": np.repeat(WIDE, [1, 2, 3]), "b": 7})
    model = Mixture(families.Categorical()).fit(X := container(table))
    assert model.family_.levels[0] == WIDE
    np.testing.assert_allclose(probabilities(model, X)[:6], np.repeat([1, 2, 3], [1, 2, 3]) / 6)
    assert set(model.sample(200)[0][:, 0]) == set(WIDE)


@pytest.mark.parametrize(
    ("levels", "later"),
    [
        ([False, True], ["False", "TRUE"]),
        (["01", "02", "none"], [1, 2]),
        (["0.50", "1.50", "more"], [0.5, 1.5]),
        ([1, 2, 3], ["1", "2.0"]),
    ],
)
def test_a_parquet_file_matches_levels_as_its_dataframe_does(levels, later, tmp_path):
    pd.DataFrame({"a": later}).to_parquet(tmp_path / "x.parquet")
    found = probabilities(fitted(levels, unseen="missing"), tmp_path / "x.parquet")
    np.testing.assert_allclose(found, np.array([1, 2]) / sum(range(len(levels) + 1)))


@pytest.mark.parametrize("settings", [{}, {"subsample": 0.5}, {"n_repeats": 2}])
def test_a_search_warns_once_of_similar_levels(settings):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=90), "region": ["North", "north", "South"] * 30})
    family = daskem.families.Product(
        {"x": daskem.families.Gaussian(), "region": daskem.families.Categorical()}
    )
    model = daskem.Mixture(family, random_state=0, n_init=2, tol=0.01)
    with warnings.catch_warnings(record=True, action="always") as caught:
        daskem.MixtureSearch(model, {"n_components": [1, 2, 3]}, **settings).fit(table)
    assert sum("'North' and 'north'" in str(each.message) for each in caught) == 1
