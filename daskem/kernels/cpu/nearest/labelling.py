"""Choose the cheapest way to find the nearest centres.

Every way gives the labels that the exact distances give. So the choice changes no bit of a result,
whichever rows it was made on.
"""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from daskem.kernels.arrays import Array
from daskem.kernels.cpu import layout
from daskem.kernels.cpu.compiler.integers import HAS_BYTE_PRODUCT
from daskem.kernels.cpu.nearest import bounds, floats, quantized
from daskem.kernels.cpu.nearest.ranking import ranking_of
from daskem.kernels.cpu.tiles import TILE_ROWS
from daskem.kernels.quadratic import Quadratic
from daskem.kernels.threads import cached

#: Takes rows, (n, d), and an array, (n,), which it fills with their labels.
Labeller: TypeAlias = Callable[[Array, Array], object]

# Integers pay once a row's matrix product outweighs rounding that row and scanning its results.
_MIN_COLUMNS = 32
_MIN_CENTRES = 32
_MIN_ROWS = 512  # fewer do not repay rounding the centres
_MAX_BYTE_COLUMNS = 320  # with more, the errors of bytes rule out too few centres
_N_PROBES = 96  # rows, on which each way is tried
# What each step costs, in multiplications of the product of integers, by measurement.
_FLOAT_COST = 2.5  # of one multiplication in the product of floats
_BYTE_COST = 0.55  # of one in the product of bytes
_DOT_COST = 4  # of one column in a single dot product
_DISTANCE_COST = 20  # of one column in an exact distance
_CANDIDATE_COST = 1000  # of finding a candidate and judging it


def nearest_labels(form: Quadratic, rows: Array) -> Array:
    """Return each row's best Euclidean form, (n,), and of a tie the first.

    The rows are read-only, and in the form's precision.
    """
    k, d = form.centres.shape
    pays = d >= _MIN_COLUMNS and k >= _MIN_CENTRES and not form.offsets.any()
    chosen = cached(_no_choice_yet, form, rows.dtype)
    if pays and not chosen and len(rows) >= _MIN_ROWS:
        probes = layout.read_only(rows[:: len(rows) // _N_PROBES], rows.dtype)
        chosen.append(_cheapest_labeller(form, probes))
    labels = np.empty(len(rows), np.intp)
    (chosen[0] if chosen else partial(_label_in_floats, form))(rows, labels)
    return labels


def _no_choice_yet(form: Quadratic, dtype: np.dtype) -> list[Labeller]:
    """Return the list in which a pass keeps its choice for these forms and this type of rows."""
    return []


def _label_in_floats(form: Quadratic, rows: Array, labels: Array) -> None:
    """Label the rows by one matrix product of floats."""
    ranking = cached(ranking_of, form, rows.dtype, True)
    assert ranking is not None
    rounds_rows = ranking.origin.dtype != rows.dtype
    rounded = np.empty((TILE_ROWS, rows.shape[1]) if rounds_rows else 0, ranking.origin.dtype)
    floats.label(rows, ranking, rounded, labels)


def _cheapest_labeller(form: Quadratic, probes: Array) -> Labeller:
    """Try the integers on a few rows, under each bound, and return the way of least work."""
    k, d = form.centres.shape
    in_floats = partial(_label_in_floats, form)
    centres = bounds.integer_centres(form.centres, probes.dtype)
    if centres is None:
        return in_floats

    def cost(bound: quantized.Bound) -> float:
        """Return the work for one row under this bound."""
        labels = np.empty(len(probes), np.intp)
        n_products, n_distances = quantized.label(probes, centres, bound, labels)
        product = bound.n_axes * (d + k) or k * d * (_BYTE_COST if bound.in_bytes else 1)
        checks = n_products * (_DOT_COST * d + _CANDIDATE_COST) + n_distances * _DISTANCE_COST * d
        return float(product + checks / len(probes))

    # Axes must save half of the product, and more than 4·√K of them are seldom the cheapest.
    max_axes = int(min(k * d / (k + d) / 2, 4 * k**0.5))
    least, best = _FLOAT_COST * k * d, None
    for bound in reversed(list(bounds.projected_bounds(centres, max_axes))):
        if (work := cost(bound)) >= least:
            break  # and fewer axes would be worse still
        least, best = work, bound
    bytes_may_pay = HAS_BYTE_PRODUCT and d <= _MAX_BYTE_COLUMNS and least > _BYTE_COST * k * d
    if bytes_may_pay and (work := cost(bound := bounds.byte_bound(centres))) < least:
        least, best = work, bound
    if least > k * d and cost(bound := bounds.full_bound(centres)) < least:
        best = bound
    if best is None:
        return in_floats
    return lambda rows, labels: quantized.label(rows, centres, best, labels)
