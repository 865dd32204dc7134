"""Every estimator and covariance structure behind one interface."""

from dataclasses import dataclass

import numpy as np
import pytest

from daskem import BayesianGaussianMixture, GaussianMixture, Mixture, SoftKMeans, families
from daskem.estimators.base import fitted_model
from tests.helpers import COVARIANCE_TYPES, as_matrices

CODES = ["EII", "EEI", "VEI", "EVI", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV"]
SPHERICAL, DIAGONAL = ("spherical", "EII"), ("diag", "EEI", "VEI", "EVI")


@dataclass(frozen=True)
class Kind:
    estimator: str
    covariance: str
    device: str = "cpu"

    def __str__(self):
        return f"{self.estimator}-{self.covariance}-{self.device}"

    @property
    def kmeans(self):
        return self.estimator in ("soft", "hard")

    @property
    def scale_free(self):
        """Axes and spheres depend on the columns' units."""
        return self.covariance not in (*SPHERICAL, "EVE", "VVE", "EEV", "VEV")

    def model(self, k=3, means=None, **settings):
        settings = {"random_state": 0, "device": self.device} | settings
        if self.kmeans:
            start = {} if means is None else {"init": means}
            return SoftKMeans(k, beta="auto" if self.estimator == "soft" else 0, **start | settings)
        if self.estimator == "student":
            start = None if means is None else {"means": means}
            family = families.StudentT(100, self.covariance, settings.pop("reg_covar", "auto"))
            return Mixture(family, k, params_init=start, **settings)
        cls = GaussianMixture if self.estimator == "gaussian" else BayesianGaussianMixture
        return cls(k, covariance_type=self.covariance, means_init=means, **settings)

    def fit(self, X, k=3, sample_weight=None, **settings):
        return self.model(k, **settings).fit(X, sample_weight=sample_weight)

    def from_start(self, X, rows, **settings):
        """Run textbook EM from a start that owes nothing to X."""
        if self.kmeans:
            model = self.model(len(rows), rows).set_params(beta=2.0 * (self.estimator == "soft"))
        else:
            model = self.model(len(rows), rows, reg_covar=1e-6, warm_start=True, max_iter=0)
            if self.estimator == "bayesian":
                d = rows.shape[1]
                scale = {"spherical": 1.0, "diag": np.ones(d)}.get(self.covariance, np.eye(d))
                model.set_params(mean_prior=np.zeros(d), covariance_prior=scale)
            model.fit(np.vstack([rows + step for step in np.eye(rows.shape[1])] + [rows]))
        weights = settings.pop("sample_weight", None)
        settings = {"accelerate": False, "max_iter": 5, "tol": 0} | settings
        return model.set_params(**settings).fit(X, sample_weight=weights)

    def means(self, model):
        return model.cluster_centers_ if self.kmeans else fitted_model(model).model.params.means

    def variances(self, model):
        """Of each column in each component, (K, d)."""
        k, d = self.means(model).shape
        if self.kmeans:
            return np.full((k, d), model.inertia_ / model.counts_.sum() / d)
        matrices = as_matrices(fitted_model(model).model.params.covariances, self.covariance, k, d)
        return np.diagonal(matrices, axis1=1, axis2=2)


KINDS = [
    *(Kind("gaussian", covariance) for covariance in COVARIANCE_TYPES + CODES),
    *(Kind(name, each) for name in ("bayesian", "student") for each in COVARIANCE_TYPES),
    *(Kind(name, "spherical") for name in ("soft", "hard")),
    *(Kind("gaussian", covariance, "cuda") for covariance in COVARIANCE_TYPES),
]
ON_CPU = [kind for kind in KINDS if kind.device == "cpu"]


def _cases(applies):
    return [
        pytest.param(kind, marks=[pytest.mark.gpu] * (kind.device == "cuda"), id=str(kind))
        for kind in filter(applies, KINDS)
    ]


def kinds(applies=lambda _: True):
    return pytest.mark.parametrize("kind", _cases(applies))


#: For what the structure plays no part in.
EACH_ESTIMATOR = _cases(lambda kind: kind.covariance == "full" or kind.kmeans)
