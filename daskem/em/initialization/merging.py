"""Model-based agglomerative clustering of components, from their statistics alone."""

from typing import Any

import numpy as np

from daskem.core.statistics.base import Statistics
from daskem.families import capabilities
from daskem.families.base import Family
from daskem.kernels.arrays import Array
from daskem.model.mixture import Model

_MAX_PARTNERS = 6  # only a component's nearest are tried, since each try costs a determinant


def merge_components(model: Model, stats: Statistics, k: int) -> Statistics:
    """Merge a model's components down to k, and return their statistics.

    Each round merges away half of the surplus, in the pairs that lose the least likelihood. The
    rows behind `stats` must weigh about 1 each.
    """
    family = model.family
    # The log-density of each component's typical row, under each component, (K, K).
    affinity = family.log_density(model.params, capabilities.typical(family, model.params))
    while (n := len(stats.count)) > k:
        np.fill_diagonal(affinity, -np.inf)
        partners = np.argsort(-affinity, axis=1, kind="stable")[:, : min(_MAX_PARTNERS, n - 1)].T
        losses = _merge_losses(family, stats, partners)
        firsts, seconds = _cheapest_pairs(losses, partners, max_pairs=(n - k + 1) // 2)
        unmerged = np.setdiff1d(np.arange(n), [*firsts, *seconds])
        stats = stats.concat([stats.take(unmerged), stats.take(firsts) + stats.take(seconds)])
        for _ in ("rows", "columns"):  # a pair is as near to a component as its nearer member is
            of_pairs = np.maximum(affinity[firsts], affinity[seconds])
            affinity = np.vstack([affinity[unmerged], of_pairs]).T
    return stats


def _merge_losses(family: Family[Any, Any], stats: Statistics, partners: Array) -> Array:
    """Return the likelihood that each component loses by merging with each of its partners.

    Both `partners` and the result are (partners, K).
    """
    separate = _classification_likelihoods(family, stats)
    losses = []
    for partner in partners:
        merged = _classification_likelihoods(family, stats + stats.take(partner))
        losses.append(separate + separate[partner] - merged)
    return np.array(losses)


def _classification_likelihoods(family: Family[Any, Any], stats: Statistics) -> Array:
    """Return Σφ ln π p(x | θ) for each component at its best π and θ, up to a constant, (K,)."""
    of_weights = stats.count * np.log(np.maximum(stats.count, 1e-300))
    return capabilities.max_log_likelihood(family, stats) + of_weights


def _cheapest_pairs(losses: Array, partners: Array, max_pairs: int) -> Array:
    """Return the pairs of components to merge, (2, pairs): disjoint ones of the least loss."""
    pairs: list[list[int]] = []
    used: set[int] = set()
    for index in np.argsort(losses, axis=None, kind="stable"):
        rank, component = divmod(int(index), losses.shape[1])
        pair = {component, int(partners[rank, component])}
        if len(pair) == 2 and len(pairs) < max_pairs and used.isdisjoint(pair):
            pairs.append(sorted(pair))
            used |= pair
    return np.array(pairs).T
