"""Find the coordinates in which a user's log-density has no second derivative.

The second differences of a smooth function hardly depend on their step. Near a corner, such as that
of |x − μ|, they depend on it strongly. They are compared by row, since sums can agree by chance.
"""

import numpy as np

from daskem.kernels.arrays import Array
from daskem.model.inference.coordinates import Coordinates
from daskem.model.inference.derivatives import Differences

_STEP_FACTORS = (1, 2, 4)  # two steps would agree for a row at one distance from a corner
# Of the largest second difference. A corner gives at least 0.3, and a smooth density about 1e-5.
_MAX_DISAGREEMENT = 0.2
_ROUNDING = 1e-4  # of a row's second difference, in natural units


def roughness_sums(differences: Differences) -> Array:
    """Return the rows' total range of second differences, and what is allowed, (2, K, m)."""
    sums = np.zeros((2, len(differences.resp), differences.coordinates.n_slots))
    for slot in range(sums.shape[2]):
        by_step = np.array([differences.of_each_row(slot, factor) for factor in _STEP_FACTORS])
        allowed = _MAX_DISAGREEMENT * np.abs(by_step).max(axis=0) + _ROUNDING
        sums[:, :, slot] = np.vecdot([np.ptp(by_step, axis=0), allowed], differences.resp)
    return sums


def mark_rough(coordinates: Coordinates, roughness: Array | None) -> Array:
    """Return a mask, (P,), of the coordinates that are not smooth, given any `roughness_sums`."""
    excess = np.zeros(coordinates.size + 1)
    if roughness is not None:
        np.add.at(excess, coordinates.index, roughness[0] - roughness[1])
    return (excess[:-1] > 0) & ~coordinates.is_at_limit
