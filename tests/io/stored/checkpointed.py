"""The fits whose checkpoints are stored. Their rows must keep every bit, so none is random."""

import numpy as np
import pandas as pd

from daskem import (
    BayesianGaussianMixture,
    GaussianMixture,
    Mixture,
    MixtureSearch,
    SoftKMeans,
    families,
    priors,
)
from daskem.preprocessing import PCA, Standardize
from tests.helpers import REFERENCE

FAITHFUL = pd.read_csv(REFERENCE / "faithful.csv", float_precision="round_trip")
MIXED = FAITHFUL.assign(kind=np.where(FAITHFUL.waiting % 3, "dry", "wet"))
PARTS = {
    "eruptions": families.Hurdle(families.Gamma()),
    "waiting": families.NegativeBinomial(),
    "kind": families.Categorical(prior=priors.Dirichlet()),
}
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
}
