"""A family that is put together from others, each of which sees its own view of a row."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from daskem.core.sample import ClusteredSample, fill_missing
from daskem.core.statistics import Several, join
from daskem.families.base import Family, Fixed
from daskem.kernels.arrays import Array


class Composite(Family[Any, Any]):
    """It only delegates. A part's field `rates` is called `NAME.rates` here."""

    marginalizes = True  # each part decides

    @property
    @abstractmethod
    def members(self) -> dict[str, Family[Any, Any]]:
        """The parts' families by name."""

    @abstractmethod
    def _views(self, rows: Array) -> list[Array]:
        """Return what each part sees of the rows."""

    def _widths(self, n_columns: int) -> list[int]:
        """Return how many columns each part sees."""
        return [n_columns] * len(self.members)

    @abstractmethod
    def _with(self, families: Sequence[Family[Any, Any]]) -> Self: ...

    @abstractmethod
    def _pack(self, parts: Sequence[Any]) -> Any: ...

    @abstractmethod
    def _unpack(self, params: Any) -> Sequence[Any]: ...

    def _each(self, *values: Iterable[Any]) -> Iterator[tuple[Any, ...]]:
        return zip(self.members.values(), *values, strict=True)

    def _split(self, named: Mapping[str, Any]) -> list[dict[str, Any]]:
        keys = [(key, *key.partition(".")[::2]) for key in named]
        return [
            {rest: named[key] for key, head, rest in keys if head == name} for name in self.members
        ]

    def _merged(self, parts: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
        pairs = zip(self.members, parts, strict=True)
        return {f"{name}.{key}": value for name, part in pairs for key, value in part.items()}

    def _filled_views(self, rows: Array, labels: Array) -> list[Array]:
        return [
            fill_missing(view, labels, np.full(view.shape[1], 0.5)) for view in self._views(rows)
        ]

    def initial(self, rows: Array, resp: Array) -> Any:
        views = self._filled_views(rows, resp.argmax(axis=1))
        return self._pack([family.initial(view, resp) for family, view in self._each(views)])

    def log_density(self, params: Any, rows: Array) -> Array:
        parts = self._each(self._unpack(params), self._views(rows))
        return sum((family.log_density(own, view) for family, own, view in parts), np.zeros(1))

    def statistics(self, params: Any, rows: Array, resp: Array) -> Any:
        parts = self._each(self._unpack(params), self._views(rows))
        return join(*(family.statistics(own, view, resp) for family, own, view in parts))

    def maximize(self, params: Any, stats: Any, fixed: Fixed) -> Any:
        parts = self._each(self._unpack(params), stats.parts, self._split(fixed))
        return self._pack([family.maximize(*arguments) for family, *arguments in parts])

    def backtrack(self, old: Any, new: Any) -> Any:
        parts = self._each(self._unpack(old), self._unpack(new))
        return self._pack([family.backtrack(*pair) for family, *pair in parts])

    def hedged(self, params: Any, stats: Any, share: float) -> Any:
        # The parts' statistics come after any of the composite's own.
        parts = self._each(self._unpack(params), stats.parts[-len(self.members) :])
        return self._pack([family.hedged(*pair, share) for family, *pair in parts])

    def penalty(self, params: Any) -> float:
        return float(sum(family.penalty(own) for family, own in self._each(self._unpack(params))))

    def rounding_gains(self, params: Any) -> Array:
        return sum(family.rounding_gains(own) for family, own in self._each(self._unpack(params)))

    def collapse_gains(self, params: Any, stats: Any, thin: Array, n_columns: int) -> Array:
        own_stats = stats.parts[-len(self.members) :]
        parts = self._each(self._unpack(params), own_stats, self._widths(n_columns))
        return sum(family.collapse_gains(own, sums, thin, d) for family, own, sums, d in parts)

    def shapes(self, n_components: int, n_columns: int) -> dict[str, tuple[int, ...]]:
        parts = self._each(self._widths(n_columns))
        return self._merged(family.shapes(n_components, d) for family, d in parts)

    def free_counts(self, n_components: int, n_columns: int) -> dict[str, int]:
        parts = self._each(self._widths(n_columns))
        return self._merged(family.free_counts(n_components, d) for family, d in parts)

    def n_parameters(self, n_components: int, n_columns: int) -> int:
        parts = self._each(self._widths(n_columns))
        return sum(family.n_parameters(n_components, d) for family, d in parts)

    def fields(self, params: Any) -> dict[str, Any]:
        parts = self._each(self._unpack(params))
        return self._merged(family.fields(own) or {"": own} for family, own in parts)

    def build(self, fields: Mapping[str, Any]) -> Any:
        parts = self._each(self._split(fields))
        return self._pack([own[""] if "" in own else family.build(own) for family, own in parts])

    def with_fields(self, params: Any, fields: Mapping[str, Any]) -> Any:
        parts = self._each(self._unpack(params), self._split(fields))
        return self._pack([family.with_fields(*pair) for family, *pair in parts])

    def read_field(self, name: str, value: Any, label: str, k: int, d: int) -> Any:
        parts = self._each(self._split({name: value}), self._widths(d))
        return next(f.read_field(*own.popitem(), label, k, width) for f, own, width in parts if own)

    def check(self, fields: Mapping[str, Any]) -> None:
        for family, own in self._each(self._split(fields)):
            family.check(own)

    def check_fixed(self, fixed: Fixed) -> None:
        for family, own in self._each(self._split(fixed)):
            family.check_fixed(own)

    def resumed(self, last: Any) -> Self:
        before = getattr(last, "members", {})
        return self._with([f.resumed(before.get(name)) for name, f in self.members.items()])

    def survey(self, rows: Array, weights: Array | None) -> Several:
        return Several(tuple(f.survey(view, weights) for f, view in self._each(self._views(rows))))

    def bind(self, survey: Several, sample: ClusteredSample) -> Self:
        parts = self._each(survey.parts, self._filled_views(sample.rows, sample.labels))
        return self._with([f.bind(own, replace(sample, rows=view)) for f, own, view in parts])

    def correlated_blocks(self, rows: Array) -> list[Array]:
        parts = self._each(self._views(rows))
        return [block for family, view in parts for block in family.correlated_blocks(view)]

    def coordinates(self, points: Array, sample: Array) -> Array:
        return np.hstack(self.other_coordinates(points, sample))

    def other_coordinates(self, points: Array, sample: Array) -> list[Array]:
        """Each part alone, since k-means cannot tell which parts matter, at one spread a column."""
        blocks, filled = [], self._filled_views(sample, np.zeros(len(sample), np.intp))
        for family, view, seen in self._each(self._views(points), filled):
            variances = family.coordinates(seen, seen).var(axis=0)
            variances = variances if family.scale_free else variances.sum() / seen.shape[1]
            blocks.append(
                family.coordinates(view, seen) / np.sqrt(np.where(variances > 0, variances, 1))
            )
        return blocks
