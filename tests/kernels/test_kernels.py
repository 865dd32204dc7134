"""Each backend against the formulas in NumPy."""

import os
import subprocess
import sys
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from daskem.core.statistics.moments import Moments, Pooled
from daskem.kernels import Batch, Quadratic, backend, cpu
from daskem.kernels.cpu import routes
from daskem.kernels.cpu.compiler.simd import REGISTER_BYTES
from daskem.kernels.cpu.nearest.ranking import ranking_of
from daskem.kernels.cpu.tiles import TILE_ROWS
from tests.helpers import host
from tests.kernels.problems import assert_moments, problem, summarize, tied, values

# Rows, columns and components, at and around every size of block in either backend.
SHAPES = [
    (1, 1, 1),
    (33, 2, 2),
    (255, 3, 17),
    (257, 8, 4),
    (700, 13, 35),
    (513, 22, 9),
    (300, 40, 130),
    (200, 64, 3),
    (150, 70, 5),
]


def check_summary(xp, form, rows, weights, temperature, tolerance):
    score, raw = summarize(form, xp.asarray(rows), xp.asarray(weights), temperature)
    joint = values(form, rows) / temperature
    expected = temperature * weights @ logsumexp(joint, axis=1)
    assert score == pytest.approx(expected, rel=tolerance, abs=tolerance)
    assert_moments(raw, rows, softmax(joint, axis=1) * weights[:, None], tolerance)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-12), ("float32", 2e-5)])
@pytest.mark.parametrize("kind", ["full", "expanded", "centred"])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_kernels_equal_the_formulas(xp, shape, kind, dtype, tolerance):
    form, rows, weights = problem(*shape, kind != "full", dtype)
    if kind == "centred":
        form = Quadratic(form.centres, form.factors, form.offsets, resolution=0.0)
    assert (form.expand(np.dtype(dtype)) is not None) == (kind == "expanded")
    found = host(backend(xp.ones(1)).evaluate(form, xp.asarray(rows)))
    assert found.dtype == dtype
    np.testing.assert_allclose(found, values(form, rows), rtol=tolerance, atol=tolerance)
    check_summary(xp, form, rows, weights, 1.0, tolerance)
    check_summary(xp, form, rows, weights, 2.5, tolerance)


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-12), ("float32", 2e-5)])
@pytest.mark.parametrize("kind", ["full", "expanded", "centred"])
def test_cpu_kernels_equal_the_formulas_at_every_remainder(kind, dtype, tolerance):
    rows = [(n, 1 + n % 5, 1 + n % 7) for n in range(1, 2 * TILE_ROWS + 2)]
    for shape in [*rows, *product([5], range(1, 14), range(1, 14))]:
        form, rows, weights = problem(*shape, kind != "full", dtype)
        form = replace(form, resolution=float(kind != "centred"))
        found = cpu.evaluate(form, rows)
        np.testing.assert_allclose(found, values(form, rows), rtol=tolerance, atol=tolerance)
        check_summary(np, form, rows, weights, 1.0, 10 * tolerance)
        if dtype == "float64" and kind != "expanded":
            resp = softmax(found, axis=1)
            assert_moments(
                cpu.moments(form.centres, rows, resp, form.is_diagonal), rows, resp, 1e-12
            )


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-11), ("float32", 2e-4)])
@pytest.mark.parametrize("route", ["tied", "expanded"])
def test_cpu_shortcuts_for_full_forms_equal_the_formulas(monkeypatch, route, dtype, tolerance):
    monkeypatch.setattr(routes, "_MIN_ROWS", 0)
    for d, k in product(range(1, 20), range(4, 11)):
        form, rows, weights = problem(17 * d + k, d, k, False, dtype)
        form = tied(form) if route == "tied" else replace(form, variances=np.ones((k, d)))
        assert getattr(routes, f"summarize_{route}")(form, Batch(rows, weights)) is not None
        check_summary(np, form, rows, weights, 1.0, tolerance)
        np.testing.assert_allclose(cpu.evaluate(form, rows), values(form, rows), 0, tolerance)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-10), ("float32", 2e-4)])
