"""Hard k-means on float16 embeddings beside faiss: python -m benchmarks.embeddings

Each library fits with its defaults, seeding included, in a process of its own, on Linux. Both
objectives are then measured by NumPy. It needs faiss-cpu.
"""

import argparse
import multiprocessing
import tempfile

import numpy as np

from benchmarks.peers import timed
from benchmarks.workloads import peak_mb

D, STEP = 768, 5000


def embeddings(n_rows, n_topics):
    """Rows of length 1 about overlapping topics of uneven sizes, with a spectrum that decays."""
    rng = np.random.default_rng(0)
    scales = (1 + np.arange(D, dtype=np.float32)) ** -0.4
    topics, sizes = rng.standard_normal((n_topics, D), np.float32), rng.lognormal(size=n_topics)
    rows = np.empty((n_rows, D), np.float16)
    for start in range(0, n_rows, STEP):
        own = rng.choice(topics, len(rows[start : start + STEP]), p=sizes / sizes.sum())
        own = (own + rng.standard_normal(own.shape, np.float32) + 0.5) * scales
        rows[start : start + STEP] = own / np.linalg.norm(own, axis=1, keepdims=True)
    return rows


def ours(rows, k, metric):
    from daskem import SoftKMeans

    model = SoftKMeans(k, beta=0, metric=metric, random_state=0).fit(rows)
    return model.cluster_centers_, model.n_iter_


def faiss(rows, k, metric):
    import faiss

    model = faiss.Kmeans(D, k, spherical=metric == "cosine")
    model.train(rows.astype(np.float32))
    return model.centroids, len(model.obj)


def measured(fit, path, k, metric):
    rows = np.load(path)
    fit(rows[:3000], 64, metric)  # imports and compiles
    seconds, (centres, n_iter) = timed(fit, rows, k, metric)
    return centres, n_iter, seconds, peak_mb()


def objective(rows, centres):
    """Return the mean squared distance to the nearest centre, and how many are no row's nearest."""
    centres, total, used = centres.astype(np.float32), 0.0, set()
    for start in range(0, len(rows), STEP):
        own = rows[start : start + STEP].astype(np.float32)
        labels = ((centres**2).sum(axis=1) - 2 * own @ centres.T).argmin(axis=1)
        total, used = total + ((own - centres[labels]) ** 2).sum(dtype=float), used | {*labels}
    return total / len(rows), len(centres) - len(used)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("-k", type=int, default=4096)
    parser.add_argument("--topics", type=int, default=3000)
    parser.add_argument("--metric", default="cosine", choices=["cosine", "euclidean"])
    args = parser.parse_args()
    print("| Library | Seconds | Iterations | Mean squared distance | Empty | Peak MB |")
    print("|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := f"{folder}/rows.npy", rows := embeddings(args.rows, args.topics))
        for name, fit in {"daskem": ours, "faiss": faiss}.items():
            with multiprocessing.get_context("spawn").Pool(1) as process:
                found = process.apply(measured, (fit, path, args.k, args.metric))
            (distance, n_empty), (n_iter, seconds, peak) = objective(rows, found[0]), found[1:]
            cells = f"{seconds:.0f} | {n_iter} | {distance:.5f} | {n_empty} | {peak:,.0f}"
            print(f"| {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
