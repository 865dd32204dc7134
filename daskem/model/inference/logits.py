"""The mixing weights in free coordinates: logits against the largest weight that is estimated.

Each logit is linear in Q regressors, which are a 1 and any whitened covariates. The free weights
divide what the fixed ones leave by the *shares* ρ ∝ exp(logit).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from daskem.core.rows import Rows
from daskem.kernels.arrays import Array
from daskem.kernels.logit import logit_derivatives
from daskem.model.inference.fields import free_weights
from daskem.model.logit import Logit
from daskem.model.mixture import Model


@dataclass(frozen=True, eq=False)
class Logits:
    """The coordinates of a model's weights. K counts any noise component."""

    model: Model
    is_free: Array  # (K,)
    #: The components that have coordinates, which are all free ones but the baseline.
    components: Array
    n_regressors: int

    @classmethod
    def of(cls, model: Model) -> Self:
        """Return the coordinates of a model's weights."""
        is_free = free_weights(model)
        baseline = np.where(is_free, model.rule.proportions(model.weights), -1.0).argmax()
        components = np.flatnonzero(is_free & (np.arange(len(is_free)) != baseline))
        n_terms = len(model.rule.design.terms) if isinstance(model.rule, Logit) else 0
        return cls(model, is_free, components, 1 + n_terms)

    @property
    def size(self) -> int:
        """The number of coordinates."""
        return len(self.components) * self.n_regressors

    @property
    def mean_weights(self) -> Array:
        """Each component's weight, or with covariates its mean over the training rows, (K,)."""
        return self.model.rule.proportions(self.model.weights)

    @property
    def slopes(self) -> Array:
        """The logits' slopes by the whitened covariates, with 0 for each intercept, (size,)."""
        slopes = np.zeros((len(self.components), self.n_regressors))
        if self.size and isinstance(self.model.rule, Logit):
            of_all = self.model.weights[:, 2:]
            slopes[:, 1:] = of_all[self.components] - np.delete(of_all, self.components, axis=0)
        return slopes.ravel()

    def regressors(self, rows: Rows) -> Array:
        """Return what the logits of some rows are linear in, (n, Q)."""
        rule = self.model.rule
        return rule.regressors(rows) if isinstance(rule, Logit) else np.ones((len(rows), 1))

    def shares(self, rows: Rows) -> Array:
        """Return ρ for each row, (n, K), which is 0 for a fixed weight."""
        weights = np.exp(self.model.log_priors(rows)) * self.is_free
        totals = weights.sum(axis=-1, keepdims=True)
        shares = weights / np.where(totals > 0, totals, 1.0)
        return np.broadcast_to(shares, (len(rows), len(self.is_free)))

    def gradients(self, k: int, regressors: Array, shares: Array) -> Array:
        """Return the gradient of ln π_k at each row, (n, size)."""
        residuals = ((self.components == k) - shares[:, self.components]) * self.is_free[k]
        return (residuals[:, :, None] * regressors[:, None]).reshape(len(regressors), self.size)

    def curvature(self, regressors: Array, shares: Array, resp: Array) -> Array:
        """Return the negated Hessian of Σφ ln π by all components' logits, (K, Q, K, Q)."""
        return logit_derivatives(regressors, shares, resp * self.is_free)[1]

    def information(self, curvature: Array) -> Array:
        """Return the part of a `curvature` that concerns the coordinates, (size, size)."""
        return curvature[self.components][:, :, self.components].reshape(self.size, self.size)

    def log_prior(self, point: Array) -> float:
        """Return the log prior of weights without covariates, at a point of the coordinates."""
        weights = self.model.weights.copy()
        total = weights[self.is_free].sum()
        weights[self.components] *= np.exp(point)
        weights[self.is_free] *= total / weights[self.is_free].sum()
        return self.model.rule.penalty(weights)

    def jacobians(self, curvature: Array, counts: Array) -> dict[str, Array]:
        """Return the derivatives of each field by the coordinates, (R, size, entries of a row)."""
        model, k = self.model, len(self.is_free)
        # Σ ∂ρ_k/∂θ_j = Σ ρ_k (δ_kj − ρ_j) z is the curvature's row for the regressor 1.
        of_shares = curvature[:, 0][:, self.components].reshape(k, self.size, 1)
        if self.size:
            of_shares *= self.mean_weights[self.is_free].sum() / counts[self.is_free].sum()
        jacobians = {"weights": of_shares[: model.n_regular], "noise_weight": of_shares[-1:]}
        if not isinstance(model.rule, Logit):
            return jacobians
        intercepts = np.zeros((k, self.size, 1))
        slopes = np.zeros((k, self.size, self.n_regressors - 1))
        for j, unit_step in enumerate(np.eye(self.size)):
            weights = np.zeros(model.weights.shape)
            weights[self.components, 1:] = unit_step.reshape(-1, self.n_regressors)
            intercepts[:, j, 0], slopes[:, j] = model.rule.coefficients(weights)  # which is linear
        return jacobians | {"weight_intercepts": intercepts, "weight_coefficients": slopes}
