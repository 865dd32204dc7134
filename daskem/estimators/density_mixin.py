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
        """The number of free parameters, with the weights and without any that are fixed."""
        fitted = fitted_model(self)
        assert fitted.density is not None
        try:
            return int(n_free_parameters(fitted.density, fitted.n_columns))
        except NotImplementedError as error:  # a user's family need not tell, and `hasattr` works
            raise AttributeError(f"The model has no n_parameters_. {error}") from None

    def sample(
        self: Any, n_samples: int = 1, *, chunks: int | None = None
    ) -> tuple[AnyArray, AnyArray]:
        """Draw rows, (n_samples, n_columns), and the components that they came from.

        Both are Dask arrays if `chunks`, the rows in each chunk, is given, or if the rows would
        take over 1 GiB. The values depend on `random_state`, and not on `chunks`. Any
        preprocessing is undone.
        """
        return sample_model(
            fitted_model(self),
            arguments.integer("n_samples", n_samples, 1),
            seed=arguments.seed(self.random_state),
            chunk_rows=None if chunks is None else arguments.integer("chunks", chunks, 1),
        )

    def aic(self: Any, X: Any, sample_weight: Any = None, *, labels: Any = None) -> float:
        """Return −2 ln L + 2p. Lower is better. L includes known labels, as it does for `bic`."""
        fitted, options = fitted_model(self), run_options(self)
        table = scoring_table(X, fitted, options, sample_weight=sample_weight, labels=labels)
        return mixture_likelihood(fitted, table, options).aic

    def bic(self: Any, X: Any, sample_weight: Any = None, *, labels: Any = None) -> float:
        """Return −2 ln L + p ln n, where n is the sum of the weights. Lower is better.

        L is the likelihood of the rows together with their known `labels`. The rows that the model
        was last fitted to have the labels of that fit, unless others are given.
        """
        fitted, options = fitted_model(self), run_options(self)
        table = scoring_table(X, fitted, options, sample_weight=sample_weight, labels=labels)
        return mixture_likelihood(fitted, table, options).bic

    def sabic(self: Any, X: Any, sample_weight: Any = None, *, labels: Any = None) -> float:
        """Return the sample-size adjusted BIC, −2 ln L + p ln((n + 2) / 24). Lower is better."""
        fitted, options = fitted_model(self), run_options(self)
        table = scoring_table(X, fitted, options, sample_weight=sample_weight, labels=labels)
        return mixture_likelihood(fitted, table, options).sabic

    def caic(self: Any, X: Any, sample_weight: Any = None, *, labels: Any = None) -> float:
        """Return the consistent AIC, −2 ln L + p (ln n + 1). Lower is better."""
        fitted, options = fitted_model(self), run_options(self)
        table = scoring_table(X, fitted, options, sample_weight=sample_weight, labels=labels)
        return mixture_likelihood(fitted, table, options).caic

    def icl(self: Any, X: Any, sample_weight: Any = None, *, labels: Any = None) -> float:
        """Return BIC − 2 Σ ln max_k φ(k), which also punishes overlap. Lower is better."""
        fitted, options = fitted_model(self), run_options(self)
        table = scoring_table(X, fitted, options, sample_weight=sample_weight, labels=labels)
        return classification_likelihood(fitted, table, options).bic

    def entropy(self: Any, X: Any, sample_weight: Any = None, *, labels: Any = None) -> float:
        """Return the relative entropy, 1 − Σ −φ ln φ / (n ln K), or NaN for one component.

        It is 1 if every row's component is certain, and 0 if all are equally likely for every row.
        A row whose label is among the given `labels` is certain.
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
        """Test this model's K components against K + 1, by a parametric bootstrap.

        Both sizes are fitted to X, and then to each replicate that is drawn from the smaller fit.
        All those fits have this model's settings, but none of its starting values. The replicates
        are drawn within the passes over X, and share them.

        Parameters
        ----------
        sample_weight : array, (n_rows,), optional
            Frequencies. A row of weight w stands for w independent rows, and takes their time.
        n_replicates : int
            The lowest possible p-value is 1 / (1 + n_replicates).
        random_state : int, RandomState or Generator, optional
            Decides the replicates. By default it is the model's own.

        Returns
        -------
        LikelihoodRatioTest
            It has the `statistic`, those of the `replicates`, the `p_value` and the `larger_model`.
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
        """Compare the components on variables outside the model, by the BCH method, in two passes.

        Unlike those of `describe`, the means and shares are corrected for classification error.

        Parameters
        ----------
        variables : names, array, Series, DataFrame, or dict of such values
            As for `describe`. A missing value leaves its row out for that variable alone. With
            `groups`, the rows of a group that have a value must all have the same one.
        categorical : name or list of names
            The variables that hold levels although they are numbers.
        model_error : bool
            Whether the standard errors include the uncertainty of the model's own parameters. That
            costs about two E-steps for each parameter, on a sample if the rows are many.

        Returns
        -------
        ClassOutcomes
            Its `estimates` are a table of each component's means and shares with their errors, and
            its `tests` a table of Wald tests that the components do not differ.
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
