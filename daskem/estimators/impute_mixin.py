"""The method `impute`, which `Mixture` and the Gaussian mixtures share."""

from typing import Any

from daskem.estimators.base import fitted_model, run_options
from daskem.workflows.impute.tables import impute


class ImputeMixin:
    """Adds `impute` to an `EMEstimator` that has a density."""

    def impute(
        self: Any, X: Any, *, n_imputations: int | None = None, random_state: Any = None
    ) -> Any:
        """Return X with each missing value filled in, given the rest of its row. Lazy if X is.

        A number gets its expectation, and a categorical column its likeliest level. A DataFrame
        comes back as one of the same library, with all of its columns, and anything else as an
        array. The family must marginalize missing values, or be a `Regression`. Any noise component
        is left out. With `groups`, a row has the responsibilities of its whole group.

        Parameters
        ----------
        n_imputations : int, optional
            Return a list of this many tables instead, whose missing values are drawn at random:
            first the component of a row or its group, and then the row's values given its others.
        random_state : int or generator, optional
            Repeats the draws, whatever the chunks of X are. By default it is the estimator's own.
        """
        return impute(
            fitted_model(self),
            X,
            run_options(self),
            n_imputations=n_imputations,
            random_state=self.random_state if random_state is None else random_state,
        )
