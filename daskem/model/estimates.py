"""What a fit's last model stands for: a density, a posterior over densities, or k-means centres."""

from dataclasses import replace

import numpy as np

from daskem.core.statistics.e_step_result import EStepResult
from daskem.families import capabilities
from daskem.families.elliptical.base import GaussianParams
from daskem.families.elliptical.gaussian import Gaussian
from daskem.families.elliptical.kmeans import KMeansFamily, KMeansParams
from daskem.families.elliptical.variational import VariationalGaussian
from daskem.families.fields import parameters
from daskem.kernels.arrays import Array
from daskem.model.fitted import TrainingRecord
from daskem.model.mixture import Model
from daskem.model.weight_rules import Equal, Free


def density_of(model: Model) -> Model | None:
    """Return the mixture density that a model estimates, or None for k-means, which has none."""
    if isinstance(model.family, KMeansFamily):
        return None
    if isinstance(model.family, VariationalGaussian):
        return plain_gaussians(model.family, model.params, model.rule.proportions(model.weights))
    return model


def plain_gaussians(family: Gaussian, params: GaussianParams, weights: Array) -> Model:
    """Return the mixture of these Gaussians with no prior, and with weights that sum to 1."""
    return Model(
        family=Gaussian(family.covariance, family.reg_covar),
        params=GaussianParams(params.means, params.covariances, params.precisions_cholesky),
        rule=Free(),
        weights=weights / weights.sum(),
    )


def kmeans_model(
    family: KMeansFamily, centres: Array, inertia: float | None, counts: Array | None
) -> Model:
    """Return fitted k-means, whose unit of scores is a column's mean variance within a cluster.

    That variance comes from the inertia and the clusters' counts, (K,), and is 1 without them.
    """
    k, d = centres.shape
    variance = 0.0 if inertia is None or counts is None else inertia / counts.sum() / d
    if not 0 < variance < np.inf:
        variance = 1.0
    family = replace(family, beta=capabilities.temperature(family), variance=variance)
    return Model(family, KMeansParams(centres), Equal(), np.full(k, 1 / k))


def with_scores(
    model: Model, record: TrainingRecord, e_step_result: EStepResult
) -> tuple[Model, TrainingRecord]:
    """Return a model as it will predict, and its record with the scores of its last E-step."""
    if not isinstance(model.family, KMeansFamily):
        return model, replace(record, log_likelihood=e_step_result.score)
    inertia = model.family.inertia(model.params, e_step_result.stats)
    record = replace(
        record, counts=e_step_result.counts, free_energy=-e_step_result.score, inertia=inertia
    )
    return kmeans_model(model.family, model.params.centres, inertia, e_step_result.counts), record


def n_free_parameters(density: Model, n_columns: int) -> int:
    """Return the number of parameters that a fit estimates, which leaves out the fixed ones."""
    family = density.family
    k = density.n_regular
    fields = parameters(family, k, n_columns)
    n_fixed = sum(
        fields[name].n_free * int(mask[:k].sum()) // k for name, mask in density.fixed.items()
    )
    n_weights = density.rule.n_parameters(density.n_components)
    return capabilities.n_parameters(family, k, n_columns) - n_fixed + n_weights
