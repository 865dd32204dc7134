"""Optional methods that give a family further features.

Each capability is a protocol that lists a few related methods. A family need not inherit from a
protocol, and may define any of its methods without the others. daskem uses a method only if it
takes the protocol's arguments, so a field that happens to be called `penalty` is harmless.

In the source, each protocol is followed by functions that call its methods, or supply a default if
the family lacks them. The rest of daskem calls those functions, and never the methods themselves.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Concatenate, Protocol, Self, TypeAlias, TypeVar

import numpy as np

from daskem.core.columns.levels import level_code
from daskem.core.columns.schema import Schema
from daskem.core.invalid_values import OMIT_OR_FILL, InvalidValues
from daskem.core.parameters import Domain
from daskem.core.roles import ColumnRoles
from daskem.core.rows import FamilyInput, Rows
from daskem.core.sample import ClusteredSample
from daskem.core.statistics.e_step_result import BatchResult, EStepResult
from daskem.families.base import Family
from daskem.families.methods import Arguments, Result, find_method, is_up_to_date
from daskem.kernels import Batch
from daskem.kernels.arrays import Array
from daskem.kernels.pairs import Pairs
from daskem.kernels.top_k import TopK

AnyFamily: TypeAlias = Family[Any, Any]
SomeFamily = TypeVar("SomeFamily", bound=AnyFamily)


def _find_shortcut(
    family: AnyFamily, hook: Callable[Concatenate[Any, Arguments], Result]
) -> Callable[Arguments, Result] | None:
    """Return a method that stands in for `log_density` and `statistics`, if it is still valid.

    The result is None if the family lacks the method, or if it inherits the method from a class
    whose `log_density`, `statistics` or `summarize` it overrides.
    """
    cls: type = type(family)
    return find_method(family, hook) if is_up_to_date(cls, hook, Fused.summarize) else None


class Parameterized(Protocol):
    """A family whose parameters are restricted, for example to be positive or to sum to 1."""

    def domains(self) -> dict[str, Domain]:
        """Return the domain of each field that is restricted, by its name in `shapes`."""

    def n_parameters(self, n_components: int, n_columns: int) -> int:
        """Return the number of free parameters, if it differs from what the fields imply."""


def domains(family: AnyFamily) -> dict[str, Domain]:
    """Return the domain of each restricted field. By default no field is restricted."""
    method = find_method(family, Parameterized.domains)
    return method() if method else {}


def n_parameters(family: AnyFamily, n_components: int, n_columns: int) -> int:
    """Return the number of free parameters, for BIC and AIC. By default `shapes` tells it."""
    if method := find_method(family, Parameterized.n_parameters):
        return method(n_components, n_columns)
    shapes = family.shapes(n_components, n_columns)
    if not shapes:
        raise NotImplementedError(f"{type(family).__name__} must define shapes or n_parameters.")
    restricted = domains(family)
    return sum(restricted.get(name, Domain()).n_free(shape) for name, shape in shapes.items())


class ColumnAware(Protocol):
    """A family that has its own rules for the columns and the values that it takes."""

    def for_columns(self, schema: Schema) -> Any:
        """Return the family for these columns, with any names resolved, or raise an error."""

    def invalid_values(self, rows: FamilyInput, missing: Array | None) -> InvalidValues | None:
        """Describe any values that the family refuses. `missing` marks the NaNs, if any."""

    def column_levels(self) -> Sequence[Sequence[Any]] | None:
        """Return each column's levels, or an empty list if they are not yet known."""

    def mask_unseen(self, rows: Array) -> Array:
        """Return the rows with NaN in place of any value that should be treated as missing."""

    def number_levels(self, rows: Array) -> Array:
        """Return the rows with each value replaced by its position among its column's levels.

        A value that is not among the levels becomes NaN.
        """


def for_columns(family: SomeFamily, schema: Schema) -> SomeFamily:
    """Return the family for these columns. By default it stays as it is, and needs numbers."""
    if method := find_method(family, ColumnAware.for_columns):
        return method(schema)
    check_numeric_columns(family, schema)
    return family


