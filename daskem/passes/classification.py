"""The classification log-likelihood, in which each row counts only for its likeliest component."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from daskem.core.rows import Rows
from daskem.kernels.arrays import Array, namespace, tiles
from daskem.kernels.top_k import softmax
from daskem.model.e_step import apply_labels
from daskem.model.mixture import Model
from daskem.passes.missing import is_counted
from daskem.passes.reduction import Reduction
from daskem.passes.validation import RowValidator


@dataclass(frozen=True)
class ClassificationTotals:
    """The weight of some rows, their classification log-likelihood, and their entropy."""

    weight: float  # Σ w
    log_likelihood: float  # Σ w max_k ln π_k p(x | θ_k)
    entropy: float  # Σ w Σ_k −φ_k ln φ_k

    def __add__(self, other: Self) -> Self:
        return type(self)(
            weight=self.weight + other.weight,
            log_likelihood=self.log_likelihood + other.log_likelihood,
            entropy=self.entropy + other.entropy,
        )


@dataclass(frozen=True, eq=False)
class Classification:
    """The reduction that gives a model's `ClassificationTotals`. It refuses an impossible row."""

    label: ClassVar[str] = "score"
    refuses_impossible: ClassVar[bool] = True
    model: Model
    validator: RowValidator

    def __call__(self, rows: Rows) -> ClassificationTotals | None:
        """Return the totals of these rows, or None if none of them counts."""
        self.validator(rows)
        counted = is_counted(rows, self.validator.missing)
        xp = namespace(rows.values)
        weights = xp.where(counted, rows.weights_or_ones(), 0.0)
        totals = ClassificationTotals(0.0, 0.0, 0.0)
        for tile in tiles(rows.values, self.model.n_components):
            some = rows[tile]
            with np.errstate(all="ignore"):
                joint = apply_labels(self.model.joint(some), some.labels)
            best = xp.where(counted[tile], joint.max(axis=1), 0.0)
            self.validator.check_possible(self.model, best, some)
            totals += ClassificationTotals(
                weight=float(weights[tile].sum()),
                log_likelihood=float((weights[tile] * best).sum()),
                entropy=float((weights[tile] * _entropies(joint)).sum()),
            )
        return totals if totals.weight > 0 else None


def _entropies(joint: Array) -> Array:
    """Return the entropy of each row's responsibilities, (n,), or 0 where those are NaN."""
    xp = namespace(joint)
    with np.errstate(all="ignore"):
        _, resp = softmax(joint, temperature=1)
        resp = xp.where(resp > 0, resp, 1.0)  # whose term is 0 too
    return -(resp * xp.log(resp)).sum(axis=1)


@dataclass(frozen=True, eq=False)
class WithoutLabels:
    """Runs a reduction as if no label were known."""

    label: ClassVar[str] = "score"
    reduction: Reduction

    def __call__(self, rows: Rows) -> Any:
        """Return the inner reduction's result for these rows without their labels."""
        return self.reduction(rows.with_roles(labels=None))
