"""Moves, and the choice of promising ones from the estimated gain of each merge and split."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from daskem.kernels.arrays import Array

# The estimates leave all other components where they are, and so are pessimistic. EM may win back
# this many nats for each row of a merged pair, and may double the gain of a split.
_RECOVERY_PER_ROW = 0.25
_SPLIT_GAIN_FACTOR = 2
_MAX_CANDIDATES = 5  # merges, and as many splits, that are paired up; Ueda et al. try about five


@dataclass(frozen=True)
class Merge:
    """One component gives all its rows to another, and so becomes spare."""

    spare: int
    into: int


@dataclass(frozen=True)
class Move:
    """Some merges, and the components to split. The i-th split uses the i-th merge's spare."""

    merges: tuple[Merge, ...]
    splits: tuple[int, ...] = ()


@dataclass(frozen=True)
class SplitMergeGains:
    """What each merge and each split alone would do to the objective. Every field is (K,)."""

    #: The weight of each component's rows.
    counts: Array
    #: Whether a component holds any rows. One that holds none is spare already.
    is_used: Array
    #: The component that each would merge into.
    partners: Array
    merge_losses: Array
    split_gains: Array

    def swaps(self) -> Iterator[Move]:
        """Yield moves that keep the number of components, the most promising first."""
        merges = self._ranked_merges()
        splits = [int(i) for i in np.argsort(-self.split_gains, kind="stable") if self.is_used[i]]
        combined = self._all_gainful_swaps(merges, splits)
        if len(combined.splits) > 1:
            yield combined
        yield from self._single_swaps(merges[:_MAX_CANDIDATES], splits[:_MAX_CANDIDATES])

    def prunings(self, component_costs: Array) -> Iterator[Move]:
        """Yield moves that only merge: all merges that may pay, then half of them, and then one.

        A merge saves what the prior charges for a component, (K,). Such moves are needed for
        variational Bayes, whose EM is slow to empty one of two components that share a cluster.
        """
        cheap = []
        merged: set[int] = set()
        for merge in self._ranked_merges():
            pair = {merge.spare, merge.into}
            max_loss = self._recovery(merge) + component_costs[merge.spare]
            may_pay = self.is_used[merge.spare] and self.merge_losses[merge.spare] < max_loss
            if may_pay and merged.isdisjoint(pair):
                cheap.append(merge)
                merged |= pair
        if cheap:
            for n_merges in sorted({len(cheap), (len(cheap) + 1) // 2, 1}, reverse=True):
                yield Move(tuple(cheap[:n_merges]))

    def _all_gainful_swaps(self, merges: list[Merge], splits: list[int]) -> Move:
        """Return one move with every split that gains more than a merge of other components loses.

        It is needed for a hundred or more clusters, where single swaps would use up the budget.
        """
        move = Move(merges=())
        changed: set[int] = set()
        for split in splits:
            available = (m for m in merges if self._changed_by(m).isdisjoint({split, *changed}))
            merge = next(available, None)
            if merge is None or split in changed:
                continue
            if self.split_gains[split] > self.merge_losses[merge.spare]:
                move = Move((*move.merges, merge), (*move.splits, split))
                changed |= {split, *self._changed_by(merge)}
        return move

    def _single_swaps(self, merges: list[Merge], splits: list[int]) -> list[Move]:
        """Return each move of one merge and one split that may pay, the most promising first."""
        net_losses = {}
        for merge, split in product(merges, splits):
            loss = self.merge_losses[merge.spare]
            gain = self.split_gains[split]
            may_pay = loss < _SPLIT_GAIN_FACTOR * gain + self._recovery(merge)
            if may_pay and split not in self._changed_by(merge):
                net_losses[Move((merge,), (split,))] = loss - gain
        return sorted(net_losses, key=lambda move: net_losses[move])

    def _ranked_merges(self) -> list[Merge]:
        """Return each component's merge into its partner, the cheapest first and no pair twice."""
        by_pair: dict[frozenset[int], Merge] = {}
        for spare in np.argsort(self.merge_losses, kind="stable").tolist():
            into = int(self.partners[spare])
            if spare != into and self.is_used[into]:
                by_pair.setdefault(frozenset({spare, into}), Merge(spare, into))
        return list(by_pair.values())

    def _changed_by(self, merge: Merge) -> set[int]:
        """Return the components that a merge changes. An empty one adds nothing to its partner."""
        return {merge.spare, merge.into} if self.is_used[merge.spare] else {merge.spare}

    def _recovery(self, merge: Merge) -> float:
        """Return how much of a merge's loss EM may win back, once the other components move too."""
        if not self.is_used[merge.spare]:
            return 0.0
        return _RECOVERY_PER_ROW * (self.counts[merge.spare] + self.counts[merge.into])
