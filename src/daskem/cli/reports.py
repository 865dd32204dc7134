"""A fitted model as the record that `--json` prints."""

from typing import Any

import numpy as np

from daskem import families
from daskem.estimators import BayesianGaussianMixture, SoftKMeans
from daskem.families.steps import undone


def columns_of(estimator: Any) -> list[str]:
    positions = getattr(estimator, "file_columns_", range(estimator.n_features_in_))
    return list(map(str, getattr(estimator, "feature_names_in_", positions)))


def describe(estimator: Any) -> dict[str, Any]:
    return {
        "n_rows": estimator.n_rows_,
        "columns": columns_of(estimator),
        "n_missing": estimator.n_missing_.tolist(),
        "n_incomplete": estimator.n_incomplete_,
        "n_omitted": estimator.n_omitted_,
        "converged": estimator.converged_,
        "n_iter": estimator.n_iter_,
        "n_passes": estimator.n_passes_,
        "n_batches": getattr(estimator, "n_batches_", 1),
        "seed": estimator.seed_,
        "preprocess": list(map(repr, estimator._steps())),
        **_results(estimator),
    }


def _results(estimator: Any) -> dict[str, Any]:
    model = estimator._model()
    means = np.asarray(undone(estimator._steps(), model.family.typical(model.params))).tolist()
    if isinstance(estimator, SoftKMeans):
        cosine = "cosine " * (estimator.metric == "cosine")
        return {
            "description": f"{'Soft' if estimator.beta_ else 'Hard'} {cosine}k-means",
            "weights": (estimator.counts_ / estimator.counts_.sum()).tolist(),
            "means": means,
            "log_likelihood": None,
            "beta": estimator.beta_,
            "free_energy": estimator.free_energy_,
            "inertia": estimator.inertia_,
        }
    if hasattr(estimator, "family_"):
        description = f"{_name(estimator.family_)} mixture"
    else:
        kind = "Bayesian " * isinstance(estimator, BayesianGaussianMixture)
        description = f"{kind}Gaussian mixture ({estimator.covariance_type})"
    noise = {"noise_weight": estimator.noise_weight_} if model.family.n_extra else {}
    return {
        "description": description,
        "weights": estimator.weights_.tolist(),
        "means": means,
        "log_likelihood": estimator.log_likelihood_,
        **noise,
    }


def _name(family: Any) -> str:
    if isinstance(family, families.Product):
        return " × ".join(map(_name, family.members.values()))
    return type(family).__name__ + (f" {_name(family.family)}" if hasattr(family, "family") else "")
