"""Measure how often `drift` raises a false alarm, and how often it names the column that changed.

    python -m benchmarks.drift [--batches N] [NAME_PART ...]

Each case fits a model to a simulated population, for several sizes of the training set. It then
checks seeded batches of three kinds: unchanged ones, ones in which only the clusters' weights have
changed, and ones in which one column has shifted by 1.4 within-cluster standard deviations.
"""

import argparse
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone

from daskem import BayesianGaussianMixture, GaussianMixture, Mixture, SoftKMeans, families
from daskem.preprocessing import PCA, Standardize

SHIFT = 1.4
WEIGHTS, OTHER_WEIGHTS = (0.5, 0.3, 0.2), (0.1, 0.2, 0.7)
TRAINING_SIZES = (100, 5000)
BATCH_SIZES = (5, 30, 300, 5000)

#: Draws a row for each cluster's number, with the first column shifted by so many deviations.
Draw = Callable[[np.random.Generator, np.ndarray, float], Any]


@dataclass(frozen=True)
class Case:
    """An unfitted model of three clusters, and the population that it is fitted to."""

    model: Any
    draw: Draw

    def rows(self, n: int, seed: int, *, shift: float = 0.0, weights: Any = WEIGHTS) -> Any:
        """Draw n rows, whose first column is shifted by this many deviations."""
        rng = np.random.default_rng([seed, n])
        return self.draw(rng, rng.choice(len(weights), n, p=weights), shift)

    def fit(self, n: int, seed: int = 0) -> Any:
        """Fit the model to n rows that no batch shares. A poor fit is part of the test."""
        with warnings.catch_warnings(action="ignore"):
            return clone(self.model).set_params(random_state=seed).fit(self.rows(n, 10**6 + seed))


@dataclass(frozen=True)
class Rates:
    """Shares of the batches that were checked."""

    false_alarms: float  # of the unchanged ones, for any reason
    named_for_weights: float  # any column, of those whose weights changed
    named: float  # the shifted column, of those that have one
    named_another: float  # any other column, of those
    shift: float  # the median that was reported for the shifted column


def centres(d: int, gap: float) -> np.ndarray:
    """Return three centres, (3, d), whose coordinates are scattered by `gap`."""
    return gap * np.random.default_rng(d).normal(size=(3, d))


def elliptical(d: int, gap: float, *, correlation: float = 0.0, dof: float = np.inf) -> Draw:
    """Return clusters of unit variance that are normal, or else Student's t."""

    def draw(rng: np.random.Generator, labels: np.ndarray, shift: float) -> np.ndarray:
        n = len(labels)
        common, own = rng.normal(size=(n, 1)), rng.normal(size=(n, d))
        rows = np.sqrt(correlation) * common + np.sqrt(1 - correlation) * own
        if dof < np.inf:
            rows *= np.sqrt((dof - 2) / rng.chisquare(dof, (n, 1)))
        rows[:, 0] += shift
        return rows + centres(d, gap)[labels]

    return draw


def in_a_row(rng: np.random.Generator, labels: np.ndarray, shift: float) -> np.ndarray:
    """Draw clusters that the first column tells apart, and the others barely."""
    rows = rng.normal(size=(len(labels), 4)) + np.outer(labels, [3, 1, 1, 0])
    rows[:, 0] += shift
    return rows


def skewed(rng: np.random.Generator, labels: np.ndarray, shift: float) -> np.ndarray:
    """Draw clusters of exponential noise, which no Gaussian describes."""
    rows = rng.exponential(size=(len(labels), 10)) + centres(10, 2)[labels]
    rows[:, 0] += shift
    return rows


def counts(rng: np.random.Generator, labels: np.ndarray, shift: float) -> np.ndarray:
    """Draw Poisson counts."""
    rates = np.exp(1 + centres(12, 0.8))[labels]
    rates[:, 0] += shift * np.sqrt(rates[:, 0])
    return rng.poisson(rates)


def flags(rng: np.random.Generator, labels: np.ndarray, shift: float) -> np.ndarray:
    """Draw 30 rare flags, and 20 that tell the clusters apart."""
    chances = np.hstack([np.full((3, 30), 0.01), np.where(centres(20, 1) > 0, 0.8, 0.2)])[labels]
    chances[:, 0] += shift * np.sqrt(0.01 * 0.99)
    return (rng.random(chances.shape) < chances).astype(int)


def words(rng: np.random.Generator, labels: np.ndarray, shift: float) -> Any:
    """Draw sparse counts of 1,000 words, most of which are rare."""
    rates = 5 * np.exp(centres(1000, 1)) / np.arange(2, 1002)
    rates = rates[labels]
    rates[:, 0] += shift * np.sqrt(rates[:, 0])
    return sparse.csr_array(rng.poisson(rates))


