"""The settings that say how a fit starts, and the model that they make of a sample's clusters."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from daskem.core.rows import FamilyInput
from daskem.core.sample import ClusteredSample
from daskem.em.initialization.partitions.labels import rank_within_cluster
from daskem.families import capabilities
from daskem.families.base import Family, Fixed
from daskem.families.fields import with_fields
from daskem.kernels.arrays import Array
from daskem.model.mixture import Model, has_noise
from daskem.model.weight_rules import WeightRule
from daskem.passes.samples.weighted import WeightedSample

#: The starting weight of a noise component: enough to take the outliers, and not a cluster.
INITIAL_NOISE_WEIGHT = 0.1
_MAX_RESP_CELLS = 1 << 23  # 64 MB, for the (n, K) argument of `Family.initial`
_MAX_RAISED_WEIGHT = 1000  # beside this many rows, the one that a family adds no longer matters


@dataclass(frozen=True)
class Seeding:
    """How a fit starts. Whatever the user gave stays as it is, and the sample gives the rest."""

    family: Family[Any, Any]
    rule: WeightRule
    n_components: int
    #: The name of the method that splits the sample into the first clusters.
    method: str
    #: The number of restarts, each of which is iterated on all rows.
    n_init: int
    #: The given starting values of some fields of the parameters.
    fields: Mapping[str, Array] = field(default_factory=dict)
    #: The given starting weights of the components, (K,).
    weights: Array | None = None
    #: All the starting parameters, for a family that names no fields.
    params: Any = None
    fixed: Fixed = field(default_factory=dict)

    @property
    def hints(self) -> capabilities.SeedingHints:
        """What the search for a start may assume about the family."""
        return capabilities.seeding_hints(self.family)

    @property
    def centres(self) -> Array | None:
        """The components' centres, (K, d), if they were given."""
        centre_field = self.hints.centre_field
        return self.fields.get(centre_field) if centre_field else None

    def is_given(self, n_columns: int) -> bool:
        """Return whether the user gave so much of the start that no random choice is left."""
        names = self.family.shapes(self.n_components, n_columns).keys()
        has_all_fields = bool(names) and names <= self.fields.keys()
        return has_all_fields or self.centres is not None or self.params is not None

    def fixes_order(self, sample: WeightedSample) -> bool:
        """Return whether given values or known labels decide which component is which."""
        return bool(self.fields) or self.weights is not None or bool((sample.labels >= 0).any())

    def bind(self, survey: Any, clusters: ClusteredSample) -> Self:
        """Return the seeding with a family that has taken its data-dependent settings."""
        return replace(self, family=capabilities.bind(self.family, survey, clusters))

    def model(self, clusters: ClusteredSample) -> Model:
        """Return the model that has a component for each cluster. The family must be bound."""
        params = self._params_of(clusters) if self.params is None else self.params
        return Model(
            family=self.family,
            params=with_fields(self.family, params, self.fields),
            rule=self.rule,
            weights=self._weights_of(clusters) if self.weights is None else self.weights,
            fixed=self.fixed,
        )

    def _params_of(self, clusters: ClusteredSample) -> Any:
        """Return the family's starting parameters for these clusters."""
        params = capabilities.initial_from_labels(self.family, clusters)
        if params is not None:
            return params
        k = self.n_components
        n = len(clusters.labels)
        max_rows_per_cluster = n if n * k <= _MAX_RESP_CELLS else max(_MAX_RESP_CELLS // k**2, 1)
        kept = np.flatnonzero(rank_within_cluster(clusters.labels) < max_rows_per_cluster)
        resp = np.zeros((len(kept), k))
        resp[np.arange(len(kept)), clusters.labels[kept]] = 1.0
        rows = clusters.view(self.family.row_roles)
        if len(kept) < n:
            rows = rows[kept]
        return initial_params(self.family, rows, clusters.weights[kept], resp=resp)

    def _weights_of(self, clusters: ClusteredSample) -> Array:
        """Return the starting weights for these clusters, and for any noise component."""
        counts = np.bincount(clusters.labels, clusters.weights)
        if self.fields and self.centres is None:  # the clusters are in another order than those
            counts = np.full(self.n_components, counts.mean())
        if has_noise(self.family):
            noise_odds = INITIAL_NOISE_WEIGHT / (1 - INITIAL_NOISE_WEIGHT)
            counts = np.append(counts, noise_odds * counts.sum())
        return self.rule.start(counts)


def initial_params(family: Family[Any, Any], rows: FamilyInput, weights: Array, resp: Array) -> Any:
    """Return a family's starting parameters, given rows whose weights have a mean of 1.

    `resp`, (n, K), is large, and so is overwritten. A family adds about one usual row to each
    cluster, which would swamp a cluster of light rows. So such rows are raised to a weight of 1.
    """
    n_rows = resp.sum(axis=0)
    counts = weights @ resp
    factors = np.minimum(n_rows, _MAX_RAISED_WEIGHT) / np.where(counts > 0, counts, np.inf)
    resp *= weights[:, None]
    resp *= np.maximum(factors, 1.0)
    return family.initial(rows, resp)
