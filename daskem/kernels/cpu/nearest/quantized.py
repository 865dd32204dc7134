"""Find the nearest centres in 16-bit integers, with bounds that keep the result exact.

A row's direction from an origin is rounded to integers, and so is each centre's. Their dot product
then gives the squared distance to within a known error. Three steps narrow the centres down:

1. One matrix product bounds all distances from below. It may use only a few principal axes,
   or only each number's first byte.
2. Each centre whose bound might beat the best so far gets a dot product over all columns.
3. Centres that are still too close to call are compared by their exact distances.

`bounds.py` prepares the arguments, and derives the errors.
"""

from typing import Any, NamedTuple

import numpy as np

from daskem.kernels.arrays import Array
from daskem.kernels.cpu.compiler.caching import kernel
from daskem.kernels.cpu.compiler.integers import (
    BLOCK_ROWS,
    dot_pairs,
    max_lanes,
    multiply_bytes,
    multiply_pairs,
)
from daskem.kernels.cpu.compiler.simd import (
    STRIP_BYTES,
    fill_strip,
    fma,
    item,
    load_strip,
    lowest_bit,
    mask_at_least,
    maximum,
    prefetch,
    store,
    sum_lanes,
)
from daskem.kernels.cpu.nearest.exact import four_from, squared_distance
from daskem.kernels.cpu.nearest.floats import CACHE_LINE_BYTES
from daskem.kernels.cpu.tiles import LINE_PADDING, buffer

#: A direction is multiplied by this before it is rounded. It leaves room below 2¹⁵ for the errors.
RADIUS = 32000.0
#: This share of a number covers what a few roundings to float32 do to it.
FLOAT32_SLACK = 1e-6
#: Within these lengths, in units of a usual centre's, float32 neither underflows nor overflows.
MIN_LENGTH, MAX_LENGTH = 1e-10, 1e12
STRIP = STRIP_BYTES // 4  # numbers in float32

_TILE_ROWS = 8 * BLOCK_ROWS  # enough to outweigh fetching a panel of centres into the first cache
_SPAN = 256  # centres whose candidates are listed together, before their products raise the bar
_LAST_BIT = -(1 << 63)


class IntegerCentres(NamedTuple):
    """K centres in integers.

    Let a row lie at length L from the origin, in units of 1 / `scale`, and let p be the dot product
    of its rounded direction with that of centre k. Then its squared distance from the origin, less
    that from the centre, is L·gain_k·(p ± `error`) + bias_k. A *limit* is an upper bound on that.
    """

    exact: Array  # (K, d), float64
    origin: Array  # (d,), in the rows' type
    scale: Any  # a power of two, in the rows' type
    directions: Array  # (K, pairs)
    gains: Array  # (1, K padded to strips), float32
    biases: Array  # likewise, rounded up by `FLOAT32_SLACK`, and −∞ in the padding
    error: float


class Bound(NamedTuple):
    """A matrix product whose results, times `unit` plus `error`, are at least the true ones.

    With axes, a direction stands for its coordinates on them, followed by the length of the rest.
    """

    n_axes: int  # or 0 to use the directions themselves
    axes: Array  # in panels
    axes_error: float  # of the length of a direction's coordinates
    centres: Array  # in panels
    error: float
    in_bytes: bool = False
    unit: float = 1.0


@kernel
def _length(vector: Array, line: int) -> float:
    """Return the length of a line of float32 that is padded to whole strips."""
    squares = fill_strip(vector, 0)
    for j in range(0, vector.shape[1], STRIP):
        values = load_strip(vector, line, j)
        squares = fma(values, values, squares)
    return float(np.sqrt(sum_lanes(squares)))


@kernel
def _quantize(
    rows: Array, centres: IntegerCentres, scratch: Array, lengths: Array, out: Array
) -> None:
    """Set the int16 `out` to the directions of a tile's rows, and `lengths` to their lengths.

    A length is rounded up, so no direction is longer than 1. It is NaN for a row that is too far.
    """
    d = rows.shape[1]
    origin, scale = centres.origin, centres.scale
    for t in range(len(rows)):
        for j in range(d):
            scratch[0, j] = (rows[t, j] - origin[j]) * scale
        length = max(_length(scratch, 0) * (1 + FLOAT32_SLACK * (1 + d / STRIP)), MIN_LENGTH)
        lengths[t] = length if length < MAX_LENGTH else np.nan
        if length < MAX_LENGTH:
            factor = np.float32(RADIUS / length)
            for j in range(d):
                out[t, j] = np.int16(np.int32(np.rint(scratch[0, j] * factor)))


