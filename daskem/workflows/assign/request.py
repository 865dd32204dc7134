"""Which results `assign` gives for each row, and how a model computes them together."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

import numpy as np

from daskem.core import arguments
from daskem.core.rows import Rows
from daskem.engine.maps.rows import RowOutput, max_result_rows
from daskem.errors import ArgumentError, format_count
from daskem.families import capabilities
from daskem.io.columns import Fields
from daskem.kernels import backend
from daskem.kernels.arrays import Array, namespace, to_device_of, to_host
from daskem.kernels.top_k import softmax
from daskem.model.anomaly import anomaly_scores
from daskem.model.fitted import FittedModel
from daskem.model.mixture import Model
from daskem.model.quantiles import Quantiles
from daskem.workflows.evaluation import refuse_groups

# The tail of the anomaly scores is extrapolated down to the rate that this many of the scored rows
# make. Further out, a tail that is heavier than the model's would flag many times too many rows.
_MIN_FLAGGED_ROWS = 0.1


@dataclass(frozen=True, kw_only=True)
class RowRequest(ABC):
    """Which results are wanted for each row. A model computes them side by side in one array."""

    quantiles: Quantiles | None = None  # if percentiles are wanted
    anomaly_rate: float | None = None

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of packed results for each row."""

    @property
    @abstractmethod
    def output(self) -> RowOutput:
        """What computes the packed results."""

    @property
    @abstractmethod
    def headings(self) -> dict[str, list[str]]:
        """What a table calls the columns of each result that has several."""

    @abstractmethod
    def unpack(self, packed: Array, residuals: Array | None = None) -> dict[str, Array]:
        """Return packed results, (n, width), by name."""

    @property
    def max_batch_rows(self) -> int:
        """The most rows whose results a worker should compute at once."""
        return max_result_rows(self.width)

    @property
    def example(self) -> dict[str, Array]:
        """The results of no rows, which have the names, the types and the shapes of any others."""
        return self.unpack(np.empty((0, self.width)))

    @property
    def names(self) -> set[str]:
        """The names of the results, and those of their columns in a table."""
        return {*self.example, *chain(*self.headings.values())}

    def to_columns(self, results: Fields) -> dict[str, Array]:
        """Return results as the columns of a table, (n,) each, in main memory."""
        headings = self.headings
        columns: dict[str, Array] = {}
        for name, values in results.items():
            if name in headings:
                columns.update(zip(headings[name], to_host(values).T, strict=True))
            else:
                columns[name] = to_host(values)
        return columns

    def other_names(self, names: Iterable[str]) -> list[str]:
        """Return those of some names that no result has, so that they must be the input's."""
        return [name for name in names if name not in self.names]


