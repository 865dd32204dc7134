"""Work on only those pairs of a row and a component that matter, one component at a time.

On wide data a row belongs to one or two of hundreds of components. So the E-step estimates all
log-densities in float32, and computes in float64 only those that could change its result. Large
jobs do that in compiled kernels. Small ones, and rows with missing values, do it in NumPy.
"""

import operator
from collections.abc import Iterator
from functools import reduce
from itertools import pairwise

import numpy as np

from daskem.core.statistics.e_step_result import BatchResult, EStepResult
from daskem.families.factors.components import Components, FactorParams
from daskem.families.factors.expanded import Expansion
from daskem.families.factors.moments import FactorMoments
from daskem.kernels import Batch, is_compiling, pair_kernels
from daskem.kernels.arrays import Array, has_missing, working_dtype
from daskem.kernels.pairs import Pairs
from daskem.kernels.threads import cached

_TILE_CELLS = 1 << 17  # of the rows that one component takes at a time, which stay in the cache
_BATCH_CELLS = 1 << 21  # of a (K, n) array, which bounds the memory
_MAX_RELATIVE_ERROR = 1e-11  # of a float64 estimate that may stand as a log-density
_LOG_UNDERFLOW = -745.0  # the exponential of anything less is 0


def pairs_above(resp: Array, share: float) -> Pairs:
    """Return the pairs of `resp`, (n, K), that exceed a share of their component's largest."""
    return Pairs.where(share * resp.max(axis=0, initial=0)[:, None] < resp.T)


