"""The routes, or ways to run the E-step of a quadratic form on the CPU.

`summarize` in `__init__.py` tries four shortcuts, each of which returns None where it does not
apply, and then `summarize_centred`. Exponential families call `summarize_linear` instead.
"""

from dataclasses import dataclass, replace

import numpy as np

from daskem.kernels.arrays import Array, working_dtype
from daskem.kernels.batch import Batch, BatchSums
from daskem.kernels.cpu import layout, skipping, sweeps
from daskem.kernels.cpu.compiler.elementary import UNDERFLOW
from daskem.kernels.cpu.compiler.simd import REGISTER_BYTES
from daskem.kernels.cpu.nearest import exact, labelling
from daskem.kernels.quadratic import Expanded, Quadratic, RawMoments
from daskem.kernels.threads import cached

#: By the bytes of a float: the share of a sum that is lost in its rounding.
ROUNDING = {8: 1e-16, 4: 1e-8}
# For the shortcuts of full forms: small data would never earn back their compilation, and few
# components not their fixed cost for each row.
_MIN_ROWS = 4000
_MIN_COMPONENTS = 4
_MAX_EXPANDED_COLUMNS = 19  # the products of more leave the cache, and gain nothing
_MIN_SKIPPING_LINES = 12  # padded columns; with fewer, gathering a row costs more than it saves
_N_PROBES = 32  # rows by which to tell whether skipping pays: one strip of float64 on AVX-512
# Every row meets each component that needs float64, so a split pays only while those are few.
_MIN_FLOAT32_PER_FLOAT64 = 4


def summarize_nearest(form: Quadratic, batch: Batch) -> BatchSums | None:
    """Run the E-step of hard k-means, which labels the rows and then sums each cluster's.

    Return None unless the temperature is 0, every factor is the identity, and the batch has neither
    noise nor `other_logs`.
    """
    if batch.temperature != 0 or batch.has_other_terms or not form.is_euclidean:
        return None
    packed = layout.pack_batch(batch, form.precision(batch.rows))
    labels = labelling.nearest_labels(form, packed.rows)
    centres = layout.read_only(form.centres, np.dtype(np.float64))
    inertia, (counts, means, scatters) = exact.moments(packed.rows, packed.weights, labels, centres)
    score = counts @ np.where(counts > 0, form.offsets, 0) - inertia
    return BatchSums(float(score), counts, RawMoments.about_means(counts, means, scatters))


def summarize_tied(form: Quadratic, batch: Batch) -> BatchSums | None:
    """Run the E-step of forms that share their factor, in O(d² + K·d) for each row.

    Return None unless several forms share one full factor. Return None too if their centres are so
    far apart that too many digits would cancel, even in float64.
    """
    tied = cached(Quadratic.split_shared, form, form.precision(batch.rows))
    if tied is None:
        return None
    packed_form = cached(layout.pack_tied_form, tied)
    packed = layout.pack_batch(batch, tied.origin.dtype)
    k = len(form.offsets)
    lines = len(packed_form.origin)
    sums = layout.MomentSums(
        counts=layout.zero_counts(k, batch.noise),
        first=np.zeros((k, lines)),
        second=np.zeros((1, lines, lines)),
    )
    score = sweeps.summarize_tied(*packed, *packed_form, *sums)
    centres = np.broadcast_to(packed_form.origin, (k, lines))
    moments = layout.unpack_moments(sums, centres, batch.rows.shape[1])
    return BatchSums(score, sums.counts, moments, packed.resp)


def summarize_expanded(form: Quadratic, batch: Batch) -> BatchSums | None:
    """Run the E-step as two matrix products, with the squares multiplied out about one origin.

    Return None if a centre is so far from that origin that too many digits would cancel. For full
    factors, return None too if the form has no `variances`, or if there are too few rows or
    components, or too many columns, for this route to pay.
    """
    k, d = form.centres.shape
    pays = len(batch.rows) >= _MIN_ROWS and k >= _MIN_COMPONENTS and d <= _MAX_EXPANDED_COLUMNS
    if not form.is_diagonal and not pays:
        return None
    expanded = cached(Quadratic.expand, form, form.precision(batch.rows))
    if expanded is None:
        return None
    sums = _summarize_features(cached(layout.pack_expansion, expanded), batch)
    return replace(sums, moments=expanded.read_moments(sums.counts, sums.moments))


def summarize_linear(coefficients: Array, offsets: Array, batch: Batch) -> BatchSums:
    """Run the E-step of the K forms offset_k + coefficients_k·x, in float64.

    The result's `moments` are Σφ·x, shaped like the coefficients, (K, d).
    """
    form = Expanded(origin=np.empty(0), coefficients=coefficients, offsets=offsets)
    sums = _summarize_features(layout.pack_expansion(form), batch)
    return replace(sums, moments=sums.moments[:, : coefficients.shape[1]])


def _summarize_features(form: layout.PackedExpansion, batch: Batch) -> BatchSums:
    """Run the E-step of forms that are linear in some features, as two matrix products.

    The features are the columns and any products of two. The result's `moments` are Σφ times each.
    """
    k, n_coefficients = form.coefficients.shape
    packed = layout.pack_batch(batch, form.coefficients.dtype)
    counts = layout.zero_counts(k, batch.noise)
    totals = np.zeros((k, n_coefficients - 1))
    score = sweeps.summarize_expanded(*packed, *form, counts, totals)
    return BatchSums(score, counts, totals, packed.resp)


