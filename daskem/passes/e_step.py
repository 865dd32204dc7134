"""The kernels of the reduction that take models: the E-step, and other sums over rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar

import numpy as np

from daskem.core.rows import Rows
from daskem.core.statistics import Several
from daskem.core.tree import fold
from daskem.errors import DataError
from daskem.families.base import EStepResult
from daskem.kernels.arrays import to_host
from daskem.kernels.threads import Memo, pass_cache
from daskem.model.mixture import Model
from daskem.passes.classification import Classification
from daskem.passes.validation import RowValidator


@dataclass(frozen=True, eq=False)
class EStep:
    """Return each model's `EStepResult`. All of them share the read."""

    label: ClassVar[str] = "estep"
    models: Sequence[Model]
    validator: RowValidator
    surveyed: bool = False  # then values are checked again only if something goes wrong
    complete: bool = False  # the survey found no gap
    stepping: bool = False  # an M-step follows
    plain: frozenset[int] = frozenset()  # the models that must do without a fused kernel
    memo: Memo = field(default_factory=dict)

    def __call__(self, chunk: Rows) -> Several:
        if not self.surveyed:
            self.validator(chunk)
        usual, special = self._sorted(chunk)
        with np.errstate(all="ignore"), pass_cache(self.memo):
            summaries = tuple(
                _summary(model, usual, special, i in self.plain)
                for i, model in enumerate(self.models)
            )
        for model, summary in zip(self.models, summaries, strict=True):
            if summary and not np.isfinite(summary.score) and not model.tentative:
                Classification([model], self.validator)(chunk)  # names the row, if one is to blame
                raise DataError(
                    f"The likelihood of the rows from {chunk.first_row} on overflows. "
                    "Rescale X or sample_weight."
                )
        return Several(summaries)

    def again(self, total: Several, dtype: np.dtype) -> "EStep | None":
        """Return a more exact kernel, if the sum over all rows shows that one is needed."""
        pairs = enumerate(zip(self.models, total.parts, strict=True)) if self.stepping else ()
        plain = frozenset(
            i for i, (model, found) in pairs if found and model.lost_precision(found, dtype)
        )
        return replace(self, plain=plain) if plain else None

    def _sorted(self, chunk: Rows) -> tuple[Rows, Rows | None]:
        """Split the rows that count into those for the fast path, and those with gaps or labels."""
        excluded = None if self.complete else self.validator.excluded(chunk.rows)
        if excluded is None and chunk.labels is None:
            return chunk.select(chunk.weights is None or chunk.weights > 0), None
        counts = chunk.counts(excluded)
        special = False if excluded is None else np.isnan(chunk.rows).any(axis=1)
        special = special if chunk.labels is None else special | (chunk.labels >= 0)
        return chunk.select(counts & np.logical_not(special)), chunk.select(counts & special).moved(
            to_host
        )


def _summary(model: Model, usual: Rows, special: Rows | None, plain: bool) -> EStepResult | None:
    e_step = partial(model.plain_e_step, labels=None) if plain else model.e_step
    parts = [e_step(usual.rows, usual.weights)] if len(usual.rows) else []
    if special is not None and len(special.rows):
        parts.append(model.plain_e_step(special.rows, special.weights, special.labels))
    return fold(parts) if parts else None
