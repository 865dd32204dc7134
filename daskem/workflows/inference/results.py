"""What `standard_errors` returns."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from daskem.core import arguments
from daskem.errors import ArgumentError, format_list
from daskem.kernels.arrays import Array
from daskem.model.inference.field_errors import FieldErrors
from daskem.workflows.inference.tidy import error_columns, tidy_frame


class Fields(Mapping[str, Any]):
    """A value for each field, by attribute as in `params_`, or by a key such as "1.rates"."""

    def __init__(self, by_name: Mapping[str, Any]) -> None:
        self._by_name = dict(by_name)

    def __getitem__(self, name: str) -> Any:
        return self._by_name[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_name)

    def __len__(self) -> int:
        return len(self._by_name)

    def __getattr__(self, name: str) -> Any:
        """Return a field, the fields of a composite's member, or the `parts` of a `Product`."""
        if name.startswith("_"):  # as `pickle` asks for, before there are any fields
            raise AttributeError(name)
        if name in self._by_name:
            return self._by_name[name]
        prefixes = {key.partition(".")[0] for key in self._by_name if "." in key}
        if name in prefixes:
            return self._under(name)
        if name == "parts" and (numbers := sorted(filter(str.isdigit, prefixes), key=int)):
            return tuple(map(self._under, numbers))
        raise AttributeError(
            f"There is no parameter {name!r}. The parameters are {format_list(self._by_name)}."
        )

    def _under(self, prefix: str) -> "Fields":
        """Return the fields whose names start with a prefix and a dot, under the rest of those."""
        splits = {name: name.partition(".") for name in self._by_name}
        return Fields({rest: self[x] for x, (head, _, rest) in splits.items() if head == prefix})

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *filter(str.isidentifier, self._by_name)]

    def __repr__(self) -> str:
        lines = (f"    {name}={value!r},\n" for name, value in self._by_name.items())
        return f"{type(self).__name__}(\n{''.join(lines)})"


class Intervals(NamedTuple):
    """The lower and the upper ends of the confidence intervals.

    Both have the same attributes as the standard errors, as in `low.weights` and `high.means`.
    """

    low: Fields
    high: Fields


class StandardErrors(Fields):
    """The standard error of every estimate of a model.

    Each kind of parameter, or field, is an attribute with the same shape as its estimates. The
    fields are `weights` and those of the model's `params_`, such as `means` or `parts[1].rates`. A
    model with a noise component adds `noise_weight`. One with covariates adds `weight_intercepts`
    and `weight_coefficients`. The error is 0 for a fixed value, and NaN for an estimate that lies
    on a boundary, is not identified, or is one in which the log-density is not smooth.

    Attributes
    ----------
    estimates, on_boundary, not_identified, not_smooth
        The estimates, and three masks that say why an error is NaN. Each has the same fields as the
        errors, as in `on_boundary.weights`.
    method : str
        The method that computed the errors.
    problems : list of str
        The text of each warning that was issued.
    n_replicates : int
        The number of bootstrap replicates that were used, or 0 for the other methods.
    n_passes : int
        How many times the data was read, not counting the reads that gather rows into groups.
    """

    def __init__(
        self, fields: Sequence[FieldErrors], method: str, problems: Sequence[str], *, n_passes: int
    ) -> None:
        self.by_field = list(fields)
        self.method = method
        self.problems = list(problems)
        self.n_passes = n_passes
        replicates = fields[0].replicates
        self.n_replicates = 0 if replicates is None else len(replicates)
        super().__init__(self._gather(lambda each: each.errors))

    def _gather(self, array_of: Callable[[FieldErrors], Array]) -> Fields:
        """Return a copy of one array of each field, in the form that the field has for users."""
        return Fields({x.field.name: x.field.public(array_of(x).copy()) for x in self.by_field})

    @property
    def estimates(self) -> Fields:
        """The estimates that the errors belong to."""
        return self._gather(lambda each: each.field.values)

    @property
    def on_boundary(self) -> Fields:
        """Masks of the estimates at the edge of their range, such as a probability of 0."""
        return self._gather(lambda each: each.is_on_boundary)

    @property
    def not_identified(self) -> Fields:
        """Masks of the estimates for which other values would fit the rows as well."""
        return self._gather(lambda each: each.is_unidentified)

    @property
    def not_smooth(self) -> Fields:
        """Masks of the estimates that need the bootstrap, since the log-density has a corner."""
        return self._gather(lambda each: each.is_rough)

    def intervals(self, level: float = 0.95, *, percentile: bool = False) -> Intervals:
        """Return the `low` and the `high` end of each estimate's confidence interval.

        These are normal intervals. They are computed on the logit scale for a probability, and on
        the log scale for a positive value, so they never contain an impossible value.

        Parameters
        ----------
        level : float
            The confidence level.
        percentile : bool
            Use the percentiles of the bootstrap replicates instead of normal intervals.
        """
        level = self._check_level(level, percentile)
        ends = {each: each.limits(level, percentile=percentile) for each in self.by_field}
        return Intervals(self._gather(lambda x: ends[x][0]), self._gather(lambda x: ends[x][1]))

    def to_frame(self, level: float = 0.95, *, percentile: bool = False) -> pd.DataFrame:
        """Return a table with a line for each estimate of each component.

        Its columns are `component`, `field`, `term`, `estimate`, `std_error`, `low`, `high` and
        `flag`. The arguments are those of `intervals`.
        """
        level = self._check_level(level, percentile)
        columns = [error_columns(each, level, percentile=percentile) for each in self.by_field]
        return tidy_frame([each.field for each in self.by_field], columns, with_covariances=True)

    def _check_level(self, level: float, percentile: bool) -> float:
        """Return the level of intervals, or raise `ArgumentError` if those cannot be given."""
        level = read_level(level)
        n_needed = int(np.ceil(2 / (1 - level) - 1 - 1e-9))
        if arguments.flag("percentile", percentile) and self.n_replicates < n_needed:
            raise ArgumentError(
                f"Percentile intervals at the level {level:g} need a bootstrap of at least "
                f"{n_needed} replicates, but these errors have {self.n_replicates}. Use "
                "method='bootstrap' with more n_replicates, or leave percentile out."
            )
        return level


def read_level(level: Any) -> float:
    """Return the level of confidence intervals, which must lie between 0 and 1."""
    if not isinstance(level, float | np.floating) or not 0 < level < 1:
        raise ArgumentError(f"level must lie between 0 and 1, as 0.95 does, but got {level!r}.")
    return float(level)
