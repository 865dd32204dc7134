"""A fitted model as the record that `--json` prints, and as the tables made from that record."""

from typing import Any

import numpy as np
import pandas as pd

from daskem.core.invalid_values import invalid_report
from daskem.display.searches import selection_view
from daskem.display.views import View, coefficient_views, level_views, model_view
from daskem.errors import ArgumentError
from daskem.families import Censored, Gaussian, Regression, capabilities
from daskem.families.elliptical.cosine_kmeans import CosineKMeansFamily
from daskem.families.elliptical.kmeans import KMeansFamily
from daskem.families.elliptical.variational import VariationalGaussian
from daskem.inputs.cubes.layout import means_to_xarray
from daskem.kernels.arrays import Array
from daskem.model.fitted import FittedModel
from daskem.model.level_shares import level_shares
from daskem.model.logit import Logit
from daskem.model.mixture import Model
from daskem.preprocessing import inverse_transform_rows

_TRAINING_FACTS = "n_rows", "n_incomplete", "n_omitted", "converged", "n_iter", "n_passes", "seed"
_MAX_LEVELS = 30  # of a column, which may have 100,000


def model_report(fitted: FittedModel) -> dict[str, Any]:
    """Describe a model in plain values. Those of the training are None if it had none."""
    record = vars(fitted.record) if fitted.record else {}
    means = _means_in_input_units(fitted)
    columns = fitted.inputs.display_names
    report = {
        "columns": columns if means is None else fitted.of_lone_rows().inputs.display_names,
        **{name: record.get(name) for name in _TRAINING_FACTS},
        "n_missing": np.asarray(record.get("n_missing", ())).tolist(),
        **invalid_report(record.get("n_invalid", 0), record.get("n_invalid_rows", 0), columns),
        "n_batches": fitted.online.n_batches if fitted.online else 1,
        "component_names": list(fitted.component_names) or None,
        "preprocess": [repr(step) for step in fitted.inputs.steps],
        "means": None if means is None else means.tolist(),
        "description": _description(fitted.model.regular_family),
        "weights": fitted.weights[: fitted.n_components].tolist(),
        "n_used": len(fitted.used_components),
        "log_likelihood": record.get("log_likelihood"),
        "findings": record.get("findings"),
    }
    if levels := _level_tables(fitted.of_lone_rows()):
        report["levels"] = levels
    report |= _coefficient_tables(fitted.model)
    if fitted.model.groups is not None:
        report["groups"] = {
            "column": str(fitted.model.groups),
            "count": record.get("n_groups"),
            "size": record.get("effective_size"),
        }
    if fitted.model.noise:
        report["noise_weight"] = float(fitted.weights[-1])
    if fitted.density is None:
        report["beta"] = fitted.model.temperature
        report |= {name: record.get(name) for name in ("free_energy", "inertia")}
    return report


def _level_tables(fitted: FittedModel) -> list[dict[str, Any]]:
    """Return each categorical column's commonest levels, and their shares in each component."""
    tables = []
    if fitted.inputs.steps:  # after which the family's columns are not the input's
        return []
    names = fitted.inputs.display_names
    for j, column in level_shares(fitted.model.regular_family, fitted.model.params).items():
        shown = column.commonest(_MAX_LEVELS)
        table = {
            "column": names[j],
            "n_levels": len(column.levels),
            "levels": list(map(str, shown.levels)),
            "shares": shown.shares.tolist(),
        }
        tables.append(table)
    return tables


def _coefficient_tables(model: Model) -> dict[str, Any]:
    """Return the named coefficients of any regression, censored times and covariates."""
    tables = {}
    if isinstance(model.regular_family, Regression):
        fields = {name: values.tolist() for name, values in vars(model.params).items()}
        tables["regression"] = {"terms": list(map(str, model.regular_family.terms)), **fields}
    if isinstance(family := model.regular_family, Censored):
        names = list(family.shapes(model.n_components, 1))
        columns = [
            np.broadcast_to(np.ravel(getattr(model.params, name)), model.n_components)
            for name in names
        ]
        tables["times"] = {"terms": names, "coefficients": np.transpose(columns).tolist()}
    if isinstance(model.rule, Logit):
        intercepts, slopes = model.rule.coefficients(model.weights)
        tables["covariates"] = {
            "terms": list(map(str, model.rule.design.terms)),
            "intercepts": intercepts.tolist(),
            "coefficients": slopes.tolist(),
        }
    return tables


def model_views(fitted: FittedModel, *, max_rows: int, max_columns: int) -> list[View]:
    """Return the table of a model's components, and that of the search that chose it, if any."""
    report = model_report(fitted)
    views = [
        model_view(report, max_rows, max_columns),
        *level_views(report, max_rows, max_columns),
        *coefficient_views(report, max_rows, max_columns),
    ]
    if fitted.record and fitted.record.selection:
        is_old = report["n_batches"] > 1
        views.append(selection_view(fitted.record.selection, max_rows // 4, is_old=is_old))
    return views


def original_means(fitted: FittedModel) -> Any:
    """Return each component's mean, (K, d), in the input's units and with its labels."""
    fitted = fitted.of_lone_rows()
    means = _means_in_input_units(fitted)
    if means is None:
        raise ArgumentError(
            f"{type(fitted.model.family).__name__} does not define the method `typical`, so its "
            "components have no means of their own. Use describe to compute each cluster's means "
            "from data."
        )
    if fitted.inputs.layout:
        return means_to_xarray(fitted.inputs.layout, means)
    if not fitted.inputs.has_names:
        return means
    index = pd.RangeIndex(len(means), name="component")
    return pd.DataFrame(means, index, list(fitted.inputs.labels)).infer_objects()


def _means_in_input_units(fitted: FittedModel) -> Array | None:
    """Return each component's typical row with any preprocessing undone, if the family has one."""
    means = capabilities.typical(fitted.model.family, fitted.model.params)
    return None if means is None else np.array(inverse_transform_rows(fitted.inputs.steps, means))


def _description(family: Any) -> str:
    """Return what summaries call a model of this family, such as "Gaussian mixture (full)"."""
    if isinstance(family, KMeansFamily):
        hardness = "Soft" if family.beta else "Hard"
        method = "cosine k-means" if isinstance(family, CosineKMeansFamily) else "k-means"
        return f"{hardness} {method}"
    if isinstance(family, VariationalGaussian):
        return f"Bayesian Gaussian mixture ({family.covariance})"
    if type(family) is Gaussian:
        return f"Gaussian mixture ({family.covariance})"
    if type(family) is Regression:
        return f"Mixture of {family.distribution.capitalize()} regressions of {family.response}"
    return f"{_family_name(family)} mixture"


def _family_name(family: Any) -> str:
    """Return the name of a family's class, with those of any families inside it."""
    composition = capabilities.composition(family)
    if composition is None:
        return type(family).__name__
    names = list(map(_family_name, composition.members.values()))
    if composition.columns is None:  # a wrapper, whose last member is the user's choice
        return f"{type(family).__name__} {names[-1]}"
    return " × ".join(names)
