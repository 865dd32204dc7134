"""EM with truncated E-steps for as long as they gain, and then with exact ones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskem.em.iteration.config import EMConfig
from daskem.em.iteration.lookahead import SampleLookahead
from daskem.em.iteration.momentum import MomentumEM
from daskem.em.iteration.plain import EMState
from daskem.em.iteration.stopping import StoppingRule
from daskem.families import capabilities
from daskem.families.base import has_exact_m_step
from daskem.kernels.arrays import Array, is_sparse
from daskem.kernels.threads import pass_cache
from daskem.model.mixture import Model
from daskem.model.size import work_per_row
from daskem.model.truncation.cells import CellTree
from daskem.model.truncation.e_step import MIN_RELATIVE_DENSITY, TruncatedResult
from daskem.model.truncation.shortlists import MAX_LISTED_SHARE, Shortlists
from daskem.passes.samples.weighted import WeightedSample

N_EXACT_ITERATIONS = 2  # at least so many end a run

# Finding a row's cell and choosing its pairs must cost far less than its exact E-step. That counts
# as its multiplications, plus some for each component's exponential.
MIN_COMPONENTS = 64
MIN_ROW_WORK = 1 << 15
_WORK_PER_EXPONENTIAL = 16
MIN_PASS_WORK = 1e9  # with less, compiling the kernels takes longer than they save

# While components move fast, lists that lag behind them lead to a worse optimum. So the walks for
# each listed component grow with the root of the last gain, from one at this gain for each column.
_GAIN_OF_ONE_WALK = 1e-4
_MAX_WALKS = 8

# Smaller cells have shorter lists. But the tree must be estimated from the sample, a list should
# serve many rows, and both must be cheap to send with each pass.
_CELLS_PER_COMPONENT = 8
_MIN_POINTS_PER_CELL = 4
_MIN_ROWS_PER_CELL = 64
_MAX_CELLS = 1 << 14
_MAX_TREE_VALUES = 1 << 20
_MIN_CELLS = 16

_N_PROBES = 128  # sampled rows, which show whether each has only a few likely components
_LIST_PER_LIKELY = 2  # a shortlist is at least so many times as long as one row's
_UNIT_QUANTILES = (0.001, 0.999)


@dataclass(frozen=True)
class TruncatedModel:
    """A proposal that asks for a model's truncated E-step."""

    model: Model
    shortlists: Shortlists


@dataclass(frozen=True)
class TruncatedEM:
    """The strategy that runs `MomentumEM` on truncated E-steps, while a run has `shortlists`.

    Those are dropped when the run would end, when it stops gaining, or when they grow too long to
    save time. The configured strategy then takes it to its end, with exact E-steps.
    """

    config: EMConfig
    lookahead: SampleLookahead

    def propose(self, run: EMState) -> Sequence[Model | TruncatedModel]:
        """Ask for the E-step of the candidate, which is truncated if the run has shortlists."""
        models = self.config.plain.propose(run)
        if run.shortlists is None:
            return models
        return [TruncatedModel(model, run.shortlists) for model in models]

    def advance(self, run: EMState, results: Sequence[Any]) -> EMState:
        """Advance the run by one pass, and update or drop any shortlists."""
        if run.shortlists is not None:
            return self._after_truncated(run, run.shortlists, results[0])
        config = self.config
        if run.n_truncated:
            rule = _AfterTruncation(config.plain.stopping_rule, run.n_truncated)
            config = replace(config, plain=replace(config.plain, stopping_rule=rule))
        return config.strategy(self.lookahead).advance(run, results)

    def _after_truncated(
        self, run: EMState, shortlists: Shortlists, result: TruncatedResult
    ) -> EMState:
        """Return the run after a truncated E-step."""
        if not run.history:
            # An exact E-step may still find a row for a component that starts far from them all.
            is_far = (result.e_step.counts == 0) & (run.model.weights > 0)
            if is_far.any() or not has_exact_m_step(run.model.family, result.e_step.stats):
                return replace(run, shortlists=None)
        advanced = MomentumEM(self.config.plain).advance(run, [result.e_step])
        if len(advanced.history) == run.n_truncated:  # the candidate was rejected
            return advanced
        if run.history and advanced.history[-1] <= run.history[-1]:
            # A plain step can lose if some row's component has left its shortlist. That row would
            # spoil the statistics of another, so the same candidate gets an exact E-step.
            return replace(run, shortlists=None, wrapper_state=None)
        run = replace(advanced, n_truncated=len(advanced.history))
        is_near_limit = run.n_iter >= self.config.plain.max_iter - N_EXACT_ITERATIONS
        if run.candidate is not None and not is_near_limit:
            centres = _centres(run.candidate)
            n_walks = _n_walks(run, centres.shape[1])
            updated = shortlists.updated(
                result.cell_counts, centres, n_walks=n_walks, seed=run.n_iter
            )
            if updated is not None:
                return replace(run, shortlists=updated)
        exact = replace(run, shortlists=None, converged=False, wrapper_state=None)
        return self.config.plain.m_step(exact)


