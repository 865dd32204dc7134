"""The methods of the estimators that have a probability density, which is all but k-means."""

from typing import Any

from daskem.core import arguments
from daskem.estimators.base import fitted_model, run_options
from daskem.kernels.arrays import AnyArray
from daskem.workflows.sample import sample_model
from daskem.workflows.score import classification_likelihood, mixture_likelihood
from daskem.workflows.tables.preparation import scoring_table


class DensityMixin:
    """Adds `sample` and the information criteria to an `EMEstimator`."""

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

    def icl(self: Any, X: Any, sample_weight: Any = None, *, labels: Any = None) -> float:
        """Return BIC − 2 Σ ln max_k φ(k), which also punishes overlap. Lower is better."""
        fitted, options = fitted_model(self), run_options(self)
        table = scoring_table(X, fitted, options, sample_weight=sample_weight, labels=labels)
        return classification_likelihood(fitted, table, options).bic

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.estimator_type = "density_estimator"
        return tags
