"""Helpers for partitions, which are given as one cluster label for each row, (n,)."""

import numpy as np

from daskem.kernels.arrays import Array

# If two partitions agree on this share of the rows, EM is expected to take both to the same fit.
_MIN_AGREEMENT = 0.95


def fill_empty_clusters(labels: Array, k: int) -> Array:
    """Return the labels with one row of the largest cluster moved to each empty one."""
    labels = labels.astype(np.intp)
    for empty in np.flatnonzero(np.bincount(labels, minlength=k) == 0):
        largest = np.bincount(labels).argmax()
        labels[np.argmax(labels == largest)] = empty
    return labels


def canonical_labels(labels: Array) -> Array:
    """Number the clusters by their first rows, so that equal partitions get equal labels."""
    _, first_rows, clusters = np.unique(labels, return_index=True, return_inverse=True)
    return first_rows.argsort().argsort()[clusters]


def is_similar_partition(labels: Array, other_labels: Array) -> bool:
    """Return whether two partitions agree on nearly all rows, however they number clusters."""
    table = np.zeros((labels.max() + 1, other_labels.max() + 1), np.intp)
    np.add.at(table, (labels, other_labels), 1)
    n_agreeing = min(table.max(axis=0).sum(), table.max(axis=1).sum())
    return bool(n_agreeing >= _MIN_AGREEMENT * len(labels))


def rank_within_cluster(labels: Array) -> Array:
    """Return each row's position among the rows of its cluster: 0, 1, 2 and so on."""
    order = np.argsort(labels, kind="stable")
    cluster_starts = np.searchsorted(labels[order], labels[order])
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(labels)) - cluster_starts
    return ranks
