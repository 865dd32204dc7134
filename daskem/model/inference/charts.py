"""Free coordinates for each kind of field, with their origin at the estimate.

As in geometry, a *chart* maps unconstrained numbers to valid values, such as covariance matrices.
It has m *slots*, which are the coordinates of one component. Slot j moves the j-th coordinate
of all components at once, so that one call of `log_density` gives a derivative for each of them. A
step of 1 is a natural unit, such as a standard deviation or a factor of e, whatever the units and
the offsets of the columns are.

Steps are (B, R, m): B different moves of a field's R rows.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from daskem.core.parameters import Domain, Simplex, Sphere
from daskem.errors import ArgumentError
from daskem.families.capabilities import AnyFamily
from daskem.families.continuous.beta import Beta
from daskem.families.continuous.dirichlet import Dirichlet
from daskem.families.continuous.gamma import Gamma
from daskem.families.discrete.categorical import LevelProbabilities
from daskem.families.elliptical.base import Elliptical
from daskem.families.elliptical.covariance import Structure
from daskem.families.elliptical.decomposed import Decomposed
from daskem.families.factors.analyzer import FactorAnalyzer
from daskem.families.regression.family import Coefficients, Regression
from daskem.kernels.arrays import Array
from daskem.model.inference.bounds import Bounds
from daskem.model.inference.covariances import DecomposedMove, move_full
from daskem.model.inference.fields import Field, Member

#: Stands for the column of a slot that concerns all of its member's columns.
ALL_COLUMNS = -1

# A logarithm or a logit starts within these, so that no step is rounded onto a boundary.
_MIN_LINKED, _MAX_LOGIT = -700.0, 30.0
# The fields that change together as a component narrows about the same mean.
_CONCENTRATIONS = {
    Gamma: ("shapes", "scales"),
    Beta: ("alphas", "betas"),
    Dirichlet: ("concentrations",),
}


@dataclass(frozen=True, eq=False)
class Chart:
    """The slots of one field, or of a few that move together."""

    fields: Sequence[Field]
    #: Maps steps to the fields' values, (B, R, ...). Several fields lie side by side, (B, R, e).
    move: Callable[[Array], Array]
    is_free: Array  # (R, m)
    #: Whether a slot is one parameter for all components, (m,).
    is_shared: Array | bool = False
    #: The column that each slot concerns, (m,).
    columns: Array | int = ALL_COLUMNS
    #: Whether the coordinates are logarithms or logits, whose infinity is a boundary.
    is_bounded: bool = False
    #: Whether a step of 1 is known to be a natural unit. Otherwise the rows must tell one.
    has_unit: bool = True
    #: The size of the largest terms that cancel in the log-density, which sets its rounding error.
    largest_term: float = 1.0
    #: For a slot of a regression's slopes, the steps from no effect to the estimate, (R, m).
    slopes: Array | float = 0.0

    @property
    def n_slots(self) -> int:
        """The number of slots."""
        return int(self.is_free.shape[1])

    def values_at(self, steps: Array) -> list[Array]:
        """Return each field's values, (B, R, ...), after some steps, (B, R, m)."""
        shapes = [field.values.shape for field in self.fields]
        ends = np.cumsum([math.prod(shape[1:]) for shape in shapes])
        moved = self.move(steps * self.is_free).reshape(*steps.shape[:2], ends[-1])
        pairs = zip(np.split(moved, ends[:-1], axis=2), shapes, strict=True)
        return [part.reshape(len(steps), *shape) for part, shape in pairs]


def charts_of(member: Member) -> list[Chart]:
    """Return charts that cover all fields of a member."""
    fields = dict(member.fields)
    charts = []
    if isinstance(member.family, Regression):
        intercepts, coefficients = fields.pop("intercepts"), fields.pop("coefficients")
        charts.append(_regression_chart(member.family, member, intercepts, coefficients))
    names = next((x for cls, x in _CONCENTRATIONS.items() if isinstance(member.family, cls)), ())
    if names and fields.keys() >= set(names):
        charts.append(_concentration_chart(member.family, [fields.pop(name) for name in names]))
    return charts + [_chart_of(member, name, field) for name, field in fields.items()]


