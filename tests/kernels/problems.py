"""Random quadratic forms and rows, and what the formulas give for them."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from daskem.kernels import Batch, Quadratic, backend


def problem(n, d, k, diagonal, dtype="float64", gap=1.0):
    rng = np.random.default_rng([n, d, k])
    centres = gap * rng.normal(size=(k, d)) / np.sqrt(d)
    rows = (centres[rng.integers(k, size=n)] + rng.normal(size=(n, d))).astype(dtype)
    factors = rng.uniform(0.6, 0.8, (k, d))
    if not diagonal:
        factors = factors[:, None] * np.eye(d) + np.triu(rng.normal(size=(k, d, d)), 1) / (2 * d)
    return Quadratic(centres, factors, rng.normal(size=k)), rows, rng.uniform(0.1, 1, n)


def values(form, rows):
    centred = rows - form.centres[:, None]
    z = centred * form.factors[:, None] if form.is_diagonal else centred @ form.factors
    return form.offsets - (z**2).sum(axis=2).T


def summarize(form, rows, weights, temperature):
    """Return the score and the moments from the backend that holds the rows."""
    sums = backend(rows).summarize(form, Batch(rows, weights, temperature))
    return sums.score, sums.moments


def tied(form):
    return replace(form, factors=np.broadcast_to(form.factors[:1], form.factors.shape))


def assert_moments(raw, rows, resp, tolerance):
    centred = rows - raw.centres[:, None]
    weighted = centred * resp.T[:, :, None]
    second = (weighted * centred).sum(axis=1) if raw.second.ndim == 2 else weighted.mT @ centred
    second = second.sum(axis=0, keepdims=True) if len(raw.second) == 1 else second
    expected = resp.sum(axis=0), weighted.sum(axis=1), second
    for found, wanted in zip((raw.count, raw.first, raw.second), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=0, atol=tolerance * np.abs(wanted).max())


def batch_with(term, form, rows, weights):
    """The noise takes a fair share of the rows. The other logs are huge, and differ a little."""
    joint = values(form, rows)
    if term == "noise":
        return Batch(rows, weights, noise=float(np.quantile(joint.max(axis=1), 0.2)))
    rng = np.random.default_rng(0)
    other_logs = 3 * rng.normal(size=joint.shape) - 1e5 * rng.random((len(rows), 1))
    other_logs[:, 1:][rng.random((len(rows), joint.shape[1] - 1)) < 0.01] = -np.inf
    return Batch(rows, weights, other_logs=other_logs)


def check_sums(sums, form, batch, tolerance):
    joint = values(form, batch.rows)
    if batch.noise is None:
        joint = joint + batch.other_logs
    else:
        joint = np.column_stack([joint, np.full(len(joint), batch.noise)])
    resp = softmax(joint, axis=1) * batch.weights[:, None]
    assert sums.score == pytest.approx(batch.weights @ logsumexp(joint, axis=1), rel=tolerance)
    np.testing.assert_allclose(sums.counts, resp.sum(axis=0), 10 * tolerance, 1e-20)
    assert_moments(sums.moments, batch.rows, resp[:, : len(form.offsets)], 10 * tolerance)
    if batch.noise is None:
        np.testing.assert_allclose(sums.resp, resp, rtol=0, atol=10 * tolerance)
