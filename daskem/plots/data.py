"""The numbers behind the plots: of any family's components, and of a bounded sample of rows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from daskem.core import arguments
from daskem.core.columns.schema import Schema
from daskem.core.statistics.moments import Moments
from daskem.errors import ArgumentError
from daskem.estimators.base import EMEstimator, fitted_model, run_options
from daskem.families import Gaussian, capabilities
from daskem.families.columns import categorical_levels
from daskem.families.elliptical.base import Elliptical
from daskem.families.transformed import Transformed
from daskem.kernels import host_backend_for
from daskem.kernels.arrays import Array
from daskem.model.anomaly import draw_from_components
from daskem.model.fitted import FittedModel
from daskem.plots.style import column_label
from daskem.preprocessing import Standardize, inverse_transform_rows, schema_after
from daskem.workflows.sample import LabelledSample, sample_table
from daskem.workflows.tables.preparation import scoring_table

_MAX_COMPONENTS = 50  # more cannot be told apart in one plot
_MAX_CELLS = 1 << 23  # 64 MB, for the sample and for the rows drawn from all components
_MIN_SAMPLE_ROWS = 100
_MIN_DRAWS = 50  # from each component, for a rough mean and spread however wide the rows are
_MAX_DRAWS = 20_000  # from each component, which give a smooth histogram
_MAX_INTEGRATED_COLUMNS = 64  # integrating out more costs their number cubed at each point


def fitted_estimator(model: Any) -> Any:
    """Return a fitted estimator of daskem's as it is, or the best estimator of a search."""
    model = getattr(model, "best_estimator_", model)
    check_is_fitted(model)
    if not isinstance(model, EMEstimator):
        raise ArgumentError(f"model must be a daskem estimator, but got {model!r}.")
    return model


def shown_components(fitted: FittedModel) -> Array:
    """Return the numbers of the components to show: the heaviest, without any that hold no row."""
    used = fitted.used_components
    return np.sort(used[np.argsort(-fitted.shares[used], kind="stable")[:_MAX_COMPONENTS]])


