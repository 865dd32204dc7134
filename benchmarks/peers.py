"""Each library as a function of rows, scikit-learn's settings for a start, and a number of repeats.

It returns the seconds that an iteration took each time, and the log-likelihood per row after
`CHECKED` iterations. A library is imported only when it is measured.
"""

import os
import sys
import time
from functools import partial
from types import SimpleNamespace

import numpy as np

CHECKED = 2
BATCHES = (1 << 10, 1 << 12, 1 << 14, 1 << 16)


def timed(work, *args):
    started = time.perf_counter()
    value = work(*args)
    return time.perf_counter() - started, value


def differences(fit, extra, repeats):
    """Time iterations as a longer fit less a shorter one. Return the last longer fit too."""
    fit(1)  # compiles, and maps fresh memory
    pairs = [(timed(fit, 1)[0], *timed(fit, 1 + extra)) for _ in range(repeats)]
    return [(long - short) / extra for short, long, _ in pairs], pairs[-1][2]


def fitter(estimator, rows):
    def fit(n_iter):
        assert estimator.set_params(max_iter=n_iter).fit(rows).n_iter_ == n_iter
        return estimator

    return fit


def ours(rows, settings, repeats):
    from daskem import GaussianMixture

    fit = fitter(GaussianMixture(**settings, accelerate=False), rows)
    times, model = differences(fit, 20, repeats)
    return times, model.history_[CHECKED]


def scikit_learn(rows, settings, repeats):
    from sklearn.mixture import GaussianMixture

    times, model = differences(fitter(GaussianMixture(**settings), rows), CHECKED, repeats)
    return times, model.lower_bound_  # which lags one iteration


def stepped(step, repeats):
    """`step` runs an iteration, and returns the likelihood before it."""
    times, likelihoods = zip(*(timed(step) for _ in range(1 + max(repeats, CHECKED))), strict=True)
    return times[1:], likelihoods[CHECKED]


def on_torch(name, rows, settings, repeats):
    """At its fastest batch size."""
    import torch

    from benchmarks import torch_peers

    tensor = torch.from_numpy(rows)

    def stepper(size, n_rows=None):
        peer = getattr(torch_peers, name)(settings, tensor)
        return partial(peer.step, tensor[:n_rows].split(size))

    with torch.no_grad():
        stepper(BATCHES[0], BATCHES[-1])()
        size = min(BATCHES, key=lambda size: timed(stepper(size, BATCHES[-1]))[0])
        return stepped(stepper(size), repeats)


def covariances(settings):
    precisions = settings["precisions_init"]
    return 1 / precisions if precisions.ndim == 2 else np.linalg.inv(precisions)


def gmmx(rows, settings, repeats):
    """It takes float32 only."""
    os.environ["PJRT_NPROC"] = "8"  # with two threads in its pool, JAX's batched LAPACK deadlocks
    import jax
    from gmmx import EMFitter, GaussianMixtureModelJax

    if rows.dtype != np.float32:
        raise NotImplementedError
    start = settings["means_init"], covariances(settings), settings["weights_init"]
    model = GaussianMixtureModelJax.from_squeezed(
        *map(jax.numpy.asarray, start), settings["covariance_type"]
    )
    fitter, rows = EMFitter(1, 0.0, settings["reg_covar"]), jax.numpy.asarray(rows)

    def step():
        nonlocal model
        result = fitter.fit(rows, model)
        model = jax.block_until_ready(result.gmm)
        return float(result.log_likelihood)

    return stepped(step, repeats)


def ours_on_workers(rows, settings, repeats):
    from distributed import Client

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with Client(n_workers=2, **options):
        return ours(rows, settings, repeats)


def spark(rows, settings, repeats):
    """MLlib's RDD interface, since only that one takes a start. Both run EM in the JVM.

    It adds 2e-16 to every density, which would change the fit, so its rows have a larger unit.
    """
    from pyspark import SparkConf, SparkContext
    from pyspark.mllib.clustering import GaussianMixture
    from pyspark.mllib.linalg import DenseMatrix, DenseVector
    from scipy.special import logsumexp
    from scipy.stats import multivariate_normal

    os.environ |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    options = {"ui.enabled": "false", "ui.showConsoleProgress": "false", "driver.memory": "4g"}
    conf = SparkConf().setAll([(f"spark.{name}", value) for name, value in options.items()])
    (k, d), unit = settings["means_init"].shape, 16.0
    rows, starts = rows / unit, (settings["means_init"] / unit, covariances(settings) / unit**2)
    gaussians = [
        SimpleNamespace(mu=DenseVector(mean), sigma=DenseMatrix(d, d, covariance.ravel()))
        for mean, covariance in zip(*starts, strict=True)
    ]
    start = SimpleNamespace(k=k, weights=settings["weights_init"].tolist(), gaussians=gaussians)
    with SparkContext("local[2]", conf=conf) as context:
        # Without the shuffle, every task would carry its rows.
        data = context.parallelize(rows, 2).repartition(2).map(DenseVector).cache()
        data.count()

        def fit(n_iter):
            return GaussianMixture.train(data, k, 0.0, n_iter, initialModel=start)

        times, model = differences(fit, 3, repeats)[0], fit(CHECKED)
        logs = [multivariate_normal(g.mu, g.sigma.toArray()).logpdf(rows) for g in model.gaussians]
        return times, logsumexp(logs, axis=0, b=model.weights[:, None]).mean() - d * np.log(unit)


def k_means(make, extra, rows, settings, repeats):
    """In place of the likelihood, return the sum of the squares of the centres."""
    fit = fitter(
        make(settings["n_components"], init=settings["means_init"].astype(rows.dtype), tol=0), rows
    )
    return differences(fit, extra, repeats)[0], float((fit(CHECKED).cluster_centers_ ** 2).sum())


def our_k_means(*args):
    from daskem import SoftKMeans

    return k_means(partial(SoftKMeans, beta=0, accelerate=False), 15, *args)


def scikit_learn_k_means(*args):
    from sklearn.cluster import KMeans

    return k_means(partial(KMeans, n_init=1), 15, *args)


def dask_ml_k_means(*args):
    from dask_ml.cluster import KMeans

    return k_means(KMeans, 5, *args)


# daskem comes first in each.
CONTESTS = {
    "gaussian": {
        "daskem": ours,
        "scikit-learn": scikit_learn,
        "pomegranate": partial(on_torch, "Pomegranate"),
        "torchgmm": partial(on_torch, "TorchGmm"),
        "gmmx": gmmx,
    },
    "k-means": {
        "daskem": our_k_means,
        "scikit-learn": scikit_learn_k_means,
        "dask-ml": dask_ml_k_means,
    },
    "workers": {"daskem": ours_on_workers, "Spark": spark},
}
