"""The request for the response that a mixture of regressions predicts, in place of labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from daskem.core import arguments
from daskem.core.rows import Rows
from daskem.engine.maps.rows import RowOutput
from daskem.errors import ArgumentError
from daskem.kernels.arrays import Array
from daskem.model.fitted import FittedModel
from daskem.model.mixture import Model
from daskem.workflows.assign.request import AssignRequest, RowRequest
from daskem.workflows.response import expected_responses, without_response


@dataclass(frozen=True, kw_only=True)
class ResponseRequest(RowRequest):
    """A request for each row's expected response, followed by any of single components."""

    n_components: int  # K if those are wanted, or else 0

    @property
    def width(self) -> int:
        return 1 + self.n_components

    @property
    def output(self) -> RowOutput:
        return RowOutput("assign", self._pack, dtype=np.float64, shape=(self.width,))

    @property
    def headings(self) -> dict[str, list[str]]:
        columns = [f"predicted_{k}" for k in range(self.n_components)]
        return {"predicted_by_component": columns} if columns else {}

    def unpack(self, packed: Array, residuals: Array | None = None) -> dict[str, Array]:
        return {"predicted": packed[:, 0]} | dict.fromkeys(self.headings, packed[:, 1:])

    def _pack(self, model: Model, rows: Rows) -> tuple[Array, Array]:
        """Return zeros, since every row is possible, and the packed results, (n, width)."""
        mean, by_component = expected_responses(model, rows)
        return np.zeros(len(rows)), np.column_stack([mean, by_component[:, : self.n_components]])


def choose_request(
    fitted: FittedModel, labels: AssignRequest, *, response: Any, by_component: Any
) -> tuple[FittedModel, RowRequest]:
    """Return the model that reads the rows, with the request for `labels` or for the response."""
    by_component = arguments.flag("by_component", by_component)
    if not arguments.flag("response", response):
        if by_component:
            raise ArgumentError(
                "by_component gives each component's response. Add response=True, or --response."
            )
        return fitted, labels
    predicting = without_response(fitted)
    if labels.top or labels.n_probabilities or labels.quantiles is not None:
        raise ArgumentError(
            "A predicted response comes without components, probabilities or percentiles, since "
            "those need the observed response. Ask for them separately."
        )
    return predicting, ResponseRequest(n_components=fitted.n_components if by_component else 0)
