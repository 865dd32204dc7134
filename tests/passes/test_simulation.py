"""A replicate draws only the modelled values, and leaves the rest of each row as it is."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

from daskem import Mixture, families
from daskem.core.groups import Members
from daskem.core.rows import Rows
from daskem.engine.blocks import as_rows, encode
from daskem.estimators.base import fitted_model
from daskem.passes.simulation import CountRepeats, Repetition, Simulation

N = 2000
RNG = np.random.default_rng(0)
AGE = RNG.normal(size=N)
CLASSES = (RNG.logistic(size=N) < 2 * AGE).astype(int)


def simulation_of(model):
    fitted = fitted_model(model)
    return Simulation(fitted.model, fitted.n_columns, "marginalize", seed=0, replicate=0)


def test_a_mixed_table_keeps_its_trials_totals_and_missing_values():
    trials, totals = RNG.integers(1, 30, (2, N))
    yes = RNG.binomial(totals, 0.3)
    table = pd.DataFrame(
        {
            "town": np.where(RNG.random(N) < 0.2, "Ely", "York"),
            "wins": RNG.binomial(trials, 0.6),
            "trials": trials,
            "yes": yes,
            "no": totals - yes,
            "x": np.where(RNG.random(N) < 0.3, np.nan, RNG.normal(5, 2, N)),
        }
    )
    parts = {
        "town": families.Categorical(),
        ("wins", "trials"): families.Binomial(trials_column="trials"),
        ("yes", "no"): families.Multinomial(),
        "x": families.Gaussian(),
    }
    simulation = simulation_of(Mixture(families.Product(parts)).fit(table))
    rows = as_rows(encode(table), first_row=0)
    drawn = pd.DataFrame(simulation(rows).values, columns=table.columns)
    np.testing.assert_array_equal([drawn.trials, drawn.yes + drawn.no], [trials, totals])
    np.testing.assert_array_equal(drawn.x.isna(), table.x.isna())
    assert stats.kstest(drawn.x.dropna(), stats.norm(5, 2).cdf).pvalue > 0.01
    assert drawn.wins.sum() / trials.sum() == pytest.approx(0.6, abs=0.02)
    assert (drawn.town.map(rows.texts) == "Ely").mean() == pytest.approx(0.2, abs=0.04)
    assert abs(drawn.x.corr(table.x)) < 0.1

    np.testing.assert_array_equal(simulation(rows).values, drawn)
    for other in (replace(simulation, replicate=1)(rows), simulation(replace(rows, first_row=N))):
        assert abs(drawn.x.corr(pd.Series(other.values[:, -1]))) < 0.1


def test_responses_follow_each_rows_predictors_and_covariates():
    table = pd.DataFrame({"y": RNG.normal(40 * CLASSES + 3 * AGE), "age": AGE})
    family = families.Regression("y", ["age"])
    model = Mixture(family, 2, covariates=["age"], random_state=0).fit(table)
    roles = dict.fromkeys(["predictors", "covariates"], AGE[:, None])
    y = simulation_of(model)(Rows(table[["y"]].to_numpy(), roles)).values[:, 0]
    classes = y - 3 * AGE > 20
    assert (y - 40 * classes - 3 * AGE).std() == pytest.approx(1, abs=0.08)
    for half in (AGE < 0, AGE > 0):
        assert classes[half].mean() == pytest.approx(expit(2 * AGE[half]).mean(), abs=0.05)
    assert (classes != CLASSES).mean() > 0.2


def test_the_rows_of_a_group_share_their_component():
    groups = np.arange(N) // 4
    table = pd.DataFrame({"x": RNG.normal(40 * CLASSES[groups]), "group": groups})
    model = Mixture(families.Gaussian(), 2, groups="group", random_state=0).fit(table)
    members = Members(Rows(table[["x"]].to_numpy()), np.full(N // 4, 4))
    drawn = simulation_of(model)(Rows(np.zeros((N // 4, 1), np.int8), {"members": members}))
    classes = drawn.roles["members"].rows.values.reshape(-1, 4) > 20
    assert (classes == classes[:, :1]).all()
    assert (classes[:, 0] != CLASSES[: N // 4]).mean() == pytest.approx(0.5, abs=0.1)


def test_repeated_rows_are_numbered_as_in_a_table_that_holds_them():
    counts = np.array([3, 0, 20_000, 0, 0, 0, 1, 2.0])
    rows = Rows(np.arange(8.0)[:, None], {"sample_weight": counts})
    leaves = rows[:3], rows[3:6], rows[6:]
    repetition = Repetition.of(sum(map(CountRepeats("omit"), leaves), ()), "omit")
    runs = [run for leaf in leaves for run in repetition(leaf)]
    np.testing.assert_array_equal(
        Rows.join(runs).values[:, 0], np.arange(8).repeat([*map(int, counts)])
    )
    assert [*(run.first_row for run in runs), repetition.n_rows] == [
        0,
        *np.cumsum([*map(len, runs)]),
    ]
    assert max(map(len, runs)) < 10_000
