"""What a fitted model says beyond labels: anomalies, descriptions, drift and counterparts."""

import warnings
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from daskem.em.matching import Side, renumbered, statistics_in
from daskem.em.model import Model
from daskem.em.percentiles import Quantiles, Sketch
from daskem.engine.blas import single_threaded_blas
from daskem.engine.cubes import is_xarray, labelled_means
from daskem.engine.frames import is_frame
from daskem.engine.outputs import Mapper
from daskem.engine.passes import Describing, EStep, Scoring
from daskem.engine.preparation import Preparer
from daskem.engine.tables import Table
from daskem.errors import ArgumentError, DataError, InputWarning
from daskem.estimators import arguments, description
from daskem.estimators.assignment import Assignment, Request, of_partition
from daskem.estimators.comparison import Alignment, Drift, beyond_chance
from daskem.estimators.inputs import opened, sources_of
from daskem.estimators.predictor import Predictor
from daskem.families.base import Summary
from daskem.families.steps import undone
from daskem.kernels.arrays import Array, beside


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
            Adds the percentage of the training rows whose log-density is no higher.
        anomaly_rate : float, optional
            Adds that, and the flag `anomaly` that such a share of the training rows would get.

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
            inspect = self._inspector(model.family, table, model.n_components)
            mapper = Mapper.of(output, model, table, inspect, self._device(model.family, table))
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
        packed = self._mapped(output, table, model)
        if table.cube:
            return request.dataset(packed, table.cube)
        if is_frame(X):
            return request.frame(packed, X.index)
        return Assignment(request, packed, sources_of(X))

    def _request(self, top: Any, probabilities: Any, percentile: Any, rate: Any) -> Request:
        check_is_fitted(self)
        k = self._model().n_components
        if arguments.integer("top", top, 0) > k:
            raise ArgumentError(f"top must be at most the {k} components, but got {top}.")
        rate = None if rate is None else arguments.share("anomaly_rate", rate, "None")
        ranked = arguments.flag("percentile", percentile) or rate is not None
        if ranked and self._quantiles() is None:
            raise ArgumentError(
                "The model holds no quantiles of its training rows' log-density. Give it some, "
                "with calibrate(X), or fit it again."
            )
        if rate is not None and rate * self.n_scored_ < 1:
            warnings.warn(
                f"The model's quantiles rest on {self.n_scored_:,.0f} rows, too few for an "
                f"anomaly_rate of {rate:g}: about 1 row in {self.n_scored_:,.0f} will be flagged. "
                "Run calibrate(X) on more rows, or raise the rate.",
                InputWarning,
                stacklevel=3,
            )
        n_probabilities = k * arguments.flag("probabilities", probabilities)
        return Request(int(top), n_probabilities, self._quantiles() if ranked else None, rate)

    def calibrate(self, X: Any, sample_weight: Any = None) -> Self:
        """Measure percentiles and the drift of scores against all of these rows, in one pass.

        A fit takes them from its sample. Use this for a rarer `anomaly_rate` than that resolves,
        or on held-out rows if the model has so many parameters that its own rows score higher.
        """
        _, summary, sketch = self._scored(self._table(X, sample_weight), self._model())
        if sketch is None:
            raise DataError("No row is complete, and the family cannot `sample` to allow for gaps.")
        self._keep_scores(sketch)
        self.mean_score_ = summary.score / summary.weight
        return self

    def drift(
        self,
        X: Any,
        sample_weight: Any = None,
        *,
        max_score_shift: float = 0.1,
        max_share_shift: float = 0.1,
    ) -> Drift:
        """Compare these rows' log-densities and components with the training's, in one pass."""
        limits = self._limits(max_score_shift, max_share_shift)
        return self._drift(*self._scored(self._table(X, sample_weight), self._model()), limits)

    def _limits(self, score: Any, share: Any) -> tuple[float, float]:
        return arguments.share("max_score_shift", score), arguments.share("max_share_shift", share)

    def _scored(self, table: Table, model: Model) -> tuple[int, Summary, Sketch | None]:
        n_rows, summary, sketch = self._totals(
            table, model, lambda inspect: [EStep([model], inspect), Scoring(self._model(), inspect)]
        )
        return n_rows, summary, sketch

    def _drift(
        self, n_rows: int, summary: Summary, sketch: Sketch | None, limits: tuple[float, float]
    ) -> Drift:
        model, quantiles = self._model(), self._quantiles()
        held = getattr(self, "statistics_", None)
        usual = model.rule.proportions(model.weights) if held is None else held.count
        shares, usual = summary.counts / summary.weight, usual / usual.sum()
        shifts = (
            quantiles.distance(sketch.quantiles()) if quantiles and sketch else np.nan,
            float(np.abs(shares - usual).sum() / 2),
        )
        n_new = sketch.size if sketch else n_rows
        n_counted = getattr(self, "n_rows_", np.inf) - getattr(self, "n_omitted_", 0)
        chance = beyond_chance(usual, n_new, quantiles.size if quantiles else np.inf, n_counted)
        each = zip(("log-densities", "components' shares"), shifts, limits, chance, strict=True)
        reasons = [
            f"The {what} have shifted by {shift:.3f}, and the limit is {limit:g}."
            for what, shift, limit, least in each
            if shift > max(limit, least)
        ]
        scores = float(summary.score / summary.weight), getattr(self, "mean_score_", np.nan)
        return Drift(*scores, shifts[0], shares, usual, shifts[1], reasons)

    def _quantiles(self) -> Quantiles | None:
        known = hasattr(self, "score_quantiles_")
        return (
            Quantiles(self.score_levels_, self.score_quantiles_, self.n_scored_) if known else None
        )

    def _keep_scores(self, sketch: Sketch | None, share: float = 1.0) -> None:
        """Give new scores a share beside those held. A mere share is nothing to go by alone."""
        held = self._quantiles()
        if sketch is not None and (held or share == 1):
            found = sketch.quantiles()
            found = held.blended(found, share) if held and share < 1 else found
            self.score_levels_: Array = found.levels.copy()
            self.score_quantiles_: Array = found.values
            self.n_scored_: float = found.size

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
        found, hard = description.named(X := opened(X), variables), arguments.flag("hard", hard)
        weights = {"sample_weight": sample_weight}
        cube = self._given(X, weights).cube if is_xarray(X) else None
        chosen = [description.Variable.of(name, values, cube) for name, values in found.items()]
        names, columns = zip(*(pair for each in chosen for pair in each.columns()), strict=True)
        digits = len(str(len(names)))  # they reach the kernel in the order of these names
        roles = [f"variable {i:0{digits}} ({name!r})" for i, name in enumerate(names, 1)]
        table = self._prepared(self._given(X, weights | dict(zip(roles, columns, strict=True))))
        model, labels = self._model(), tuple(map(repr, names))
        _, moments = self._totals(table, model, lambda it: [Describing(model, it, hard, labels)])
        arrange = description.as_dataset if cube else description.as_frame
        return arrange(chosen, moments, model.n_components)

    def original_means(self) -> Any:
        """Return each component's mean in the input's own units, and labelled as that was.

        That is a DataArray or Dataset after a cube, a DataFrame after named columns, and otherwise
        an array, (K, d). Of categories it gives the likeliest.
        """
        check_is_fitted(self)
        model = self._model()
        if (means := model.family.typical(model.params)) is None:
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

        The two may differ in their family, preprocessing and number of components. No data is read.
        """
        reference = getattr(reference, "best_estimator_", reference)
        if not isinstance(reference, Analyst):
            raise ArgumentError(f"reference must be a fitted model, but got {reference!r}.")
        own, other = self._side(), reference._side()
        columns = [
            list(getattr(each, "feature_names_in_", range(each._n_inputs())))
            for each in (self, reference)
        ]
        named = all(isinstance(each[0], str) for each in columns)
        if len(columns[0]) != len(columns[1]) or (named and columns[0] != columns[1]):
            raise ArgumentError(
                f"The model has the columns {columns[0][:20]}, and the reference "
                f"{columns[1][:20]}. Fit both to the same, in the same order."
            )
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
        if "labels_" in fitted:
            numbers = np.append(np.argsort(order), -1)
            fitted["labels_"] = beside(fitted["labels_"], numbers)[fitted["labels_"]]
