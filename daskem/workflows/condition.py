"""What a fitted mixture says of some columns, given others. Any noise is left out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from daskem.core.columns.schema import are_positions, as_column_list
from daskem.core.columns.spellings import Lookup
from daskem.core.rows import Rows
from daskem.engine.maps.rows import PROBABILITIES, RowOutput
from daskem.errors import ArgumentError
from daskem.families.elliptical.gaussian import Gaussian
from daskem.inputs.frames import as_frame
from daskem.inputs.identifiers import is_named_like_identifier
from daskem.inputs.tables import as_table, column_labels
from daskem.io.file_table import FileTable
from daskem.io.polars.columns import ColumnsInUse
from daskem.kernels.arrays import AnyArray, Array, to_device_of, to_host
from daskem.model.conditioning import ConditionalGaussians, marginal_gaussians
from daskem.model.fitted import Baseline, FittedModel, ModelInputs
from daskem.model.mixture import Model, as_family_input
from daskem.model.weight_rules import Free
from daskem.workflows.evaluation import RunOptions
from daskem.workflows.predict import predict_rows
from daskem.workflows.tables.opening import open_input
from daskem.workflows.tables.preparation import prediction_table


@dataclass(frozen=True)
class Conditional:
    """For each row, the Gaussian mixture of the other r columns. Arrays are lazy if the rows are.

    `columns` holds those columns' labels or positions.
    """

    columns: list[str | int]
    _marginal: FittedModel  # of the given columns
    _rows: Any
    _options: RunOptions
    _regression: ConditionalGaussians

    @cached_property
    def mean(self) -> AnyArray:
        """The regression of the other columns on the given ones, (n_rows, r)."""
        return self._regress(self._regression.mean, (len(self.columns),))

    @cached_property
    def variance(self) -> AnyArray:
        """The variance about that regression, (n_rows, r)."""
        return self._regress(self._regression.variance, (len(self.columns),))

    @cached_property
    def weights(self) -> AnyArray:
        """Each component's probability given the row, (n_rows, K)."""
        return self._predict(PROBABILITIES)

    @cached_property
    def means(self) -> AnyArray:
        """Each component's own regression, (n_rows, K, r)."""
        return self._regress(self._regression.component_means, self._regression.means.shape)

    @property
    def covariances(self) -> Array:
        """Each component's residual covariance, (K, r, r), which is the same for all rows."""
        return self._regression.covariances

    def _regress(
        self, compute: Callable[[Array, Array], Array], shape: tuple[int, ...]
    ) -> AnyArray:
        """Return `compute(rows, responsibilities)` for all rows, (n, *shape)."""
        return self._predict(
            RowOutput("condition", partial(_regress_tile, compute), np.float64, shape)
        )

    def _predict(self, output: RowOutput) -> AnyArray:
        """Return one kind of result for each row, under the marginal of the given columns."""
        width = output.size(self._marginal.model)
        table = prediction_table(self._rows, self._marginal, self._options, width=width)
        return predict_rows(output, self._marginal.model, table, self._options)


def marginal(fitted: FittedModel, columns: Sequence[str | int]) -> FittedModel:
    """Return the mixture of some columns, given by label or position, in that order."""
    gaussians = regular_components(fitted)
    kept = _find_columns(fitted.inputs, columns)
    assert isinstance(gaussians.family, Gaussian)
    family, params = marginal_gaussians(gaussians.family, gaussians.params, kept)
    model = replace(gaussians, family=family, params=params)
    labels = tuple(fitted.inputs.labels[j] for j in kept) if fitted.inputs.labels else ()
    summary = fitted.baseline.columns
    if summary is not None:
        # Fewer columns assign the rows otherwise, which keeps little more than the means.
        summary = summary.take_components(np.arange(fitted.n_components)).take_features(kept)
        summary = replace(summary, is_approximate=True)
    inputs = ModelInputs(len(kept), labels)
    baseline = Baseline(unusable=fitted.unusable_shares.take_columns(kept), columns=summary)
    return FittedModel(model, density=model, inputs=inputs, baseline=baseline)


def condition(
    fitted: FittedModel, X: Any, options: RunOptions, *, columns: Sequence[str | int] | None
) -> Conditional:
    """Return the distribution of the other columns for each row of X, which holds `columns`.

    Without `columns`, the labels of X say which they are.
    """
    gaussians = regular_components(fitted)
    X = as_frame(open_input(X, ColumnsInUse()))
    labels = X.columns if isinstance(X, FileTable) else column_labels(X)
    if not labels:
        as_table(X)  # refuses a 1-D X by its shape
    if columns is None:
        # An identifier that the fit left out may still be there.
        known = Lookup(fitted.inputs.labels)
        columns = [c for c in labels if known.find(c) or not is_named_like_identifier(c)]
    given = _find_columns(fitted.inputs, columns)
    schema = fitted.inputs.schema
    others = [name for j, name in enumerate(schema.headings) if j not in given]
    if not others:
        raise ArgumentError(
            "All columns are given, so none is left to predict. Leave out those to be predicted."
        )

    part = marginal(fitted, columns)
    if not labels or (are_positions(labels) and len(labels) == len(given)):
        part = replace(part, inputs=ModelInputs(len(given)))
    elif not fitted.inputs.labels and set(labels) == set(given):
        # The table is labelled with the model's positions.
        part = replace(part, inputs=ModelInputs(len(given), labels=tuple(given)))
    missing = "raise" if options.missing == "raise" else "omit"
    options = replace(options, missing=missing, feature_dims=None)
    prediction_table(X, part, options)  # refuses other columns now, and not on first use
    assert isinstance(gaussians.family, Gaussian)
    regression = ConditionalGaussians.of(gaussians.family, gaussians.params, given)
    return Conditional(others, _marginal=part, _rows=X, _options=options, _regression=regression)


def regular_components(fitted: FittedModel) -> Model:
    """Return the mixture without any noise component. Refuse a model with preprocessing."""
    if fitted.inputs.steps:
        raise ArgumentError(
            "marginal, condition and impute need a model of the data's own columns, but this model "
            "has preprocessing. Fit it without preprocess. A mixture that estimates a variance for "
            "each column needs no standardisation."
        )
    assert fitted.density is not None
    # A point estimate is plain Gaussians already, and covariates rule noise out.
    if fitted.is_posterior or fitted.model.has_covariates:
        return fitted.density
    weights = fitted.weights[: fitted.n_components]
    return Model(fitted.model.regular_family, fitted.model.params, Free(), weights / weights.sum())


def _find_columns(inputs: ModelInputs, columns: Any) -> list[int]:
    """Return the positions of one column or of several distinct ones, by label or position."""
    positions = inputs.schema.find_all(as_column_list(columns))
    if not positions or len(set(positions)) < len(positions):
        raise ArgumentError(
            f"columns must name one or more columns, each once, but got {columns!r}."
        )
    return positions


def _regress_tile(
    compute: Callable[[Array, Array], Array], model: Model, rows: Rows
) -> tuple[Array, Array]:
    """Return some rows' scores, and `compute(rows, responsibilities)` as run on the host."""
    scores, resp = model.posterior(rows)
    values = to_host(as_family_input(model.family, rows))
    return scores, to_device_of(scores, compute(values, to_host(resp)))
