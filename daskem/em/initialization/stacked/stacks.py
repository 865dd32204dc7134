"""The components of many runs, as those of one family, so that each call serves them all.

The components of each of R runs are laid one after the other, and the family sees all C of them.
"""

from dataclasses import dataclass, replace
from typing import Any, Self, TypeGuard

import numpy as np

from daskem.core.rows import Rows
from daskem.core.segments import Segments
from daskem.core.statistics.base import Statistics
from daskem.core.statistics.moments import Moments
from daskem.families import capabilities
from daskem.families.base import has_exact_m_step
from daskem.families.capabilities import AnyFamily
from daskem.families.elliptical.base import GaussianParams
from daskem.families.elliptical.covariance import Structure
from daskem.families.elliptical.gaussian import Gaussian
from daskem.families.elliptical.stacked import StackedGaussians
from daskem.families.fields import build_params, fields_of
from daskem.kernels.arrays import Array
from daskem.model.mixture import as_family_input
from daskem.storage.custom import families_in, is_custom


@dataclass(frozen=True)
class Stack:
    """Runs of a family whose components share no parameter, and which so can take them all."""

    #: What has the family's four methods for the stacked components.
    family: Any

    @classmethod
    def of(cls, family: AnyFamily, k: int, rows: Rows) -> Self | None:
        """Return the stack for runs on these complete rows, or None if it does not apply.

        Besides sharing nothing, the family must have an exact M-step and no prior. Its fields must
        be declared, and each must have an entry for every component.
        """
        if any(map(is_custom, families_in(family))):  # its M-step may tie components in any way
            return None
        n, d = rows.values.shape
        shares_parameters = any(each.shared for each in capabilities.domains(family).values())
        if not family.shapes(k, d) or shares_parameters or family.may_overshoot:
            return None
        family_input = as_family_input(family, rows)
        resp = np.full((n, k), 1 / k)
        params = family.initial(family_input, resp)
        fields = fields_of(family, params).values()
        arrays = [part for value in fields for part in (value if type(value) is list else [value])]
        is_stackable = (
            (type(params) is getattr(family, "params_type", None) or capabilities.members(family))
            and all(isinstance(array, np.ndarray) and array.shape[:1] == (k,) for array in arrays)
            and capabilities.penalty(family, params) == 0
            and has_exact_m_step(family, family.statistics(params, family_input, resp))
        )
        return cls(family) if is_stackable else None

    def family_of(self, runs: Segments) -> Any:
        """Return what has the family's methods for the components of these runs."""
        return self.family

    def take(self, params: Any, components: Array) -> Any:
        """Return the stacked parameters of only some components."""
        fields = {
            name: [part[components] for part in value] if type(value) is list else value[components]
            for name, value in fields_of(self.family, params).items()
        }
        return build_params(self.family, fields)

    def unstack(self, params: Any, stats: Any, components: slice) -> tuple[Any, Statistics]:
        """Return the parameters and the statistics of one run, as its own family has them."""
        positions = np.arange(components.start, components.stop)
        return self.take(params, positions), stats.take(positions)


@dataclass(frozen=True)
class GaussianStack(Stack):
    """Runs of Gaussians, whose covariances may share parameters within each run."""

    structure: Structure

    @staticmethod
    def suits(family: AnyFamily) -> TypeGuard[Gaussian]:
        """Return whether a family is Gaussian with no prior. A subclass may change any step."""
        return type(family) is Gaussian and not family.prior

    @classmethod
    def of(cls, family: AnyFamily, k: int, rows: Rows) -> Self | None:
        """Return the stack for runs on these complete rows, or None for any other family."""
        if not cls.suits(family):
            return None
        return cls(StackedGaussians.of(family, rows.values), family.structure)

    def family_of(self, runs: Segments) -> Any:
        """Return the stacked Gaussians with their structure applied within each of these runs."""
        return replace(self.family, runs=runs)

    def unstack(self, params: Any, stats: Any, components: slice) -> tuple[Any, Statistics]:
        """Return the parameters and the moments of one run, in the layout of its structure."""
        public = self.structure.public
        own = GaussianParams(
            means=params.means[components],
            covariances=public(params.covariances[components]),
            precisions_cholesky=public(params.precisions_cholesky[components]),
        )
        moments = Moments(
            stats.count[components], stats.mean[components], stats.scatter[components]
        )
        return own, self.structure.moments.from_moments(moments)


def stack_of(family: AnyFamily, k: int, rows: Rows) -> Stack | None:
    """Return the first kind of stack that applies to a family, or None if none does."""
    return GaussianStack.of(family, k, rows) or Stack.of(family, k, rows)
