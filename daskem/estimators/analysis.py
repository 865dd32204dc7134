"""What a fitted model says beyond labels: anomalies, descriptions, drift and counterparts."""

import math
import warnings
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from daskem.core import arguments
from daskem.engine.row_maps import Mapper
from daskem.engine.table import Table
from daskem.errors import ArgumentError, DataError, InputWarning
from daskem.estimators.comparison import Alignment
from daskem.estimators.predictor import Predictor
from daskem.families import capabilities
from daskem.inputs.cubes import is_xarray, labelled_means
from daskem.inputs.frames import is_frame
from daskem.kernels.arrays import Array, to_device_of
from daskem.kernels.blas import single_threaded_blas
from daskem.model.alignment import Side, renumbered, statistics_in
from daskem.model.mixture import Model
from daskem.model.quantiles import Quantiles
from daskem.passes.calibration import Calibration
from daskem.passes.describe import DescribeComponents
from daskem.passes.scoring import ScoreTotals, Scoring
from daskem.preprocessing import undone
from daskem.workflows import describe
from daskem.workflows.align import reference_side
from daskem.workflows.assign import Assignment, Request, of_partition
from daskem.workflows.drift import Drift, DriftTest, Training
from daskem.workflows.preprocess import Preparer, residual_scores, with_residual_scores
from daskem.workflows.tables.inputs import opened, sources_of

# The tail of the anomaly scores is extrapolated down to the rate that this many of the scored rows
# make. Further out, a tail that is heavier than the model's would flag many times too many rows.
_FEWEST_FLAGGED = 0.1


