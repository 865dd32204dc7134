"""How often 95% intervals cover the truth: python -m benchmarks.coverage [--datasets 500]

Each data set is drawn from a known mixture, and gets a default fit. The classes overlap, so that
the relative entropy lies between 0.6 and 0.8.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from scipy.special import entr

from daskem import Mixture, families

N_ROWS = 1000


@dataclass(frozen=True)
class Study:
    family: families.Family
    truth: dict  # each field's true value, with the components first
    draw: Callable  # (truth, labels, rng) -> rows


def draw_gaussians(truth, labels, rng):
    roots = np.linalg.cholesky(truth["covariances"])[labels]
    return truth["means"][labels] + np.matvec(roots, rng.normal(size=(len(labels), 2)))


def draw_regressions(truth, labels, rng):
    X = rng.normal(size=(len(labels), 2))
    means = truth["intercepts"][labels] + np.vecdot(truth["coefficients"][labels], X)
    y = rng.normal(means, np.sqrt(truth["variances"][labels]))
    return pd.DataFrame({"y": y, "a": X[:, 0], "b": X[:, 1]})


def draw_answers(truth, labels, rng):
    probs = truth["probs"][labels]
    return (rng.random(probs.shape) < probs).astype(int)


def arrays(**fields):
    return {name: np.array(value, float) for name, value in fields.items()}


STUDIES = {
    "gaussian": Study(
        families.Gaussian(),
        arrays(
            weights=[0.6, 0.4],
            means=[[0, 0], [2.6, 1]],
            covariances=[[[1, 0.3], [0.3, 1]], [[0.7, -0.2], [-0.2, 1.5]]],
        ),
        draw_gaussians,
    ),
    "regression": Study(
        families.Regression("y", ["a", "b"]),
        arrays(
            weights=[0.6, 0.4],
            intercepts=[0, 3.5],
            coefficients=[[1, 0.5], [-1, 1]],
            variances=[1, 1.5],
        ),
        draw_regressions,
    ),
    "latent classes": Study(
        families.Bernoulli(),
        arrays(weights=[0.4, 0.35, 0.25], probs=[[0.8] * 8, [0.2] * 8, [0.8] * 4 + [0.2] * 4]),
        draw_answers,
    ),
}


def one_dataset(study, seed, method):
    """Return a fit's relative entropy, and for each field which intervals cover and are missing."""
    rng, k = np.random.default_rng(seed), len(study.truth["weights"])
    labels = rng.choice(k, N_ROWS, p=study.truth["weights"])
    rows = study.draw(study.truth, labels, rng)
    model = Mixture(study.family, k, random_state=seed).fit(rows)
    resp = model.predict_proba(rows)
    _, order = linear_sum_assignment(np.eye(k)[labels].T @ resp, maximize=True)
    low, high = model.standard_errors(rows, method).intervals()
    covers, missing = {}, {}
    for name, truth in study.truth.items():
        covers[name] = (low[name][order] <= truth) & (truth <= high[name][order])
        missing[name] = np.isnan(low[name])
    return 1 - entr(resp).sum() / (N_ROWS * np.log(k)), covers, missing


def report(name, n_datasets, method):
    start = time.perf_counter()
    runs = [one_dataset(STUDIES[name], seed, method) for seed in range(n_datasets)]
    entropies, covers, missing = zip(*runs, strict=True)
    print(
        f"{name}: {n_datasets} data sets of {N_ROWS:,} rows, entropy {np.mean(entropies):.2f}, "
        f"{method}, {time.perf_counter() - start:.0f} s"
    )
    for field in covers[0]:
        shares = np.mean([each[field] for each in covers], axis=0)  # a missing interval misses
        print(
            f"  {field:<13} {shares.mean():6.1%}, by entry {shares.min():.1%} to "
            f"{shares.max():.1%}, {sum(each[field].sum() for each in missing)} flagged"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=int, default=500)
    parser.add_argument("--method", choices=["hessian", "sandwich", "bootstrap"], default="hessian")
    parser.add_argument("--study", choices=list(STUDIES), action="append")
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # the table counts what is flagged
    for name in options.study or STUDIES:
        report(name, options.datasets, options.method)


if __name__ == "__main__":
    main()
