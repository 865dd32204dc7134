"""Round centres to 16-bit integers for `quantized.py`, and bound the errors that follow.

Directions a and v are no longer than 1. If rounding moves each by at most η, it changes a·v by at
most 2η + η². For any orthonormal axes U, a·v ≤ Ua·Uv + ‖a − UᵀUa‖·‖v − UᵀUv‖. That bound needs only
one more column than there are axes, and is tight if the axes hold most of the centres' spread.
"""

import math
from collections.abc import Iterator

import numpy as np

from daskem.kernels.arrays import Array
from daskem.kernels.cpu.compiler.integers import PAIR_LANES, PANEL_WIDTH
from daskem.kernels.cpu.nearest.quantized import (
    FLOAT32_SLACK,
    MAX_LENGTH,
    MIN_LENGTH,
    RADIUS,
    STRIP,
    Bound,
    IntegerCentres,
)
from daskem.kernels.cpu.tiles import buffer

_MAX_COLUMNS = 1 << 14  # with more, the errors could carry a coordinate past 2¹⁵
_UNITS = (1e-25, 1e25)  # a usual centre's distance from the origin, whose inverse float32 must hold
_N_PROBES = 64  # centres, which are enough to find a middle
_MAX_CENTRES_FOR_AXES = 1024  # more would hardly turn the axes
_MIN_AXES = 16
_BYTE_RADIUS = RADIUS / 256  # of a row's direction, once it is rounded to its high bytes
_MAX_BYTE_PAIR = 126  # two neighbours then round to 127 together, which times 255 fits int16
_MAX_INT16 = 2**15 - 1
_INT32 = np.empty((0, 0), np.int32)


