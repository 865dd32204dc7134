"""`daskem.load`."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from daskem.core import arguments
from daskem.core.checks import check_setting, read_array
from daskem.core.moments import Pooled
from daskem.core.schema import Schema
from daskem.core.statistics import Statistics
from daskem.em.criteria import CRITERIA
from daskem.estimators.base import EMEstimator
from daskem.estimators.bayesian_gaussian_mixture import BayesianGaussianMixture
from daskem.estimators.gaussian_mixture import GaussianMixture
from daskem.estimators.mixture import Mixture
from daskem.estimators.soft_kmeans import SoftKMeans
from daskem.families import capabilities
from daskem.families.base import Family
from daskem.families.composite.base import Composite
from daskem.families.elliptical.base import Elliptical
from daskem.families.elliptical.gaussian import Gaussian
from daskem.families.fields import check_fields, fields_of, parameters, with_fields
from daskem.io.paths import Location
from daskem.storage.model_record import SavedModel
from daskem.workflows.model_files import load_model
from daskem.workflows.preprocess import read_steps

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
    return load_model(path, [family] if isinstance(family, Family) else family or [], _build)


def _build(saved: SavedModel) -> EMEstimator:
    """Return the estimator that a file describes, if its attributes make a valid model."""
    estimator: EMEstimator = _ESTIMATORS[saved.estimator](**saved.settings)
    vars(estimator).update(saved.attributes)
    _check(estimator)
    return estimator


def _check(estimator: EMEstimator) -> None:
    """The kernels trust the parameters' shapes, so a file must not be able to bend them."""
    model = estimator._model()
    family, d = model.family, estimator._n_columns()
    k, stored = model.n_regular, fields_of(family, model.params)
    capabilities.for_columns(family, _checked_header(estimator, d))
    _check_scores(vars(estimator), d)
    _check_spreads(family, d)
    _check_labels(vars(estimator), estimator._n_inputs(), k)
    if hasattr(estimator, "selection_"):
        _check_selection(**estimator.selection_)
    arguments.proportions("weights", model.rule.proportions(model.weights), model.n_components)
    check_setting("beta_", capabilities.temperature(family), 0)
    free = {name: each.read(name, stored[name]) for name, each in parameters(family, k, d).items()}
    check_fields(family, free)
    for name, derived in fields_of(family, with_fields(family, model.params, free)).items():
        _check_like(name, stored[name], derived)
    if hasattr(estimator, "statistics_"):
        _check_memory(vars(estimator), k, d)


def _checked_header(estimator: EMEstimator, n_columns: int) -> Schema:
    """Follow the input's columns through any preprocessing to the model's."""
    d = arguments.integer("n_features_in_", getattr(estimator, "n_features_in_", n_columns), 1)
    steps, names = (
        read_steps(estimator._steps()),
        getattr(estimator, "feature_names_in_", None),
    )
    if not steps and d != n_columns:
        raise ValueError(f"its parameters' shape has {n_columns} columns, and not {d}")
    if names is not None and (names.shape != (d,) or {*map(type, names)} != {str}):
        raise ValueError(f"its parameters' shape has {d} columns, and its names do not match")
    if layout := getattr(estimator, "feature_layout_", None):
        sizes = {dim: len(labels) for dim, labels in layout["coords"]}
        if sum(math.prod(sizes[dim] for dim in dims) for _, dims in layout["variables"]) != d:
            raise ValueError(f"feature_layout_ does not have {d} columns")
    schema = Schema(tuple(range(d) if names is None else names))
    for step in steps:
        step.check(len(schema.names))
        schema = step.schema(schema)
    if len(schema.names) != n_columns:
        raise ValueError(f"its preprocessing does not give {n_columns} columns")
    return schema