@kernel
def _to_bytes(pairs: Array, out: Array) -> None:
    """Round pairs of int16 to their high bytes, plus 128, as `multiply_bytes` takes them."""
    source, target = pairs.reshape(-1).view(np.uint32), out.reshape(-1).view(np.uint32)
    for i in range(len(source)):
        rounded = np.uint32((source[i] ^ 0x8000_8000) + 0x0080_0080)
        high_bytes = np.uint32(rounded >> 8 & 0xFF | rounded >> 16 & 0xFF00)
        target[i] = high_bytes | high_bytes << 16


@kernel
def _multiply(a: Array, panels: Array, in_bytes: bool, out: Array, upcoming: Array) -> None:
    """Set `out` to the product of a tile of pairs and all panels. Prefetch `upcoming` meanwhile."""
    n_panels = len(panels) // (a.shape[1] + in_bytes)
    step = CACHE_LINE_BYTES // upcoming.itemsize
    share = upcoming.size // (n_panels * _TILE_ROWS // BLOCK_ROWS) + 1
    fetched = due = 0
    for panel in range(n_panels):
        for t in range(0, _TILE_ROWS, BLOCK_ROWS):
            due += share
            while fetched < due:
                prefetch(upcoming, fetched)
                fetched += step
            if in_bytes:
                multiply_bytes(a, t, panels, panel, out)
            else:
                multiply_pairs(a, t, panels, panel, out)


@kernel
def _append_residuals(coordinates: Array, bound: Bound, out: Array) -> None:
    """Set the int16 `out` to a tile's coordinates on the axes, and the most that they leave out."""
    for t in range(len(out)):
        for j in range(bound.n_axes):
            out[t, j] = np.int16(np.int32(np.rint(coordinates[t, j] * np.float32(1 / RADIUS))))
        within = max(_length(coordinates, t) / RADIUS**2 - bound.axes_error, 0.0)
        out[t, bound.n_axes] = np.rint(RADIUS * np.sqrt(max(1 - within**2, 0.0)))


@kernel
def _interval(product: float, error: float, gain: float, bias: float) -> tuple[float, float]:
    """Return the least and the most that gain·(product ± error) + bias is, with its rounding."""
    lowest = gain * (product - error) + bias * (1 + 3 * FLOAT32_SLACK)  # the bias is not positive
    return lowest, gain * (product + error) + bias


@kernel
def _to_limits(
    products: Array, bound: Bound, lengths: Array, centres: IntegerCentres, labels: Array
) -> None:
    """Turn a tile's products into upper limits in place, and label each row by its highest."""
    gains, biases, unit, error = centres.gains, centres.biases, bound.unit, bound.error
    for t in range(len(labels)):
        length = lengths[t]
        if np.isnan(length):
            continue
        tops = fill_strip(gains, -np.inf)
        for k in range(0, gains.shape[1], STRIP):
            slopes = fma(load_strip(products, t, k), unit, error) * load_strip(gains, 0, k)
            limits = fma(slopes, length, load_strip(biases, 0, k))
            store(products, t, k, limits)
            tops = maximum(limits, tops)
        tops = fill_strip(gains, max_lanes(tops))
        for k in range(0, gains.shape[1], STRIP):
            mask = mask_at_least(load_strip(products, t, k), tops)
            if mask:
                labels[t] = k + lowest_bit(mask)
                break