def integer_centres(centres: Array, dtype: np.dtype) -> IntegerCentres | None:
    """Return centres, (K, d), for rows of this type, or None if their scale or width forbids it."""
    k, d = centres.shape
    probes = np.sort(centres[:: k // _N_PROBES + 1], axis=0)
    quarter = len(probes) // 4
    origin = probes[quarter : len(probes) - quarter].mean(axis=0).astype(dtype)  # ignores outliers
    relative = centres - origin
    lengths = np.sqrt(np.einsum("kj,kj->k", relative, relative))
    unit = float(np.median(lengths))
    if d > _MAX_COLUMNS or not _UNITS[0] < unit < _UNITS[1] or lengths.max() > MAX_LENGTH * unit:
        return None
    scale = 2.0 ** -math.frexp(unit)[1]
    floored = np.maximum(lengths * scale, MIN_LENGTH)
    relative *= (RADIUS * scale / floored)[:, None]
    padding = (0, -k % STRIP)
    biases = -(1 - FLOAT32_SLACK) * (lengths * scale) ** 2
    return IntegerCentres(
        exact=np.require(centres, float, ["C", "A", "W"]),
        origin=origin,
        scale=dtype.type(scale),
        directions=_pairs(relative, PAIR_LANES),
        gains=np.pad(2 * floored / RADIUS**2, padding).astype(np.float32)[None],
        biases=np.pad(biases, padding, constant_values=-np.inf).astype(np.float32)[None],
        error=_rounding_error(d) * RADIUS**2,
    )


def full_bound(centres: IntegerCentres) -> Bound:
    """Return the bound that takes the dot products over all columns."""
    panels = _panels(centres.directions)
    return Bound(0, axes=panels[:0], axes_error=0.0, centres=panels, error=centres.error)


def byte_bound(centres: IntegerCentres) -> Bound:
    """Return the bound that takes the dot products over all columns, but in bytes.

    The centres' radius is the largest at which neither the product of two pairs, nor a whole dot
    product, can leave the range of int16.
    """
    d = len(centres.origin)
    directions = centres.directions.view(np.int16) / RADIUS
    row_shift = 0.5 * math.sqrt(d) / _BYTE_RADIUS
    longest = 1 + _rounding_shift(d)
    largest_pair = (np.abs(directions[:, ::2]) + np.abs(directions[:, 1::2])).max()
    radius = min(
        _MAX_BYTE_PAIR / largest_pair,
        (_MAX_INT16 / (_BYTE_RADIUS * (longest + row_shift)) - 0.5 * math.sqrt(d)) / longest,
    )
    rounded = np.rint(radius * directions)
    deviations = rounded / radius - directions
    centre_shift = math.sqrt(np.einsum("kj,kj->k", deviations, deviations).max())
    error = (row_shift + centre_shift) * longest + row_shift * centre_shift + FLOAT32_SLACK
    # A row's bytes are raised by 128, so each sum starts at minus what that adds.
    starts = (-128 * rounded.sum(axis=1)).astype(np.int64).astype(np.int16)
    words = np.column_stack([starts, rounded.astype(np.int8).view(np.int16)])
    panels = _byte_panels(words)
    return Bound(
        n_axes=0,
        axes=panels[:0],
        axes_error=0.0,
        centres=panels,
        error=error * RADIUS**2 + centres.error,
        in_bytes=True,
        unit=RADIUS**2 / (_BYTE_RADIUS * radius),
    )


def projected_bounds(centres: IntegerCentres, max_axes: int) -> Iterator[Bound]:
    """Yield the bounds on the centres' first 16, 32, 64 ... principal axes, up to `max_axes`."""
    if max_axes < _MIN_AXES:
        return
    d = len(centres.origin)
    rounded = centres.directions.view(np.int16)[:, :d]
    axes = _principal_axes(rounded, 1 << max_axes.bit_length() - 1)
    directions = rounded / RADIUS
    coordinates = directions @ axes.T
    squares = np.einsum("kj,kj->k", directions, directions)
    integer_axes = _pairs(RADIUS * axes, PAIR_LANES)
    deviations = integer_axes.view(np.int16)[:, :d] / RADIUS - axes
    # A row's coordinates err by the rounding of the axes, and by that of its own direction.
    shift = _rounding_shift(d)
    axes_error = math.sqrt(np.linalg.eigvalsh(deviations @ deviations.T)[-1]) * (1 + shift) + shift
    axes_error += FLOAT32_SLACK * len(axes)
    m = _MIN_AXES
    while m <= len(axes):
        within = coordinates[:, :m]
        residuals = np.sqrt(np.abs(squares - np.einsum("kj,kj->k", within, within)) + 1e-9)
        # The centres' directions were rounded before they were projected, which adds one `shift`.
        error = (axes_error + shift + _rounding_error(m + 1)) * (1 + 2 * axes_error)
        yield Bound(
            n_axes=m,
            axes=_panels(integer_axes[:m]),
            axes_error=axes_error,
            centres=_panels(_pairs(RADIUS * np.column_stack([within, residuals]), 1)),
            error=error * RADIUS**2,
        )
        m *= 2


def _rounding_shift(d: int) -> float:
    """Return the most that rounding moves a direction of d columns, with float32's share in it."""
    return 0.51 * math.sqrt(d) / RADIUS + FLOAT32_SLACK


def _rounding_error(d: int) -> float:
    """Return the most that rounding two directions of d columns changes their dot product."""
    shift = _rounding_shift(d)
    return 2 * shift + shift**2


def _principal_axes(directions: Array, m: int) -> Array:
    """Return m orthonormal axes, (m, d), that hold much of the directions, the most first.

    They come from one step of subspace iteration. Any axes give true bounds, and better ones only
    give tighter bounds.
    """
    some = directions[:: len(directions) // _MAX_CENTRES_FOR_AXES + 1].astype(np.float32)
    start = np.random.default_rng(0).standard_normal((m, len(some)), np.float32) @ some
    basis = np.linalg.qr((some.T @ (some @ start.T)).astype(float)).Q
    coordinates = some @ basis.astype(np.float32)
    rotation = np.linalg.eigh((coordinates.T @ coordinates).astype(float)).eigenvectors
    return rotation.T[::-1].copy() @ basis.T


def _pairs(values: Array, multiple: int) -> Array:
    """Round rows of values to int16, and return them as pairs, padded to a multiple of so many."""
    k, d = values.shape
    pairs: Array = buffer(k, (d + -d % (2 * multiple)) // 2, _INT32)
    np.rint(values, out=pairs.view(np.int16)[:, :d], casting="unsafe")
    return pairs


def _panels(pairs: Array) -> Array:
    """Lay rows of pairs out as the second factor of `multiply_pairs`."""
    padded = np.pad(pairs, [(0, -len(pairs) % PANEL_WIDTH), (0, 0)])
    panels: Array = buffer(padded.size // PANEL_WIDTH, PANEL_WIDTH, _INT32)
    by_panel = padded.reshape(-1, PANEL_WIDTH, pairs.shape[1]).mT
    panels.reshape(by_panel.shape)[:] = by_panel
    return panels


def _byte_panels(words: Array) -> Array:
    """Lay rows of int16 out as the second factor of `multiply_bytes`, two of them in each int32."""
    n_words = words.shape[1]
    padded = np.pad(words, [(0, -len(words) % (2 * PANEL_WIDTH)), (0, 0)])
    side_by_side = np.moveaxis(padded.reshape(-1, 2, PANEL_WIDTH, n_words), 1, -1).copy()
    return _panels(side_by_side.view(np.int32).reshape(-1, n_words))
