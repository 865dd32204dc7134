"""Everything about each row from one read, in the kind of container that the rows came in."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import dask.array as da
import numpy as np
import pandas as pd

from daskem.core import arguments
from daskem.core.rows import Rows
from daskem.engine.block_graphs import fresh_name
from daskem.engine.row_maps import RowMapper, RowOutput
from daskem.engine.streaming import fetch_blocks
from daskem.engine.table import is_sized, with_chunk_sizes
from daskem.errors import ArgumentError, DataError
from daskem.families import capabilities
from daskem.inputs.frames import is_frame
from daskem.inputs.input_table import InputTable
from daskem.io.output.batches import OutputBatches
from daskem.io.output.writers import check_rows_output, write_rows
from daskem.io.paths import FilePath, Location
from daskem.kernels import backend
from daskem.kernels.arrays import AnyArray, Array, namespace, to_device_of, to_host
from daskem.kernels.top_k import softmax
from daskem.model.anomaly import anomaly_scores
from daskem.model.fitted import FittedModel
from daskem.model.mixture import Model
from daskem.model.quantiles import Quantiles
from daskem.workflows.evaluation import Evaluator, RunOptions
from daskem.workflows.preprocessing.apply import (
    BlockPreprocessor,
    block_residual_scores,
    residual_scores,
)
from daskem.workflows.tables.containers import open_input, sources_of
from daskem.workflows.tables.preparation import prediction_table

#: What a cube calls the further axis of each result that has one.
_DIMS = {"top_labels": ["rank"], "top_probabilities": ["rank"], "probabilities": ["component"]}
# The tail of the anomaly scores is extrapolated down to the rate that this many of the scored rows
# make. Further out, a tail that is heavier than the model's would flag many times too many rows.
_MIN_FLAGGED_ROWS = 0.1


@dataclass(frozen=True)
class AssignRequest:
    """Which results are wanted for each row.

    They travel packed side by side in one array: the label, the log-density, any percentile, the
    `top` likeliest labels, their probabilities, and any probabilities of all components.
    """

    top: int
    n_probabilities: int  # K or 0
    quantiles: Quantiles | None  # if percentiles are wanted
    anomaly_rate: float | None
    score_unit: float  # the family's, by which residual scores are multiplied

    @classmethod
    def of(
        cls, fitted: FittedModel, *, top: Any, probabilities: Any, percentile: Any, rate: Any
    ) -> Self:
        """Check the arguments of `assign` against a model. `rate` is its `anomaly_rate`."""
        k = fitted.model.n_components
        if arguments.integer("top", top, 0) > k:
            raise ArgumentError(f"top must be at most the {k} components, but got {top}.")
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
        return {
            "top_labels": [f"top_label_{rank}" for rank in ranks],
            "top_probabilities": [f"top_probability_{rank}" for rank in ranks],
            "probabilities": [f"probability_{k}" for k in range(self.n_probabilities)],
        }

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

    def with_percentiles(self, packed: AnyArray, residuals: AnyArray | None) -> AnyArray:
        """Turn packed anomaly scores into percentiles, after adding any residual scores, (n,)."""
        if self.quantiles is None:
            return packed
        if isinstance(packed, da.Array):
            if residuals is not None:
                residuals = residuals[:, None]
                if is_sized(packed):  # then its chunks may have been split
                    residuals = residuals.rechunk({0: packed.chunks[0]})
            return da.map_blocks(
                partial(AssignRequest.with_percentiles, self),
                packed,
                residuals,
                name=fresh_name("percentile"),
                chunks=packed.chunks,
                meta=packed._meta,
            )
        scores = to_host(packed[:, 2])
        if residuals is not None:
            scores = scores + self.score_unit * np.ravel(np.asarray(residuals))
        packed = packed.copy()
        packed[:, 2] = to_device_of(packed, 100 * self.quantiles.shares(scores))
        return packed

    def unpack(self, packed: AnyArray) -> dict[str, AnyArray]:
        """Return packed results, (n, width), by name."""
        results = {"label": _to_labels(packed[:, 0]), "log_density": packed[:, 1]}
        if self.quantiles is not None:
            results["percentile"] = packed[:, 2]
        if self.anomaly_rate is not None:
            results["anomaly"] = packed[:, 2] < 100 * self.anomaly_rate
        rest = packed[:, self._n_scalars :]
        if self.top:
            results["top_labels"] = _to_labels(rest[:, : self.top])
            results["top_probabilities"] = rest[:, self.top : 2 * self.top]
        if self.n_probabilities:
            results["probabilities"] = rest[:, 2 * self.top :]
        return results

    def to_frame(self, packed: Array, index: pd.Index) -> pd.DataFrame:
        """Return packed results as a DataFrame with this index."""
        headings = self.headings
        columns: dict[str, Array] = {}
        for name, values in self.unpack(to_host(packed)).items():
            if name in headings:
                columns.update(zip(headings[name], values.T, strict=True))
            else:
                columns[name] = values
        return pd.DataFrame(columns, index)

    def to_dataset(self, packed: AnyArray, cube: Any) -> Any:
        """Return the packed results of a cube's cells as a Dataset on its grid."""
        import xarray as xr

        results = self.unpack(packed).items()
        return xr.Dataset(
            {k: cube.to_data_array(values, k, _DIMS.get(k, [])) for k, values in results}
        )


