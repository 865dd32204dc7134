"""Measure the size and the power of the bootstrap likelihood-ratio test, at a level of 5%.

    python -m benchmarks.likelihood_ratio [--data-sets N] [--replicates N] [--rows N] [NAME ...]

Each population has K classes. The size is how often the test rejects K for K + 1, and the power how
often it rejects K − 1 for K.
"""

import argparse
import time
import warnings

import numpy as np

from benchmarks.class_populations import Population, chosen_populations

LEVEL = 0.05


def p_values(population: Population, n_rows: int, n_replicates: int, seed: int) -> list[float]:
    """Return one data set's p-values: of the true number of classes, and of one fewer."""
    rows, _ = population.draw(np.random.default_rng([seed, n_rows]), n_rows)
    models = (population.fit(rows, seed, fewer=fewer) for fewer in (0, 1))
    with warnings.catch_warnings(action="ignore"):
        return [m.likelihood_ratio_test(rows, n_replicates=n_replicates).p_value for m in models]


def main() -> None:
    """Print the rates of the populations that the command line chooses."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-sets", type=int, default=200, help="of each population")
    parser.add_argument("--replicates", type=int, default=39, help="in each test")
    parser.add_argument("--rows", type=int, default=300, help="in each data set")
    parser.add_argument("names", nargs="*", help="parts of the names of the populations to run")
    options = parser.parse_args()
    print("population       size   power  mean p of the true K  seconds a test")
    for name, population in chosen_populations(options.names).items():
        start = time.perf_counter()
        seeds = range(options.data_sets)
        found = np.array([p_values(population, options.rows, options.replicates, s) for s in seeds])
        size, power = (found <= LEVEL).mean(axis=0)
        seconds = (time.perf_counter() - start) / found.size
        print(
            f"{name:15} {size:5.1%} {power:7.1%} {found[:, 0].mean():21.2f} {seconds:15.1f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
