"""Fewer components from more, by merging those whose statistics are most alike."""

import numpy as np

from daskem.core.statistics import Statistics
from daskem.families import capabilities
from daskem.kernels.arrays import Array
from daskem.model.mixture import Model

_NEIGHBOURS = 6  # of each component, with which a merge is tried


def merge_components(model: Model, stats: Statistics, k: int) -> Statistics:
    """Merge half of the surplus at a time, the cheapest pairs first. Rows must weigh about 1."""

    def worth(stats: Statistics) -> Array:
        own = capabilities.max_log_likelihood(model.family, stats)
        return own + stats.count * np.log(np.maximum(stats.count, 1e-300))

    affinity = model.family.log_density(
        model.params, capabilities.typical(model.family, model.params)
    )
    while (n := len(stats.count)) > k:
        np.fill_diagonal(affinity, -np.inf)
        partners = np.argsort(-affinity, axis=1, kind="stable")[:, : min(_NEIGHBOURS, n - 1)].T
        alone = worth(stats)
        losses = np.array([alone + alone[p] - worth(stats + stats.take(p)) for p in partners])
        into, gone = _cheapest(losses, partners, (n - k + 1) // 2)
        rest = np.setdiff1d(np.arange(n), [*into, *gone])
        stats = stats.concat([stats.take(rest), stats.take(into) + stats.take(gone)])
        for _ in range(2):  # a pair is as near to another as its nearer member
            affinity = np.vstack([affinity[rest], np.maximum(affinity[into], affinity[gone])]).T
    return stats


def _cheapest(losses: Array, partners: Array, n_pairs: int) -> Array:
    """Return up to so many pairs that share no component, (2, pairs)."""
    pairs: dict[int, int] = {}
    for place in np.argsort(losses, axis=None, kind="stable"):
        pair = {int(place % losses.shape[1]), int(partners.flat[place])}
        if len(pair) == 2 and len(pairs) < n_pairs and not pair & {*pairs, *pairs.values()}:
            pairs[min(pair)] = max(pair)
    return np.array(list(pairs.items())).T
