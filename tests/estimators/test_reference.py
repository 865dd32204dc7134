"""Fits from R's mclust and flexmix. `tests/reference/README.md` describes and credits them."""

import json

import numpy as np
import pandas as pd
import pytest

from daskem import GaussianMixture, Mixture, families, priors
from daskem.estimators.base import fitted_model
from tests.helpers import REFERENCE, as_matrices, ragged

CASES = [case for case in json.loads((REFERENCE / "cases.json").read_text()) if case.get("start")]
ON_HOST_ONLY = ("binomial", "multinomial", "categorical", "student_t", "gamma", "exponential")


def test_no_case_is_lost():
    assert len(CASES) == 42


def estimator(case):
    start, k, options = dict(case["start"]), case["n_components"], case["options"]
    weights = start.pop("weights")
    if case["family"] == "gaussian":
        precisions, code = np.linalg.inv(start["covariances"]), case["covariance"]
        if code in ("VVI", "VII"):
            precisions = np.diagonal(precisions, axis1=1, axis2=2)
        return GaussianMixture(
            k,
            covariance_type=code,
            reg_covar=0,
            weights_init=weights,
            means_init=start["means"],
            precisions_init={"EEE": precisions[0], "VII": precisions[:, 0]}.get(code, precisions),
            prior=priors.NormalInverseWishart() if "prior" in options else None,
            noise=options.get("noise", {}).get("density", False),
        )
    family = {
        "binomial": families.Binomial(trials_column=len(case["columns"])),
        "student_t": families.StudentT(options.get("dof"), reg_covar=0),
    }.get(case["family"]) or getattr(families, case["family"].title())()
    return Mixture(family, k, weights_init=weights, params_init=start)


@pytest.mark.usefixtures("either_backend")
@pytest.mark.parametrize("accelerate", [False, True], ids=["textbook", "accelerated"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_the_fit_is_rs(case, accelerate, device):
    table, expected = pd.read_csv(REFERENCE / case["data"]), case["expected"]
    if device == "cuda" and (case["family"] in ON_HOST_ONLY or "noise" in case["options"]):
        pytest.skip("has no GPU path")
    trials = [case["options"]["trials_column"]] if case["family"] == "binomial" else []
    X = ragged(table[case["columns"] + trials].to_numpy())
    w = ragged(table[case["weight_column"]].to_numpy(), 1) if "weight_column" in case else None
    model = estimator(case).set_params(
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
    assert getattr(model, "noise_weight_", 0) == pytest.approx(
        expected.get("noise_weight", 0), abs=tolerance
    )
    params = fitted_model(model).model.params
    for name in expected.keys() & {"rates", "shapes", "scales"}:
        np.testing.assert_allclose(getattr(params, name), expected[name], rtol=tolerance)
    if "probs" in expected:
        for found, wanted in zip(params.probs, expected["probs"], strict=True):
            np.testing.assert_allclose(found, wanted, rtol=0, atol=tolerance)
    if "means" in expected:
        sigma = np.sqrt(np.diagonal(expected["covariances"], axis1=1, axis2=2))
        matrices = as_matrices(params.covariances, case["covariance"], *sigma.shape)
        assert np.abs((params.means - expected["means"]) / sigma).max() < tolerance
        errors = (matrices - expected["covariances"]) / (sigma[:, :, None] * sigma[:, None, :])
        assert np.abs(errors).max() < tolerance
    if "prior" in case["options"]:
        for name, value in vars(model.prior_).items():
            np.testing.assert_allclose(value, case["options"]["prior"][name], rtol=1e-10)