@dataclass(frozen=True)
class _PrecisionSplit:
    """The components of a form, sorted by whether float32 is exact enough for them."""

    float32_form: Quadratic  # the components for which it is
    probe: Quadratic  # the one of those with the highest offset, and then all that need float64


def _split_by_precision(form: Quadratic) -> _PrecisionSplit | None:
    """Sort the components by the precision that they need, or return None unless few need more."""
    narrow = np.flatnonzero(form.suits_float32)
    wide = np.flatnonzero(~form.suits_float32)
    if not 0 < _MIN_FLOAT32_PER_FLOAT64 * len(wide) < len(narrow):
        return None
    float32_form = form.take(narrow)
    if not float32_form.suits_float32.all():
        return None
    highest = narrow[float32_form.offsets.argmax()]
    return _PrecisionSplit(float32_form, probe=form.take(np.append(highest, wide)))


def summarize_mixed_precision(form: Quadratic, batch: Batch) -> BatchSums | None:
    """Run the E-step in float32, but in float64 for the rows near a few collapsed components.

    Return None unless the batch has many rows in float32, a temperature of 1 and no `other_logs`,
    the factors are full, and some but under a fifth of the components need float64.
    """
    rows = batch.rows
    if working_dtype(rows.dtype) != np.float32 or form.is_diagonal or len(rows) < _MIN_ROWS:
        return None
    if batch.temperature != 1 or batch.other_logs is not None:  # the probe allows for neither
        return None
    split = cached(_split_by_precision, form)
    if split is None:
        return None
    probed = evaluate_packed(cached(layout.pack_form, split.probe, np.dtype(np.float64)), rows)
    is_far = probed[1:].max(axis=0) < probed[0] + UNDERFLOW[64]
    near = summarize_centred(form, batch.take(~is_far))
    far = summarize_centred(split.float32_form, batch.take(is_far))

    # The float32 sums are about rounded centres. Move them to the exact ones, and add them.
    narrow = np.flatnonzero(form.suits_float32)
    shift = far.moments.centres - split.float32_form.centres
    first = far.moments.first + far.moments.count[:, None] * shift
    crossed = (far.moments.first + first)[:, :, None] * (shift[:, None] / 2)
    k = len(form.offsets)
    counts = near.counts.copy()
    counts[narrow] += far.moments.count
    counts[k:] += far.counts[len(narrow) :]  # of any noise
    moments = replace(near.moments, count=counts[:k])
    moments.first[narrow] += first
    moments.second[narrow] += far.moments.second + (crossed + crossed.mT)
    return BatchSums(near.score + far.score, counts, moments)


def summarize_centred(form: Quadratic, batch: Batch) -> BatchSums:
    """Run the E-step with every row centred on every component, which is always exact.

    This route takes any batch, and never returns None. With full factors at a temperature of 1, it
    skips negligible pairs of row and component for as long as that pays.
    """
    dtype = form.precision(batch.rows)
    packed_form = cached(layout.pack_form, form, dtype)
    packed = layout.pack_batch(batch, dtype)
    sums = layout.zero_sums(packed_form.centres, form.is_diagonal, batch.noise)
    score = 0.0
    n_done = 0
    if not form.is_diagonal and batch.temperature == 1 and _is_worth_skipping(packed_form, batch):
        score, n_done = skipping.summarize(
            packed.rows,
            packed.weights,
            packed.noise,
            packed.other_logs,
            packed.resp,
            packed_form,
            sums,
            rounding=ROUNDING[dtype.itemsize],
            underflow=UNDERFLOW[8 * dtype.itemsize],
            max_kept=_break_even_share(packed_form),
        )
    if n_done < len(batch.rows):
        score += sweeps.summarize(*packed.without_first(n_done), *packed_form, *sums)
    moments = layout.unpack_moments(sums, packed_form.centres, batch.rows.shape[1])
    return BatchSums(score, sums.counts, moments, packed.resp)


def _is_worth_skipping(form: layout.PackedForm, batch: Batch) -> bool:
    """Return whether a few rows show enough negligible pairs of row and component to skip them.

    It is never worth it with few rows, components or columns.
    """
    k, lines = form.centres.shape
    n = len(batch.rows)
    if n < _MIN_ROWS or k < _MIN_COMPONENTS or lines < _MIN_SKIPPING_LINES:
        return False
    joint = evaluate_packed(form, batch.rows[:: n // _N_PROBES][:_N_PROBES])
    is_kept = joint >= joint.max(axis=0) + np.log(ROUNDING[joint.itemsize] / k)
    return bool(is_kept.mean() < _break_even_share(form))


def _break_even_share(form: layout.PackedForm) -> float:
    """Return the share of pairs of row and component below which it pays to skip the others.

    The pairs that are kept must be gathered. By measurement, a gathered pair costs as much as 1.3
    in a sweep over all pairs, and its copy as much as some more lines would: 20 on AVX2, and 240
    bytes of each row on AVX-512.
    """
    lines = form.centres.shape[1]
    copy_lines = 240 / form.centres.itemsize if REGISTER_BYTES == 64 else 20
    return float(lines / (1.3 * lines + copy_lines))


def evaluate_packed(form: layout.PackedForm, rows: Array) -> Array:
    """Return each form's value at each row, (K, n), in the form's precision."""
    dtype = form.centres.dtype
    values = np.empty((len(form.offsets), len(rows)), dtype)
    sweeps.evaluate(layout.read_only(rows, dtype), *form, values)
    return values
