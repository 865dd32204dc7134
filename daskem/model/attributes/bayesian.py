"""The attributes of `BayesianGaussianMixture`, which follow scikit-learn's conventions."""

from typing import Any

import numpy as np

from daskem.families.elliptical.variational import Posterior, VariationalGaussian
from daskem.kernels.arrays import Array
from daskem.model.attributes.common import Attributes, common_attributes, read_fitted, read_inputs
from daskem.model.attributes.gaussian import gaussian_attributes, read_gaussians, read_spread
from daskem.model.estimates import plain_gaussians
from daskem.model.fitted import FittedModel, TrainingRecord
from daskem.model.mixture import Model
from daskem.model.settings import Settings, gaussian_family, variational_rule
from daskem.model.weight_rules import Variational
from daskem.priors import NormalInverseWishart


def to_attributes(fitted: FittedModel) -> dict[str, Any]:
    """Return the attributes of a `BayesianGaussianMixture` that holds this model."""
    model = fitted.model
    family, rule, params = model.family, model.rule, model.params
    assert isinstance(family, VariationalGaussian)
    assert isinstance(rule, Variational)
    concentration = rule.posterior(model.weights)
    k, d = params.means.shape
    is_tied = family.structure.shape(k, d) == family.structure.shape(k + 1, d)
    dofs = params.degrees_of_freedom
    scale = family.prior.scale
    attributes = common_attributes(fitted) | gaussian_attributes(family, params)
    attributes |= {
        "weights_": fitted.weights,
        "weight_concentration_": concentration if concentration.ndim == 1 else tuple(concentration),
        "mean_precision_": params.mean_precision,
        "degrees_of_freedom_": float(dofs[0]) if is_tied else dofs,
        "weight_concentration_prior_": rule.concentration,
        "mean_prior_": family.prior.mean,
        "mean_precision_prior_": family.prior.shrinkage,
        "degrees_of_freedom_prior_": family.prior.dof,
        "covariance_prior_": scale if family.structure.scale_free else float(scale.mean()),
    }
    if fitted.record is not None:
        bounds = _total_lower_bounds(family, rule, fitted.record, k=k, d=d)
        attributes |= {"lower_bound_": float(bounds[-1]), "lower_bounds_": bounds[1:].tolist()}
    return attributes


def from_attributes(settings: Settings, attributes: Attributes) -> FittedModel:
    """Return the model that the attributes of a `BayesianGaussianMixture` describe."""
    k, d = np.shape(attributes["means_"])
    inputs = read_inputs(settings, attributes, d)
    gaussian = gaussian_family(settings)
    gaussians = read_gaussians(attributes, gaussian, inputs.n_preprocessed_columns)
    prior = NormalInverseWishart(
        mean=attributes["mean_prior_"],
        shrinkage=attributes["mean_precision_prior_"],
        dof=attributes["degrees_of_freedom_prior_"],
        scale=attributes["covariance_prior_"],
    )
    family = VariationalGaussian(
        covariance=gaussian.covariance,
        reg_covar=gaussian.reg_covar,
        prior=prior.for_columns(d),
        spread=read_spread(attributes, gaussian, gaussians),
        grid=attributes.get("rounding_"),
    )
    params = Posterior(
        **vars(gaussians),
        mean_precision=attributes["mean_precision_"],
        degrees_of_freedom=np.broadcast_to(attributes["degrees_of_freedom_"], k),
    )
    rule = variational_rule(settings, attributes["weight_concentration_prior_"])
    # The posterior's first parameter is the prior's plus each component's count.
    counts = np.atleast_2d(attributes["weight_concentration_"] - rule.posterior(np.zeros(k)))[0]
    return read_fitted(
        attributes,
        model=Model(family, params, rule, counts),
        density=plain_gaussians(gaussian, gaussians, np.asarray(attributes["weights_"])),
        inputs=inputs,
    )


def _total_lower_bounds(
    family: VariationalGaussian, rule: Variational, record: TrainingRecord, *, k: int, d: int
) -> Array:
    """Return the history as totals over all rows, less the constants that scikit-learn omits."""
    constant = family.constant(k) - rule.log_normalizer(np.zeros(k))
    return record.effective_size * (record.history + d / 2 * np.log(2 * np.pi)) - constant
