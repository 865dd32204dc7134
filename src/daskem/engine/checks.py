"""Checks of values, made leaf by leaf inside a pass that runs anyway."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskem.engine.chunks import Chunk
from daskem.errors import DataError
from daskem.families.base import Family
from daskem.kernels.arrays import Array, to_host

_LARGEST = 1e150  # its square, summed over any number of rows, is still a float64


@dataclass(frozen=True)
class Inspector:
    family: Family[Any, Any]
    columns: Sequence[str]

    def __call__(self, chunk: Chunk) -> None:
        rows, weights = chunk.rows, chunk.weights
        if (
            rows.dtype.kind == "f"
            and not -_LARGEST < float(rows.min()) <= float(rows.max()) < _LARGEST
        ):
            remedy = "Drop or fill in rows with NaN or infinity, and rescale larger values."
            bad = ~(abs(rows.astype(np.float64)) < _LARGEST)
            self._refuse(chunk, bad, f"X must be finite and within ±{_LARGEST:g}", remedy)
        if (outside := self.family.outside_support(rows)) is not None and outside.any():
            demand = f"{type(self.family).__name__} needs {self.family.support}"
            self._refuse(chunk, outside, demand, "Correct the value, or use another family.")
        if weights is not None and (bad := ~((weights >= 0) & (weights < _LARGEST))).any():
            row = int(bad.argmax())
            value = float(weights[row])
            kind = (
                "NaN" if np.isnan(value) else "negative" if value < 0 else "infinite or too large"
            )
            raise DataError(
                f"sample_weight is {kind} ({value}) at row {chunk.first_row + row}. Weights must "
                "be finite and at least 0; use 0 to leave a row out."
            )

    def _refuse(self, chunk: Chunk, bad: Array, demand: str, remedy: str) -> None:
        row, column = divmod(int(bad.argmax()), bad.shape[1])
        value = str(to_host(chunk.rows[row])[column]).replace("nan", "NaN")
        raise DataError(
            f"{demand}, but column {self.columns[column]} holds {value} at row "
            f"{chunk.first_row + row}. {remedy}"
        )


def check_possible(scores: Array, first_row: int) -> None:
    """Raise for the first row that no component can explain."""
    if (impossible := ~np.isfinite(scores)).any():
        raise DataError(
            f"Row {first_row + int(impossible.argmax())} is impossible under every component: its "
            "density is 0. Drop the row, or fit from a start and on data that allow its values."
        )
