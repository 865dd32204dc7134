"""`daskem.load`."""

from typing import Any

from daskem.errors import ModelFileError
from daskem.estimators import arguments, records
from daskem.estimators.base import EMEstimator
from daskem.estimators.bayesian_gaussian_mixture import BayesianGaussianMixture
from daskem.estimators.gaussian_mixture import GaussianMixture
from daskem.estimators.mixture import Mixture
from daskem.estimators.soft_kmeans import SoftKMeans
from daskem.families.base import Family
from daskem.io.archive import CHECKPOINT, MODEL, read_archive
from daskem.io.places import Location, Place

_ESTIMATORS = {
    cls.__name__: cls for cls in (BayesianGaussianMixture, GaussianMixture, Mixture, SoftKMeans)
}


def load(path: Location, *, family: Family[Any, Any] | list[Family[Any, Any]] | None = None) -> Any:
    """Return the estimator that `save` wrote. Nothing in the file is imported or run.

    Parameters
    ----------
    path : path or fsspec URL
        Of a model file, or of a checkpoint, which gives the best model so far.
    family : Family or list of them, optional
        Needed only for families of your own, also inside a `Product`.
    """
    place, given = Place.of(path), [family] if isinstance(family, Family) else family or []
    record = read_archive(place, MODEL, CHECKPOINT)
    if record["format"] == CHECKPOINT.name and (record := record["model"]) is None:
        raise ModelFileError(f"{place} is a checkpoint that holds no model yet. Resume its fit.")
    try:
        estimator = records.to_estimator(_ESTIMATORS[record["estimator"]], record, given)
        _check(estimator)
    except ModelFileError:
        raise
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ModelFileError(
            f"{place} does not hold a model that this daskem knows ({type(error).__name__}: "
            f"{error}). Upgrade daskem, or restore the file from a copy."
        ) from error
    return estimator


def _check(estimator: EMEstimator) -> None:
    """The kernels trust the parameters' shapes, so a file must not be able to bend them."""
    model = estimator._model()
    family, d = model.family, estimator._n_columns()
    k, fields = model.n_components - family.n_extra, family.fields(model.params)
    arguments.proportions("weights", model.rule.proportions(model.weights), model.n_components)
    family.check(
        {name: family.read_field(name, fields[name], name, k, d) for name in family.shapes(k, d)}
    )
