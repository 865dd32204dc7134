"""The Gaussians of many runs of EM on the same few rows, as one set of parameters."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from daskem.core.matrices import as_matrix, inverse_factor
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


@dataclass(frozen=True)
class StackedGaussians:
    """The four methods of a bound `Gaussian` without a prior, for many runs of k components.

    Every component holds a covariance of its own, as in "full" or "diag". The family's structure
    applies within each run. The methods take only the complete rows that this was made for.
    """

    family: Gaussian
    k: int
    #: The rows, unless they lie too far apart to be expanded.
    expanded: ExpandedRows | None

    params_type: ClassVar[type] = GaussianParams

    @classmethod
    def of(cls, family: Gaussian, k: int, rows: Array) -> Self:
        """Prepare runs of k components on these rows."""
        floor = family._floor if family.reg_covar == "auto" else family.reg_covar
        with np.errstate(all="ignore"):
            expanded = ExpandedRows.of(rows, family.structure.diagonal)
            keeps_digits = expanded.largest_square(floor) < _MAX_EXPANDED_SQUARE
        return cls(family, k, expanded if keeps_digits else None)

    def initial(self, rows: Array, resp: Array) -> GaussianParams:
        """Fit each starting cluster, with one extra row of the usual spread as in the family."""
        stats = self.statistics(None, rows, resp)
        scatter = stats.scatter + as_matrix(self.family.spread, stats.scatter)
        return self._params(stats.mean, stats.count + 1, scatter, last=None)

    def log_density(self, params: GaussianParams, rows: Array) -> Array:
        """Return ln N(x | μ, Σ) for every component of every run, (n, R·K)."""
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
        return self._params(stats.mean, stats.count, stats.scatter, last=params.covariances)

    def _params(
        self, means: Array, count: Array, scatter: Array, last: Array | None
    ) -> GaussianParams:
        """Return the means with each run's covariances. Raise `LinAlgError` if one is singular."""
        family = self.family
        stack = family.structure.fit_runs(self.k, count, scatter, last, family._regularize)
        if stack.shape != scatter.shape:  # a sphere has one variance for all columns
            stack = stack.repeat(scatter.shape[1], axis=1)
        return GaussianParams(means, stack, inverse_factor(stack))
