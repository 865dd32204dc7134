"""Weight rules: how the mixing weights π follow from the components' counts, for any family."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import betaln, digamma, gammaln

from daskem.core.columns.design import Design
from daskem.core.rows import Rows
from daskem.kernels.arrays import Array, namespace


class WeightRule(ABC):
    """The M-step and the prior of the mixing weights.

    Counts are (K,), and so are the weights, unless the rule reads covariates as `Logit` does.
    """

    #: Whether the objective charges for each component in use, so that it can judge a removal.
    prunes: ClassVar[bool] = False
    #: Whether its M-step is one step of Newton's method, and so may lower the objective.
    may_overshoot: ClassVar[bool] = False

    @property
    def designs(self) -> Mapping[str, Design]:
        """The columns that the weights depend on, by their role. Most rules have none."""
        return {}

    @abstractmethod
    def maximize(self, counts: Array) -> Array:
        """Return the weights that maximise Σ n_k ln π_k plus the penalty."""

    def start(self, counts: Array) -> Array:
        """Return the weights to start from, given the sizes of the starting clusters."""
        return counts / counts.sum()

    def proportions(self, weights: Array) -> Array:
        """Return π, or its mean under a posterior."""
        return weights

    def log_weights(self, weights: Array) -> Array:
        """Return what the E-step adds to each component's log-density."""
        with np.errstate(divide="ignore"):
            return np.log(weights)

    def penalty(self, weights: Array) -> float:
        """Return what the weights add to the objective: their log prior, up to a constant."""
        return 0.0

    def n_parameters(self, n_components: int) -> int:
        """Return how many free numbers the weights hold, for BIC and AIC."""
        return n_components - 1

    # A rule that reads the rows needs more of them than the counts, and overrides these.

    def row_log_weights(self, weights: Array, rows: Rows) -> Array:
        """Return the log-weights of some rows on their device: (n, K), or (K,) if all are alike."""
        return namespace(rows.values).asarray(self.log_weights(weights))

    def statistics(self, weights: Array, rows: Rows, resp: Array, of_family: Any) -> Any:
        """Return the statistics of the whole model on some rows, given those of its family."""
        return of_family

    def family_statistics(self, stats: Any) -> Any:
        """Return the family's part of what `statistics` returned."""
        return stats

    def m_step(self, weights: Array, counts: Array, stats: Any) -> Array:
        """Return the next weights, given an E-step's counts and the whole model's statistics."""
        return self.maximize(counts)

    def backtrack(self, old: Array, new: Array) -> Array:
        """Return weights nearer to `old`, if the step to `new` may have lowered the objective."""
        return new

    def diagnose(self, weights: Array, stats: Any) -> list[str]:
        """Describe whatever is degenerate about the weights of a finished fit."""
        return []


@dataclass(frozen=True)
class Free(WeightRule):
    """The maximum-likelihood weights: π_k = n_k / n."""

    def maximize(self, counts: Array) -> Array:
        """Return each component's share of the counts."""
        return counts / counts.sum()


@dataclass(frozen=True)
class Dirichlet(WeightRule):
    """The mode under a symmetric Dirichlet prior: π_k ∝ max(n_k + α − 1, 0)."""

    concentration: float

    def maximize(self, counts: Array) -> Array:
        """Return the posterior's mode, in which a component with too small a count gets 0."""
        mass = np.maximum(counts + (self.concentration - 1), 0.0)
        if not mass.any():  # the prior outweighs all rows, and one component has to remain
            mass[counts.argmax()] = 1.0
        return mass / mass.sum()

    def penalty(self, weights: Array) -> float:
        """Return (α − 1) Σ ln π_k over the components whose weight is not 0."""
        return float((self.concentration - 1) * np.log(weights[weights > 0]).sum())


@dataclass(frozen=True)
class Equal(WeightRule):
    """Equal weights that add nothing to a row's score, as in k-means."""

    def maximize(self, counts: Array) -> Array:
        """Return 1 / K for every component, whatever the counts are."""
        return np.full(len(counts), 1 / len(counts))

    def log_weights(self, weights: Array) -> Array:
        """Return zeros, so that a row's score is its log-density alone."""
        return np.zeros(len(weights))

    def n_parameters(self, n_components: int) -> int:
        """Return 0, since no weight is estimated."""
        return 0


