"""What the families of times have in common, so that `Censored` can wrap them."""

from typing import Any, Protocol

import numpy as np

from daskem.kernels.arrays import Array

# The best scale of a component without events is infinite. This share of an event for each censored
# time keeps it finite, and changes the likelihood by about as little.
_MIN_EVENT_WEIGHT = 1e-12


class Lifetime(Protocol):
    """A family that can be fitted to one column of times, (n, 1), of which some are censored."""

    def log_survival(self, params: Any, times: Array) -> Array:
        """Return ln P(T > t), (n, K)."""

    def censored_statistics(self, params: Any, times: Array, observed: Array, resp: Array) -> Any:
        """Return what `maximize` takes. `observed`, (n, 1), is 0 where a time is censored."""


def event_weights(observed: Array) -> Array:
    """Return 1 for each event, and next to nothing for each censored time."""
    return np.maximum(observed, _MIN_EVENT_WEIGHT)
