"""Different families on different columns."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from daskem.core.invalid_values import InvalidValues
from daskem.core.schema import Schema, as_label
from daskem.errors import ArgumentError
from daskem.families.base import Family
from daskem.families.composite.base import Composite
from daskem.kernels.arrays import Array


@dataclass(frozen=True)
class ProductParams:
    parts: tuple[Any, ...]  # each family's own parameters


@dataclass(frozen=True)
class Product(Composite):
    """Groups of columns that are independent within a component, each with its own family.

    The second family's parameters are `params_.parts[1]`. In `params_init` and `fixed`, its field
    `rates` is called `"1.rates"`.

    Parameters
    ----------
    parts : dict or list of (columns, family)
        Such as `{("age", "height"): Gaussian(), "visits": Poisson()}`. A column is a label or a
        position, and every column of X must appear exactly once. Integers are positions, unless
        all of them are labels of X's columns.
    """

    parts: Any

    params_type = ProductParams

    def __post_init__(self) -> None:
        pairs = self.parts.items() if isinstance(self.parts, Mapping) else self.parts
        try:
            parts = tuple((_as_columns(columns), family) for columns, family in pairs)
        except (TypeError, ValueError):
            parts = ()
        if not parts or not all(columns and isinstance(f, Family) for columns, f in parts):
            raise ArgumentError(
                "Product needs columns with their families, such as {('age', 'height'): "
                f"Gaussian(), 'visits': Poisson()}}, but got {self.parts!r}."
            )
        object.__setattr__(self, "parts", parts)

    @property
    def members(self) -> dict[str, Family[Any, Any]]:
        return {str(i): family for i, (_, family) in enumerate(self.parts)}

    @property
    def _positions(self) -> list[list[int]]:
        return [list(columns) for columns, _ in self.parts]

    def positions_in(self, schema: Schema) -> list[list[int]]:
        """Return the positions of each part's columns."""
        # A tuple is several columns, unless it is the label of one, as in a MultiIndex.
        labels = schema.labels or schema.names
        groups = [[own] if as_label(own) in labels else own for own, _ in self.parts]
        positions = iter(schema.find_all([column for group in groups for column in group]))
        return [[next(positions) for _ in group] for group in groups]

    def for_columns(self, schema: Schema) -> Self:
        super().for_columns(replace(schema, text=frozenset()))
        groups = self.positions_in(schema)
        uses = np.bincount(np.concatenate(groups), minlength=len(schema.names))
        if wrong := np.flatnonzero(uses != 1).tolist():
            column = (schema.labels or schema.names)[wrong[0]]
            raise ArgumentError(
                f"Column {column!r} is in {uses[wrong[0]]} parts of the Product. "
                "Give it exactly one family, or drop it from X."
            )
        parts = [(group, f.for_columns(schema.take(group))) for f, group in self._each(groups)]
        return replace(self, parts=parts)

    def _views(self, rows: Array) -> list[Array]:
        return [rows.take(positions, axis=1) for positions in self._positions]

    def _widths(self, n_columns: int) -> list[int]:
        return list(map(len, self._positions))

    def _with(self, families: Sequence[Family[Any, Any]]) -> Self:
        return replace(self, parts=list(zip(self._positions, families, strict=True)))

    def _pack(self, parts: Sequence[Any]) -> ProductParams:
        return ProductParams(tuple(parts))

    def _unpack(self, params: ProductParams) -> Sequence[Any]:
        return params.parts

    def _assembled(self, blocks: Sequence[Array]) -> Array:
        return np.hstack(blocks).take(np.argsort(np.concatenate(self._positions)), axis=1)

    def _blanked(self, rows: Array) -> Array:
        return self._assembled([f._blanked(view) for f, view in self._each(self._views(rows))])

    def invalid_values(self, rows: Array, gaps: Array | None) -> InvalidValues | None:
        for family, view, positions in self._each(self._views(rows), self._positions):
            if found := family.invalid_values(view, None if gaps is None else gaps[:, positions]):
                own = range(len(positions)) if found.columns is None else found.columns
                return replace(found, columns=[positions[i] for i in own])
        return None

    def sample(self, params: ProductParams, labels: Array, rng: np.random.Generator) -> Array:
        return self._assembled([f.sample(own, labels, rng) for f, own in self._each(params.parts)])

    def typical(self, params: ProductParams) -> Array | None:
        blocks = [family.typical(own) for family, own in self._each(params.parts)]
        return None if any(block is None for block in blocks) else self._assembled(blocks)

    def level_counts(self, n_columns: int) -> Array:
        parts = self._each(self._widths(n_columns))
        return self._assembled([family.level_counts(d)[None] for family, d in parts])[0]

    def n_outcomes(self, n_columns: int) -> float:
        return math.prod(family.n_outcomes(d) for family, d in self._each(self._widths(n_columns)))

    def diagnose(self, params: ProductParams, stats: Any, columns: Sequence[str]) -> list[str]:
        names = [[columns[i] for i in positions] for positions in self._positions]
        parts = self._each(params.parts, stats.parts, names)
        return [problem for family, *arguments in parts for problem in family.diagnose(*arguments)]


def _as_columns(columns: Any) -> tuple[Any, ...]:
    """Return a part's columns, with labels such as dates in a form that a model file can hold."""
    if isinstance(columns, str) or not np.iterable(columns):
        columns = [columns]
    return tuple(map(as_label, columns))
