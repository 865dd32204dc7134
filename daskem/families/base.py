"""The family protocol, and the plain E-step that every fused kernel is tested against."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Generic, Self, TypeAlias, TypeVar

import numpy as np

from daskem.core.checks import read_array
from daskem.core.invalid_values import InvalidValues
from daskem.core.sample import ClusteredSample
from daskem.core.schema import Schema
from daskem.core.statistics import per_component
from daskem.errors import ModelFileError
from daskem.kernels.arrays import Array

Params = TypeVar("Params")
Stats = TypeVar("Stats")

# For some fields of the parameters, a (K,) mask of the components that must keep their value.
Fixed: TypeAlias = Mapping[str, Array]


class Caveat(str):
    """A finding of `diagnose` that lies in the columns, and so would show in any fit."""


class SplitByValue(str):
    """A finding of `diagnose` that each component holds just one value of some columns."""


@dataclass(frozen=True)
class EStepResult:
    """What an E-step learns from some rows. The likelihood rides along, so it costs no pass."""

    weight: float  # Σ w
    score: float  # Σ w ln Σ_k π_k p(x | θ_k)
    counts: Array  # Σ w φ, (K,)
    stats: Any

    def __add__(self, other: Self) -> "EStepResult":
        return EStepResult(
            self.weight + other.weight,
            self.score + other.score,
            self.counts + other.counts,
            self.stats + other.stats,
        )


class Family(ABC, Generic[Params, Stats]):
    """A kind of component: frozen configuration whose methods handle all K components at once.

    `Params` is a frozen dataclass of arrays, named by `params_type`. `Stats` is anything that
    adds with `+`: a plain array will do. The four abstract methods are enough for `fit` and
    `predict`. A family whose `maximize` only takes a step uphill works too: see `backtrack`.
    """

    params_type: ClassVar[type]
    #: The field that holds a point of the data's space for each component, if any.
    centre_field: ClassVar[str | None] = None
    #: What `outside_support` demands of a value, for error messages.
    support: ClassVar[str] = "finite values"
    #: Where the methods can run.
    devices: ClassVar[tuple[str, ...]] = ("cpu",)
    #: Whether `survey`, `log_density` and `statistics` take NaN as a value that was not observed.
    marginalizes: ClassVar[bool] = False
    #: Whether the methods take rows as a `scipy.sparse.csr_array`.
    takes_sparse: ClassVar[bool] = False
    #: Whether they take rows in their own type. Otherwise rows arrive as float64.
    takes_any_type: ClassVar[bool] = False
    #: Whether it has a density on x > 0 in each column, to which `Hurdle` can add a mass at zero.
    positive: ClassVar[bool] = False
    #: Components that it adds after the K asked for, and that have no parameters.
    n_extra: ClassVar[int] = 0
    #: The roles that it reads beside the values. If there are any, its methods get `Rows`.
    row_roles: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def initial(self, rows: Array, resp: Array) -> Params:
        """Return starting parameters from a sample, (n, d), and a partition of it, (n, K)."""

    @abstractmethod
    def log_density(self, params: Params, rows: Array) -> Array:
        """Return ln p(x | θ_k), (n, K)."""

    @abstractmethod
    def statistics(self, params: Params, rows: Array, resp: Array) -> Stats:
        """Return what `maximize` needs of these rows. Row weights are already in `resp`."""

    @abstractmethod
    def maximize(self, params: Params, stats: Stats, fixed: Fixed) -> Params:
        """Return the parameters that maximise Σφ ln p(x | θ), given those that are `fixed`."""

    def shapes(self, n_components: int, n_columns: int) -> dict[str, tuple[int, ...]]:
        """Return the shape of each field that a user may give as a start."""
        return {}

    def free_counts(self, n_components: int, n_columns: int) -> dict[str, int]:
        """Return how many free parameters each field holds."""
        shapes = self.shapes(n_components, n_columns)
        return {name: int(np.prod(shape)) for name, shape in shapes.items()}

    def n_parameters(self, n_components: int, n_columns: int) -> int:
        """Return the number of free parameters, for BIC and AIC."""
        if not (counts := self.free_counts(n_components, n_columns)):
            raise NotImplementedError(f"{type(self).__name__} must define shapes or n_parameters.")
        return sum(counts.values())

    def fields(self, params: Params) -> dict[str, Any]:
        """Return the parameters by name. A bare array has none."""
        return dict(getattr(params, "__dict__", {}))

    def build(self, fields: Mapping[str, Any]) -> Params:
        """Undo `fields`."""
        if not hasattr(self, "params_type"):
            raise ModelFileError(
                f"{type(self).__name__} does not name the class of its parameters, so they could "
                "not be loaded. Set its `params_type`."
            )
        return self.params_type(**fields)

    def read_field(self, name: str, value: Any, label: str, k: int, d: int) -> Any:
        """Return a user's value for a field in its own form. Errors call it `label`."""
        return read_array(label, value, self.shapes(k, d)[name])

    def check_fixed(self, fixed: Fixed) -> None:
        """Raise `ArgumentError` if these fields cannot be held for these components."""

    def check(self, fields: Mapping[str, Array]) -> None:
        """Raise `ArgumentError` if one of these finite, well-shaped fields is out of its range."""

    def with_fields(self, params: Params, fields: Mapping[str, Array]) -> Params:
        """Return `params` with some fields replaced."""
        return replace(params, **fields) if fields else params  # type: ignore[type-var]

    def for_columns(self, schema: Schema) -> Self:
        """Return the family for such columns, with any names resolved, or refuse them."""
        schema.check(type(self).__name__, self.takes_sparse)
        return self

    def resumed(self, last: Any) -> Self:
        """Return the family for a warm start, with what gives `last`'s parameters meaning."""
        return self

    def outside_support(self, rows: Array) -> Array | None:
        """Mark the values, (n, d), or the rows, (n,), that no parameters could explain."""
        return None

    def invalid_values(self, rows: Array, gaps: Array | None) -> InvalidValues | None:
        """Say what is wrong with these rows, whose NaNs are marked in `gaps`."""
        name = type(self).__name__
        if gaps is not None and not self.marginalizes and gaps.any():
            remedy = "Use missing='omit' to leave such rows out, or fill them in."
            return InvalidValues(gaps, f"{name} cannot marginalize missing values", remedy)
        if (bad := self.outside_support(rows)) is None:
            return None
        if gaps is not None and bad.ndim == 2:
            bad = bad & ~gaps
        remedy = "Correct it, or use another family."
        return InvalidValues(bad, f"{name} needs {self.support}", remedy) if bad.max() else None

    def sample(self, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        """Draw one row from each of the components in `labels`."""
        raise NotImplementedError(f"{type(self).__name__} does not define sample.")

    def typical(self, params: Params) -> Array | None:
        """Return a row that stands for each component in a summary, (K, d): its mean or mode."""
        return self.fields(params).get(self.centre_field or "")

    def backtrack(self, old: Params, new: Params) -> Params:
        """Return parameters nearer to `old`, because the objective fell at `new`.

        It is called until the objective no longer falls. By default it goes half way.
        """
        before, after = self.fields(old), self.fields(new)
        if not before:
            return (old + new) / 2  # type: ignore[operator]
        return self.with_fields(new, {name: (before[name] + after[name]) / 2 for name in before})

    def hedged(self, params: Params, stats: Stats, share: float) -> Params:
        """Return parameters that allow values which some rows never showed, and others may.

        `stats` are those rows', and one row is `share` of them. EM never leaves a rate of zero.
        """
        return params

    @property
    def mergeable(self) -> bool:
        """Whether it has a `fitness`, by which a fit can start from merged components."""
        return False

    def max_log_likelihood(self, stats: Stats) -> Array:
        """Return each component's Σφ ln p(x | θ) at its best θ, up to a constant for each row."""
        raise NotImplementedError

    def rehearse(self, rows: Array) -> None:
        """Run on a few rows of a device whatever might fail there, before a fit relies on it."""

    def survey(self, rows: Array, weights: Array | None) -> Any:
        """Return facts about these rows that merge with `+`. `bind` gets those of all rows."""
        return None

    def bind(self, survey: Any, sample: ClusteredSample) -> Self:
        """Return the family to fit, with whatever it takes from the data's scale filled in."""
        return self

    def coordinates(self, points: Array, sample: Array) -> Array:
        """Map points, which may have gaps, to the space in which k-means seeds the family."""
        return points

    def other_coordinates(self, points: Array, sample: Array) -> list[Array]:
        """Map points to more such spaces. A few EM steps on the sample then choose among them."""
        return []

    @property
    def scale_free(self) -> bool:
        """Whether those coordinates' units mean nothing, so that seeding may choose others."""
        return False

    @property
    def correlated(self) -> bool:
        """Whether a component's columns may depend on one another in those coordinates."""
        return False

    def correlated_blocks(self, rows: Array) -> list[Array]:
        """Return each group of columns that has a covariance matrix, on that matrix's scale."""
        return []

    def level_counts(self, n_columns: int) -> Array:
        """Return how many values each column can take, (d,), with infinity for no limit."""
        return np.full(n_columns, np.inf)

    def n_outcomes(self, n_columns: int) -> float:
        """Return how many different rows there can be, which limits what the data can identify."""
        return math.prod(self.level_counts(n_columns).tolist())

    def rounding_gains(self, params: Params) -> Array:
        """Return the log-density that a row gains where its component sits on one rounded value.

        The result is (K,), or one number for all. Fits are compared without this gain.
        """
        return 0.0

    def collapse_gains(self, params: Params, stats: Stats, thin: Array, n_columns: int) -> Array:
        """As `rounding_gains`, for components that collapsed or hold too few rows (`thin`).

        NaN means that the gain is not known, so that the fit cannot be compared with others.
        """
        return np.nan if self.diagnose(params, stats, [""] * n_columns) else 0.0

    def diagnose(self, params: Params, stats: Stats, columns: Sequence[str]) -> list[str]:
        """Describe what is degenerate about a finished fit."""
        return []

    def penalty(self, params: Params) -> float:
        """Return the log prior of the parameters."""
        return 0.0

    @property
    def temperature(self) -> float:
        """T in φ ∝ exp(joint / T). Probability models have 1, and 0 makes assignments hard."""
        return 1.0

    @property
    def unit(self) -> float:
        """The unit of a row's score, in which `tol` is measured."""
        return 1.0

    def _blanked(self, rows: Array) -> Array:
        """Return the rows with NaN for any other value that it takes as missing."""
        return rows

    def _of_partition(self, sample: ClusteredSample) -> Params | None:
        """As `initial`, if it can do without a (rows, K) array."""
        return None

    def _contending(self, params: Params, log_weights: Array, rows: Array, m: int) -> Array:
        """As `log_density`, perhaps with −∞ where that changes neither a score nor the best m."""
        return self.log_density(params, rows)

    def _lost_precision(
        self, params: Params, stats: Stats, dtype: np.dtype, step: Callable[[], Params]
    ) -> bool:
        """Whether `summarize`, on all rows of this type, kept too few digits for the M-`step`."""
        return False

    def summarize(
        self, params: Params, log_weights: Array, rows: Array, weights: Array | None
    ) -> EStepResult | None:
        """Run a fused E-step on rows that have no gaps, or return None for the plain one."""
        return None


def hold(name: str, new: Array, params: Any, fixed: Fixed) -> Array:
    """Return the new value of a field, (K, ...), with the old one where it is fixed."""
    if name not in fixed:
        return new
    if isinstance(new, list):
        pairs = zip(getattr(params, name), new, strict=True)
        return [np.where(per_component(fixed[name], each), old, each) for old, each in pairs]
    return np.where(per_component(fixed[name], new), getattr(params, name), new)