def check_numeric_columns(family: AnyFamily, schema: Schema) -> None:
    """Raise if a column holds text, or if the rows are sparse and the family needs dense ones."""
    schema.check(type(family).__name__, family.takes_sparse)


def invalid_values(family: Any, rows: FamilyInput, missing: Array | None) -> InvalidValues | None:
    """Describe any values that a family, or a preprocessing step, refuses."""
    method = find_method(family, ColumnAware.invalid_values)
    return method(rows, missing) if method else unsupported_values(family, rows, missing)


def unsupported_values(
    family: AnyFamily, rows: FamilyInput, missing: Array | None
) -> InvalidValues | None:
    """Describe any values outside a family's support, or missing ones that it cannot take."""
    name = type(family).__name__
    if missing is not None and not family.marginalizes and missing.any():
        return InvalidValues(missing, f"{name} cannot marginalize missing values", OMIT_OR_FILL)
    outside = family.outside_support(rows)
    if outside is None:
        return None
    if missing is not None and outside.ndim == 2:
        outside = outside & ~missing
    if not outside.max():
        return None
    remedy = "Correct it, or use another family."
    return InvalidValues(outside, f"{name} needs {family.support}", remedy)


def column_levels(family: AnyFamily) -> Sequence[Sequence[Any]] | None:
    """Return the levels of each of a family's columns, or by default None, for plain numbers."""
    method = find_method(family, ColumnAware.column_levels)
    return method() if method else None


def mask_unseen(family: AnyFamily, rows: Array) -> Array:
    """Return the rows with NaN for all that counts as missing. By default that is only NaN."""
    method = find_method(family, ColumnAware.mask_unseen)
    return method(rows) if method else rows


def number_levels(family: AnyFamily, rows: Array) -> Array:
    """Return the rows with each level as its position in `column_levels`, and NaN for any other."""
    if method := find_method(family, ColumnAware.number_levels):
        return method(rows)
    levels = column_levels(family)
    if not levels:
        return rows
    numbered = np.full(rows.shape, np.nan)
    for j, column in enumerate(levels):
        for position, level in enumerate(column):
            numbered[rows[:, j] == level_code(level), j] = position
    return numbered


class Conditional(Protocol):
    """A family that models some columns given others, as a regression does.

    The attribute `row_roles` names the kinds of column that are given, such as "predictors". The
    methods find those columns in `rows.roles`, and the modelled ones in `rows.values`.
    """

    def column_roles(self) -> ColumnRoles:
        """Return the names or positions of the columns that it models, and of each role's."""

    def residuals(self, params: Any, rows: Rows, labels: Array) -> Array:
        """Return each row's values minus the prediction of its component in `labels`."""

    def sample_given(
        self, params: Any, rows: Rows, labels: Array, rng: np.random.Generator
    ) -> Array:
        """Draw new values for each row, given its roles, from its component in `labels`."""


def column_roles(family: Any) -> ColumnRoles | None:
    """Return the columns that a family names. By default it names none, and models them all."""
    method = find_method(family, Conditional.column_roles)
    return method() if method else None


def residuals(family: AnyFamily, params: Any, rows: Rows, labels: Array) -> Array:
    """Return the values less their components' predictions, or by default the values themselves."""
    method = find_method(family, Conditional.residuals)
    return method(params, rows, labels) if method else rows.values


def sample_given(
    family: AnyFamily, params: Any, rows: Rows, labels: Array, rng: np.random.Generator
) -> Array:
    """Draw new values for some rows from their components. By default the rows play no part."""
    method = find_method(family, Conditional.sample_given)
    return method(params, rows, labels, rng) if method else family.sample(params, labels, rng)


