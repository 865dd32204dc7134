"""The standard workloads. Their clusters overlap heavily, so that no work can be skipped."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass(frozen=True)
class Workload:
    n_rows: int
    d: int
    k: int
    covariance: str

    @property
    def flops(self):
        """Of one iteration: the whitening and the scatter, without the softmax."""
        full = 2 * self.d * (self.d + 1) + 4 * self.d
        each = {"full": full, "diag": 8 * self.d, "tied": 4 * self.d + full / self.k}
        return self.n_rows * self.k * each[self.covariance]

    def rows(self, xp=np, dtype="float64"):
        """Draw the data with NumPy, or with CuPy on the device."""
        rng = np.random.default_rng(0)
        means = xp.asarray(rng.normal(0, np.sqrt(8 / self.d), (self.k, self.d)))
        deviations = xp.asarray(rng.uniform(0.7, 1.3, (self.k, self.d)))
        labels = xp.asarray(rng.integers(self.k, size=self.n_rows))
        rows = xp.random.default_rng(1).standard_normal((self.n_rows, self.d))
        rows *= deviations[labels]
        rows += means[labels]
        return rows.astype(dtype, copy=False)

    def settings(self, first_rows, n_iter):
        """scikit-learn's arguments for textbook EM from K rows, which are in random order."""
        unit = np.ones(self.d) if self.covariance == "diag" else np.eye(self.d)
        return {
            "n_components": self.k,
            "covariance_type": self.covariance,
            "weights_init": np.full(self.k, 1 / self.k),
            "means_init": np.array(first_rows[: self.k], dtype=float),
            "precisions_init": unit if self.covariance == "tied" else np.stack([unit] * self.k),
            "reg_covar": 1e-6,
            "tol": 0,
            "max_iter": n_iter,
        }


WORKLOADS = {
    "low": Workload(1_000_000, 3, 16, "full"),
    "mid": Workload(300_000, 16, 32, "full"),
    "high": Workload(60_000, 64, 32, "full"),
    "diag": Workload(100_000, 40, 256, "diag"),
}


def peak_mb():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6
