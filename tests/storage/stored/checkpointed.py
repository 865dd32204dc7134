"""The fits whose files are stored. Their rows must keep every bit, so none is random."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from daskem import (
    BayesianGaussianMixture,
    GaussianMixture,
    Mixture,
    MixtureSearch,
    SoftKMeans,
    families,
    load,
    priors,
)
from daskem.preprocessing import PCA, Normalize, Standardize
from tests.helpers import REFERENCE, STORED

FAITHFUL = pd.read_csv(REFERENCE / "faithful.csv", float_precision="round_trip")
MIXED = FAITHFUL.assign(kind=np.where(FAITHFUL.waiting % 3, "dry", "wet"))
PARTS = {
    "eruptions": families.Hurdle(families.Gamma()),
    "waiting": families.NegativeBinomial(),
    "kind": families.Categorical(prior=priors.Dirichlet()),
}
LONG = FAITHFUL.eruptions / 8
WAIT = FAITHFUL.waiting / 256
EVERY_FAMILY = {
    "bernoulli": (families.Bernoulli(prior=priors.Beta()), [1.0 * (FAITHFUL.waiting % 2)]),
    "beta": (families.Beta(), [LONG]),
    "binomial": (families.Binomial(100), [FAITHFUL.waiting]),
    "dirichlet": (families.Dirichlet(), [WAIT, 1 - WAIT]),
    "exponential": (families.Exponential(), [LONG]),
    "log_normal": (families.LogNormal(), [WAIT]),
    "multinomial": (families.Multinomial(), [FAITHFUL.waiting, 100 - FAITHFUL.waiting]),
    "poisson": (families.Poisson(prior=priors.Gamma()), [FAITHFUL.waiting]),
    "student_t": (families.StudentT(), [LONG]),
    "von_mises_fisher": (families.VonMisesFisher(), [np.sqrt(LONG), np.sqrt(1 - LONG)]),
}
ALL_COLUMNS = pd.DataFrame(
    {
        f"{name}_{j}": column
        for name, (_, columns) in EVERY_FAMILY.items()
        for j, column in enumerate(columns)
    }
)
ALL_PARTS = {
    tuple(f"{name}_{j}" for j in range(len(columns))): family
    for name, (family, columns) in EVERY_FAMILY.items()
}
WIDE = FAITHFUL.assign(product=FAITHFUL.eruptions * FAITHFUL.waiting)
COUNTS = np.column_stack([FAITHFUL.waiting // 10, FAITHFUL.waiting % 2, FAITHFUL.eruptions // 3])
GAPPED = FAITHFUL.assign(waiting=FAITHFUL.waiting.mask(FAITHFUL.index % 7 == 0))
#: A thirtieth of these rows have values, so the first sample is too small and is drawn again.
MASKED = np.where(np.arange(120_000) % 30, np.nan, np.resize(FAITHFUL.waiting, 120_000))[:, None]


class UnitNormal(families.ExponentialFamily):
    """A user's family, whose parameters are the natural ones."""

    def sufficient(self, rows):
        return rows

    def log_base(self, rows):
        return -(rows**2).sum(axis=1) / 2

    def log_partition(self, eta):
        return (eta**2).sum(axis=1) / 2


@dataclass(frozen=True)
class Locations:
    """A user's parameters."""

    at: np.ndarray


class Totals:
    """A user's statistics, whose constructor does not take its attributes."""

    def __init__(self, rows, resp):
        self.count = resp.sum(axis=0)
        self.total = resp.T @ rows

    def __add__(self, other):
        both = copy(self)
        both.count = self.count + other.count
        both.total = self.total + other.total
        return both


@dataclass(frozen=True)
class Bumps(families.Family):
    """A user's family with parameters and statistics of its own, an array and a function."""

    widths: np.ndarray
    cost: Callable = lambda distances: distances**2 / 2

    params_type = Locations

    def initial(self, rows, resp):
        return self.maximize(None, Totals(rows, resp), {})

    def log_density(self, params, rows):
        return -self.cost((rows[:, None] - params.at) / self.widths).sum(axis=2)

    def statistics(self, params, rows, resp):
        return Totals(rows, resp)

    def maximize(self, params, stats, fixed):
        return Locations(stats.total / stats.count[:, None])


def warm_start(stored_model):
    return load(STORED / stored_model).set_params(warm_start=True, tol=1e-9, max_iter=500)


def given_start():
    prior = priors.NormalInverseWishart(mean=np.array([3.5, 70.0]), scale=np.diag([0.5, 30.0]))
    means = np.array([[2.0, 60.0], [4.0, 70.0]])
    return GaussianMixture(2, means_init=means, prior=prior, fixed={"means": [0]})


def tied_parts():
    parts = {
        ("eruptions", "waiting"): families.StudentT(dof=5, covariance="tied"),
        "product": families.Hurdle(families.LogNormal("EEE")),
    }
    return Mixture(families.Product(parts), 2, search=False)


