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
from daskem.errors import ArgumentError, InputWarning, format_count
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
        """Fit the model to the rows of X by expectation-maximisation (EM), and return it.

        Parameters
        ----------
        X : array, DataFrame, path or xarray object, (n_rows, d)
            The data. It can be a NumPy, Dask, Zarr or sparse array, an HDF5 dataset, a DataFrame, a
            Polars LazyFrame, a path, a URL, a table from `daskem.read`, or an xarray Dataset. A
            DataArray must have two dimensions, unless `feature_dims` is set.
        y : None
            This is ignored. It exists for compatibility with scikit-learn.
        sample_weight : array, (n_rows,), or str, optional
            The weight of each row. If all weights are whole numbers, a row of weight w counts as w
            rows. Otherwise they are scaled to a mean of 1 before they are combined with a prior. If
            X is a file, a LazyFrame or an xarray cube, you can give the name of a column of
            weights. A warm start uses that column again, unless you pass False.
        labels : array, (n_rows,), or str, optional
            The component of each row for which it is known, as a number from 0 or as text. Mark the
            other rows with −1, NaN or None. As for the weights, you can give a column's name.
            `component_names_` records which component each text stands for.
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
        """Update the model with a batch of rows, by one step of online EM, and return it.

        If the model is not fitted yet, this runs `fit` on the batch. After an update, counts such
        as `n_rows_` cover all batches so far, and scores such as `log_likelihood_` cover only this
        batch. If the model has `groups`, all rows of a group must come in the same batch.

        Parameters
        ----------
        X, y, sample_weight, labels
            These have the same meaning as in `fit`.
        batch_id : str, optional
            A name for the batch. If the model has already seen this name, the batch is ignored, so
            a job can safely be run twice.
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
        """Fit the model, and return the label of each row of X.

        The arguments are those of `fit`. A row whose component is given in `labels` gets that
        component. Any other row gets its most probable one.
        """
        X = self._open_to_fit(X, others=[sample_weight, labels])
        return training_labels(self.fit(X, y, sample_weight, labels=labels), X, labels)

    def predict(self, X: Any) -> AnyArray:
        """Return each row's label, which is the number of its most probable component.

        The result has the shape (n_rows,), and is lazy if X is. A row that is left out because of
        its missing or invalid values gets the label −1.
        """
        return self._predict(LABELS, X)

    def predict_proba(self, X: Any) -> AnyArray:
        """Return the probability that each row came from each component.

        These probabilities are called responsibilities. The result has the shape (n_rows, K), and
        is lazy if X is.
        """
        return self._predict(PROBABILITIES, X)

    def score_samples(self, X: Any) -> AnyArray:
        """Return each row's log-density under the model.

        The result has the shape (n_rows,), and is lazy if X is. k-means has no density, so it
        returns the negative of each row's free energy. For hard k-means, that is minus the squared
        distance to the nearest centre.
        """
        return self._predict(SCORES, X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the weighted mean of `score_samples`, from one read of X. Higher is better."""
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
        """Return each row's `label` and `log_density`, and any further results that you ask for.

        All results come from one read of X, and they are lazy if X is.

        Parameters
        ----------
        keys : str or list of str, optional
            Columns of X, or levels of its index, to copy into the result with their types
            unchanged, such as an id. A key is also used as a feature only if the model has a column
            of that name.
        top : int
            If this is positive, the result has `top_labels` and `top_probabilities` for that many
            of each row's most probable components.
        probabilities : bool
            Whether to add `probabilities`, which has each row's probability of every component.
        percentile : bool
            Whether to add `percentile`, the percentage of the training rows that are at least as
            unusual as the row. A row that is impossible under the model then gets the percentile 0
            and the label −1.
        anomaly_rate : float, optional
            Adds `percentile` and the flag `anomaly`. The threshold is set so that this share of
            ordinary rows is flagged. An impossible row is always flagged.
        response : bool
            For a mixture of regressions, whether to return the `predicted` response in place of the
            results above. The keys are still copied. A table then needs no column for the response.
        by_component : bool
            With `response`, whether to add each component's own prediction as
            `predicted_by_component`.
        invalid : {"raise", "missing", "omit"}, optional
            How this call treats an invalid value. The default is the model's own setting.

        Returns
        -------
        Dataset, DataFrame or dict
            An xarray cube gives a Dataset, and a DataFrame gives a DataFrame with the same index.
            Other input gives a dict of arrays, whose method `compute` returns them in memory. The
            DataFrame and the dict have the method `save(path, partition_by=None, overwrite=False)`,
            which writes them to files.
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
        """Return a Series with the number of invalid values in each column, from one read of X.

        A value is invalid if the model cannot take it, such as a negative count. A row that is
        invalid as a whole counts in every column. This method only counts such values, even if
        `invalid` is "raise". It is useful beside a lazy result, which cannot warn about them.
        """
        fitted = fitted_model(self)
        options = run_options(self, invalid="omit" if self.invalid == "raise" else None)
        table = prediction_table(X, fitted, options)
        columns = list(table.given.schema.headings)
        counts = count_invalid(fitted.model, table, options)
        return pd.Series(counts.by_column(len(columns)), columns, name="n_invalid")

    def calibrate(self, X: Any, sample_weight: Any = None) -> Self:
        """Measure percentiles and drift against the rows of X from now on, and return the model.

        This reads X once, and does not change the components. By default, percentiles come from a
        sample of the training rows. Calibrate on more rows if you need a smaller `anomaly_rate`
        than that sample supports.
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
        """Test whether the rows of X differ from the training rows, from one read of X.

        A change is reported only if it exceeds its limit and is also statistically significant.

        Parameters
        ----------
        max_score_shift : float
            The limit for the Kolmogorov–Smirnov distance between the old and new anomaly scores,
            which are usually the rows' log-densities.
        max_share_shift : float
            The limit for the share of the rows that would have to change cluster to restore the
            clusters' old sizes. It is also the limit for a rise in a column's share of missing or
            invalid values.
        max_column_shift : float
            The limit for the shift of a column's mean, in standard deviations within a cluster. It
            is also the limit for the logarithm of the ratio of the new and old deviations.
        effective_size : float, optional
            The number of observations that the rows count as. By default it follows from their
            number and their weights.

        Returns
        -------
        Drift
            Its field `drifted` says whether anything has changed, and `reasons` has a sentence for
            each finding. `drifted_columns` names the columns that have changed, and `columns` is a
            DataFrame with the figures of every column.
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
        variables: Any = None,
        sample_weight: Any = None,
        *,
        hard: bool = False,
        categorical: Any = (),
    ) -> Any:
        """Return the `mean`, `std` and `weight` of any variables in each cluster, from one read.

        For a variable of text or categories, the result has the share of each level. If the model
        has `groups`, each group counts once, and its weight is divided equally among its rows that
        have a value.

        The figures ignore that some rows may be in the wrong cluster, so clusters that overlap look
        more alike than they are. The method `outcomes` corrects for that.

        Parameters
        ----------
        variables : names, array, Series, DataFrame, DataArray, Dataset, or dict of such values
            The variables to describe. A name refers to a column, variable or coordinate of X, which
            need not be in the model. A row with a NaN is left out for that variable alone. A lazy
            categorical variable is read once more, to find its levels. The default is the model's
            own columns, except that of any `groups`. Those are read as the model reads them, so an
            invalid value among numbers is skipped if `invalid` allows it.
        hard : bool
            If True, each row counts only for its most probable component. By default it is shared
            among the components by its responsibilities.
        categorical : name or list of names
            The variables to treat as categories although they hold numbers.

        Returns
        -------
        Dataset or DataFrame
            An xarray cube gives a Dataset with the dimensions `statistic` and `component`. Other
            input gives a DataFrame with a row for each component. Its columns are labelled
            (variable, statistic) or (variable, level).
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
        """Return each component's mean in the units of the input, with any preprocessing undone.

        The result is a DataArray or Dataset if the model was fitted to an xarray cube, and a
        DataFrame if the columns had names. Otherwise it is an array of shape (K, d). For a
        categorical column, it gives the most probable level.
        """
        return original_means(fitted_model(self))

    def preprocessed(self, X: Any) -> AnyArray:
        """Return the model's columns of X after the `preprocess` steps, lazily if X is lazy."""
        return preprocessed_rows(prediction_table(X, fitted_model(self), run_options(self)))

    def align_to(self, reference: Any) -> Alignment:
        """Renumber the components in place, so that they match those of another model.

        No data is read. The two models are compared on the columns that have the same name in both.

        Parameters
        ----------
        reference : fitted estimator
            The model whose numbers to take. It may have another family, other preprocessing, other
            columns and another number of components.

        Returns
        -------
        Alignment
            It has each component's `overlap` with its counterpart, and lists the components that
            have `moved`, are `new` or have `vanished`. `order` gives the old numbers, and `columns`
            names the columns that were compared.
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
                f"The model has only {format_count(after.n_components, 'component')}, so the "
                f"reference's component numbers {old} have become {new}. Fit {other.n_components} "
                "components to keep the numbers."
            )
            issue_warnings([InputWarning(message)])
        return alignment

    def save(self, path: Location) -> None:
        """Write the fitted model and its settings to one `.npz` file, at a path or a URL.

        The write is atomic, so it never leaves half a file. `daskem.load` reads the model back.
        """
        save_model(saved_model(self), path)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the settings by name. Credentials in a checkpoint's URL are hidden in print."""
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
                    f"partial_fit continues the last fit, whose {name} was {value!r} and is now "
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
        raise NotFittedError(
            f"The model has no {name}. If you set the parameters by hand, set that one too. "
            "Otherwise, call fit."
        )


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