def customers(rng: np.random.Generator, labels: np.ndarray, shift: float) -> pd.DataFrame:
    """Draw a table of a level, an amount that is often 0, a count and two measurements."""
    n = len(labels)
    premium = np.array([0.05, 0.1, 0.2])[labels]
    premium += shift * np.sqrt(premium * (1 - premium))
    plan = np.where(rng.random(n) < premium, "premium", rng.choice(["free", "basic"], n))
    spent = rng.gamma(2, 10.0 * (1 + labels)) * (rng.random(n) < 0.3)
    measured = rng.normal(size=(n, 2)) + centres(2, 4)[labels]
    visits = rng.poisson(np.array([1, 5, 12])[labels])
    table = {"plan": plan, "spent": spent, "visits": visits}
    return pd.DataFrame(table | {"x": measured[:, 0], "y": measured[:, 1]})


def lines(rng: np.random.Generator, labels: np.ndarray, shift: float) -> np.ndarray:
    """Draw a response about three lines, followed by its two predictors."""
    predictors = rng.normal(size=(len(labels), 2))
    means = 8.0 * labels + (predictors * centres(2, 2)[labels]).sum(axis=1)
    return np.column_stack([means + rng.normal(size=len(labels)) + shift, predictors])


CUSTOMER_FAMILIES = {
    "plan": families.Categorical(unseen="missing"),
    "spent": families.Hurdle(families.Gamma()),
    "visits": families.Poisson(),
    ("x", "y"): families.Gaussian(),
}
CASES = {
    "wide": Case(GaussianMixture(3, covariance_type="diag"), elliptical(200, 1)),
    "correlated": Case(GaussianMixture(3), elliptical(10, 1, correlation=0.9)),
    "separating": Case(GaussianMixture(3), in_a_row),
    "separating k-means": Case(SoftKMeans(3, beta=0), in_a_row),
    "too many clusters": Case(SoftKMeans(12, beta=0), elliptical(5, 3)),
    "skewed": Case(GaussianMixture(3), skewed),
    "bayesian": Case(BayesianGaussianMixture(6), elliptical(5, 3)),
    "heavy tails": Case(Mixture(families.StudentT(), 3), elliptical(10, 3, dof=2.5)),
    "noise": Case(GaussianMixture(3, noise=True), elliptical(5, 3, dof=4)),
    "pca": Case(GaussianMixture(3, preprocess=[Standardize(), PCA(2)]), elliptical(50, 1)),
    "counts": Case(Mixture(families.Poisson(), 3), counts),
    "rare flags": Case(Mixture(families.Bernoulli(), 3), flags),
    "sparse words": Case(Mixture(families.Multinomial(), 3), words),
    "mixed table": Case(Mixture(families.Product(CUSTOMER_FAMILIES), 3), customers),
    "regression": Case(Mixture(families.Regression(0, [1, 2]), 3), lines),
}


def measure(case: Case, models: Iterable[Any], n_rows: int, n_batches: int) -> Rates:
    """Check this many batches of each kind against each of some fitted models."""
    outcomes = []
    for number, model in enumerate(models):
        for seed in range(number * n_batches, (number + 1) * n_batches):
            unchanged = model.drift(case.rows(n_rows, seed))
            reweighted = model.drift(case.rows(n_rows, seed, weights=OTHER_WEIGHTS))
            columns = model.drift(case.rows(n_rows, seed, shift=SHIFT)).columns
            is_named = columns["drifted"].to_numpy()
            found = unchanged.drifted, bool(reweighted.drifted_columns), is_named[0]
            outcomes.append([*found, is_named[1:].any(), columns["shift"].iloc[0]])
    *rates, shifts = np.array(outcomes).T
    return Rates(*(float(rate.mean()) for rate in rates), shift=float(np.median(shifts)))


def wide_case(n_batches: int = 200, n_rows: int = 1000) -> Rates:
    """Return the rates for a shift in one of 200 columns, of a model of 5,000 rows."""
    case = CASES["wide"]
    return measure(case, [case.fit(5000)], n_rows, n_batches)


def main() -> None:
    """Print the rates of the cases that the command line chooses."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, default=20, help="of each kind, for each fit")
    parser.add_argument("--fits", type=int, default=5, help="to other rows, of each size")
    parser.add_argument("names", nargs="*", help="parts of the names of the cases to run")
    options = parser.parse_args()
    print("case                 training  batch  false alarms  for weights  named  another  shift")
    for name, case in CASES.items():
        if options.names and not any(part in name for part in options.names):
            continue
        for n_training in TRAINING_SIZES:
            models = [case.fit(n_training, seed) for seed in range(options.fits)]
            for n_rows in BATCH_SIZES:
                rates = measure(case, models, n_rows, options.batches)
                print(
                    f"{name:20} {n_training:8} {n_rows:6} {rates.false_alarms:13.1%} "
                    f"{rates.named_for_weights:12.1%} {rates.named:6.0%} "
                    f"{rates.named_another:8.1%} {rates.shift:6.2f}"
                )


if __name__ == "__main__":
    main()