def nested_parts():
    """A product within a product, on more rows than the sample has."""
    inner = families.Product({0: families.StudentT(dof=5), 1: families.Poisson()})
    parts = {(0, 1): inner, 2: families.Hurdle(families.LogNormal())}
    rows = np.tile(np.column_stack([FAITHFUL, FAITHFUL.waiting % 7]), (150, 1))
    return Mixture(families.Product(parts), 2), rows


def many_components():
    """Clusters on an 8 x 8 grid, whose checkpoint is written during truncated E-steps."""
    centres = 8.0 * np.indices((8, 8)).reshape(2, -1).T
    deviations = (FAITHFUL.to_numpy() - [3.5, 71]) / [1, 16]
    rows = centres.repeat(34, axis=0) + np.resize(deviations, (64 * 34, 2))
    return GaussianMixture(64, covariance_type="diag", means_init=centres + 2), rows


FITS = {
    "sampled": lambda: (
        GaussianMixture(2, tol=1e-9),
        np.tile(FAITHFUL.waiting.to_numpy(np.uint8), 600)[:, None],
    ),
    "noise": lambda: (
        GaussianMixture(2, noise=True, prior=priors.NormalInverseWishart(), search=False),
        FAITHFUL,
    ),
    "bayesian": lambda: (BayesianGaussianMixture(2, search=False), FAITHFUL),
    "tied": lambda: (
        GaussianMixture(3, covariance_type="tied", init_params="random_from_data", search=False),
        FAITHFUL,
    ),
    "kmeans": lambda: (SoftKMeans(2, beta=100.0, search=False), FAITHFUL),
    "cosine": lambda: (
        SoftKMeans(3, metric="cosine", preprocess=[Standardize(), PCA(2)], search=False),
        FAITHFUL,
    ),
    "mixed": lambda: (Mixture(families.Product(PARTS), 2, search=False), MIXED),
    "search": lambda: (MixtureSearch(GaussianMixture(), {"n_components": [1, 2, 300]}), FAITHFUL),
    "families": lambda: (Mixture(families.Product(ALL_PARTS), 2, search=False), ALL_COLUMNS),
    "held": lambda: (
        GaussianMixture(
            2, weights_init=[0.4, 0.6], fixed={"weights": [0]}, weight_concentration_prior=2.0
        ),
        FAITHFUL,
    ),
    "finite_bayesian": lambda: (
        BayesianGaussianMixture(
            2, weight_concentration_prior_type="dirichlet_distribution", search=False
        ),
        FAITHFUL,
    ),
    "own": lambda: (Mixture(UnitNormal(), 2, search=False), FAITHFUL[["eruptions"]]),
    "sparse": lambda: (Mixture(families.Poisson(), 2, search=False), sparse.csr_array(COUNTS)),
    "masked": lambda: (GaussianMixture(2, search=False), MASKED),
    "reduced": lambda: (GaussianMixture(2, preprocess=[Standardize(), PCA(2)], search=False), WIDE),
    "reduced_search": lambda: (
        MixtureSearch(GaussianMixture(preprocess=PCA(2), search=False), {"n_components": [1, 2]}),
        WIDE,
    ),
    "normalized": lambda: (
        Mixture(families.VonMisesFisher(), 2, preprocess=Normalize(), search=False),
        FAITHFUL,
    ),
    "filled": lambda: (
        GaussianMixture(3, preprocess=Standardize(), search=False),
        FAITHFUL.mask(np.c_[FAITHFUL.index % 20 == 0, FAITHFUL.index < 0], -9999),
    ),
    "full_search": lambda: (MixtureSearch(GaussianMixture(), {"n_components": [1, 4]}), FAITHFUL),
    "bumps": lambda: (Mixture(Bumps(np.array([0.5, 6.0])), 2, search=False), FAITHFUL),
    "given": lambda: (given_start(), FAITHFUL),
    "tied_parts": lambda: (tied_parts(), WIDE),
    "nested_parts": nested_parts,
    "truncated": many_components,
    "warm": lambda: (warm_start("v1/mixture_gaussian.npz"), FAITHFUL[::2]),
    "warm_reduced": lambda: (warm_start("v2/reduced.npz"), FAITHFUL[::2]),
    "weighted": lambda: (GaussianMixture(2, n_init=2, search=False), GAPPED),
    "random_state": lambda: (
        GaussianMixture(2, random_state=np.random.RandomState(0), search=False),
        FAITHFUL.to_numpy(),
    ),
    "labelled": lambda: (GaussianMixture(2, search=False), FAITHFUL),
    "scouted": lambda: (GaussianMixture(2, tol=1e-9), FITS["sampled"]()[1][:50_000]),
    "heldout_search": lambda: (
        MixtureSearch(
            GaussianMixture(search=False),
            {"n_components": [1, 2]},
            criterion="heldout",
            n_repeats=2,
        ),
        FAITHFUL,
    ),
}
#: The arguments of `fit` beside X, for those fits that have any.
FIT_ARGUMENTS = {
    "weighted": {"sample_weight": np.arange(len(FAITHFUL)) % 4 / 2},
    "labelled": {"labels": np.where(FAITHFUL.index % 10, -1, FAITHFUL.eruptions > 3)},
}
