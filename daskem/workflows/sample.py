"""Random rows: new ones from a model, or a bounded number of a table's own."""

from dataclasses import dataclass

from daskem.engine.generation import generate
from daskem.errors import DataError
from daskem.inputs.input_table import InputTable
from daskem.kernels.arrays import AnyArray, Array, to_dense
from daskem.model.fitted import FittedModel
from daskem.passes.missing import NO_ROWS
from daskem.passes.samples.draws import DrawSample
from daskem.passes.samples.priority import SampleSpec, merge_samples
from daskem.workflows.evaluation import Evaluator, RunOptions


@dataclass(frozen=True)
class LabelledSample:
    """Some rows of a table, in memory, each with its likeliest component."""

    rows: Array  # (n, d), as the model sees them
    weights: Array  # (n,), under which they stand for all rows
    labels: Array  # (n,)
    n_rows: int  # of the whole table

    def column(self, j: int) -> Array:
        """Return one column as a dense array, (n,)."""
        return to_dense(self.rows[:, [j]])[:, 0]


def sample_model(
    fitted: FittedModel, n_rows: int, *, seed: int, chunk_rows: int | None
) -> tuple[AnyArray, AnyArray]:
    """Draw rows in the input's units, (n, d), and their components: lazily with `chunk_rows`."""
    assert fitted.density is not None
    return generate(
        model=fitted.density,
        steps=fitted.inputs.steps,
        n_rows=n_rows,
        n_columns=fitted.inputs.n_columns,
        seed=seed,
        chunk_rows=chunk_rows,
    )


def sample_table(
    fitted: FittedModel, table: InputTable, options: RunOptions, *, max_rows: int
) -> LabelledSample:
    """Draw up to `max_rows` of a table's rows, in one pass, and label them."""
    spec = SampleSpec(max_rows, n_rows=1, seed=0)  # any row may win, since most may be masked
    evaluator = Evaluator(fitted.model, table, options)
    with evaluator.open_runner() as runner:
        draws, _ = evaluator.run(runner, DrawSample(spec, options.missing), evaluator.validator)
    draw = draws.all_rows
    if not len(draw.keys):
        raise DataError(NO_ROWS)
    rows, weights = merge_samples([draw])
    return LabelledSample(
        rows.values, weights, labels=fitted.model.likeliest(rows)[0], n_rows=runner.n_rows
    )
