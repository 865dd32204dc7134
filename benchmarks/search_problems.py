"""Small problems on which a default fit can miss the best optimum, for `benchmarks.heuristics`.

Each function takes a random generator. Those that simulate their rows give other rows for each
seed. `tests/reference/README.md` and `benchmarks/real_data.py` credit the real data.
"""

from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA

from benchmarks import real_data
from daskem import BayesianGaussianMixture, GaussianMixture, Mixture, SoftKMeans, families, priors

REFERENCE = Path(__file__).parents[1] / "tests" / "reference"
PROBLEMS = {}
ERRATIC = set()  # the names of cheap problems that mislead a fit on some seeds only


@dataclass(frozen=True)
class Problem:
    """An estimator with default settings, and the rows to fit it to."""

    estimator: object
    rows: object
    labels: object = None  # the true clusters, of simulated rows
    weights: object = None


def problem(function):
    """Add a function that makes a `Problem` to `PROBLEMS`."""
    PROBLEMS[function.__name__] = function
    return function


def erratic_problem(function):
    """Add a function that makes a `Problem` to `PROBLEMS`, and have it fitted from more seeds."""
    ERRATIC.add(function.__name__)
    return problem(function)


def reference(name):
    """Read a table of tests/reference."""
    return pd.read_csv(REFERENCE / f"{name}.csv")


def clusters(rng, centres, sizes):
    """Return rows of unit variance about the centres, and their labels."""
    centres = np.asarray(centres, float)
    labels = rng.permutation(np.arange(len(centres)).repeat(sizes))
    return centres[labels] + rng.normal(size=(len(labels), centres.shape[1])), labels


def three_clusters(rng):
    """Return 900 rows in three clusters that lie far apart, and their labels."""
    return clusters(rng, 8 * np.arange(3)[:, None] * np.ones(3), 300)


def grid_clusters(rng, shape, smallest, largest):
    """Return clusters of very unequal sizes on a grid, and their labels."""
    centres = 10.0 * np.indices(shape).reshape(2, -1).T
    sizes = rng.permutation(np.geomspace(smallest, largest, len(centres)).astype(int))
    return clusters(rng, centres + rng.uniform(-2, 2, centres.shape), sizes)


def measurements(rng, n, d, k):
    """Return columns that all follow one overall size, in groups that differ in proportions."""
    labels = np.arange(n) % k
    size = rng.normal(200, 25, (n, 1)) * rng.uniform(0.8, 1.2, d)
    return size + 5 * np.eye(d)[labels] + rng.normal(size=(n, d)), labels


def shapes(rng, n, d, k, distance):
    """Return clusters that are stretched in different directions, and their labels."""
    labels = rng.choice(k, n, p=rng.dirichlet(np.full(k, 8)))
    roots = np.linalg.qr(rng.normal(size=(k, d, d)))[0] * np.geomspace(0.1, 3, d)
    rows = distance * rng.normal(size=(k, d))[labels]
    for label, root in enumerate(roots):
        rows[labels == label] += rng.normal(size=((labels == label).sum(), d)) @ root.T
    return rows, labels


# Real data


@problem
def faithful(rng):
    return Problem(GaussianMixture(4), reference("faithful").to_numpy())


@problem
def faithful_noise(rng):
    rows = reference("faithful_noise")[["eruptions", "waiting"]].to_numpy()
    return Problem(GaussianMixture(3, noise=True), rows)


@problem
def iris(rng):
    return Problem(GaussianMixture(5), reference("iris").iloc[:, :4].to_numpy())


@problem
def whiskey(rng):
    table = reference("whiskey")
    weights = table.pop("Freq").to_numpy()
    return Problem(Mixture(families.Bernoulli(), 5), table.to_numpy(), weights=weights)


@problem
def betablocker(rng):
    rows = reference("betablocker")[["Deaths", "Total"]].to_numpy()
    return Problem(Mixture(families.Binomial(trials_column=1), 4), rows)


@problem
def reaction_times(rng):
    rows = reference("reaction_time_bins").filter(like="bin").to_numpy()
    return Problem(Mixture(families.Multinomial(), 4), rows)


@problem
def wine(rng):
    rows, _, k = real_data.wine()
    return Problem(GaussianMixture(k), rows)