def _chart_of(member: Member, name: str, field: Field) -> Chart:
    """Return the chart that suits a field's domain and, for real numbers, its family."""
    domain, values, family = field.domain, field.values, member.family
    if field.is_fixed.all():
        return Chart([field], partial(_stay, values), _free(field, 0))
    if isinstance(domain, Structure):
        return _covariance_chart(field, domain)
    if isinstance(domain, LevelProbabilities):
        return _simplex_chart(field, domain.n_levels)
    if isinstance(domain, Simplex):
        return _simplex_chart(field, [values.shape[1]])
    if isinstance(domain, Sphere):
        return _sphere_chart(field, getattr(member.params, "concentrations", 1.0))
    if field.bounds.is_limited.any():
        return _entry_chart(field, units=1.0, is_bounded=True)
    if isinstance(family, Elliptical) and name == "means":
        return _means_chart(field, family.structure.stack(member.params.covariances))
    if isinstance(family, FactorAnalyzer) and name in ("means", "loadings"):
        params = member.params
        deviations = np.sqrt(params.noise_variances + (params.loadings**2).sum(axis=1))
        return _entry_chart(field, units=deviations if name == "means" else deviations[:, None])
    if type(domain) is not Domain and domain.n_free(values.shape) != values.size:
        raise ArgumentError(
            f"Standard errors cannot be computed for the parameter {field.name}, since they do not "
            f"support its domain {type(domain).__name__}. Use the domains of "
            "daskem.core.parameters."
        )
    return _entry_chart(field, units=np.maximum(np.abs(values), 1.0), has_unit=False)


def _free(field: Field, n_slots: int) -> Array:
    """Return a mask, (R, m), of the coordinates that are not fixed."""
    return np.repeat(~field.is_fixed[:, None], n_slots, axis=1)


def _stay(values: Array, steps: Array) -> Array:
    """Return the values of a field that has no slots, once for each move."""
    return np.broadcast_to(values, (len(steps), *values.shape))


def _entry_chart(
    field: Field, *, units: Array | float, is_bounded: bool = False, has_unit: bool = True
) -> Chart:
    """Return the chart that moves each entry by itself, on the scale of its link."""
    values, bounds = field.values, field.bounds
    linked = bounds.link(values)
    if bounds.is_limited:
        linked = linked.clip(_MIN_LINKED, _MAX_LOGIT if np.isfinite(bounds.high) else None)
    return Chart(
        fields=[field],
        move=partial(_move_entries, bounds, linked, units),
        is_free=_free(field, values[0].size),
        columns=np.arange(values.shape[1]) if values.ndim == 2 else ALL_COLUMNS,
        is_bounded=is_bounded,
        has_unit=has_unit,
    )


def _move_entries(bounds: Bounds, linked: Array, units: Array | float, steps: Array) -> Array:
    """Add steps to the linked values, and map them back."""
    return bounds.inverse(linked + units * steps.reshape(len(steps), *linked.shape))


def _move_along(values: Array, directions: Array, steps: Array) -> Array:
    """Move rows of values, (R, e), along each slot's direction, (R, m, e)."""
    return values + (steps.swapaxes(0, 1) @ directions).swapaxes(0, 1)


def _means_chart(field: Field, covariances: Array) -> Chart:
    """Return the chart of means that are whitened by a stack of covariances."""
    if covariances.ndim == 2:
        return _entry_chart(field, units=np.sqrt(covariances))
    move = partial(_move_along, field.values, np.linalg.cholesky(covariances).mT)
    return Chart([field], move, _free(field, field.values.shape[1]))


