"""The numbers behind the plots: of any family's components, and of a bounded sample of rows."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from daskem.core import arguments
from daskem.core.moments import Moments
from daskem.core.schema import Schema
from daskem.errors import ArgumentError
from daskem.estimators.base import EMEstimator, fitted_model, run_options
from daskem.families import Categorical, Gaussian, Product, capabilities
from daskem.families.composite.noise import WithNoise
from daskem.families.elliptical.base import Elliptical
from daskem.families.transformed import Transformed
from daskem.kernels.arrays import Array
from daskem.model.anomaly import simulated
from daskem.model.mixture import Model
from daskem.preprocessing import Standardize, schema_after, undone
from daskem.workflows.sample import LabelledSample, sample_table
from daskem.workflows.tables.matching import input_schema
from daskem.workflows.tables.preparation import scoring_table

_MOST_COMPONENTS = 50
_MOST_CELLS = 1 << 23  # of the sample, and of the rows drawn from all components
_MOST_INTEGRATED = 64  # columns; integrating out more costs their number cubed at each point


def fitted_estimator(model: Any) -> Any:
    """Return the estimator, or a search's best."""
    model = getattr(model, "best_estimator_", model)
    check_is_fitted(model)
    if not isinstance(model, EMEstimator):
        raise ArgumentError(f"model must be one of daskem's, but got {model!r}.")
    return model


