"""Everything about each row from one read, in the kind of container that the rows came in."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd

from daskem.core.rows import Rows
from daskem.engine.block_graphs import fresh_name
from daskem.engine.row_maps import Mapper, Output
from daskem.engine.streaming import in_order
from daskem.errors import DataError
from daskem.families import capabilities
from daskem.io.output.batches import OutputBatches
from daskem.io.output.writers import check_output, check_suffix, is_output, write_rows
from daskem.io.paths import FilePath, Location
from daskem.kernels import backend
from daskem.kernels.arrays import Array, namespace, to_device_of, to_host
from daskem.kernels.top_k import softmax
from daskem.model.anomaly import anomaly_scores
from daskem.model.mixture import Model
from daskem.model.quantiles import Quantiles
from daskem.workflows.preprocess import Preparer, block_residual_scores

_DIMS = {"top_labels": "rank", "top_probabilities": "rank", "probabilities": "component"}


@dataclass(frozen=True)
class Request:
    """Which results are wanted. They travel side by side in one array."""

    top: int
    n_probabilities: int
    quantiles: Quantiles | None
    anomaly_rate: float | None
    unit: float  # of the family's scores

    @property
    def output(self) -> Output:
        """The results for each row, with its anomaly score in the place of its percentile."""
        ranked = self.quantiles is not None
        width = 2 + ranked + 2 * self.top + self.n_probabilities
        return Output("assign", self._packed, np.float64, (width,), takes_impossible=ranked)

    @property
    def headings(self) -> dict[str, list[str]]:
        """What a table calls the columns of each result that has several."""
        ranks = range(1, self.top + 1)
        return {
            "top_labels": [f"top_label_{rank}" for rank in ranks],
            "top_probabilities": [f"top_probability_{rank}" for rank in ranks],
            "probabilities": [f"probability_{k}" for k in range(self.n_probabilities)],
        }

    def _packed(self, model: Model, rows: Rows) -> tuple[Array, Array]:
        xp, m, temperature = (
            namespace(rows.values),
            max(self.top, 1),
            capabilities.temperature(model.family),
        )
        if self.n_probabilities:
            joint = model.joint(rows)
            found = backend(joint).leaders(joint, np.zeros(model.n_components), m, temperature)
        else:
            found = model.top_k(rows, m)
        possible = xp.isfinite(found.scores)
        scores = xp.where(possible, found.scores, -np.inf)
        labels = xp.where(possible[:, None], found.labels, -1)
        columns = [labels[:, 0], scores]
        with np.errstate(all="ignore"):  # of an impossible row
            if self.quantiles is not None:
                columns.append(to_device_of(scores, anomaly_scores(model, rows, to_host(scores))))
            if self.top and temperature:
                columns += labels, xp.exp((found.joints - scores[:, None]) / temperature)
            elif self.top:
                columns += labels, xp.broadcast_to(xp.eye(1, m), labels.shape)
        if self.n_probabilities:
            columns.append(softmax(joint, temperature)[1])
        return found.scores, xp.column_stack(columns)

    def with_percentiles(self, packed: Array, residual_scores: Array | None) -> Array:
        """Turn the anomaly scores of `output` into percentiles, with any residual scores."""
        if self.quantiles is None:
            return packed
        if isinstance(packed, da.Array):
            if residual_scores is not None:
                residual_scores = residual_scores[:, None]
                if not np.isnan(packed.shape[0]):  # then its chunks may have been split
                    residual_scores = residual_scores.rechunk({0: packed.chunks[0]})
            name = fresh_name("percentile")
            rank = partial(Request.with_percentiles, self)
            return da.map_blocks(
                rank, packed, residual_scores, name=name, chunks=packed.chunks, meta=packed._meta
            )
        scores = to_host(packed[:, 2])
        if residual_scores is not None:
            scores = scores + self.unit * np.ravel(np.asarray(residual_scores))
        packed = packed.copy()
        packed[:, 2] = to_device_of(packed, 100 * self.quantiles.shares(scores))
        return packed

    def unpacked(self, packed: Array) -> dict[str, Array]:
        found = {"label": _whole(packed[:, 0]), "log_density": packed[:, 1]}
        if self.quantiles is not None:
            found["percentile"] = packed[:, 2]
        if self.anomaly_rate is not None:
            found["anomaly"] = packed[:, 2] < 100 * self.anomaly_rate
        rest = packed[:, 2 + (self.quantiles is not None) :]
        if self.top:
            found["top_labels"] = _whole(rest[:, : self.top])
            found["top_probabilities"] = rest[:, self.top : 2 * self.top]
        if self.n_probabilities:
            found["probabilities"] = rest[:, 2 * self.top :]
        return found

    def frame(self, packed: Array, index: pd.Index) -> pd.DataFrame:
        columns, headings = dict[str, Array](), self.headings
        for name, values in self.unpacked(to_host(packed)).items():
            own = values.T if name in headings else [values]
            columns |= dict(zip(headings.get(name, [name]), own, strict=True))
        return pd.DataFrame(columns, index)

    def dataset(self, packed: Array, cube: Any) -> Any:
        import xarray as xr

        found = self.unpacked(packed).items()
        dims = {name: [_DIMS[name]] if name in _DIMS else [] for name, _ in found}
        return xr.Dataset({name: cube.labelled(v, name, dims[name]) for name, v in found})


def _whole(labels: Array) -> Array:
    return np.where(np.isnan(labels), -1, labels).astype(np.int64)


def of_partition(
    part: pd.DataFrame,
    encoders: Sequence[Callable[[Any], Array]],
    request: Request,
    prepare: Preparer,
    mapper: Mapper,
) -> Any:
    try:
        rows = part
        for encode in encoders:
            rows = encode(rows)
        packed = mapper.compute(prepare.rows(rows, 0) if prepare.steps else rows, 0)
    except DataError as error:
        place = f"In the partition that starts at the index {part.index[0]!r}, counting from there"
        raise DataError(f"{place}: {error}") from None
    steps = [step for step, _ in prepare.steps]
    discards = request.quantiles is not None and any(step.discards for step in steps)
    residual_scores = block_residual_scores(steps, rows) if discards else None
    return request.frame(request.with_percentiles(packed, residual_scores), part.index)


class Assignment(dict[str, Array]):
    """Results by name. Lazy ones share their read when they are computed or saved together."""

    def __init__(self, request: Request, packed: Array, sources: Sequence[FilePath]) -> None:
        super().__init__(request.unpacked(packed))
        self._request, self._packed, self._sources = request, packed, sources

    def compute(self) -> "Assignment":
        """Return them all in memory."""
        return Assignment(self._request, da.compute(self._packed)[0], self._sources)

    def save(self, path: Location, *, overwrite: bool = False) -> None:
        """Write them all to a `.zarr`, `.parquet` or `.csv`, as `daskem predict` does."""
        check_suffix(place := FilePath.of(path))
        check_output(place, overwrite, partial(is_output, kind="predictions"), self._sources)
        packed = self._packed if isinstance(self._packed, da.Array) else to_host(self._packed)
        packed = da.asarray(packed)
        packed = packed.copy().compute_chunk_sizes() if np.isnan(packed.shape[0]) else packed
        rows = OutputBatches(self._batches(packed), len(packed), self._request.headings)
        write_rows(place, rows, "predictions")

    def _batches(self, packed: Array) -> Iterator[dict[str, Array]]:
        return (self._request.unpacked(to_host(block)) for (block,) in in_order(packed))
