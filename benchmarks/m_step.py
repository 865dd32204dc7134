"""The client's work between two passes, on one thread and on two: python -m benchmarks.m_step

That work is the objective and the M-step, with any extrapolation. It starts from the statistics of
real E-steps. The machine should have two idle cores.
"""

import argparse
import pickle
import statistics
import time
import warnings
from dataclasses import dataclass
from unittest.mock import patch

import numpy as np

import daskem
from daskem import families, priors
from daskem.em.fit import Fit
from daskem.kernels.components import component_threads

K = 10
ROWS_PER_COLUMN = 1.5  # in each cluster, so that no covariance is singular for want of rows


@dataclass(frozen=True)
class Timing:
    one_thread: float  # seconds
    two_threads: float
    has_same_bits: bool

    @property
    def speedup(self):
        return self.one_thread / self.two_threads


def clusters(d, n_constant=0):
    """Rows of K clusters. Some columns may be constant, as the border of an image is."""
    rng = np.random.default_rng(0)
    labels = np.arange(int(ROWS_PER_COLUMN * d * K)) % K
    rows = rng.standard_normal((K, d))[labels] + rng.standard_normal((len(labels), d))
    rows[:, :n_constant] = 0
    return rows


def last_step(estimator, rows):
    """Fit, and return the last call of `Fit.advance` that was followed by a pass."""
    calls, advance = [], Fit.advance

    def recorded(*arguments):
        calls.append(arguments)
        del calls[:-2]
        return advance(*arguments)

    with patch.object(Fit, "advance", recorded), warnings.catch_warnings(action="ignore"):
        estimator.fit(rows)
    return lambda: advance(*calls[0]).runs[0].candidate.params


def time_step(step, rounds):
    """Time a step on one thread and on two, in turns, and compare what they return."""
    seconds, results = {1: [], 2: []}, set()
    for _ in range(rounds):
        for n_threads in seconds:
            with component_threads(n_threads):
                started = time.perf_counter()
                params = step()
                seconds[n_threads].append(time.perf_counter() - started)
            results.add(hash(pickle.dumps(params)))
    return Timing(*map(statistics.median, seconds.values()), has_same_bits=len(results) == 1)


def gaussians(rows, **settings):
    defaults = {"means_init": rows[:K], "max_iter": 1, "tol": 0, "search": False}
    return daskem.GaussianMixture(K, **defaults | settings)


def time_m_step(d=784, n_constant=0, rounds=5):
    """Return the `Timing` of the M-step of K full components in d columns."""
    rows = clusters(d, n_constant)
    return time_step(last_step(gaussians(rows), rows), rounds)


def cases(d):
    rows, images = clusters(d), clusters(d, n_constant=d // 10)
    short = {"max_iter": 1, "tol": 0, "search": False, "random_state": 0}
    with_prior = families.Gaussian(prior=priors.NormalInverseWishart())
    yield "full", gaussians(rows), rows
    yield "full, with constant columns", gaussians(images), images
    yield "full, with a prior", daskem.Mixture(with_prior, K, **short), rows
    yield "Bayesian", daskem.BayesianGaussianMixture(K, **short), rows
    yield "Student t", daskem.Mixture(families.StudentT(), K, **short), rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--columns", type=int, default=784)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    print("| Model | 1 thread, ms | 2 threads, ms | Speed-up | Same bits |\n" + "|---" * 5 + "|")
    for name, estimator, rows in cases(args.columns):
        timing = time_step(last_step(estimator, rows), args.rounds)
        times = f"{1000 * timing.one_thread:.0f} | {1000 * timing.two_threads:.0f}"
        print(f"| {name} | {times} | {timing.speedup:.2f} | {timing.has_same_bits} |", flush=True)


if __name__ == "__main__":
    main()