class Analyst(Predictor):
    def assign(
        self,
        X: Any,
        *,
        top: int = 0,
        probabilities: bool = False,
        percentile: bool = False,
        anomaly_rate: float | None = None,
    ) -> Any:
        """Return each row's `label` and `log_density`, and more, from one read. Lazy if X is.

        Parameters
        ----------
        top : int
            Adds so many likeliest components: `top_labels` and `top_probabilities`.
        probabilities : bool
            Adds those of all components.
        percentile : bool
            Adds the percentage of the training rows whose anomaly score is no higher.
        anomaly_rate : float, optional
            Adds that, and the flag `anomaly` that such a share of rows like them would get.
            With either, a row that is impossible under the model is flagged, and has the label −1.

        Returns
        -------
        Dataset, DataFrame or dict
            A Dataset for a cube, a DataFrame with the same index for a DataFrame, and otherwise a
            dict of arrays with the methods `compute` and `save`.
        """
        request = self._request(top, probabilities, percentile, anomaly_rate)
        output, model = request.output, self._model()
        given = self._given(X := opened(X), {}, *output.width(model))
        table = self._prepared(given)
        if given.frame is not None:
            validator = self._validator(model.family, table, model.n_components)
            mapper = Mapper.of(output, model, table, validator, self._device(model.family, table))
            prepare = Preparer.of(given, self._steps(), self._missing())
            work = partial(
                of_partition,
                encoders=given.encoders,
                request=request,
                prepare=prepare,
                mapper=mapper,
            )
            meta = request.frame(np.empty((0, *mapper.width)), X._meta.index)
            return given.frame.map_partitions(work, meta=meta)
        packed = self._assigned(request, table)
        if table.cube:
            return request.dataset(packed, table.cube)
        if is_frame(X):
            return request.frame(packed, X.index)
        return Assignment(request, packed, sources_of(X))

    def _assigned(self, request: Request, table: Table) -> Array:
        """Return the results of a request side by side, (n_rows, their number)."""
        packed = self._mapped(request.output, table, self._model())
        return request.with_percentiles(packed, request.quantiles and residual_scores(table))

    def _request(self, top: Any, probabilities: Any, percentile: Any, rate: Any) -> Request:
        check_is_fitted(self)
        k = self._model().n_components
        if arguments.integer("top", top, 0) > k:
            raise ArgumentError(f"top must be at most the {k} components, but got {top}.")
        rate = None if rate is None else arguments.share("anomaly_rate", rate, "None")
        ranked = arguments.flag("percentile", percentile) or rate is not None
        if ranked and self._quantiles() is None:
            raise ArgumentError(
                "The model holds no quantiles of its training rows' scores. Give it some, "
                "with calibrate(X), or fit it again."
            )
        if rate is not None and rate * self.n_scored_ < _FEWEST_FLAGGED:
            raise ArgumentError(
                f"The model's quantiles rest on {self.n_scored_:,.0f} rows, too few for an "
                f"anomaly_rate of {rate:g}. Run calibrate(X) on more rows, or use a rate of at "
                f"least {_FEWEST_FLAGGED / self.n_scored_:.2g}."
            )
        return Request(
            top=int(top),
            n_probabilities=k * arguments.flag("probabilities", probabilities),
            quantiles=self._quantiles() if ranked else None,
            anomaly_rate=rate,
            unit=capabilities.score_unit(self._model().family),
        )

    def calibrate(self, X: Any, sample_weight: Any = None) -> Self:
        """Measure percentiles and the drift of scores against all of these rows, in one pass.

        A fit takes them from its sample. Use this for a rarer `anomaly_rate` than that resolves.
        """
        totals = self._scored(self._table(X, sample_weight), self._model())
        if totals.sketch is None:
            raise DataError("No row is complete, and the family cannot `sample` to allow for gaps.")
        self._keep_calibration(totals.calibration)
        self.mean_score_ = totals.mean_score
        return self

    def drift(
        self,
        X: Any,
        sample_weight: Any = None,
        *,
        max_score_shift: float = 0.1,
        max_share_shift: float = 0.1,
        effective_size: float | None = None,
    ) -> Drift:
        """Compare these rows' scores, components and missing values with the training's.

        It takes one pass. `effective_size` is the number of observations that the rows count as,
        which is otherwise worked out from their weights.
        """
        test = DriftTest(max_score_shift, max_share_shift, effective_size)
        table = self._table(X, sample_weight)
        return test.compare(self._training(), self._scored(table, self._model()), table.columns)

    def _scored(self, table: Table, model: Model) -> ScoreTotals:
        table = with_residual_scores(table)
        _, totals = self._totals(table, model, lambda validator: [Scoring(model, validator)])
        return totals

    def _training(self) -> Training:
        model, quantiles = self._model(), self._quantiles()
        held = getattr(self, "statistics_", None)
        shares = model.rule.proportions(model.weights) if held is None else held.count
        n_observations = getattr(self, "effective_size_", np.inf)
        if quantiles and self._weights_were_scaled():
            n_observations = min(n_observations, quantiles.size)  # uneven weights tell less
        return Training(
            mean_score=getattr(self, "mean_score_", np.nan),
            quantiles=quantiles,
            shares=shares / shares.sum(),
            missing_shares=getattr(self, "missing_shares_", np.zeros(self._n_columns())),
            n_observations=n_observations,
        )

    def _weights_were_scaled(self) -> bool:
        """Tell whether the training's weights add up to other than its number of observations."""
        total = getattr(self, "total_weight_", None)
        return total is not None and not math.isclose(total, self.effective_size_, rel_tol=1e-5)

    def _quantiles(self) -> Quantiles | None:
        if not hasattr(self, "score_quantiles_"):
            return None
        in_sample = getattr(self, "in_sample_quantiles_", None)
        return Quantiles(self.score_levels_, self.score_quantiles_, self.n_scored_, in_sample)

    def _keep_calibration(self, calibration: Calibration) -> None:
        self.missing_shares_: Array = calibration.missing_shares
        if (quantiles := calibration.quantiles()) is not None:
            self._keep_quantiles(quantiles)

    def _keep_quantiles(self, quantiles: Quantiles) -> None:
        self.score_levels_: Array = quantiles.levels.copy()
        self.score_quantiles_: Array = quantiles.values
        self.n_scored_: float = quantiles.size
        self.__dict__.pop("in_sample_quantiles_", None)
        if quantiles.in_sample is not None:
            self.in_sample_quantiles_: Array = quantiles.in_sample

    def describe(
        self, X: Any, variables: Any, sample_weight: Any = None, *, hard: bool = False
    ) -> Any:
        """Return the `mean`, `std` and `weight` of any variables in each component, in one pass.

        Parameters
        ----------
        variables : names, array, Series, DataFrame, DataArray, Dataset, or dict of such values
            Names are those of X's own columns, variables or coordinates, be they the model's or
            not. A NaN leaves its row out for that variable alone.
        hard : bool
            Count each row whole for its label, and not by its responsibilities.

        Returns
        -------
        Dataset or DataFrame
            For a cube it lies on `statistic` and `component`. A DataFrame has a row for each
            component, and the columns (variable, statistic).
        """
        check_is_fitted(self)
        found, hard = describe.named(X := opened(X), variables), arguments.flag("hard", hard)
        weights = {"sample_weight": self._weights(X, sample_weight, required=False)[0]}
        cube = self._given(X, weights).cube if is_xarray(X) else None
        chosen = [describe.Variable.of(name, values, cube) for name, values in found.items()]
        names, columns = zip(*(pair for each in chosen for pair in each.columns()), strict=True)
        roles = [f"variable {i} ({name!r})" for i, name in enumerate(names, 1)]
        table = self._prepared(self._given(X, weights | dict(zip(roles, columns, strict=True))))
        model, labels = self._model(), dict(zip(roles, map(repr, names), strict=True))
        _, moments = self._totals(
            table, model, lambda it: [DescribeComponents(model, it, labels, hard)]
        )
        arrange = describe.as_dataset if cube else describe.as_frame
        return arrange(chosen, moments, model.n_components)

    def original_means(self) -> Any:
        """Return each component's mean in the input's own units, and labelled as that was.

        That is a DataArray or Dataset after a cube, a DataFrame after named columns, and otherwise
        an array, (K, d). Of categories it gives the likeliest.
        """
        check_is_fitted(self)
        model = self._model()
        if (means := capabilities.typical(model.family, model.params)) is None:
            raise ArgumentError(f"{type(model.family).__name__} does not define typical.")
        means = np.array(undone(self._steps(), means))
        if layout := getattr(self, "feature_layout_", None):
            return labelled_means(layout, means)
        if not hasattr(self, "feature_names_in_"):
            return means
        index = pd.RangeIndex(len(means), name="component")
        return pd.DataFrame(means, index, self.feature_names_in_).infer_objects()

    def preprocessed(self, X: Any) -> Array:
        """Return the rows as the model sees them, after `preprocess`. Lazy if X is."""
        table = self._table(X)
        if table.cube:
            return table.cube.labelled(table.rows, "preprocessed", ["feature"])
        return table.rows.compute() if table.lazy and not table.deferred else table.rows

    def align_to(self, reference: Any) -> Alignment:
        """Renumber the components, in place, to match those of a model of the same columns.

        The two may differ in their family, preprocessing, number of components and order of
        columns. No data is read.
        """
        reference = getattr(reference, "best_estimator_", reference)
        if not isinstance(reference, Analyst):
            raise ArgumentError(f"reference must be a fitted model, but got {reference!r}.")
        own, other = self._side(), reference_side(self, reference)
        with single_threaded_blas():
            found = Alignment.of(own, other)
            if (found.order != np.arange(own.k)).any():
                self._renumber(own, found.order)
        if found.renumbered:
            warnings.warn(
                f"With only {own.k} components, the reference's {list(found.renumbered)} have "
                f"become {list(found.renumbered.values())}. Fit {other.k} to keep their numbers.",
                InputWarning,
                stacklevel=2,
            )
        return found

    def _side(self) -> Side:
        check_is_fitted(self)
        return Side(self._model(), self._steps(), self._n_columns())

    def _renumber(self, side: Side, order: Array) -> None:
        held = [*side.model.fixed.values(), getattr(side.model.rule, "mask", np.zeros(side.k))]
        if any((mask[order] != mask[: side.k]).any() for mask in held):
            raise ArgumentError(
                "fixed holds components by their numbers, which would change. Set it to None first."
            )
        self._keep_model(renumbered(side, order))
        fitted = self.__dict__
        if "statistics_" in fitted:
            fitted["statistics_"] = statistics_in(order, fitted["statistics_"])
        if "counts_" in fitted:
            fitted["counts_"] = fitted["counts_"][order]
        if "component_names_" in fitted:
            fitted["component_names_"] = [fitted["component_names_"][k] for k in order]
        if "labels_" in fitted:
            numbers = np.append(np.argsort(order), -1)
            fitted["labels_"] = to_device_of(fitted["labels_"], numbers)[fitted["labels_"]]