class DataScaled(Protocol):
    """A family that computes settings, such as a minimum variance, from the data before EM."""

    def survey(self, rows: FamilyInput, weights: Array | None) -> Any:
        """Summarise one chunk of rows. daskem adds up the summaries of all chunks with `+`."""

    def bind(self, survey: Any, sample: ClusteredSample) -> Any:
        """Return a copy of the family with the settings that it computes from the data.

        `survey` is the sum of the results of the method `survey`. `sample` holds some of the rows,
        divided into the clusters from which the fit starts.
        """

    def resumed(self, last: Any) -> Any:
        """Return the family for a warm start, with any settings kept from the `last` fitted one."""


def survey(family: Any, rows: FamilyInput, weights: Array | None) -> Any:
    """Return the facts about these rows that a family needs for `bind`. By default it is None."""
    method = find_method(family, DataScaled.survey)
    return method(rows, weights) if method else None


def bind(family: SomeFamily, survey: Any, sample: ClusteredSample) -> SomeFamily:
    """Return the family with the settings that it takes from the data. By default it takes none."""
    method = find_method(family, DataScaled.bind)
    return method(survey, sample) if method else family


def resumed(family: SomeFamily, last: Any) -> SomeFamily:
    """Return the family for a warm start from a fit of `last`. By default it stays as it is."""
    method = find_method(family, DataScaled.resumed)
    return method(last) if method else family


class Penalized(Protocol):
    """A family with a prior on its parameters."""

    def penalty(self, params: Any) -> float:
        """Return the log prior, which EM raises together with the log-likelihood."""


def penalty(family: AnyFamily, params: Any) -> float:
    """Return the log prior of the parameters. By default it is 0."""
    method = find_method(family, Penalized.penalty)
    return method(params) if method else 0.0


def _no_arrays(*_: Array) -> list[Array]:
    """Return an empty list, whatever the rows are."""
    return []


@dataclass(frozen=True)
class SearchBudget:
    """How much work the search for a start may do.

    It may spend `free_work`, or the cost of `n_passes` passes over the data if that is more.
    """

    #: In multiplications. By default it is about a second's.
    free_work: float = 2e10
    #: Passes over all rows. By default it is what EM itself is likely to cost.
    n_passes: float = 20
    #: With fewer E-steps on the sample than this, the first start is taken as it is.
    min_steps: int = 0
    #: How many rows of a pass one sampled row counts as, when the look-ahead weighs its steps.
    sample_row_cost: int = 1
    #: With fewer rows for each component, an extrapolation would cost more than a pass.
    min_accelerated_rows: int = 0


@dataclass(frozen=True)
class SeedingHints:
    """What the search for a start may assume about a family, and what else it should try.

    Parameters
    ----------
    centre_field : str, optional
        The field that holds a point of the data's space for each component.
    scale_free : bool
        Whether the units of the coordinates mean nothing, so that seeding may choose others.
    correlated : bool
        Whether a component's coordinates may depend on one another.
    other_coordinates : callable
        Maps points and a sample to more spaces for k-means. A few EM steps choose among them.
    correlated_blocks : callable
        Maps rows to each group of columns that has a covariance matrix, on that matrix's scale.
    only_centres : bool
        Whether a start is nothing but its centres, with no spread or weight to estimate. The
        sample is then smaller.
    budget : SearchBudget
        How much work the search is worth.
    """

    centre_field: str | None = None
    scale_free: bool = False
    correlated: bool = False
    other_coordinates: Callable[[FamilyInput, FamilyInput], list[Array]] = _no_arrays
    correlated_blocks: Callable[[Array], list[Array]] = _no_arrays
    only_centres: bool = False
    budget: SearchBudget = SearchBudget()


class Seedable(Protocol):
    """A family that guides the search for a start."""

    def coordinates(self, points: FamilyInput, sample: FamilyInput) -> Array:
        """Map points, which may hold NaN, to the space in which k-means should cluster them.

        `sample` holds complete rows, from which the map may take a scale.
        """

    def seeding_hints(self) -> SeedingHints:
        """Return what the search may assume about the family."""

    def initial_from_labels(self, sample: ClusteredSample) -> Any:
        """Return starting parameters without the (n, K) array that `initial` needs."""


