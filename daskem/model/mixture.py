"""A mixture and its two steps."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from daskem.core.statistics import Statistics
from daskem.errors import DaskemError
from daskem.families.base import EStepResult, Family, Fixed, plain_summary
from daskem.kernels import backend
from daskem.kernels.arrays import Array, namespace, tiles, to_host
from daskem.kernels.threads import pass_cache
from daskem.kernels.top_k import TopK
from daskem.model.weight_rules import WeightRule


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
        return len(self.weights)

    def joint(self, rows: Array) -> Array:
        """Return ln π_k p(x | θ_k), (n, K)."""
        log_weights = namespace(rows).asarray(self.rule.log_weights(self.weights))
        return self.family.log_density(self.params, rows) + log_weights

    def leaders(self, rows: Array, m: int = 1) -> TopK:
        """Return each row's score, and its m likeliest components with their `joint`."""
        family, log_weights = self.family, self.rule.log_weights(self.weights)
        logs = family._contending(self.params, log_weights, rows, m)
        return backend(logs).leaders(logs, log_weights, m, family.temperature)

    def likeliest(self, rows: Array) -> tuple[Array, Array]:
        """Return each row's likeliest component and its `joint`, on the host."""
        labels, tops = np.empty(len(rows), np.intp), np.empty(len(rows))
        with pass_cache({}):
            for tile in tiles(rows, self.n_components):
                found = self.leaders(self.family.tile(rows[tile]))
                labels[tile], tops[tile] = to_host(found.labels[:, 0]), to_host(found.joints[:, 0])
        return labels, tops

    def posterior(self, rows: Array) -> tuple[Array, Array]:
        """Return each row's score and responsibilities."""
        return self.family.posterior(self.params, self.rule.log_weights(self.weights), rows)

    def e_step(self, rows: Array, weights: Array | None) -> EStepResult:
        """Summarise some rows. The summaries of all rows, added up, are the whole E-step."""
        log_weights = self.rule.log_weights(self.weights)
        return self.family.summarize(self.params, log_weights, rows, weights)

    def plain_e_step(self, rows: Array, weights: Array | None, labels: Array | None) -> EStepResult:
        """As `e_step`, for rows that may have gaps or known labels."""
        log_weights = self.rule.log_weights(self.weights)
        return plain_summary(self.family, self.params, log_weights, rows, weights, labels)

    def m_step(self, counts: Array, stats: Any) -> "Model":
        """Return the next model. A component that holds nothing keeps its parameters."""
        fixed = self.fixed
        if (empty := counts <= 0).any():
            fixed = {
                name: empty | fixed.get(name, False) for name in self.family.fields(self.params)
            }
        params = self.family.maximize(self.params, stats, fixed)
        return Model(self.family, params, self.rule, self.rule.maximize(counts), self.fixed)

    def lost_precision(self, summary: EStepResult, dtype: np.dtype) -> bool:
        """Whether the next model needs `plain_e_step`'s digits, given `e_step`'s of all rows."""

        def step() -> Any:
            return self.m_step(summary.counts, summary.stats).params

        try:
            with np.errstate(all="ignore"):
                return self.family._lost_precision(self.params, summary.stats, dtype, step)
        except DaskemError:
            return True

    def guess(self, stats: Statistics) -> "Model | None":
        """Return the M-step of statistics that no pass gave, or None if they are not valid."""
        try:
            with np.errstate(all="ignore"):
                model = self.m_step(stats.count, stats)
            self.family.check(self.family.fields(model.params))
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
        penalty = self.family.penalty(self.params) + self.rule.penalty(self.weights)
        return (summary.score + penalty) / summary.weight
