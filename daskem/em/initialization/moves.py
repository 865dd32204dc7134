"""Ways out of a local optimum: merge two components, and use the spare one to split another.

The idea is that of Ueda, Nakano, Ghahramani and Hinton (2000).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from daskem.kernels.arrays import Array

_SLACK = 0.25  # for each row of a merged pair: what EM may win back, once its neighbours move too
_SHORTLIST = 5


@dataclass(frozen=True)
class Move:
    merges: tuple[tuple[int, int], ...]  # (the one that goes, the one that takes its rows)
    splits: tuple[int, ...] = ()


@dataclass(frozen=True)
class SplitMergeGains:
    """What each merge and each split would do alone. Every field is (K,)."""

    counts: Array
    live: Array
    partners: Array
    losses: Array  # of merging with the partner
    gains: Array  # of splitting

    def prunings(self, cost: Array) -> Iterator[Move]:
        """Yield all cheap merges at once, half of them, and one. Each component has a `cost`."""
        cheap: list[tuple[int, int]] = []
        for gone, into in self._merges:
            apart = not any({gone, into} & {*other} for other in cheap)
            if apart and self.live[gone] and self.losses[gone] < self._slack(gone) + cost[gone]:
                cheap.append((gone, into))
        for size in sorted({len(cheap), (len(cheap) + 1) // 2, min(len(cheap), 1)} - {0})[::-1]:
            yield Move(tuple(cheap[:size]))

    def swaps(self) -> Iterator[Move]:
        """Yield all swaps that promise a gain at once, and then single ones that may pay."""
        merges = self._merges
        splits = [int(i) for i in np.argsort(-self.gains, kind="stable") if self.live[i]]
        paying, used = Move(()), set[int]()
        for i in splits:
            merge = next((m for m in merges if not self._touched(m) & {i, *used}), None)
            if merge and i not in used and self.gains[i] > self.losses[merge[0]]:
                paying = Move((*paying.merges, merge), (*paying.splits, i))
                used |= {i, *self._touched(merge)}
        if len(paying.splits) > 1:
            yield paying
        singles = [
            (self.losses[merge[0]] - self.gains[i], Move((merge,), (i,)))
            for merge, i in product(merges[:_SHORTLIST], splits[:_SHORTLIST])
            if i not in self._touched(merge)
            and self.losses[merge[0]] < 2 * self.gains[i] + self._slack(merge[0])
        ]
        yield from (move for _, move in sorted(singles, key=lambda single: single[0]))

    @property
    def _merges(self) -> list[tuple[int, int]]:
        """Each pair once, the cheapest first."""
        pairs: dict[frozenset[int], tuple[int, int]] = {}
        for gone in np.argsort(self.losses, kind="stable").tolist():
            merge = gone, int(self.partners[gone])
            if gone != merge[1] and self.live[merge[1]]:
                pairs.setdefault(frozenset(merge), merge)
        return list(pairs.values())

    def _touched(self, merge: tuple[int, int]) -> set[int]:
        return {*merge} if self.live[merge[0]] else {merge[0]}

    def _slack(self, gone: int) -> float:
        return _SLACK * self.live[gone] * (self.counts[gone] + self.counts[self.partners[gone]])
