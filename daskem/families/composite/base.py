"""The base of families that are made of others, each of which sees its own view of a row."""

import math
import operator
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, Self

import numpy as np

from daskem.core.parameters import Domain, Shape
from daskem.core.sample import ClusteredSample, fill_missing
from daskem.core.statistics.base import join
from daskem.families import capabilities
from daskem.families.base import Family, Fixed
from daskem.families.capabilities import AnyFamily, Composition, SeedingHints
from daskem.families.fields import add_prefixes, split_by_prefix
from daskem.families.surveys import CompositeSurvey
from daskem.kernels.arrays import Array, column_variances, join_columns

#: This fills a column that a sample never shows. Most supports contain it.
FALLBACK_VALUE = 0.5


class Composite(Family[Any, Any]):
    """A family whose density is the product of its members', and whose methods delegate to them."""

    marginalizes = True  # each member decides for its own values

    @property
    @abstractmethod
    def _members(self) -> dict[str, AnyFamily]:
        """Each member, under the prefix that the names of its fields get."""

    @abstractmethod
    def _with_members(self, members: Sequence[AnyFamily]) -> Self:
        """Return a copy of the family with these members in place of its own."""

    @abstractmethod
    def _views(self, rows: Array) -> list[Array]:
        """Return what each member sees of the rows."""

    def _widths(self, n_columns: int) -> list[int]:
        """Return how many columns each member sees."""
        return [n_columns] * len(self._members)

    @abstractmethod
    def _pack(self, parts: Sequence[Any]) -> Any:
        """Return the parameters of the whole, given each member's."""

    @abstractmethod
    def _unpack(self, params: Any) -> Sequence[Any]:
        """Return each member's parameters, given those of the whole."""

    def _member_statistics(self, stats: Any) -> Sequence[Any]:
        """Return each member's statistics, given those of the whole."""
        return stats.parts

    def _zip(self, *per_member: Iterable[Any]) -> Iterator[tuple[Any, ...]]:
        """Yield each member, followed by its item from each of the given sequences."""
        return zip(self._members.values(), *per_member, strict=True)

    def _filled_views(self, rows: Array, labels: Array) -> list[Array]:
        """Return each member's view, with any missing value filled from the row's cluster."""
        return [
            fill_missing(view, labels, np.full(view.shape[1], FALLBACK_VALUE))
            for view in self._views(rows)
        ]

    @property
    def exact_m_step(self) -> bool:  # type: ignore[override]
        """Whether the M-step of every member is exact."""
        return all(member.exact_m_step for member in self._members.values())

    @property
    def may_overshoot(self) -> bool:  # type: ignore[override]
        """Whether the M-step of any member may lower the objective."""
        return any(member.may_overshoot for member in self._members.values())

    def composition(self) -> Composition:
        """Return the members, with the functions that split and join their parameters."""
        return Composition(self._members, self._unpack, self._pack)

    def initial(self, rows: Array, resp: Array) -> Any:
        """Start each member on its view of the sample, with missing values filled in."""
        views = self._filled_views(rows, resp.argmax(axis=1))
        return self._pack([member.initial(view, resp) for member, view in self._zip(views)])

    def log_density(self, params: Any, rows: Array) -> Array:
        """Return the sum of the members' log-densities, (n, K)."""
        items = self._zip(self._unpack(params), self._views(rows))
        return reduce(operator.add, (member_log_density(*item) for item in items))

    def statistics(self, params: Any, rows: Array, resp: Array) -> Any:
        """Return the statistics of all members, side by side."""
        items = self._zip(self._unpack(params), self._views(rows))
        return join(*(member_statistics(member, part, view, resp) for member, part, view in items))

    def maximize(self, params: Any, stats: Any, fixed: Fixed) -> Any:
        """Take each member's M-step, with those of the fixed fields that have its prefix."""
        masks = split_by_prefix(self._members, fixed)
        items = self._zip(self._unpack(params), self._member_statistics(stats), masks)
        return self._pack([member.maximize(part, sums, mask) for member, part, sums, mask in items])

    def backtrack(self, old: Any, new: Any) -> Any:
        """Let each member shorten its own part of the step from `old` to `new`."""
        items = self._zip(self._unpack(old), self._unpack(new))
        return self._pack([member.backtrack(before, after) for member, before, after in items])

    def hedged(self, params: Any, stats: Any, share: float) -> Any:
        """Let each member lift its own rates of zero, so that it allows unseen values."""
        items = self._zip(self._unpack(params), self._member_statistics(stats))
        return self._pack([member.hedged(part, sums, share) for member, part, sums in items])

    def shapes(self, n_components: int, n_columns: int) -> dict[str, Shape]:
        """Return the shapes of all members' fields, by their prefixed names."""
        items = self._zip(self._widths(n_columns))
        return add_prefixes(self._members, (member.shapes(n_components, d) for member, d in items))

    def domains(self) -> dict[str, Domain]:
        """Return the domains of all members' restricted fields, by their prefixed names."""
        return add_prefixes(self._members, map(capabilities.domains, self._members.values()))

    def n_parameters(self, n_components: int, n_columns: int) -> int:
        """Return the sum of the members' numbers of free parameters."""
        items = self._zip(self._widths(n_columns))
        return sum(capabilities.n_parameters(member, n_components, d) for member, d in items)

    def penalty(self, params: Any) -> float:
        """Return the sum of the members' log priors."""
        items = self._zip(self._unpack(params))
        return float(sum(capabilities.penalty(member, part) for member, part in items))

    def lost_precision(
        self, params: Any, stats: Any, dtype: np.dtype, m_step: Callable[[], Any]
    ) -> bool:
        """Return whether any member's fused E-step kept too few digits for its M-step."""

        def member_m_step(index: int) -> Any:
            """Return one member's parameters after the M-step of the whole."""
            return self._unpack(m_step())[index]

        items = self._zip(self._unpack(params), self._member_statistics(stats))
        return any(
            capabilities.lost_precision(member, part, sums, dtype, partial(member_m_step, index))
            for index, (member, part, sums) in enumerate(items)
        )

    def rounding_gains(self, params: Any) -> Array | float:
        """Return the log-density that a row owes to rounded columns, summed over the members."""
        items = self._zip(self._unpack(params))
        return sum(capabilities.rounding_gains(member, part) for member, part in items)

    def collapse_gains(self, params: Any, stats: Any, thin: Array, n_columns: int) -> Array | float:
        """Return the log-density that a row owes to a collapse, summed over the members."""
        widths = self._widths(n_columns)
        items = self._zip(self._unpack(params), self._member_statistics(stats), widths)
        return sum(
            capabilities.collapse_gains(member, part, sums, thin=thin, n_columns=d)
            for member, part, sums, d in items
        )

    def survey(self, rows: Array, weights: Array | None) -> Any:
        """Return each member's survey of its view of these rows."""
        items = self._zip(self._views(rows))
        return CompositeSurvey(
            tuple(capabilities.survey(member, view, weights) for member, view in items)
        )

    def bind(self, survey: Any, sample: ClusteredSample) -> Self:
        """Return the family with each member's settings taken from its own survey and view."""
        views = self._filled_views(sample.rows, sample.labels)
        members = [
            capabilities.bind(member, member_survey, replace(sample, rows=view))
            for member, member_survey, view in self._zip(survey.members, views)
        ]
        return self._with_members(members)

    def resumed(self, last: Any) -> Self:
        """Return the family for a warm start, with each member resumed from its own in `last`."""
        last_composition = capabilities.composition(last)
        last_members = last_composition.members if last_composition else {}
        members = [
            capabilities.resumed(member, last_members.get(prefix))
            for prefix, member in self._members.items()
        ]
        return self._with_members(members)

    def coordinates(self, points: Array, sample: Array) -> Array:
        """Return the members' coordinates for k-means, side by side."""
        return join_columns(self._member_coordinates(points, sample))

    def seeding_hints(self) -> SeedingHints:
        """Let the search also seed in each member's own coordinates and correlated columns."""
        # k-means cannot tell which members matter, so it also tries each of them alone.
        return SeedingHints(
            other_coordinates=self._member_coordinates, correlated_blocks=self._correlated_blocks
        )

    def _member_coordinates(self, points: Array, sample: Array) -> list[Array]:
        """Return the points in each member's coordinates, scaled to a variance of 1 a column."""
        sample_views = self._filled_views(sample, np.zeros(len(sample), np.intp))
        blocks = []
        for member, view, sample_view in self._zip(self._views(points), sample_views):
            variances = column_variances(capabilities.coordinates(member, sample_view, sample_view))
            if not capabilities.seeding_hints(member).scale_free:
                variances = variances.sum() / sample_view.shape[1]
            deviations = np.sqrt(np.where(variances > 0, variances, 1))
            blocks.append(capabilities.coordinates(member, view, sample_view) / deviations)
        return blocks

    def _correlated_blocks(self, rows: Array) -> list[Array]:
        """Return every member's groups of columns that have a covariance matrix."""
        return [
            block
            for member, view in self._zip(self._views(rows))
            for block in capabilities.seeding_hints(member).correlated_blocks(view)
        ]