def sample_limit(max_rows: int, width: int) -> int:
    """Return how many rows of this width to sample: `max_rows`, or as many as memory allows."""
    return min(max_rows, max(_MAX_CELLS // width, _MIN_SAMPLE_ROWS))


class PlotData:
    """A fitted model and a sample of X, if that is given, in the terms that the plots need.

    A position j counts the model's own columns, after any preprocessing. A model with covariates
    has its mean weights here, and one with groups is that of a single row.
    """

    def __init__(
        self, model: Any, X: Any = None, *, sample_weight: Any = None, max_rows: int = 1
    ) -> None:
        self.estimator = fitted_estimator(model)
        self._whole = fitted_model(self.estimator)
        self.fitted = self._whole.of_lone_rows()
        if self.fitted.column_roles is not None:
            raise ArgumentError(
                "This plot needs a distribution of each column, but the family models one of them "
                "given the others. Plot the rows by predict's labels instead."
            )
        self.has_density = self.fitted.density is not None  # k-means has none
        self.n_components = self.fitted.n_components
        self.weights = self.fitted.weights / self.fitted.weights.sum()  # with any noise's last
        inputs, roles = self.fitted.inputs, self._whole.column_roles
        if roles is not None and not (inputs.labels or inputs.file_columns):
            inputs = replace(inputs, labels=roles.values)  # the positions in the whole array
            self.fitted = replace(self.fitted, inputs=inputs)
        schema = Schema(tuple(inputs.display_names), labels=inputs.schema.labels)
        self.schema = schema_after(inputs.steps, schema)
        self.n_columns = len(self.schema.names)
        self._model = self.fitted.density or self.fitted.model
        self.lacks_weights = False  # whether the model had weights, and the sample has none
        self.sample = None if X is None else self._draw_sample(X, sample_weight, max_rows)

    @cached_property
    def shown(self) -> Array:
        """The numbers of the components to show: the heaviest, without those that hold no row."""
        return shown_components(self._whole)

    @cached_property
    def numeric_columns(self) -> list[int]:
        """The positions of the columns that are not categorical."""
        return [j for j in range(self.n_columns) if j not in self.levels]

    @cached_property
    def draws(self) -> Array | None:
        """Random rows of each shown component, (shown, n, d), or None if the family draws none."""
        n_draws = _MAX_CELLS // (len(self.shown) * self.n_columns)
        n_draws = min(max(n_draws, _MIN_DRAWS), _MAX_DRAWS)
        labels = self.shown.repeat(n_draws)
        stats = getattr(self.estimator, "statistics_", None)
        if not self.has_density and isinstance(stats, Moments):  # k-means knows only one spread
            deviations = np.sqrt(np.maximum(stats.variances, 0))
            rows = np.random.default_rng(0).normal(stats.mean[labels], deviations[labels])
        else:
            rows = draw_from_components(self._model, labels)
        return None if rows is None else rows.reshape(len(self.shown), n_draws, self.n_columns)

    def column_name(self, j: int) -> str:
        """Return what an axis calls a column."""
        return column_label(self.schema.names[j])

    def to_input_units(self, values: Array, j: int) -> Array:
        """Return a column's values as the input had them, if they were only standardized."""
        steps = [step for step in self.fitted.inputs.steps if isinstance(step, Standardize)]
        if len(steps) == len(self.fitted.inputs.steps):
            for step in reversed(steps):
                values = values * step.scale[j] + step.mean[j]
        return values

    @cached_property
    def levels(self) -> dict[int, Sequence[Any]]:
        """The levels of each categorical column, by its position."""
        return categorical_levels(self._model.family, Schema(tuple(range(self.n_columns))))

    def columns_by_separation(self) -> list[int]:
        """Return the numeric columns, by their share of variance between the components."""
        if self.draws is None or not self.numeric_columns:
            return self.numeric_columns
        draws = self.draws[:, :, self.numeric_columns]
        weights = self.weights[self.shown]
        within = np.average(draws.var(axis=1), 0, weights)
        between = _weighted_variance(draws.mean(axis=1), weights)
        order = np.argsort(-between / np.maximum(within + between, 1e-300), kind="stable")
        return [self.numeric_columns[i] for i in order]

    def exact_variances(self) -> Array | None:
        """Return the shown components' variances, (shown, d), of Gaussians or k-means, or None."""
        stats = getattr(self.estimator, "statistics_", None)
        shape = self.n_components, self.n_columns
        if not self.has_density and isinstance(stats, Moments):
            return np.broadcast_to(np.maximum(stats.variances, 0), shape)[self.shown]
        if type(self._model.regular_family) is not Gaussian:
            return None
        family, params = self._model.regular_family, self._model.params
        if family.structure.diagonal:
            variances = family.factors(params) ** -2.0
        else:
            variances = family.structure.stack(params.covariances).diagonal(axis1=1, axis2=2)
        return np.broadcast_to(variances, shape)[self.shown]

    def pair_moments(self, pair: list[int]) -> tuple[Array, Array]:
        """Return the shown components' means, (shown, 2), and covariances in two columns."""
        if not self.has_density:
            centres = self._model.params.centres[self.shown][:, pair]
            return centres, np.zeros((len(self.shown), 2, 2))
        family = self._model.regular_family
        if isinstance(family, Elliptical) and not isinstance(family, Transformed):
            means, covariances = self._elliptical_moments(pair)
            return means[self.shown], covariances[self.shown]
        draws = self._require_draws()[:, :, pair]
        return draws.mean(axis=1), np.array([np.cov(rows.T) for rows in draws])

    def weighted_marginals(self, j: int, points: Array) -> Array | None:
        """Return π_k p(x_j | θ_k) at some points, (points, K), or None if it has no closed form."""
        family = self._model.family
        if self.n_columns > _MAX_INTEGRATED_COLUMNS:
            is_gaussian = type(self._model.regular_family) is Gaussian  # a subclass may differ
            return self._gaussian_marginals(j, points) * self.weights if is_gaussian else None
        rows = np.full((len(points), self.n_columns), np.nan)
        rows[:, j] = points
        missing = np.isnan(rows) if self.n_columns > 1 else None
        if capabilities.invalid_values(family, rows, missing):
            return None
        with host_backend_for(*rows.shape, self.n_components):
            return np.exp(family.log_density(self._model.params, rows)) * self.weights

    def bin_shares(self, j: int, edges: Array) -> Array:
        """Return the share of the model's draws in each bin and component, (bins, K)."""
        draws = self._require_draws()[:, :, j]
        counts = np.zeros((len(edges) - 1, len(self.weights)))
        counts[:, self.shown] = np.transpose([np.histogram(values, edges)[0] for values in draws])
        return counts * self.weights / draws.shape[1]

    def profiles(self, standardize: bool) -> tuple[list[str], Array]:
        """Return the names of the input's numeric columns, and the shown components' means in them.

        With `standardize`, the means are in standard deviations from the whole mixture's mean.
        """
        typical = capabilities.typical(self._model.family, self._model.params)
        means = self._require_draws().mean(axis=1) if typical is None else typical[self.shown]
        steps = self.fitted.inputs.steps
        names = self.fitted.inputs.display_names
        if not steps:
            names = [names[j] for j in self.numeric_columns]
        if not names:
            raise ArgumentError(
                "Every column holds levels, which have no mean. Plot a density instead."
            )
        means = inverse_transform_rows(steps, means[:, self.numeric_columns].astype(float))
        if not standardize:
            return names, means
        weights = self.weights[self.shown]
        variance = _weighted_variance(means, weights)
        if self.draws is not None:
            within = [
                inverse_transform_rows(steps, rows[:, self.numeric_columns]).var(axis=0)
                for rows in self.draws
            ]
            variance = variance + np.average(within, 0, weights)
        deviation = np.sqrt(np.maximum(variance, 1e-300))
        return names, (means - np.average(means, 0, weights)) / deviation

    def _draw_sample(self, X: Any, sample_weight: Any, max_rows: int) -> LabelledSample:
        """Read X once, and return at most `max_rows` of its rows with their labels."""
        options = run_options(self.estimator)
        table = scoring_table(X, self._whole, options, sample_weight=sample_weight)
        self.lacks_weights = self._whole.was_weighted and "sample_weight" not in table.given.roles
        max_rows = sample_limit(arguments.integer("max_rows", max_rows, 1), table.width)
        return sample_table(self._whole, table, options, max_rows=max_rows)

    def _require_draws(self) -> Array:
        """Return `draws`, or raise if the family cannot draw rows."""
        if self.draws is None:
            name = type(self._model.family).__name__
            raise ArgumentError(f"This plot needs {name} to define sample.")
        return self.draws

    def _elliptical_moments(self, columns: list[int]) -> tuple[Array, Array]:
        """Return an elliptical family's means, (K, c), and covariances, (K, c, c), in c columns."""
        family = self._model.regular_family
        params = self._model.params
        if family.structure.diagonal:
            covariances = family.factors(params)[:, columns, None] ** -2.0 * np.eye(len(columns))
        else:
            covariances = family.structure.stack(params.covariances)[:, np.c_[columns], columns]
        shape = self.n_components, len(columns), len(columns)
        return params.means[:, columns], np.broadcast_to(covariances, shape)

    def _gaussian_marginals(self, j: int, points: Array) -> Array:
        """Return each Gaussian's density in one column, and any noise component's, (points, K)."""
        means, variances = map(np.ravel, self._elliptical_moments([j]))
        densities = np.exp(-((points[:, None] - means) ** 2) / (2 * variances))
        densities /= np.sqrt(2 * np.pi * variances)
        if noise := self._model.noise:
            return np.c_[densities, np.full(len(points), np.exp(-noise.log_widths[j]))]
        return densities


def _weighted_variance(values: Array, weights: Array) -> Array:
    """Return the variance of each column of values, (n, d), whose rows have weights."""
    return np.average((values - np.average(values, 0, weights)) ** 2, 0, weights)