def _covariance_chart(field: Field, structure: Structure) -> Chart:
    """Return the chart of covariances, which keeps them within their structure."""
    if isinstance(structure, Decomposed):
        move = DecomposedMove.of(structure, field.values)
        return Chart([field], move, _free(field, len(move.is_shared)), move.is_shared)
    if structure.diagonal:
        return _entry_chart(field, units=1.0)
    d = field.values.shape[1]
    roots = np.linalg.cholesky(field.values)
    return Chart([field], partial(move_full, roots), _free(field, d * (d + 1) // 2))


def _simplex_chart(field: Field, sizes: Sequence[int]) -> Chart:
    """Return log-odds against the likeliest level, for runs of probabilities that each sum to 1.

    A probability that tends to 0 then takes just its own coordinate to infinity.
    """
    starts = np.cumsum([0, *sizes[:-1]])
    runs = np.split(field.values, starts[1:], axis=1)
    others = [start + run.argsort(axis=1)[:, :-1] for start, run in zip(starts, runs, strict=True)]
    positions = np.hstack(others)
    columns = np.repeat(np.arange(len(sizes)), np.subtract(sizes, 1))
    return Chart(
        fields=[field],
        move=partial(_move_simplex, field.values, positions, starts),
        is_free=_free(field, positions.shape[1]),
        columns=columns if isinstance(field.domain, LevelProbabilities) else ALL_COLUMNS,
        is_bounded=True,
    )


def _move_simplex(probs: Array, positions: Array, starts: Array, steps: Array) -> Array:
    """Scale the probabilities at each slot's position, (R, m), and normalise each run again."""
    factors = np.ones((len(steps), *probs.shape))
    np.put_along_axis(factors, positions[None], np.exp(steps), axis=2)
    scaled = probs * factors
    sizes = np.diff(starts, append=probs.shape[1])
    return scaled / np.add.reduceat(scaled, starts, axis=2).repeat(sizes, axis=2)


def _sphere_chart(field: Field, concentrations: Array | float) -> Chart:
    """Return the chart of directions, which move across themselves by about their spread."""
    tangents = np.linalg.svd(field.values[:, None])[2][:, 1:]
    tangents = tangents / np.sqrt(np.maximum(concentrations, 1.0)).reshape(-1, 1, 1)
    move = partial(_move_on_sphere, field.values, tangents)
    return Chart([field], move, _free(field, tangents.shape[1]))


def _move_on_sphere(directions: Array, tangents: Array, steps: Array) -> Array:
    """Move directions along their tangents, and scale them back to a length of 1."""
    moved = _move_along(directions, tangents, steps)
    return moved / np.linalg.norm(moved, axis=2, keepdims=True)


def _concentration_chart(family: AnyFamily, fields: Sequence[Field]) -> Chart:
    """Return a chart in which one slot narrows a distribution, and the others move its mean.

    The plain logarithms of a narrow component's parameters are almost perfectly correlated, so the
    small error of a difference would swamp what tells them apart.
    """
    values = np.stack([field.values for field in fields], axis=1)
    r, n_fields, d = values.shape
    is_free = np.hstack([_free(field, d) for field in fields])
    columns: Array | int = np.tile(np.arange(d), n_fields)
    if isinstance(family, Dirichlet):  # whose columns form a single distribution
        values, columns = values.mT, ALL_COLUMNS
    signs, concentrations = np.ones(values.shape[1]), values
    if isinstance(family, Gamma):  # whose mean is the shape times the scale
        signs, concentrations = np.array([1.0, -1.0]), values[:, [0, 0]]
    narrows = np.arange(len(signs))[:, None] == concentrations.argmax(axis=1, keepdims=True)
    narrows &= is_free.all(axis=1).reshape(r, 1, 1)  # which it cannot do with one field fixed
    units = np.where(narrows, 0.0, np.maximum(concentrations, 1.0) ** -0.5)
    largest = float(concentrations.max())
    return Chart(
        fields=fields,
        move=partial(_move_concentrations, values, narrows, signs[:, None], units),
        is_free=is_free,
        columns=columns,
        is_bounded=True,
        largest_term=largest * math.log1p(largest),
    )


def _move_concentrations(
    values: Array, narrows: Array, signs: Array, units: Array, steps: Array
) -> Array:
    """Scale values, (R, parameters, distributions): each alone, or all by a slot that `narrows`."""
    steps = steps.reshape(len(steps), *values.shape)
    return values * np.exp(units * steps + signs * (narrows * steps).sum(axis=2, keepdims=True))


def _regression_chart(
    family: Regression, member: Member, intercepts: Field, coefficients: Field
) -> Chart:
    """Return the chart of a regression on terms that are centred and whitened.

    The shared terms come last, so that the slots before them leave their coefficients alone.
    """
    assert family.design is not None
    assert isinstance(coefficients.domain, Coefficients)
    k, p = coefficients.values.shape
    order = np.argsort(coefficients.domain.is_shared, kind="stable")
    is_shared = np.append(False, coefficients.domain.is_shared[order])
    directions = np.eye(1 + p)
    root = np.linalg.cholesky(family.design.covariance[np.ix_(order, order)])
    directions[1:, 1 + order] = np.tril(np.linalg.inv(root))
    directions[1:, 0] = -directions[1:, 1:] @ family.design.means

    deviations = np.sqrt(getattr(member.params, "variances", np.ones(k)))
    units = np.where(is_shared, deviations.min(), deviations[:, None])
    directions = directions * units[..., None]
    directions[intercepts.is_fixed, :, 0] = 0.0
    values = np.column_stack([intercepts.values, coefficients.values])
    is_free = np.hstack([_free(intercepts, 1), _free(coefficients, p)])
    return Chart(
        fields=[intercepts, coefficients],
        move=partial(_move_along, values, directions),
        is_free=is_free,
        is_shared=is_shared,
        largest_term=(
            np.abs(values) @ np.abs(np.append(1, family.design.means)) / deviations
        ).max(),
        slopes=np.column_stack([np.zeros(k), coefficients.values[:, order] @ root]) / units,
    )
