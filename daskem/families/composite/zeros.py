"""The base of the families that give each column a mass at zero, beside another family."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from daskem.core.columns.schema import Schema
from daskem.families import capabilities
from daskem.families.capabilities import AnyFamily, Uniforms
from daskem.families.composite.base import Composite
from daskem.families.discrete.bernoulli import Bernoulli
from daskem.kernels.arrays import Array


@dataclass(frozen=True)
class WithZeros(Composite):
    """Each column is 0 with its own probability, and otherwise comes from `family`.

    The members are a `Bernoulli` of those probabilities, and the family.
    """

    family: AnyFamily

    def _with_members(self, members: Sequence[AnyFamily]) -> Self:
        """Return a copy with the second of these members as its family."""
        _, family = members
        return replace(self, family=family)

    def _views(self, rows: Array) -> list[Array]:
        """Return an array of 1 for each zero and 0 for the rest, and the rows with NaN for zero."""
        rows = rows.astype(np.float64, copy=False)
        is_zero = 1 - np.sign(rows)  # unlike a comparison, this keeps NaN
        return [is_zero, np.where(rows == 0, np.nan, rows)]

    def outside_support(self, rows: Array) -> Array:
        """Return a mask of the values that are neither zero nor in the family's support."""
        outside = self.family.outside_support(rows)
        return rows < 0 if outside is None else outside & (rows != 0)

    def sample(self, params: Any, labels: Array, rng: np.random.Generator) -> Array:
        """Draw a row from each component in `labels`: each value is zero, or else the family's."""
        zero, others = self._unpack(params)
        is_zero = Bernoulli().sample(zero, labels, rng)
        return np.where(is_zero, 0, self.family.sample(others, labels, rng))

    def for_columns(self, schema: Schema) -> Self:
        """Return a copy with the family set up for these columns, which must be numbers."""
        capabilities.check_numeric_columns(self, schema)
        return replace(self, family=capabilities.for_columns(self.family, schema))

    def typical(self, params: Any) -> Array | None:
        """Return the family's typical values times the chance of coming from it, (K, d)."""
        zero, others = self._unpack(params)
        means = capabilities.typical(self.family, others)
        return None if means is None else (1 - zero.probs) * means

    def diagnose(self, params: Any, stats: Any, columns: Sequence[str]) -> list[str]:
        """Describe whatever is degenerate about the fit of the family."""
        (_, others), (_, their_stats) = self._unpack(params), stats.parts
        return capabilities.diagnose(self.family, others, their_stats, columns)

    def impute(self, params: Any, rows: Array, resp: Array) -> Array:
        """Return the rows with each NaN replaced by its expectation under `resp`, (n, K)."""
        (zero, others), (_, nonzero) = self._unpack(params), self._views(rows)
        expected = np.zeros(rows.shape)
        # The chance of a zero differs by component and column, so `resp` alone cannot carry it.
        for k, is_own in enumerate(np.eye(resp.shape[1])):
            means = capabilities.impute(
                self.family, others, nonzero, np.tile(is_own, (len(rows), 1))
            )
            expected += resp[:, [k]] * (1 - zero.probs[k]) * means
        return np.where(np.isnan(rows), expected, rows)

    def sample_missing(self, params: Any, rows: Array, labels: Array, uniforms: Uniforms) -> Array:
        """Return the rows with each NaN drawn as a zero, or else by the family."""
        (zero, others), (_, nonzero) = self._unpack(params), self._views(rows)
        is_zero = uniforms(rows.shape[1]) < zero.probs[labels]
        drawn = capabilities.sample_missing(self.family, others, nonzero, labels, uniforms)
        return np.where(np.isnan(rows), np.where(is_zero, 0.0, drawn), rows)
