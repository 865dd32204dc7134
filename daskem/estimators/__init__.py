"""scikit-learn's interface. An estimator turns arguments into objects, and holds no algorithm."""

from daskem.estimators.bayesian_gaussian_mixture import BayesianGaussianMixture
from daskem.estimators.gaussian_mixture import GaussianMixture
from daskem.estimators.loading import load
from daskem.estimators.mixture import Mixture
from daskem.estimators.mixture_regressor import MixtureRegressor
from daskem.estimators.mixture_search import MixtureSearch
from daskem.estimators.soft_kmeans import SoftKMeans
from daskem.io.readers import read

__all__ = [
    "BayesianGaussianMixture",
    "GaussianMixture",
    "Mixture",
    "MixtureRegressor",
    "MixtureSearch",
    "SoftKMeans",
    "load",
    "read",
]