def coordinates(family: AnyFamily, points: FamilyInput, sample: FamilyInput) -> Array:
    """Map points to the space in which k-means seeds the family. By default they stay the same."""
    method = find_method(family, Seedable.coordinates)
    return method(points, sample) if method else points


def seeding_hints(family: AnyFamily) -> SeedingHints:
    """Return what the search for a start may assume about the family. By default it is nothing."""
    method = find_method(family, Seedable.seeding_hints)
    return method() if method else SeedingHints()


def initial_from_labels(family: AnyFamily, sample: ClusteredSample) -> Any:
    """Return starting parameters for the sample's clusters, or None if `initial` must give them."""
    method = find_method(family, Seedable.initial_from_labels)
    return method(sample) if method else None


class Mergeable(Protocol):
    """A family that can tell from its statistics what merging two components would cost."""

    def max_log_likelihood(self, stats: Any) -> Array:
        """Return the highest log-likelihood that each component's statistics allow, (K,).

        A term that is the same for a row under every component may be left out.
        """


def is_mergeable(family: AnyFamily) -> bool:
    """Return whether a fit can start from merged components. They must share no parameters."""
    if not all(map(is_mergeable, members(family))):
        return False
    shares_parameters = any(domain.shared for domain in domains(family).values())
    return bool(_find_shortcut(family, Mergeable.max_log_likelihood)) and not shares_parameters


def max_log_likelihood(family: AnyFamily, stats: Any) -> Array:
    """Return the best log-likelihood of each component's rows, (K,), if `is_mergeable` holds."""
    method = find_method(family, Mergeable.max_log_likelihood)
    assert method is not None
    return method(stats)


class Fused(Protocol):
    """A family that has faster ways to compute the results of `log_density` and `statistics`.

    If a subclass overrides `log_density`, `statistics` or `summarize`, daskem stops using the
    faster methods that it inherits, since their results might no longer agree.
    """

    def summarize(
        self, params: Any, log_weights: Array, rows: FamilyInput, weights: Array | None
    ) -> EStepResult | None:
        """Run the whole E-step on complete rows, or return None to use the ordinary E-step."""

    def lost_precision(
        self, params: Any, stats: Any, dtype: np.dtype, m_step: Callable[[], Any]
    ) -> bool:
        """Return whether `summarize` kept too few digits in the `stats` of rows of `dtype`.

        `m_step` returns the parameters that follow from those statistics.
        """

    def top_log_densities(
        self, params: Any, log_weights: Array, rows: FamilyInput, m: int
    ) -> Array:
        """Return the result of `log_density`, in which negligible entries may be −∞.

        An entry is negligible if it changes neither the row's score nor its m likeliest components.
        """

    def hard_assignments(self, params: Any, log_weights: Array, rows: FamilyInput) -> TopK | None:
        """Return each row's score and best component at a temperature of 0, or else None."""


def summarize(
    family: AnyFamily, params: Any, log_weights: Array, rows: FamilyInput, weights: Array | None
) -> EStepResult | None:
    """Run the fused E-step on complete rows. Return None if the plain E-step must take them."""
    method = _find_shortcut(family, Fused.summarize)
    return method(params, log_weights, rows, weights) if method else None


def is_fused(family: AnyFamily) -> bool:
    """Return whether the family has a fused E-step that no subclass has made out of date."""
    return _find_shortcut(family, Fused.summarize) is not None


def cast_values(family: AnyFamily, values: Array) -> Array:
    """Return values in the type that the family's methods take, which by default is float64.

    A subclass that overrides the density or the statistics gets float64 whatever its base takes.
    """
    keeps_type = family.takes_any_type and is_fused(family)
    return values if keeps_type else values.astype(np.float64, copy=False)


def lost_precision(
    family: AnyFamily, params: Any, stats: Any, dtype: np.dtype, m_step: Callable[[], Any]
) -> bool:
    """Return whether a fused E-step must be repeated on the plain path. By default it is not."""
    method = find_method(family, Fused.lost_precision)
    return method is not None and is_fused(family) and method(params, stats, dtype, m_step)


