"""A mixture model: what it says of each row, and its M-step. The E-step is in `e_step.py`."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from daskem.core.columns.design import Design
from daskem.core.rows import FamilyInput, Rows
from daskem.core.statistics.base import Statistics
from daskem.core.statistics.e_step_result import EStepResult
from daskem.errors import DaskemError
from daskem.families import capabilities
from daskem.families.base import Family, Fixed
from daskem.families.composite.grouped import Grouped
from daskem.families.composite.noise import WithNoise
from daskem.families.fields import check_fields, fields_of
from daskem.kernels import backend
from daskem.kernels.arrays import Array, device_of, namespace, tiles, to_host
from daskem.kernels.threads import cached, pass_cache
from daskem.kernels.top_k import TopK, plain_top_k, softmax
from daskem.model.weight_rules import Free, WeightRule


def has_noise(family: Family[Any, Any]) -> bool:
    """Return whether a model of this family has a noise component after its K regular ones."""
    return isinstance(family, WithNoise)


@dataclass(frozen=True)
class Model:
    """A mixture as an immutable value: a family, its components' parameters, and their weights."""

    family: Family[Any, Any]
    params: Any
    rule: WeightRule
    #: (K, ...). They are π, unless the rule holds a posterior or reads covariates.
    weights: Array
    #: The fields of `params` that the M-step must leave as they are, for some components.
    fixed: Fixed = field(default_factory=dict)
    #: Whether it is a guess that may be invalid. Then a score that is not finite raises no error.
    tentative: bool = False

    @property
    def n_components(self) -> int:
        """The number of components, including any noise component."""
        return len(self.weights)

    @property
    def noise(self) -> WithNoise | None:
        """The family that adds a last component of uniform noise, or None if there is none."""
        return self.family if isinstance(self.family, WithNoise) else None

    @property
    def regular_family(self) -> Any:
        """The family as the user gave it, without any noise component or groups."""
        return self.family.family if isinstance(self.family, WithNoise | Grouped) else self.family

    @property
    def groups(self) -> Any:
        """The column whose values make groups of rows that share a component, or else None."""
        return self.family.column if isinstance(self.family, Grouped) else None

    @property
    def n_regular(self) -> int:
        """The number of components that have parameters, which is all but any noise component."""
        return self.n_components - 1 if self.noise else self.n_components

    @property
    def log_weights(self) -> Array:
        """What the E-step adds to each log-density, (K,): usually ln π. See also `log_priors`."""
        return cached(_log_weights, self)

    @property
    def has_covariates(self) -> bool:
        """Whether the weights differ from row to row, so that `log_weights` are only their mean."""
        return bool(self.rule.designs)

    @property
    def role_designs(self) -> dict[str, Design]:
        """The input's columns that fill each of the family's roles, and then any covariates."""
        named = capabilities.column_roles(self.family)
        roles = {role: Design.of(names) for role, names in named.roles.items()} if named else {}
        return {**roles, **(named.designs if named else {}), **self.rule.designs}

    @property
    def may_overshoot(self) -> bool:
        """Whether an M-step may lower the objective, though the statistics can be extrapolated."""
        return self.family.may_overshoot or self.rule.may_overshoot

    def without_covariates(self) -> "Model":
        """Return the model of a row whose covariates are not known, which has the mean weights."""
        if not self.has_covariates:
            return self
        return replace(self, rule=Free(), weights=self.rule.proportions(self.weights))

    def without_groups(self) -> "Model":
        """Return the model of a row that is a group by itself."""
        return self if self.groups is None else replace(self, family=self.regular_family)

    def log_priors(self, rows: Rows) -> Array:
        """Return what the E-step adds to the log-densities of some rows: (K,), or (n, K)."""
        return self.rule.row_log_weights(self.weights, rows)

    @property
    def temperature(self) -> float:
        """T in φ ∝ exp(joint / T). Probability models have 1, and 0 makes assignments hard."""
        return capabilities.temperature(self.family)

    def joint(self, rows: Rows) -> Array:
        """Return the joint log-density ln π_k p(x | θ_k) of each row and component, (n, K)."""
        log_densities = self.family.log_density(self.params, as_family_input(self.family, rows))
        return log_densities + self.log_priors(rows)

    def posterior(self, rows: Rows) -> tuple[Array, Array]:
        """Return each row's log-density, (n,), and its responsibilities, (n, K).

        A row that is impossible under every component gets a log-density that is not finite.
        """
        if self.temperature == 0:
            best = self.top_k(rows)
            is_best = best.labels == namespace(best.labels).arange(self.n_components)
            return best.scores, is_best.astype(np.float64)
        return softmax(self.joint(rows), self.temperature)

    def top_k(self, rows: Rows, m: int = 1, *, hard: bool = False) -> TopK:
        """Return each row's log-density, and its m likeliest components with their joints.

        If `hard`, the highest joint stands in for the log-density, which saves K exponentials.
        """
        temperature = 0.0 if hard else self.temperature
        if self.has_covariates:
            return plain_top_k(self.joint(rows), np.zeros(self.n_components), m, temperature)
        log_weights = self.log_weights
        family_input = as_family_input(self.family, rows)
        if m == 1 and (
            best := capabilities.hard_assignments(
                self.family, self.params, log_weights, family_input
            )
        ):
            return best
        logs = capabilities.top_log_densities(
            self.family, self.params, log_weights, family_input, m=m
        )
        return backend(logs).top_k(logs, log_weights, m, temperature)

    def hard_assignments(self, rows: Rows) -> TopK | None:
        """Return the `top_k` of any number of rows, or None if that needs an (n, K) array."""
        if self.temperature != 0 or device_of(rows.values) != "cpu":
            return None
        family = self.family
        family_input = rows.with_values(capabilities.cast_values(family, rows.values))
        return capabilities.hard_assignments(
            family, self.params, self.log_weights, family_input.view(family.row_roles)
        )

    def likeliest(self, rows: Rows) -> tuple[Array, Array]:
        """Return each row's likeliest component and its joint log-density, (n,), on the host."""
        if best := self.hard_assignments(rows):
            return best.labels[:, 0], best.joints[:, 0]
        labels = np.empty(len(rows), np.intp)
        joints = np.empty(len(rows))
        with pass_cache({}):
            for tile in tiles(rows.values, self.n_components):
                best = self.top_k(rows[tile], hard=True)
                labels[tile] = to_host(best.labels[:, 0])
                joints[tile] = to_host(best.joints[:, 0])
        return labels, joints

    def m_step(self, counts: Array, stats: Any) -> "Model":
        """Return the next model, from an E-step's counts, (K,), and its statistics.

        A component that holds nothing keeps its parameters.
        """
        fixed = self.fixed
        is_empty = counts <= 0
        if is_empty.any():
            names = fields_of(self.family, self.params)
            fixed = {name: is_empty | fixed.get(name, False) for name in names}
        params = self.family.maximize(self.params, self.rule.family_statistics(stats), fixed)
        weights = self.rule.m_step(self.weights, counts, stats)
        return replace(self, params=params, weights=weights, tentative=False)

    def backtrack(self, old: "Model") -> "Model":
        """Return a model nearer to the one whose M-step this is, because the objective fell."""
        params = self.family.backtrack(old.params, self.params)
        weights = self.rule.backtrack(old.weights, self.weights)
        return replace(self, params=params, weights=weights, tentative=True)

    def lost_precision(self, result: EStepResult, dtype: np.dtype) -> bool:
        """Return whether a fused E-step on rows of `dtype` kept too few digits for the M-step."""
        stats = self.rule.family_statistics(result.stats)

        def next_params() -> Any:
            """Return the parameters that follow from the result."""
            return self.m_step(result.counts, result.stats).params

        try:
            with np.errstate(all="ignore"):
                return capabilities.lost_precision(
                    self.family, self.params, stats, dtype=dtype, m_step=next_params
                )
        except DaskemError:
            return True

    def tentative_m_step(self, stats: Statistics) -> "Model | None":
        """Return the M-step from extrapolated statistics, or None if its model is not valid."""
        try:
            with np.errstate(all="ignore"):
                model = self.m_step(stats.count, stats)
            check_fields(self.family, fields_of(self.family, model.params))
        except DaskemError:
            return None
        # A removed component never returns, so only a plain step may remove one.
        keeps_components = np.array_equal(
            self.rule.proportions(model.weights) > 0, self.rule.proportions(self.weights) > 0
        )
        return replace(model, tentative=True) if keeps_components else None

    def hedged(self, stats: Any, share: float) -> "Model":
        """Return the model with its rates of zero lifted, so that it allows values not yet seen.

        `stats` are those of the rows seen so far, and one row is `share` of them.
        """
        params = self.family.hedged(self.params, self.rule.family_statistics(stats), share)
        return replace(self, params=self.params if self.fixed else params, tentative=False)

    def objective(self, result: EStepResult) -> float:
        """Return what EM raises, per row: the log-likelihood plus the log priors."""
        penalty = capabilities.penalty(self.family, self.params) + self.rule.penalty(self.weights)
        return (result.score + penalty) / result.weight


def _log_weights(model: Model) -> Array:
    """Return what a model's rule makes of its weights for the E-step, (K,)."""
    return model.rule.log_weights(model.weights)


def as_family_input(family: Family[Any, Any], rows: Rows) -> FamilyInput:
    """Return a few rows as the family's methods take them: with its roles, and usually as float64.

    The values are always a fresh copy, because the bits of BLAS's results depend on alignment.
    """
    values = capabilities.cast_values(family, rows.values)
    return Rows(values.copy(), rows.roles).view(family.row_roles)
