"""The methods that all estimators share. Each reads its input as a table, and calls a workflow."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from functools import cache
from typing import Any, ClassVar, Literal, Self

import pandas as pd
from dask.base import tokenize
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from daskem.core import arguments
from daskem.core.columns.schema import Schema
from daskem.display.monitor import monitor_fit
from daskem.em.initialization.seeding import Seeding
from daskem.em.iteration.online import Stepwise
from daskem.em.iteration.stopping import SmallStep
from daskem.engine.maps.rows import LABELS, PROBABILITIES, SCORES, RowOutput
from daskem.errors import ArgumentError, InputWarning
from daskem.estimators.predictors import kept_predictor
from daskem.estimators.presentation import hide_credentials, html_table, shows_table
from daskem.inputs.input_table import InputTable
from daskem.io.paths import Location
from daskem.kernels.arrays import AnyArray
from daskem.model.alignment import Alignment
from daskem.model.attributes.common import (
    BASELINE_ATTRIBUTES,
    OPTIONAL_ATTRIBUTES,
    Attributes,
    baseline_attributes,
)
from daskem.model.column_use import ColumnUse
from daskem.model.fitted import FittedModel
from daskem.model.settings import Settings
from daskem.storage.model_record import SavedModel
from daskem.workflows.align.renumber import align
from daskem.workflows.assign.assignment import assign
from daskem.workflows.assign.request import AssignRequest
from daskem.workflows.assign.responses import choose_request
from daskem.workflows.checkpoint.file import open_checkpoint
from daskem.workflows.describe import describe_components
from daskem.workflows.drift.measure import measure, measure_baseline
from daskem.workflows.drift.report import Drift, DriftTest
from daskem.workflows.evaluation import RunOptions
from daskem.workflows.fitting.fit import fit_model
from daskem.workflows.fitting.plan import FitContext, FitPlan
from daskem.workflows.fitting.tables import (
    batch_table,
    fit_preprocessing,
    new_model_table,
    warm_start_table,
)
from daskem.workflows.fitting.update import Update, check_updatable, update_model
from daskem.workflows.model_files import save_model
from daskem.workflows.predict import Predictor, predict_unless_known, preprocessed_rows
from daskem.workflows.reports import original_means
from daskem.workflows.score import count_invalid, mean_score
from daskem.workflows.tables.opening import open_to_fit
from daskem.workflows.tables.preparation import prediction_table, scoring_table

#: These settings say how to run, and take effect at once. All others describe the model, so a fit
#: remembers them, and a later `set_params` cannot change what its attributes mean.
_RUN_SETTINGS = frozenset(
    {
        *("device", "cache", "checkpoint", "missing", "invalid", "verbose", "verbose_interval"),
        *("tol", "max_iter", "n_init", "init_params", "search", "accelerate", "random_state"),
        *("warm_start", "effective_size", "learning_rate", "learning_decay"),
    }
)
#: A warm start and `partial_fit` keep these as the first fit had them.
_INPUT_SETTINGS = ("preprocess", "feature_dims")


class EMEstimator(BaseEstimator, ABC):
    """A model that is fitted by EM, with scikit-learn's interface.

    A subclass adds `__init__`, `_plan`, and its pair of functions from `model/attributes`. Its
    state is its public attributes, together with the settings under which they were fitted.
    """

    n_components: int
    tol: float | Literal["auto"]
    max_iter: int
    accelerate: bool
    search: bool
    random_state: Any
    warm_start: bool
    verbose: int
    verbose_interval: int
    missing: str
    invalid: str
    preprocess: Any
    feature_dims: Any
    learning_rate: float | Literal["auto"]
    learning_decay: float
    cache: bool | Literal["auto"]
    device: str
    checkpoint: Location | None
    effective_size: float | None = None

    _to_attributes: ClassVar[Callable[[FittedModel], dict[str, Any]]]
    _from_attributes: ClassVar[Callable[[Settings, Attributes], FittedModel]]
    #: The model's settings that `partial_fit` takes as they are now. Only an M-step reads them, or
    #: a start, which is checked against the model's shape.
    _adjustable_settings: ClassVar[tuple[str, ...]]

    @abstractmethod
    def _plan(self, schema: Schema) -> FitPlan:
        """Return the settings as a checked `FitPlan`, for a table with this schema."""

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, labels: Any = None) -> Self:
        """Fit the model by EM.

        Parameters
        ----------
        X : NumPy, Dask, Zarr or sparse array, HDF5 dataset, DataFrame or DataArray, (n_rows, d)
            Or a path, a URL, a table from `daskem.read`, a LazyFrame, a Dataset, or with
            `feature_dims` any DataArray. Then `sample_weight` and `labels` may name its columns.
        y : ignored
        sample_weight : array, (n_rows,), optional
            Whole weights are frequencies: a row of weight w counts as w rows. Against a prior,
            fractional ones are scaled to a mean of 1. A warm start uses the column of weights that
            the model was fitted with, unless this is False.
        labels : array, (n_rows,), optional
            The components of those rows for which they are known, as numbers from 0 or as text, and
            −1, NaN or None elsewhere. `component_names_` records which component each text is.
        """
        is_warm = arguments.flag("warm_start", self.warm_start) and hasattr(self, "converged_")
        start = fitted_model(self) if is_warm else None
        settings = self._settings()
        with self._fit_context("fit") as context:
            checkpoint = open_checkpoint(self.checkpoint, checkpoint_settings(self))
            context = replace(context, checkpoint=checkpoint)
            if start is None:
                table = self._new_table(X, context, sample_weight=sample_weight, labels=labels)
                table = fit_preprocessing(
                    table, context, preprocess=self.preprocess, plan_for=self._plan
                )
            else:
                table = warm_start_table(
                    X, start, context, sample_weight=sample_weight, labels=labels
                )
                settings |= {name: self._model_settings()[name] for name in _INPUT_SETTINGS}
            fitted, problems = fit_model(
                self._plan(table.modelled_schema),
                table,
                context,
                start=start,
                on_interrupt=lambda best: self._set_fitted(best, settings),
            )
            self._set_fitted(fitted, settings)
        issue_warnings(problems)
        return self

    def partial_fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        labels: Any = None,
        batch_id: str | None = None,
    ) -> Self:
        """Fold a batch of rows into the model, by one step of online EM.

        The arguments are those of `fit`, which is what an unfitted model runs on its first batch.
        Afterwards the counts of rows cover all batches, and the scores this one. A batch whose
        `batch_id` the model has seen changes nothing, so a task can safely be run again. With
        `groups`, all rows of a group must come in the same batch.
        """
        self._stepwise()  # which refuses bad settings before any first fit
        if batch_id is not None and str(batch_id) in getattr(self, "batch_ids_", ()):
            return self
        if hasattr(self, "n_features_in_"):
            update = fold_in(self, X, sample_weight=sample_weight, labels=labels, batch_id=batch_id)
            issue_warnings(update.warnings)
            return self
        check_updatable(fitted_model(self.fit(X, y, sample_weight, labels=labels)))
        if batch_id is not None:
            self.batch_ids_ = [str(batch_id)]
        return self

    def fit_predict(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, labels: Any = None
    ) -> AnyArray:
        """Fit, and return `predict(X)`. A row with a known label gets that label's component."""
        X = self._open_to_fit(X, others=[sample_weight, labels])
        return training_labels(self.fit(X, y, sample_weight, labels=labels), X, labels)

    def predict(self, X: Any) -> AnyArray:
        """Return each row's most responsible component, (n_rows,). Lazy if X is.

        A row that does not count, because of its missing or invalid values, gets −1.
        """
        return self._predict(LABELS, X)

    def predict_proba(self, X: Any) -> AnyArray:
        """Return the responsibilities, (n_rows, K). Lazy if X is."""
        return self._predict(PROBABILITIES, X)

    def score_samples(self, X: Any) -> AnyArray:
        """Return each row's log-density, or for k-means its negated free energy. Lazy if X is."""
        return self._predict(SCORES, X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the weighted mean of `score_samples`, in one pass."""
        fitted, options = fitted_model(self), run_options(self)
        table = scoring_table(X, fitted, options, sample_weight=sample_weight)
        return mean_score(fitted, table, options)

    def assign(
        self,
        X: Any,
        *,
        keys: str | Sequence[str] | None = None,
        top: int = 0,
        probabilities: bool = False,
        percentile: bool = False,
        anomaly_rate: float | None = None,
        response: bool = False,
        by_component: bool = False,
        invalid: str | None = None,
    ) -> Any:
        """Return each row's `label` and `log_density`, and more, from one read. Lazy if X is.

        Parameters
        ----------
        keys : str or list of str, optional
            Columns of X, or levels of its index, to pass on with their types, such as an id. They
            come from the same read, and are features only if the model has columns of these names.
        top : int
            Adds this many likeliest components: `top_labels` and `top_probabilities`.
        probabilities : bool
            Adds those of all components.
        percentile : bool
            Adds the percentage of the training rows whose anomaly score is no higher.
        anomaly_rate : float, optional
            Adds that, and the flag `anomaly` that such a share of rows like them would get.
            With either, a row that is impossible under the model is flagged, and has the label −1.
        response : bool
            For a mixture of regressions, gives the `predicted` response in place of all those
            results. As for `predict_response`, a table then needs no column for the response.
        by_component : bool
            Adds each component's own prediction of it: `predicted_by_component`.
        invalid : {"raise", "missing", "omit"}, optional
            What an invalid value means in this call. By default the model's setting says.

        Returns
        -------
        Dataset, DataFrame or dict
            A Dataset for a cube, a DataFrame with the same index for a DataFrame, and otherwise a
            dict of arrays with the method `compute`. The DataFrame and the dict have the method
            `save(path, partition_by=None, overwrite=False)`, which writes them from the workers.
        """
        fitted = fitted_model(self)
        labels = AssignRequest.of(
            fitted, top=top, probabilities=probabilities, percentile=percentile, rate=anomaly_rate
        )
        fitted, request = choose_request(
            fitted, labels, response=response, by_component=by_component
        )
        return assign(fitted, X, run_options(self, invalid=invalid), request=request, keys=keys)

    def count_invalid(self, X: Any) -> pd.Series:
        """Return how many values of each column the model cannot take, in one pass.

        A row that is invalid as a whole counts in every column. No invalid value is an error here,
        whatever `invalid` says. Use this beside a lazy result, which cannot warn of them.
        """
        fitted = fitted_model(self)
        options = run_options(self, invalid="omit" if self.invalid == "raise" else None)
        table = prediction_table(X, fitted, options)
        columns = list(table.given.schema.headings)
        counts = count_invalid(fitted.model, table, options)
        return pd.Series(counts.by_column(len(columns)), columns, name="n_invalid")

    def calibrate(self, X: Any, sample_weight: Any = None) -> Self:
        """Measure percentiles and drift against these rows from now on. It takes one pass.

        A fit takes them from its sample. Use this for a rarer `anomaly_rate` than that resolves.
        """
        fitted, options = fitted_model(self), run_options(self)
        table = scoring_table(X, fitted, options, sample_weight=sample_weight)
        baseline = measure_baseline(fitted, table, options)
        self._replace_attributes(BASELINE_ATTRIBUTES, baseline_attributes(baseline))
        return self

    def drift(
        self,
        X: Any,
        sample_weight: Any = None,
        *,
        max_score_shift: float = 0.1,
        max_share_shift: float = 0.1,
        max_column_shift: float = 0.5,
        effective_size: float | None = None,
    ) -> Drift:
        """Compare these rows' columns, scores and components with the training's, in one pass.

        The result's `columns` is a table by column name, and `drifted_columns` names those that
        have changed. `max_column_shift` is in within-cluster standard deviations. `effective_size`
        is the number of observations that the rows count as, which their weights otherwise tell.
        """
        test = DriftTest(
            max_score_shift=max_score_shift,
            max_share_shift=max_share_shift,
            max_column_shift=max_column_shift,
            effective_size=effective_size,
        )
        fitted, options = fitted_model(self), run_options(self)
        table = scoring_table(X, fitted, options, sample_weight=sample_weight)
        return test.compare(fitted, measure(fitted, table, options), table)

    def describe(
        self,
        X: Any,
        variables: Any,
        sample_weight: Any = None,
        *,
        hard: bool = False,
        categorical: Any = (),
    ) -> Any:
        """Return the `mean`, `std` and `weight` of any variables in each component, in one pass.

        Of text or categories it gives each level's share. No figure is corrected for classification
        error, so overlapping components look more alike than they are. `outcomes` corrects that.
        With `groups` each group counts once, in equal parts for its rows that have the variable.

        Parameters
        ----------
        variables : names, array, Series, DataFrame, DataArray, Dataset, or dict of such values
            Names are those of X's own columns, variables or coordinates, be they the model's or
            not. A NaN leaves its row out for that variable alone. A lazy variable that has levels
            is read once more, to find them.
        hard : bool
            Count each row whole for its label, and not by its responsibilities.
        categorical : name or list of names
            The variables that hold levels although they are numbers.

        Returns
        -------
        Dataset or DataFrame
            For a cube it lies on `statistic` and `component`. A DataFrame has a row for each
            component, and the columns (variable, statistic) or (variable, level).
        """
        return describe_components(
            fitted_model(self),
            X,
            run_options(self),
            variables=variables,
            sample_weight=sample_weight,
            hard=arguments.flag("hard", hard),
            categorical=arguments.names("categorical", categorical),
        )

    def original_means(self) -> Any:
        """Return each component's mean in the input's own units, and labelled as that was.

        That is a DataArray or Dataset after a cube, a DataFrame after named columns, and otherwise
        an array, (K, d). Of categories it gives the likeliest.
        """
        return original_means(fitted_model(self))

    def preprocessed(self, X: Any) -> AnyArray:
        """Return the modelled columns as the family sees them, after `preprocess`. Lazy if X is."""
        return preprocessed_rows(prediction_table(X, fitted_model(self), run_options(self)))

    def align_to(self, reference: Any) -> Alignment:
        """Renumber the components, in place, to match those of another model.

        The two may differ in their family, preprocessing, number of components and columns. They
        are matched on the columns of the same name, which the result lists. No data is read.
        """
        reference = getattr(reference, "best_estimator_", reference)
        if not isinstance(reference, EMEstimator):
            raise ArgumentError(f"reference must be a fitted model, but got {reference!r}.")
        check_is_fitted(self)
        settings = self._model_settings()
        if "fixed" in settings and self._settings()["fixed"] is None:
            settings["fixed"] = None  # the user has freed the components, so that they can move
        before = self._read_model(settings)
        other = fitted_model(reference)
        after, alignment = align(before, other)
        if after is not before:
            self._set_fitted(after, settings)
        if alignment.renumbered:
            old, new = list(alignment.renumbered), list(alignment.renumbered.values())
            message = (
                f"With only {after.n_components} components, the reference's {old} have become "
                f"{new}. Fit {other.n_components} to keep their numbers."
            )
            issue_warnings([InputWarning(message)])
        return alignment

    def save(self, path: Location) -> None:
        """Write the fit and its settings to one `.npz` file, atomically. `daskem.load` reads it."""
        save_model(saved_model(self), path)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the settings by name. A checkpoint's URL does not print its credentials."""
        return hide_credentials(super().get_params(deep))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing != "raise"
        return tags

    @property
    def _repr_html_(self) -> Callable[[], str]:
        """What a notebook shows: the components after a fit, or else scikit-learn's diagram."""
        diagram: Callable[[], str] = super()._repr_html_
        return (lambda: html_table(fitted_model(self))) if shows_table(self) else diagram

    def _repr_mimebundle_(self, **options: Any) -> Any:
        """Return the text and the HTML that Jupyter shows."""
        if shows_table(self):
            return {"text/plain": repr(self), "text/html": self._repr_html_()}
        return super()._repr_mimebundle_(**options)

    # From the arguments to objects.

    def _n_components(self) -> int:
        """Return how many components the settings ask for."""
        return arguments.integer("n_components", self.n_components, 1)

    def _column_use(self) -> ColumnUse:
        """Return what the settings say of the columns of X. By default all are modelled."""
        return ColumnUse(family=None)

    def _plan_with(self, seeding: Seeding, stopping_rule: type = SmallStep) -> FitPlan:
        """Return the plan of a fit from this seeding, with the settings that all fits share."""
        name, settings = self._builtin_class().__name__, self._settings()
        return FitPlan(
            seeding=seeding,
            columns=self._column_use(),
            max_iter=arguments.integer("max_iter", self.max_iter, 0),
            accelerate=arguments.flag("accelerate", self.accelerate),
            tol=arguments.number_or_auto("tol", self.tol),
            stopping_rule=stopping_rule,
            search=arguments.flag("search", self.search),
            seed=arguments.seed(self.random_state),
            effective_size=arguments.effective_size(self.effective_size),
            to_saved=lambda fitted: SavedModel(name, settings, type(self)._to_attributes(fitted)),
        )

    def _stepwise(self) -> Stepwise:
        """Return the rule that gives each batch of `partial_fit` its share."""
        rate = None
        if not arguments.is_auto(self.learning_rate):
            rate = arguments.share("learning_rate", self.learning_rate, "'auto'")
        return Stepwise(rate, arguments.share("learning_decay", self.learning_decay))

    @contextmanager
    def _fit_context(self, method: str) -> Iterator[FitContext]:
        """Yield the `FitContext` of a call of `fit` or `partial_fit`, and show its progress."""
        verbose = arguments.is_verbose(self.verbose)
        interval = arguments.integer("verbose_interval", self.verbose_interval, 1)
        interval = interval if method == "fit" else 1  # an update has only one iteration
        with monitor_fit(type(self).__name__, verbose, interval, method) as monitor:
            yield FitContext(run_options(self), self.cache, monitor)

    def _open_to_fit(self, X: Any, *, others: Iterable[Any]) -> Any:
        """Open X for a fit that also reads the columns named among the `others`."""
        return open_to_fit(X, use=self._column_use(), feature_dims=self.feature_dims, others=others)

    def _new_table(
        self, X: Any, context: FitContext, *, sample_weight: Any, labels: Any
    ) -> InputTable:
        """Return the rows that a new model is fitted to, before any preprocessing."""
        return new_model_table(
            X,
            context,
            sample_weight=sample_weight,
            labels=labels,
            use=self._column_use(),
            n_components=self._n_components(),
        )

    def _predict(self, output: RowOutput, X: Any) -> AnyArray:
        """Return one kind of result for each row of X."""
        return kept_predictor(self, _make_predictor).predict(output, X)

    # The state: the fitted attributes, and the settings that they were fitted under.

    @classmethod
    def _builtin_class(cls) -> Any:
        """Return daskem's own class, which is this one unless a user has subclassed that."""
        return next(base for base in cls.__mro__ if base.__module__.startswith("daskem."))

    def _settings(self) -> dict[str, Any]:
        """Return the current value of each argument of daskem's own constructor."""
        return {name: getattr(self, name) for name in _setting_names(self._builtin_class())}

    def _model_settings(self) -> dict[str, Any]:
        """Return the settings under which the attributes are read: the fit's, if there was one."""
        return self._settings() | vars(self).get("_fitted_settings", {})

    def _settings_to_update(self) -> dict[str, Any]:
        """Return the settings for `partial_fit`. Refuse a change that it could not follow."""
        current = self._settings()
        settings = self._model_settings()
        settings |= {name: current[name] for name in self._adjustable_settings}
        for name, value in settings.items():
            if name in _INPUT_SETTINGS or value is current[name]:
                continue
            if tokenize(value) != tokenize(current[name]):
                raise ArgumentError(
                    f"partial_fit goes on from the last fit, whose {name} was {value!r} and is now "
                    f"{current[name]!r}. Set it back, or call fit."
                )
        return settings

    def _keep_fitted_settings(self, settings: Settings) -> None:
        """Keep a copy of the settings that the fitted attributes belong to."""
        self._fitted_settings = {
            name: deepcopy(value) if isinstance(value, dict | list) else value
            for name, value in settings.items()
            if name not in _RUN_SETTINGS
        }

    def _read_model(self, settings: Settings) -> FittedModel:
        """Return the model that the attributes describe under these settings."""
        return type(self)._from_attributes(settings, _RequiredAttributes(vars(self)))

    def _set_fitted(self, fitted: FittedModel, settings: Settings) -> None:
        """Set the fitted attributes from a model, and keep the settings of its fit."""
        self._replace_attributes(OPTIONAL_ATTRIBUTES, type(self)._to_attributes(fitted))
        self._keep_fitted_settings(settings)

    def _replace_attributes(self, old_names: Iterable[str], new: Attributes) -> None:
        """Drop whichever of some attributes the estimator has, and set new ones."""
        for name in old_names:
            self.__dict__.pop(name, None)
        self.__dict__.update(new)


@cache
def _setting_names(cls: Any) -> list[str]:
    """Return the names of a constructor's arguments, which are slow to look up."""
    return list(cls._get_param_names())


class _RequiredAttributes(dict[str, Any]):
    """An estimator's attributes, which explain the absence of one that a model needs."""

    def __missing__(self, name: str) -> Any:
        raise NotFittedError(f"The model has no {name}. Set that too, or call fit.")


def fitted_model(estimator: EMEstimator) -> FittedModel:
    """Return the model that an estimator's attributes describe, or raise `NotFittedError`."""
    check_is_fitted(estimator)
    return estimator._read_model(estimator._model_settings())


def saved_model(estimator: EMEstimator) -> SavedModel:
    """Return what a model file holds of a fitted estimator."""
    fitted_model(estimator)  # refuses attributes that `load` would refuse
    attributes = {name: value for name, value in vars(estimator).items() if name.endswith("_")}
    return SavedModel(estimator._builtin_class().__name__, estimator._model_settings(), attributes)


def run_options(estimator: EMEstimator, *, invalid: str | None = None) -> RunOptions:
    """Return how an estimator's current settings say to read rows, and where to compute.

    Any `invalid` stands in for the estimator's own.
    """
    return RunOptions(
        title=type(estimator).__name__,
        missing=estimator.missing,
        invalid=estimator.invalid if invalid is None else invalid,
        device=estimator.device,
        feature_dims=estimator.feature_dims,
    )


def _make_predictor(estimator: EMEstimator) -> Predictor:
    """Return what predicts with an estimator's current attributes and settings."""
    return Predictor(fitted_model(estimator), run_options(estimator))


def fold_in(
    estimator: EMEstimator,
    X: Any,
    *,
    sample_weight: Any,
    labels: Any,
    batch_id: str | None,
    drift_test: DriftTest | None = None,
) -> Update:
    """Update a fitted estimator with a batch. A `drift_test` compares that with the training."""
    settings = estimator._settings_to_update()
    before = estimator._read_model(settings)
    seen = getattr(estimator, "batch_ids_", [])
    with estimator._fit_context("partial_fit") as context:
        table = batch_table(X, before, context, sample_weight=sample_weight, labels=labels)
        update = update_model(
            before,
            table,
            context,
            plan=estimator._plan(table.modelled_schema),
            stepwise=estimator._stepwise(),
            drift_test=drift_test,
        )
        estimator._set_fitted(update.model, settings)
    if batch_id is not None:
        estimator.batch_ids_ = [*seen, str(batch_id)]
    return update


def checkpoint_settings(estimator: BaseEstimator) -> dict[str, Any]:
    """Return an estimator's class and settings, with any inner estimator's as `estimator__tol`."""
    settings = {"class": type(estimator).__name__, **estimator.get_params(deep=False)}
    if "estimator" in settings:
        inner = checkpoint_settings(settings.pop("estimator"))
        settings |= {f"estimator__{name}": value for name, value in inner.items()}
    return settings


def training_labels(estimator: EMEstimator, X: Any, labels: Any) -> AnyArray:
    """Return the component of each row that an estimator was just fitted to with these `labels`."""
    if hasattr(estimator, "labels_"):
        return estimator.labels_
    fitted, options = fitted_model(estimator), run_options(estimator).without_warnings()
    table = scoring_table(X, fitted, options, sample_weight=False, labels=labels)
    return predict_unless_known(fitted, table, options)


def issue_warnings(problems: Iterable[Warning]) -> None:
    """Issue warnings at the user's line that called an estimator's method."""
    for problem in problems:
        warnings.warn(problem, stacklevel=3)