def top_log_densities(
    family: AnyFamily, params: Any, log_weights: Array, rows: FamilyInput, m: int
) -> Array:
    """Return log-densities, (n, K), that give each row's score and its m likeliest components."""
    method = _find_shortcut(family, Fused.top_log_densities)
    return method(params, log_weights, rows, m) if method else family.log_density(params, rows)


def hard_assignments(
    family: AnyFamily, params: Any, log_weights: Array, rows: FamilyInput
) -> TopK | None:
    """Return each row's score and best component, or None if they need all log-densities."""
    method = _find_shortcut(family, Fused.hard_assignments)
    return method(params, log_weights, rows) if method else None


class Embeddable(Protocol):
    """A family whose `Fused` E-step also works in a `Product`, or beside a noise component.

    A subclass that overrides `log_density`, `statistics` or `summarize` loses this ability.
    """

    def summarize_batch(self, params: Any, log_weights: Array, batch: Batch) -> BatchResult | None:
        """Run the E-step on complete, dense rows, with the batch's other terms in the softmax.

        Return None to leave the rows to the plain E-step.
        """


def is_embeddable(family: AnyFamily) -> bool:
    """Return whether the family's fused E-step can take the other terms of a larger model."""
    return _find_shortcut(family, Embeddable.summarize_batch) is not None


def summarize_batch(
    family: AnyFamily, params: Any, log_weights: Array, batch: Batch
) -> BatchResult | None:
    """Run a fused E-step as a part of a larger model. Return None if the plain one must be used."""
    method = _find_shortcut(family, Embeddable.summarize_batch)
    return method(params, log_weights, batch) if method else None


class Truncatable(Protocol):
    """A family that can evaluate chosen pairs of a row and a component, and skip all others.

    A fit with many components can then evaluate only the likely ones for each row. It does so only
    if the family has both methods below, and `typical`. The rows are dense, have no missing values,
    and are not converted to float64. A subclass that overrides `log_density`, `statistics` or
    `summarize` loses this ability.
    """

    def log_density_at(self, params: Any, rows: Array, pairs: Pairs) -> Array:
        """Return the log-density of each pair's row under its component, (m,)."""

    def statistics_at(self, params: Any, rows: Array, pairs: Pairs, resp: Array) -> Any:
        """Return the result of `statistics` if only the given pairs have any responsibility.

        `resp` holds one positive responsibility for each pair, (m,).
        """


def is_truncatable(family: AnyFamily) -> bool:
    """Return whether the family can take a truncated E-step."""
    has_densities = _find_shortcut(family, Truncatable.log_density_at) is not None
    has_statistics = _find_shortcut(family, Truncatable.statistics_at) is not None
    return has_densities and has_statistics and not family.row_roles


def log_density_at(family: AnyFamily, params: Any, rows: Array, pairs: Pairs) -> Array:
    """Return the log-density of each pair, (m,), if `is_truncatable` holds."""
    method = find_method(family, Truncatable.log_density_at)
    assert method is not None
    return method(params, rows, pairs)


def statistics_at(family: AnyFamily, params: Any, rows: Array, pairs: Pairs, resp: Array) -> Any:
    """Return the statistics of some pairs, if `is_truncatable` holds."""
    method = find_method(family, Truncatable.statistics_at)
    assert method is not None
    return method(params, rows, pairs, resp)


class Tempered(Protocol):
    """A family whose scores are not log-probabilities, such as k-means."""

    def tempering(self) -> tuple[float, float]:
        """Return the temperature of the responsibilities, and the unit of a row's score."""


def temperature(family: AnyFamily) -> float:
    """Return T in φ ∝ exp(joint / T). By default it is 1, and 0 makes the assignments hard."""
    method = find_method(family, Tempered.tempering)
    return method()[0] if method else 1.0


