"""Numbers that change when the code of a user's family does, which a checkpoint cannot store."""

from collections.abc import Iterator
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np

from daskem.em.fit import FitState
from daskem.em.selection import CandidateState
from daskem.errors import DaskemError
from daskem.families import capabilities
from daskem.kernels.arrays import Array
from daskem.kernels.blas import single_threaded_blas

# Processors round differently, and a numerical M-step magnifies that.
_RELATIVE_TOLERANCE = 1e-6
_ABSOLUTE_TOLERANCE = 1e-9


def family_fingerprint(state: Any) -> Array:
    """Run each fit's family on a few rows of its sample, and return all the numbers that result.

    `state` is that of one fit, or a tuple with that of each candidate of a search.
    """
    with single_threaded_blas(), np.errstate(all="ignore"):
        results = [_run_family(fit) for fit in _fit_states(state)]
    return np.concatenate([np.zeros(0), *_flat_arrays(results)])


def is_same_fingerprint(found: Array, stored: Array) -> bool:
    """Return whether two fingerprints differ by no more than rounding."""
    return found.shape == stored.shape and np.allclose(
        found, stored, rtol=_RELATIVE_TOLERANCE, atol=_ABSOLUTE_TOLERANCE, equal_nan=True
    )


def _fit_states(state: Any) -> list[FitState]:
    """Return the state of a single fit, or those of a search's candidates that have not failed."""
    if isinstance(state, FitState):
        return [state]
    return [candidate.progress for candidate in state if isinstance(candidate, CandidateState)]


def _run_family(fit: FitState) -> list[Any]:
    """Return a fit's log-likelihood and statistics of its probe rows, its log prior and its M-step.

    What the fit has not reached yet is left out.
    """
    if fit.probe is None:
        return []
    run = fit.runs[0]
    model = run.model
    on_probe = fit.probe.e_step(model)
    results = [on_probe.score, on_probe.stats, capabilities.penalty(model.family, model.params)]
    if run.e_step_result is not None:
        with suppress(DaskemError):  # which the fit itself reports, if it takes that step
            results.append(model.m_step(run.counts, run.stats).params)
    return results


def _flat_arrays(value: Any) -> Iterator[Array]:
    """Yield the numbers in nested lists and dataclasses, as flat arrays."""
    if isinstance(value, Real | np.ndarray):
        yield np.asarray(value, np.float64).ravel()
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _flat_arrays(item)
    elif hasattr(value, "__dict__"):
        yield from _flat_arrays(list(vars(value).values()))
