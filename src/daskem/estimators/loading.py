"""`daskem.load`."""

import os
from typing import Any

from daskem.errors import ModelFileError
from daskem.estimators import arguments, records
from daskem.estimators.base import EMEstimator
from daskem.estimators.gaussian_mixture import GaussianMixture
from daskem.estimators.mixture import Mixture
from daskem.estimators.soft_kmeans import SoftKMeans
from daskem.families.base import Family
from daskem.io.model_file import read_model

_ESTIMATORS = {cls.__name__: cls for cls in (GaussianMixture, Mixture, SoftKMeans)}


def load(path: str | os.PathLike[str], *, family: Family[Any, Any] | None = None) -> Any:
    """Return the estimator that `save` wrote. Nothing in the file is imported or run.

    Parameters
    ----------
    path : str or path
    family : Family, optional
        Needed only if the model's family is your own.
    """
    record = read_model(path)
    try:
        estimator = records.to_estimator(_ESTIMATORS[record["estimator"]], record, family)
        _check(estimator)
    except ModelFileError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise ModelFileError(
            f"{path} does not hold a model that this daskem knows ({type(error).__name__}: "
            f"{error}). Upgrade daskem, or restore the file from a copy."
        ) from error
    return estimator


def _check(estimator: EMEstimator) -> None:
    """The kernels trust the parameters' shapes, so a file must not be able to bend them."""
    model = estimator._model()
    k = model.n_components
    arguments.proportions("weights", model.weights, k)
    shapes = model.family.shapes(k, estimator._n_columns())
    model.family.check(
        {name: arguments.array(name, getattr(model.params, name), shapes[name]) for name in shapes}
    )
