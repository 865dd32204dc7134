"""The methods of the estimators that have a probability density, which is all but k-means."""

from dataclasses import replace
from typing import Any

from sklearn.base import clone

from daskem.core import arguments
from daskem.estimators.base import EMEstimator, fitted_model, issue_warnings, run_options
from daskem.kernels.arrays import AnyArray
from daskem.model.estimates import n_free_parameters
from daskem.model.fitted import FittedModel
from daskem.workflows.fitting.likelihood_ratio import (
    LikelihoodRatioTest,
    check_testable,
    likelihood_ratio_test,
)
from daskem.workflows.fitting.tables import warm_start_table
from daskem.workflows.outcomes import ClassOutcomes, class_outcomes
from daskem.workflows.sample import sample_model
from daskem.workflows.score import classification_likelihood, mixture_likelihood, relative_entropy
from daskem.workflows.tables.preparation import scoring_table

# The settings that belong to one fit of K components, and so to none of a test's many fits.
_SETTINGS_OF_ONE_FIT = "weights_init", "means_init", "precisions_init", "params_init", "checkpoint"


class DensityMixin:
    """Adds `sample`, the means of choosing K, and `outcomes` to an `EMEstimator`."""

    @property
    def n_parameters_(self: Any) -> int:
        """The number of free parameters. It includes the weights, but no fixed parameter."""
        fitted = fitted_model(self)
        assert fitted.density is not None
        try:
            return int(n_free_parameters(fitted.density, fitted.n_columns))
        except NotImplementedError as error:  # a user's family need not tell, and `hasattr` works
            raise AttributeError(f"The model has no n_parameters_. {error}") from None

    def sample(
        self: Any, n_samples: int = 1, *, chunks: int | None = None
    ) -> tuple[AnyArray, AnyArray]:
        """Draw random rows from the model, in the units of the input before any preprocessing.

        The values depend on the estimator's `random_state`, and do not depend on `chunks`.

        Parameters
        ----------
        n_samples : int
            The number of rows to draw.
        chunks : int, optional
            If given, the results are Dask arrays with this many rows in each chunk. They are also
            Dask arrays if the rows would take over 1 GiB.

        Returns
        -------
        X : array, (n_samples, n_columns)
            The rows.
        labels : array, (n_samples,)
            The component that each row came from.
        """
        return sample_model(
            fitted_model(self),
            arguments.integer("n_samples", n_samples, 1),
            seed=arguments.seed(self.random_state),
            chunk_rows=None if chunks is None else arguments.integer("chunks", chunks, 1),
        )

    def aic(self: Any, X: Any, sample_weight: Any = None, *, labels: Any = None) -> float:
        """Return Akaike's information criterion, −2 ln L + 2p. Lower is better.

        L is the likelihood and p is the number of free parameters, as in `bic`.
        """
        fitted, options = fitted_model(self), run_options(self)
        table = scoring_table(X, fitted, options, sample_weight=sample_weight, labels=labels)
        return mixture_likelihood(fitted, table, options).aic

    def bic(self: Any, X: Any, sample_weight: Any = None, *, labels: Any = None) -> float:
        """Return the Bayesian information criterion, −2 ln L + p ln n. Lower is better.

        L is the likelihood of X, p is the number of free parameters, and n is the number of rows,
        or the sum of their weights.

        If you pass known `labels`, L is the likelihood of the rows together with those labels. If X
        is the data of the last fit and you pass none, the labels of that fit are used.
        """
        fitted, options = fitted_model(self), run_options(self)
        table = scoring_table(X, fitted, options, sample_weight=sample_weight, labels=labels)
        return mixture_likelihood(fitted, table, options).bic

    def sabic(self: Any, X: Any, sample_weight: Any = None, *, labels: Any = None) -> float:
        """Return the sample-size adjusted BIC, −2 ln L + p ln((n + 2) / 24). Lower is better.

        L, p and n are the same as in `bic`.
        """
        fitted, options = fitted_model(self), run_options(self)
        table = scoring_table(X, fitted, options, sample_weight=sample_weight, labels=labels)
        return mixture_likelihood(fitted, table, options).sabic

    def caic(self: Any, X: Any, sample_weight: Any = None, *, labels: Any = None) -> float:
        """Return the consistent AIC, −2 ln L + p (ln n + 1). Lower is better.

        L, p and n are the same as in `bic`.
        """
        fitted, options = fitted_model(self), run_options(self)
        table = scoring_table(X, fitted, options, sample_weight=sample_weight, labels=labels)
        return mixture_likelihood(fitted, table, options).caic

    def icl(self: Any, X: Any, sample_weight: Any = None, *, labels: Any = None) -> float:
        """Return the integrated completed likelihood (ICL). Lower is better.

        This is `bic` plus a penalty for clusters that overlap. Each row adds −2 ln r to the
        penalty, where r is the probability of its most probable component.
        """
        fitted, options = fitted_model(self), run_options(self)
        table = scoring_table(X, fitted, options, sample_weight=sample_weight, labels=labels)
        return classification_likelihood(fitted, table, options).bic

    def entropy(self: Any, X: Any, sample_weight: Any = None, *, labels: Any = None) -> float:
        """Return the relative entropy, which says how clearly the rows fall into clusters.

        It is 1 if every row's component is certain, and 0 if all components are equally probable
        for every row. The formula is 1 − H / ln K, where H is the mean entropy of a row's
        responsibilities. A row whose component is given in `labels` counts as certain. For a model
        with one component, the result is NaN.
        """
        fitted, options = fitted_model(self), run_options(self)
        table = scoring_table(X, fitted, options, sample_weight=sample_weight, labels=labels)
        return relative_entropy(fitted, table, options)

    def likelihood_ratio_test(
        self: Any,
        X: Any,
        sample_weight: Any = None,
        *,
        n_replicates: int = 99,
        random_state: Any = None,
    ) -> LikelihoodRatioTest:
        """Test whether X needs K + 1 components in place of this model's K.

        The test is a parametric bootstrap. Models of both sizes are fitted to X, and then to many
        simulated data sets, called replicates, that are drawn from the smaller fit. All these fits
        use this model's settings, except its starting values. The replicates are drawn while X is
        read, so they all share the same reads of X.

        Parameters
        ----------
        sample_weight : array, (n_rows,), optional
            The weights must be frequencies. A row of weight w stands for w independent rows, and
            takes as long to simulate as they would.
        n_replicates : int
            The number of replicates. The lowest possible p-value is 1 / (1 + n_replicates).
        random_state : int, RandomState or Generator, optional
            The seed of the replicates. The default is the model's own `random_state`.

        Returns
        -------
        LikelihoodRatioTest
            It has the `p_value`, the `statistic` of X, and the statistics of the `replicates`. Its
            `larger_model` is the fit of K + 1 components to X.
        """
        fitted = fitted_model(self)
        check_testable(fitted, has_fixed_values=bool(self._model_settings().get("fixed")))
        n_replicates = arguments.integer("n_replicates", n_replicates, 1)
        seed = arguments.seed(self.random_state if random_state is None else random_state)
        smaller = _unfitted_copy(self, fitted, fitted.n_components, seed=seed)
        larger = _unfitted_copy(self, fitted, fitted.n_components + 1, seed=seed)
        with self._fit_context("likelihood_ratio_test") as context:
            table = warm_start_table(X, fitted, context, sample_weight=sample_weight, labels=None)
            test, problems = likelihood_ratio_test(
                fitted,
                table,
                context,
                plans=[each._plan(table.modelled_schema) for each in (smaller, larger)],
                n_replicates=n_replicates,
                seed=seed,
            )
        larger._set_fitted(test.larger_model, larger._settings())
        issue_warnings(problems)
        return replace(test, larger_model=larger)

    def outcomes(
        self: Any,
        X: Any,
        variables: Any,
        sample_weight: Any = None,
        *,
        categorical: Any = (),
        model_error: bool = True,
    ) -> ClassOutcomes:
        """Compare the clusters on variables that are not in the model, from two reads of X.

        Unlike `describe`, this corrects the means and shares for rows that may be in the wrong
        cluster. It uses the method of Bolck, Croon and Hagenaars (BCH).

        Parameters
        ----------
        variables : names, array, Series, DataFrame, or dict of such values
            The variables to compare, given as for `describe`. A row with a missing value is left
            out for that variable alone. If the model has `groups`, a variable must not have
            different values within a group.
        categorical : name or list of names
            The variables to treat as categories although they hold numbers.
        model_error : bool
            Whether the standard errors include the uncertainty of the model's own parameters. This
            evaluates the model about twice for each parameter. For large data, it does so on a
            sample of the rows.

        Returns
        -------
        ClassOutcomes
            Its `estimates` are a table of each cluster's means and shares, with their standard
            errors. Its `tests` are a table of Wald tests of whether the clusters differ.
        """
        result, problems = class_outcomes(
            fitted_model(self),
            X,
            run_options(self),
            variables=variables,
            sample_weight=sample_weight,
            categorical=arguments.names("categorical", categorical),
            model_error=arguments.flag("model_error", model_error),
        )
        issue_warnings(problems)
        return result

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.estimator_type = "density_estimator"
        return tags


def _unfitted_copy(estimator: EMEstimator, fitted: FittedModel, k: int, *, seed: int) -> Any:
    """Return a new estimator of k components, with the settings of a fit but not its start.

    It keeps the fit's seed if there was one, so that on the same rows it repeats that fit.
    """
    settings = estimator._model_settings()
    settings |= {name: None for name in _SETTINGS_OF_ONE_FIT if name in settings}
    settings |= {"n_components": k, "warm_start": False}
    settings["random_state"] = seed if fitted.record is None else fitted.record.seed
    return clone(estimator._builtin_class()(**settings))
