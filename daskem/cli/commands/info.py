"""`daskem info`."""

from typing import Any

from daskem.cli.cubes import CubeFeatures, choose_variables, find_unfit_variables
from daskem.cli.data import open_data
from daskem.cli.job import Job
from daskem.cli.options import ReadOptions, split_names
from daskem.cli.outcomes import Outcome
from daskem.display.summary import print_checkpoint, print_data, print_saved_model
from daskem.estimators.base import fitted_model
from daskem.estimators.loading import load_mixture
from daskem.inputs.cubes.layout import is_dataset, keep_variables, make_layout
from daskem.io.archives import read_archive
from daskem.io.columns import Column
from daskem.io.file_table import FileTable
from daskem.io.listing import format_of_name
from daskem.io.paths import FilePath
from daskem.storage.archive import CHECKPOINT, MODEL, split_arrays
from daskem.workflows.reports import model_report


def run_info(job: Job) -> None:
    """Describe the job's data files, or the model file or checkpoint that it names instead."""
    (location,), options, outcome = job.data, job.read_options, job.outcome
    path = FilePath.of(location)
    if options.format or format_of_name(path.name) or not path.fs.isfile(path.path):
        data = open_data([location], options)
        if is_dataset(data):
            _report_cube(data, path.label, options, outcome)
        else:
            _report_data(data.under_invalid(job.invalid), outcome)
    else:
        _report_archive(location, outcome)


def _report_data(table: FileTable, outcome: Outcome) -> None:
    """Report a table's size, and each column's type with any reason not to fit it."""
    columns = [
        {"name": column.name, "type": column.stored_type, "note": _note_on(column, table)}
        for column in table.chosen or table.all_columns
    ]
    outcome.report |= {
        "kind": "data",
        "path": table.label,
        "n_rows": len(table),
        "n_chunks": len(table.blocks),
        "columns": columns,
    }
    outcome.print_report = print_data


def _note_on(column: Column, table: FileTable) -> str:
    """Return any reason not to fit a table's column, or what --invalid does with its text."""
    if table.is_coerced(column) and not column.exclusion_reason:
        return "numbers, with some text that counts as invalid"
    return column.exclusion_reason or column.type_error


def _report_cube(dataset: Any, label: str, options: ReadOptions, outcome: Outcome) -> None:
    """Report a cube's size, and each variable's type and dimensions or a reason not to fit it."""
    X = keep_variables(dataset, choose_variables(dataset, options))
    reasons = find_unfit_variables(X, options)
    cells = CubeFeatures(X, make_layout(X, split_names(options.feature_dims), reserved=reasons))
    columns = [
        {
            "name": name,
            "type": f"{variable.dtype} on {', '.join(variable.dims) or 'no dimension'}",
            "note": reasons.get(name, ""),
        }
        for name, variable in X.items()
    ]
    outcome.report |= {
        "kind": "data",
        "path": label,
        "n_rows": len(cells),
        "n_chunks": len(cells.cube.grid.block_sizes),
        "columns": columns,
    }
    outcome.print_report = print_data


def _report_archive(location: str, outcome: Outcome) -> None:
    """Report the version of a model file or a checkpoint, and its model if it holds one yet."""
    path = FilePath.of(location)
    record = read_archive(path, MODEL, CHECKPOINT)
    is_model_file = record["format"] == MODEL.name
    outcome.report |= {
        "kind": "model" if is_model_file else "checkpoint",
        "path": path.label,
        "format_version": record["version"],
        "written_by": record["written_by"],
        "n_passes": record.get("n_passes"),
    }
    model_record = record if is_model_file else record["model"]
    if model_record is None:
        outcome.print_report = print_checkpoint
        return
    estimator = load_mixture(location)
    outcome.report |= model_report(fitted_model(estimator)) | {
        "estimator": model_record["estimator"],
        "settings": split_arrays(model_record["settings"])[0],
        "history": list(getattr(estimator, "history_", ())),
        "batch_ids": getattr(estimator, "batch_ids_", []),
    }
    outcome.print_report = print_saved_model
