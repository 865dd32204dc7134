"""DATA as the columns of a saved model."""

from collections.abc import Sequence

from daskem.cli.data import open_data, report_columns
from daskem.cli.options import Reading
from daskem.cli.outcomes import Outcome
from daskem.io.file_table import FileTable
from daskem.model.fitted import FittedModel
from daskem.workflows.tables.matching import match_file
from daskem.workflows.tables.weights_column import resolve_weights


def open_matched(
    paths: Sequence[str],
    reading: Reading,
    outcome: Outcome,
    fitted: FittedModel,
    weights: str | None,
    others: Sequence[str | None],
    training: bool,
) -> tuple[FileTable, str | bool]:
    """Return the model's columns of the files, and the name of their weights or False.

    `weights` is the flag: None takes the model's own column, and empty text takes none. `others`
    are further columns that the command uses.
    """
    sheet = open_data(paths, reading)
    sample_weight = False if weights == "" else weights
    _, column = resolve_weights(
        sheet, sample_weight, fitted.inputs.weights_column, required=training
    )
    used = [name for name in (column, *others) if name]
    sheet = match_file(sheet, fitted, used)
    report_columns(sheet, used, outcome)
    return sheet, column or False
