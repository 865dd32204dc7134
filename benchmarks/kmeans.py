"""Hard k-means beside scikit-learn, faiss and SuperKMeans: python -m benchmarks.kmeans

The first table times ten of Lloyd's iterations from one start, as a whole call. The second times
default fits, with seeding and with a label for each row. NumPy measures every objective, which is
the mean squared distance to the nearest centre. It needs faiss-cpu and superkmeans.
"""

import argparse
import statistics
import time
import warnings
from contextlib import ExitStack
from functools import cache, partial

import dask
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from benchmarks.embeddings import objective
from benchmarks.images import pixels
from benchmarks.workloads import Workload
from daskem import SoftKMeans

ROWS = {
    "narrow": partial(Workload(1_000_000, 16, 16, "diag").rows, dtype="float32"),
    "wide": partial(Workload(200_000, 128, 256, "diag").rows, dtype="float32"),
    "pixels": cache(lambda: pixels()[0]),
}
CASES = {
    "narrow": ("narrow", 16),
    "wide": ("wide", 256),
    "pixels-100": ("pixels", 100),
    "pixels-1000": ("pixels", 1000),
}
TEN_ITERATIONS = {"tol": 0, "max_iter": 10}


def our_lloyd(rows, k):
    model = SoftKMeans(k, beta=0, init=rows[:k], accelerate=False, **TEN_ITERATIONS)
    return model.fit(rows).cluster_centers_


def scikit_learn_lloyd(rows, k):
    return KMeans(k, init=rows[:k], n_init=1, **TEN_ITERATIONS).fit(rows).cluster_centers_


def our_default(rows, k):
    return SoftKMeans(k, beta=0, random_state=0).fit(rows).cluster_centers_


def faiss_default(rows, k, **settings):
    """By default faiss trains on at most 256 rows for each centre."""
    import faiss

    model = faiss.Kmeans(rows.shape[1], k, min_points_per_centroid=1, **settings)
    model.train(rows)
    model.index.search(rows, 1)
    return model.centroids


def faiss_on_all_rows(rows, k):
    return faiss_default(rows, k, max_points_per_centroid=len(rows))


def super_k_means(rows, k, n_threads):
    from superkmeans import SuperKMeans

    model = SuperKMeans(k, rows.shape[1], n_threads=n_threads)
    centres = model.train(rows)
    model.assign(rows, centres)
    return centres


def compare(fits, cases, repeats, clock):
    """Print a table of seconds and objectives. The ratio is of the second time to the first."""
    print("\n| Workload |", " | ".join(fits), f"| Over {list(fits)[1]} |")
    print("|---" * (len(fits) + 2) + "|")
    for case in cases:
        name, k = CASES[case]
        rows, times, centres = ROWS[name](), {library: [] for library in fits}, {}
        for fit in fits.values():
            fit(rows[:50_000:5].copy(), min(k, 64))  # imports and compiles
        for _ in range(repeats):
            for library, fit in fits.items():
                started = clock()
                centres[library] = fit(rows, k)
                times[library].append(clock() - started)
        seconds = [statistics.median(each) for each in times.values()]
        found = [objective(rows, each)[0] for each in centres.values()]
        cells = [f"{took:.2f} s, {value:.4f}" for took, value in zip(seconds, found, strict=True)]
        print(f"| {case} |", " | ".join(cells), f"| {seconds[1] / seconds[0]:.2f}× |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--tables", nargs="+", default=["lloyd", "default"])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--one-thread", action="store_true", help="and measure processor time")
    args = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    tables = {
        "lloyd": {"daskem": our_lloyd, "scikit-learn": scikit_learn_lloyd},
        "default": {
            "daskem": our_default,
            "faiss on all rows": faiss_on_all_rows,
            "faiss's default": faiss_default,
            "SuperKMeans": partial(super_k_means, n_threads=int(args.one_thread)),
        },
    }
    if "default" in args.tables:
        import faiss  # noqa: F401  # its threads can be limited only once it is loaded
    with ExitStack() as stack:
        if args.one_thread:
            stack.enter_context(threadpool_limits(1))
            stack.enter_context(dask.config.set(num_workers=1))
        clock = time.process_time if args.one_thread else time.perf_counter
        for table in args.tables:
            compare(tables[table], args.cases, args.repeats, clock)


if __name__ == "__main__":
    main()
