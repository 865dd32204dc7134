"""The method `impute`, which `Mixture` and the Gaussian mixtures share."""

from typing import Any

from daskem.estimators.base import fitted_model, run_options
from daskem.workflows.impute.tables import impute


class ImputeMixin:
    """Adds `impute` to an `EMEstimator` that has a density."""

    def impute(
        self: Any, X: Any, *, n_imputations: int | None = None, random_state: Any = None
    ) -> Any:
        """Return a copy of X in which each missing value is filled in from the rest of its row.

        A missing number gets its expected value, and a missing category gets its most probable
        level. A DataFrame gives a DataFrame of the same library, with all of its columns. Other
        input gives an array. The result is lazy if X is.

        The family must accept missing values, or be a `Regression`. Any noise component is left
        out. If the model has `groups`, the probabilities of a row's components come from its whole
        group.

        Parameters
        ----------
        n_imputations : int, optional
            If given, return a list of this many tables, in which the missing values are drawn at
            random. Each draw first picks a component for the row or its group. It then draws the
            missing values from that component, given the row's other values.
        random_state : int or generator, optional
            The seed of the draws, which do not depend on the chunks of X. The default is the
            estimator's own `random_state`.
        """
        return impute(
            fitted_model(self),
            X,
            run_options(self),
            n_imputations=n_imputations,
            random_state=self.random_state if random_state is None else random_state,
        )
