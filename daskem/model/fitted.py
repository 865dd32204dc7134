"""A fitted model as one immutable value: its parameters, its inputs and what its training left."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from daskem.core.columns.schema import Schema
from daskem.core.roles import ColumnRoles
from daskem.core.statistics.base import Statistics
from daskem.families import capabilities
from daskem.kernels.arrays import Array
from daskem.model.column_use import ColumnUse
from daskem.model.columns.summary import ColumnSummary
from daskem.model.columns.unusable_values import UnusableShares
from daskem.model.mixture import Model
from daskem.model.quantiles import Quantiles
from daskem.preprocessing import Step, schema_after


@dataclass(frozen=True)
class ModelInputs:
    """The columns that a model takes from the user, and the steps that preprocess them."""

    n_columns: int  # before any preprocessing
    labels: tuple[Any, ...] = ()  # of those columns, if they had any
    file_columns: tuple[str, ...] = ()  # the positions that were chosen from a file without names
    layout: Mapping[str, Any] | None = None  # the variables and coordinates of a cube's features
    feature_dims: Any = None  # the dimensions that hold the features of a cube with no `layout`
    weights_column: str | None = None  # the name by which `sample_weight` was given
    steps: tuple[Step, ...] = ()  # fitted

    @property
    def schema(self) -> Schema:
        """The schema of the columns, before any preprocessing."""
        return Schema.of(self.labels, self.n_columns)

    def take(self, positions: Sequence[int]) -> Self:
        """Return the inputs of a model that has only these of the columns."""
        return replace(
            self,
            n_columns=len(positions),
            labels=tuple(self.labels[j] for j in positions) if self.labels else (),
            file_columns=tuple(self.file_columns[j] for j in positions if self.file_columns),
            layout=None,
        )

    @property
    def n_preprocessed_columns(self) -> int:
        """The number of columns after the steps, which is what the family sees."""
        if not self.steps:
            return self.n_columns
        return len(schema_after(self.steps, Schema(tuple(range(self.n_columns)))).names)

    @property
    def has_names(self) -> bool:
        """Whether every column has a label that is text."""
        return bool(self.labels) and all(isinstance(label, str) for label in self.labels)

    @property
    def names(self) -> list[Any]:
        """What results call the columns: their labels, or else their positions."""
        return list(self.labels or self.file_columns or range(self.n_columns))

    def names_of(self, positions: Iterable[int]) -> list[Any]:
        """Return the `names` of the columns at these positions."""
        names = self.names
        return [names[position] for position in positions]

    @property
    def display_names(self) -> list[str]:
        """The `names` as text, for summaries and plots."""
        return list(map(str, self.names))


@dataclass(frozen=True)
class TrainingRecord:
    """How a model's training went. Each field is the estimators' attribute of the same name."""

    converged: bool
    seed: int
    # These cover all batches so far.
    n_rows: int
    n_incomplete: int
    n_omitted: int
    n_missing: Array  # (d,)
    effective_size: float
    # These cover the last fit or batch.
    n_passes: int
    n_iter: int
    history: Array  # (iterations + 1,)
    log_likelihood: float | None = None  # not for k-means
    label_scores: Mapping[str, Any] | None = None  # only if some labels were known
    counts: Array | None = None  # (K,); this and the next three are only for k-means
    free_energy: float | None = None
    inertia: float | None = None
    labels: Array | None = None  # (n,)
    batch_ids: Sequence[str] | None = None  # only if `partial_fit` was given some
    selection: Mapping[str, Any] | None = None  # only if a search chose the model
    # These too cover all batches so far.
    n_invalid: Array | int = 0  # in each of the input's columns, before any preprocessing
    n_invalid_rows: int = 0
    n_groups: int | None = None  # that count, whatever their weights; only with groups
    has_weights: bool = False  # whether any batch came with `sample_weight`
    #: The texts of the warnings that hold for the model. None if its file did not record them.
    findings: Sequence[str] | None = None


@dataclass(frozen=True)
class OnlineState:
    """What online EM keeps of the rows that it has seen."""

    stats: Statistics  # in which older rows have faded
    weight: float  # of all those rows
    n_batches: int = 1


@dataclass(frozen=True)
class Baseline:
    """How the training rows scored. New rows' percentiles and drift are measured against it."""

    mean_score: float | None = None
    unusable: UnusableShares | None = None
    quantiles: Quantiles | None = None  # of the anomaly score
    columns: ColumnSummary | None = None  # of the input's columns, before any preprocessing


