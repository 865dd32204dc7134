"""Each level's probability in each component, read from the parameters of any family."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskem.families import Categorical, capabilities
from daskem.kernels.arrays import Array


@dataclass(frozen=True)
class LevelShares:
    """The levels of one categorical column, and the share of each in each component."""

    levels: Sequence[Any]
    shares: Array  # (K, levels)

    def commonest(self, n: int) -> "LevelShares":
        """Return the n levels whose share in some component is largest, in their own order."""
        kept = np.sort(np.argsort(-self.shares.max(axis=0), kind="stable")[:n])
        return LevelShares([self.levels[i] for i in kept], self.shares[:, kept])


def level_shares(family: Any, params: Any) -> dict[int, LevelShares]:
    """Return the shares of each column that a `Categorical` models, by the column's position."""
    if isinstance(family, Categorical):
        columns = zip(family.levels or (), params.probs, strict=False)
        return {j: LevelShares(*column) for j, column in enumerate(columns)}
    composition = capabilities.composition(family)
    if composition is None or composition.columns is None:
        return {}
    members = composition.members.values(), composition.unpack(params), composition.columns
    found = {
        positions[j]: shares
        for member, part, positions in zip(*members, strict=True)
        for j, shares in level_shares(member, part).items()
    }
    return dict(sorted(found.items()))
