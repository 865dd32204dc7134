"""The E-step as a reduction. It sorts out which rows count, and which need the plain path."""

from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from daskem.core.rows import Rows
from daskem.core.statistics.e_step_result import EStepResult
from daskem.core.tree import add_optional
from daskem.errors import DataError
from daskem.kernels.arrays import is_sparse, namespace, to_host
from daskem.kernels.threads import Memo, cached, pass_cache
from daskem.model.e_step import e_step, plain_e_step
from daskem.model.mixture import Model
from daskem.model.truncation.e_step import TruncatedResult, truncated_e_step
from daskem.model.truncation.shortlists import Shortlists
from daskem.passes.classification import Classification
from daskem.passes.missing import counted_mask, excluded_mask
from daskem.passes.validation import RowValidator


@dataclass(frozen=True, eq=False)
class EStep:
    """The reduction that gives a model's `EStepResult`."""

    label: ClassVar[str] = "estep"
    refuses_impossible: ClassVar[bool] = True
    model: Model
    validator: RowValidator
    #: Whether an earlier pass checked the values. Then only a failure has them checked again.
    is_validated: bool = False
    #: Whether an earlier pass found that no value is missing.
    is_complete: bool = False
    #: Whether an M-step follows, which needs more digits of the statistics than a score does.
    precedes_m_step: bool = False
    #: Whether to do without the family's fused kernel.
    is_plain: bool = False
    #: The parameters as the kernels lay them out, which is done once in a pass.
    memo: Memo = field(default_factory=Memo)

    def __call__(self, rows: Rows) -> EStepResult | None:
        """Return the E-step of these rows, or None if none counts. Raise if one is impossible.

        Rows with missing values or known labels take the plain E-step, and the others any fused
        one.
        """
        if not self.is_validated:
            self.validator(rows)
        ordinary, special = self.split(rows)
        result = None
        with np.errstate(all="ignore"), pass_cache(self.memo):
            if len(ordinary):
                run_e_step = plain_e_step if self.is_plain else e_step
                result = run_e_step(self.model, ordinary)
            if special is not None and len(special):
                result = add_optional(result, plain_e_step(self.model, special))
        if result is not None:
            self.check(result, rows)
        return result

    def split(self, rows: Rows) -> tuple[Rows, Rows | None]:
        """Return the ordinary rows that count, and any with missing values or known labels."""
        missing = None if self.is_complete else self.validator.missing
        return cached(_split_off_special_rows, rows, missing)

    def check(self, result: EStepResult, rows: Rows) -> None:
        """Raise `DataError` if these rows' score is not finite, unless the model is a guess."""
        if not np.isfinite(result.score) and not self.model.tentative:
            Classification(self.model, self.validator)(rows)  # names the row, if one is to blame
            raise DataError(
                f"The likelihood of the rows from {rows.first_row} on overflows. "
                "Rescale X or sample_weight."
            )

    def repeat_if_inexact(self, total: EStepResult, dtype: np.dtype) -> "EStep | None":
        """Return the plain E-step, if the fused one kept too few digits for the M-step."""
        if self.precedes_m_step and self.model.lost_precision(total, dtype):
            return replace(self, is_plain=True)
        return None


@dataclass(frozen=True, eq=False)
class TruncatedEStep:
    """The reduction that gives a model's `TruncatedResult`, for rows that have been validated."""

    label: ClassVar[str] = "estep"
    refuses_impossible: ClassVar[bool] = True
    #: Has the model, and takes the rows with missing values or known labels.
    exact: EStep
    shortlists: Shortlists

    def __call__(self, rows: Rows) -> TruncatedResult | None:
        """Return the truncated E-step of these rows, or None if none counts."""
        ordinary, special = self.exact.split(rows)
        model = self.exact.model
        result = None
        with np.errstate(all="ignore"), pass_cache(self.exact.memo):
            if len(ordinary):
                result = truncated_e_step(model, self.shortlists, ordinary)
            if special is not None and len(special):
                of_special = TruncatedResult.of_exact(plain_e_step(model, special), self.shortlists)
                result = add_optional(result, of_special)
        if result is not None:
            self.exact.check(result.e_step, rows)
        return result


def _split_off_special_rows(rows: Rows, missing: str | None) -> tuple[Rows, Rows | None]:
    """Split the rows that count into ordinary ones, and those with missing values or known labels.

    The special ones are moved to the host. `missing` is the rule for missing values, or None if
    there are known to be none.
    """
    excluded = None if missing is None else excluded_mask(rows, missing)
    if excluded is None and rows.labels is None:
        ordinary = rows if rows.weights is None else rows.select(rows.weights > 0)
        return ordinary, None
    if excluded is None or is_sparse(rows.values):
        is_special = namespace(rows.values).zeros(len(rows), bool)
    else:
        is_special = np.isnan(rows.values).any(axis=1)
    if rows.labels is not None:
        is_special = is_special | (rows.labels >= 0)
    counted = counted_mask(rows, excluded)
    return rows.select(counted & ~is_special), rows.select(counted & is_special).map(to_host)