@kernel
def _settle(
    rows: Array,
    directions: Array,
    lengths: Array,
    limits: Array,
    centres: IntegerCentres,
    labels: Array,
) -> tuple[int, int]:
    """Correct the labels of a tile's rows by the second and third steps, and count their work."""
    exact, _, _, centre_directions, gains, biases, error = centres
    n_centres, d = exact.shape
    candidates, candidate_limits = np.empty(n_centres + 3, np.intp), np.empty(n_centres + 3)
    n_products = n_distances = 0
    for t in range(len(labels)):
        length = lengths[t]
        n_left = 0
        if np.isnan(length):
            for k in range(n_centres):
                candidates[k] = k
            n_left = n_centres
        else:
            rounding = 1e-15 * d * length**2  # by which exact distances may tie, or change places
            k = labels[t]
            (product,) = dot_pairs(directions, t, centre_directions, (k,))
            floor, candidate_limits[0] = _interval(
                product, error, length * item(gains, (0, k)), item(biases, (0, k))
            )
            candidates[0], n_candidates, n_measured = k, 1, 1
            limits[t, k] = -np.inf
            for start in range(0, gains.shape[1], _SPAN):
                needed = fill_strip(gains, floor - rounding)
                for first in range(start, min(start + _SPAN, gains.shape[1]), STRIP):
                    mask = mask_at_least(load_strip(limits, t, first), needed)
                    while True:  # two at a time, so that the processor can foresee the end
                        for _ in range(2):
                            candidates[np.uintp(n_candidates)] = first + lowest_bit(
                                mask | _LAST_BIT
                            )
                            n_candidates += mask != 0
                            mask &= mask - 1
                        if not mask:
                            break
                # The products wait until there are four, unless no more can come.
                min_waiting = 4 if start + _SPAN < gains.shape[1] else 1
                while n_candidates - n_measured >= min_waiting:
                    four = four_from(candidates, n_measured, n_candidates)
                    products = dot_pairs(directions, t, centre_directions, four)
                    for c in range(4):
                        gain, bias = item(gains, (0, four[c])), item(biases, (0, four[c]))
                        lowest, limit = _interval(products[c], error, length * gain, bias)
                        candidate_limits[np.uintp(n_measured + c)] = limit
                        floor = max(floor, lowest)
                    n_measured += 4
            n_products += n_candidates
            for c in range(n_candidates):
                candidates[n_left] = candidates[c]
                n_left += candidate_limits[c] >= floor - rounding

        best = candidates[0]
        if n_left > 1:
            n_distances += n_left
            least = np.inf
            for c in range(n_left):
                distance = squared_distance(rows, t, exact, candidates[c])
                if distance < least or (distance == least and candidates[c] < best):
                    least, best = distance, candidates[c]
        labels[t] = best
    return n_products, n_distances


@kernel
def label(rows: Array, centres: IntegerCentres, bound: Bound, labels: Array) -> tuple[int, int]:
    """Set `labels` to each row's nearest centre, and of a tie the first.

    Return how many dot products the second step took, and how many exact distances the third.
    """
    d, floats, pairs = rows.shape[1], centres.gains, centres.directions
    scratch = buffer(1, d + -d % STRIP, floats)
    lengths = np.empty(_TILE_ROWS)
    directions = buffer(_TILE_ROWS, pairs.shape[1], pairs)
    coordinates = buffer(_TILE_ROWS, bound.n_axes + -bound.n_axes % STRIP, floats)
    projected = buffer(_TILE_ROWS, bound.n_axes // 2 + 1, pairs)
    rounded = buffer(_TILE_ROWS * bound.in_bytes, pairs.shape[1], pairs)
    products = buffer(_TILE_ROWS, floats.shape[1] + LINE_PADDING, floats)
    n_products = n_distances = 0
    for start in range(0, len(rows), _TILE_ROWS):
        stop = start + _TILE_ROWS
        tile, own_labels = rows[start:stop], labels[start:stop]
        upcoming = rows[stop : stop + _TILE_ROWS]
        _quantize(tile, centres, scratch, lengths, directions.view(np.int16))
        if bound.n_axes:
            _multiply(directions, bound.axes, bound.in_bytes, coordinates, upcoming)
            _append_residuals(coordinates, bound, projected.view(np.int16))
            _multiply(projected, bound.centres, bound.in_bytes, products, upcoming[:0])
        elif bound.in_bytes:
            _to_bytes(directions, rounded)
            _multiply(rounded, bound.centres, bound.in_bytes, products, upcoming)
        else:
            _multiply(directions, bound.centres, bound.in_bytes, products, upcoming)
        _to_limits(products, bound, lengths, centres, own_labels)
        work = _settle(tile, directions, lengths, products, centres, own_labels)
        n_products += work[0]
        n_distances += work[1]
    return n_products, n_distances
