"""Different families on different columns."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Self

import numpy as np

from daskem.core.columns.schema import Schema, as_column_list, as_label
from daskem.core.invalid_values import InvalidValues
from daskem.core.statistics.base import join
from daskem.core.statistics.e_step_result import EStepResult
from daskem.errors import ArgumentError, format_list
from daskem.families import capabilities
from daskem.families.base import Family
from daskem.families.capabilities import AnyFamily, Composition, Outcomes, Uniforms
from daskem.families.composite.base import Composite, member_log_density, member_statistics
from daskem.kernels import Batch
from daskem.kernels.arrays import Array, is_sparse, take_columns
from daskem.kernels.threads import cached

# The members exchange (rows, K) arrays a batch at a time.
_BATCH_CELLS = 1 << 18  # these outweigh the Python of a batch, and still fit in the cache
_MIN_BATCH_ROWS = 8192  # so that even half as many can take the kernels' shortcuts
_MAX_BATCH_CELLS = 1 << 21  # this bounds the memory, whatever K is


@dataclass(frozen=True)
class ProductParams:
    """The parameters of `Product`."""

    parts: tuple[Any, ...]  # each family's own parameters


@dataclass(frozen=True)
class Product(Composite):
    """A different family for each group of columns, for a table of mixed types.

    Each group is called a part. Within a component, the parts are independent of each other. The
    fitted parameters of part i are `params_.parts[i]`. In `params_init` and `fixed`, write the
    number of the part before the name of the field, as in `"1.rates"`.

    Parameters
    ----------
    parts : dict or list of (columns, family)
        The family of each column or tuple of columns, such as
        `{("age", "height"): Gaussian(), "visits": Poisson()}`. Every column of X must appear
        exactly once, by its label or its position. Integers are read as positions, unless all of
        them are labels of X's columns.
    """

    parts: Any

    params_type = ProductParams
    takes_any_type = True

    def __post_init__(self) -> None:
        pairs = self.parts.items() if isinstance(self.parts, Mapping) else self.parts
        try:
            parts = tuple((_as_columns(columns), family) for columns, family in pairs)
        except (TypeError, ValueError):
            parts = ()
        is_valid = all(columns and isinstance(family, Family) for columns, family in parts)
        if not parts or not is_valid:
            raise ArgumentError(
                "Product needs columns with their families, such as {('age', 'height'): "
                f"Gaussian(), 'visits': Poisson()}}, but got {self.parts!r}."
            )
        for _, family in parts:
            if family.row_roles:
                raise ArgumentError(
                    f"A Product cannot hold {type(family).__name__}, which needs further columns "
                    "besides those that it models. Give that family to Mixture by itself."
                )
        object.__setattr__(self, "parts", parts)

    @property
    def takes_sparse(self) -> bool:  # type: ignore[override]
        """Whether every part takes sparse rows."""
        return all(member.takes_sparse for member in self._members.values())

    @property
    def _members(self) -> dict[str, AnyFamily]:
        """The family of each part, under the prefixes "0.", "1." and so on."""
        return {f"{i}.": family for i, (_, family) in enumerate(self.parts)}

    @property
    def _positions(self) -> list[list[int]]:
        """The positions of each member's columns, once `for_columns` has resolved their labels."""
        return [list(columns) for columns, _ in self.parts]

    def _with_members(self, members: Sequence[AnyFamily]) -> Self:
        """Return a copy with these families on the same groups of columns."""
        return replace(self, parts=list(zip(self._positions, members, strict=True)))

    def _views(self, rows: Array) -> list[Array]:
        """Return each member's columns of the rows."""
        groups = self._positions
        if groups == [list(range(rows.shape[1]))]:
            return [rows]
        return [take_columns(rows, positions) for positions in groups]

    def _widths(self, n_columns: int) -> list[int]:
        """Return each member's number of columns."""
        return list(map(len, self._positions))

    def _pack(self, parts: Sequence[Any]) -> ProductParams:
        """Return the parameters of the product, given each member's."""
        return ProductParams(tuple(parts))

    def _unpack(self, params: ProductParams) -> Sequence[Any]:
        """Return each member's parameters."""
        return params.parts

    def _join_columns(self, blocks: Sequence[Array]) -> Array:
        """Join one block of columns from each member, in the order of X's columns."""
        return np.hstack(blocks).take(np.argsort(np.concatenate(self._positions)), axis=-1)

    def composition(self) -> Composition:
        """Return the members, each with its group of columns."""
        return replace(super().composition(), columns=[columns for columns, _ in self.parts])

    def sample(self, params: ProductParams, labels: Array, rng: np.random.Generator) -> Array:
        """Draw a row from each component in `labels`, with each member drawing its own columns."""
        blocks = [member.sample(part, labels, rng) for member, part in self._zip(params.parts)]
        return self._join_columns(blocks)

    def impute(self, params: ProductParams, rows: Array, resp: Array) -> Array:
        """Let each member fill in its own columns, under the whole rows' `resp`, (n, K)."""
        items = self._zip(params.parts, self._views(rows))
        return self._join_columns(
            [capabilities.impute(member, part, view, resp) for member, part, view in items]
        )

    def sample_missing(
        self, params: ProductParams, rows: Array, labels: Array, uniforms: Uniforms
    ) -> Array:
        """Let each member draw its own missing values, from each row's component in `labels`."""
        items = self._zip(params.parts, self._views(rows))
        blocks = [
            capabilities.sample_missing(member, part, view, labels, uniforms)
            for member, part, view in items
        ]
        return self._join_columns(blocks)

    def for_columns(self, schema: Schema) -> Self:
        """Resolve each part's columns to positions. Raise unless each column is in exactly one."""
        # Whether a column may hold text is for its member to say.
        numeric = replace(schema, text=frozenset())
        for index, member in enumerate(self._members.values()):
            name = f"part {index} of the Product, {type(member).__name__},"
            numeric.check(name, member.takes_sparse)
        groups = schema.find_groups([columns for columns, _ in self.parts])
        n_uses = np.bincount(np.concatenate(groups), minlength=len(schema.names))
        if wrong := np.flatnonzero(n_uses != 1).tolist():
            column = schema.headings[wrong[0]]
            if n_uses[wrong[0]]:
                raise ArgumentError(
                    f"Column {column!r} is in {n_uses[wrong[0]]} parts of the Product. Give it "
                    "only one family."
                )
            others = format_list(schema.headings[j] for j in np.flatnonzero(n_uses == 0))
            raise ArgumentError(
                f"The Product gives no family to {others}, but every column of X needs one. "
                "Select only the columns to model before you fit, or add a part for the others."
            )
        parts = [
            (group, capabilities.for_columns(member, schema.take(group)))
            for member, group in self._zip(groups)
        ]
        return replace(self, parts=parts)

    def invalid_values(self, rows: Array, missing: Array | None) -> InvalidValues | None:
        """Describe the values that the first member to refuse any refuses, by X's columns."""
        for member, view, positions in self._zip(self._views(rows), self._positions):
            missing_in_view = None if missing is None else missing[:, positions]
            if invalid := capabilities.invalid_values(member, view, missing_in_view):
                columns = range(len(positions)) if invalid.columns is None else invalid.columns
                return replace(invalid, columns=[positions[j] for j in columns])
        return None

    def mask_unseen(self, rows: Array) -> Array:
        """Return the rows with NaN for each value that its member treats as missing."""
        return self._map_views(capabilities.mask_unseen, rows)

    def number_levels(self, rows: Array) -> Array:
        """Return the rows with each level as its position among its column's, and NaN for none."""
        return self._map_views(capabilities.number_levels, rows)

    def _map_views(self, function: Callable[[AnyFamily, Array], Array], rows: Array) -> Array:
        """Return the rows with a function of each member and its columns in place of those."""
        views = self._views(rows)
        blocks = [function(member, view) for member, view in self._zip(views)]
        is_unchanged = all(map(operator.is_, blocks, views))
        return rows if is_unchanged else self._join_columns(blocks)

    def summarize(
        self, params: ProductParams, log_weights: Array, rows: Array, weights: Array | None
    ) -> EStepResult | None:
        """Run the fused E-step of one member, and give its responsibilities to the others."""
        if len(self.parts) == 1:
            ((member, part, view),) = self._zip(params.parts, self._views(rows))
            result = capabilities.summarize(member, part, log_weights, view, weights)
            return None if result is None else replace(result, stats=join(result.stats))
        fused = cached(Product._fused_member, self)
        if fused is None or is_sparse(rows):
            return None
        results = []
        for selection in _batch_slices(len(rows), len(log_weights)):
            batch = Batch(rows, weights).take(selection)
            result = self._summarize_with_member(fused, params, log_weights, batch)
            if result is None:
                return None
            results.append(result)
        return reduce(operator.add, results)

    def _fused_member(self) -> int | None:
        """Return the index of the member whose fused E-step saves the most, if any can be used.

        That is taken to be the one with the most parameters for each component.
        """
        sizes = {
            index: sum(map(math.prod, member.shapes(1, len(positions)).values()))
            for index, (positions, member) in enumerate(self.parts)
            if capabilities.is_embeddable(member)
        }
        return max(sizes, key=sizes.__getitem__, default=None)

    def _summarize_with_member(
        self, fused: int, params: ProductParams, log_weights: Array, batch: Batch
    ) -> EStepResult | None:
        """Run the E-step of one batch in the kernel of member number `fused`, if that can."""
        others = list(self._zip(params.parts, self._views(batch.rows)))
        fused_member, fused_part, fused_view = others.pop(fused)
        other_logs = reduce(operator.add, (member_log_density(*other) for other in others))
        batch = replace(batch, rows=fused_view, other_logs=other_logs)
        result = capabilities.summarize_batch(fused_member, fused_part, log_weights, batch)
        if result is None:
            return None
        assert result.resp is not None  # since the batch has other log-densities
        stats = [
            member_statistics(member, part, view, result.resp) for member, part, view in others
        ]
        stats.insert(fused, result.e_step.stats)
        return replace(result.e_step, stats=join(*stats))

    def max_log_likelihood(self, stats: Any) -> Array:
        """Return each component's best log-likelihood, (K,), summed over the members."""
        items = self._zip(stats.parts)
        return reduce(operator.add, (capabilities.max_log_likelihood(*item) for item in items))

    def typical(self, params: ProductParams) -> Array | None:
        """Return the members' typical rows in X's order, (K, d), or None if one has none."""
        blocks: list[Any] = [
            capabilities.typical(member, part) for member, part in self._zip(params.parts)
        ]
        return None if any(block is None for block in blocks) else self._join_columns(blocks)

    def diagnose(self, params: ProductParams, stats: Any, columns: Sequence[str]) -> list[str]:
        """Describe whatever is degenerate about any member's fit."""
        problems = []
        for member, part, sums, positions in self._zip(params.parts, stats.parts, self._positions):
            problems += capabilities.diagnose(member, part, sums, [columns[j] for j in positions])
        return problems

    def outcomes(self, n_columns: int) -> Outcomes:
        """Return how many values each column can take, and the product of the members' totals."""
        items = self._zip(self._widths(n_columns))
        per_member = [capabilities.outcomes(member, d) for member, d in items]
        return Outcomes(
            per_column=self._join_columns([outcomes.per_column for outcomes in per_member]),
            total=math.prod(outcomes.total for outcomes in per_member),
        )


def _batch_slices(n_rows: int, n_components: int) -> list[slice]:
    """Cut rows into batches of about equal length. The cuts depend on nothing but these sizes."""
    max_rows = max(_BATCH_CELLS // n_components, _MIN_BATCH_ROWS)
    max_rows = min(max_rows, math.ceil(_MAX_BATCH_CELLS / n_components))
    step = math.ceil(n_rows / math.ceil(n_rows / max_rows))
    return [slice(start, start + step) for start in range(0, n_rows, step)]


def _as_columns(columns: Any) -> tuple[Any, ...]:
    """Return a part's columns, with labels such as dates in a form that a model file can hold."""
    return tuple(map(as_label, as_column_list(columns)))
