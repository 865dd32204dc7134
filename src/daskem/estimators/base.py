"""What every estimator does."""

import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, validate_data

from daskem.display.progress import progress_display
from daskem.em.acceleration import Accelerated
from daskem.em.driver import Strategy
from daskem.em.model import Model
from daskem.em.seeding import Seeding
from daskem.em.stopping import Levelled, SmallStep
from daskem.em.textbook import Run, Textbook
from daskem.engine import outputs
from daskem.engine.checks import Inspector
from daskem.engine.cuda import Cuda
from daskem.engine.devices import Device
from daskem.engine.passes import EStep
from daskem.engine.reduction import open_dataset
from daskem.engine.schedulers import active_scheduler
from daskem.engine.tables import Table, as_table
from daskem.errors import DataError, DegenerateFitWarning
from daskem.estimators import arguments, records
from daskem.estimators.fitting import NO_WEIGHT, Fit
from daskem.families.base import Family
from daskem.io.model_file import write_model
from daskem.kernels.arrays import Array

_DEVICES = {device.name: device for device in (Device(), Cuda())}


class EMEstimator(BaseEstimator, ABC):
    tol: float | Literal["auto"]
    max_iter: int
    accelerate: bool
    random_state: Any
    warm_start: bool
    cache: Any
    device: str
    verbose: int
    verbose_interval: int

    @abstractmethod
    def _seeding(self, n_columns: int) -> Seeding:
        """Turn the settings into a family, a weight rule and a way to start."""

    @abstractmethod
    def _keep(self, run: Run) -> None:
        """Set the fitted attributes that are particular to this estimator."""

    @abstractmethod
    def _model(self) -> Model:
        """Rebuild the model from the fitted attributes, which are the estimator's only state."""

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the model by EM.

        Parameters
        ----------
        X : NumPy, Dask or Zarr array, HDF5 dataset, DataFrame or DataArray, (n_rows, n_columns)
        y : ignored
        sample_weight : array, (n_rows,), optional
            A row of weight w counts as w rows.
        """
        warm = arguments.flag("warm_start", self.warm_start) and hasattr(self, "converged_")
        table = self._table(X, sample_weight) if warm else as_table(X, sample_weight)
        seeding = self._seeding(table.n_columns)
        fit = Fit(
            self._resumed(seeding, table.n_columns) if warm else seeding,
            self._strategy(),
            arguments.seed(self.random_state),
            arguments.check_size(seeding.family, seeding.n_components, table.n_columns),
            arguments.choice("cache", self.cache, ("auto", True, False)),
            self._device(seeding.family, table),
        )
        verbose = self.verbose is True or arguments.integer("verbose", self.verbose or 0, 0) > 0
        interval = arguments.integer("verbose_interval", self.verbose_interval, 1)
        with progress_display(verbose, interval) as show, closing(fit.passes(table)) as passes:
            for progress in passes:
                show(progress.n_passes, progress.n_rows, progress.best.history)

        run = progress.best
        self.n_features_in_ = table.n_columns
        self.__dict__.pop("feature_names_in_", None)
        if table.names is not None:
            self.feature_names_in_ = np.array(table.names, dtype=object)
        self.n_rows_, self.n_passes_, self.seed_ = progress.n_rows, progress.n_passes, fit.seed
        self.n_iter_, self.converged_ = run.n_iter, run.converged
        self.history_ = np.array(run.history)
        self._keep(run)
        self._warn(run, table)
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit, and return `predict(X)`."""
        return self.fit(X, y, sample_weight).predict(X)

    def predict(self, X: Any) -> Array:
        """Return each row's most responsible component, (n_rows,). Lazy if X is."""
        return self._map(outputs.LABELS, X)

    def predict_proba(self, X: Any) -> Array:
        """Return the responsibilities, (n_rows, K). Lazy if X is."""
        return self._map(outputs.PROBABILITIES, X)

    def score_samples(self, X: Any) -> Array:
        """Return each row's log-density, or for k-means its negated free energy. Lazy if X is."""
        return self._map(outputs.SCORES, X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the weighted mean of `score_samples`, in one pass."""
        summary = self._total(X, sample_weight)
        return float(summary.score / summary.weight)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the settings and the fit to one `.npz` file, atomically. `daskem.load` reads it."""
        check_is_fitted(self)
        write_model(path, records.of_estimator(self))

    def _n_columns(self) -> int:
        return self.n_features_in_

    def _strategy(self) -> Strategy[Run]:
        max_iter = arguments.integer("max_iter", self.max_iter, 0)
        accelerate = arguments.flag("accelerate", self.accelerate)
        if (tol := arguments.number_or_auto("tol", self.tol)) is None:
            plain = Textbook(Levelled(), max_iter)
        else:
            plain = Textbook(SmallStep(tol), max_iter, lag=0 if accelerate else 1)
        return Accelerated(plain) if accelerate else plain

    def _device(self, family: Family[Any, Any], table: Table) -> Device:
        name = arguments.choice("device", self.device, ("auto", *_DEVICES))
        device = _DEVICES[table.device if name == "auto" else name]
        device.check(family, table.n_columns, active_scheduler())
        return device

    def _resumed(self, seeding: Seeding, n_columns: int) -> Seeding:
        model, k = self._model(), seeding.n_components
        weights = arguments.array("With warm_start, the last fit's weights", model.weights, (k,))
        fields = {
            name: arguments.array(
                f"With warm_start, the last fit's {name}", getattr(model.params, name, ()), shape
            )
            for name, shape in seeding.family.shapes(k, n_columns).items()
        }
        params = None if fields else model.params
        return replace(seeding, fields=fields, params=params, weights=weights, n_init=1)

    def _warn(self, run: Run, table: Table) -> None:
        assert run.summary is not None
        if not run.converged and run.n_iter > 0:
            change = (run.history[-1] - run.history[-2]) / run.model.family.unit
            warnings.warn(
                f"The fit did not converge in max_iter={self.max_iter} iterations: the last one "
                f"changed the objective by {change:.3g} per row, with tol={self.tol!r}. Raise "
                "max_iter, or give a larger tol.",
                ConvergenceWarning,
                stacklevel=3,
            )
        problems = run.model.family.diagnose(run.model.params, run.summary.stats, table.columns)
        if empty := np.flatnonzero(run.summary.counts == 0).tolist():
            problems.append(
                f"Components {empty} ended with no rows, and keep their last parameters. "
                "Use fewer components or another start."
            )
        for problem in problems:
            warnings.warn(problem, DegenerateFitWarning, stacklevel=3)

    def _table(self, X: Any, sample_weight: Any = None) -> Table:
        """Check that X has the columns of the fit."""
        check_is_fitted(self)
        table = as_table(X, sample_weight)
        header = getattr(X, "_meta", X) if table.names else table.rows
        try:
            validate_data(self, header, reset=False, skip_check_array=True)
        except ValueError as error:
            remedy = "Pass the columns that the model was fitted to, in the same order."
            raise DataError(f"{error} {remedy}") from None
        return table

    def _map(self, output: outputs.Output, X: Any) -> Array:
        table, model = self._table(X), self._model()
        return outputs.map_rows(output, model, table, self._device(model.family, table))

    def _total(self, X: Any, sample_weight: Any, kernel: Callable[..., Any] = EStep) -> Any:
        """Reduce X with a kernel of the fitted model."""
        table, model = self._table(X, sample_weight), self._model()
        work = arguments.check_size(model.family, model.n_components, table.n_columns)
        with open_dataset(table, work, False, self._device(model.family, table)) as data:
            inspect = Inspector(model.family, table.columns)
            (total,) = data.reduce(kernel([model], inspect), "score").values
        if total is None:
            raise DataError(NO_WEIGHT)
        return total
