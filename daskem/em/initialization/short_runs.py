"""Starts for latent class models: the best of many short EM runs from random parameters.

Discrete rows form no clumps for k-means to find, and their likelihood has many local maxima that
differ only late in a run. Many short runs are the usual remedy (Biernacki, Celeux and Govaert,
2003). They are cheap here, since equal rows are merged, and since all runs take each step together,
as one set of parameters that holds the components of all of them.
"""

from typing import Any

import numpy as np

from daskem.families import capabilities
from daskem.families.base import Family
from daskem.kernels.arrays import Array, is_sparse
from daskem.model.mixture import as_family_input
from daskem.passes.samples.weighted import WeightedSample

_MAX_DISTINCT_ROWS = 2000  # each step holds their responsibilities under every run
_MAX_RUNS = 48  # an optimum that one start in ten reaches is then missed under once in a hundred
_MIN_RUNS = 4  # fewer add nothing to the search's other starts
_STEPS_PER_STAGE = (25, 30, 40)  # after each stage, only the better half of the runs goes on
# Work is components × steps × the values in all rows, with two other costs counted as values.
_MAX_WORK = 2.5e8  # which keeps the runs to a fraction of a second
_VALUES_PER_RESPONSIBILITY = 20
_VALUES_PER_PARAMETER = 50  # the M-step's cost, which is most of a step on wide, sparse rows
_ROWS_PER_START = 5  # of a component; many more would make all components alike
_SAME_MAXIMUM = 0.01  # nats, within which two runs are taken to have reached the same maximum
_MIN_LOG_RESP = -100  # so that no component becomes empty


def best_short_runs(
    family: Family[Any, Any], sample: WeightedSample, k: int, seed: int
) -> tuple[WeightedSample, list[Array]]:
    """Return some rows, and their responsibilities, (n, K), at each maximum found, the best first.

    There are no maxima if the family has no discrete column, or if the runs would cost too much.
    """
    if np.isinf(capabilities.outcomes(family, sample.rows.values.shape[1]).per_column).all():
        return sample, []
    rng = np.random.default_rng(seed)
    sample = _limit_rows(_merge_equal_rows(sample), rng)
    n_runs = _affordable_runs(sample, k)
    if n_runs < _MIN_RUNS:
        return sample, []

    n = len(sample.rows)
    rows = as_family_input(family, sample.rows)
    complete_rows = sample.clustered(np.zeros(n, np.intp)).view(family.row_roles)
    chances = sample.weights**0.5 / (sample.weights**0.5).sum()  # so that rare rows start some too
    chosen = rng.choice(n, n_runs * k * _ROWS_PER_START, p=chances)
    one_hot = np.eye(n_runs * k).repeat(_ROWS_PER_START, axis=0)
    params = family.initial(complete_rows[chosen], one_hot)
    mixing = np.full((n_runs, k), 1 / k)
    for n_steps in _STEPS_PER_STAGE:
        for _ in range(n_steps):
            scores, resp = _e_step(family.log_density(params, rows), mixing)
            params, mixing = _m_step(family, params, sample, resp=resp)
        totals = np.nan_to_num(sample.weights @ scores, nan=-np.inf)
        better_half = np.argsort(-totals, kind="stable")[: (len(totals) + 1) // 2]
        totals = totals[better_half]
        resp = resp[:, better_half]
        # A family cannot drop components, so it starts the remaining ones afresh.
        params = family.initial(complete_rows, resp.reshape(n, -1) + 1e-12)
        params, mixing = _m_step(family, params, sample, resp=resp)

    is_new_maximum = np.append(True, -np.diff(totals) > _SAME_MAXIMUM)
    is_valid = totals > -1e300
    return sample, [resp[:, run] for run in np.flatnonzero(is_new_maximum & is_valid)]


def _merge_equal_rows(sample: WeightedSample) -> WeightedSample:
    """Keep one of each set of equal dense rows, with the weight of them all."""
    if is_sparse(sample.rows.values):
        return sample
    columns = np.hstack([sample.rows.values, *sample.rows.column_arrays.values()])
    comparable = np.nan_to_num(columns, nan=np.inf)
    _, firsts, groups = np.unique(comparable, axis=0, return_index=True, return_inverse=True)
    return sample.subsample(firsts, sample.weights[firsts] / np.bincount(groups, sample.weights))


def _limit_rows(sample: WeightedSample, rng: np.random.Generator) -> WeightedSample:
    """Keep a random part of the rows, in proportion to their weights, if they are too many."""
    if len(sample.rows) <= _MAX_DISTINCT_ROWS:
        return sample
    chances = np.minimum(_MAX_DISTINCT_ROWS * sample.weights / sample.weights.sum(), 1.0)
    kept = np.flatnonzero(rng.random(len(chances)) < chances)
    return sample.subsample(kept, chances[kept])


def _affordable_runs(sample: WeightedSample, k: int) -> int:
    """Return how many runs of k components on these rows stay within the limit of work."""
    values = sample.rows.values
    n, d = values.shape
    mean_steps = sum(n_steps / 2**stage for stage, n_steps in enumerate(_STEPS_PER_STAGE))
    work_per_step = values.size + _VALUES_PER_RESPONSIBILITY * n + _VALUES_PER_PARAMETER * d
    return min(int(_MAX_WORK / (k * mean_steps * work_per_step)), _MAX_RUNS)


def _e_step(log_densities: Array, mixing: Array) -> tuple[Array, Array]:
    """Return each row's log-likelihood in each run, (n, runs), and responsibilities, (n, runs, K).

    `log_densities` is (n, runs × K), and `mixing` holds the weights of each run, (runs, K).
    """
    joint = log_densities.reshape(-1, *mixing.shape) + np.log(mixing)
    largest = joint.max(axis=2, keepdims=True)
    ratios = np.exp(np.maximum(joint - largest, _MIN_LOG_RESP))
    totals = ratios.sum(axis=2, keepdims=True)
    return (largest + np.log(totals))[:, :, 0], ratios / totals


def _m_step(
    family: Family[Any, Any], params: Any, sample: WeightedSample, resp: Array
) -> tuple[Any, Array]:
    """Return the next parameters of all runs' components, and each run's weights, (runs, K)."""
    weighted_resp = resp * sample.weights[:, None, None]
    rows = as_family_input(family, sample.rows)
    stats = family.statistics(params, rows, weighted_resp.reshape(len(resp), -1))
    return family.maximize(params, stats, {}), weighted_resp.sum(axis=0) / sample.weights.sum()
