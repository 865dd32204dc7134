"""The missing responses of a mixture of regressions."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, softmax

from daskem import Mixture
from daskem.families import Regression


def test_a_missed_visit_follows_the_curves_by_its_patients_other_visits():
    rng = np.random.default_rng(0)
    visits = pd.DataFrame({"patient": rng.integers(80, size=300), "week": rng.uniform(0, 4, 300)})
    visits["score"] = rng.normal(np.where(visits.patient % 3, 0.5, -0.5) * visits.week)
    visits.loc[::4, "score"] = np.nan
    visits.loc[0, "week"] = np.nan  # which leaves its score missing
    model = Mixture(Regression("score", ["week"]), 2, groups="patient", search=False).fit(visits)
    intercepts, slopes, variances = vars(model.params_).values()
    curves = intercepts + visits[["week"]].to_numpy() * slopes.T
    logs = pd.DataFrame(stats.norm.logpdf(visits[["score"]], curves, np.sqrt(variances)))
    resp = softmax(logs.groupby(visits.patient).transform("sum") + np.log(model.weights_), axis=1)
    expected = visits.fillna({"score": pd.Series((resp * curves).sum(axis=1))})
    pd.testing.assert_frame_equal(model.impute(visits), expected)
    pd.testing.assert_frame_equal(
        model.impute(dd.from_pandas(visits, npartitions=2)).compute(), expected
    )


@pytest.mark.parametrize("distribution", ["gaussian", "poisson", "binomial"])
def test_responses_are_drawn_given_the_predictors_and_no_other_column_changes(distribution):
    rng = np.random.default_rng(0)
    x, trials = rng.normal(size=3000), rng.integers(5, 20, 3000)
    y = rng.binomial(trials, expit(x + 2 * (rng.random(3000) < expit(x)) - 1))
    rows = np.column_stack([x, rng.random(3000), y, trials])  # the model ignores column 1
    family = Regression(
        2, [0], distribution, trials_column=3 if distribution == "binomial" else None
    )
    model = Mixture(family, 2, covariates=[0], search=False, tol=0.01, random_state=0).fit(rows)
    rows[:, 2] = np.nan
    weights = softmax(model.weight_intercepts_ + x[:, None] * model.weight_coefficients_.T, axis=1)
    eta = model.params_.intercepts + x[:, None] * model.params_.coefficients.T
    components = {
        "gaussian": lambda: stats.norm(eta, model.params_.variances**0.5),
        "poisson": lambda: stats.poisson(np.exp(eta)),
        "binomial": lambda: stats.binom(trials[:, None], expit(eta)),
    }[distribution]()
    np.testing.assert_allclose(model.impute(rows)[:, 2], (weights * components.mean()).sum(axis=1))
    (drawn,) = model.impute(rows, n_imputations=1)
    np.testing.assert_array_equal(drawn[:, [0, 1, 3]], rows[:, [0, 1, 3]])
    # The randomized probability integral transform of a right draw is uniform.
    low, high = ((weights * components.cdf(drawn[:, [2]] - h)).sum(axis=1) for h in (1e-9, 0))
    assert stats.kstest(rng.uniform(low, high), "uniform").pvalue > 0.001