@problem
def breast_cancer(rng):
    rows, _, k = real_data.breast_cancer()
    return Problem(GaussianMixture(k), rows)


@problem
def digits(rng):
    rows, _, k = real_data.digits()
    return Problem(GaussianMixture(k), rows)


# Many clusters, small ones and overlapping ones


@problem
def unequal_clusters(rng):
    return Problem(GaussianMixture(30), *grid_clusters(rng, (6, 5), 15, 600))


@problem
def unequal_tied(rng):
    estimator = GaussianMixture(20, covariance_type="tied")
    return Problem(estimator, *grid_clusters(rng, (5, 4), 10, 600))


@problem
def unequal_kmeans(rng):
    return Problem(SoftKMeans(30, beta=0), *grid_clusters(rng, (6, 5), 10, 1000))


@problem
def unequal_counts(rng):
    rates = (4.0 * np.indices((4, 3)).reshape(2, -1).T + 2) ** 2
    labels = np.arange(12).repeat(rng.permutation(np.geomspace(15, 1500, 12).astype(int)))
    return Problem(Mixture(families.Poisson(), 12), rng.poisson(rates[labels]), labels)


@problem
def very_many_clusters(rng):
    estimator = GaussianMixture(144, covariance_type="spherical")
    return Problem(estimator, *grid_clusters(rng, (12, 12), 10, 300))