@dataclass(frozen=True)
class FittedModel:
    """Everything that daskem knows of a model. Workflows take one, and fits return a new one.

    A marginal, or a model whose parameters were set by hand, has no `record` and no `online` state.
    """

    model: Model  # which predicts and scores
    #: The mixture density behind the criteria and `sample`. It is usually `model` itself, but a
    #: point estimate for variational Bayes, and None for k-means.
    density: Model | None
    inputs: ModelInputs
    component_names: tuple[Any, ...] = ()  # each one's known label or None, if labels were text
    record: TrainingRecord | None = None
    online: OnlineState | None = None
    baseline: Baseline = Baseline()

    @property
    def n_components(self) -> int:
        """The number of components, without any noise component."""
        return self.model.n_regular

    @property
    def n_columns(self) -> int:
        """The number of columns that the family models, after any preprocessing."""
        roles = self.column_roles
        return (self.inputs.take(roles.values) if roles else self.inputs).n_preprocessed_columns

    @property
    def column_roles(self) -> ColumnRoles | None:
        """The input's positions of the values and of each role, or None if all are values."""
        model = self.model
        use = ColumnUse(model.regular_family, model.rule.designs.get("covariates"), model.groups)
        has_roles = use.own_roles or use.ignores_other_columns
        return use.find_roles(self.inputs.schema) if has_roles else None

    def of_lone_rows(self) -> "FittedModel":
        """Return the model of rows whose covariates and group are not known, without training."""
        roles = self.column_roles
        model, inputs = self.model.without_covariates().without_groups(), self.inputs
        if roles is None or model is self.model:
            return self
        if capabilities.column_roles(model.family) is None:  # any other ignores further columns
            inputs = inputs.take(roles.values)
        return FittedModel(model, model, inputs, self.component_names)

    @property
    def is_posterior(self) -> bool:
        """Whether `model` is a posterior over parameters, whose scores are no likelihood."""
        return self.density is not None and self.density is not self.model

    @property
    def weights(self) -> Array:
        """Each component's weight, with that of any noise last. k-means gives shares of rows."""
        if self.record is not None and self.record.counts is not None:
            return self.record.counts / self.record.counts.sum()
        return self.model.rule.proportions(self.model.weights)

    @property
    def shares(self) -> Array:
        """Each component's share of the training rows, with that of any noise last.

        Unlike the weights, these owe nothing to a prior or to a rule that fixes the weights.
        """
        counts = self.model.weights if self.model.rule.prunes else self.weights
        if self.online is not None and self.model.groups is None:
            seen = self.online.stats.count
            counts = seen if seen.shape == counts.shape else counts  # parameters can be set by hand
        return counts / counts.sum()

    @property
    def used_components(self) -> Array:
        """The numbers of the components that hold half a training row or more, without noise."""
        record, shares = self.record, self.shares[: self.n_components]
        n_rows = max(record.n_rows, record.effective_size) if record else np.inf
        return np.flatnonzero((shares > 0) & (shares >= min(0.5 / n_rows, shares.max())))

    @property
    def unusable_shares(self) -> UnusableShares:
        """The training's shares of missing and invalid values, as measured or else as recorded."""
        if self.baseline.unusable is not None:
            return self.baseline.unusable
        roles = self.column_roles
        n_columns = len(roles.all_columns) if roles else self.inputs.n_columns
        missing = np.zeros(n_columns)
        if self.record is not None:
            missing += _recorded_missing_shares(self.record, self.inputs.steps)
        return UnusableShares(missing, invalid=np.zeros(n_columns), invalid_rows=0.0)

    @property
    def was_weighted(self) -> bool:
        """Whether the training rows had weights, as far as the model's file recorded that."""
        return bool(self.inputs.weights_column or (self.record and self.record.has_weights))

    @property
    def has_scaled_weights(self) -> bool:
        """Whether the training rows' weights add up to other than their number of observations."""
        if self.record is None or self.online is None:
            return False
        return not math.isclose(self.online.weight, self.record.effective_size, rel_tol=1e-5)

    @property
    def n_observations(self) -> float:
        """How many observations the parameters rest on. Given parameters count as exact."""
        if self.record is None:
            summary = self.baseline.columns  # which a marginal takes over from the whole model
            return float(summary.sizes.sum()) if summary and summary.is_approximate else np.inf
        quantiles = self.baseline.quantiles
        if quantiles and self.has_scaled_weights:
            return min(self.record.effective_size, quantiles.size)  # uneven weights tell less
        return self.record.effective_size

    def hedged_model(self) -> Model:
        """Return the model with its rates of zero lifted, if it has the statistics to do that."""
        if self.record is None or self.online is None:
            return self.model
        return self.model.hedged(self.online.stats, 1 / max(self.record.effective_size, 2))


def _recorded_missing_shares(record: TrainingRecord, steps: Sequence[Step]) -> Array | float:
    """Return each column's share of missing values by a record's counts, which ignore weights.

    Where the counts cannot tell an incomplete row from a masked one, the share errs upwards.
    """
    if not all(step.takes_missing for step in steps):  # any column may have lacked the values
        return record.n_omitted / record.n_rows
    n_masked = record.n_omitted if record.n_missing.min() >= record.n_omitted else 0
    return (record.n_missing - n_masked) / (record.n_rows - n_masked)
