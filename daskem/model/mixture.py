"""A mixture and its two steps."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from daskem.core.e_step_result import EStepResult
from daskem.core.rows import Rows
from daskem.core.statistics import Statistics
from daskem.errors import DaskemError
from daskem.families import capabilities
from daskem.families.base import Family, Fixed
from daskem.families.composite.noise import WithNoise
from daskem.families.fields import check_fields, fields_of
from daskem.kernels import backend
from daskem.kernels.arrays import Array, namespace, tiles, to_host
from daskem.kernels.threads import pass_cache
from daskem.kernels.top_k import TopK, softmax
from daskem.model.weight_rules import WeightRule


def has_noise(family: Family[Any, Any]) -> bool:
    """Whether a model of this family has a noise component after the K that were asked for."""
    return isinstance(family, WithNoise)


@dataclass(frozen=True)
class Model:
    family: Family[Any, Any]
    params: Any
    rule: WeightRule
    weights: Array  # (K,); π, unless the rule holds a posterior
    fixed: Fixed = field(default_factory=dict)
    #: A guess that may be invalid. Then its score is not finite, which is no fault of the data.
    tentative: bool = False

    @property
    def n_components(self) -> int:
        """The number of components, including any noise component."""
        return len(self.weights)

    @property
    def has_noise(self) -> bool:
        """Whether the last component is uniform noise, which has a weight but no parameters."""
        return has_noise(self.family)

    @property
    def n_regular(self) -> int:
        """The number of components that have parameters, which is all but any noise component."""
        return self.n_components - 1 if self.has_noise else self.n_components

    @property
    def log_weights(self) -> Array:
        """What the E-step adds to each component's log-density, (K,): usually ln π."""
        return self.rule.log_weights(self.weights)

    @property
    def temperature(self) -> float:
        """T in φ ∝ exp(joint / T). Probability models have 1, and 0 makes assignments hard."""
        return capabilities.temperature(self.family)

    def joint(self, rows: Rows) -> Array:
        """Return the joint log-density ln π_k p(x | θ_k) of each row and component, (n, K)."""
        log_densities = self.family.log_density(self.params, as_tile(self.family, rows))
        return log_densities + namespace(rows.values).asarray(self.log_weights)

    def posterior(self, rows: Rows) -> tuple[Array, Array]:
        """Return each row's log-density, (n,), and its responsibilities, (n, K).

        A row that is impossible under every component gets a log-density that is not finite.
        """
        return softmax(self.joint(rows), self.temperature)

    def top_k(self, rows: Rows, m: int = 1) -> TopK:
        """Return each row's log-density, and its m likeliest components with their joints."""
        log_weights = self.log_weights
        logs = capabilities.top_log_densities(
            self.family, self.params, log_weights, as_tile(self.family, rows), m
        )
        return backend(logs).leaders(logs, log_weights, m, self.temperature)

    def likeliest(self, rows: Rows) -> tuple[Array, Array]:
        """Return each row's likeliest component and its joint log-density, (n,), on the host."""
        labels = np.empty(len(rows), np.intp)
        joints = np.empty(len(rows))
        with pass_cache({}):
            for tile in tiles(rows.values, self.n_components):
                best = self.top_k(rows[tile])
                labels[tile] = to_host(best.labels[:, 0])
                joints[tile] = to_host(best.joints[:, 0])
        return labels, joints

    def m_step(self, counts: Array, stats: Any) -> "Model":
        """Return the next model. A component that holds nothing keeps its parameters."""
        fixed = self.fixed
        if (empty := counts <= 0).any():
            fixed = {
                name: empty | fixed.get(name, False) for name in fields_of(self.family, self.params)
            }
        params = self.family.maximize(self.params, stats, fixed)
        return Model(self.family, params, self.rule, self.rule.maximize(counts), self.fixed)

    def lost_precision(self, summary: EStepResult, dtype: np.dtype) -> bool:
        """Whether the next model needs `plain_e_step`'s digits, given `e_step`'s of all rows."""

        def step() -> Any:
            return self.m_step(summary.counts, summary.stats).params

        try:
            with np.errstate(all="ignore"):
                return capabilities.lost_precision(
                    self.family, self.params, summary.stats, dtype, step
                )
        except DaskemError:
            return True

    def guess(self, stats: Statistics) -> "Model | None":
        """Return the M-step of statistics that no pass gave, or None if they are not valid."""
        try:
            with np.errstate(all="ignore"):
                model = self.m_step(stats.count, stats)
            check_fields(self.family, fields_of(self.family, model.params))
        except DaskemError:
            return None
        # A removed component never returns, so only a plain step may remove one.
        whole = np.array_equal(model.weights > 0, self.weights > 0)
        return replace(model, tentative=True) if whole else None

    def hedged(self, stats: Any, share: float) -> "Model":
        """Return the model for rows beyond those that gave `stats`, of which one is `share`."""
        params = self.family.hedged(self.params, stats, share)
        return replace(self, params=self.params if self.fixed else params, tentative=False)

    def objective(self, summary: EStepResult) -> float:
        """Return what EM raises, per row: the log-likelihood plus the log priors."""
        penalty = capabilities.penalty(self.family, self.params) + self.rule.penalty(self.weights)
        return (summary.score + penalty) / summary.weight


def as_tile(family: Family[Any, Any], rows: Rows) -> Array | Rows:
    """Return a few rows as the family's methods take them: with its roles, and usually as float64.

    The values are always a fresh copy, because the bits of BLAS's results depend on alignment.
    """
    keeps_type = family.takes_any_type and capabilities.is_fused(family)
    values = rows.values if keeps_type else rows.values.astype(np.float64, copy=False)
    return Rows(values.copy(), rows.roles).view(family.row_roles)
