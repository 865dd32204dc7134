"""A sample of rows in the user's own columns, and its split into a model's components."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count, islice

import numpy as np

from daskem.core.columns.schema import Schema
from daskem.core.roles import ColumnRoles
from daskem.core.rows import Rows
from daskem.families import capabilities
from daskem.families.columns import categorical_levels
from daskem.kernels.arrays import Array, has_missing, is_sparse, tiles
from daskem.kernels.blas import single_threaded_blas
from daskem.kernels.threads import pass_cache
from daskem.kernels.top_k import softmax
from daskem.model.columns.summary import ColumnSummary, Features, ratio
from daskem.model.mixture import Model
from daskem.preprocessing import Step, transform_rows

# EM for the weights alone stops once none changes by this much, which is less than a sample can
# tell. Only components that overlap almost wholly need more steps than these.
_WEIGHT_TOLERANCE, _MAX_WEIGHT_STEPS = 1e-3, 50
# Rows that stand for many observations are drawn several times each, up to this many in all. That
# gives a mean to 0.02 deviations.
_AMPLE_DRAWS = 2500
_SEED = 0x636F6C73  # not a usual one, with which simulated rows might have chosen their clusters


@dataclass(frozen=True)
class InputModel:
    """A model together with its preprocessing, which takes rows in the user's own columns.

    If some columns have roles, those are the values, followed by the columns of each role.
    """

    model: Model
    steps: Sequence[Step]

    def features(self, n_columns: int) -> Features:
        """Return the features of an input of this many columns. Preprocessing takes no levels."""
        roles = self._column_roles(n_columns)
        schema = Schema(tuple(range(len(roles.values) if roles else n_columns)))
        levels = {} if self.steps else categorical_levels(self.model.family, schema)
        if roles is None:
            return Features(n_columns, levels)
        return Features(len(roles.all_columns), roles.levels(levels))

    def rows(self, values: Array) -> Rows:
        """Return rows of the user's columns as the model takes them."""
        rows = self._split(values)
        return rows.with_values(transform_rows(self.steps, rows.values))

    def _split(self, values: Array) -> Rows:
        """Return rows of the user's columns with their roles, before any preprocessing."""
        return Rows(values).split_columns(self._column_roles(values.shape[1]))

    def _column_roles(self, n_columns: int) -> ColumnRoles | None:
        """Return where the values and each role lie among so many columns, if there are roles."""
        designs = self.model.role_designs
        if not designs:
            return None
        named = capabilities.column_roles(self.model.family)
        n_values = len(named.values) if named else n_columns - len(designs["covariates"].names)
        positions = count(n_values)
        roles = {role: tuple(islice(positions, len(d.names))) for role, d in designs.items()}
        return ColumnRoles(tuple(range(n_values)), roles, designs)

    def accepts(self, values: Array) -> bool:
        """Return whether the steps and the family take all of these values."""
        transformed = self._split(values).values
        for step in self.steps:
            if capabilities.invalid_values(step, transformed, _missing_mask(transformed)):
                return False
            transformed = step.apply(transformed)
        rows, family = self.rows(values), self.model.family
        if any(map(has_missing, rows.column_arrays.values())):
            return False
        mask = _missing_mask(rows.values)
        return not capabilities.invalid_values(family, rows.view(family.row_roles), mask)

    @property
    def shares(self) -> Array:
        """The mixing weights under which the model assigns rows, (K,)."""
        return softmax(self.model.log_weights[None], temperature=1)[1][0]

    def posterior(self, values: Array) -> Array:
        """Return the model's responsibilities, (n, K). An impossible row follows the weights."""
        model, rows = self.model, self.rows(values)
        with pass_cache({}), np.errstate(all="ignore"):
            spans = tiles(rows.values, model.n_components)
            resp = np.vstack([model.posterior(rows[tile])[1] for tile in spans], dtype=np.float64)
        resp[np.isnan(resp[:, 0])] = self.shares
        return resp

    def responsibilities(self, values: Array, weights: Array) -> Array:
        """Return responsibilities, (n, K), under the mixing weights that suit these rows best.

        Under its own weights, the model would give a component that has become rare the tails of
        its neighbours, and that would pass for a shift.
        """
        resp, own_shares = self.posterior(values), self.shares
        shares, factors = own_shares, np.ones(len(own_shares))
        for _ in range(_MAX_WEIGHT_STEPS):
            last_shares = shares
            shares = factors * (ratio(weights, resp @ factors) @ resp) / weights.sum()
            factors = shares / np.maximum(own_shares, np.finfo(float).tiny)
            if np.abs(shares - last_shares).max() < _WEIGHT_TOLERANCE:
                break
        return ratio(resp * factors, (resp @ factors)[:, None])

    def measure(self, values: Array, labels: Array) -> Array:
        """Return what is summarized of some rows, (n, d), given the component of each.

        A level becomes its position among its column's. The response of a regression becomes its
        residual, so that it does not follow a shift of the predictors.
        """
        if is_sparse(values):
            return values
        family, rows = self.model.family, self._split(values)
        measured = rows.values
        if not self.steps:
            if rows.roles:
                measured = capabilities.residuals(family, self.model.params, rows, labels)
            measured = capabilities.number_levels(family, measured)
        designs = self.model.role_designs
        others = [designs[role].number_levels(array) for role, array in rows.roles.items()]
        return np.hstack([measured, *others]) if others else measured


