"""What a fused E-step takes and returns, beside the K forms that it evaluates."""

from dataclasses import dataclass
from typing import Any

from daskem.kernels.arrays import Array


@dataclass(frozen=True)
class Batch:
    """The rows of one fused E-step, and whatever enters their softmax beside the K forms.

    With `noise` or `other_logs` the forms are only a part of a model. Only the CPU takes those.
    """

    rows: Array  # (n, d), without missing values
    weights: Array | None = None  # (n,)
    temperature: float = 1.0
    #: The joint log-density of one more component, which is the same at every row.
    noise: float | None = None
    #: (n, K), added to the forms: the log-densities of the model's other columns.
    other_logs: Array | None = None

    @property
    def has_other_terms(self) -> bool:
        """Whether anything but the forms enters the softmax."""
        return self.noise is not None or self.other_logs is not None

    def take(self, selection: Array | slice) -> "Batch":
        """Return the batch of the rows that a mask or a slice selects."""
        return Batch(
            rows=self.rows[selection],
            weights=None if self.weights is None else self.weights[selection],
            temperature=self.temperature,
            noise=self.noise,
            other_logs=None if self.other_logs is None else self.other_logs[selection],
        )


@dataclass(frozen=True)
class BatchSums:
    """What a fused E-step returns. All of it is on the host, in float64, and includes weights."""

    score: float  # the sum of the rows' scores
    counts: Array  # Σφ, (K,), or (K + 1,) with the noise last
    moments: Any  # of the K forms: `RawMoments`, or for linear forms Σφ·x, (K, d)
    resp: Array | None = None  # φ, (n, K), if the batch has `other_logs`
