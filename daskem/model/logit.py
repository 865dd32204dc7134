"""Mixing weights that depend on covariates, by a multinomial logit (Dayton and Macready, 1988)."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from daskem.core.columns.design import Design
from daskem.core.least_squares import MIN_EIGENVALUE
from daskem.core.rows import Rows
from daskem.core.statistics.base import Sums, join
from daskem.families.capabilities import Boundary
from daskem.kernels.arrays import Array, column_sums
from daskem.kernels.logit import LogitForm
from daskem.model.weight_rules import WeightRule

#: The most coefficients that all components may have together. Their Hessian is a dense matrix.
MAX_COEFFICIENTS = 2000
# The root mean square by which one step may change a logit. Far from the optimum, Newton's is
# too long.
_MAX_STEP = 3.0
_MIN_SHARE = 1e-300  # so that an empty component has a finite logit


@dataclass(frozen=True)
class LogitSums(Sums):
    """A quadratic approximation of Σφ ln π(z), for Q coefficients θ in each of K components.

    With H as the negated Hessian, a component's row of `total` holds its Q entries of
    gradient + H·θ, and then its Q rows of H. Such sums can be averaged and extrapolated.
    """

    @classmethod
    def at(cls, form: LogitForm, terms: Array, resp: Array) -> Self:
        """Return the approximation at the form's θ, given the rows' terms and responsibilities."""
        gradient, hessian = form.derivatives(terms, resp)
        k, q = gradient.shape
        targets = gradient + hessian.reshape(k, q, k * q) @ form.theta.ravel()
        return cls(column_sums(resp), np.hstack([targets, hessian.reshape(k, -1)]))

    def unpack(self) -> tuple[Array, Array]:
        """Return gradient + H·θ, (K, Q), and H, (K, Q, K, Q)."""
        k, width = self.total.shape
        q = math.isqrt(width // k)  # since width = K·Q² + Q
        return self.total[:, :q], self.total[:, q:].reshape(k, q, k, q)

    def take(self, components: Array) -> Self:
        """Return the sums of some components, along both of the Hessian's axes of components."""
        targets, hessian = self.unpack()
        blocks = hessian[components][:, :, components]
        total = np.hstack([targets[components], blocks.reshape(len(blocks), -1)])
        return type(self)(self.count[components], total)


