"""What the writers take."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np
import pyarrow as pa

from daskem.errors import ArgumentError
from daskem.io.columns import Fields

#: What an output holds. Unasked, it replaces only an earlier output of the same kind.
Kind: TypeAlias = Literal["data", "predictions", "sample"]


def mark_of(kind: Kind) -> dict[str, str]:
    """Return the metadata by which daskem knows its own outputs."""
    return {"written_by": "daskem", "daskem_output": kind}


@dataclass(frozen=True)
class OutputBatches:
    batches: Iterable[Fields]  # at least one, all with the same fields
    n_rows: int
    headings: Mapping[str, Sequence[str]] = field(default_factory=dict)  # within fields of 2-D
    has_empty_rows: bool = False  # that keep the place of a line which is no data, and have no keys

    def tables(self) -> Iterator[pa.Table]:
        for batch in self.batches:
            names, columns = zip(*self._columns(batch), strict=True)
            yield pa.table(list(columns), names)

    def _columns(self, batch: Fields) -> Iterator[tuple[str, Any]]:
        for name, values in batch.items():
            if not isinstance(values, np.ndarray):
                yield name, values
                continue
            columns = np.asfortranarray(values).reshape(len(values), -1).T
            names = [name] if values.ndim == 1 else self.headings.get(name) or range(len(columns))
            for heading, column in zip(names, columns, strict=True):
                yield str(heading), pa.array(column, from_pandas=True)


def as_text(values: Any) -> Any:
    try:
        return values.cast(pa.string())
    except pa.ArrowException:
        raise ArgumentError(f"Only Parquet can hold {values.type}. Write that instead.") from None
