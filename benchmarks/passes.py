"""Count the passes of default fits to overlapping clusters: python -m benchmarks.passes

The gap is the log-likelihood, summed over all rows, that a tight fit gains when it goes on
from the default one. The seconds are processor time on one thread, after compilation. To compare
with another release, run this file with that release on the path.
"""

import argparse
import time

import dask
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.workloads import Workload
from daskem import GaussianMixture

SHAPES = [(8, 16), (5, 8), (12, 10)]  # columns and components
TIGHT_GAIN = 0.001  # nats on all rows, below which an iteration ends the tight fit


def measured(rows, k, covariance_type, seed):
    """Return the default fit's passes, its gap and its seconds."""
    model = GaussianMixture(k, covariance_type=covariance_type, random_state=seed)
    start = time.process_time()
    model.fit(rows)
    seconds = time.process_time() - start
    n_passes, log_likelihood = model.n_passes_, model.log_likelihood_
    model.set_params(warm_start=True, tol=TIGHT_GAIN / len(rows), max_iter=1000).fit(rows)
    return n_passes, model.log_likelihood_ - log_likelihood, seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--covariance", default="full", choices=["full", "diag", "tied"])
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    print("Each cell has one figure for each seed.")
    print("| d, K | Passes | Gap, nats | Seconds |\n" + "|---" * 4 + "|")
    all_passes = []
    for d, k in SHAPES:
        rows = Workload(args.rows, d, k, args.covariance).rows()
        GaussianMixture(k, covariance_type=args.covariance, random_state=0).fit(rows[:5000])
        found = [measured(rows, k, args.covariance, seed) for seed in range(args.seeds)]
        passes, gaps, seconds = zip(*found, strict=True)
        all_passes.extend(passes)
        cells = [", ".join(f"{round(x, 1):g}" for x in each) for each in (passes, gaps, seconds)]
        print(f"| {d}, {k} | {' | '.join(cells)} |", flush=True)
    print(f"The median is {np.median(all_passes):g} passes.")


if __name__ == "__main__":
    with dask.config.set(num_workers=1), threadpool_limits(1):
        main()