@erratic_problem
def nested_clusters(rng):
    labels = rng.choice(12, 3000, p=rng.dirichlet(np.full(12, 4)))
    centres = 14.0 * np.indices((3, 2)).reshape(2, -1).T
    deviations = np.where(labels % 2, 0.3, 2.0)[:, None]
    rows = centres[labels // 2] + deviations * rng.normal(size=(3000, 2))
    return Problem(GaussianMixture(12), rows, labels)


@erratic_problem
def satellite_clusters(rng):
    large = 15 * rng.normal(size=(8, 4))
    directions = rng.normal(size=(4, 4))
    small = large[:4] + 7 * directions / np.linalg.norm(directions, axis=1, keepdims=True)
    estimator = GaussianMixture(12, covariance_type="tied")
    return Problem(estimator, *clusters(rng, [*large, *small], [3000] * 8 + [12] * 4))


@problem
def crossing_clusters(rng):
    return Problem(GaussianMixture(8), *shapes(rng, n=1500, d=3, k=8, distance=2))


@problem
def small_distant_clusters(rng):
    centres = [[0, 0], [8, 0], [-25, 10], [20, 30]]
    return Problem(GaussianMixture(4), *clusters(rng, centres, [300_000, 200_000, 40, 20]))


@problem
def overlapping_clusters(rng):
    return Problem(GaussianMixture(3), *clusters(rng, [[0], [2], [4]], 400_000))


@problem
def surplus_components(rng):
    return Problem(GaussianMixture(6), clusters(rng, 6 * np.eye(4), 25_000)[0])


# Correlated columns and wide components


@problem
def body_measurements(rng):
    return Problem(GaussianMixture(4), *measurements(rng, n=240, d=6, k=4))


@erratic_problem
def wide_measurements(rng):
    return Problem(GaussianMixture(5), *measurements(rng, n=600, d=30, k=5))


@problem
def measurements_with_outliers(rng):
    rows, labels = measurements(rng, n=300, d=5, k=3)
    rows[:9] += rng.normal(0, 40, (9, 5))
    return Problem(Mixture(families.StudentT(), 3), rows, labels)


@problem
def clusters_by_shape(rng):
    return Problem(GaussianMixture(6), *shapes(rng, n=20_000, d=24, k=6, distance=0.4))


@problem
def many_wide_clusters(rng):
    return Problem(GaussianMixture(16), *shapes(rng, n=28_000, d=30, k=16, distance=0.3))


@problem
def shifted_digits(rng):
    images = np.pad(load_digits().images, [(0, 0), (1, 1), (1, 1)])
    shifts = 2 * list(product([-1, 0, 1], repeat=2))
    pixels = np.vstack([np.roll(images, shift, axis=(1, 2)) for shift in shifts]).reshape(-1, 100)
    pca = PCA(40, svd_solver="covariance_eigh")
    return Problem(GaussianMixture(16), pca.fit_transform(pixels + rng.normal(size=pixels.shape)))


# Columns that mislead k-means


@problem
def one_telling_column(rng):
    labels = rng.integers(4, size=1500)
    rows = rng.normal(size=(1500, 20))
    rows[:, 0] = 1e-4 * (rows[:, 0] + 10 * labels)
    return Problem(GaussianMixture(4, covariance_type="diag"), rows, labels)


@problem
def telling_direction(rng):
    centres = np.zeros((6, 40))
    centres[:, :3] = 5 * rng.normal(size=(6, 3))
    rows, labels = clusters(rng, centres, 100)
    rows[:, 3:] = rng.exponential(0.3, (600, 37))
    return Problem(GaussianMixture(6, covariance_type="diag"), rows, labels)


@problem
def uninformative_flags(rng):
    labels = rng.choice(3, 3000, p=[0.5, 0.3, 0.2])
    rows = np.column_stack([rng.normal(10 * labels), rng.integers(2, size=(3000, 12))])
    family = families.Product({0: families.Gaussian(), range(1, 13): families.Bernoulli()})
    return Problem(Mixture(family, 3), rows, labels)


@erratic_problem
def missing_values(rng):
    rows, labels = clusters(rng, 4 * rng.normal(size=(6, 6)), 150)
    rows[rng.random(rows.shape) < 0.35] = np.nan
    rows[:, 0] = np.nan_to_num(rows[:, 0])  # so that no row is empty
    return Problem(GaussianMixture(6, covariance_type="diag"), rows, labels)


@erratic_problem
def stray_rows(rng):
    rows, labels = grid_clusters(rng, (3, 2), 15, 60)
    rows[:6] += rng.normal(0, 12, (6, 2))
    return Problem(GaussianMixture(7), rows, labels)


@erratic_problem
def rounded_values(rng):
    rows, labels = clusters(rng, [[5], [9]], 1000)
    return Problem(GaussianMixture(4, prior=priors.NormalInverseWishart()), rows.round(), labels)


@problem
def fill_value(rng):
    rows, labels = three_clusters(rng)
    rows[:20, 0] = 1e20
    labels[:20] = 3
    return Problem(GaussianMixture(4), rows, labels)


@erratic_problem
def fill_value_heavy_tails(rng):
    rows, labels = three_clusters(rng)
    rows[:5] = -9999
    labels[:5] = 3
    return Problem(Mixture(families.StudentT(), 4), rows, labels)


@problem
def noise_and_a_small_cluster(rng):
    rows, labels = clusters(rng, [[0, 0], [8, 0], [60, 60]], [1000, 1000, 25])
    rows[:60] = rng.uniform(-80, 80, (60, 2))
    labels[:60] = 3
    return Problem(GaussianMixture(3, noise=True), rows, labels)


@problem
def uneven_weights(rng):
    rows, labels = grid_clusters(rng, (3, 2), 150, 300)
    weights = np.where(labels < 2, 1.0, 1e-4) * rng.uniform(0.5, 1.5, len(labels))
    return Problem(GaussianMixture(6), rows, labels, weights)


# Discrete columns


@problem
def latent_classes(rng):
    labels = rng.choice(4, 1000, p=rng.dirichlet(np.full(4, 3)))
    probs = rng.dirichlet(np.full(3, 2.0), (4, 6))
    rows = (rng.random((1000, 6, 1)) > probs[labels].cumsum(axis=2)).sum(axis=2)
    return Problem(Mixture(families.Categorical(), 4), rows)


@problem
def sparse_counts(rng):
    labels = rng.integers(8, size=600)
    topics = rng.dirichlet(np.full(500, 0.3), 8)
    lengths = rng.lognormal(3, 0.3, (600, 1))
    rows = csr_array(rng.poisson(lengths * topics[labels]).astype(float))
    return Problem(Mixture(families.Poisson(), 8), rows, labels)


# Variational Bayes, which also chooses the number of components


@problem
def bayesian_surplus(rng):
    return Problem(BayesianGaussianMixture(15), *grid_clusters(rng, (2, 2), 5000, 30_000))


@problem
def bayesian_measurements(rng):
    return Problem(BayesianGaussianMixture(10), *measurements(rng, n=300, d=5, k=3))
