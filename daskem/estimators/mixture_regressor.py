"""A mixture of regressions in the form of a scikit-learn regressor."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from daskem.core import arguments
from daskem.core.columns.schema import read_columns
from daskem.errors import ArgumentError, DataError, format_list
from daskem.estimators.base import fitted_model, run_options, saved_model
from daskem.estimators.mixture import Mixture
from daskem.estimators.presentation import hide_credentials
from daskem.families.regression.family import Regression
from daskem.inputs.frames import is_frame
from daskem.io.paths import Location
from daskem.kernels.arrays import AnyArray
from daskem.workflows.inference.results import StandardErrors
from daskem.workflows.inference.summary import Summary
from daskem.workflows.model_files import save_model
from daskem.workflows.r_squared import r_squared
from daskem.workflows.response import predict_response
from daskem.workflows.tables.regression import regression_table, with_response

_FAMILY_SETTINGS = "distribution", "shared", "categorical"


class MixtureRegressor(RegressorMixin, BaseEstimator):
    """A mixture of regressions of y on all columns of X, as a scikit-learn regressor.

    It fits the same model as `Mixture` with the family `Regression`. Use those two classes if you
    need an offset, binomial trials, covariates or groups. The parameters that are not listed here
    are the same as for `GaussianMixture`.

    Parameters
    ----------
    n_components : int
        The number of regressions, K.
    distribution : {"gaussian", "poisson", "binomial"}
        The distribution of y, for a linear, a Poisson or a logistic regression.
    shared : list of names or positions
        The columns whose coefficients are the same in every component.
    categorical : list of names or positions
        The numeric columns to treat as categorical. Text and pandas categories always are.
    missing : {"raise", "omit"}
        Whether a row with a missing value in X or y raises an error or is left out.

    Attributes
    ----------
    weights_ : array, (K,)
        The share of the rows that each component explains.
    intercept_ : array, (K,)
        The intercept of each component.
    coef_ : array, (K, p)
        The p coefficients of each component.
    terms_ : list
        The name of each coefficient. A categorical column has one for each level except its first.
    variances_ : array, (K,)
        The residual variance of each component. Only a Gaussian regression has this attribute.
    mixture_ : Mixture
        The underlying fitted model. Its methods take one table that holds both X and y.
    """

    def __init__(
        self,
        n_components: int = 1,
        *,
        distribution: str = "gaussian",
        shared: Sequence[Any] = (),
        categorical: Sequence[Any] = (),
        tol: float | Literal["auto"] = "auto",
        max_iter: int = 500,
        n_init: int = 1,
        random_state: Any = None,
        verbose: int = 0,
        missing: str = "raise",
        invalid: str = "raise",
        cache: bool | Literal["auto"] = "auto",
        checkpoint: Location | None = None,
    ) -> None:
        self.n_components = n_components
        self.distribution = distribution
        self.shared = shared
        self.categorical = categorical
        self.tol = tol
        self.max_iter = max_iter
        self.n_init = n_init
        self.random_state = random_state
        self.verbose = verbose
        self.missing = missing
        self.invalid = invalid
        self.cache = cache
        self.checkpoint = checkpoint

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model by EM.

        Parameters
        ----------
        X : array, DataFrame or path, (n_rows, n_columns)
            The predictors. An array or a DataFrame may be in memory or a Dask collection.
        y : array or Series, (n_rows,), or str
            The response, or the name of the column of X that holds it.
        sample_weight : array, (n_rows,), optional
            The weight of each row, as for `Mixture.fit`.
        """
        settings = self.get_params(deep=False)
        of_family = {name: settings.pop(name) for name in _FAMILY_SETTINGS}
        named = [
            *read_columns("shared", self.shared),
            *read_columns("categorical", self.categorical),
        ]
        found = regression_table(X, y, named=named, weights=sample_weight)
        family = Regression(found.response, found.predictors, **of_family)
        mixture = Mixture(family, **settings).fit(found.table, sample_weight=sample_weight)
        return self._set_mixture(mixture)

    def predict(self, X: Any, *, by_component: bool = False) -> AnyArray:
        """Return the expected response of each row, (n_rows,), averaged over the components.

        With `by_component=True`, return each component's own prediction, (n_rows, K). For a
        binomial response, the prediction is a probability. If X is lazy, the result is too.
        """
        mixture = self._current_mixture()
        return predict_response(
            fitted_model(mixture),
            X,
            replace(run_options(mixture), title=type(self).__name__),
            by_component=arguments.flag("by_component", by_component),
            is_response_last=True,
        )

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the R² of the predictions. X and y may be of any kind that `fit` takes.

        The prediction is an average over the components, so R² says little about how many
        components there are. Use `bic` to choose their number.
        """
        mixture = self._current_mixture()
        options = replace(run_options(mixture), title=type(self).__name__)
        table = self._table(X, y)
        return r_squared(fitted_model(mixture), table, options, sample_weight=sample_weight)

    def responsibilities(self, X: Any, y: Any) -> AnyArray:
        """Return the probability that each row belongs to each component, (n_rows, K).

        It depends on the response y as well as on X. If X is lazy, the result is too.
        """
        return self._current_mixture().predict_proba(self._table(X, y))

    def bic(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the Bayesian information criterion, −2 ln L + p ln n. Lower is better.

        L is the likelihood of y given X, p is the number of parameters, and n is the number of
        rows, or the sum of their weights.
        """
        return self._current_mixture().bic(self._table(X, y), sample_weight)

    def standard_errors(
        self, X: Any, y: Any, method: str = "hessian", **options: Any
    ) -> StandardErrors:
        """Return the standard error of every estimate, given the X and y of the fit.

        The options and the result are those of `Mixture.standard_errors`.
        """
        return self._current_mixture().standard_errors(self._table(X, y), method, **options)

    def summary(self, errors: StandardErrors | None = None, *, level: float = 0.95) -> Summary:
        """Return a table of each component's estimates, as `Mixture.summary` does."""
        return self._current_mixture().summary(errors, level=level)

    def save(self, path: Location) -> None:
        """Save the fitted model to one `.npz` file, atomically. `daskem.load` reads it back."""
        saved = saved_model(self._current_mixture())
        save_model(replace(saved, estimator=MixtureRegressor.__name__), path)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the settings by name. A checkpoint's URL does not print its credentials."""
        return hide_credentials(super().get_params(deep))

    @classmethod
    def _of(cls, mixture: Mixture) -> Self:
        """Return the regressor whose fit made this mixture."""
        settings = mixture.get_params(deep=False) | vars(mixture.family)
        return cls(**{name: settings[name] for name in cls._get_param_names()})._set_mixture(
            mixture
        )

    def _set_mixture(self, mixture: Any) -> Self:
        """Set the fitted attributes from a fitted mixture."""
        family, params = mixture.family_, mixture.params_
        attributes = {
            "mixture_": mixture,
            "weights_": mixture.weights_,
            "intercept_": params.intercepts,
            "coef_": params.coefficients,
            "terms_": family.terms,
            "variances_": getattr(params, "variances", None),
            "n_features_in_": len(family.predictors),
            "feature_names_in_": None,
        }
        if hasattr(mixture, "feature_names_in_"):
            attributes["feature_names_in_"] = np.array(family.design.names, dtype=object)
        for name in ("n_iter_", "converged_", "log_likelihood_", "n_parameters_"):
            attributes[name] = getattr(mixture, name)
        for name, value in attributes.items():
            self.__dict__.pop(name, None)
            if value is not None:
                setattr(self, name, value)
        return self

    def _current_mixture(self) -> Mixture:
        """Return the fitted mixture, with the current rules for missing and invalid values."""
        check_is_fitted(self)
        mixture: Mixture = vars(self)["mixture_"]
        return mixture.set_params(missing=self.missing, invalid=self.invalid)

    def _table(self, X: Any, y: Any) -> Any:
        """Return X with y as the column that the fitted mixture knows as its response."""
        mixture = vars(self)["mixture_"]
        response = mixture.family_.response
        table, found = with_response(X, y, label=response)
        n_expected = len(mixture.family_.predictors)
        if not isinstance(y, str) and not is_frame(table) and table.shape[1] != n_expected + 1:
            raise DataError(  # the mixture's own message would count y
                f"X has {table.shape[1] - 1} features, but {type(self).__name__} is expecting "
                f"{n_expected} features as input. Pass the columns of the fit, in the same order."
            )
        names = list(getattr(mixture, "feature_names_in_", [response]))
        if found != response and names[-1] != response:  # then positions would pair them wrongly
            raise ArgumentError(f"Pass a table with the columns of the fit, {format_list(names)}.")
        return table
