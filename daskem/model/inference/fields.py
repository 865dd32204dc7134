"""A model's estimates as a list of fields, each of which is one array with a row for a component.

A composite family is taken apart into its *members*, the families that are not made of others.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from daskem.core.parameters import Domain, Interval, Positive, Simplex, Sphere
from daskem.families import capabilities
from daskem.families.capabilities import AnyFamily
from daskem.families.columnwise import Columnwise
from daskem.families.composite.hurdle import Hurdle
from daskem.families.composite.product import Product
from daskem.families.discrete.binomial import Binomial
from daskem.families.discrete.categorical import Categorical, LevelProbabilities
from daskem.families.discrete.negative_binomial import NegativeBinomial
from daskem.families.elliptical.covariance import Structure
from daskem.families.elliptical.decomposed import Decomposed
from daskem.families.elliptical.gaussian import Gaussian
from daskem.families.factors.analyzer import Loadings
from daskem.families.fields import parameters
from daskem.families.regression.family import Regression
from daskem.kernels.arrays import Array
from daskem.model.fitted import FittedModel
from daskem.model.inference.bounds import Bounds
from daskem.model.logit import Logit
from daskem.model.mixture import Model
from daskem.model.weight_rules import PartlyFixed
from daskem.preprocessing import schema_after

_DERIVED_FIELDS = frozenset({"precisions_cholesky"})  # which follow from others


@dataclass(frozen=True, eq=False)
class Field:
    """One field of the estimates, such as "means" or "1.rates".

    Its `values` have R rows: one for each component, or one in all if the field `is_common`.
    """

    name: str
    values: Array  # (R, ...)
    domain: Domain
    is_fixed: Array  # (R,)
    #: The labels along each axis of a row, as far as they are known.
    axes: Sequence[Sequence[str]] = ()
    is_common: bool = False

    @property
    def bounds(self) -> Bounds:
        """The range of each entry."""
        domain = self.domain
        if isinstance(domain, Interval):
            return Bounds(domain.low, domain.high)
        if isinstance(domain, Simplex | LevelProbabilities):
            return Bounds(0.0, 1.0)
        if isinstance(domain, Sphere):
            return Bounds(-1.0, 1.0)
        if self.is_matrix:
            return Bounds(np.where(np.eye(self.values.shape[1], dtype=bool), 0.0, -np.inf))
        return Bounds(0.0) if isinstance(domain, Positive | Structure) else Bounds()

    @property
    def is_matrix(self) -> bool:
        """Whether each row is a whole covariance matrix."""
        return isinstance(self.domain, Structure) and not self.domain.diagonal

    def public(self, array: Array) -> Any:
        """Return an array that is shaped like `values` in the form that the field has for users."""
        if isinstance(self.domain, LevelProbabilities):
            return np.split(array, np.cumsum(self.domain.n_levels)[:-1], axis=1)
        if isinstance(self.domain, Decomposed) and self.domain.diagonal:
            return np.where(np.eye(array.shape[1], dtype=bool), array[:, None], array.dtype.type(0))
        return array[0] if self.is_common else array

    def terms(self, *, with_covariances: bool) -> tuple[Array, list[str]]:
        """Return the flat positions of a row's distinct entries, and a label for each."""
        shape = self.values.shape[1:]
        is_labelled = tuple(map(len, self.axes)) == shape
        axes = self.axes if is_labelled else [list(map(str, range(size))) for size in shape]
        if not self.is_matrix:
            labels = [", ".join(parts) for parts in product(*axes)]
            return np.arange(len(labels)), labels
        d = shape[0]
        first, second = np.triu_indices(d) if with_covariances else np.diag_indices(d)
        labels = [f"{axes[0][i]}, {axes[0][j]}" for i, j in zip(first, second, strict=True)]
        return first * d + second, labels


@dataclass(frozen=True, eq=False)
class Member:
    """A family that is not made of others, with its parameters and their fields."""

    prefix: str
    family: AnyFamily
    params: Any
    #: By their names without the prefix.
    fields: dict[str, Field]
    #: The members of different parts add their log-densities, so their parameters do not interact.
    part: str
    #: Whether its log-density is a sum over the columns, each with parameters of its own.
    is_columnwise: bool
    #: Whether its `shapes` name the fields that it estimates.
    has_shapes: bool


def is_builtin(family: AnyFamily) -> bool:
    """Return whether a family and all inside it are daskem's own, so that their form is known."""
    is_own = type(family).__module__.startswith("daskem.")
    return is_own and all(map(is_builtin, capabilities.members(family)))


def column_names(fitted: FittedModel) -> list[str]:
    """Return what tables call the columns that the family models, after any preprocessing."""
    inputs, roles = fitted.inputs, fitted.column_roles
    if roles is not None and not inputs.steps:
        return list(map(str, inputs.names_of(roles.values)))
    if not inputs.steps:
        return inputs.display_names
    schema = inputs.schema if roles is None else inputs.schema.take(roles.values)
    return list(map(str, schema_after(inputs.steps, schema).headings))


def model_fields(model: Model, columns: Sequence[str]) -> list[Field]:
    """Return the fields of a model's weights, followed by those of its family."""
    of_family = (field for member in members_of(model, columns) for field in member.fields.values())
    return [*weight_fields(model), *of_family]