@pytest.mark.parametrize("gap", [10, 100, 1e3, 1e6])
@pytest.mark.parametrize("shared", [False, True])
def test_shortcuts_give_way_before_distance_costs_digits(shared, gap, dtype, tolerance):
    form, rows, weights = problem(5000, 3, 4, False, dtype, gap)
    form = replace(tied(form) if shared else form, variances=np.ones((4, 3)))
    score, raw = summarize(form, rows, weights, 1.0)
    joint, kind = values(form, rows), Pooled if shared else Moments
    assert score == pytest.approx(weights @ logsumexp(joint, axis=1), rel=tolerance)
    expected = Moments.of(rows.astype(float), softmax(joint, axis=1) * weights[:, None], False)
    found, expected = kind.from_raw(raw), kind.from_moments(expected)
    np.testing.assert_allclose(found.variances, expected.variances, rtol=tolerance)


def test_nearly_dependent_columns_are_not_expanded():
    form, rows, _ = problem(5000, 2, 4, False)
    factors = np.tile([[1.0, -1e4], [0.0, 1e4]], (4, 1, 1))
    form = Quadratic(0 * form.centres, factors, form.offsets, variances=np.ones((4, 2)))
    assert routes.summarize_expanded(form, Batch(rows)) is None


def test_cpu_moments_of_a_partition_equal_the_formulas():
    form, rows, weights = problem(3000, 13, 9, False)
    resp = np.eye(9)[np.arange(3000) % 8] * weights[:, None]  # the last holds nothing
    assert_moments(cpu.moments(form.centres, rows, resp, False), rows, resp, 1e-12)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_the_logarithm_is_exact_to_rounding(dtype):
    for k in (*range(1, 100), 181, 182, 4096):
        form = Quadratic(np.ones((k, 1)), np.ones((k, 1)), np.zeros(k))
        score, _ = summarize(form, np.ones((1, 1), dtype), None, 1.0)
        assert score == pytest.approx(np.log(k), rel=2 * float(np.finfo(dtype).eps), abs=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "diagonal"), [((40, 784, 2), False), ((40, 784, 9), True), ((70, 2, 4096), False)]
)
def test_the_widest_and_the_most_components(shape, diagonal):
    form, rows, weights = problem(*shape, diagonal)
    check_summary(np, form, rows, weights, 1.0, 1e-11)
    if not diagonal:
        check_summary(np, tied(form), rows, weights, 1.0, 1e-11)


@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.parametrize("shape", SHAPES[1::2] + SHAPES[-1:], ids=str)
def test_moments_work_alone(xp, shape, diagonal):
    form, rows, _ = problem(*shape, diagonal)
    resp = 3 * softmax(values(form, rows), axis=1)
    raw = backend(xp.ones(1)).moments(form.centres, xp.asarray(rows), xp.asarray(resp), diagonal)
    assert_moments(raw, rows, resp, 1e-12)


@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.parametrize("d", [3, 70])
def test_hard_assignment_gives_a_tie_to_the_first(xp, d, diagonal):
    form, rows, weights = problem(255, d, 17, diagonal)
    twice = (np.concatenate([a, a]) for a in (form.centres, form.factors, form.offsets))
    form = Quadratic(*twice, resolution=0.0)
    score, raw = summarize(form, xp.asarray(rows), xp.asarray(weights), 0.0)
    joint = values(form, rows)[:, :17]
    assert score == pytest.approx(weights @ joint.max(axis=1), rel=1e-12)
    assert_moments(raw, rows, np.eye(34)[joint.argmax(axis=1)] * weights[:, None], 1e-12)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("gap", [1, 1e6, 1e9])
