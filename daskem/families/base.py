"""The core that every family has. Whatever is optional is in `capabilities.py`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Generic, TypeAlias, TypeVar

import numpy as np

from daskem.core.parameters import Shape
from daskem.core.rows import FamilyInput
from daskem.core.statistics.base import Statistics, per_component
from daskem.kernels.arrays import Array

Params = TypeVar("Params")
Stats = TypeVar("Stats")

#: For some fields of the parameters, a (K,) mask of the components that must keep their value.
Fixed: TypeAlias = Mapping[str, Array]


class Family(ABC, Generic[Params, Stats]):
    """The base class for the kind of distribution that each component of a mixture has.

    To write a family, define `initial`, `log_density`, `statistics` and `maximize`. Those are
    enough for `fit` and `predict`. For further features, define the other methods here, or those of
    `daskem.families.capabilities`.

    A family holds only its settings, and does not change during a fit. The parameters are passed to
    its methods, which handle all K components at once. The parameters are an array, or a frozen
    dataclass of arrays that are called fields. The statistics are any object that adds with `+`,
    such as an array, `Sums` or `Moments`.

    In the shapes of arrays, n is the number of rows and d is the number of columns. `resp` holds
    the responsibilities, which are the probabilities that each row belongs to each component.
    """

    #: The dataclass of the parameters, which `load` needs in order to rebuild them.
    params_type: ClassVar[type]
    #: What `outside_support` demands of a value, for error messages.
    support: str = "finite values"
    #: Where the methods can run.
    devices: ClassVar[tuple[str, ...]] = ("cpu",)
    #: Whether `log_density` and `statistics` take NaN as a value that was not observed.
    marginalizes: bool = False
    #: Whether every value is a whole number, so that drawn imputations suit a column of integers.
    has_whole_values: bool = False
    #: Whether the methods take rows as a `scipy.sparse.csr_array`.
    takes_sparse: bool = False
    #: Whether a family with a fused E-step takes rows in their own type, and not as float64.
    takes_any_type: bool = False
    #: The roles that the family reads beside the values. If there are any, its methods get `Rows`.
    row_roles: ClassVar[tuple[str, ...]] = ()
    #: Set this to False if the statistics are `Sums` or `Moments`, but `maximize` only takes a
    #: step uphill. Statistics of any other type are never assumed to give an exact M-step.
    exact_m_step: bool = True
    #: Set this if the statistics hold a quadratic approximation of the objective, which `maximize`
    #: solves as Newton's method does. They are extrapolated, but a step is shortened if it loses.
    may_overshoot: bool = False

    @abstractmethod
    def initial(self, rows: FamilyInput, resp: Array) -> Params:
        """Return starting parameters.

        `rows` is a sample of the data, (n, d). `resp` divides it into K rough clusters, (n, K).
        """

    @abstractmethod
    def log_density(self, params: Params, rows: FamilyInput) -> Array:
        """Return the log-density of each row under each component, (n, K)."""

    @abstractmethod
    def statistics(self, params: Params, rows: FamilyInput, resp: Array) -> Stats:
        """Return the sums over these rows from which `maximize` estimates the parameters.

        Weight each row by its responsibilities in `resp`, (n, K), which already include any weight
        of the row. daskem adds up the results of all chunks.
        """

    @abstractmethod
    def maximize(self, params: Params, stats: Stats, fixed: Fixed) -> Params:
        """Return new parameters, given the statistics of all rows. This is the M-step.

        The parameters should maximise, or at least raise, the log-densities weighted by the
        responsibilities. `fixed` maps the name of a field to a mask, (K,), of the components that
        must keep their value from `params`.
        """

    def shapes(self, n_components: int, n_columns: int) -> dict[str, Shape]:
        """Return the shape of each estimated field, by its name.

        daskem needs the shapes for `params_init`, for `fixed`, and to count parameters for `bic`.
        """
        return {}

    def sample(self, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        """Draw one row from each of the components in `labels`."""
        raise NotImplementedError(f"{type(self).__name__} does not define sample.")

    def outside_support(self, rows: FamilyInput) -> Array | None:
        """Return a mask of the values, (n, d), or of the rows, (n,), that are not allowed.

        The default result, None, allows every finite value.
        """
        return None

    def backtrack(self, old: Params, new: Params) -> Params:
        """Return parameters nearer to `old`, because the step to `new` lowered the objective.

        daskem calls this until the objective no longer falls. By default it halves the step.
        """
        old_fields = getattr(old, "__dict__", {})
        if not old_fields:
            return (old + new) / 2  # type: ignore[operator]
        halfway = {name: (value + getattr(new, name)) / 2 for name, value in old_fields.items()}
        return replace(new, **halfway)  # type: ignore[type-var]

    def hedged(self, params: Params, stats: Stats, share: float) -> Params:
        """Adjust parameters that were fitted to a sample, so that unseen values stay possible.

        For example, a rate is 0 if the sample holds only zeros, and EM could never raise it for the
        other rows. `stats` are the statistics of the sample, and `share` is the fraction of the
        sample that one row makes up. By default the parameters are returned unchanged.
        """
        return params


def has_exact_m_step(family: Family[Any, Any], stats: Any) -> bool:
    """Return whether the statistics are sufficient, and so may be averaged and extrapolated."""
    return isinstance(stats, Statistics) and family.exact_m_step


def keep_fixed(name: str, new: Array, params: Any, fixed: Fixed) -> Array:
    """Return the new value of a field, (K, ...), with the old one for the components that fix it.

    A field may also be a list of such arrays.
    """
    if name not in fixed:
        return new

    def choose(old_array: Array, new_array: Array) -> Array:
        """Take the fixed components from the old array, and the others from the new one."""
        return np.where(per_component(fixed[name], new_array), old_array, new_array)

    old = getattr(params, name)
    return list(map(choose, old, new)) if isinstance(new, list) else choose(old, new)
