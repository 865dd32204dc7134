"""How every estimator is fitted."""

import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Literal, Self

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from daskem.core import arguments
from daskem.core.checks import read_array
from daskem.core.schema import Schema
from daskem.display.monitor import Monitor, monitoring
from daskem.em.degeneracy import degeneracies
from daskem.em.driver import drive
from daskem.em.fit import Fit, FitState
from daskem.em.initialization.search import StartSearch
from daskem.em.initialization.seeding import Seeding
from daskem.em.iteration.config import MOST_ACCELERATED, EMConfig
from daskem.em.iteration.plain import EMState, PlainEM
from daskem.em.iteration.stopping import PlateauRule, SmallStep
from daskem.engine.reduction.runner import PassRunner, open_runner
from daskem.engine.sample_passes import open_sample
from daskem.engine.table import Table
from daskem.errors import DegenerateFitWarning
from daskem.estimators.analysis import Analyst
from daskem.estimators.presentation import Presented, fit_status
from daskem.estimators.saving import flat_settings, saved_model
from daskem.families import capabilities
from daskem.families.fields import fields_of, parameters
from daskem.io.paths import Location
from daskem.kernels.arrays import Array
from daskem.kernels.blas import single_threaded_blas
from daskem.model.mixture import Model, has_noise
from daskem.model.size import ModelSize, work_per_row
from daskem.passes.calibration import Calibration, CalibrationSample, calibrate, overfits
from daskem.passes.sample_weights import rescale
from daskem.passes.survey import RowCounts
from daskem.storage.model_record import SavedModel
from daskem.workflows.checkpoint.base import Checkpoint, NoCheckpoint, WarmStart
from daskem.workflows.checkpoint.file import open_checkpoint
from daskem.workflows.preprocess import StepFitter, read_steps, sample_with_residuals, schema_after
from daskem.workflows.tables.inputs import opened, table_to_fit
from daskem.workflows.tables.known_labels import check_names, numbered
from daskem.workflows.tables.weights_column import resolve_weights

# A fit of so few iterations takes plain EM steps from the first start. They are too few to compare
# starts or to extrapolate, and two warm fits of one iteration then equal one fit of two.
_MOST_PLAIN_STEPS = 2


