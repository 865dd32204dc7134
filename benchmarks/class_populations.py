"""Populations of overlapping classes, for the studies of outcomes and of the likelihood-ratio test.

In each, the relative entropy is from 0.6 to 0.8.
"""

import argparse
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from daskem import GaussianMixture, Mixture, families

#: Draws so many rows, and returns them with each one's true class.
Draw = Callable[[np.random.Generator, int], tuple[pd.DataFrame, np.ndarray]]


@dataclass(frozen=True)
class Population:
    """An unfitted model with the true number of components, and how to draw rows that suit it."""

    model: Any
    draw: Draw

    def fit(self, rows: pd.DataFrame, seed: int, *, fewer: int = 0) -> Any:
        """Fit the true number of components, or so many fewer. A poor fit is part of the study."""
        settings = {"n_components": self.model.n_components - fewer, "random_state": seed}
        with warnings.catch_warnings(action="ignore"):
            return clone(self.model).set_params(**settings).fit(rows)


def gaussians(rng: np.random.Generator, n: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Draw two normal classes whose means are 2.7 standard deviations apart."""
    classes = rng.choice(2, n, p=[0.6, 0.4])
    return pd.DataFrame(rng.normal(1.9 * classes[:, None], 1, (n, 2)), columns=["a", "b"]), classes


def lines(rng: np.random.Generator, n: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Draw two regressions that differ in their intercepts and their slopes."""
    classes, x = rng.choice(2, n, p=[0.6, 0.4]), rng.normal(size=n)
    return pd.DataFrame({"x": x, "y": rng.normal(x + classes * (3 + x))}), classes


def answers(rng: np.random.Generator, chances: np.ndarray) -> pd.DataFrame:
    """Draw items that are 0 or 1, given each one's chance in each row."""
    return pd.DataFrame((rng.random(chances.shape) < chances).astype(int)).add_prefix("item")


def latent_classes(rng: np.random.Generator, n: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Draw six items of three classes: one is high on all, one on half of them, and one on none."""
    classes = rng.choice(3, n, p=[0.4, 0.3, 0.3])
    chances = np.repeat([[0.83, 0.83], [0.83, 0.17], [0.17, 0.17]], 3, axis=1)
    return answers(rng, chances[classes]), classes


def classes_by_age(rng: np.random.Generator, n: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Draw five items of two classes, whose weights depend on the covariate `age`."""
    age = rng.normal(size=n)
    classes = (rng.logistic(size=n) < age).astype(int)
    chances = np.array([[0.22] * 5, [0.78] * 5])
    return answers(rng, chances[classes]).assign(age=age), classes


POPULATIONS = {
    "gaussian": Population(GaussianMixture(2), gaussians),
    "regression": Population(Mixture(families.Regression("y", ["x"]), 2), lines),
    "latent classes": Population(Mixture(families.Bernoulli(), 3), latent_classes),
    "covariates": Population(Mixture(families.Bernoulli(), 2, covariates=["age"]), classes_by_age),
}


def study_parser(description: str | None, n_data_sets: int, n_rows: int) -> argparse.ArgumentParser:
    """Return the parser of the options that every study takes, with these defaults."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data-sets", type=int, default=n_data_sets, help="of each population")
    parser.add_argument("--rows", type=int, default=n_rows, help="in each data set")
    parser.add_argument("names", nargs="*", help="parts of the names of the populations to run")
    return parser


def chosen_populations(names: list[str]) -> dict[str, Population]:
    """Return the populations whose name holds one of these texts, or all if there are none."""
    return {
        name: population
        for name, population in POPULATIONS.items()
        if not names or any(part in name for part in names)
    }
