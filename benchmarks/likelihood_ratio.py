"""Measure the size and the power of the bootstrap likelihood-ratio test, at a level of 5%.

    python -m benchmarks.likelihood_ratio [--data-sets N] [--rows N] [NAME ...]

Each population has K classes. The size is how often the test rejects K for K + 1, and the power how
often it rejects K − 1 for K. Each test has 39 replicates, and rejects if at most one of them
reaches the observed statistic. A test of the true K ends once two have, which changes no result.
"""

import time
import warnings
from collections.abc import Sequence

import numpy as np

from benchmarks.class_populations import Population, chosen_populations, study_parser

LEVEL = 0.05
N_REPLICATES = 39


def rejects(
    population: Population, n_rows: int, seed: int, *, fewer: int, stages: Sequence[int]
) -> bool:
    """Return whether the test rejects on one data set. It tries each number in `stages`."""
    rows, _ = population.draw(np.random.default_rng([seed, n_rows]), n_rows)
    model = population.fit(rows, seed, fewer=fewer)
    earlier = np.empty(0)
    for n_replicates in stages:
        with warnings.catch_warnings(action="ignore"):
            test = model.likelihood_ratio_test(rows, n_replicates=n_replicates)
        np.testing.assert_array_equal(test.replicates[: len(earlier)], earlier)
        earlier = test.replicates
        if round(test.p_value * (1 + n_replicates)) > LEVEL * (1 + N_REPLICATES):
            return False
    return bool(test.p_value <= LEVEL)


def main() -> None:
    """Print the rates of the populations that the command line chooses."""
    options = study_parser(__doc__, n_data_sets=200, n_rows=300).parse_args()
    print("population      measure  rejected  seconds")
    for measure, fewer, stages in ("size", 0, (5, 15, N_REPLICATES)), ("power", 1, (N_REPLICATES,)):
        for name, population in chosen_populations(options.names).items():
            start = time.perf_counter()
            seeds = range(options.data_sets)
            found = [
                rejects(population, options.rows, s, fewer=fewer, stages=stages) for s in seeds
            ]
            seconds = time.perf_counter() - start
            print(f"{name:15} {measure:7} {np.mean(found):9.1%} {seconds:8.0f}", flush=True)


if __name__ == "__main__":
    main()