def test_cpu_nearest_centres_equal_the_formulas(dtype, gap):
    """Far groups of close centres, which expanded squares cannot tell apart, and exact ties."""
    for n in range(1, 2 * TILE_ROWS + 2, 5):
        d, k, rng = 1 + n % 19, 1 + n % 11, np.random.default_rng(n)
        centres = rng.integers(-2, 3, (k, d)) + gap * rng.integers(2, size=(k, 1))
        rows = (centres[rng.integers(k, size=n)] + rng.integers(-2, 3, (n, d))).astype(dtype)
        form, weights = Quadratic(1.0 * centres, np.ones((k, d)), np.zeros(k)), rng.random(n)
        score, raw = summarize(form, rows, weights, 0.0)
        joint = values(form, rows)
        assert score == pytest.approx(weights @ joint.max(axis=1), rel=1e-6)
        labels = joint.argmax(axis=1)
        resp = np.eye(k)[labels] * weights[:, None]
        count, residuals = resp.sum(axis=0), rows - centres[labels]
        shifts = resp.T @ residuals / np.maximum(count, 1e-300)[:, None]
        found = Moments.from_raw(raw)
        np.testing.assert_allclose(found.count, count, rtol=1e-6)
        np.testing.assert_allclose(found.mean - centres, shifts, rtol=0, atol=1e-6)
        scatter = resp.T @ (residuals - shifts[labels]) ** 2
        np.testing.assert_allclose(found.scatter, scatter, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("diagonal", [False, True])
def test_float32_keeps_its_precision_between_distant_clusters(xp, diagonal):
    form, rows, weights = problem(2000, 3, 4, diagonal, "float32", gap=1e6)
    assert form.precision(rows) == np.float32
    check_summary(xp, form, rows, weights, 1.0, 2e-5)


@pytest.mark.parametrize("diagonal", [False, True])
def test_huge_offsets_and_dead_components_leave_the_sums_finite(xp, diagonal):
    form, rows, weights = problem(33, 3, 4, diagonal, "float32")
    form = Quadratic(form.centres, form.factors, np.array([-np.inf, 100, 101, -np.inf]))
    check_summary(xp, form, rows, weights, 1.0, 1e-4)


def test_the_exponential_is_exact_to_rounding_over_its_range(xp):
    offsets = np.linspace(0, -640, 1001)
    form = Quadratic(np.zeros((1001, 1)), np.ones((1001, 1)), offsets)
    _, raw = summarize(form, xp.zeros((1, 1)), None, 1.0)
    np.testing.assert_allclose(raw.count, softmax(offsets), rtol=5e-15)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64", "bool", "float16"])
def test_narrow_types_are_widened(xp, dtype):
    form, rows, weights = problem(300, 3, 4, False)
    tolerance = 2e-5 if dtype == "float16" else 1e-12
    check_summary(xp, form, np.abs(2 * rows).astype(dtype), weights, 1.0, tolerance)


@pytest.mark.gpu
@pytest.mark.parametrize("capability", [75, 80])
@pytest.mark.parametrize("diagonal", [False, True])
def test_the_paths_of_older_cards(monkeypatch, capability, diagonal):
    import cupy

    from daskem.kernels.cuda import programs

    monkeypatch.setattr(
        programs, "capability", lambda real=programs.capability: min(real(), capability)
    )
    check_summary(cupy, *problem(513, 22, 9, diagonal), 1.0, 1e-12)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(("diagonal", "gap"), [(False, 1), (True, 1), (True, 1e3)])
def test_many_tiles_equal_the_cpu_and_repeat_their_bits(diagonal, gap, dtype):
    import cupy

    form, rows, weights = problem(700_001, 13, 130, diagonal, dtype, gap)
    score, raw = summarize(form, rows, weights, 1.0)
    expected = Moments.from_raw(raw)
    on_card = cupy.asarray(rows), cupy.asarray(weights)
    runs = [summarize(form, *on_card, 1.0) for _ in range(3)]
    assert len({(score, raw.first.tobytes(), raw.second.tobytes()) for score, raw in runs}) == 1
    found, tolerance = Moments.from_raw(runs[0][1]), 1e-11 if dtype == "float64" else 3e-6
    assert runs[0][0] == pytest.approx(score, rel=tolerance)
    np.testing.assert_allclose(found.count, expected.count, rtol=tolerance)
    np.testing.assert_allclose(found.mean, expected.mean, rtol=0, atol=tolerance)
    np.testing.assert_allclose(found.variances, expected.variances, rtol=tolerance)


PROCESSORS = {
    "host": {},
    "generic": {"NUMBA_CPU_NAME": "generic"},
    "avx2": {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"},
}


@pytest.mark.parametrize("processor", PROCESSORS.values(), ids=PROCESSORS)
@pytest.mark.slow
def test_no_kernel_leaves_its_arrays(tmp_path, processor):
    """Rerun the formulas with bounds checks, and with narrower registers too."""
    if "NUMBA_CPU_FEATURES" in processor and REGISTER_BYTES < 64:
        pytest.skip("the host has no wider registers")
    checked = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path), **processor}
    selected = "equal_the_formulas and cpu and " + ("float32" if len(processor) == 1 else "float64")
    folder = Path(__file__).parent
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", folder, "-k", selected],
        env=os.environ | checked,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout
    assert list(tmp_path.rglob("sweeps.summarize*.nbc")), "nothing was cached on disk"


