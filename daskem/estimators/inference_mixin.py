"""The methods that say how precise the estimates of a fit by EM are."""

from typing import Any

from daskem.core import arguments
from daskem.errors import ArgumentError, StandardErrorWarning
from daskem.estimators.base import fitted_model, issue_warnings, run_options
from daskem.model.inference.coordinates import Coordinates
from daskem.model.inference.fields import column_names
from daskem.workflows.inference.errors import METHODS, ErrorRequest, standard_errors
from daskem.workflows.inference.results import StandardErrors, read_level
from daskem.workflows.inference.summary import Summary, are_errors_of, summarize
from daskem.workflows.tables.preparation import scoring_table

_MAX_REPLICATES = 10_000  # whose runs of EM are all in memory at once


class InferenceMixin:
    """Adds standard errors and a summary to an `EMEstimator`."""

    def standard_errors(
        self: Any,
        X: Any,
        method: str = "hessian",
        *,
        sample_weight: Any = None,
        labels: Any = None,
        n_replicates: int = 100,
        random_state: Any = None,
    ) -> StandardErrors:
        """Return the standard error of every estimate.

        An estimate that lies on the boundary of its range, or that the data do not identify, gets
        NaN and a warning. `summary` shows the errors that you computed last, until the model
        changes.

        Parameters
        ----------
        X : array, DataFrame or path
            The rows that the model was fitted to.
        method : {"hessian", "sandwich", "bootstrap"}
            "hessian" inverts the observed information. "sandwich" gives robust errors, which stay
            valid if the clusters do not have the family's shape. Both usually read the data once.
            "bootstrap" fits the model again to resamples of the rows, or of the groups.
        sample_weight : array, (n_rows,), optional
            The weights that you gave to `fit`. Fractional weights need "sandwich" or "bootstrap".
            Whole numbers count as frequencies. So if yours are rounded survey weights, divide them
            by their mean, both for the fit and here.
        labels : array, (n_rows,), optional
            The known labels that you gave to `fit`.
        n_replicates : int
            The number of resamples in the bootstrap.
        random_state : int, optional
            The seed of the resamples. The default is the model's own `random_state`.

        Returns
        -------
        StandardErrors
            It has an array of errors for each kind of parameter, such as `weights` and `means`.
            Its `intervals` gives confidence intervals, and its `to_frame` gives one table of all.
        """
        fitted, options = fitted_model(self), run_options(self)
        method = arguments.choice("method", method, METHODS)
        if arguments.integer("n_replicates", n_replicates, 2) > _MAX_REPLICATES:
            raise ArgumentError(
                f"n_replicates must be at most {_MAX_REPLICATES:,}, but got {n_replicates:,}."
            )
        if self.effective_size is not None:
            raise ArgumentError(
                "Standard errors use the actual number of rows, but effective_size is "
                f"{self.effective_size!r}. Set it to None. If the weights are rounded survey "
                "weights, divide them by their mean."
            )
        random_state = self.random_state if random_state is None else random_state
        request = ErrorRequest(
            method=method,
            n_replicates=int(n_replicates),
            seed=arguments.seed(random_state) if method == "bootstrap" else 0,
            cache=arguments.choice("cache", self.cache, ("auto", True, False)),
        )
        columns = column_names(fitted)
        coordinates = Coordinates.of(fitted.model, columns)  # which refuses before X is opened
        table = scoring_table(X, fitted, options, sample_weight=sample_weight, labels=labels)
        errors = standard_errors(
            fitted, coordinates, table, options, request=request, columns=columns
        )
        self._last_errors = errors
        issue_warnings(map(StandardErrorWarning, errors.problems))
        return errors

    def summary(self: Any, errors: StandardErrors | None = None, *, level: float = 0.95) -> Summary:
        """Return a table for each component, with its size and its estimates. No data is read.

        Print the result, show it in a notebook, or call its `to_frame`. For a covariance matrix,
        the summary shows only the diagonal.

        Parameters
        ----------
        errors : result of `standard_errors`, optional
            The standard errors to show, with their intervals and flags. The default is the errors
            that you computed last, unless the model has changed since.
        level : float
            The confidence level of the intervals.
        """
        fitted, level = fitted_model(self), read_level(level)
        if errors is None:
            last = getattr(self, "_last_errors", None)
            errors = last if last is not None and are_errors_of(last, fitted) else None
        elif not isinstance(errors, StandardErrors):
            raise ArgumentError(
                f"errors must be what standard_errors returned, but got {errors!r}. Pass "
                "model.standard_errors(X)."
            )
        elif not are_errors_of(errors, fitted):
            raise ArgumentError(
                "These errors were computed for other estimates than the model's current ones. "
                "Call standard_errors again."
            )
        return summarize(fitted, errors, level)
