"""float32 against float64 on 100 million rows: python -m benchmarks.precision

Both run textbook EM from one start. The float32 rows are the float64 ones, rounded. Means are
compared in standard deviations, and covariances in products of two.
"""

import argparse
import tempfile
import warnings
from dataclasses import replace

import dask.array as da
import numpy as np
from sklearn.exceptions import ConvergenceWarning

import daskem
from benchmarks.workloads import Workload

BLOCK = Workload(1_000_000, 4, 8, "full")


def drawn(n_blocks, offset):
    """Overlapping clusters: one block of the workload, with fresh noise in each copy."""
    noise = da.random.default_rng(2).normal(0, 0.5, (n_blocks * BLOCK.n_rows, 4), (BLOCK.n_rows, 4))
    return noise + da.tile(da.from_array(BLOCK.rows() + offset, -1), (n_blocks, 1))


def errors(a, b):
    full = b.covariances_.ndim == 3
    variances = np.diagonal(b.covariances_, axis1=1, axis2=2) if full else b.covariances_
    scales = np.sqrt(variances[:, None] * variances[:, :, None]) if full else variances
    return (
        np.abs(a.weights_ - b.weights_).max(),
        np.abs((a.means_ - b.means_) / np.sqrt(variances)).max(),
        np.abs((a.covariances_ - b.covariances_) / scales).max(),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millions", type=int, default=100)
    parser.add_argument("--iterations", type=int, default=20)
    args = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    print("| Covariance | Weights | Means | Covariances |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        da.to_npy_stack(folder, drawn(args.millions, offset=1000))
        X = da.from_npy_stack(folder)
        for kind in ("full", "diag"):
            settings = replace(BLOCK, covariance=kind).settings(X[:8].compute(), args.iterations)
            fits = (
                daskem.GaussianMixture(**settings, accelerate=False).fit(X.astype(dtype))
                for dtype in ("float32", "float64")
            )
            print(f"| {kind} |", " | ".join(f"{e:.1e}" for e in errors(*fits)), "|", flush=True)


if __name__ == "__main__":
    main()
