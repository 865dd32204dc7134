"""Describe each component by any variables: numbers by means and spreads, and levels by shares."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from daskem.core.statistics.moments import Moments
from daskem.kernels.arrays import Array
from daskem.model.fitted import FittedModel
from daskem.passes.describe import DescribeComponents, Description
from daskem.workflows.evaluation import Evaluator, RunOptions
from daskem.workflows.preprocessing.apply import apply_steps
from daskem.workflows.tables.variables import Variable, table_with_variables

_STATISTICS = ["mean", "std", "weight"]
_MAX_LEVELS = 1000  # of one variable; more suggests that it identifies the rows


def describe_components(
    fitted: FittedModel,
    X: Any,
    options: RunOptions,
    *,
    variables: Any,
    sample_weight: Any,
    hard: bool,
    categorical: Sequence[Any],
) -> Any:
    """Return each variable's mean, deviation and weight, or its levels' shares, by component.

    The result is a Dataset for a cube, and otherwise a DataFrame. With `hard`, each row counts
    whole for its label, and not by its responsibilities. A group of rows counts as one.
    """
    found = table_with_variables(
        X,
        fitted,
        options,
        variables=variables,
        sample_weight=sample_weight,
        categorical=categorical,
        max_levels=_MAX_LEVELS,
        takes_own_columns=True,
    )
    table = apply_steps(found.table, fitted.inputs.steps, options.rules)
    evaluator = Evaluator(fitted.model, table, options)
    reduction = DescribeComponents(fitted.model, evaluator.validator, found.reader(options), hard)
    figures = list(_figures_of_each(found.variables, *evaluator.reduce(reduction)))
    to_result = _to_dataset if found.table.origin.cube else _to_frame
    return to_result(found.variables, figures)


def _figures_of_each(variables: Sequence[Variable], described: Description) -> Iterator[Array]:
    """Yield each variable's `_mean_std_weight`, or else its levels' shares, (K, levels)."""
    moments, counts = described.moments, described.counts
    numbers = np.empty(0) if moments is None else _mean_std_weight(moments, len(counts))
    for variable in variables:
        if variable.levels is None:
            own, numbers = np.split(numbers, [int(np.prod(variable.shape))], axis=2)
            yield own
        else:
            own, counts = np.split(counts, [len(variable.levels)], axis=1)
            weights = own.sum(axis=1, keepdims=True)
            yield own / np.where(weights > 0, weights, np.nan)


def _mean_std_weight(moments: Moments, k: int) -> Array:
    """Return the mean, the deviation and the weight in each component, (3, K, columns)."""
    deviations = np.sqrt(np.maximum(moments.variances[:, 0], 0))
    observed = np.where(moments.count > 0, [moments.mean[:, 0], deviations], np.nan)
    return np.vstack([observed, moments.count]).reshape(len(_STATISTICS), -1, k).transpose(0, 2, 1)


def _to_frame(variables: Sequence[Variable], figures: Sequence[Array]) -> pd.DataFrame:
    """Return a row for each component, and a column for each (variable, statistic or level)."""
    columns, blocks = [], []
    for variable, own in zip(variables, figures, strict=True):
        headings = _STATISTICS if variable.levels is None else variable.levels
        columns += [(name, heading) for name, _ in variable.columns() for heading in headings]
        blocks.append(own if own.ndim == 2 else own.transpose(1, 2, 0).reshape(own.shape[1], -1))
    return pd.DataFrame(
        np.hstack(blocks),
        index=pd.RangeIndex(len(blocks[0]), name="component"),
        columns=pd.MultiIndex.from_tuples(columns),
    )


def _to_dataset(variables: Sequence[Variable], figures: Sequence[Array]) -> Any:
    """Return the figures as an xarray Dataset.

    Numbers have the dimensions `statistic` and `component`, and then their own. Shares have
    `component`, and one for the levels that is named after the variable.
    """
    import xarray as xr

    arrays = {}
    for variable, own in zip(variables, figures, strict=True):
        components = np.arange(own.shape[-2])
        coords: dict[str, Any]
        if variable.levels is None:
            coords = {"statistic": _STATISTICS, "component": components, **variable.coords}
        else:
            coords = {"component": components, f"{variable.name}_level": variable.levels}
        shape = tuple(map(len, coords.values()))
        arrays[variable.name] = xr.DataArray(own.reshape(shape), coords, [*coords])
    return xr.Dataset(arrays)
