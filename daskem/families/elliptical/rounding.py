"""Columns whose values were rounded, such as ages in years or prices in steps of five cents.

A normal density that sits on one such value is higher there than any probability can be. A prior
keeps it finite, but too weakly to keep a fit from preferring it to the real groups.
"""

import numpy as np

from daskem.kernels.arrays import Array

_MIN_SHARE_ON_GRID = 0.75  # of the distinct values; the others may be imputed means or fill values
_TOLERANCE = 0.01  # in steps, which allows for values that were stored in float32
_N_TESTED = 20  # distinct values on each side of the origin; further out, a step's error adds up
# The least deviation of a component, in steps. At half a step, it gains only 0.014 nats a row by
# sitting on one value, where at the rounding error's own deviation it gains 0.33. But the values of
# a column with very few may well mark groups, so there the lower limit holds.
_MIN_DEVIATION_OF_MEASUREMENTS = 0.5
_MIN_DEVIATION_OF_LEVELS = 12**-0.5
_MAX_LEVELS = 4
_MAX_NARROW_DEVIATION = 1.0  # in steps; from here on, the sum over the grid is 1 to within 1e-8
_OFFSETS = np.arange(-7.0, 8.0)  # the grid points at which a narrower density is not negligible
_NO_GRID = 0.0, 0.0, 0.0


def find_grids(rows: Array) -> Array:
    """Return each column's origin, step and least deviation, (3, d), or zeros if it has no step."""
    return np.array([_find_grid(np.unique(column)) for column in rows.T]).T


def _find_grid(values: Array) -> tuple[float, float, float]:
    """Return the origin, step and least deviation of one column's sorted distinct values."""
    differences = np.diff(values)
    if not len(differences):
        return _NO_GRID
    # Where rows are few some grid points are empty, so the step is among the smaller differences.
    at = np.argsort(differences, kind="stable")[len(differences) // 3]
    origin, step = values[at], differences[at]
    in_steps = (values[max(at - _N_TESTED, 0) : at + _N_TESTED] - origin) / step
    on_grid = np.abs(in_steps - np.round(in_steps)) < _TOLERANCE
    if on_grid.mean() <= _MIN_SHARE_ON_GRID:
        return _NO_GRID
    if len(values) <= _MAX_LEVELS:
        return origin, step, _MIN_DEVIATION_OF_LEVELS * step
    return origin, step, _MIN_DEVIATION_OF_MEASUREMENTS * step


def rounding_variances(grid: Array) -> Array:
    """Return the least variance that a component may have in each column, (d,)."""
    _, _, min_deviations = grid
    return min_deviations**2


def log_grid_sums(means: Array, variances: Array, grid: Array) -> Array:
    """Return ln Σ step · N(x | μ, σ²) over the grid, summed over the columns, (K,).

    Subtracting it from a component's log-density makes that a probability of each step. It is 0
    for a component that is wider than the steps. `means` and `variances` are (K, d).
    """
    origins, steps, _ = np.broadcast_to(grid[:, None], (3, *means.shape))
    narrow = variances < (_MAX_NARROW_DEVIATION * steps) ** 2
    centres = (means[narrow] - origins[narrow]) / steps[narrow]
    squares = variances[narrow] / steps[narrow] ** 2
    distances = _OFFSETS - (centres - np.round(centres))[:, None]
    exponents = -(distances**2) / (2 * squares[:, None])
    logs = np.zeros(means.shape)
    logs[narrow] = np.logaddexp.reduce(exponents, axis=1) - np.log(2 * np.pi * squares) / 2
    # A narrow density between two values, as at an imputed mean, has no sum to speak of.
    return np.maximum(logs, -1.0).sum(axis=1)
