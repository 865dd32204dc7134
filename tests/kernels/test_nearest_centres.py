"""Every way to find the nearest centres must give the labels of the exact distances."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from daskem.core.statistics.moments import Moments
from daskem.kernels import Batch, Quadratic, cpu
from daskem.kernels.cpu import layout
from daskem.kernels.cpu.nearest import bounds, labelling, quantized


def problem(n=500, d=75, k=70, decay=1.0):
    rng = np.random.default_rng(0)
    scales = (1.0 + np.arange(d)) ** -decay
    centres = rng.normal(size=(k, d)) * scales
    return centres[rng.integers(k, size=n)] + 0.5 * rng.normal(size=(n, d)) * scales, centres


def form_of(centres):
    return Quadratic(centres, np.ones_like(centres), np.zeros(len(centres)))


def labels_by_each_bound(rows, centres):
    """Yield the labels and the counts of work, in int16, in bytes and on 16, 32 and 64 axes."""
    rows = layout.read_only(rows, rows.dtype)
    integers = bounds.integer_centres(centres, rows.dtype)
    over_all_columns = bounds.full_bound(integers), bounds.byte_bound(integers)
    for bound in *over_all_columns, *bounds.projected_bounds(integers, 64):
        labels = np.full(len(rows), -1)
        yield labels, quantized.label(rows, integers, bound, labels)


def assert_as_dense(rows, centres):
    dense = np.full(len(rows), -1)
    labelling._label_in_floats(form_of(centres), layout.read_only(rows, rows.dtype), dense)
    squares = cdist(rows, centres, "sqeuclidean")
    np.testing.assert_allclose(squares[np.arange(len(rows)), dense], squares.min(axis=1), 1e-13)
    found = [labels for labels, _ in labels_by_each_bound(rows, centres)]
    np.testing.assert_array_equal(found, [dense] * 5)
    return dense


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e4, 1), (1e9, 1), (3, 1e-9), (0, 1e9)])
@pytest.mark.parametrize("decay", [0, 1, 6])
def test_rows_halfway_between_two_centres_get_the_dense_labels(dtype, offset, scale, decay):
    rows, centres = problem(decay=decay)
    rng = np.random.default_rng(1)
    neighbours = np.argsort(cdist(centres, centres))[:, :2]
    halfway = centres[neighbours[rng.integers(len(centres), size=400)]].mean(axis=1)
    rows[:400] = halfway + 10.0 ** rng.uniform(-16, -2, (400, 1)) * rng.normal(size=halfway.shape)
    assert_as_dense((scale * (rows + offset)).astype(dtype), scale * (centres + offset))


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("gap", [0, 1e6])
def test_ties_and_duplicates_go_to_the_first_centre(dtype, gap):
    rng = np.random.default_rng(0)
    centres = rng.integers(-1, 2, (40, 67)) + gap * rng.integers(2, size=(40, 1)) + 0.0
    rows = centres[rng.integers(40, size=(301, 2))].mean(axis=1).astype(dtype)
    centres = np.vstack([centres, centres[::-1]])
    wanted = cdist(rows, centres, "sqeuclidean").argmin(axis=1)  # all of these sums are exact
    np.testing.assert_array_equal(assert_as_dense(rows, centres), wanted)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_rows_and_centres_at_any_distance_from_the_others(dtype):
    rows, centres = problem()
    origin = bounds.integer_centres(centres, np.dtype(dtype)).origin
    rows[:60] = origin + rows[:60] * np.logspace(-29, 30, 60)[:, None]
    rows[60] = origin
    rows[61:70] = origin + np.eye(75)[:9]  # one column holds a whole length
    centres[1], centres[3], centres[5] = origin, 1e10 * centres[3], origin + np.eye(75)[0]
    assert_as_dense(rows.astype(dtype), centres)


@pytest.mark.parametrize("n_nonzero", [1, 2, 3, 128])
def test_products_of_bytes_bound_the_true_ones_where_their_sums_are_largest(n_nonzero):
    rng = np.random.default_rng(0)
    centres = rng.choice([-1.0, 1.0], (48, 128)) * (np.arange(128) < n_nonzero)
    centres[0] = abs(centres[0])
    centres = np.vstack([centres, -centres])
    integers = bounds.integer_centres(centres, centres.dtype)
    bound, pairs = bounds.byte_bound(integers), integers.directions
    rounded, products = np.empty_like(pairs), np.empty((96, 128), np.float32)
    quantized._to_bytes(pairs, rounded)
    for tile in slice(0, 48), slice(48, 96):
        quantized._multiply(rounded[tile], bound.centres, True, products[tile], centres[:0])
    directions = pairs.view(np.int16).astype(float)
    assert abs(bound.unit * products[:, :96] - directions @ directions.T).max() < bound.error
    assert bound.error < 0.12 * quantized.RADIUS**2


def test_many_centres_that_no_bound_rules_out_are_all_measured():
    assert_as_dense(*problem(n=60, d=131, k=601, decay=0))


def test_axes_rule_out_most_centres_where_the_spectrum_falls_off():
    rows, centres = problem(k=200)
    for _, (n_products, n_distances) in labels_by_each_bound(rows, centres):
        assert len(rows) <= n_products < 3 * len(rows)
        assert n_distances < 0.1 * len(rows)


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16"])
@pytest.mark.parametrize("decay", [0, 1])
def test_the_weighted_e_step_and_the_predictions_equal_the_formulas(dtype, decay):
    rows, centres = problem(700, 131, 150, decay)
    rows, weights = rows.astype(dtype), np.random.default_rng(0).integers(1, 9, 700) / 8
    squares = cdist(rows, centres, "sqeuclidean")
    resp = np.eye(150)[squares.argmin(axis=1)] * weights[:, None]
    sums = cpu.summarize(form_of(centres), Batch(rows, weights, 0.0))
    np.testing.assert_array_equal(sums.counts, resp.sum(axis=0))
    moments = Moments.from_raw(sums.moments)
    np.testing.assert_allclose(moments.mean * sums.counts[:, None], resp.T @ rows, atol=1e-12)
    scatter = resp.T @ (rows - moments.mean[squares.argmin(axis=1)]) ** 2
    np.testing.assert_allclose(moments.scatter, scatter, atol=1e-12)
    assert sums.score == pytest.approx(-(resp * squares).sum(), rel=1e-12)
    best = cpu.best_forms(form_of(centres), rows)
    np.testing.assert_array_equal(best.labels[:, 0], squares.argmin(axis=1))
    np.testing.assert_allclose(best.scores, -squares.min(axis=1), rtol=1e-12)


@pytest.mark.parametrize("scale", [0, 1e-100, 1e100])
def test_centres_that_integers_cannot_hold_are_ranked_in_floats(scale):
    rows, centres = (scale * each for each in problem(600))
    assert bounds.integer_centres(centres, rows.dtype) is None
    labels = cpu.best_forms(form_of(centres), rows).labels[:, 0]
    np.testing.assert_array_equal(labels, cdist(rows, centres, "sqeuclidean").argmin(axis=1))


@pytest.mark.parametrize(("n", "d"), [(1, 1), (2, 3), (50, 1), (50, 5), (50, 16)])
def test_the_moments_of_narrow_rows_include_the_last_ones(n, d):
    rows, centres = problem(n, d, k=1)
    moments = Moments.from_raw(cpu.summarize(form_of(centres), Batch(rows, None, 0.0)).moments)
    np.testing.assert_allclose(moments.mean[0], rows.mean(axis=0))
    np.testing.assert_allclose(moments.scatter[0], n * rows.var(axis=0), atol=1e-12)


def test_large_diagonal_moments_add_as_small_ones_do():
    rng = np.random.default_rng(0)
    a, b = (Moments(rng.poisson(1, 300) / 3, *rng.random((2, 300, 131))) for _ in range(2))
    halves = np.arange(300).reshape(2, -1)
    wanted = Moments.concat([a.take(half) + b.take(half) for half in halves])
    np.testing.assert_equal(vars(a + b), vars(wanted))
