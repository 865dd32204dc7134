"""The kernels at the ends of their range: python -m benchmarks.shapes

Times are through the estimator on all cores. Set
NUMBA_CPU_NAME=haswell and NUMBA_CPU_FEATURES=+avx,+avx2,+fma for AVX2 on a processor with more.
"""

import statistics
import warnings

from sklearn.exceptions import ConvergenceWarning

import daskem
from benchmarks.peers import differences, fitter, timed
from benchmarks.workloads import Workload

SHAPES = [
    Workload(4_000_000, 1, 2, "full"),
    Workload(300_000, 16, 32, "full"),
    Workload(60_000, 2, 4096, "full"),
    Workload(60_000, 64, 32, "full"),
    Workload(32_000, 784, 2, "full"),
    Workload(200_000, 64, 32, "tied"),
    Workload(200_000, 64, 512, "tied"),
    Workload(32_000, 784, 32, "tied"),
    Workload(100_000, 40, 256, "diag"),
    Workload(16_000, 784, 4096, "diag"),
]


def main():
    warnings.simplefilter("ignore", ConvergenceWarning)
    print(
        "| Covariance | d | K | Iteration, ns a row | GFLOP/s | predict, ns a row | score_samples |"
    )
    print("|---" * 7 + "|")
    for shape in SHAPES:
        rows = shape.rows()
        model = daskem.GaussianMixture(
            **shape.settings(rows, 1) | {"reg_covar": 0.1}, accelerate=False
        )
        iteration = statistics.median(differences(fitter(model, rows), 3, 3)[0])
        others = (
            min(timed(f, rows)[0] for _ in range(2)) for f in (model.predict, model.score_samples)
        )
        each = [f"{1e9 * seconds / len(rows):,.0f}" for seconds in (iteration, *others)]
        each.insert(1, f"{shape.flops / iteration / 1e9:.0f}")
        print(
            f"| {shape.covariance} | {shape.d} | {shape.k:,} |", " | ".join(each), "|", flush=True
        )


if __name__ == "__main__":
    main()
