"""Numbers that change when the code of a user's family does, which a checkpoint cannot store."""

from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np

from daskem.em.fit import FitState
from daskem.errors import DaskemError
from daskem.kernels.arrays import Array
from daskem.kernels.blas import single_threaded_blas


def family_fingerprint(state: Any) -> Array:
    """Run each fit's family on a few rows of its sample, and return all the numbers that result.

    `state` is that of one fit, or a tuple with that of each candidate of a search.
    """
    states = state if isinstance(state, tuple) else [state]
    fits = [getattr(each, "progress", each) for each in states]
    with single_threaded_blas(), np.errstate(all="ignore"):
        results = [_results(fit) for fit in fits if isinstance(fit, FitState)]
    return np.concatenate([np.zeros(0), *_numbers(results)])


def _results(fit: FitState) -> list[Any]:
    """Return the E-step on the probe, the log prior, and the M-step from the last statistics."""
    if fit.probe is None:
        return []
    run = fit.runs[0]
    results = [fit.probe.summary(run.model), run.model.family.penalty(run.model.params)]
    if run.summary is None:
        return results
    try:
        return [*results, run.model.m_step(run.summary.counts, run.summary.stats).params]
    except DaskemError:
        return results


def _numbers(value: Any) -> Iterator[Array]:
    """Yield the numbers in nested lists and dataclasses, as flat arrays."""
    if isinstance(value, Real | np.ndarray):
        yield np.asarray(value, np.float64).ravel()
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _numbers(item)
    elif hasattr(value, "__dict__"):
        yield from _numbers(list(vars(value).values()))
