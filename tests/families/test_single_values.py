"""A warning of a collapse says where the component lies."""

import warnings

import numpy as np
import pandas as pd
import pytest

from daskem import Mixture
from daskem import families as f
from daskem.preprocessing import Standardize

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(40, 4, (120, 3)), columns=["height", "age", "pay"])
TABLE.loc[:11, "age"] = 999.0


def fit_and_warn(family, table=TABLE, **settings):
    model = Mixture(family, 2, random_state=0, search=False, **settings)
    with warnings.catch_warnings(record=True, action="always") as caught:
        model.fit(table, labels=(table.age == table.age[0]).astype(int))
    return " ".join(str(each.message) for each in caught)


@pytest.mark.parametrize(
    "family",
    [
        f.Gaussian(),
        f.Gaussian("diag"),
        f.StudentT(),
        f.LogNormal(),
        f.Gamma(),
        f.Weibull(),
        f.FactorAnalyzer(1),
    ],
    ids=repr,
)
def test_the_column_and_the_repeated_value_are_named(family):
    assert "Component 1 holds only 999 in column 'age'. " in fit_and_warn(family)


def test_a_single_row_is_named_by_all_its_values():
    table = TABLE[11:].reset_index(drop=True)
    table.loc[0] = [0, 999, 2.5]
    expected = "holds only 0 in column 'height', 999 in column 'age', 2.5 in column 'pay'."
    assert expected in fit_and_warn(f.Gaussian(), table)


def test_a_preprocessed_value_is_said_to_be_so():
    message = fit_and_warn(f.Gaussian(), preprocess=Standardize())
    assert "in column 'age' (after preprocessing)" in message


def test_of_a_wide_row_only_three_values_are_quoted_and_the_most_unusual_is_one():
    table = pd.DataFrame(np.random.default_rng(0).normal(40, 4, (60, 30))).add_prefix("x")
    table["age"] = [999.0, *np.linspace(20, 60, 59)]
    message = fit_and_warn(f.Gaussian("diag"), table)
    assert "999 in column 'age', and one value in 28 more columns." in message
    assert message.count(" in column ") == 3
