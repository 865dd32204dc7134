"""The ways to run an E-step. Each returns None where it would be slower or less exact."""

from typing import TypeAlias

import numpy as np

from daskem.kernels.arrays import Array, working_dtype
from daskem.kernels.cpu import layout, nearest, skipping, sweeps
from daskem.kernels.cpu.elementary import UNDERFLOW
from daskem.kernels.cpu.ranking import ranking_of
from daskem.kernels.cpu.tiles import TILE
from daskem.kernels.quadratic import Expanded, Quadratic, RawMoments
from daskem.kernels.threads import cached

Result: TypeAlias = tuple[float, RawMoments]

_ROUNDING = {8: 1e-16, 4: 1e-8}  # a share that cannot matter, by the size of the type
_FEWEST_ROWS = 4000  # in a leaf; small data would never earn back the compilation
_PROBES = 32  # rows by which to tell whether skipping pays
_FEWEST_RANKED = 48  # columns, from which ranking centres beats measuring all their distances
_MOST_EXPANDED = 19  # columns; the products of more leave the cache, and gain nothing


def to_nearest(
    form: Quadratic, rows: Array, weights: Array | None, temperature: float
) -> Result | None:
    """Hard k-means."""
    dtype = form.precision(rows)
    if temperature != 0 or (ranking := cached(ranking_of, form, dtype, True)) is None:
        return None
    sums, own = layout.zeros(form.centres, True), ranking[0][0].dtype
    narrow = np.empty(0 if own == dtype else (TILE, rows.shape[1]), own)
    score = nearest.summarize(*layout.data(rows, weights, dtype), *ranking, *sums, narrow)
    return score, RawMoments(ranking[1], *sums)


def near_centres(form: Quadratic, rows: Array, m: int, temperature: float) -> Array | None:
    """The forms of k-means, with −∞ for those that are neither among the best m nor of weight."""
    (k, d), dtype = form.centres.shape, form.precision(rows)
    if d < _FEWEST_RANKED or k < 8 * m or (ranking := cached(ranking_of, form, dtype)) is None:
        return None
    out, reach = np.empty((k, len(rows))), -temperature * np.log(_ROUNDING[dtype.itemsize] / k)
    nearest.evaluate(layout.read_only(rows, dtype), *ranking, m, float(reach), out)
    return out.T


def tied(form: Quadratic, rows: Array, weights: Array | None, temperature: float) -> Result | None:
    """One factor for all: a single Gaussian at the origin, and a linear form for each component."""
    if (split := cached(Quadratic.split, form, form.precision(rows))) is None:
        return None
    common, linear = split
    score, total = centred(common, rows.astype(linear.origin.dtype, copy=False), weights, 1.0)
    more, count, first = _linear(linear, rows, weights, temperature)
    centres = np.broadcast_to(total.centres, first.shape)
    return score + more, RawMoments(centres, count, first, total.second)


def expanded(
    form: Quadratic, rows: Array, weights: Array | None, temperature: float
) -> Result | None:
    """Two matrix products, while all components are near one origin."""
    k, d = form.centres.shape
    if not form.diagonal and (len(rows) < _FEWEST_ROWS or k < 4 or d > _MOST_EXPANDED):
        return None
    if (linear := cached(Quadratic.expanded, form, form.precision(rows))) is None:
        return None
    score, *sums = _linear(linear, rows, weights, temperature)
    return score, linear.moments(*sums)


