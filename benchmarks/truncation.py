"""Many diagonal Gaussians on `patches`: python -m benchmarks.truncation [--tables fit passes]

The first table has default fits of 1,024 components, with and without truncated E-steps. Their cost
is given in dense iterations, each of which counts as one float32 product of (rows x 128) by
(128 x 2,048), on both cores and in tiles that stay in the cache. The second table has the median
time from one truncated pass to the next, M-step included, for several numbers of components.
"""

import argparse
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import numpy as np
from dask.system import CPU_COUNT
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

import daskem
from benchmarks.images import patches
from benchmarks.peers import timed
from daskem.em.fit import Fit
from daskem.errors import DegenerateFitWarning

N_COMPONENTS = 1024
SIZES = 256, 1024, 4096
N_TIMED_ITERATIONS = 30


def mixture(k, **settings):
    return daskem.GaussianMixture(k, covariance_type="diag", **{"random_state": 0} | settings)


def dense_iteration_seconds(rows):
    features = np.hstack([rows, rows**2])
    coefficients = np.ones((features.shape[1], 2 * N_COMPONENTS), rows.dtype)

    def multiply(part):
        out = np.empty((500, coefficients.shape[1]), rows.dtype)
        for tile in part.reshape(-1, len(out), part.shape[1]):
            np.dot(tile, coefficients, out=out)

    with threadpool_limits(1), ThreadPoolExecutor(CPU_COUNT) as pool:
        parts = np.split(features, 16)
        return np.median([timed(lambda: list(pool.map(multiply, parts)))[0] for _ in range(3)])


def print_fits(train, test):
    unit = dense_iteration_seconds(train)
    print(f"A dense iteration takes {unit:.2f} s.\n")
    print("| E-steps | Seconds | Dense iterations | Passes | Fitted, a row | Held out |")
    print("|---|---|---|---|---|---|")
    for name, min_components in ("truncated", 0), ("all exact", np.inf):
        with patch("daskem.em.iteration.truncation.MIN_COMPONENTS", min_components):
            seconds, model = timed(mixture(N_COMPONENTS).fit, train)
        print(
            f"| {name} | {seconds:.1f} | {seconds / unit:.1f} | {model.n_passes_} "
            f"| {model.log_likelihood_ / len(train):.3f} | {model.score(test):.3f} |",
            flush=True,
        )


def pass_seconds(train, k):
    """Return the median seconds of a truncated pass, and those of the last, exact one."""
    ends = []
    advance = Fit.advance

    def timed_advance(fit, state, results):
        is_truncated = any(run.shortlists and run.shortlists.entries for run in state.runs)
        state = advance(fit, state, results)
        ends.append((time.perf_counter(), is_truncated))
        return state

    with patch.object(Fit, "advance", timed_advance):
        mixture(k, max_iter=N_TIMED_ITERATIONS).fit(train)
    times, is_truncated = map(np.array, zip(*ends, strict=True))
    return np.median(np.diff(times)[is_truncated[1:]]), times[-1] - times[-2]


def print_passes(train, _):
    print("| K | Truncated pass, s | Over the first | Exact pass, s |\n|---|---|---|---|")
    first = None
    for k in SIZES:
        truncated, exact = pass_seconds(train, k)
        first = first or truncated
        print(f"| {k:,} | {truncated:.2f} | {truncated / first:.1f} | {exact:.2f} |", flush=True)


def main():
    tables = {"fit": print_fits, "passes": print_passes}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables))
    names = parser.parse_args().tables
    for category in ConvergenceWarning, DegenerateFitWarning:
        warnings.simplefilter("ignore", category)
    train, test = patches()
    mixture(512, max_iter=5).fit(train[:60_000])  # compiles
    for name in names:
        tables[name](train, test)
        print()


if __name__ == "__main__":
    main()
