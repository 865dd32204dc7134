import numpy as np
import pytest

from daskem.display.curves import MAX_POINTS, thin
from daskem.display.events import FitStatus, ProgressEvent


def grown(values, first=0):
    event = ProgressEvent("")
    for n_passes, value in enumerate(values, first):
        event = event.after_pass(n_passes, FitStatus("", objective=value))
        assert len(event.curve) <= MAX_POINTS
    return np.array(event.curve).T


@pytest.mark.parametrize("first", [0, 777])
def test_the_curve_of_thousands_of_passes_keeps_its_early_rise_and_a_late_step(first):
    t = np.arange(6000)
    values = -np.exp(-t / 5) + 0.3 * np.tanh((t - 4000) / 150)
    passes, shown = grown(values, first)
    np.testing.assert_array_equal(shown, values[passes.astype(int) - first])
    assert np.abs(np.interp(t + first, passes, shown) - values).max() < 0.01


def test_a_dip_of_one_pass_is_kept():
    values = np.linspace(0, 1, 3000)
    values[1234] = -1
    assert (1234, -1) in zip(*grown(values), strict=True)


def test_a_noisy_curve_of_any_length_stays_small():
    values = np.random.default_rng(0).normal(size=200_000)
    kept = thin(list(enumerate(values.tolist())))
    assert len(kept) <= MAX_POINTS
    assert {(values.argmin(), values.min()), (values.argmax(), values.max())} <= set(kept)
