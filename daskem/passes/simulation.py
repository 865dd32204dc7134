"""Reductions that see rows drawn from a model in place of the table's own, for a bootstrap.

Nothing that is drawn is kept. Each pass draws a leaf again, from the seed and the number of the
leaf's first row, and so gets the same values.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add
from typing import Any, ClassVar, Self

import numpy as np

from daskem.core.columns.levels import is_hashed, level_code
from daskem.core.columns.schema import Schema
from daskem.core.rows import Rows
from daskem.core.statistics.base import JoinedTotals
from daskem.core.tree import even_spans
from daskem.errors import ArgumentError
from daskem.families import capabilities
from daskem.families.capabilities import AnyFamily
from daskem.families.columns import categorical_levels
from daskem.kernels.arrays import Array, to_device_of, to_host
from daskem.model.mixture import Model
from daskem.passes.missing import is_counted
from daskem.passes.reduction import Reduction, apply_reductions, repeat_if_inexact

_STREAM = 0x626F6F74  # arbitrary, so that no `default_rng` of the user's gives the same numbers
_MIN_RUN_ROWS = 8192  # that are repeated at once, so that a short table of counts needs few runs


@dataclass(frozen=True)
class Simulation:
    """One replicate of a table: the same rows, with their modelled values drawn from a model.

    Predictors, covariates, trials, groups and missing values all stay as they are.
    """

    model: Model
    n_columns: int  # that the family models
    missing: str
    seed: int
    replicate: int

    def __call__(self, rows: Rows) -> Rows:
        """Return the rows with new values in those that count."""
        seeds = np.random.SeedSequence(
            self.seed, spawn_key=(_STREAM, self.replicate, rows.first_row)
        )
        rng = np.random.default_rng(seeds)
        counted = to_host(is_counted(rows, self.missing))
        if not counted.any():
            return rows
        on_host = rows.map(to_host)
        labels = self._draw_labels(on_host.select(counted), rng)
        if self.model.groups is None:
            drawn = self._redraw(on_host, counted, labels, rng)
            return replace(rows, values=to_device_of(rows.values, drawn.values), texts=drawn.texts)
        members: Any = rows.roles["members"]
        labels = labels.repeat(members.sizes[counted])
        drawn = self._redraw(members.rows, members.repeat(counted), labels, rng)
        return rows.with_roles(members=replace(members, rows=drawn))

    def _draw_labels(self, rows: Rows, rng: np.random.Generator) -> Array:
        """Draw each row's component, (n,), under the weights that any covariates give it."""
        limits = np.exp(self.model.log_priors(rows)).cumsum(axis=-1)
        limits = limits[..., :-1] / limits[..., -1:]
        return (rng.random((len(rows), 1)) >= limits).sum(axis=1)

    def _redraw(self, rows: Rows, counted: Array, labels: Array, rng: np.random.Generator) -> Rows:
        """Return the rows with the known values of the `counted` ones drawn from their `labels`."""
        family = self.model.without_groups().family
        values = rows.values.astype(np.float64)
        given = rows.with_values(values).select(counted)
        drawn = self._draw_values(family, self.model.params, given, labels, rng)
        is_unknown = np.isnan(capabilities.mask_unseen(family, given.values))
        values[counted] = np.where(is_unknown, given.values, drawn)
        texts = {code: level for level, code in self._codes.items()}
        return replace(rows, values=values, texts={**rows.texts, **texts})

    def _draw_values(
        self, family: AnyFamily, params: Any, rows: Rows, labels: Array, rng: np.random.Generator
    ) -> Array:
        """Draw the values of some rows, (n, d), with each level as its code."""
        parts = capabilities.composition(family)
        if parts is not None and parts.columns is not None:
            values = np.empty(rows.values.shape)
            members = zip(parts.members.values(), parts.unpack(params), parts.columns, strict=True)
            for member, part, columns in members:
                own = rows.with_values(rows.values[:, list(columns)])
                values[:, list(columns)] = self._draw_values(member, part, own, labels, rng)
            return values
        drawn = _draw(family, params, rows, labels, rng)
        if drawn.dtype != object:
            return drawn
        cells = drawn.ravel().tolist()
        return np.fromiter(map(self._codes.get, cells, cells), np.float64).reshape(drawn.shape)

    @cached_property
    def _codes(self) -> dict[Any, float]:
        """The hash that stands in a row for each of the model's levels that needs one."""
        schema = Schema(tuple(range(self.n_columns)))
        columns = categorical_levels(self.model.regular_family, schema).values()
        return {x: level_code(x) for levels in columns for x in levels if is_hashed(x)}