def member_log_density(member: AnyFamily, params: Any, view: Array) -> Array:
    """Return a member's log-densities, (n, K), for its view of rows of any type.

    They are in float32 if the member takes that, unless a far row makes it overflow.
    """
    logs = member.log_density(params, capabilities.cast_values(member, view))
    if logs.dtype == np.float32 and not math.isfinite(logs.min(initial=0.0)):
        return member.log_density(params, view.astype(np.float64))
    return logs


def member_statistics(member: AnyFamily, params: Any, view: Array, resp: Array) -> Any:
    """Return a member's statistics for its view of rows of any type."""
    return member.statistics(params, capabilities.cast_values(member, view), resp)


class Wrapper(Composite):
    """A composite of one family, whose parameters are that family's own.

    Its statistics are its own counts, joined with the family's. A subclass is a dataclass.
    """

    family: AnyFamily

    @property
    def _members(self) -> dict[str, AnyFamily]:
        """The family, whose fields get no prefix."""
        return {"": self.family}

    def _with_members(self, members: Sequence[AnyFamily]) -> Self:
        """Return a copy with the only member as its family."""
        return replace(self, family=members[0])  # type: ignore[type-var]

    def _pack(self, parts: Sequence[Any]) -> Any:
        """Return the only member's parameters."""
        return parts[0]

    def _unpack(self, params: Any) -> Sequence[Any]:
        """Return the parameters as those of the only member."""
        return [params]

    def _member_statistics(self, stats: Any) -> Sequence[Any]:
        """Return the family's statistics, which follow the counts."""
        return stats.parts[1:]