@dataclass(frozen=True, kw_only=True)
class AssignRequest(RowRequest):
    """A request for each row's component, and for how well the model explains the row.

    The packed results are the label, the log-density, any percentile, the `top` likeliest labels,
    their probabilities, and any of all components.
    """

    top: int
    n_probabilities: int  # K or 0
    score_unit: float  # the family's, by which residual scores are multiplied
    has_log_density: bool = True

    @classmethod
    def of(
        cls, fitted: FittedModel, *, top: Any, probabilities: Any, percentile: Any, rate: Any
    ) -> Self:
        """Check the arguments of `assign` against a model. `rate` is its `anomaly_rate`."""
        k = fitted.model.n_components
        if arguments.integer("top", top, 0) > k:
            raise ArgumentError(
                f"top must be at most the number of components, {k}, but got {top}."
            )
        rate = None if rate is None else arguments.share("anomaly_rate", rate, "None")
        wants_percentiles = arguments.flag("percentile", percentile) or rate is not None
        return cls(
            top=int(top),
            n_probabilities=k if arguments.flag("probabilities", probabilities) else 0,
            quantiles=_quantiles_for(fitted, rate) if wants_percentiles else None,
            anomaly_rate=rate,
            score_unit=capabilities.score_unit(fitted.model.family),
        )

    @property
    def width(self) -> int:
        """The number of packed results for each row."""
        return self._n_scalars + 2 * self.top + self.n_probabilities

    @property
    def output(self) -> RowOutput:
        """The packed results, with each row's anomaly score in the place of its percentile."""
        return RowOutput(
            name="assign",
            compute=self._pack,
            dtype=np.float64,
            shape=(self.width,),
            takes_impossible=self.quantiles is not None,
        )

    @property
    def headings(self) -> dict[str, list[str]]:
        """What a table calls the columns of each result that has several."""
        ranks = range(1, self.top + 1)
        headings = {
            "top_labels": [f"top_label_{rank}" for rank in ranks],
            "top_probabilities": [f"top_probability_{rank}" for rank in ranks],
            "probabilities": [f"probability_{k}" for k in range(self.n_probabilities)],
        }
        return {name: columns for name, columns in headings.items() if columns}

    @property
    def _n_scalars(self) -> int:
        """The number of packed results before the top labels."""
        return 2 if self.quantiles is None else 3

    def _pack(self, model: Model, rows: Rows) -> tuple[Array, Array]:
        """Return some rows' log-densities, (n,), and their packed results, (n, width)."""
        xp = namespace(rows.values)
        m = max(self.top, 1)
        temperature = model.temperature
        if self.n_probabilities:
            joint = model.joint(rows)
            best = backend(joint).top_k(joint, np.zeros(model.n_components), m, temperature)
        else:
            best = model.top_k(rows, m)
        possible = xp.isfinite(best.scores)
        scores = xp.where(possible, best.scores, -np.inf)
        labels = xp.where(possible[:, None], best.labels, -1)
        columns = [labels[:, 0], scores]
        with np.errstate(all="ignore"):  # of an impossible row
            if self.quantiles is not None:
                columns.append(to_device_of(scores, anomaly_scores(model, rows, to_host(scores))))
            if self.top and temperature:
                columns += [labels, xp.exp((best.joints - scores[:, None]) / temperature)]
            elif self.top:  # hard k-means gives everything to the nearest centre
                columns += [labels, xp.broadcast_to(xp.eye(1, m), labels.shape)]
        if self.n_probabilities:
            columns.append(softmax(joint, temperature)[1])
        return best.scores, xp.column_stack(columns)

    def unpack(self, packed: Array, residuals: Array | None = None) -> dict[str, Array]:
        """Return packed results, (n, width), by name.

        `residuals`, (n,), are the scores of what preprocessing has discarded of each row, which
        count towards its percentile.
        """
        results = {"label": _to_labels(packed[:, 0])}
        if self.has_log_density:
            results["log_density"] = packed[:, 1]
        if self.quantiles is not None:
            scores = to_host(packed[:, 2])
            if residuals is not None:
                scores = scores + self.score_unit * residuals
            results["percentile"] = to_device_of(packed, 100 * self.quantiles.shares(scores))
        if self.anomaly_rate is not None:
            results["anomaly"] = results["percentile"] < 100 * self.anomaly_rate
        rest = packed[:, self._n_scalars :]
        if self.top:
            results["top_labels"] = _to_labels(rest[:, : self.top])
            results["top_probabilities"] = rest[:, self.top : 2 * self.top]
        if self.n_probabilities:
            results["probabilities"] = rest[:, 2 * self.top :]
        return results


def _quantiles_for(fitted: FittedModel, anomaly_rate: float | None) -> Quantiles:
    """Return a model's quantiles of the anomaly score, or raise if they cannot resolve the rate."""
    quantiles = fitted.baseline.quantiles
    if quantiles is None:
        refuse_groups(fitted.model, "A percentile or an anomaly flag")
        raise ArgumentError(
            "The model holds no quantiles of its training rows' scores. Call calibrate(X) to "
            "compute them, or fit it again."
        )
    if anomaly_rate is not None and anomaly_rate * quantiles.size < _MIN_FLAGGED_ROWS:
        raise ArgumentError(
            f"The model's quantiles come from {format_count(round(quantiles.size), 'row')}, too "
            f"few for an anomaly_rate of {anomaly_rate:g}. Run calibrate(X) on more rows, or use a "
            f"rate of at least {_MIN_FLAGGED_ROWS / quantiles.size:.2g}."
        )
    return quantiles


def _to_labels(values: Array) -> Array:
    """Return packed labels as integers, with −1 for a row that does not count."""
    return np.where(np.isnan(values), -1, values).astype(np.int64)
