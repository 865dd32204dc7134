"""Fits from R's mclust and flexmix. `tests/reference/README.md` describes and credits them."""

import json

import numpy as np
import pandas as pd
import pytest

from daskem import GaussianMixture, Mixture, families
from daskem.families.covariance import STRUCTURES
from tests.helpers import REFERENCE, as_matrices, ragged

DISCRETE = {"poisson": (families.Poisson(), "rates"), "bernoulli": (families.Bernoulli(), "probs")}
CASES = [
    case
    for case in json.loads((REFERENCE / "cases.json").read_text())
    if not case["options"] and (case["family"] in DISCRETE or case.get("covariance") in STRUCTURES)
]


def test_no_case_is_lost():
    assert len(CASES) == 13


def estimator(case):
    start, k = case["start"], case["n_components"]
    if case["family"] in DISCRETE:
        family, field = DISCRETE[case["family"]]
        return Mixture(family, k, params_init={field: start[field]})
    inverses = np.linalg.inv(start["covariances"])
    precisions = {
        "VVV": inverses,
        "EEE": inverses[0],
        "VVI": np.diagonal(inverses, axis1=1, axis2=2),
        "VII": inverses[:, 0, 0],
    }[case["covariance"]]
    return GaussianMixture(
        k,
        covariance_type=case["covariance"],
        reg_covar=0,
        means_init=start["means"],
        precisions_init=precisions,
    )


@pytest.mark.parametrize("accelerate", [False, True], ids=["textbook", "accelerated"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_the_fit_is_rs(case, accelerate, device):
    table, expected = pd.read_csv(REFERENCE / case["data"]), case["expected"]
    X = ragged(table[case["columns"]].to_numpy())
    w = ragged(table[case["weight_column"]].to_numpy(), 1) if "weight_column" in case else None
    model = estimator(case).set_params(
        weights_init=case["start"]["weights"],
        tol=1e-12 * abs(expected["log_likelihood"]) / expected["n"],
        max_iter=10_000,
        accelerate=accelerate,
        device=device,
    )
    model.fit(X, sample_weight=w)

    relative, tolerance = case["tolerance"]["log_likelihood"], case["tolerance"]["parameters"]
    assert model.converged_
    assert model.log_likelihood_ == pytest.approx(expected["log_likelihood"], rel=relative)
    assert model.bic(X, sample_weight=w) == pytest.approx(expected["bic"], rel=relative)
    np.testing.assert_allclose(model.weights_, expected["weights"], rtol=0, atol=tolerance)
    if case["family"] == "poisson":
        np.testing.assert_allclose(model.params_.rates, expected["rates"], rtol=tolerance)
    elif case["family"] == "bernoulli":
        np.testing.assert_allclose(model.params_.probs, expected["probs"], rtol=0, atol=tolerance)
    else:
        sigma = np.sqrt(np.diagonal(expected["covariances"], axis1=1, axis2=2))
        matrices = as_matrices(model.covariances_, case["covariance"], *sigma.shape)
        assert np.abs((model.means_ - expected["means"]) / sigma).max() < tolerance
        errors = (matrices - expected["covariances"]) / (sigma[:, :, None] * sigma[:, None, :])
        assert np.abs(errors).max() < tolerance
