"""The summary of the columns that a model's parameters imply, if it has measured none."""

from dataclasses import replace

import numpy as np

from daskem.families.elliptical.cosine_kmeans import CosineKMeansFamily
from daskem.model.anomaly import draw_from_components
from daskem.model.columns.sample import InputModel
from daskem.model.columns.summary import ColumnSummary, ratio
from daskem.model.fitted import FittedModel
from daskem.preprocessing import inverse_transform_rows

_MAX_CELLS = 1 << 23  # of the rows that are drawn: 64 MB
_MAX_ROWS, _MIN_ROWS = 4000, 8  # drawn from each component; 4,000 give a mean to 0.016 deviations


def implied_summary(fitted: FittedModel) -> ColumnSummary | None:
    """Return the approximate summary of rows that are drawn from a model.

    The result is None if the family cannot `sample`, if the rows would be too wide, or if the model
    knows only their directions.
    """
    model, steps = fitted.model, fitted.inputs.steps
    n = min(_MAX_CELLS // (model.n_components * fitted.inputs.n_columns), _MAX_ROWS)
    is_conditional = fitted.column_roles is not None
    if n < _MIN_ROWS or is_conditional or isinstance(model.family, CosineKMeansFamily):
        return None
    labels = np.arange(model.n_components).repeat(n)
    rows = draw_from_components(model, labels)
    if rows is None:
        return None
    values = inverse_transform_rows(steps, rows)
    input_model = InputModel(model, steps)
    n_training = fitted.weights * min(fitted.n_observations, np.finfo(float).max / _MAX_CELLS)
    summary = ColumnSummary.of(
        input_model.measure(values, labels),
        labels,
        input_model.features(values.shape[1]),
        shares=fitted.weights,
        sizes=ratio(n * n_training, n + n_training),  # the errors of the fit and of the draw add up
    )
    return replace(summary, is_approximate=True)
