"""Starts for latent class models: the best of many short EM runs from random parameters.

Discrete rows form no clumps for k-means to find, and their likelihood has many local maxima that
differ only late in a run. Many short runs are the usual remedy (Biernacki, Celeux and Govaert,
2003). They are cheap here, since equal rows are merged, and since all runs take each step together,
as one model that holds the components of all of them.
"""

from typing import Any

import numpy as np

from daskem.families import capabilities
from daskem.families.base import Family
from daskem.kernels.arrays import Array, is_sparse
from daskem.model.mixture import as_tile
from daskem.passes.weighted_sample import WeightedSample

_MOST_ROWS = 2000  # distinct ones
_MOST_RUNS, _FEWEST_RUNS = 48, 4
_STEPS = (25, 30, 40)  # in each stage; the better half of the runs goes on to the next
_MOST_WORK = 2.5e8  # of components × steps × the values in all rows, with the two costs below
_SOFTMAX_WORK = 20  # a responsibility costs as much as about so many columns
_M_STEP_WORK = 50  # a parameter costs as much as so many values, which tells for sparse rows
_SEED_ROWS = 5  # from which a component starts; many more would make all components alike
_SAME = 0.01  # nats between two runs that are taken to have reached the same maximum


def best_short_runs(
    family: Family[Any, Any], drawn: WeightedSample, k: int, seed: int
) -> tuple[WeightedSample, list[Array]]:
    """Return some rows, and their responsibilities, (n, K), under each run, the best run first.

    There are none if the family has no discrete column, or if the runs would cost too much.
    """
    if np.isinf(capabilities.outcomes(family, drawn.rows.values.shape[1]).per_column).all():
        return drawn, []
    rng = np.random.default_rng(seed)
    drawn = _distinct_rows(drawn, rng)
    n = len(drawn.weights)
    steps_per_run = sum(steps / 2**stage for stage, steps in enumerate(_STEPS))
    step_work = (
        drawn.rows.values.size + _SOFTMAX_WORK * n + _M_STEP_WORK * drawn.rows.values.shape[1]
    )
    run_work = k * steps_per_run * step_work
    n_runs = min(int(_MOST_WORK / run_work), _MOST_RUNS)
    if n_runs < _FEWEST_RUNS:
        return drawn, []

    rows, sample = as_tile(family, drawn.rows), drawn.clustered(np.zeros(n, np.intp))
    chances = drawn.weights**0.5 / (drawn.weights**0.5).sum()  # so that rare rows seed some too
    seeds = sample.rows[rng.choice(n, n_runs * k * _SEED_ROWS, p=chances)]
    params = family.initial(seeds, np.eye(n_runs * k).repeat(_SEED_ROWS, axis=0))
    mixing = np.full((n_runs, k), 1 / k)
    for n_steps in _STEPS:
        for _ in range(n_steps):
            scores, resp = _e_step(family, params, mixing, rows)
            params, mixing = _m_step(family, params, resp, drawn)
        totals = np.nan_to_num(drawn.weights @ scores, nan=-np.inf)
        better = np.argsort(-totals, kind="stable")[: (len(totals) + 1) // 2]
        totals, resp = totals[better], resp[:, better]
        params = family.initial(sample.rows, resp.reshape(n, -1) + 1e-12)
        params, mixing = _m_step(family, params, resp, drawn)
    new = np.append(True, -np.diff(totals) > _SAME) & (totals > -1e300)
    return drawn, [resp[:, run] for run in np.flatnonzero(new)]


def _distinct_rows(drawn: WeightedSample, rng: np.random.Generator) -> WeightedSample:
    """Merge equal rows, and if that leaves too many, keep a random part."""
    if not is_sparse(drawn.rows.values):
        comparable = np.nan_to_num(drawn.rows.values, nan=np.inf)
        _, firsts, groups = np.unique(comparable, axis=0, return_index=True, return_inverse=True)
        drawn = drawn.subsample(firsts, drawn.weights[firsts] / np.bincount(groups, drawn.weights))
    if len(drawn.weights) <= _MOST_ROWS:
        return drawn
    chances = np.minimum(_MOST_ROWS * drawn.weights / drawn.weights.sum(), 1.0)
    kept = np.flatnonzero(rng.random(len(chances)) < chances)
    return drawn.subsample(kept, chances[kept])


def _e_step(
    family: Family[Any, Any], params: Any, mixing: Array, rows: Array
) -> tuple[Array, Array]:
    """Return each row's log-likelihood in each run, (n, runs), and its shares, (n, runs, K)."""
    joint = family.log_density(params, rows).reshape(-1, *mixing.shape) + np.log(mixing)
    top = joint.max(axis=2, keepdims=True)
    shares = np.exp(np.maximum(joint - top, -100))  # so that no component becomes empty
    total = shares.sum(axis=2, keepdims=True)
    return (top + np.log(total))[:, :, 0], shares / total


def _m_step(
    family: Family[Any, Any], params: Any, resp: Array, drawn: WeightedSample
) -> tuple[Any, Array]:
    """Return the parameters of all runs' components, and each run's weights, (runs, K)."""
    mass = resp * drawn.weights[:, None, None]
    stats = family.statistics(params, as_tile(family, drawn.rows), mass.reshape(len(mass), -1))
    return family.maximize(params, stats, {}), mass.sum(axis=0) / drawn.weights.sum()
