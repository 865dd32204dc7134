"""All P free coordinates of a model: those of its weights, and then those of its family's charts.

An index maps each slot of each component to a coordinate. A parameter that the components share has
the same coordinate in all of them, and a fixed one has none.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from daskem.core.rows import Rows
from daskem.errors import ArgumentError, format_count
from daskem.families import capabilities
from daskem.families.fields import parameters, with_fields
from daskem.kernels.arrays import Array
from daskem.kernels.threads import pass_cache
from daskem.model.estimates import n_free_parameters
from daskem.model.inference.charts import ALL_COLUMNS, Chart, charts_of
from daskem.model.inference.fields import Field, Member, is_builtin, members_of, weight_fields
from daskem.model.inference.limits import mark_at_limits
from daskem.model.inference.logits import Logits
from daskem.model.mixture import Model, as_family_input

#: The most free parameters. Every task sums three matrices of this many rows and columns.
MAX_PARAMETERS = 1000
#: The most pairs of parameters that interact within a component. Each costs two evaluations.
MAX_PAIRS = 20_000
#: The index of a slot that is fixed. Arrays by coordinate get one more entry at their end for it.
FIXED = -1
#: The usual step of central differences, in natural units. Their error is then about 1e-7.
STEP = 1e-3
_MAX_STEP = 0.05  # whose bias is still far under a percent

_MAX_STACKED_VALUES = 1 << 19  # of the parameters that one call of `log_density` is given
# The curvature of a row's log-density should be near 1 in a natural unit. Far above that, as for a
# very narrow component, a step would leave the range in which it is quadratic.
_MAX_CURVATURE = 1e4
_SHRUNK_CURVATURE = 1e3
_CURVATURE_TOLERANCE = 30.0  # the factor by which it may miss 1 where no unit is known
_MAX_UNIT_FACTOR = 1e4  # by which a unit changes at once


@dataclass(frozen=True, eq=False)
class Jacobian:
    """The derivatives of a field's entries by the coordinates that each of its rows depends on."""

    field: Field
    derivatives: Array  # (R, m, entries of a row)
    index: Array  # (R, m)

    def variances(self, root: Array) -> Array:
        """Return each entry's variance if the coordinates have the covariance root·rootᵀ."""
        padded = np.vstack([root, np.zeros(root.shape[1])])
        pairs = zip(self.derivatives, self.index, strict=True)
        variances = [((of_row.T @ padded[own]) ** 2).sum(axis=1) for of_row, own in pairs]
        return np.reshape(variances, self.field.values.shape)