def score_unit(family: AnyFamily) -> float:
    """Return the unit of a row's score, in which `tol` is measured. By default it is 1."""
    method = find_method(family, Tempered.tempering)
    return method()[1] if method else 1.0


#: Returns m new numbers for each of n rows, (n, m), that are uniform strictly between 0 and 1.
Uniforms: TypeAlias = Callable[[int], Array]


class Imputing(Protocol):
    """A family that can fill in missing values. The rows are dense, float64 and on the host.

    A subclass that overrides `log_density`, `statistics` or `summarize` loses this ability.
    """

    def impute(self, params: Any, rows: Array, resp: Array) -> Array:
        """Return the rows with each NaN replaced by its expectation under `resp`, (n, K)."""

    def sample_missing(self, params: Any, rows: Array, labels: Array, uniforms: Uniforms) -> Array:
        """Return the rows with each NaN drawn at random, given the other values of its row.

        `labels` holds each row's component, (n,). Take all random numbers from `uniforms`, and call
        it in the same way whatever the rows hold. A row then gets the same values however the table
        is divided into chunks.
        """


def lacking_imputation(family: AnyFamily, *, draws: bool) -> AnyFamily | None:
    """Return the family, or one inside it, that cannot fill in missing values. Else return None."""
    hook: Any = Imputing.sample_missing if draws else Imputing.impute
    if _find_shortcut(family, hook) is None:
        return family
    # A member that refuses missing values never has any to fill in.
    found = (lacking_imputation(each, draws=draws) for each in members(family) if each.marginalizes)
    return next((each for each in found if each is not None), None)


def impute(family: AnyFamily, params: Any, rows: Array, resp: Array) -> Array:
    """Return the rows with each NaN replaced by its expectation. By default the NaNs stay."""
    method = _find_shortcut(family, Imputing.impute)
    return method(params, rows, resp) if method else rows


def sample_missing(
    family: AnyFamily, params: Any, rows: Array, labels: Array, uniforms: Uniforms
) -> Array:
    """Return the rows with each NaN drawn from its row's component. By default the NaNs stay."""
    method = _find_shortcut(family, Imputing.sample_missing)
    return method(params, rows, labels, uniforms) if method else rows


class Caveat(str):
    """A message from `diagnose` about the columns themselves, which any fit would also get."""


class Boundary(Caveat):
    """A message from `diagnose` that an estimate is at its limit, although the fit is valid."""


class SplitByValue(str):
    """A message from `diagnose` that each component holds just one value of some columns."""


class Reporting(Protocol):
    """A family that describes its fitted components to the user."""

    def typical(self, params: Any) -> Array | None:
        """Return a row that stands for each component, (K, d), such as its mean or its mode."""

    def diagnose(self, params: Any, stats: Any, columns: Sequence[str]) -> list[str]:
        """Describe whatever is degenerate about a finished fit. Each text becomes a warning."""


def typical(family: AnyFamily, params: Any) -> Array | None:
    """Return a row for each component, (K, d). By default it is its centre, if it has one."""
    if method := find_method(family, Reporting.typical):
        return method(params)
    centre_field = seeding_hints(family).centre_field
    return getattr(params, centre_field, None) if centre_field else None


def diagnose(family: AnyFamily, params: Any, stats: Any, columns: Sequence[str]) -> list[str]:
    """Describe whatever is degenerate about a finished fit. By default nothing is."""
    method = find_method(family, Reporting.diagnose)
    return method(params, stats, columns) if method else []


class Collapsible(Protocol):
    """A family that can tell how much of a fit's likelihood comes from collapsed components.

    A component that shrinks onto a few values gets a misleadingly high likelihood, so daskem
    subtracts that gain before it compares fits. A gain is a log-density per row of a component.
    """

    def rounding_gains(self, params: Any) -> Array | float:
        """Return the gain, (K,), from a component that sits on one value of a rounded column."""

    def collapse_gains(self, params: Any, stats: Any, thin: Array, n_columns: int) -> Array | float:
        """Return each component's gain from having collapsed, (K,).

        `thin` marks the components that have too few rows to estimate their parameters.
        """


