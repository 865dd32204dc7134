"""The log-probabilities of a multinomial logit, and the derivatives of its likelihood."""

from dataclasses import dataclass

import numpy as np

from daskem.kernels import is_compiling, logit_kernels
from daskem.kernels.arrays import Array
from daskem.kernels.top_k import softmax

# The compiled kernels hold a line for each pair of components, and for each pair of regressors.
# Beyond so many of either, those leave the cache, and the matrix products of BLAS are faster.
_MAX_COMPILED_SIZE = 20


@dataclass(frozen=True)
class LogitForm:
    """K probabilities π_k(z) ∝ exp(θ_k·r). The regressors r are 1 and (z − centre)·whitening."""

    centre: Array  # (p,)
    whitening: Array  # (p, p)
    theta: Array  # (K, 1 + p)

    def regressors(self, terms: Array) -> Array:
        """Return the regressors, (n, 1 + p), of the rows' terms z, (n, p)."""
        regressors = np.ones((1 + terms.shape[1], len(terms)))
        regressors[1:] = np.dot(self.whitening.T, (terms - self.centre).T)
        return regressors.T

    def log_probabilities(self, terms: Array) -> Array:
        """Return ln π_k(z) for each row, (n, K)."""
        if self._is_compiled:
            return logit_kernels().log_probabilities(self, terms)
        logits = np.dot(self.theta, self.regressors(terms).T).T
        logits -= softmax(logits, temperature=1)[0][:, None]
        return logits

    def derivatives(self, terms: Array, resp: Array) -> tuple[Array, Array]:
        """Return what `logit_derivatives` does, for rows with these responsibilities, (n, K)."""
        if self._is_compiled:
            derivatives: tuple[Array, Array] = logit_kernels().derivatives(self, terms, resp)
            return derivatives
        regressors = self.regressors(terms)
        _, priors = softmax(np.dot(self.theta, regressors.T).T, temperature=1)
        return logit_derivatives(regressors, priors, resp)

    @property
    def _is_compiled(self) -> bool:
        """Whether the job is large enough for the compiled kernels, and the model small enough."""
        return is_compiling() and max(self.theta.shape) <= _MAX_COMPILED_SIZE


def logit_derivatives(regressors: Array, priors: Array, resp: Array) -> tuple[Array, Array]:
    """Return the gradient of Σφ ln π by θ, (K, Q), and its negated Hessian, (K, Q, K, Q).

    The `regressors` are (n, Q). The probabilities π in `priors` and the weighted responsibilities φ
    in `resp` are both (n, K).
    """
    k, q = priors.shape[1], regressors.shape[1]
    row_weights = resp.sum(axis=1)
    gradient = np.dot((resp - priors * row_weights[:, None]).T, regressors)
    # H = Σ w (diag π − π·πᵀ) ⊗ r·rᵀ, whose second part is one product of all pairs (k, regressor).
    rooted = regressors.T * np.sqrt(row_weights)
    products = (priors.T[:, None, :] * rooted).reshape(k * q, -1)
    hessian = -np.dot(products, products.T).reshape(k, q, k, q)
    hessian[np.arange(k), :, np.arange(k), :] += np.dot(products, rooted.T).reshape(k, q, q)
    return gradient, hessian
