"""The Gaussians of many runs of EM on the same few rows, as one set of parameters."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from daskem.core.matrices import diagonals, inverse_factor
from daskem.core.segments import Segments
from daskem.core.statistics.moments import Moments
from daskem.families.base import Fixed
from daskem.families.elliptical.base import GaussianParams
from daskem.families.elliptical.gaussian import Gaussian, quadratic_form
from daskem.kernels import backend
from daskem.kernels.arrays import Array
from daskem.kernels.expanded_rows import ExpandedRows

# In units of the covariance floor. Expanded squares of this size err by 1e-4 nats for a component
# that has collapsed, and by far less for any other, which is enough to compare starts.
_MAX_EXPANDED_SQUARE = 1e12
_NEAR_FLOOR = 100  # times the floor; which is still a ten-thousandth of a cluster's variance


@dataclass(frozen=True)
class StackedGaussians:
    """The four methods of a bound `Gaussian` without a prior, for the components of many runs.

    Every component holds a covariance of its own, as in "full" or "diag". The family's structure
    applies within each run. The methods take only the complete rows that this was made for.
    """

    family: Gaussian
    #: Which components belong to each run.
    runs: Segments
    #: The rows, unless they lie too far apart to be expanded.
    expanded: ExpandedRows | None

    params_type: ClassVar[type] = GaussianParams

    @classmethod
    def of(cls, family: Gaussian, rows: Array) -> Self:
        """Prepare these rows, at first for one run of one component."""
        floor = family._floor if family.reg_covar == "auto" else family.reg_covar
        with np.errstate(all="ignore"):
            expanded = ExpandedRows.of(rows, family.structure.diagonal)
            keeps_digits = expanded.largest_square(floor) < _MAX_EXPANDED_SQUARE
        return cls(family, Segments([1]), expanded if keeps_digits else None)

    def initial(self, rows: Array, resp: Array) -> GaussianParams:
        """Fit each starting cluster, with one extra row of the usual spread as in the family."""
        return self._params(self.family._with_extra_row(self.statistics(None, rows, resp)), None)

    def log_density(self, params: GaussianParams, rows: Array) -> Array:
        """Return ln N(x | μ, Σ) for every component of every run, (n, C)."""
        form = quadratic_form(params, "diag" if self.family.structure.diagonal else "full")
        if self.expanded is None:
            return backend(rows).evaluate(form, rows)
        return self.expanded.evaluate(form)

    def statistics(self, params: GaussianParams | None, rows: Array, resp: Array) -> Moments:
        """Return each component's count, mean and scatter."""
        if self.expanded is None:
            return Moments.of(rows, resp, self.family.structure.diagonal)
        return Moments.from_raw(self.expanded.moments(resp))

    def maximize(self, params: GaussianParams, stats: Moments, fixed: Fixed) -> GaussianParams:
        """Return the likeliest means and regularised covariances. Nothing may be fixed."""
        return self._params(stats, last=params.covariances)

    def is_near_collapse(self, params: GaussianParams) -> Array:
        """Return which components, (C,), have a conditional variance that is near the lowest."""
        family = self.family
        lowest = family._floor + (0.0 if family.reg_covar == "auto" else family.reg_covar)
        return (_NEAR_FLOOR * lowest * diagonals(params.precisions_cholesky) ** 2 > 1).any(axis=1)

    def _params(self, stats: Moments, last: Array | None) -> GaussianParams:
        """Return the means with each run's covariances. Raise `LinAlgError` if one is singular."""
        family, count, scatter = self.family, stats.count, stats.scatter
        stack = family.structure.fit_runs(self.runs, count, scatter, last, family._regularize)
        if stack.shape != scatter.shape:  # a sphere has one variance for all columns
            stack = stack.repeat(scatter.shape[1], axis=1)
        return GaussianParams(stats.mean, stack, inverse_factor(stack))
