"""Skipping negligible pairs changes no component's moments beyond rounding."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from daskem.kernels.cpu import routes, skipping
from tests.kernels.problems import problem, summarize, values

pytestmark = pytest.mark.slow  # these kernels take long to compile

precisions = pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float64", 1e-11), ("float32", 3e-4)]
)


@pytest.fixture
def skipped(monkeypatch):
    """How many rows each call of the skipping sweep took."""
    taken, real = [], skipping.summarize

    def spy(*args, **kwargs):
        score, done = real(*args, **kwargs)
        taken.append(done)
        return score, done

    monkeypatch.setattr(skipping, "summarize", spy)
    monkeypatch.setattr(routes, "_MIN_ROWS", 1000)
    return taken


def check_each_component(form, rows, weights, tolerance):
    """Each is held to its own scale, however little it holds."""
    score, raw = summarize(form, rows, weights, 1.0)
    joint = values(form, rows)
    assert score == pytest.approx(weights @ logsumexp(joint, axis=1), rel=tolerance)
    resp = softmax(joint, axis=1) * weights[:, None]
    centred = rows - raw.centres[:, None]
    weighted = centred * resp.T[:, :, None]
    np.testing.assert_allclose(raw.count, resp.sum(axis=0), rtol=tolerance)
    for found, wanted, scale in [
        (raw.first, weighted.sum(axis=1), np.abs(weighted).sum(axis=1)),
        (raw.second, weighted.mT @ centred, np.abs(weighted).mT @ np.abs(centred)),
    ]:
        assert (np.abs(found - wanted) <= tolerance * scale).all()
    return raw


@precisions
def test_cpu_skips_equal_the_formulas_at_every_remainder(skipped, dtype, tolerance):
    shapes = [(1024 + 37 * i, 12 + i, 13 + i % 9) for i in range(50)]
    for shape in shapes:
        check_each_component(*problem(*shape, False, dtype, gap=12), tolerance)
    assert sum(skipped) > 0.9 * sum(n for n, _, _ in shapes)


@precisions
@pytest.mark.parametrize("order", ["random", "sorted"])
def test_a_component_that_holds_almost_nothing_gets_its_moments(skipped, dtype, tolerance, order):
    form, rows, weights = problem(5000, 30, 12, False, dtype, gap=20)
    if order == "sorted":
        rows = rows[np.argsort(values(form, rows).argmax(axis=1))]
    # A feeble twin of the first component, so that all its pairs are below the rows' rounding.
    twin = [*range(12), 0]
    offsets = form.offsets[twin] - np.append(np.zeros(12), 300 if dtype == "float64" else 35)
    form = replace(form, centres=form.centres[twin], factors=form.factors[twin], offsets=offsets)
    assert 0 < check_each_component(form, rows, weights, tolerance).count[-1] < 1e-12
    assert skipped == [5000]


def test_weights_of_any_size_and_dead_components(skipped):
    form, rows, _ = problem(5000, 30, 12, False, gap=12)
    weights = np.where(values(form, rows).argmax(axis=1) == 3, 1e-40, 1.0)
    weights[:300], weights[-1] = 0, 1e6
    form = replace(form, offsets=np.append(form.offsets[:-1], -np.inf))
    check_each_component(form, rows, weights, 1e-11)
    assert skipped == [5000]


def test_a_far_row_counts_in_the_scatter_where_its_share_is_negligible(skipped):
    form, rows, weights = problem(3000, 30, 12, False, gap=12)
    rows[2000], weights[2000] = form.centres[0] + 1e7 * np.eye(30)[-1], 1e-19
    check_each_component(form, rows, weights, 1e-11)
    assert skipped == [3000]


def test_overlapping_rows_take_the_dense_sweep(skipped):
    check_each_component(*problem(3000, 30, 12, False), 1e-11)
    assert skipped == []
    # Nine components overlap, and only a run of rows in the middle is theirs.
    form, rows, weights = problem(8000, 30, 12, False, gap=20)
    rows = rows[np.resize(np.flatnonzero(values(form, rows).argmax(axis=1) < 3), 8000)]
    rows[1300:2300] = np.random.default_rng(0).normal(size=(1000, 30))
    form = replace(form, centres=np.vstack([form.centres[:3], np.zeros((9, 30))]))
    check_each_component(form, rows, weights, 1e-11)
    assert skipped == [128 + 2 * 1024]  # the blocks up to the one that is mostly theirs
