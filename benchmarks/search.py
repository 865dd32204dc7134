"""Model selection on a small table, beside scikit-learn: python -m benchmarks.search

The rows are the 145 × 3 of tests/reference/diabetes.csv. scikit-learn fits each candidate from 5
starts, and computes its BIC. Times are the least processor time of the repeats, on one thread.
"""

import argparse
import time
import warnings
from functools import partial
from itertools import product

import dask
from sklearn import mixture
from threadpoolctl import threadpool_limits

from benchmarks.search_problems import reference
from daskem import GaussianMixture, MixtureSearch
from daskem.families.elliptical.decomposed import STRUCTURES

TYPES = ["full", "tied", "diag", "spherical"]
CODES = [code for code in STRUCTURES if code not in TYPES]
SIZES = range(1, 10)


def our_search(rows, types, sizes):
    """Return the lowest BIC of a `MixtureSearch`."""
    grid = {"covariance_type": types, "n_components": sizes}
    return MixtureSearch(GaussianMixture(random_state=0), grid).fit(rows).best_score_


def our_fit(rows, k):
    """Return the BIC of one default fit."""
    return GaussianMixture(k, random_state=0).fit(rows).bic(rows)


def their_loop(rows, types, sizes):
    """Return the lowest BIC of a loop of scikit-learn's fits."""
    return min(
        mixture.GaussianMixture(k, covariance_type=name, n_init=5, random_state=0)
        .fit(rows)
        .bic(rows)
        for name, k in product(types, sizes)
    )


def measure(functions, repeats):
    """Call the functions in turn, and return each one's least time and its result."""
    times = [[] for _ in functions]
    for _ in range(repeats):
        results = []
        for function, its_times in zip(functions, times, strict=True):
            started = time.process_time()
            results.append(function())
            its_times.append(time.process_time() - started)
    return list(zip(map(min, times), results, strict=True))


def table_row(name, ours, theirs, repeats):
    """Return the line of one comparison. `theirs` is None if scikit-learn has no such models."""
    (seconds, bic), *peer = measure([ours, theirs] if theirs else [ours], repeats)
    cells = [f"{seconds:.3f}", "", "", f"{bic:,.2f}", ""]
    for peer_seconds, peer_bic in peer:
        cells[1:3] = f"{peer_seconds:.3f}", f"{peer_seconds / seconds:.2f}"
        cells[4] = f"{peer_bic:,.2f}"
    return f"| {' | '.join([name, *cells])} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    rows = reference("diabetes").to_numpy(float)
    search = partial(our_search, rows)
    loop = partial(their_loop, rows)
    comparisons = [
        ("one fit, K = 3", partial(our_fit, rows, 3), partial(loop, ["full"], [3])),
        ("36 candidates", partial(search, TYPES, SIZES), partial(loop, TYPES, SIZES)),
        ("126 candidates", partial(search, CODES, SIZES), None),
    ]
    warnings.simplefilter("ignore")
    with dask.config.set(num_workers=1), threadpool_limits(1):
        search(TYPES, [3])  # which imports what both libraries load on first use
        loop(TYPES, [3])
        print("| Work | daskem, s | scikit-learn, s | Speed-up | BIC | scikit-learn's BIC |")
        print("|---" * 6 + "|")
        for comparison in comparisons:
            print(table_row(*comparison, repeats), flush=True)


if __name__ == "__main__":
    main()