@dataclass(frozen=True)
class Logit(WeightRule):
    """π_k(z) ∝ exp(a_k + z·b_k), where z are a row's covariates.

    Its "weights" are (K, 2 + p): each component's mean weight over the rows, and then its θ. That
    is a and b for covariates that have been whitened, so that their units do not matter. Adding one
    vector to every θ changes nothing.
    """

    design: Design  # with the moments of its terms

    may_overshoot = True

    @property
    def designs(self) -> Mapping[str, Design]:
        """The covariates, under the name of their role."""
        return {"covariates": self.design}

    @cached_property
    def _whitening(self) -> Array:
        """The matrix, (p, p), that turns the centred terms into uncorrelated ones of variance 1."""
        return np.linalg.inv(np.linalg.cholesky(self.design.covariance)).T

    def _form(self, theta: Array) -> LogitForm:
        """Return the logit with the coefficients θ, (K, 1 + p)."""
        return LogitForm(self.design.means, self._whitening, theta)

    def _terms(self, rows: Rows) -> Array:
        """Return the design matrix of the rows' covariates, (n, p)."""
        return self.design.matrix(rows.roles["covariates"])

    def regressors(self, rows: Rows) -> Array:
        """Return a column of ones, followed by the rows' whitened terms, (n, 1 + p)."""
        return self._form(np.empty((0, 0))).regressors(self._terms(rows))

    def start(self, counts: Array) -> Array:
        """Return weights in these proportions, on which the covariates have no effect yet."""
        shares = counts / counts.sum()
        slopes = np.zeros((len(counts), len(self.design.terms)))
        return np.column_stack([shares, np.log(np.maximum(shares, _MIN_SHARE)), slopes])

    def maximize(self, counts: Array) -> Array:
        """Return the best weights that the counts alone can give, which ignore the covariates."""
        return self.start(counts)

    def proportions(self, weights: Array) -> Array:
        """Return each component's mean weight over the training rows."""
        return weights[:, 0]

    def log_weights(self, weights: Array) -> Array:
        """Return the logarithms of the mean weights, for rows whose covariates are not known."""
        return super().log_weights(self.proportions(weights))

    def row_log_weights(self, weights: Array, rows: Rows) -> Array:
        """Return ln π_k(z) for each row, (n, K)."""
        return self._form(weights[:, 1:]).log_probabilities(self._terms(rows))

    def statistics(self, weights: Array, rows: Rows, resp: Array, of_family: Any) -> Any:
        """Return the family's statistics, followed by the `LogitSums` of these rows."""
        return join(of_family, LogitSums.at(self._form(weights[:, 1:]), self._terms(rows), resp))

    def family_statistics(self, stats: Any) -> Any:
        """Return the family's part of what `statistics` returned."""
        return stats.parts[0]

    def m_step(self, weights: Array, counts: Array, stats: Any) -> Array:
        """Return the weights after one step of Newton's method."""
        targets, hessian = stats.parts[1].unpack()
        theta = weights[:, 1:]
        gradient = targets - np.tensordot(hessian, theta, 2)
        step = (_pseudo_inverse(hessian) @ gradient.ravel()).reshape(theta.shape)
        step *= _MAX_STEP / max(np.linalg.norm(step, axis=1).max(), _MAX_STEP)
        return np.column_stack([counts / counts.sum(), theta + step])

    def backtrack(self, old: Array, new: Array) -> Array:
        """Return the weights half way between the old and the new ones."""
        return (old + new) / 2

    def n_parameters(self, n_components: int) -> int:
        """Return the number of intercepts and slopes in all components but the baseline."""
        return (n_components - 1) * (1 + len(self.design.terms))

    def coefficients(self, weights: Array) -> tuple[Array, Array]:
        """Return the intercepts, (K,), and slopes, (K, p), of the log-odds against component 0."""
        theta = weights[:, 1:] - weights[0, 1:]
        slopes = theta[:, 1:] @ self._whitening.T
        return theta[:, 0] - slopes @ self.design.means, slopes

    def weights_of(self, shares: Array, intercepts: Array, slopes: Array) -> Array:
        """Return the rule's weights, given the mean weights and what `coefficients` returns."""
        whitened = slopes @ np.linalg.cholesky(self.design.covariance)
        return np.column_stack([shares, intercepts + slopes @ self.design.means, whitened])

    def mark_unbounded(self, weights: Array, stats: Any) -> Array:
        """Return a mask, (K, p), of the slopes against component 0 that head for infinity."""
        _, hessian = stats.parts[1].unpack()
        k, q = hessian.shape[:2]
        free = hessian[1:, :, 1:, :].reshape((k - 1) * q, (k - 1) * q)
        values, vectors = np.linalg.eigh(free)
        floor = MIN_EIGENVALUE * stats.parts[1].count.sum()
        loadings = self._whitening @ vectors.reshape(k - 1, q, len(free))[:, 1:]
        variances = np.vstack([np.zeros(q - 1), loadings**2 @ (1 / np.maximum(values, floor))])
        return self.design.mark_unbounded(self.coefficients(weights)[1], variances)

    def diagnose(self, weights: Array, stats: Any) -> list[str]:
        """Name the covariates whose coefficients have no finite estimate, if any."""
        is_unbounded = self.mark_unbounded(weights, stats).max(axis=0)
        if not is_unbounded.any():
            return []
        finding = (
            f"There is separation by the covariates {self.design.list_columns(is_unbounded)}: they "
            "rule some component out for some rows, so their weight_coefficients_ have no finite "
            "estimate. Do not interpret their size. Merge rare levels, or drop such a covariate."
        )
        return [Boundary(finding)]


def _pseudo_inverse(hessian: Array) -> Array:
    """Return the pseudo-inverse, (K·Q, K·Q), of a Hessian, (K, Q, K, Q), which is singular."""
    size = math.isqrt(hessian.size)
    return np.linalg.pinv(hessian.reshape(size, size), rtol=MIN_EIGENVALUE, hermitian=True)