def rounding_gains(family: AnyFamily, params: Any) -> Array | float:
    """Return the log-density that a row owes to rounded columns: (K,), or by default 0 for all."""
    method = find_method(family, Collapsible.rounding_gains)
    return method(params) if method else 0.0


def collapse_gains(
    family: AnyFamily, params: Any, stats: Any, thin: Array, n_columns: int
) -> Array | float:
    """Return the log-density that a row owes to a collapse: (K,), or one number for all.

    By default it is 0, unless `diagnose` finds a problem. Then it is NaN, which means not known.
    """
    if method := find_method(family, Collapsible.collapse_gains):
        return method(params, stats, thin, n_columns)
    return np.nan if diagnose(family, params, stats, [""] * n_columns) else 0.0


#: An estimate within this factor of a limit counts as lying on it.
NEAR_LIMIT = 1.05


class Limited(Protocol):
    """A family that keeps some estimates within limits of its own, such as a floor of variances."""

    def mark_at_limits(self, params: Any) -> dict[str, Array]:
        """Return a mask, (K, 1) or (K, d), for each field whose estimates may lie on a limit.

        A marked estimate gets no standard error. Mark all fields of a collapsed component, since
        their errors would only reflect the limit.
        """


def mark_at_limits(family: AnyFamily, params: Any) -> dict[str, Array]:
    """Return masks of the estimates that lie on a family's own limits. By default it has none."""
    method = find_method(family, Limited.mark_at_limits)
    return method(params) if method else {}


@dataclass(frozen=True)
class Outcomes:
    """How many different values and rows a family allows. Infinity means that there is no limit."""

    per_column: Array  # (d,)
    total: float  # the number of different rows, which limits what the data can identify

    @classmethod
    def of_independent(cls, per_column: Array) -> Self:
        """Count the outcomes of columns whose values may occur in any combination."""
        return cls(per_column, math.prod(per_column.tolist()))


class Discrete(Protocol):
    """A family whose rows can take only finitely many values."""

    def outcomes(self, n_columns: int) -> Outcomes:
        """Return how many values each column can take, and how many rows there can be."""


def outcomes(family: AnyFamily, n_columns: int) -> Outcomes:
    """Return how many values and rows the family allows. By default there is no limit."""
    method = find_method(family, Discrete.outcomes)
    return method(n_columns) if method else Outcomes(np.full(n_columns, np.inf), np.inf)


class Portable(Protocol):
    """A family that supports a GPU only if the methods of its subclass can run there."""

    def try_on_device(self, rows: Array) -> None:
        """Run any code that might fail on a GPU. `rows` are a few rows that are on that GPU."""


def try_on_device(family: AnyFamily, rows: Array) -> None:
    """Let a family fail on a device's rows before a fit relies on it. By default it cannot fail."""
    if method := find_method(family, Portable.try_on_device):
        method(rows)


@dataclass(frozen=True)
class Composition:
    """The families that another is made of, and how its parameters hold theirs."""

    #: Each member, under the prefix that the names of its fields get, such as "0.".
    members: Mapping[str, AnyFamily]
    #: Maps the parameters of the whole to those of each member.
    unpack: Callable[[Any], Sequence[Any]]
    #: Maps the parameters of each member to those of the whole.
    pack: Callable[[Sequence[Any]], Any]
    #: The labels or positions of each member's columns, or None if every member has them all.
    columns: Sequence[Sequence[Any]] | None = None


class Composed(Protocol):
    """A family that is made of other families."""

    def composition(self) -> Composition:
        """Return the members, and the way to reach their parameters."""


def composition(family: AnyFamily) -> Composition | None:
    """Return what the family is made of, or None if it is not made of others."""
    method = find_method(family, Composed.composition)
    return method() if method else None


def members(family: AnyFamily) -> list[AnyFamily]:
    """Return the families that a family is directly made of. Most are made of none."""
    parts = composition(family)
    return list(parts.members.values()) if parts else []