@dataclass(frozen=True)
class _AfterTruncation:
    """A stopping rule that overlooks the rise from the last bound to the first exact value."""

    rule: StoppingRule
    n_truncated: int  # the values at the start of a history that are lower bounds

    def __call__(
        self, history: Sequence[float], scores: Sequence[float], n_rows: float, unit: float
    ) -> bool:
        """Return whether there have been enough exact iterations, and the rule holds."""
        if len(history) < self.n_truncated + N_EXACT_ITERATIONS:
            return False
        return self.rule(self._without_rise(history), self._without_rise(scores), n_rows, unit)

    def _without_rise(self, values: Sequence[float]) -> list[float]:
        """Return the values with the exact ones lowered, so that they go on from the last bound."""
        n = self.n_truncated
        return [*values[:n], *(value - (values[n] - values[n - 1]) for value in values[n + 1 :])]


def first_shortlists(
    model: Model, sample: WeightedSample, *, n_rows: int, row_work: int
) -> Shortlists | None:
    """Return the shortlists with which a run should start, or None if truncation would not pay.

    They list every component, so the first pass finds all that matter in each cell.
    """
    family, k, d = model.family, model.n_components, sample.rows.values.shape[1]
    row_work += _WORK_PER_EXPONENTIAL * k
    is_large = (
        k >= MIN_COMPONENTS and row_work >= MIN_ROW_WORK and n_rows * row_work >= MIN_PASS_WORK
    )
    # Hard k-means has exact bounds of its own.
    if not (is_large and capabilities.is_truncatable(family) and model.temperature > 0):
        return None
    if is_sparse(sample.rows.values) or capabilities.typical(family, model.params) is None:
        return None
    if model.has_covariates:
        return None
    rows = sample.rows.select(~np.isnan(sample.rows.values).any(axis=1) & (sample.labels < 0))
    n_cells = min(
        _CELLS_PER_COMPONENT * k,
        len(rows) // _MIN_POINTS_PER_CELL,
        n_rows * len(rows) // len(sample.rows) // _MIN_ROWS_PER_CELL,
        _MAX_TREE_VALUES // d,
        _MAX_CELLS,
    )
    # The other rows take exact E-steps, and if they are most of all, those decide the time.
    if n_cells < _MIN_CELLS or len(rows) < len(sample.rows) / 2:
        return None
    with pass_cache({}):
        _, resp = model.posterior(rows[:: max(len(rows) // _N_PROBES, 1)])
    is_likely = resp >= MIN_RELATIVE_DENSITY * resp.max(axis=1, keepdims=True)
    # An exact E-step pays once for what the components share, such as a tied covariance.
    pair_work = work_per_row(family, 1, d) + _WORK_PER_EXPONENTIAL
    if _LIST_PER_LIKELY * is_likely.sum(axis=1).mean() * pair_work > MAX_LISTED_SHARE * row_work:
        return None
    points = capabilities.coordinates(family, rows.values, rows.values)
    units = _units(points, capabilities.seeding_hints(family).scale_free)
    return Shortlists(CellTree.of(points, units, depth=n_cells.bit_length() - 1))


def _units(points: Array, is_scale_free: bool) -> Array:
    """Return the range of each column, (d,), or the widest for all if they share a unit."""
    low, high = np.quantile(points[:: max(len(points) >> 12, 1)], _UNIT_QUANTILES, axis=0)
    widest = (high - low).max() or 1.0
    return np.where(is_scale_free & (high > low), high - low, widest)


def _n_walks(run: EMState, n_columns: int) -> int:
    """Return how many new components to try for each that a shortlist keeps."""
    if run.n_iter == 0:
        return _MAX_WALKS
    gain = (run.history[-1] - run.history[-2]) / capabilities.score_unit(run.model.family)
    return math.ceil(min(math.sqrt(gain / n_columns / _GAIN_OF_ONE_WALK), _MAX_WALKS))


def _centres(model: Model) -> Array:
    """Return a point for each component, (K, d), in the coordinates that the cells divide."""
    typical = capabilities.typical(model.family, model.params)
    assert typical is not None
    return capabilities.coordinates(model.family, typical, typical)
