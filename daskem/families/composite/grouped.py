"""A family for groups of rows, whose density is the product of those of a group's rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from daskem.core.columns.schema import Schema
from daskem.core.groups import Members
from daskem.core.parameters import Domain, Shape
from daskem.core.rows import FamilyInput, Rows
from daskem.core.sample import ClusteredSample, fill_missing
from daskem.core.statistics.base import Sums, join
from daskem.families import capabilities
from daskem.families.base import Family, Fixed
from daskem.families.capabilities import AnyFamily, Composition, SeedingHints
from daskem.families.composite.base import FALLBACK_VALUE
from daskem.kernels.arrays import Array, column_sums, to_dense


@dataclass(frozen=True)
class Grouped(Family[Any, Any]):
    """Another family, applied to rows that each stand for a group and hold it as `Members`.

    The parameters are that family's. The statistics are the components' counts of groups, joined
    with its statistics of their rows.
    """

    family: AnyFamily
    #: The name or the position of the column of X that tells the groups apart.
    column: Any
    mean_size: float = 1.0  # of the groups; `bind` fills it in

    row_roles = ("members",)

    @property
    def exact_m_step(self) -> bool:  # type: ignore[override]
        """Whether the family's M-step is exact."""
        return self.family.exact_m_step

    @property
    def may_overshoot(self) -> bool:  # type: ignore[override]
        """Whether the family's M-step may lower the objective."""
        return self.family.may_overshoot

    def composition(self) -> Composition:
        """Return the family as the only member, whose fields get no prefix."""
        return Composition({"": self.family}, lambda params: [params], lambda parts: parts[0])

    def _seen(self, members: Members) -> FamilyInput:
        """Return the groups' rows as the family takes them."""
        return members.rows.view(self.family.row_roles)

    def _seen_filled(self, members: Members, labels: Array | None = None) -> FamilyInput:
        """Return the groups' rows with any missing value filled in from its group's cluster."""
        return members.rows.with_values(_filled(members, labels)).view(self.family.row_roles)

    def initial(self, rows: Rows, resp: Array) -> Any:
        """Start the family with each row in its group's cluster."""
        members = Members.of(rows)
        seen = self._seen_filled(members, resp.argmax(axis=1))
        return self.family.initial(seen, members.repeat(resp))

    def log_density(self, params: Any, rows: Rows) -> Array:
        """Return the sum of the log-densities of each group's rows, (groups, K)."""
        members = Members.of(rows)
        return members.sum(self.family.log_density(params, self._seen(members)))

    def statistics(self, params: Any, rows: Rows, resp: Array) -> Any:
        """Return the counts of groups, and the family's statistics under their responsibilities."""
        members = Members.of(rows)
        counts = Sums(column_sums(resp), total=np.zeros((resp.shape[1], 0)))
        return join(
            counts, self.family.statistics(params, self._seen(members), members.repeat(resp))
        )

    def maximize(self, params: Any, stats: Any, fixed: Fixed) -> Any:
        """Take the family's M-step."""
        return self.family.maximize(params, stats.parts[1], fixed)

    def backtrack(self, old: Any, new: Any) -> Any:
        """Let the family shorten its step."""
        return self.family.backtrack(old, new)

    def hedged(self, params: Any, stats: Any, share: float) -> Any:
        """Let the family lift its rates of zero. One group is `share` of the statistics."""
        return self.family.hedged(params, stats.parts[1], share / self.mean_size)

    def sample(self, params: Any, labels: Array, rng: np.random.Generator) -> Array:
        """Draw a group of one row from each component in `labels`."""
        return self.family.sample(params, labels, rng)

    def shapes(self, n_components: int, n_columns: int) -> dict[str, Shape]:
        """Return the shapes of the family's fields."""
        return self.family.shapes(n_components, n_columns)

    def domains(self) -> dict[str, Domain]:
        """Return the domains of the family's fields."""
        return capabilities.domains(self.family)

    def n_parameters(self, n_components: int, n_columns: int) -> int:
        """Return the family's number of free parameters."""
        return capabilities.n_parameters(self.family, n_components, n_columns)

    def penalty(self, params: Any) -> float:
        """Return the family's log prior."""
        return capabilities.penalty(self.family, params)

    def for_columns(self, schema: Schema) -> Self:
        """Return the groups with their family set up for these columns."""
        return replace(self, family=capabilities.for_columns(self.family, schema))

    def survey(self, rows: Rows, weights: Array | None) -> Any:
        """Return the family's survey of the groups' rows."""
        members = Members.of(rows)
        weights = None if weights is None else members.repeat(weights)
        return capabilities.survey(self.family, self._seen(members), weights)

    def bind(self, survey: Any, sample: ClusteredSample) -> Self:
        """Bind the family to the rows of the sampled groups."""
        members = Members.of(sample.view(self.row_roles))
        weights = members.repeat(sample.weights)
        of_rows = ClusteredSample(
            rows=_filled(members, sample.labels),
            weights=weights / weights.mean(),
            labels=members.repeat(sample.labels),
            texts=members.rows.texts,
            roles=members.rows.column_arrays,
        )
        family = capabilities.bind(self.family, survey, of_rows)
        return replace(self, family=family, mean_size=float(members.sizes.mean()))

    def resumed(self, last: Any) -> Self:
        """Return the groups for a warm start, with their family resumed from the last one."""
        return replace(self, family=capabilities.resumed(self.family, last.family))

    def coordinates(self, points: Rows, sample: Rows) -> Array:
        """Return each group's mean in the family's coordinates."""
        members, complete = Members.of(points), self._seen_filled(Members.of(sample))
        return members.mean(
            to_dense(capabilities.coordinates(self.family, self._seen(members), complete))
        )

    def seeding_hints(self) -> SeedingHints:
        """Let the search seed with the groups' means in each of the family's spaces."""
        scale_free = capabilities.seeding_hints(self.family).scale_free
        return SeedingHints(scale_free=scale_free, other_coordinates=self._other_coordinates)

    def _other_coordinates(self, points: Rows, sample: Rows) -> list[Array]:
        """Return each group's mean in the family's further spaces."""
        members, complete = Members.of(points), self._seen_filled(Members.of(sample))
        hints = capabilities.seeding_hints(self.family)
        spaces = hints.other_coordinates(self._seen(members), complete)
        return [members.mean(to_dense(space)) for space in spaces]

    def typical(self, params: Any) -> Array | None:
        """Return the family's typical row of each component."""
        return capabilities.typical(self.family, params)

    def diagnose(self, params: Any, stats: Any, columns: Sequence[str]) -> list[str]:
        """Describe whatever the family finds degenerate."""
        return capabilities.diagnose(self.family, params, stats.parts[1], columns)

    def rounding_gains(self, params: Any) -> Array | float:
        """Return the log-density that a group of the mean size owes to rounded columns."""
        return self.mean_size * capabilities.rounding_gains(self.family, params)

    def collapse_gains(self, params: Any, stats: Any, thin: Array, n_columns: int) -> Array | float:
        """Return the log-density that a group of the mean size owes to a collapse."""
        gains = capabilities.collapse_gains(self.family, params, stats.parts[1], thin, n_columns)
        return self.mean_size * gains


def _filled(members: Members, labels: Array | None) -> Array:
    """Return the values of the groups' rows, with any NaN filled in from its group's cluster."""
    values = members.rows.values
    labels = np.zeros(len(members), np.intp) if labels is None else labels
    return fill_missing(values, members.repeat(labels), np.full(values.shape[1], FALLBACK_VALUE))
