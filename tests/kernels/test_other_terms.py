"""Each route of the CPU's E-step, with a noise component or other log-densities in its softmax."""

from dataclasses import replace

import numpy as np
import pytest

from daskem.kernels import Batch, Quadratic
from daskem.kernels.cpu import routes, skipping
from tests.kernels.problems import batch_with, check_sums, problem, tied, values

pytestmark = pytest.mark.slow  # these kernels take long to compile

precisions = pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float64", 1e-11), ("float32", 2e-4)]
)
terms = pytest.mark.parametrize("term", ["noise", "other_logs"])


@precisions
@terms
@pytest.mark.parametrize(
    ("route", "diagonal"),
    [
        ("centred", False),
        ("centred", True),
        ("expanded", False),
        ("expanded", True),
        ("tied", False),
    ],
)
def test_cpu_routes_with_other_terms_equal_the_formulas(
    monkeypatch, route, diagonal, term, dtype, tolerance
):
    monkeypatch.setattr(routes, "_MIN_ROWS", 0 if route == "expanded" else np.inf)
    for n, d, k in [(1, 1, 4), (65, 2, 5), (256, 3, 9), (289, 7, 6), (700, 13, 17)]:
        form, rows, weights = problem(n, d, k, diagonal, dtype)
        form = tied(form) if route == "tied" else replace(form, variances=np.ones((k, d)))
        batch = batch_with(term, form, rows, weights)
        check_sums(getattr(routes, f"summarize_{route}")(form, batch), form, batch, tolerance)


@precisions
@terms
def test_cpu_skips_with_other_terms_equal_the_formulas(monkeypatch, term, dtype, tolerance):
    done, real = [], skipping.summarize

    def spy(*args, **kwargs):
        done.append(real(*args, **kwargs))
        return done[-1]

    monkeypatch.setattr(skipping, "summarize", spy)
    # Nine components overlap, and their rows come last, so that the dense sweep takes over.
    form, rows, weights = problem(8000, 30, 12, False, dtype, gap=20)
    rows = rows[np.resize(np.flatnonzero(values(form, rows).argmax(axis=1) < 3), 8000)]
    rows[-2900:-900] = np.random.default_rng(0).normal(size=(2000, 30))
    form = replace(form, centres=np.vstack([form.centres[:3], np.zeros((9, 30))]))
    batch = batch_with(term, form, rows, weights)
    check_sums(routes.summarize_centred(form, batch), form, batch, tolerance)
    assert 5000 < done[0][1] < 8000


@precisions
def test_far_rows_go_to_the_noise_and_leave_a_tied_scatter_alone(dtype, tolerance):
    form, rows, weights = problem(500, 4, 4, False, dtype)
    rows[::50] *= 1e7
    batch = Batch(rows, weights, noise=-30.0)
    check_sums(routes.summarize_tied(tied(form), batch), tied(form), batch, tolerance)


def test_the_noise_is_counted_in_both_precisions_around_a_collapsed_component():
    form, rows, weights = problem(5000, 6, 7, False, "float32")
    factors = form.factors.copy()
    factors[2, 0, 1] = factors[2, 1, 1] = 1e3
    form = Quadratic(form.centres, factors, form.offsets)
    batch = batch_with("noise", form, rows, weights)
    check_sums(routes.summarize_mixed_precision(form, batch), form, batch, 1e-5)