def around_collapsed(
    form: Quadratic, rows: Array, weights: Array | None, temperature: float
) -> Result | None:
    """Where a few components defeat float32, float64 for only the rows that they may claim."""
    narrow = working_dtype(rows.dtype) == np.float32 and not form.diagonal and temperature == 1
    if not narrow or len(rows) < _FEWEST_ROWS or (parts := cached(_collapsed, form)) is None:
        return None
    others, probe = parts
    joint = np.empty((len(probe.offsets), len(rows)))
    wide = np.dtype(np.float64)
    sweeps.evaluate(layout.read_only(rows, wide), *cached(layout.packed, probe, wide), joint)
    far = joint[1:].max(axis=0) < joint[0] + UNDERFLOW[64]
    (score, raw), (more, narrowly) = (
        centred(own, rows[some], None if weights is None else weights[some], temperature)
        for own, some in ((form, ~far), (others, far))
    )
    suited, shift = form.in_float32, narrowly.centres - others.centres
    first = narrowly.first + narrowly.count[:, None] * shift
    crossed = (narrowly.first + first)[:, :, None] * (shift[:, None] / 2)
    raw.count[suited] += narrowly.count
    raw.first[suited] += first
    raw.second[suited] += narrowly.second + (crossed + crossed.mT)
    return score + more, raw


def _collapsed(form: Quadratic) -> tuple[Quadratic, Quadratic] | None:
    """Return the forms that suit float32, and the highest of them followed by the rest."""
    suited, rest = np.flatnonzero(form.in_float32), np.flatnonzero(~form.in_float32)
    if not 0 < 4 * len(rest) < len(suited) or not (others := form.take(suited)).in_float32.all():
        return None
    return others, form.take(np.append(suited[others.offsets.argmax()], rest))


def centred(form: Quadratic, rows: Array, weights: Array | None, temperature: float) -> Result:
    """Every row about every centre, which is always exact, and without void pairs if that pays."""
    packed = cached(layout.packed, form, dtype := form.precision(rows))
    sums = layout.zeros(packed[0], form.diagonal)
    data, softness = layout.data(rows, weights, dtype), layout.softness(temperature, dtype)
    score, done = 0.0, 0
    if not form.diagonal and temperature == 1 and (most := _worth_skipping(rows, packed)):
        void = _ROUNDING[dtype.itemsize], UNDERFLOW[8 * dtype.itemsize]
        score, done = skipping.summarize(*data, packed, *void, most, *sums)
    if done < len(rows):
        score += sweeps.summarize(*(each[done:] for each in data), *packed, *softness, *sums)
    return score, layout.unpadded(rows.shape[1], packed[0], *sums)


def _worth_skipping(rows: Array, packed: tuple[Array, ...]) -> float:
    """Return the share of pairs up to which gathering them pays, or 0 if it will not here."""
    (k, lines), dtype = packed[0].shape, packed[0].dtype
    if len(rows) < _FEWEST_ROWS or k < 4 or lines < 12:
        return 0.0
    joint = np.empty((k, _PROBES), dtype)
    sweeps.evaluate(
        layout.read_only(rows[:: len(rows) // _PROBES][:_PROBES], dtype), *packed, joint
    )
    most = lines / (1.3 * lines + 240 / dtype.itemsize)  # by measurement
    kept = joint >= joint.max(axis=0) + np.log(_ROUNDING[dtype.itemsize] / k)
    return most if kept.mean() < most else 0.0


def summarize_linear(
    rows: Array, weights: Array | None, coefficients: Array, offsets: Array
) -> tuple[float, Array, Array]:
    """Return the score, Σφ and Σφ·x under the forms offset_k + coefficient_k · x, in float64."""
    form = Expanded(np.empty(0), coefficients, offsets)
    return _summed(layout.linear(form), len(coefficients.T), rows, weights, 1.0)


def _linear(
    form: Expanded, rows: Array, weights: Array | None, temperature: float
) -> tuple[float, Array, Array]:
    return _summed(
        cached(layout.linear, form), len(form.coefficients.T), rows, weights, temperature
    )


def _summed(
    linear: tuple[Array, ...], lines: int, rows: Array, weights: Array | None, temperature: float
) -> tuple[float, Array, Array]:
    (k, width), dtype = linear[-1].shape, linear[-1].dtype
    count, sums = np.zeros(k), np.zeros((k, width - 1))
    data, softness = layout.data(rows, weights, dtype), layout.softness(temperature, dtype)
    score = sweeps.summarize_expanded(*data, *linear, *softness, count, sums)
    return score, count, sums[:, :lines]
