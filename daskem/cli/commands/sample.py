"""`daskem sample`."""

from typing import Any

import pandas as pd
import pyarrow as pa

from daskem.cli.job import Job
from daskem.cli.outputs import RowsOutput
from daskem.core import arguments
from daskem.core.columns.schema import are_positions
from daskem.engine.streaming import fetch_blocks
from daskem.errors import ArgumentError
from daskem.estimators.base import fitted_model
from daskem.io.columns import Fields
from daskem.io.output.batches import OutputBatches
from daskem.kernels.arrays import Array

_CHUNK_CELLS = 1 << 21  # 16 MB of float64 for each task


def run_sample(
    job: Job,
    model: str,
    *,
    out: str,
    overwrite: bool,
    n_rows: int,
    with_labels: bool,
    seed: int | None,
) -> None:
    """Write rows that are drawn from a saved model, and if asked the component of each."""
    output = RowsOutput(out, "sample", overwrite=overwrite, inputs=[model])
    estimator = job.load_model(model)
    fitted = fitted_model(estimator)
    if fitted.density is None:
        raise ArgumentError("soft-kmeans has no density to draw from. Fit a Gaussian mixture.")
    inputs = fitted.inputs
    names = [] if are_positions(inputs.labels) else list(map(str, inputs.labels))
    if with_labels and "label" in names:
        raise ArgumentError("The model has a column 'label' of its own. Leave --labels out.")
    seed = arguments.seed(seed)
    estimator.set_params(random_state=seed)
    rows, labels = estimator.sample(n_rows, chunks=max(_CHUNK_CELLS // inputs.n_columns, 1))
    with job.connect():
        batches = (
            _to_fields(block, names, block_labels if with_labels else None)
            for block, block_labels in fetch_blocks(rows, labels)
        )
        output.write(OutputBatches(batches, n_rows, headings={"rows": names}), job.outcome)
    job.outcome.report |= {"columns": inputs.display_names, "seed": seed}


def _to_fields(rows: Array, names: list[str], labels: Array | None) -> Fields:
    """Return a block as one field of numbers or, if it holds text, as a field for each column."""
    fields = {"rows": rows}
    if rows.dtype.kind not in "biuf":
        names = names or [str(j) for j in range(rows.shape[1])]
        fields = dict(zip(names, map(_as_numbers_or_text, rows.T), strict=True))
    return fields if labels is None else fields | {"label": labels}


def _as_numbers_or_text(column: Array) -> Any:
    """Return a column of Python objects as NumPy's numbers if it can, and else as Arrow's text."""
    values = pd.Series(column).infer_objects()
    if values.dtype.kind in "biuf":
        return values.to_numpy()
    return pa.array(values.astype(str), pa.string())
