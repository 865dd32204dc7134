"""Counts with more zeros than their distribution explains.

A value is a *structural* zero with probability π, and otherwise a count, which is 0 with
probability p₀. So a zero has the probability π + (1 − π)·p₀.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskem.core.statistics.base import Sums, join
from daskem.errors import ArgumentError
from daskem.families.base import Fixed, keep_fixed
from daskem.families.capabilities import AnyFamily
from daskem.families.composite.zero_inflated_step import halve_step, profile_step
from daskem.families.composite.zeros import WithZeros
from daskem.families.counts import COUNT_SUPPORT
from daskem.families.discrete.bernoulli import Bernoulli, Probabilities
from daskem.families.discrete.negative_binomial import (
    NegativeBinomial,
    from_quadratic,
    to_quadratic,
)
from daskem.families.discrete.poisson import Poisson
from daskem.families.exponential_family import inner_products
from daskem.families.fields import split_by_prefix
from daskem.kernels.arrays import Array, column_sums

_ONE_ZERO = np.zeros((1, 1))


@dataclass(frozen=True)
class ZeroInflatedParams:
    """The parameters of `ZeroInflated`."""

    zero: Probabilities  # of a structural 0 in each column
    count: Any  # the parameters of the family of the counts


@dataclass(frozen=True)
class ZeroInflated(WithZeros):
    """Counts that have more zeros than their distribution explains.

    Each column has its own probability of an extra zero, which is the field `zero.probs`. Otherwise
    the value is a count from `family`, which can also be 0. The fields of `family` are under
    `count`, as in `count.rates`.

    Parameters
    ----------
    family : Poisson or NegativeBinomial
        The distribution of the counts.
    """

    params_type = ZeroInflatedParams
    support = COUNT_SUPPORT
    has_whole_values = True

    def __post_init__(self) -> None:
        if not isinstance(self.family, Poisson | NegativeBinomial):
            raise ArgumentError(
                "ZeroInflated needs a family of counts: Poisson() or NegativeBinomial(). It got "
                f"{self.family!r}. For positive amounts, use Hurdle."
            )

    @property
    def may_overshoot(self) -> bool:  # type: ignore[override]
        """Whether the family estimates dispersions, which it does by Newton's method."""
        return isinstance(self.family, NegativeBinomial) and self.family.dispersion is None

    @property
    def _members(self) -> dict[str, AnyFamily]:
        """A `Bernoulli` for whether a value is a structural zero, and the family of the counts."""
        return {"zero.": Bernoulli(), "count.": self.family}

    def _pack(self, parts: Sequence[Any]) -> ZeroInflatedParams:
        """Return the parameters of the whole, given those of the zeros and the counts."""
        return ZeroInflatedParams(*parts)

    def _unpack(self, params: ZeroInflatedParams) -> Sequence[Any]:
        """Return the parameters of the structural zeros, and those of the counts."""
        return params.zero, params.count

    def initial(self, rows: Array, resp: Array) -> ZeroInflatedParams:
        """Start the family on the values above zero, and take the excess zeros as structural."""
        all_zeros, count = self._unpack(super().initial(rows, resp))
        return ZeroInflatedParams(Probabilities(self._excess(all_zeros.probs, count)), count)

    def log_density(self, params: ZeroInflatedParams, rows: Array) -> Array:
        """Return the log-probability of each row's observed values, (n, K)."""
        is_zero, nonzero = self._views(rows)
        log_zeros, log_counts, _ = self._log_chances(params)
        kinds = np.hstack([is_zero == 1, is_zero == 0]).astype(np.float64)
        of_kinds = inner_products(kinds, np.hstack([log_zeros, log_counts]))
        return of_kinds + self.family.log_density(params.count, nonzero)

    def statistics(self, params: ZeroInflatedParams, rows: Array, resp: Array) -> Any:
        """Return the numbers of zeros and of other values, joined with the family's statistics.

        Those cover the values above zero, and the expected number of zeros that are counts.
        """
        is_zero, nonzero = self._views(rows)
        kinds = Bernoulli().statistics(params.zero, is_zero, resp)
        n_zeros, _, _ = np.split(kinds.total, 3, axis=1)
        log_zeros, _, log_zero_counts = self._log_chances(params)
        n_zero_counts = n_zeros * np.exp(log_zero_counts - log_zeros)
        of_zeros = self.family.statistics(
            _by_cell(params.count), _ONE_ZERO, n_zero_counts.reshape(1, -1)
        )
        totals = _totals(self.family.statistics(params.count, nonzero, resp), n_zeros.shape)
        totals = totals + _totals(of_zeros, (n_zeros.size, 1)).reshape(*n_zeros.shape, -1).mT
        if self.may_overshoot:  # plain EM is very slow to tell structural zeros from dispersion
            totals = to_quadratic(params.count, totals)
        return join(kinds, Sums(column_sums(resp), totals.reshape(len(totals), -1)))

    def maximize(self, params: ZeroInflatedParams, stats: Any, fixed: Fixed) -> ZeroInflatedParams:
        """Take the family's M-step, and then the best π given its result (ECME; Liu and Rubin).

        Unlike plain EM, that reaches π = 0 where there is no inflation, and can leave it again.
        """
        fixed_zero, fixed_count = split_by_prefix(self._members, fixed)
        kinds, of_counts = stats.parts
        n_zeros, _, n_values = np.split(kinds.total, 3, axis=1)
        if self.may_overshoot:
            quadratic = _totals(of_counts, n_zeros.shape)
            of_counts = from_quadratic(params.count, quadratic)
        count = self.family.maximize(params.count, of_counts, fixed_count)
        if self.may_overshoot:
            is_free = ~np.any([np.zeros(len(n_zeros), bool), *fixed.values()], axis=0)
            count = profile_step(
                params.count,
                quadratic,
                n_zeros=n_zeros,
                n_values=n_values,
                is_free=is_free,
                otherwise=count,
            )
        shares = np.divide(n_zeros, n_values, out=np.zeros(n_zeros.shape), where=n_values > 0)
        probs = np.where(n_values > 0, self._excess(shares, count), params.zero.probs)
        probs = keep_fixed("probs", probs, params.zero, fixed_zero)
        return ZeroInflatedParams(Probabilities(probs), count)

    def backtrack(self, old: ZeroInflatedParams, new: ZeroInflatedParams) -> ZeroInflatedParams:
        """Shorten the family's step, and that of π, which was made to follow it."""
        probs = np.stack([old.zero.probs, new.zero.probs])
        if self.may_overshoot:
            halved, count = halve_step(probs, old.count, new.count)
        else:
            halved, count = probs.mean(axis=0), self.family.backtrack(old.count, new.count)
        return ZeroInflatedParams(Probabilities(halved), count)

    def hedged(self, params: ZeroInflatedParams, stats: Any, share: float) -> ZeroInflatedParams:
        """Return parameters that allow any count, also where a sample showed only zeros."""
        probs = np.minimum(params.zero.probs, 1 - share / 100)
        count = self.family.hedged(params.count, stats.parts[1], share)
        return ZeroInflatedParams(Probabilities(probs), count)

    # These follow from the same model as the density and the statistics above.
    impute = WithZeros.impute
    sample_missing = WithZeros.sample_missing

    def _log_p0(self, count: Any) -> Array:
        """Return the log-probability that the family gives a count of 0, (K, d)."""
        shape = next(iter(vars(count).values())).shape
        return self.family.log_density(_by_cell(count), _ONE_ZERO).reshape(shape)

    def _log_chances(self, params: ZeroInflatedParams) -> tuple[Array, Array, Array]:
        """Return the log-probabilities, (K, d), of any zero, of a count, and of a count of 0."""
        with np.errstate(divide="ignore"):
            log_structural, log_counts = np.log(params.zero.probs), np.log1p(-params.zero.probs)
        log_zero_counts = log_counts + self._log_p0(params.count)
        return np.logaddexp(log_structural, log_zero_counts), log_counts, log_zero_counts

    def _excess(self, shares: Array, count: Any) -> Array:
        """Return the π under which zeros have these shares, (K, d), or 0 if counts give more."""
        above_zero = -np.expm1(self._log_p0(count))
        kept = np.divide(1 - shares, above_zero, out=np.ones(shares.shape), where=above_zero > 0)
        return 1 - kept.clip(0, 1)


def _by_cell(params: Any) -> Any:
    """Return parameters, (K, d), as those of K·d components of one column."""
    return replace(params, **{name: value.reshape(-1, 1) for name, value in vars(params).items()})


def _totals(stats: Any, shape: tuple[int, ...]) -> Array:
    """Return the sums in the statistics of counts as (K, sums, d), given the shape (K, d)."""
    k, d = shape
    return (stats.total if isinstance(stats, Sums) else stats).reshape(k, -1, d)
