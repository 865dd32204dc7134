"""What a Product or a noise component adds to an iteration: python -m benchmarks.wrappers

An iteration here is the E-step of four leaves and the M-step, on one thread and without Dask, whose
fixed costs would flatter the ratios. Times are CPU time, at the best of some repeats, so that other
work on the machine matters little.
"""

import time
import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from benchmarks.workloads import Workload
from daskem import Mixture, families
from daskem.core.rows import Rows
from daskem.core.tree import tree_sum
from daskem.engine.devices.cpu import Device
from daskem.estimators.base import fitted_model
from daskem.kernels.blas import single_threaded_blas
from daskem.kernels.threads import pass_cache
from daskem.model.e_step import e_step

N_LEAVES = 4
REPEATS = 7
# The covariance, d and K.
GAUSSIANS = [
    ("full", 3, 16),
    ("full", 48, 8),
    ("tied", 3, 8),
    ("tied", 64, 16),
    ("diag", 3, 8),
    ("diag", 40, 64),
]
MIXED = [("full", 4, 8), ("full", 16, 32)]


def draw_rows(covariance, d, k, dtype="float64"):
    return Workload(N_LEAVES * Device().leaf_rows(d), d, k, covariance).rows(dtype=dtype)


def iteration(family, k, rows, **settings):
    """Return a function that runs one iteration, from a short fit to the first rows."""
    estimator = Mixture(family, k, max_iter=1, search=False, random_state=0, **settings)
    model = fitted_model(estimator.fit(rows[:4000])).model
    step = Device().leaf_rows(rows.shape[1])
    leaves = [Rows(rows[start : start + step]) for start in range(0, len(rows), step)]

    def run():
        with single_threaded_blas(), pass_cache({}):
            total = tree_sum(e_step(model, leaf) for leaf in leaves)
            model.m_step(total.counts, total.stats)

    return run


def best_seconds(*runs):
    """Return the least CPU time of each function. Their repeats take turns."""
    seconds = np.empty((REPEATS, len(runs)))
    for repeat, i in np.ndindex(seconds.shape):
        start = time.thread_time()
        runs[i]()
        seconds[repeat, i] = time.thread_time() - start
    return seconds.min(axis=0)


def time_wrapped_gaussian(covariance, d, k, dtype):
    """Print a line of the table of Gaussians: plain, in a Product, and with noise."""
    rows = draw_rows(covariance, d, k, dtype)
    gaussian = families.Gaussian(covariance)
    plain, in_product, with_noise = best_seconds(
        iteration(gaussian, k, rows),
        iteration(families.Product({range(d): gaussian}), k, rows),
        iteration(gaussian, k, rows, noise=True),
    )
    print(
        f"| {covariance} | {d}, {k} | {dtype} | {1e9 * plain / len(rows):,.0f} "
        f"| {in_product / plain:.2f} | {with_noise / plain:.2f} |",
        flush=True,
    )


def time_mixed_product(covariance, d, k, name):
    """Print a line of the table of Products of a Gaussian and as many columns of another family."""
    first = draw_rows(covariance, d, k)
    second = first[::-1].copy()
    if name != "Gaussian":
        second = np.random.default_rng(0).binomial(4, 0.5, first.shape).astype(float)
    parts = [
        (range(d), families.Gaussian(covariance)),
        (range(d, 2 * d), getattr(families, name)()),
    ]
    *alone, together = best_seconds(
        iteration(parts[0][1], k, first),
        iteration(parts[1][1], k, second),
        iteration(families.Product(parts), k, np.hstack([first, second])),
    )
    print(
        f"| Gaussian and {name} | {d} + {d}, {k} | {1e9 * sum(alone) / len(first):,.0f} "
        f"| {together / sum(alone):.2f} |",
        flush=True,
    )


def main():
    warnings.simplefilter("ignore", ConvergenceWarning)
    print("| Covariance | d, K | Type | Plain, ns a row | In a Product | With noise |")
    print("|---" * 6 + "|")
    for shape in GAUSSIANS:
        for dtype in ("float64", "float32"):
            time_wrapped_gaussian(*shape, dtype)
    print("\n| Parts | d, K | Both alone, ns a row | Their Product |")
    print("|---" * 4 + "|")
    for shape in MIXED:
        for name in ("Poisson", "Categorical", "Gaussian"):
            time_mixed_product(*shape, name)


if __name__ == "__main__":
    main()