def tiles(pairs: Pairs, rows: Array) -> Iterator[tuple[int, slice, Array]]:
    """Yield a component, the place of some of its pairs, and a copy of their rows."""
    step = max(_TILE_CELLS // rows.shape[1], 1)
    for k, (start, end) in enumerate(pairwise(pairs.starts.tolist())):
        for first in range(start, end, step):
            tile = slice(first, min(first + step, end))
            yield k, tile, rows.take(pairs.rows[tile], axis=0)


def log_densities(components: Components, rows: Array, pairs: Pairs) -> Array:
    """Return the exact log-density of each pair, (m,)."""
    if is_compiling() and not has_missing(rows):
        return pair_kernels().evaluate_factors(components.form, rows, pairs)
    logs = np.empty(len(pairs.rows))
    for k, tile, values in tiles(pairs, rows):
        logs[tile] = components.log_density(k, values)
    return logs


def moments(components: Components, rows: Array, pairs: Pairs, resp: Array) -> FactorMoments:
    """Return all K components' moments, given a positive responsibility for each pair, (m,)."""
    if is_compiling() and not has_missing(rows):
        sums = pair_kernels().factor_moments(components.form, rows, pairs, resp)
        return FactorMoments.of_complete_rows(components, sums)
    params = components.params
    empty = FactorMoments.zeros(params)
    totals = [empty] * len(params.means)
    for k, tile, values in tiles(pairs, rows):
        of_tile = FactorMoments.of(params, k, components.posterior(k, values), resp[tile])
        totals[k] = of_tile if totals[k] is empty else totals[k] + of_tile
    return FactorMoments.concat(totals)


def all_log_densities(params: FactorParams, rows: Array) -> Array:
    """Return every pair's log-density, (n, K): its float64 estimate, unless that is inexact."""
    components = cached(Components.of, params)
    distances, errors = cached(Expansion.of, components, np.float64).distances(rows)
    is_exact = errors < _MAX_RELATIVE_ERROR * (distances + rows.shape[1])
    pairs = Pairs.where(~is_exact)
    logs = components.log_peaks[:, None] - distances / 2
    logs[pairs.components, pairs.rows] = log_densities(components, rows, pairs)
    return logs.T


def top_log_densities(params: FactorParams, log_weights: Array, rows: Array, m: int) -> Array:
    """Return the log-densities, (n, K), with −∞ where that changes no score and none of a top m."""
    components = cached(Components.of, params)
    k = len(log_weights)
    lower, upper = _joint_bounds(components, log_weights, Batch(rows))
    threshold = lower.max(axis=0) + _log_negligible(k, rows)
    if m > 1:
        threshold = np.minimum(threshold, np.sort(lower, axis=0)[-min(m, k)])
    pairs = Pairs.where(~(upper < threshold))
    logs = np.full((k, len(rows)), -np.inf)
    logs[pairs.components, pairs.rows] = log_densities(components, rows, pairs)
    return logs.T


def e_step(params: FactorParams, log_weights: Array, batch: Batch) -> BatchResult:
    """Run the E-step of a batch of complete rows, on the pairs that are not negligible."""
    components = cached(Components.of, params)
    n_rows = len(batch.rows)
    step = -(-n_rows // -(-n_rows * len(log_weights) // _BATCH_CELLS))
    results = []
    for start in range(0, n_rows, step):
        part = batch.take(slice(start, start + step))
        pairs = _candidates(components, log_weights, part)
        results.append(_e_step_on_pairs(components, log_weights, part, pairs))
    total = reduce(operator.add, (result.e_step for result in results))
    resp = [result.resp for result in results if result.resp is not None]
    return BatchResult(total, np.concatenate(resp) if resp else None)


def _e_step_on_pairs(
    components: Components, log_weights: Array, batch: Batch, pairs: Pairs
) -> BatchResult:
    """Run the E-step of a batch as if all other pairs had a density of zero."""
    n, k = len(batch.rows), len(log_weights)
    joints = log_densities(components, batch.rows, pairs) + log_weights[pairs.components]
    if batch.other_logs is not None:
        joints += batch.other_logs[pairs.rows, pairs.components]
    noise = -np.inf if batch.noise is None else batch.noise
    tops = np.full(n, noise)
    np.maximum.at(tops, pairs.rows, joints)
    densities = np.exp(joints - tops[pairs.rows])
    noise_densities = np.exp(noise - tops)
    totals = np.bincount(pairs.rows, densities, n) + noise_densities
    weights = np.ones(n) if batch.weights is None else batch.weights
    resp = densities * (weights / totals)[pairs.rows]

    held = np.flatnonzero(resp > 0)
    stats = moments(components, batch.rows, pairs.take(held), resp[held])
    counts = stats.count
    if batch.noise is not None:
        counts = np.append(counts, (weights * noise_densities / totals).sum())
    score = float((weights * (tops + np.log(totals))).sum())
    all_resp = None
    if batch.other_logs is not None:
        all_resp = np.zeros((n, k))
        all_resp[pairs.rows, pairs.components] = resp
    return BatchResult(EStepResult(float(weights.sum()), score, counts, stats), all_resp)


def _candidates(components: Components, log_weights: Array, batch: Batch) -> Pairs:
    """Return the pairs that may matter to their row's score, or to their component's moments."""
    lower, upper = _joint_bounds(components, log_weights, batch)
    with np.errstate(invalid="ignore"):
        upper -= lower.max(axis=0, initial=-np.inf if batch.noise is None else batch.noise)
        # A component that is far from all rows keeps its nearest, and so can still move to them.
        best = upper.max(axis=1, keepdims=True).clip(_LOG_UNDERFLOW, 0)
        return Pairs.where(~(upper < best + _log_negligible(len(log_weights), batch.rows)))


def _joint_bounds(components: Components, log_weights: Array, batch: Batch) -> tuple[Array, Array]:
    """Return lower and upper bounds, (K, n), of the joint log-densities. NaN means no bound."""
    distances, errors = cached(Expansion.of, components, np.float32).distances(batch.rows)
    with np.errstate(all="ignore"):
        offsets = (components.log_peaks + log_weights).astype(np.float32)
        joints = np.multiply(distances, -0.5, out=distances)
        joints += offsets[:, None]
        errors *= 0.5
        if batch.other_logs is not None:
            joints = joints + batch.other_logs.T
        return joints - errors, np.add(joints, errors, out=joints)


def _log_negligible(n_components: int, rows: Array) -> float:
    """Return the log-responsibility below which all components together are lost in rounding."""
    return float(np.log(np.finfo(working_dtype(rows.dtype)).eps / n_components))