@dataclass(frozen=True, eq=False)
class Coordinates:
    """A model, with the means to move its parameters by steps in the slots, (B, K, m)."""

    model: Model
    logits: Logits
    charts: Sequence[Chart]
    index: Array  # (K, m), without any noise component
    #: The pairs of slots whose mixed derivative may differ from 0, (n_pairs, 2).
    pairs: Array
    #: What a step of 1 in each coordinate is in its chart, (P,).
    units: Array
    is_at_limit: Array  # (P,)
    #: The name under which `with_fields` takes each field whose parameters are a bare array.
    bare_names: Mapping[str, str]
    #: How many moves one call of `log_density` can take, as further components.
    max_stacked: int

    @classmethod
    def of(cls, model: Model, columns: Sequence[str]) -> Self:
        """Return a model's coordinates. Raise `ArgumentError` if it has none, or too many."""
        members = members_of(model, columns)
        _check_supported(model, members, len(columns))
        logits = Logits.of(model)
        owned = [(member, chart) for member in members for chart in charts_of(member)]
        charts = [chart for _, chart in owned]
        index = _number_coordinates(charts, model.n_regular, first=logits.size)
        size = max(index.max(initial=FIXED) + 1, logits.size)
        limits = {name: mask for member in members for name, mask in mark_at_limits(member).items()}
        at_limit = np.hstack([_slots_at_limit(chart, limits, len(index)) for chart in charts])
        fields = [field for chart in charts for field in chart.fields]
        can_stack = is_builtin(model.regular_family) and not any(f.is_common for f in fields)
        family_shapes = model.regular_family.shapes(model.n_regular, len(columns))
        n_values = sum(map(math.prod, family_shapes.values())) + 1
        return cls(
            model=model,
            logits=logits,
            charts=charts,
            index=index,
            pairs=_interacting_pairs(owned),
            units=np.ones(size),
            is_at_limit=np.isin(np.arange(size), index[at_limit]),
            bare_names={
                field.name: member.prefix
                for member in members
                for field in member.fields.values()
                if isinstance(member.params, np.ndarray)
            },
            max_stacked=max(_MAX_STACKED_VALUES // n_values, 1) if can_stack else 1,
        )

    @property
    def size(self) -> int:
        """The number of coordinates, P."""
        return len(self.units)

    @property
    def n_slots(self) -> int:
        """The number of slots of all charts, m."""
        return int(self.index.shape[1])

    @property
    def slot_units(self) -> Array:
        """The unit of each component's slots, (K, m), which is 0 for a fixed one."""
        return np.append(self.units, 0.0)[self.index]

    @property
    def step(self) -> float:
        """The step of central differences, which is longer where log-densities have few digits.

        That is so for a predictor such as a timestamp. The fourth root of the rounding error
        balances that error in a second difference against the difference's bias.
        """
        rounding = np.finfo(np.float64).eps * max(chart.largest_term for chart in self.charts)
        return float(np.clip(rounding**0.25, STEP, _MAX_STEP))

    @property
    def slopes(self) -> Array:
        """The estimates, (P,), of the coordinates that are slopes, and 0 for all others."""
        slopes = np.zeros(self.size + 1)
        for chart, index in self._by_chart(self.index):
            slopes[index] = chart.slopes
        slopes[: self.logits.size] = self.logits.slopes
        return slopes[:-1] / self.units

    @property
    def is_bounded(self) -> Array:
        """A mask, (P,), of the coordinates whose infinity is the boundary of an estimate."""
        is_bounded = self._mark([chart.is_bounded for chart in self.charts])
        is_bounded[: self.logits.size] = not self.model.has_covariates
        return is_bounded

    def _mark(self, by_chart: Sequence[bool]) -> Array:
        """Return a mask, (P,), of the coordinates of some charts."""
        by_slot = np.repeat(by_chart, [chart.n_slots for chart in self.charts])
        return np.isin(np.arange(self.size), self.index[:, by_slot])

    def _by_chart(self, array: Array) -> Iterator[tuple[Chart, Array]]:
        """Yield each chart with its own rows and slots of an array, (..., K, m)."""
        ends = np.cumsum([chart.n_slots for chart in self.charts])
        for chart, own in zip(self.charts, np.split(array, ends[:-1], axis=-1), strict=True):
            yield chart, own[..., : len(chart.is_free), :]

    def params_at(self, steps: Array) -> Any:
        """Return the family's parameters after B moves, as those of B·K components."""
        fields = {}
        for chart, own in self._by_chart(steps * self.slot_units):
            for field, moved in zip(chart.fields, chart.values_at(own), strict=True):
                stacked = moved.reshape(len(moved) * len(field.values), *field.values.shape[1:])
                fields[self.bare_names.get(field.name, field.name)] = field.public(stacked)
        return with_fields(self.model.regular_family, self.model.params, fields)

    def log_densities(self, rows: Rows, steps: Array) -> Array:
        """Return the rows' log-densities, (B, K, n), after at most `max_stacked` moves."""
        model = self.model
        family = model.regular_family if model.noise else model.family
        with pass_cache({}):  # any outer cache would keep the parameters of every move
            logs = family.log_density(self.params_at(steps), as_family_input(family, rows))
        return logs.T.reshape(len(steps), model.n_regular, len(rows))

    def log_prior(self, point: Array) -> float:
        """Return the log prior of the family's parameters at a point of the coordinates, (P,)."""
        params = self.params_at(np.append(point, 0.0)[self.index][None])
        return capabilities.penalty(self.model.regular_family, params)

    def jacobians(self, of_weights: Mapping[str, Array]) -> Iterator[Jacobian]:
        """Yield the `Jacobian` of every field, given the derivatives of those of the weights."""
        for field in weight_fields(self.model):
            index = np.tile(np.arange(self.logits.size), (len(field.values), 1))
            yield Jacobian(field, of_weights[field.name], index)
        by_chart = zip(self._by_chart(self.index), self._by_chart(self.slot_units), strict=True)
        for (chart, index), (_, units) in by_chart:
            steps = self.step * np.eye(chart.n_slots)[:, None] * units
            moves = zip(chart.fields, chart.values_at(steps), chart.values_at(-steps), strict=True)
            for field, up, down in moves:
                shape = chart.n_slots, len(field.values), field.values[0].size
                derivatives = (up - down).reshape(shape).swapaxes(0, 1) / (2 * self.step)
                yield Jacobian(field, derivatives, index)

    def rescaled(self, curvatures: Array, counts: Array) -> Self | None:
        """Return the coordinates in better units, or None if those are good enough.

        `curvatures`, (P,), are the second derivatives of Σφ ln p, and `counts`, (K,), the Σφ.
        """
        n_rows = np.zeros(self.size + 1)
        np.add.at(n_rows, self.index, counts[: len(self.index), None])
        is_measured = (n_rows[:-1] > 0) & ~self.is_at_limit
        by_row = np.abs(curvatures) / np.where(is_measured, n_rows[:-1], 1.0)
        by_row = np.where(np.isfinite(by_row), by_row, np.inf)  # the step has left the domain
        has_unit = self._mark([chart.has_unit for chart in self.charts])
        is_near_one = (by_row < _CURVATURE_TOLERANCE) & (by_row > 1 / _CURVATURE_TOLERANCE)
        is_off = is_measured & np.where(has_unit, by_row > _MAX_CURVATURE, ~is_near_one)
        if not is_off.any():
            return None
        with np.errstate(divide="ignore"):
            factors = np.sqrt(np.where(has_unit, _SHRUNK_CURVATURE, 1.0) / by_row)
        factors = factors.clip(1 / _MAX_UNIT_FACTOR, _MAX_UNIT_FACTOR)
        return replace(self, units=np.where(is_off, self.units * factors, self.units))


def _check_supported(model: Model, members: Sequence[Member], n_columns: int) -> None:
    """Raise `ArgumentError` if the parameters are not described, or are too many."""
    family, k = model.regular_family, model.n_regular
    if model.temperature != 1:
        raise ArgumentError(
            f"{type(family).__name__} has no likelihood, and so no standard errors."
        )
    for member in members:
        if not member.has_shapes:
            raise ArgumentError(
                f"Standard errors need to know the parameters of {type(member.family).__name__}. "
                "Define its method `shapes`, and also `domains` if some values are not allowed."
            )
    n_described = sum(field.n_free for field in parameters(family, k, n_columns).values())
    if (n_counted := capabilities.n_parameters(family, k, n_columns)) != n_described:
        raise ArgumentError(
            f"{type(family).__name__} reports {format_count(n_counted, 'parameter')}, but its "
            f"shapes and domains describe {n_described}. Standard errors need `shapes` and "
            "`domains` to describe every constraint."
        )
    if (size := n_free_parameters(model, n_columns)) > MAX_PARAMETERS:
        raise ArgumentError(
            f"The model has {size:,} free parameters, and standard errors allow at most "
            f"{MAX_PARAMETERS:,}. Use fewer components, fewer columns or simpler covariances."
        )


def _number_coordinates(charts: Sequence[Chart], k: int, first: int) -> Array:
    """Return the coordinate of each component's slots, (K, m), counting from `first`."""
    blocks = []
    for chart in charts:
        # A slot is known by its place in the chart, and a shared one by that in the first row.
        places = np.arange(chart.is_free.size).reshape(chart.is_free.shape)
        places = np.where(chart.is_shared, places[0], places)
        distinct = np.unique(places[chart.is_free])
        index = np.where(chart.is_free, first + distinct.searchsorted(places), FIXED)
        blocks.append(np.broadcast_to(index, (k, chart.n_slots)))
        first += len(distinct)
    return np.hstack(blocks)


def _slots_at_limit(chart: Chart, limits: Mapping[str, Array], k: int) -> Array:
    """Return a mask, (K, m), of a chart's slots that move a value which lies on a limit."""
    mask = limits[chart.fields[0].name]
    if mask.shape[1] == 1 or np.ndim(chart.columns) == 0:
        return np.broadcast_to(mask.any(axis=1, keepdims=True), (k, chart.n_slots))
    return np.broadcast_to(mask[:, chart.columns], (k, chart.n_slots))


def _interacting_pairs(owned: Sequence[tuple[Member, Chart]]) -> Array:
    """Return the pairs of slots, (n_pairs, 2), that are not known to act on separate terms."""
    parts = np.concatenate([np.full(chart.n_slots, member.part) for member, chart in owned])
    columns = np.concatenate(
        [
            np.broadcast_to(chart.columns if member.is_columnwise else ALL_COLUMNS, chart.n_slots)
            for member, chart in owned
        ]
    )
    is_wide = columns == ALL_COLUMNS
    share_a_column = (columns[:, None] == columns) | is_wide[:, None] | is_wide
    pairs = np.argwhere(np.triu((parts[:, None] == parts) & share_a_column, 1))
    if len(pairs) > MAX_PAIRS:
        raise ArgumentError(
            f"A component has {len(pairs):,} pairs of parameters that interact, and standard "
            f"errors allow at most {MAX_PAIRS:,}, which corresponds to 200 parameters. Use fewer "
            "columns or levels, or simpler covariances."
        )
    return pairs