class PlotData:
    """Columns are the model's, after any preprocessing. `in_units` undoes a standardisation."""

    def __init__(
        self, model: Any, X: Any = None, sample_weight: Any = None, max_rows: int = 1
    ) -> None:
        self.estimator = fitted_estimator(model)
        self.fitted = fitted = fitted_model(self.estimator)
        self.has_density = fitted.density is not None
        self.model: Model = fitted.density or fitted.model
        self.steps, self.family = fitted.inputs.steps, self.model.family
        self.k = fitted.n_components
        self.weights = fitted.weights / fitted.weights.sum()
        # A posterior's weights include the prior's pseudo-counts, and its counts do not.
        counts = fitted.model.weights if fitted.model.rule.prunes else fitted.weights
        n_rows = fitted.record.n_rows if fitted.record else 1e300
        held = counts[: self.k] / counts.sum() >= 0.5 / n_rows
        heaviest = np.argsort(-self.weights[: self.k], kind="stable")
        self.shown = np.sort(heaviest[: min(max(held.sum(), 1), _MOST_COMPONENTS)])
        labels = input_schema(fitted.inputs).labels
        schema = Schema(tuple(fitted.inputs.display_names), labels=labels)
        self.schema = schema_after(self.steps, schema)
        self.data = None if X is None else self._sample(X, sample_weight, max_rows)

    def _sample(self, X: Any, sample_weight: Any, max_rows: int) -> LabelledSample:
        options = run_options(self.estimator)
        table = scoring_table(X, self.fitted, options, sample_weight=sample_weight)
        size = min(arguments.integer("max_rows", max_rows, 1), max(_MOST_CELLS // table.width, 100))
        return sample_table(self.fitted, table, options, max_rows=size)

    def name(self, j: int) -> str:
        name = str(self.schema.names[j])
        return f"column {name}" if name.isdigit() else name

    def in_units(self, values: Array, j: int) -> Array:
        if not all(isinstance(step, Standardize) for step in self.steps):
            return values
        for step in reversed(self.steps):
            assert isinstance(step, Standardize)
            values = values * step.scale[j] + step.mean[j]
        return values

    def levels(self, j: int) -> Sequence[Any] | None:
        family = self.family
        while isinstance(family, Product):
            family, j = next((f, own.index(j)) for own, f in family.parts if j in own)
        return family.levels[j] if isinstance(family, Categorical) and family.levels else None

    @cached_property
    def numeric(self) -> list[int]:
        return [j for j in range(len(self.schema.names)) if self.levels(j) is None]

    @cached_property
    def draws(self) -> Array | None:
        """Rows of each component that is shown, (components, n, d), if the family draws any."""
        k, d = len(self.shown), len(self.schema.names)
        n = min(max(_MOST_CELLS // (k * d), 50), 20_000)
        labels, stats = self.shown.repeat(n), getattr(self.estimator, "statistics_", None)
        if not self.has_density and isinstance(stats, Moments):  # k-means knows only one spread
            spreads = np.sqrt(np.maximum(stats.variances, 0))
            rows = np.random.default_rng(0).normal(stats.mean[labels], spreads[labels])
        else:
            rows = simulated(self.model, labels)
        return None if rows is None else rows.reshape(k, n, d)

    def telling(self) -> list[int]:
        """Return the numeric columns, those that part the components best coming first."""
        if self.draws is None or not self.numeric:
            return self.numeric
        draws, weights = self.draws[:, :, self.numeric], self.weights[self.shown]
        within = np.average(draws.var(axis=1), 0, weights)
        between = _variance(draws.mean(axis=1), weights)
        order = np.argsort(-between / np.maximum(within + between, 1e-300), kind="stable")
        return [self.numeric[i] for i in order]

    def moments(self, columns: list[int]) -> tuple[Array, Array]:
        """Return the shown components' means and covariances in some columns."""
        family, params = self._bare, self.model.params
        if not self.has_density:
            return params.centres[self.shown][:, columns], np.zeros((len(self.shown), 2, 2))
        if isinstance(family, Elliptical) and not isinstance(family, Transformed):
            means, covariances = self._elliptical(columns)
            return means[self.shown], covariances[self.shown]
        draws = self._drawn()[:, :, columns]
        return draws.mean(axis=1), np.array([np.cov(own.T) for own in draws])

    def _elliptical(self, columns: list[int]) -> tuple[Array, Array]:
        family, params = self._bare, self.model.params
        if family.structure.diagonal:
            stack = family.factors(params)[:, columns, None] ** -2.0 * np.eye(len(columns))
        else:
            stack = family.structure.stack(params.covariances)[:, np.c_[columns], columns]
        return params.means[:, columns], np.broadcast_to(stack, (self.k, *stack.shape[1:]))

    def marginals(self, j: int, points: Array) -> Array | None:
        """Return π_k p(x_j | θ_k), (points, K), if that has a closed form."""
        d = len(self.schema.names)
        if d > _MOST_INTEGRATED:
            if not isinstance(self._bare, Gaussian):
                return None
            means, variances = (each.ravel() for each in self._elliptical([j]))
            found = np.exp(-((points[:, None] - means) ** 2) / (2 * variances))
            found /= np.sqrt(2 * np.pi * variances)
            if isinstance(self.family, WithNoise):
                found = np.c_[found, np.full(len(points), np.exp(-self.family.log_widths[j]))]
            return found * self.weights
        rows = np.full((len(points), d), np.nan)
        rows[:, j] = points
        if capabilities.invalid_values(self.family, rows, np.isnan(rows) if d > 1 else None):
            return None
        return np.exp(self.family.log_density(self.model.params, rows)) * self.weights

    def counted(self, j: int, edges: Array) -> Array:
        """Return the share of the model's rows in each bin and component, from its draws."""
        draws, found = self._drawn()[:, :, j], np.zeros((len(edges) - 1, len(self.weights)))
        found[:, self.shown] = np.transpose([np.histogram(own, edges)[0] for own in draws])
        return found * self.weights / draws.shape[1]

    def profiles(self, standardize: bool) -> tuple[list[str], Array]:
        """Return the input's numeric columns, and the shown components' means in them."""
        if (means := capabilities.typical(self.family, self.model.params)) is None:
            means = self._drawn().mean(axis=1)
        else:
            means = means[self.shown]
        names = self.fitted.inputs.display_names
        if not (kept := list(range(len(names))) if self.steps else self.numeric):
            raise ArgumentError("Every column holds levels, which have no mean. Plot a density.")
        means, weights = (
            undone(self.steps, means[:, self.numeric].astype(float)),
            self.weights[self.shown],
        )
        if standardize:
            variance = _variance(means, weights)
            if self.draws is not None:
                within = [
                    undone(self.steps, own[:, self.numeric]).var(axis=0) for own in self.draws
                ]
                variance = variance + np.average(within, 0, weights)
            means = (means - np.average(means, 0, weights)) / np.sqrt(np.maximum(variance, 1e-300))
        return [names[j] for j in kept], means

    @property
    def _bare(self) -> Any:
        return self.family.family if isinstance(self.family, WithNoise) else self.family

    def _drawn(self) -> Array:
        if self.draws is None:
            raise ArgumentError(f"This plot needs {type(self.family).__name__} to define sample.")
        return self.draws


def _variance(means: Array, weights: Array) -> Array:
    return np.average((means - np.average(means, 0, weights)) ** 2, 0, weights)
