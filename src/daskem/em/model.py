"""A mixture and its two steps."""

from dataclasses import dataclass
from typing import Any

from daskem.em.weights import WeightRule
from daskem.families.base import Family, Summary
from daskem.kernels.arrays import Array, namespace


@dataclass(frozen=True)
class Model:
    family: Family[Any, Any]
    params: Any
    rule: WeightRule
    weights: Array  # (K,)
    #: A guess that may be invalid. Then its score is not finite, which is no fault of the data.
    tentative: bool = False

    @property
    def n_components(self) -> int:
        return len(self.weights)

    def joint(self, rows: Array) -> Array:
        """Return ln π_k p(x | θ_k), (n, K)."""
        log_weights = namespace(rows).asarray(self.rule.log_weights(self.weights))
        return self.family.log_density(self.params, rows) + log_weights

    def posterior(self, rows: Array) -> tuple[Array, Array]:
        """Return each row's score and responsibilities."""
        return self.family.posterior(self.params, self.rule.log_weights(self.weights), rows)

    def e_step(self, rows: Array, weights: Array | None) -> Summary:
        """Summarise some rows. The summaries of all rows, added up, are the whole E-step."""
        log_weights = self.rule.log_weights(self.weights)
        return self.family.summarize(self.params, log_weights, rows, weights)

    def m_step(self, counts: Array, stats: Any) -> "Model":
        """Return the next model. A component that holds nothing keeps its parameters."""
        empty = counts <= 0
        fixed = dict.fromkeys(field_values(self.params), empty) if empty.any() else {}
        params = self.family.maximize(self.params, stats, fixed)
        return Model(self.family, params, self.rule, self.rule.maximize(counts))

    def objective(self, summary: Summary) -> float:
        """Return what EM raises, per row: the log-likelihood plus the log priors."""
        penalty = self.family.penalty(self.params) + self.rule.penalty(self.weights)
        return (summary.score + penalty) / summary.weight


def field_values(params: Any) -> dict[str, Array]:
    """Return the fields of a family's parameters by name. A bare array has none."""
    return dict(getattr(params, "__dict__", {}))
