"""What must hold for any data, chunks and model."""

import tempfile
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import daskem
from daskem.estimators.base import fitted_model
from daskem.families import capabilities
from tests.estimators.kinds import ON_CPU
from tests.families.catalogue import CASES
from tests.helpers import blobs

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning", "ignore::daskem.errors.DegenerateFitWarning"
)
kinds, seeds = st.sampled_from(ON_CPU), st.integers(0, 999)
cases = st.sampled_from(list(CASES))


def chunked(rows, cuts):
    return da.from_array(rows, (tuple(np.diff([0, *sorted(cuts), len(rows)])), *rows.shape[1:]))


@pytest.mark.slow
@given(kinds, seeds, st.lists(st.integers(0, 300), max_size=6), st.booleans())
def test_chunks_and_the_order_of_rows_change_only_the_rounding(kind, seed, cuts, has_nans):
    rng, rows = np.random.default_rng(seed), blobs(300, gap=2, seed=seed)[0]
    start, weights, order = rows[:3].copy(), rng.exponential(size=300), rng.permutation(300)
    rows[has_nans & (rng.random(rows.shape) < 0.1)] = np.nan
    a = kind.from_start(rows, start, sample_weight=weights, max_iter=1)
    b = kind.from_start(chunked(rows[order], cuts), start, sample_weight=weights[order], max_iter=1)
    for of in (kind.means, kind.variances, lambda model: model.history_):
        np.testing.assert_allclose(of(a), of(b), rtol=1e-9, atol=1e-12)


@pytest.mark.slow
@given(cases, seeds, st.lists(st.integers(0, 200), max_size=6))
def test_that_holds_for_every_family(name, seed, cuts):
    case, order = CASES[name], np.random.default_rng(seed).permutation(200)
    start = {"params_init": case.truth, "weights_init": [0.5, 0.5], "max_iter": 2, "tol": 0}
    model, rows = daskem.Mixture(case.family, 2, **start), np.asarray(case.rows(200, seed))
    expected = model.fit(rows).history_
    np.testing.assert_allclose(model.fit(chunked(rows[order], cuts)).history_, expected, rtol=1e-7)


@pytest.mark.slow
@given(
    kinds,
    seeds,
    arrays(float, 3, elements=st.floats(-1e4, 1e4)),
    arrays(int, 3, elements=st.integers(-8, 8)),
)
def test_the_fit_moves_with_the_columns(kind, seed, shift, powers):
    rows, units = (
        blobs(300, gap=3, seed=seed)[0],
        10.0 ** (powers if kind.scale_free else powers[0]),
    )
    plain, moved = (
        kind.fit(each, means=each[:3], max_iter=4, tol=0, accelerate=False)
        for each in (rows, (rows + shift) * units)
    )
    np.testing.assert_allclose(kind.means(moved) / units - shift, kind.means(plain), atol=1e-6)
    np.testing.assert_allclose(kind.variances(moved) / units**2, kind.variances(plain), rtol=1e-5)


def assert_sound(model, rows):
    """The objective rose, the results are finite, and a saved copy gives their bits."""
    history, shares = model.history_, model.predict_proba(rows)
    assert np.isfinite(history).all()
    family = fitted_model(model).model.family
    size = np.abs(history).max() + max(
        capabilities.score_unit(family), capabilities.temperature(family)
    )  # its terms may cancel
    assert (np.diff(history) >= -1e-4 * size).all()
    assert not np.isnan(model.score_samples(rows)).any()
    np.testing.assert_allclose(shares.sum(axis=1), 1, atol=1e-6)
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder) / "m.npz")
        assert daskem.load(path).predict_proba(rows).tobytes() == shares.tobytes()


@given(kinds, seeds, st.integers(1, 5), st.booleans())
def test_the_objective_never_falls(kind, seed, k, accelerate):
    rows = np.random.default_rng(seed).standard_t(4, (150, 3))
    model = kind.fit(rows, k, random_state=seed, search=False, accelerate=accelerate, max_iter=15)
    assert np.diff(model.history_).min() > -1e-9
    assert_sound(model, rows)


@pytest.mark.slow
@given(cases, seeds, st.integers(1, 4))
def test_nor_does_it_for_any_family(name, seed, k):
    model = daskem.Mixture(CASES[name].family, k, random_state=seed, search=False, max_iter=15)
    model.fit(rows := CASES[name].rows(100, seed))
    assert np.diff(model.history_).min() > -1e-9
    assert_sound(model, rows)


def finite_tables(width):
    most = 1e150 if width == 64 else None
    cells = st.floats(most and -most, most, allow_nan=False, allow_infinity=False, width=width)
    shapes = st.tuples(st.integers(3, 12), st.integers(1, 3))
    return arrays(f"float{width}", shapes, elements=cells | st.integers(-3, 3))


@pytest.mark.slow
@settings(max_examples=150)
@given(kinds, st.one_of(*map(finite_tables, (16, 32, 64))), st.integers(1, 3))
def test_no_finite_input_gives_nan(kind, rows, k):
    assert_sound(kind.fit(rows, k, max_iter=5), rows)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ON_CPU, ids=str)
def test_nor_do_values_that_span_all_of_float64(kind):
    far = np.ones((10, 3))
    far[:4, 0], far[7, 0], far[:2, 1] = (4e133, 1, 2, 3), 0, (3, 2e28)
    mixed = np.random.default_rng(0).choice([-2e149, 6e-321, 0, 7e-3, 5e-156], (12, 3))
    for rows in (far, mixed, [[3e149], [0], [0.03125]], [[0], [0], [1.5e-156], [1e-161], [0]]):
        assert_sound(kind.fit(rows := np.array(rows), 2, max_iter=5), rows)
