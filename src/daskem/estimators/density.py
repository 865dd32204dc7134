"""What the estimators of a probability density add."""

from abc import abstractmethod
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from daskem.em.model import Model
from daskem.em.textbook import Run
from daskem.engine.generation import generate
from daskem.engine.passes import Classification
from daskem.estimators import arguments
from daskem.estimators.online import OnlineEstimator
from daskem.kernels.arrays import Array


class DensityEstimator(OnlineEstimator):
    n_components: int
    n_init: int
    init_params: str
    selection_: dict[str, Any]  # if a search chose it

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "density_estimator"
        return tags

    def _k(self) -> int:
        return arguments.integer("n_components", self.n_components, 1)

    def _keep(self, run: Run) -> None:
        super()._keep(run)
        assert run.summary is not None
        self.log_likelihood_ = run.summary.score
        self.lower_bound_, self.lower_bounds_ = run.history[-1], list(run.history[1:])

    def _keep_model(self, model: Model) -> None:
        self.weights_ = model.rule.proportions(model.weights)

    @abstractmethod
    def _description(self) -> str: ...

    def _results(self) -> dict[str, Any]:
        noise = (
            {"noise_weight": vars(self)["noise_weight_"]} if self._model().family.n_extra else {}
        )
        return {
            "description": self._description(),
            "weights": self.weights_.tolist(),
            "log_likelihood": getattr(self, "log_likelihood_", None),
            **noise,
        }

    def _density(self) -> Model:
        """Return the model whose parameters are the fitted ones, and not a posterior."""
        return self._model()

    def _n_parameters(self) -> int:
        model = self._density()
        family, k, d = model.family, model.n_components - model.family.n_extra, self._n_columns()
        counts = family.free_counts(k, d)
        held = sum(counts[name] * int(mask[:k].sum()) // k for name, mask in model.fixed.items())
        return family.n_parameters(k, d) - held + model.rule.n_parameters(model.n_components)

    def sample(self, n_samples: int = 1, *, chunks: int | None = None) -> tuple[Array, Array]:
        """Draw rows, (n_samples, n_columns), and the components that they came from.

        Both are Dask arrays if `chunks`, the rows in each chunk, is given, or if the rows would
        take over 1 GiB. The values depend on `random_state`, and not on `chunks`. Any
        preprocessing is undone.
        """
        check_is_fitted(self)
        return generate(
            self._density(),
            self._steps(),
            arguments.integer("n_samples", n_samples, 1),
            self._n_inputs(),
            arguments.seed(self.random_state),
            None if chunks is None else arguments.integer("chunks", chunks, 1),
        )

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """Return −2 ln L + 2p. Lower is better."""
        summary = self._total(self._table(X, sample_weight), self._density())
        return float(-2 * summary.score + 2 * self._n_parameters())

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """Return −2 ln L + p ln n, where n is the sum of the weights. Lower is better."""
        summary = self._total(self._table(X, sample_weight), self._density())
        return float(-2 * summary.score + self._n_parameters() * np.log(summary.weight))

    def icl(self, X: Any, sample_weight: Any = None) -> float:
        """Return BIC − 2 Σ ln max_k φ(k), which also punishes overlap. Lower is better."""
        weight, score = self._total(self._table(X, sample_weight), self._density(), Classification)
        return float(-2 * score + self._n_parameters() * np.log(weight))