def free_weights(model: Model) -> Array:
    """Return a mask of the weights that are estimated, with that of any noise last."""
    rule = model.rule
    is_free = ~rule.mask if isinstance(rule, PartlyFixed) else np.ones(model.n_components, bool)
    return is_free & (is_free.sum() > 1)  # a single one is whatever the others leave


def weight_fields(model: Model) -> list[Field]:
    """Return the weights, and any weight of noise or coefficients of covariates."""
    k, rule = model.n_regular, model.rule
    shares, is_fixed = rule.proportions(model.weights), ~free_weights(model)
    fields = [Field("weights", shares[:k], Interval(0, 1), is_fixed[:k])]
    if model.noise:
        fields.append(
            Field("noise_weight", shares[k:], Interval(0, 1), is_fixed[k:], is_common=True)
        )
    if isinstance(rule, Logit):
        intercepts, slopes = rule.coefficients(model.weights)
        is_baseline, terms = np.arange(k) == 0, list(map(str, rule.design.terms))
        fields.append(Field("weight_intercepts", intercepts, Domain(), is_baseline))
        fields.append(Field("weight_coefficients", slopes, Domain(), is_baseline, [terms]))
    return fields


def members_of(model: Model, columns: Sequence[str]) -> list[Member]:
    """Return the members of a model's family, whose columns have these names."""
    k = model.n_regular
    described = parameters(model.regular_family, k, len(columns))
    with_one_more = model.regular_family.shapes(k + 1, len(columns))

    def read_field(prefix: str, family: AnyFamily, name: str, value: Any, own: Any) -> Field:
        """Return one field of a member with the columns `own`."""
        name, parameter = prefix + name, described.get(prefix + name)
        domain = parameter.domain if parameter else Domain()
        if parameter:
            is_common = parameter.shape[:1] == with_one_more[name][:1]
        else:
            is_common = np.shape(value)[:1] != (k,)
        values = _as_array(value, domain, is_common)
        is_fixed = model.fixed.get(name, np.full(k, parameter is None))[:k]
        if is_common:
            is_fixed = np.array([is_fixed.all()])
        return Field(name, values, domain, is_fixed, _axes(family, domain, values, own), is_common)

    def walk(family: AnyFamily, params: Any, prefix: str, own: Any, part: Any) -> Iterator[Member]:
        """Yield the members of a family. `part` is None until a composite makes them interact."""
        composition = capabilities.composition(family)
        if composition is None:
            names = [name.removeprefix(prefix) for name in described if name.startswith(prefix)]
            values = _named_values(family, params, names).items()
            yield Member(
                prefix=prefix,
                family=family,
                params=params,
                fields={name: read_field(prefix, family, name, x, own) for name, x in values},
                part=prefix if part is None else part,
                is_columnwise=part is None and _is_columnwise(family),
                has_shapes=bool(names),
            )
            return
        if part is None and type(family) not in (Product, Hurdle):
            part = prefix
        groups = composition.columns or [range(len(own))] * len(composition.members)
        items = zip(composition.members.items(), composition.unpack(params), groups, strict=True)
        for (inner, member), its_params, group in items:
            yield from walk(member, its_params, prefix + inner, [own[j] for j in group], part)

    return list(walk(model.regular_family, model.params, "", columns, None))


def _named_values(family: AnyFamily, params: Any, estimated: Sequence[str]) -> dict[str, Any]:
    """Return the fields to report: those that are `estimated`, and any that a setting holds."""
    if isinstance(params, np.ndarray):
        return {estimated[0] if estimated else "params": params}
    if estimated and not is_builtin(family):
        return {name: getattr(params, name) for name in estimated}
    return {
        name: value
        for name, value in vars(params).items()
        if name in estimated or (name not in _DERIVED_FIELDS and isinstance(value, np.ndarray))
    }


def _as_array(value: Any, domain: Domain, is_common: bool) -> Array:
    """Return a copy of a field as one array, (R, ...), which `Field.public` turns back."""
    if isinstance(domain, LevelProbabilities):
        return np.hstack(value)
    array = np.asarray(value)
    if isinstance(domain, Decomposed):
        array = domain.stack(array)
    return np.array(array[None] if is_common else array, np.float64)


def _axes(family: AnyFamily, domain: Domain, values: Array, columns: Sequence[str]) -> list[Any]:
    """Return the labels along each axis of a field's rows."""
    if values.ndim == 1:
        return []
    if isinstance(family, Regression):
        return [list(map(str, family.terms))]
    if isinstance(domain, LevelProbabilities):
        pairs = zip(columns, capabilities.column_levels(family) or (), strict=False)
        return [[f"{column}[{level}]" for column, levels in pairs for level in levels]]
    if isinstance(domain, Loadings):
        return [[f"factor {j}" for j in range(values.shape[1])], columns]
    if isinstance(family, Binomial):
        return [[column for j, column in enumerate(columns) if j != family.trials_column]]
    return [columns] * (values.ndim - 1)


def _is_columnwise(family: AnyFamily) -> bool:
    """Return whether a family's columns are known to be independent within a component."""
    if not is_builtin(family):
        return False
    if isinstance(family, Gaussian):
        return family.structure.diagonal
    return isinstance(family, Columnwise | Categorical | NegativeBinomial)