@dataclass(frozen=True)
class PartlyFixed(WeightRule):
    """Some weights are fixed, and `rule` shares the rest out."""

    rule: WeightRule
    mask: Array  # (K,), the fixed ones
    values: Array  # (K,), all weights at the start

    def maximize(self, counts: Array) -> Array:
        """Return the fixed weights as they are, with the rest divided by `rule`."""
        weights = self.values.copy()
        free = ~self.mask
        if counts[free].any():
            weights[free] = self.rule.maximize(counts[free]) * self.values[free].sum()
        return weights

    def penalty(self, weights: Array) -> float:
        """Return the log prior that `rule` gives to all the weights."""
        return self.rule.penalty(weights)

    def n_parameters(self, n_components: int) -> int:
        """Return the number of free parameters among the weights that are not fixed."""
        return max(self.rule.n_parameters(n_components - int(self.mask.sum())), 0)


@dataclass(frozen=True)
class Variational(WeightRule):
    """A posterior over π. Its "weights" are counts, and its penalty is −KL(posterior ‖ prior)."""

    concentration: float

    prunes = True

    def maximize(self, counts: Array) -> Array:
        """Return the counts themselves, which together with the prior define the posterior."""
        return counts

    def start(self, counts: Array) -> Array:
        """Return the sizes of the starting clusters as the posterior's counts."""
        return counts

    def penalty(self, weights: Array) -> float:
        """Return −KL(posterior ‖ prior), where `weights` are the posterior's counts."""
        # The posterior is the prior times Π π^n, over its normaliser.
        evidence = self.log_normalizer(weights) - self.log_normalizer(0 * weights)
        return float(evidence - weights @ self.log_weights(weights))

    @abstractmethod
    def posterior(self, counts: Array) -> Array:
        """Return the parameters of the posterior after these counts."""

    @abstractmethod
    def log_normalizer(self, counts: Array) -> float:
        """Return the log of the normalising constant of the posterior after these counts."""


class DirichletPosterior(Variational):
    """The posterior under a symmetric Dirichlet prior: π ~ Dirichlet(α + n)."""

    def posterior(self, counts: Array) -> Array:
        """Return the posterior's concentrations α + n, (K,)."""
        return self.concentration + counts

    def proportions(self, weights: Array) -> Array:
        """Return E[π] under the posterior with the counts `weights`."""
        return Free().maximize(self.posterior(weights))

    def log_weights(self, weights: Array) -> Array:
        """Return E[ln π] under the posterior with the counts `weights`."""
        alphas = self.posterior(weights)
        return digamma(alphas) - digamma(alphas.sum())

    def log_normalizer(self, counts: Array) -> float:
        """Return ln B(α + n), the logarithm of the multivariate beta function."""
        alphas = self.posterior(counts)
        return float(gammaln(alphas).sum() - gammaln(alphas.sum()))


class StickBreaking(Variational):
    """The Dirichlet process: π_k = v_k Π_{j<k} (1 − v_j); v_k ~ Beta(1 + n_k, α + Σ_{j>k} n_j)."""

    def posterior(self, counts: Array) -> Array:
        """Return the two parameters of the beta posterior of each v_k, (2, K)."""
        later = np.append(counts[:0:-1].cumsum()[::-1], 0.0)  # Σ_{j>k} n_j
        return np.stack([1 + counts, self.concentration + later])

    def proportions(self, weights: Array) -> Array:
        """Return E[π] under the posterior with the counts `weights`, scaled to a sum of 1."""
        betas = self.posterior(weights)
        taken, left = betas / betas.sum(axis=0)  # the means of v and of 1 − v
        return Free().maximize(taken * np.append(1.0, left[:-1].cumprod()))

    def log_weights(self, weights: Array) -> Array:
        """Return E[ln π] under the posterior with the counts `weights`."""
        betas = self.posterior(weights)
        taken, left = digamma(betas) - digamma(betas.sum(axis=0))  # those of ln v and ln(1 − v)
        return taken + np.append(0.0, left[:-1].cumsum())

    def log_normalizer(self, counts: Array) -> float:
        """Return the sum of ln B(a, b) over the beta posteriors of all v_k."""
        return float(betaln(*self.posterior(counts)).sum())
