"""Cluster float16 embeddings by cosine, and store each one's three likeliest clusters.

    python examples/embeddings.py [ROWS K]

The embeddings are simulated. By default there are 20,000 rows and 128 clusters. For a large job,
try 200000 4096. docs/guides/embeddings.md explains the method.
"""

import sys
import tempfile

import numpy as np
import zarr

import daskem

n_rows, k = map(int, sys.argv[1:] or (20_000, 128))
rng = np.random.default_rng(0)
topics = rng.standard_normal((k, 768), np.float32)

with tempfile.TemporaryDirectory() as folder:
    store = zarr.create_array(
        f"{folder}/embeddings.zarr", shape=(n_rows, 768), chunks=(10_000, 768), dtype="float16"
    )
    for start in range(0, n_rows, 10_000):
        own = rng.choice(topics, min(10_000, n_rows - start))
        store[start : start + len(own)] = own + rng.standard_normal(own.shape, np.float32)

    hard = daskem.SoftKMeans(k, beta=0, metric="cosine", random_state=0).fit(store)
    print(f"Mean cosine to the centre: {1 - hard.inertia_ / n_rows / 2:.3f}")
    print(f"Clusters hold {hard.counts_.min():.0f} to {hard.counts_.max():.0f} rows")

    # Responsibilities are proportional to exp(2·cos / β). With β = 0.2, a cosine that is higher
    # by 0.1 makes a cluster e times as likely.
    soft = daskem.SoftKMeans(k, beta=0.2, metric="cosine", init=hard.cluster_centers_).fit(store)
    soft.assign(store, top=3).save(f"{folder}/clusters.zarr")  # one read, and no rows × K array
    found = zarr.open_group(f"{folder}/clusters.zarr", mode="r")
    print(found["top_labels"][:3], found["top_probabilities"][:3].round(4), sep="\n")