def _draw(
    family: AnyFamily, params: Any, rows: Rows, labels: Array, rng: np.random.Generator
) -> Array:
    """Draw new values for some rows, or raise if the family cannot."""
    try:
        return capabilities.sample_given(family, params, rows, labels, rng)
    except NotImplementedError as error:
        raise ArgumentError(
            f"A parametric bootstrap draws rows from the model, which {type(family).__name__} "
            f"cannot do. {error} Compare the numbers of components by BIC instead."
        ) from None


@dataclass(frozen=True)
class CountRepeats:
    """The reduction that lists each leaf's first row, with the rows that its frequencies make."""

    label: ClassVar[str] = "weigh"
    missing: str

    def __call__(self, rows: Rows) -> tuple[tuple[int, float], ...]:
        """Return the one pair of these rows, in a tuple that `+` joins with those of others."""
        return ((rows.first_row, float(_repeats(rows, self.missing).sum())),)


@dataclass(frozen=True)
class Repetition:
    """Turns a row of frequency w into w rows, and numbers those as in a table that held them."""

    missing: str
    #: The number of each leaf's first row after the repetition, by its number before.
    first_rows: Mapping[int, int]
    n_rows: int

    @classmethod
    def of(cls, counts: Sequence[tuple[int, float]], missing: str) -> Self:
        """Return the repetition of the leaves that `CountRepeats` has listed."""
        first_rows, n_rows = {}, 0
        for first_row, count in counts:
            first_rows[first_row] = n_rows
            n_rows += int(count)
        return cls(missing, first_rows, n_rows)

    def __call__(self, leaf: Rows) -> Iterator[Rows]:
        """Yield the repeated rows of a leaf without weights, in runs of a bounded length."""
        ends = _repeats(leaf, self.missing).astype(np.int64).cumsum()
        unweighted = leaf.with_roles(sample_weight=None)
        for start, stop in even_spans(int(ends[-1]), max(len(leaf), _MIN_RUN_ROWS)):
            if stop > start:
                positions = ends.searchsorted(np.arange(start, stop), side="right")
                first_row = self.first_rows[leaf.first_row] + start
                yield replace(unweighted[positions], first_row=first_row)


def _repeats(rows: Rows, missing: str) -> Array:
    """Return how often each row is repeated, (n,). One that is left out stays, to be counted."""
    weights = rows.weights_or_ones()
    return to_host(np.where(is_counted(rows, missing), weights, weights > 0))


@dataclass(frozen=True, eq=False)
class OnReplicate:
    """Runs some reductions on one replicate, so that a task holds only one's rows at a time."""

    label: ClassVar[str] = "replicate"
    reductions: Sequence[Reduction]
    #: None leaves the table's own values.
    simulation: Simulation | None
    #: None if the rows have no frequencies.
    repetition: Repetition | None

    def __call__(self, rows: Rows) -> JoinedTotals | None:
        """Return the totals of the reductions for the replicate of these rows."""
        runs = [rows] if self.repetition is None else self.repetition(rows)
        results = map(self._reduce, runs)
        first = next(results, None)
        return None if first is None else reduce(add, results, first)

    def _reduce(self, rows: Rows) -> JoinedTotals:
        """Draw some rows anew, and run each distinct reduction on them once."""
        if self.simulation is not None:
            rows = self.simulation(rows)
        distinct = list(dict.fromkeys(self.reductions))
        results = dict(zip(distinct, apply_reductions(distinct, rows), strict=True))
        return JoinedTotals(tuple(results[reduction] for reduction in self.reductions))

    def repeat_if_inexact(self, total: JoinedTotals, dtype: np.dtype) -> Reduction | None:
        """Return the reductions with more exact ones among them, if any of them asks for that."""
        dtype = dtype if self.simulation is None else np.dtype(np.float64)
        pairs = zip(self.reductions, total.parts, strict=True)
        exact = [repeat_if_inexact(reduction, result, dtype) for reduction, result in pairs]
        if not any(exact):
            return None
        chosen = [new or old for new, old in zip(exact, self.reductions, strict=True)]
        return replace(self, reductions=chosen)