@pytest.mark.slow
@pytest.mark.parametrize("offset", [0, 300, 1e9])
@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_ranking_in_float32_still_gives_each_row_its_nearest_centre(offset, scale):
    """Each row is halfway between two centres, but for far less than float32 resolves."""
    rng = np.random.default_rng(0)
    centres, pairs = scale * (offset + rng.normal(size=(40, 17))), rng.integers(40, size=(999, 2))
    rows = centres[pairs].mean(axis=1) + 1e-12 * scale * (1 + offset) * rng.normal(size=(999, 17))
    rows[0] = scale * 1e10
    form = Quadratic(centres, np.ones_like(centres), np.zeros(40))
    narrowed = ranking_of(form, rows.dtype, True).origin.dtype == np.float32
    assert narrowed == (scale == 1 and offset < 1e9)
    counts = cpu.summarize(form, Batch(rows[offset > 0 :], None, 0.0)).counts
    labels = values(form, rows[offset > 0 :]).argmax(axis=1)
    np.testing.assert_array_equal(counts, np.bincount(labels, minlength=40))


@pytest.mark.slow
@pytest.mark.parametrize("own_rows", [0, 9, 4000])
def test_a_collapsed_component_keeps_float64_while_the_others_take_float32(own_rows):
    form, rows, weights = problem(5000, 21, 7, False, "float32")
    rng = np.random.default_rng(0)
    root = rng.normal(size=(3, 21))
    factors = form.factors.copy()
    factors[2] = np.linalg.inv(np.linalg.cholesky(root.T @ root + 1e-8 * np.eye(21))).T
    form = Quadratic(form.centres, factors, form.offsets + 50 * (np.arange(7) == 2))
    rows[:own_rows] = form.centres[2] + rng.normal(size=(own_rows, 3)) @ root
    mixed = routes.summarize_mixed_precision(form, Batch(rows, weights))
    wide = routes.summarize_centred(form, Batch(rows.astype(float), weights))
    score, raw, wanted, exact = mixed.score, mixed.moments, wide.score, wide.moments
    assert score == pytest.approx(wanted, 1e-6)
    assert raw.count[2] >= 0.9 * weights[:own_rows].sum()
    for field in "centres", "count", "first", "second":
        found, right = getattr(raw, field), getattr(exact, field)
        np.testing.assert_allclose(found, right, 1e-4, 1e-5 * np.abs(right).max())
        np.testing.assert_allclose(found[2], right[2], 1e-12, 1e-200)
