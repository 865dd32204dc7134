"""The reductions behind standard errors."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from daskem.core.rows import Rows
from daskem.kernels.arrays import Array, tiles, to_host
from daskem.kernels.threads import pass_cache
from daskem.model.inference.coordinates import Coordinates
from daskem.model.inference.information import LouisSums, louis_sums
from daskem.model.mixture import Model
from daskem.passes.missing import is_counted


@dataclass(frozen=True, eq=False)
class SumInformation:
    """The reduction that gives the `LouisSums` of rows that an earlier one has validated."""

    label: ClassVar[str] = "information"
    coordinates: Coordinates
    missing: str

    def __call__(self, rows: Rows) -> LouisSums | None:
        """Return the sums over those of these rows that count, or None if none does."""
        rows = counted_rows(rows, self.missing)
        if not len(rows):
            return None
        with np.errstate(all="ignore"):
            return louis_sums(self.coordinates, rows)


@dataclass(frozen=True, eq=False)
class Agreement:
    """The reduction that tells how many rows a model's components share with those of others."""

    label: ClassVar[str] = "agreement"
    model: Model
    others: tuple[Model, ...]
    missing: str

    def __call__(self, rows: Rows) -> Array | None:
        """Return Σ w φ_k φ'_j for each other model, (B, K, K), or None if no row counts."""
        rows = counted_rows(rows, self.missing)
        if not len(rows):
            return None
        k = self.model.n_components
        totals = np.zeros((len(self.others), k, k))
        with np.errstate(all="ignore"), pass_cache({}):
            for some in (rows[tile] for tile in tiles(rows.values, k)):
                resp = self.model.posterior(some)[1] * some.weights_or_ones()[:, None]
                for total, other in zip(totals, self.others, strict=True):
                    # A row that a replicate left out may be impossible under its model.
                    total += np.dot(resp.T, np.nan_to_num(other.posterior(some)[1]))
        return totals


def counted_rows(rows: Rows, missing: str) -> Rows:
    """Return the rows that count, on the host and in float64."""
    rows = rows.select(is_counted(rows, missing)).map(to_host)
    return rows.with_values(rows.values.astype(np.float64, copy=False))