class Assignment(dict[str, AnyArray]):
    """Results by name. Lazy ones share their read when they are computed or saved together."""

    def __init__(
        self, request: AssignRequest, packed: AnyArray, sources: Sequence[FilePath]
    ) -> None:
        super().__init__(request.unpack(packed))
        self._request = request
        self._packed = packed
        self._sources = sources  # the input's files, which `save` must not replace

    def compute(self) -> "Assignment":
        """Return all the results in memory."""
        return Assignment(self._request, da.compute(self._packed)[0], self._sources)

    def save(self, path: Location, *, overwrite: bool = False) -> None:
        """Write all the results to a `.zarr`, `.parquet` or `.csv`, as `daskem predict` does."""
        target = FilePath.of(path)
        check_rows_output(target, "predictions", overwrite=overwrite, inputs=self._sources)
        packed = self._packed
        if not isinstance(packed, da.Array):
            packed = da.asarray(to_host(packed))
        packed = with_chunk_sizes(packed)
        rows = OutputBatches(self._batches(packed), len(packed), self._request.headings)
        write_rows(target, rows, "predictions")

    def _batches(self, packed: AnyArray) -> Iterator[dict[str, AnyArray]]:
        """Yield the results of each chunk by name, in order."""
        for (block,) in fetch_blocks(packed):
            yield self._request.unpack(to_host(block))


def assign(fitted: FittedModel, X: Any, options: RunOptions, *, request: AssignRequest) -> Any:
    """Return the results as a Dataset for a cube, a DataFrame for one, or else an `Assignment`."""
    X = open_input(X)
    table = prediction_table(X, fitted, options, width=request.width)
    given = table.given
    if given.origin.frame is not None:
        assign_partition = partial(
            _assign_partition,
            encoders=given.origin.encoders,
            request=request,
            preprocessor=BlockPreprocessor.of(given, table.steps, options.rules),
            mapper=Evaluator(fitted.model, table, options).mapper(request.output),
        )
        meta = request.to_frame(np.empty((0, request.width)), X._meta.index)
        return given.origin.frame.map_partitions(assign_partition, meta=meta)
    packed = packed_results(fitted, table, options, request=request)
    if table.origin.cube:
        return request.to_dataset(packed, table.origin.cube)
    if is_frame(X):
        return request.to_frame(packed, X.index)
    return Assignment(request, packed, sources_of(X))


def packed_results(
    fitted: FittedModel, table: InputTable, options: RunOptions, *, request: AssignRequest
) -> AnyArray:
    """Return the results of a request side by side, (n, width). They are lazy if the table is."""
    packed = Evaluator(fitted.model, table, options).map(request.output)
    return request.with_percentiles(packed, request.quantiles and residual_scores(table))


def _quantiles_for(fitted: FittedModel, anomaly_rate: float | None) -> Quantiles:
    """Return a model's quantiles of the anomaly score, or raise if they cannot resolve the rate."""
    quantiles = fitted.baseline.quantiles
    if quantiles is None:
        raise ArgumentError(
            "The model holds no quantiles of its training rows' scores. Give it some, "
            "with calibrate(X), or fit it again."
        )
    if anomaly_rate is not None and anomaly_rate * quantiles.size < _MIN_FLAGGED_ROWS:
        raise ArgumentError(
            f"The model's quantiles rest on {quantiles.size:,.0f} rows, too few for an "
            f"anomaly_rate of {anomaly_rate:g}. Run calibrate(X) on more rows, or use a rate of at "
            f"least {_MIN_FLAGGED_ROWS / quantiles.size:.2g}."
        )
    return quantiles


def _assign_partition(
    partition: pd.DataFrame,
    *,
    encoders: Sequence[Callable[[Any], AnyArray]],
    request: AssignRequest,
    preprocessor: BlockPreprocessor,
    mapper: RowMapper,
) -> pd.DataFrame:
    """Return the results for one partition of a Dask DataFrame, with the same index."""
    try:
        rows = partition
        for encode in encoders:
            rows = encode(rows)
        packed = mapper.compute(preprocessor.apply(rows, 0) if preprocessor.steps else rows, 0)
    except DataError as error:
        first = partition.index[0]
        raise DataError(
            f"In the partition that starts at the index {first!r}, counting from there: {error}"
        ) from None
    steps = preprocessor.steps
    needs_residuals = request.quantiles is not None and any(step.discards for step in steps)
    residuals = block_residual_scores(steps, rows) if needs_residuals else None
    return request.to_frame(request.with_percentiles(packed, residuals), partition.index)


def _to_labels(values: AnyArray) -> AnyArray:
    """Return packed labels as integers, with −1 for a row that does not count."""
    return np.where(np.isnan(values), -1, values).astype(np.int64)
