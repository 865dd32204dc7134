"""The backend of small jobs, in plain NumPy, which has nothing to compile or to load.

It always computes in float64. Its arrays have the rows on their last axis, so that NumPy's inner
loops are long however few columns and components there are. They are fresh and in C order, because
the bits of BLAS's results depend on layout and alignment, which a checkpoint or a transfer changes.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from daskem.kernels.arrays import Array
from daskem.kernels.batch import Batch, BatchSums
from daskem.kernels.plain.elementary import exp_in_place
from daskem.kernels.quadratic import Quadratic, RawMoments
from daskem.kernels.threads import cached
from daskem.kernels.top_k import TopK
from daskem.kernels.top_k import plain_top_k as top_k

__all__ = [
    "best_forms",
    "evaluate",
    "evaluate_near",
    "moments",
    "summarize",
    "summarize_linear",
    "top_k",
]

_BLOCK_CELLS = 1 << 14  # of the centred rows of a block of components, which stay in the cache
# From so many cells of centred rows on, it pays to multiply the squares out instead.
_MIN_EXPANDED_CELLS = 1 << 14
_MIN_TEMPERATURE = float(np.finfo(np.float64).tiny)


@np.errstate(all="ignore")
def evaluate(form: Quadratic, rows: Array) -> Array:
    """Return each form's value at each row, (n, K)."""
    form.check_columns(rows)
    return _evaluate(form, _transpose(rows)).T


def evaluate_near(form: Quadratic, rows: Array, m: int, temperature: float) -> Array:
    """Return each form's value at each row, (n, K). This backend leaves none of them out."""
    return evaluate(form, rows)


def best_forms(form: Quadratic, rows: Array) -> TopK:
    """Return the best of the forms at each row, as a `TopK` of one at temperature 0."""
    return top_k(evaluate(form, rows), np.zeros(len(form.offsets)), 1, 0.0)


@np.errstate(all="ignore")
def moments(centres: Array, rows: Array, resp: Array, diagonal: bool) -> RawMoments:
    """Return the rows' moments about `centres`, (K, d), under `resp`, (n, K)."""
    return _moments(centres, _transpose(rows), _transpose(resp), diagonal)


@np.errstate(all="ignore")
def summarize(form: Quadratic, batch: Batch) -> BatchSums:
    """Run the whole E-step of a batch, and return its sums."""
    form.check_columns(batch.rows)
    x = _transpose(batch.rows)
    k, d = form.centres.shape
    # Each row has about d² / 2 products, which cost less than its K·d centred values.
    pays = k * x.size >= _MIN_EXPANDED_CELLS and (form.is_diagonal or d <= 2 * k)
    expanded = cached(Quadratic.expand, form, form.precision(batch.rows)) if pays else None
    if expanded is not None:
        centred = x - expanded.origin[:, None]
        i, j = expanded.pairs.T
        features = np.concatenate([centred, centred[i] * centred[j]])
        sums = _summarize_features(expanded.coefficients, expanded.offsets, features, batch)
        return replace(sums, moments=expanded.read_moments(sums.counts, sums.moments))
    score, resp = _softmax(_evaluate(form, x), batch)
    raw = _moments(form.centres, x, resp[:k], form.is_diagonal)
    return _batch_sums(score, resp, raw, batch)


@np.errstate(all="ignore")
def summarize_linear(coefficients: Array, offsets: Array, batch: Batch) -> BatchSums:
    """Run the E-step of the K forms offset_k + coefficients_k·x.

    The result's `moments` are Σφ·x, shaped like the coefficients, (K, d).
    """
    return _summarize_features(coefficients, offsets, _transpose(batch.rows), batch)


def _summarize_features(
    coefficients: Array, offsets: Array, features: Array, batch: Batch
) -> BatchSums:
    """Run the E-step of forms that are linear in some features, (m, n), as two matrix products."""
    values = np.dot(np.array(coefficients, order="C"), features)
    values += offsets[:, None]
    score, resp = _softmax(values, batch)
    return _batch_sums(score, resp, np.dot(resp[: len(offsets)], features.T), batch)


def _batch_sums(score: float, resp: Array, sums: Array | RawMoments, batch: Batch) -> BatchSums:
    """Return the result of a batch's E-step, given its weighted responsibilities, (K, n)."""
    return BatchSums(score, resp.sum(axis=1), sums, None if batch.other_logs is None else resp.T)


def _transpose(array: Array) -> Array:
    """Return a copy of an array, (n, m), as (m, n) in float64."""
    return np.array(array.T, np.float64, order="C")


def _blocks(n_components: int, x: Array) -> Iterator[slice]:
    """Cut the components into runs for which the centred rows, `x` − centre, stay in the cache."""
    step = max(_BLOCK_CELLS // max(x.size, 1), 1)
    return (slice(start, start + step) for start in range(0, n_components, step))


def _evaluate(form: Quadratic, x: Array) -> Array:
    """Return each form's value, (K, n), at the transposed rows `x`, (d, n)."""
    values = np.empty((len(form.offsets), x.shape[1]))
    for block in _blocks(len(values), x):
        z = np.subtract(x, form.centres[block, :, None], order="C")
        if form.is_diagonal:
            z *= form.factors[block, :, None]
        else:
            z = np.array(form.factors[block].mT, order="C") @ z
        np.einsum("kdn,kdn->kn", z, z, out=values[block])
    return np.subtract(form.offsets[:, None], values, out=values)


def _moments(centres: Array, x: Array, resp: Array, diagonal: bool) -> RawMoments:
    """Return the moments of the transposed rows `x`, (d, n), under `resp`, (K, n)."""
    k, d = centres.shape
    first = np.empty((k, d))
    second = np.empty((k, d) if diagonal else (k, d, d))
    for block in _blocks(k, x):
        centred = np.subtract(x, centres[block, :, None], order="C")
        weighted = centred * resp[block, None]
        first[block] = np.vecdot(centred, resp[block, None])
        second[block] = np.vecdot(weighted, centred) if diagonal else weighted @ centred.mT
    if not diagonal:
        second = (second + second.mT) / 2  # the two triangles were rounded differently
    return RawMoments(np.asarray(centres, np.float64), resp.sum(axis=1), first, second)


def _softmax(values: Array, batch: Batch) -> tuple[float, Array]:
    """Return a batch's score and its weighted responsibilities, given the forms' values, (K, n).

    The values may be overwritten. Any noise component gets a last row of responsibilities.
    """
    joint = values
    if batch.other_logs is not None:
        joint += batch.other_logs.T
    if batch.noise is not None:
        joint = np.concatenate([joint, np.full((1, joint.shape[1]), batch.noise)])
    scores = joint.max(axis=0)
    weights = 1.0 if batch.weights is None else batch.weights
    if batch.temperature == 0:
        resp = np.zeros(joint.shape)
        resp[joint.argmax(axis=0), np.arange(len(scores))] = weights
    else:
        resp = np.subtract(joint, scores, out=joint)
        if batch.temperature != 1:
            resp /= max(batch.temperature, _MIN_TEMPERATURE)
        exp_in_place(resp)
        mass = resp.sum(axis=0)
        resp *= weights / mass
        scores += batch.temperature * np.log(mass)
    return float((scores if batch.weights is None else scores * weights).sum()), resp