class EMEstimator(Presented, Analyst):
    tol: float | Literal["auto"]
    max_iter: int
    accelerate: bool
    search: bool
    random_state: Any
    warm_start: bool
    cache: Any
    checkpoint: Location | None
    verbose: int
    verbose_interval: int
    effective_size: float | None = None
    _numeric_tol: ClassVar[type] = SmallStep

    @abstractmethod
    def _k(self) -> int:
        """Return how many components the settings ask for."""

    @abstractmethod
    def _seeding(self, schema: Schema) -> Seeding:
        """Turn the settings into a family, a weight rule and a way to start."""

    @abstractmethod
    def _results(self) -> dict[str, Any]:
        """Return its own part of the record that `describe` makes."""

    def _keep(self, run: EMState) -> None:
        """Set the fitted attributes that come from the run."""
        self.n_iter_, self.history_ = run.n_iter, np.array(run.history)
        self.mean_score_ = run.scores[-1]
        self._keep_model(run.model)

    def _finish(self, table: Table) -> None:
        """Set the fitted attributes that take one more look at the rows."""

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, labels: Any = None) -> Self:
        """Fit the model by EM.

        Parameters
        ----------
        X : NumPy, Dask, Zarr or sparse array, HDF5 dataset, DataFrame or DataArray, (n_rows, d)
            Or a path, a URL, a table from `daskem.read`, a Dataset, or with `feature_dims` any
            DataArray. Then `sample_weight` and `labels` may be the names of its columns.
        y : ignored
        sample_weight : array, (n_rows,), optional
            Whole weights are frequencies: a row of weight w counts as w rows. Against a prior,
            fractional ones are scaled to a mean of 1. A warm start uses the column of weights that
            the model was fitted with, unless this is False.
        labels : array, (n_rows,), optional
            The components of those rows for which they are known, as numbers from 0 or as text, and
            −1, NaN or None elsewhere. `component_names_` records which component each text is.
        """
        warm = arguments.flag("warm_start", self.warm_start) and hasattr(self, "converged_")
        verbose = arguments.is_verbose(self.verbose)
        interval = arguments.integer("verbose_interval", self.verbose_interval, 1)
        with monitoring(type(self).__name__, verbose, interval) as monitor:
            checkpoint = open_checkpoint(self.checkpoint, flat_settings(self))
            if warm:
                table = self._table_to_warm_start(X, sample_weight, labels, checkpoint)
            else:
                table = self._table_to_fit(X, sample_weight, labels, checkpoint, self._plan)
            fit = self._plan(table, warm)
            check_names(table.component_names, fit.seeding.n_components)
            start = WarmStart(self.converged_, self.history_) if warm else None
            checkpoint.attach(table, [fit], start)
            fit = replace(fit, seeding=self._hedged(fit.seeding, table)) if warm else fit
            fit = replace(fit, seed=[*checkpoint.seeds, fit.seed][0])
            with self._opened(table, [fit], checkpoint, monitor) as data:
                checkpoint.resume(data, [fit.seed])
                progress = self._run(fit, table, data, checkpoint, monitor)
            self._adopt(fit, progress, table, data.n_passes)._calibrate_fit(progress, table)
            self._finish(table)
        for doubt in self._fit_warnings(progress, table):
            warnings.warn(doubt, stacklevel=2)
        return self

    def _run(
        self, fit: Fit, table: Table, data: PassRunner, checkpoint: Checkpoint, monitor: Monitor
    ) -> FitState:
        """Return the fit's last state. If it is interrupted, take the best model so far."""

        def best(progress: FitState) -> SavedModel | None:
            if progress.best is None:
                return None
            estimator = clone(self)._adopt(fit, progress, table, data.n_passes)
            # Cross-fitting takes ten M-steps, which is too much for every pass.
            if not (any(run.candidate for run in progress.runs) and estimator._overfits()):
                estimator._calibrate_fit(progress, table)
            return saved_model(estimator)

        progress = first = checkpoint.remember("fit", partial(fit.start, data.n_rows))
        try:
            monitor.show(data.n_passes, data.n_rows, fit_status(progress.best))
            for progress in drive(fit, data.run, first):
                checkpoint.save("fit", progress, data, best)
                monitor.show(data.n_passes, data.n_rows, fit_status(progress.best))
        except KeyboardInterrupt:
            if progress.best:
                self._adopt(fit, progress, table, data.n_passes)._calibrate_fit(progress, table)
            raise
        data.confirm()
        return progress

    def fit_predict(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, labels: Any = None
    ) -> Array:
        """Fit, and return `predict(X)`, but for a row with a known label that label's component."""
        self.fit(X := opened(X), y, sample_weight, labels=labels)
        return self.labels_ if hasattr(self, "labels_") else self._predict_unless_known(X, labels)

    def _plan(self, table: Table, warm: bool = False) -> Fit:
        """Turn the settings into a fit, without reading a row."""
        seeding, d = self._seeding(table.schema), table.n_columns
        seeding = self._resumed(seeding, d, self._model()) if warm else seeding
        family, k = seeding.family, seeding.n_components
        row_work = work_per_row(family, k, d) * table.width // d
        size = ModelSize.of(family, k, d)
        max_iter = arguments.integer("max_iter", self.max_iter, 0)
        accelerate = arguments.flag("accelerate", self.accelerate)
        tol = arguments.number_or_auto("tol", self.tol)
        stop = PlateauRule.of(size.n_parameters, d) if tol is None else self._numeric_tol(tol)
        plain = PlainEM(stop, max_iter, int(tol is not None and not accelerate))
        stepwise = max_iter <= _MOST_PLAIN_STEPS
        config = EMConfig(
            plain, accelerate and size.n_parameters <= MOST_ACCELERATED and not stepwise
        )
        searches = arguments.flag("search", self.search) and not seeding.given(d)
        device = self._device(family, table)
        validator = self._validator(family, table, k + has_noise(family))
        return Fit(
            seeding,
            StartSearch(config, size, row_work) if searches and not stepwise and k > 1 else None,
            config,
            arguments.seed(self.random_state),
            size,
            table.width,
            row_work,
            validator,
            partial(open_sample, validator=validator, row_work=row_work, device=device),
            preprocessed=bool(table.steps),
            filled=table.filled,
            effective_size=arguments.effective_size(self.effective_size),
        )

    @contextmanager
    def _opened(
        self,
        table: Table,
        fits: Sequence[Fit],
        checkpoint: Checkpoint | None = None,
        monitor: Monitor | None = None,
    ) -> Iterator[PassRunner]:
        cache = arguments.choice("cache", self.cache, ("auto", True, False))
        work, device = (
            sum(fit.row_work for fit in fits),
            self._device(fits[0].seeding.family, table),
        )
        blocks, on_rows = (checkpoint or NoCheckpoint()).blocks, (monitor or Monitor()).advance
        with (
            single_threaded_blas(),
            open_runner(table, work, cache, device, blocks=blocks, on_rows=on_rows) as data,
        ):
            yield data

    def _adopt(self, fit: Fit, progress: FitState, table: Table, n_passes: int) -> Self:
        """Set the fitted attributes."""
        run, row_counts = progress.best, progress.row_counts
        assert run is not None
        assert row_counts is not None
        given = table.given
        labels = given.names or given.column_labels
        named = bool(labels) and all(isinstance(label, str) for label in labels)
        unnamed = fit.seeding.n_components - len(given.component_names)
        self.n_features_in_ = len(given.schema.names)
        optional = {
            "feature_names_in_": np.array(labels, dtype=object) if named else None,
            "column_labels_": None if named else list(labels) or None,
            "component_names_": [*given.component_names, *[None] * unnamed]
            if given.component_names
            else None,
            "file_columns_": list(table.positions) or None,
            "feature_layout_": table.cube and table.cube.layout,
            "weights_column_": table.weights_column,
            "preprocess_": list(table.steps) or None,
            **dict.fromkeys(["labels_", "batch_ids_", "score_levels_", "score_quantiles_"]),
            **dict.fromkeys(["n_scored_", "missing_shares_", "selection_", "label_scores_"]),
            "in_sample_quantiles_": None,
        }
        for name, value in optional.items():
            self.__dict__.pop(name, None)
            if value is not None:
                setattr(self, name, value)
        self.n_passes_ = n_passes + table.n_passes
        self.seed_, self.converged_ = fit.seed, run.converged
        self.n_rows_ = self.n_incomplete_ = self.n_omitted_ = 0
        self.n_missing_ = np.zeros(table.n_columns, np.int64)
        self._count(row_counts, progress.n_rows)
        assert run.summary is not None
        weight = run.summary.weight
        self.effective_size_ = weight if progress.weight_scale == 1 else round(weight, 3)
        self._keep(replace(run, summary=rescale(run.summary, 1 / progress.weight_scale)))
        return self

    def _overfits(self) -> bool:
        """Tell whether the model has so few rows for each parameter that its own score higher."""
        model, d = self._model(), self._n_columns()
        size = ModelSize.of(model.family, model.n_regular, d)
        return overfits(size.n_parameters, d, self.effective_size_)

    def _calibrate_fit(self, progress: FitState, table: Table) -> None:
        """Keep the quantiles of the anomaly score, from the sample that the fit has at hand."""
        sample = table.sample
        if sample is None and (kept := progress.kept) is not None:
            sample = CalibrationSample.of(kept.divide_weights(progress.weight_scale))
        if sample is not None:
            self._keep_calibration(self._calibration(progress, sample))

    def _calibration(self, progress: FitState, sample: CalibrationSample) -> Calibration:
        run, row_counts = progress.best, progress.row_counts
        assert run is not None
        assert run.summary is not None
        assert row_counts is not None
        with single_threaded_blas():
            return calibrate(
                self._model(),
                sample,
                frequencies=row_counts.weights.frequencies,
                stats=run.summary.stats if self._overfits() and run.n_iter > 0 else None,
                scale=progress.weight_scale,
            )

    def _count(self, row_counts: RowCounts, n_rows: int) -> None:
        self.n_rows_ += n_rows
        self.n_incomplete_ += row_counts.n_incomplete
        self.n_omitted_ += row_counts.n_omitted
        self.n_missing_ = self.n_missing_ + row_counts.n_missing

    def _resumed(self, seeding: Seeding, n_columns: int, model: Model) -> Seeding:
        k, label = seeding.n_components, "To go on from the last fit, its"
        family, last = (
            capabilities.resumed(seeding.family, model.family),
            fields_of(model.family, model.params),
        )
        weights = read_array(f"{label} weights", model.weights, (k + has_noise(family),))
        fields = {
            name: parameter.read(f"{label} {name}", last.get(name, ()))
            for name, parameter in parameters(family, k, n_columns).items()
        }
        params = None if fields else model.params
        return replace(seeding, family=family, fields=fields, params=params, weights=weights)

    def _hedged(self, seeding: Seeding, table: Table) -> Seeding:
        """Allow for values that the last rows never showed, unless a cut fit is just going on."""
        if (stats := getattr(self, "statistics_", None)) is None:
            return seeding
        if not self.converged_ and table.rows.shape[0] == self.n_rows_:
            return seeding
        model = replace(self._model(), fixed=seeding.fixed).hedged(
            stats, 1 / max(self.effective_size_, 2)
        )
        return self._resumed(seeding, table.n_columns, model)

    def _fit_warnings(self, progress: FitState, table: Table) -> Iterator[Warning]:
        run = progress.best
        assert run is not None
        if not run.converged and run.n_iter > 0:
            change = (run.history[-1] - run.history[-2]) / capabilities.score_unit(run.model.family)
            yield ConvergenceWarning(
                f"The fit did not converge in max_iter={self.max_iter} iterations: the last one "
                f"changed the objective by {change:.3g} per row, with tol={self.tol!r}. Raise "
                "max_iter, or give a larger tol."
            )
        yield from map(DegenerateFitWarning, degeneracies(run, table.columns))

    def _table_to_warm_start(
        self, X: Any, sample_weight: Any, labels: Any, checkpoint: Checkpoint
    ) -> Table:
        """Keep the fitted steps. The anomaly score needs a sample of what they discard."""
        table = self._table(X, sample_weight, labels, training=True, order=checkpoint.order)
        if not any(step.discards for step in table.steps):
            return table
        drawn = checkpoint.remember("steps", partial(sample_with_residuals, table, self._missing()))
        return replace(table, sample=drawn.sample, n_passes=table.n_passes + drawn.n_passes)

    def _table_to_fit(
        self,
        X: Any,
        sample_weight: Any,
        labels: Any,
        checkpoint: Checkpoint,
        rehearse: Callable[[Table], Any] = bool,
    ) -> Table:
        """Fit the preprocessing. `rehearse` may refuse the settings before those passes."""
        weights, column = resolve_weights(X, sample_weight, remembered=None)
        extras = {"sample_weight": weights, "labels": labels}
        table = table_to_fit(X, extras, getattr(self, "family", None), self.feature_dims)
        table = numbered(table, self._k())
        table = checkpoint.order(replace(table, weights_column=column))
        if not (steps := read_steps(self.preprocess)):
            return table
        schema = schema_after(steps, table.schema)
        if all(step.sized for step in steps):
            rehearse(replace(table, rows=np.empty((0, len(schema.names))), schema=schema))
        fitted = checkpoint.fitted_steps(StepFitter(table, steps, self._missing()))
        return fitted.apply(table, self._missing())
