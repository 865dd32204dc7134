"""Define a new exponential family, check it, and fit it on a Dask cluster.

The density of such a family is h(x)·exp(η·T(x) − A(η)), so the class needs only the functions T,
ln h and A. docs/guides/own-family.md explains them.
"""

import dask
import dask.array as da
import numpy as np
from distributed import Client

import daskem


class InverseGaussian(daskem.families.ExponentialFamily):
    """First-passage times of mean μ and shape λ, with η = (−λ / 2μ², −λ / 2) for each column."""

    support = "values > 0"

    def sufficient(self, rows):
        return np.hstack([rows, 1 / rows])

    def log_base(self, rows):
        return -np.log(2 * np.pi * rows**3).sum(axis=1) / 2

    def log_partition(self, eta):
        a, b = np.split(eta, 2, axis=1)
        return -(2 * np.sqrt(-a) * np.sqrt(-b) + np.log(-2 * b) / 2).sum(axis=1)

    def outside_support(self, rows):
        return rows <= 0


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    times = rng.wald(rng.choice([1.0, 6.0], (1_000_000, 1)), 30.0)
    daskem.testing.check_family(InverseGaussian(), times[:500])

    # Without security=True, any user of this machine could run code on the cluster. It does not
    # protect Dask's web pages, so turn those off.
    dask.config.set({"distributed.scheduler.http.routes": [], "distributed.worker.http.routes": []})
    with Client(n_workers=2, threads_per_worker=1, security=True, dashboard_address=None):
        model = daskem.Mixture(InverseGaussian(), 2, random_state=0)
        model.fit(da.from_array(times, chunks=100_000))

    a, b = model.params_.eta.T
    print(f"Means {np.sqrt(b / a).round(2)} (truly 1 and 6), shapes {(-2 * b).round(1)} (truly 30)")
