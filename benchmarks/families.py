"""Time an iteration of the count families and of NaNs: python -m benchmarks.families

Poisson and Bernoulli run beside pomegranate, which needs PyTorch, at its fastest batch size and
from the same start, in float64. A Gaussian with NaNs runs beside the same one without.
"""

import statistics
import warnings
from functools import partial

import numpy as np
import torch
from pomegranate import distributions
from pomegranate.gmm import GeneralMixtureModel
from sklearn.exceptions import ConvergenceWarning

import daskem
from benchmarks import peers
from benchmarks.iteration import spread
from benchmarks.workloads import Workload

N, D, K = 1_000_000, 32, 32
REPEATS = 3


def timed(work):
    seconds, value = peers.timed(work)
    return 1000 * seconds, value


def iteration_ms(estimator, rows, extra=8):
    def fit(n_iter):
        assert (
            estimator.set_params(max_iter=n_iter, tol=0, accelerate=False).fit(rows).n_iter_
            == n_iter
        )

    fit(1)
    return [
        (timed(partial(fit, 1 + extra))[0] - timed(partial(fit, 1))[0]) / extra
        for _ in range(REPEATS)
    ]


def pomegranate_steps(name, start, rows, batch, n_steps):
    """Return each step's time, and the mean log-likelihood before it."""
    components = [
        getattr(distributions, name)(torch.tensor(row), check_data=False) for row in start
    ]
    model = GeneralMixtureModel(components, check_data=False).double()

    def step():
        total = sum(model.summarize(part) for part in rows.split(batch))
        model.from_summaries()
        return float(total) / len(rows)

    return list(zip(*(timed(step) for _ in range(n_steps)), strict=True))


def counts(name, field, truth, draw):
    rng = np.random.default_rng(1)
    rows = draw(truth[rng.integers(K, size=N)]).astype(float)
    start, tensor = truth * rng.uniform(0.8, 1.2, truth.shape), torch.from_numpy(rows)
    given = {"params_init": {field: start}, "weights_init": np.full(K, 1 / K)}
    ours = daskem.Mixture(getattr(daskem.families, name)(), K, **given)
    mine = iteration_ms(ours, rows)
    batch = min(
        (1 << 11, 1 << 12, 1 << 13, 1 << 14, 1 << 16),
        key=lambda size: pomegranate_steps(name, start, tensor[: 1 << 17], size, 2)[0][1],
    )
    theirs, likelihoods = pomegranate_steps(name, start, tensor, batch, REPEATS)
    np.testing.assert_allclose(ours.history_[1], likelihoods[1], rtol=1e-6)
    ratio = statistics.median(theirs) / statistics.median(mine)
    print(
        f"{name}: pomegranate {spread(theirs)} ms in batches of {batch}, "
        f"daskem {spread(mine)} ms, {ratio:.1f}×"
    )


def missing_values(k):
    workload = Workload(300_000, 16, k, "full")
    rows = workload.rows()
    estimator = daskem.GaussianMixture(**workload.settings(rows, 1))
    punched = np.where(np.random.default_rng(0).random(rows.shape) < 0.1, np.nan, rows)
    whole, incomplete = iteration_ms(estimator, rows, 20), iteration_ms(estimator, punched)
    ratio = statistics.median(incomplete) / statistics.median(whole)
    print(
        f"Gaussian, K = {k}: complete {spread(whole)} ms, "
        f"10% missing {spread(incomplete)} ms, {ratio:.1f}×"
    )


def main():
    warnings.simplefilter("ignore", ConvergenceWarning)
    rng = np.random.default_rng(0)
    counts("Poisson", "rates", rng.uniform(3, 6, (K, D)), rng.poisson)
    counts("Bernoulli", "probs", rng.uniform(0.2, 0.8, (K, D)), partial(rng.binomial, 1))
    for k in (4, 8, 32):
        missing_values(k)


if __name__ == "__main__":
    main()