def _check_labels(fitted: Mapping[str, Any], n_inputs: int, k: int) -> None:
    for name, size in (("column_labels_", n_inputs), ("component_names_", k)):
        labels = fitted.get(name, [None] * size)
        if len(labels) != size or not all(isinstance(v, str | int | float | None) for v in labels):
            raise ValueError(f"{name} is not a list of {size} labels")
    if scores := fitted.get("label_scores_"):
        check_setting("label_scores_", scores["weight"], 0)
        read_array("label_scores_", [scores["mixed"], scores["classified"]], (2, 2))


def _check_spreads(family: Any, n_columns: int) -> None:
    if isinstance(family, Elliptical) and family.spread is not None:
        _check_like("spread", family.spread, np.zeros(n_columns))
    if isinstance(family, Gaussian) and family.grid is not None:
        _check_like("grid", family.grid, np.zeros((3, n_columns)))
    if isinstance(family, Composite):
        for member, width in zip(
            capabilities.members(family), family._widths(n_columns), strict=True
        ):
            _check_spreads(member, width)


def _check_scores(fitted: Mapping[str, Any], n_columns: int) -> None:
    if "n_rows_" in fitted:
        check_setting("effective_size_", fitted["effective_size_"], 0, above=True)
    if "missing_shares_" in fitted:
        read_array("missing_shares_", fitted["missing_shares_"], (n_columns,))
    if not isinstance(fitted.get("weights_column_", ""), str):
        raise ValueError("weights_column_ is not text")
    if fitted.keys() & {"score_levels_", "score_quantiles_"}:
        check_setting("n_scored_", fitted["n_scored_"], 0, above=True)
        optional = fitted.keys() & {"in_sample_quantiles_"}
        for name in ("score_levels_", "score_quantiles_", *optional):
            values = read_array(name, fitted[name], (max(len(fitted["score_levels_"]), 1),))
            if (np.diff(values) < 0).any():
                raise ValueError(f"{name} is not in order")


def _check_selection(criterion: str, settings: list[str], **arrays: Any) -> None:
    arguments.choice("criterion", criterion, CRITERIA)
    if {arrays[name].shape for name in ("n_components", "scores", "ranks")} != {(len(settings),)}:
        raise ValueError("selection_ does not have a score for each candidate")


def _check_memory(fitted: Mapping[str, Any], k: int, d: int) -> None:
    """Check what `partial_fit` goes on from. The statistics' widths are checked against a batch."""
    for name in ("n_rows_", "n_batches_", "n_incomplete_", "n_omitted_"):
        arguments.integer(name, fitted[name], 0)
    check_setting("total_weight_", fitted["total_weight_"], 0, above=True)
    read_array("n_missing_", fitted["n_missing_"], (d,))
    if {*map(type, fitted.get("batch_ids_", []))} - {str}:
        raise ValueError("batch_ids_ are not text")
    _check_statistics(fitted["statistics_"], k)


def _check_statistics(stats: Any, k: int) -> None:
    if not isinstance(stats, Statistics) or not stats.count.min() >= 0 < stats.count.sum():
        raise ValueError("statistics_ count no rows")
    for part in getattr(stats, "parts", ()):
        _check_statistics(part, k)
    for name, array in vars(stats).items():
        least = 1 if isinstance(stats, Pooled) and name == "scatter" else k
        if name != "parts" and (array.dtype != np.float64 or len(array) < least):
            raise ValueError(f"statistics_.{name} is {array.dtype} of shape {array.shape}")


def _check_like(name: str, stored: Any, derived: Any) -> None:
    if isinstance(derived, list):
        for pair in zip(stored, derived, strict=True):
            _check_like(name, *pair)
    elif isinstance(derived, np.ndarray):
        usable = stored.dtype.isnative and stored.dtype != np.float16
        if not (usable and np.can_cast(stored, derived.dtype)) or stored.shape != derived.shape:
            raise ValueError(f"{name} is {stored.dtype} of shape {stored.shape}")
        if (np.isfinite(derived) & ~np.isfinite(stored)).any():
            raise ValueError(f"{name} is not finite")
