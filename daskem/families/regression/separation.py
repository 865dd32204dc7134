"""The check for perfect separation, under which a logistic regression has no finite estimate."""

from typing import Any

import numpy as np
from scipy.optimize import linprog

from daskem.core.columns.design import Design
from daskem.errors import DataError
from daskem.families.regression.working import RegressionRows
from daskem.kernels.arrays import Array

# For each term. With fewer of the rarer outcome, a sample may be separated though the data is not.
_MIN_OUTCOMES_OF_A_PART = 20
_FIRST_ROWS = 250  # of each outcome; if these overlap, as they nearly always do, so do all rows
_MIN_SHARE = 1e-6  # of the largest coefficient, below which a term plays no part


def check_not_separated(
    sample: RegressionRows, design: Design, *, response: Any, has_all_rows: bool
) -> None:
    """Raise `DataError` if the predictors tell all successes from all failures, and name them."""
    has_successes = (sample.response > 0)[:, 0]
    has_failures = (sample.response < sample.trials)[:, 0]
    n_rarer = min(has_successes.sum(), has_failures.sum())
    if not has_all_rows and n_rarer < _MIN_OUTCOMES_OF_A_PART * (1 + len(design.terms)):
        return
    if not n_rarer:
        outcome = "failures" if has_failures.any() else "successes"
        raise DataError(
            f"The response {response!r} holds only {outcome}, so its odds cannot be estimated. It "
            "needs both successes and failures."
        )
    terms = (sample.terms - design.means) / np.sqrt(design.covariance.diagonal())
    is_used = _separating_terms(terms[has_successes], terms[has_failures])
    if is_used.any():
        raise DataError(
            f"There is perfect separation: {design.list_columns(is_used)} can tell every success "
            f"in {response!r} from every failure, so no finite coefficients fit best. Leave such "
            "a predictor out."
        )


def _separating_terms(successes: Array, failures: Array) -> Array:
    """Return a mask, (p,), of few terms that separate two sets of rows, or of none if none do."""
    is_above = successes.min(axis=0) > failures.max(axis=0)
    separates_alone = is_above | (successes.max(axis=0) < failures.min(axis=0))
    if separates_alone.any():
        return separates_alone
    if not _plane_between(successes[:_FIRST_ROWS], failures[:_FIRST_ROWS]).any():
        return separates_alone
    sizes = np.abs(_plane_between(successes, failures))
    return sizes > _MIN_SHARE * sizes.max()


def _plane_between(successes: Array, failures: Array) -> Array:
    """Return the slopes, (p,), of least total size that part two sets of rows, or else zeros."""
    signs = np.repeat([1.0, -1.0], [len(successes), len(failures)])[:, None]
    signed = signs * np.vstack([successes, failures])
    p = signed.shape[1]
    # The unknowns are the intercept, and the positive and the negative part of each slope.
    solution = linprog(
        np.append(0.0, np.ones(2 * p)),
        A_ub=-np.hstack([signs, signed, -signed]),
        b_ub=-np.ones(len(signs)),
        bounds=[(None, None), *[(0, None)] * (2 * p)],
    )
    return solution.x[1 : p + 1] - solution.x[p + 1 :] if solution.success else np.zeros(p)
