"""What every estimator does with its model: predict, score and save."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from daskem.core import arguments
from daskem.core.schema import Schema
from daskem.engine import row_maps
from daskem.engine.devices.cpu import Device
from daskem.engine.devices.cuda import Cuda
from daskem.engine.reduction.runner import open_runner
from daskem.engine.schedulers import active_scheduler
from daskem.engine.table import Table
from daskem.errors import DataError
from daskem.estimators.saving import saved_model
from daskem.families import capabilities
from daskem.families.base import Family
from daskem.io.paths import Location
from daskem.kernels.arrays import Array
from daskem.model.mixture import Model
from daskem.model.size import work_per_row
from daskem.passes.describe import DescribeComponents
from daskem.passes.e_step import EStep
from daskem.passes.missing import MISSING, NO_ROWS
from daskem.passes.reduction import Reduction
from daskem.passes.validation import RowValidator
from daskem.preprocessing import Step
from daskem.workflows.model_files import save_model
from daskem.workflows.preprocess import prepared, schema_after
from daskem.workflows.tables.columns import warn_of_new_columns
from daskem.workflows.tables.inputs import opened, table_to_match
from daskem.workflows.tables.known_labels import numbered, with_known
from daskem.workflows.tables.weights_column import resolve_weights

_DEVICES = {device.name: device for device in (Device(), Cuda())}


class Predictor(BaseEstimator, ABC):
    missing: str
    device: str
    preprocess: Any
    feature_dims: Any

    @abstractmethod
    def _model(self) -> Model:
        """Rebuild the model from the fitted attributes, which are the estimator's only state."""

    @abstractmethod
    def _keep_model(self, model: Model) -> None:
        """Undo `_model`."""

    def predict(self, X: Any) -> Array:
        """Return each row's most responsible component, (n_rows,). Lazy if X is.

        A row that does not count, because of its missing values, gets −1.
        """
        return self._map(row_maps.LABELS, X)

    def predict_proba(self, X: Any) -> Array:
        """Return the responsibilities, (n_rows, K). Lazy if X is."""
        return self._map(row_maps.PROBABILITIES, X)

    def score_samples(self, X: Any) -> Array:
        """Return each row's log-density, or for k-means its negated free energy. Lazy if X is."""
        return self._map(row_maps.SCORES, X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the weighted mean of `score_samples`, in one pass."""
        summary = self._total(self._table(X, sample_weight), self._model())
        return float(summary.score / summary.weight)

    def save(self, path: Location) -> None:
        """Write the settings and the fit to one `.npz` file, atomically. `daskem.load` reads it."""
        check_is_fitted(self)
        save_model(saved_model(self), path)

    def _steps(self) -> list[Step]:
        return getattr(self, "preprocess_", [])

    def _n_inputs(self) -> int:
        return self.n_features_in_ if self._steps() else self._n_columns()

    def _n_columns(self) -> int:
        """Return how many the model has, after any preprocessing."""
        return len(schema_after(self._steps(), Schema(tuple(range(self.n_features_in_)))).names)

    def _validator(
        self, family: Family[Any, Any], table: Table, k: int, missing: str = ""
    ) -> RowValidator:
        return RowValidator(
            family=family,
            columns=table.columns,
            missing=missing or self._missing(),
            n_components=k,
            where=table.where,
            half=table.rows.dtype == np.float16,
            has_empty_rows=table.has_empty_rows,
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing != "raise"
        return tags

    def _device(self, family: Family[Any, Any], table: Table) -> Device:
        name = arguments.choice("device", self.device, ("auto", *_DEVICES))
        device = _DEVICES[table.device if name == "auto" else name]
        device.check(family, table.n_columns, active_scheduler())
        return device

    def _missing(self) -> str:
        return str(arguments.choice("missing", self.missing, MISSING))

    def _table(
        self,
        X: Any,
        sample_weight: Any = None,
        labels: Any = None,
        training: bool = False,
        order: Callable[[Table], Table] = lambda table: table,
    ) -> Table:
        """Return the rows as the model sees them. `training` rows need any remembered weights.

        `order` may sort the rows before they are preprocessed.
        """
        weights, column = self._weights(X := opened(X), sample_weight, training)
        table = self._numbered(self._given(X, {"sample_weight": weights, "labels": labels}))
        if training:
            warn_of_new_columns(X, self, others=[weights, labels])
        return self._prepared(order(replace(table, weights_column=column)))

    def _numbered(self, table: Table) -> Table:
        """Return the table with the number of one of the model's components for each label."""
        model = self._model()
        k = model.n_regular

        def overlap(marked: Table) -> Array:
            marks = {role: role for role in marked.extras if role != "sample_weight"}
            _, moments = self._totals(
                self._prepared(marked), model, lambda it: [DescribeComponents(model, it, marks)]
            )
            return (moments.count * moments.mean[:, 0]).reshape(-1, model.n_components)

        return numbered(table, k, getattr(self, "component_names_", ()), overlap)

    def _predict_unless_known(self, X: Any, labels: Any) -> Array:
        """Return each row's known label or, where it has none, its likeliest component."""
        table = self._prepared(self._numbered(self._given(X, {"labels": labels})))
        predicted = self._mapped(row_maps.LABELS, table, self._model())
        found = with_known(predicted, table.extras.get("labels"))
        return table.cube.labelled(found, row_maps.LABELS.name, ()) if table.cube else found

    def _weights(self, X: Any, sample_weight: Any, required: bool) -> tuple[Any, str | None]:
        remembered = getattr(self, "weights_column_", None)
        return resolve_weights(X, sample_weight, remembered, required)

    def _given(self, X: Any, extras: Mapping[str, Any], width: int = 1) -> Table:
        """Check that X has the columns of the fit."""
        check_is_fitted(self)
        table = table_to_match(X, extras, self, width)
        # The fitted family knows its columns by their positions.
        schema = replace(table.schema, labels=())
        capabilities.for_columns(self._model().family, schema_after(self._steps(), schema))
        return table

    def _prepared(self, table: Table) -> Table:
        return prepared(table, self._steps(), self._missing())

    def _map(
        self, output: row_maps.Output, X: Any, model: Model | None = None, missing: str = ""
    ) -> Array:
        check_is_fitted(self)
        model = model or self._model()
        table = self._prepared(self._given(X, {}, math.prod(output.width(model))))
        values = self._mapped(output, table, model, missing)
        return table.cube.labelled(values, output.name, output.dims) if table.cube else values

    def _mapped(
        self, output: row_maps.Output, table: Table, model: Model, missing: str = ""
    ) -> Array:
        validator = self._validator(model.family, table, model.n_components, missing)
        return row_maps.map_rows(output, model, table, validator, self._device(model.family, table))

    def _total(self, table: Table, model: Model, kernel: Callable[..., Any] = EStep) -> Any:
        """Reduce a table with a kernel of one model."""
        return self._totals(table, model, lambda validator: [kernel(model, validator)])[1]

    def _totals(
        self, table: Table, model: Model, kernels: Callable[[RowValidator], Sequence[Reduction]]
    ) -> list[Any]:
        """Return the number of rows, and then each kernel's sum, from one read."""
        work = work_per_row(model.family, model.n_components, table.n_columns)
        validator = self._validator(model.family, table, model.n_components)
        with open_runner(table, work, False, self._device(model.family, table)) as data:
            totals = data.run(kernels(validator), label="score")
        if totals[0] is None:
            raise DataError(NO_ROWS)
        return [data.n_rows, *totals]
