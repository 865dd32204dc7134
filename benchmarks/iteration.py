"""Time one EM iteration beside scikit-learn: python -m benchmarks.iteration

An iteration is the difference between a longer and a shorter `fit` from one start, after
compilation, on all cores. Both libraries must reach the same likelihood.
"""

import argparse
import statistics
import time
import warnings

import numpy as np
import sklearn.mixture
from sklearn.exceptions import ConvergenceWarning

import daskem
from benchmarks.workloads import WORKLOADS

SHORT = 1


def ours(**settings):
    return daskem.GaussianMixture(accelerate=False, **settings)


def timed_fit(make, workload, rows, n_iter):
    model = make(**workload.settings(rows, n_iter))
    started = time.perf_counter()
    model.fit(rows)
    elapsed = time.perf_counter() - started
    assert model.n_iter_ == n_iter
    return elapsed, model


def iteration_ms(make, workload, rows, extra):
    timed_fit(make, workload, rows, SHORT)  # the first fit after a pause waits for fresh memory
    short, _ = timed_fit(make, workload, rows, SHORT)
    long, model = timed_fit(make, workload, rows, SHORT + extra)
    return 1000 * (long - short) / extra, model


def spread(times):
    return f"{statistics.median(times):.0f} ({min(times):.0f}–{max(times):.0f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--dtype", default="float64", choices=["float64", "float32"])
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    # From K rows in 64 dimensions, a component can be left with little but its own row.
    warnings.simplefilter("ignore", daskem.errors.DegenerateFitWarning)

    print("| Workload | scikit-learn, ms | daskem, ms | Ratio |\n|---|---|---|---|")
    for name in args.workloads:
        workload = WORKLOADS[name]
        rows = workload.rows(dtype=args.dtype)
        _, check = timed_fit(ours, workload, rows, SHORT + 3)  # also compiles
        theirs, mine = [], []
        for _ in range(args.repeats):
            ms, peer = iteration_ms(sklearn.mixture.GaussianMixture, workload, rows, 3)
            theirs.append(ms)
            mine.append(iteration_ms(ours, workload, rows, 20)[0])
        rtol = 1e-9 if args.dtype == "float64" else 1e-4
        np.testing.assert_allclose(check.lower_bound_, peer.score(rows), rtol=rtol)
        ratio = statistics.median(theirs) / statistics.median(mine)
        print(f"| {name} | {spread(theirs)} | {spread(mine)} | {ratio:.1f}× |", flush=True)


if __name__ == "__main__":
    main()