@dataclass(frozen=True)
class Partition:
    """Draws of equal weight from a sample, each of which is one row in one component."""

    positions: Array  # of each draw's row in the sample
    labels: Array  # of each draw
    shares: Array  # (K,), of the sample's weight
    sizes: Array  # (K,), the number of observations that each component's draws count as
    certainty: float  # the mean of the rows' highest responsibilities


@dataclass(frozen=True)
class ColumnSample:
    """Sampled rows in the user's own columns, and the model that splits them into components."""

    model: InputModel
    values: Array  # (n, d), float64, which may be sparse or missing
    weights: Array  # (n,), under which the rows stand for all rows
    variances: Array  # (n,), what each row adds to the variance of a weighted count

    @cached_property
    def features(self) -> Features:
        """The features of the sample's columns."""
        return self.model.features(self.values.shape[1])

    def partition(self, values: Array) -> Partition:
        """Draw rows and their components, by the responsibilities of these values in their place.

        The draw is stratified, so rows of equal weight are drawn equally often. It makes the
        summary cost O(n·d), where the responsibilities themselves would make it O(n·K·d).
        """
        resp = self.model.responsibilities(values, self.weights)
        n, k = resp.shape
        total = self.weights.sum()
        n_observations = total**2 / self.variances.sum()
        n_draws = n * max(round(min(n_observations, _AMPLE_DRAWS) / n), 1)
        ends = (resp * self.weights[:, None]).cumsum()
        points = (np.arange(n_draws) + np.random.default_rng(_SEED).random(n_draws)) / n_draws
        positions, labels = np.divmod(ends.searchsorted(points * ends[-1]), k)
        counts = np.bincount(labels, minlength=k)
        sizes = ratio((self.weights @ resp) ** 2, self.variances @ resp)  # Kish's, in a component
        return Partition(
            positions=positions,
            labels=labels,
            shares=counts / n_draws,
            sizes=np.minimum(sizes, counts),
            certainty=float(self.weights @ resp.max(axis=1) / total),
        )

    def measure(self, values: Array, partition: Partition) -> Array:
        """Return what is summarized of each draw, with these values in place of the sample's."""
        return self.model.measure(values[partition.positions], partition.labels)

    def summarize(self, measured: Array, partition: Partition) -> ColumnSummary:
        """Return the summary of what was measured of each draw."""
        shares, sizes = partition.shares, partition.sizes
        return ColumnSummary.of(
            measured, partition.labels, self.features, shares=shares, sizes=sizes
        )

    def summary(self) -> ColumnSummary:
        """Return the summary of the sample as it is."""
        with single_threaded_blas(), np.errstate(all="ignore"):
            partition = self.partition(self.values)
            return self.summarize(self.measure(self.values, partition), partition)


def _missing_mask(values: Array) -> Array | None:
    """Return a mask of the NaNs among some values, or None if there are none."""
    return np.isnan(values) if has_missing(values) else None
