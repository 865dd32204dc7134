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
        """Return the standard error of every estimate, given the rows that the model was fitted to.

        The result has `weights` and an attribute for each field, such as `means`, and the methods
        `intervals` and `to_frame`. An estimate that lies on a boundary or is not identified gets
        NaN and a warning. `summary` shows the last errors until the model changes.

        Parameters
        ----------
        method : {"hessian", "sandwich", "bootstrap"}
            "hessian" inverts the observed information, in one pass. "sandwich" also holds if the
            components have another shape than the family's. "bootstrap" repeats the fit on
            resamples of the rows or the groups, all of which share each pass.
        sample_weight, labels
            Those of the fit. Whole weights are frequencies, so divide rounded survey weights by
            their mean. Fractional weights need "sandwich" or "bootstrap".
        n_replicates : int
            The number of resamples of the bootstrap.
        random_state : int, optional
            Decides the resamples. By default the model's own does.
        """
        fitted, options = fitted_model(self), run_options(self)
        method = arguments.choice("method", method, METHODS)
        if arguments.integer("n_replicates", n_replicates, 2) > _MAX_REPLICATES:
            raise ArgumentError(
                f"n_replicates must be at most {_MAX_REPLICATES:,}, but got {n_replicates:,}."
            )
        if self.effective_size is not None:
            raise ArgumentError(
                "Standard errors count the rows themselves, and not an effective_size. Set that to "
                "None. If the weights are rounded survey weights, divide them by their mean."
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

        Print the result, let a notebook show it, or call its `to_frame`. Of a covariance matrix it
        holds only the diagonal.

        Parameters
        ----------
        errors : result of `standard_errors`, optional
            Adds errors, intervals and flags. By default they are the last that were computed, if
            the model has not changed since.
        level : float
            That of the confidence intervals.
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
                "These errors belong to other estimates than the model has now. Call "
                "standard_errors again."
            )
        return summarize(fitted, errors, level)
