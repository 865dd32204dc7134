"""What the estimators of a probability density add."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from daskem.core import arguments
from daskem.em.degeneracy import not_identified
from daskem.em.fit import FitState
from daskem.em.iteration.plain import EMState
from daskem.engine.generation import generate
from daskem.engine.table import Table
from daskem.errors import DegenerateFitWarning
from daskem.estimators.online import OnlineEstimator
from daskem.families import capabilities
from daskem.families.fields import parameters
from daskem.kernels.arrays import Array, working_dtype
from daskem.model.mixture import Model
from daskem.passes.classification import Classification
from daskem.passes.e_step import EStep
from daskem.passes.reduction import Reduction
from daskem.passes.validation import RowValidator
from daskem.workflows.tables.known_labels import WithoutLabels

# By the bytes of a float: other chunks or another processor change a total score by less than this
# share, and other rows change it by more.
_SAME_SCORE = {8: 1e-10, 4: 1e-6}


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

    def _keep(self, run: EMState) -> None:
        super()._keep(run)
        assert run.summary is not None
        self.log_likelihood_ = run.summary.score
        self.lower_bound_, self.lower_bounds_ = run.history[-1], list(run.history[1:])

    def _keep_model(self, model: Model) -> None:
        self.weights_ = model.rule.proportions(model.weights)

    @abstractmethod
    def _description(self) -> str: ...

    def _results(self) -> dict[str, Any]:
        noise = {"noise_weight": vars(self)["noise_weight_"]} if self._model().has_noise else {}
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
        family, k, d = model.family, model.n_regular, self._n_columns()
        described = parameters(family, k, d)
        held = sum(
            described[name].n_free * int(mask[:k].sum()) // k for name, mask in model.fixed.items()
        )
        return (
            capabilities.n_parameters(family, k, d)
            - held
            + model.rule.n_parameters(model.n_components)
        )

    def _not_identified(self, table: Table) -> list[str]:
        """Say so if the columns cannot tell the components apart, and no known labels do."""
        n_outcomes = capabilities.outcomes(self._density().family, self._n_columns()).total
        if np.isinf(n_outcomes) or "labels" in table.extras:
            return []
        return not_identified(self._n_parameters(), n_outcomes)

    def _fit_warnings(self, progress: FitState, table: Table) -> Iterator[Warning]:
        yield from super()._fit_warnings(progress, table)
        yield from map(DegenerateFitWarning, self._not_identified(table))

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

    def aic(self, X: Any, sample_weight: Any = None, *, labels: Any = None) -> float:
        """Return −2 ln L + 2p. Lower is better. L includes known labels, as it does for `bic`."""
        _, score = self._log_likelihood(self._table(X, sample_weight, labels))
        return float(-2 * score + 2 * self._n_parameters())

    def bic(self, X: Any, sample_weight: Any = None, *, labels: Any = None) -> float:
        """Return −2 ln L + p ln n, where n is the sum of the weights. Lower is better.

        L is the likelihood of the rows together with their known `labels`. The rows that the model
        was last fitted to have the labels of that fit, unless others are given.
        """
        weight, score = self._log_likelihood(self._table(X, sample_weight, labels))
        return float(-2 * score + self._n_parameters() * np.log(weight))

    def icl(self, X: Any, sample_weight: Any = None, *, labels: Any = None) -> float:
        """Return BIC − 2 Σ ln max_k φ(k), which also punishes overlap. Lower is better."""
        table = self._table(X, sample_weight, labels)
        totals = self._total(table, self._density(), Classification)
        weight, score = totals.weight, totals.log_likelihood
        score = self._with_training_labels(table, "classified", weight, score)
        return float(-2 * score + self._n_parameters() * np.log(weight))

    def _log_likelihood(self, table: Table) -> tuple[float, float]:
        """Return the rows' weight and their log-likelihood."""
        summary = self._total(table, self._density())
        score = self._with_training_labels(table, "mixed", summary.weight, summary.score)
        return summary.weight, score

    def _with_training_labels(self, table: Table, kind: str, weight: float, score: float) -> float:
        """Return a score with the labels of the last fit, if it shows that these are its rows."""
        if "labels" in table.extras or not hasattr(self, "label_scores_"):
            return score
        without_labels, with_labels = self.label_scores_[kind]
        tolerance = _SAME_SCORE[working_dtype(table.rows.dtype).itemsize]
        stored = self.label_scores_["weight"], without_labels
        return with_labels if np.allclose((weight, score), stored, tolerance, 0) else score

    def _finish(self, table: Table) -> None:
        """Score rows that have known labels both with and without them, for the criteria."""
        self.__dict__.pop("label_scores_", None)
        if "labels" not in table.extras:
            return
        model = self._density()

        def kernels(validator: RowValidator) -> list[Reduction]:
            mixed, classified = EStep(model, validator), Classification(model, validator)
            return [WithoutLabels(mixed), mixed, WithoutLabels(classified), classified]

        _, free, known, free_classified, known_classified = self._totals(table, model, kernels)
        self.label_scores_: dict[str, Any] = {
            "weight": known.weight,
            "mixed": [free.score, known.score],
            "classified": [free_classified.log_likelihood, known_classified.log_likelihood],
        }
        self.n_passes_ += 1
