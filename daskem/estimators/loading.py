"""Read a model file, or the best model of a checkpoint, as an estimator."""

from dataclasses import replace
from typing import Any

from daskem.errors import ArgumentError
from daskem.estimators.base import EMEstimator, fitted_model
from daskem.estimators.bayesian_gaussian_mixture import BayesianGaussianMixture
from daskem.estimators.gaussian_mixture import GaussianMixture
from daskem.estimators.mixture import Mixture
from daskem.estimators.mixture_regressor import MixtureRegressor
from daskem.estimators.soft_kmeans import SoftKMeans
from daskem.families.base import Family
from daskem.io.paths import Location
from daskem.storage.model_record import SavedModel
from daskem.workflows.model_files import load_model
from daskem.workflows.validation import check_fitted_model

_ESTIMATORS = {
    cls.__name__: cls for cls in (BayesianGaussianMixture, GaussianMixture, Mixture, SoftKMeans)
}


def load(path: Location, *, family: Family[Any, Any] | list[Family[Any, Any]] | None = None) -> Any:
    """Load a fitted estimator from a file that `save` wrote, or from a checkpoint.

    Unlike a pickle, the file cannot make Python import or run any code.

    Parameters
    ----------
    path : path or fsspec URL
        The model file or checkpoint. A checkpoint gives the best model that its fit had found so
        far.
    family : Family or list of them, optional
        Any families that you wrote yourself and that the model uses, including those inside a
        `Product`. daskem's own families do not need this.
    """
    families = [family] if isinstance(family, Family | type) else family or []
    for each in families:
        if isinstance(each, type):
            raise ArgumentError(
                f"family needs an instance, but got the class {each.__name__}. Call the class: "
                f"load(path, family={each.__name__}(...))."
            )
    return load_model(path, families, _build)


def load_mixture(path: Location) -> Any:
    """Return the estimator in a file as `load` does, but of a `MixtureRegressor` its `Mixture`."""
    estimator = load(path)
    return getattr(estimator, "mixture_", estimator)


def _build(saved: SavedModel) -> Any:
    """Return the estimator that a file describes, if its attributes make a valid model."""
    if saved.estimator == MixtureRegressor.__name__:
        return MixtureRegressor._of(_build(replace(saved, estimator=Mixture.__name__)))
    estimator: EMEstimator = _ESTIMATORS[saved.estimator](**saved.settings)
    estimator.__dict__.update(saved.attributes)
    estimator._keep_fitted_settings(estimator._settings())
    check_fitted_model(fitted_model(estimator))
    return estimator
