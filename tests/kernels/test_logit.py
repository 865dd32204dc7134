"""The log-probabilities of a multinomial logit, and their derivatives, on both backends."""

import numpy as np
import pytest
from scipy.special import log_softmax

from daskem.kernels import host_backend
from daskem.kernels.logit import LogitForm


@pytest.mark.parametrize("backend", ["plain", pytest.param("cpu", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("n", "k", "p"), [(1, 1, 1), (7, 2, 1), (600, 3, 2), (257, 7, 9), (40, 20, 19), (40, 21, 3)]
)
def test_it_gives_the_textbooks_probabilities_gradient_and_hessian(backend, n, k, p):
    rng = np.random.default_rng(0)
    form = LogitForm(np.full(p, 1e6), rng.normal(size=(p, p)), rng.normal(size=(k, 1 + p)))
    terms, resp = rng.normal(1e6, 1, (n, p)), rng.random((n, k))
    with host_backend(backend):
        logs = form.log_probabilities(terms)
        gradient, hessian = form.derivatives(terms, resp)

    r = np.column_stack([np.ones(n), (terms - 1e6) @ form.whitening])
    np.testing.assert_allclose(logs, log_softmax(r @ form.theta.T, axis=1), atol=1e-12)
    priors, weights = np.exp(logs), resp.sum(axis=1)
    np.testing.assert_allclose(gradient, (resp - weights[:, None] * priors).T @ r, atol=1e-9)
    covariances = priors[:, :, None] * (np.eye(k) - priors[:, None, :])
    expected = np.einsum("n,nkl,ni,nj->kilj", weights, covariances, r, r)
    np.testing.assert_allclose(hessian, expected, atol=1e-9)
