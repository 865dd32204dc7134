"""The commands. Nothing heavy is imported until one runs, so `--help` is quick."""

from typing import Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperGroup

import daskem
from daskem.cli.options import (
    DataPaths,
    Drifting,
    Keeping,
    Keys,
    Modelling,
    ModelOut,
    ModelPath,
    Overwrite,
    Reading,
    Results,
    Roles,
    RowsOut,
    Running,
    Seed,
    Telling,
    option,
    spread,
    switch,
)
from daskem.cli.outcomes import EXIT_CODES, reporting
from daskem.redaction import redacted_errors


class _Commands(TyperGroup):
    """Redacts usage errors too, since they quote the argument that could not be parsed."""

    def invoke(self, ctx: Any) -> Any:
        with redacted_errors():
            return super().invoke(ctx)


app = typer.Typer(
    cls=_Commands,
    help="Fit mixture models by EM to data of any size.",
    epilog="Exit codes: " + "; ".join(f"{code} {text}" for code, text in EXIT_CODES.items()) + ".",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"daskem {daskem.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
@spread
def fit(
    data: DataPaths,
    *,
    components: Annotated[
        int | None,
        option("How many components. Needed without --init.", "K", "--components", "-k", min=1),
    ] = None,
    out: ModelOut,
    init: Annotated[
        str | None, option("Start from this model, with its settings and numbering.", "MODEL")
    ] = None,
    align_to: Annotated[
        str | None, option("Number the components as this model does.", "MODEL")
    ] = None,
    effective_size: Annotated[
        float | None, option("Against a prior, count the rows as so many.")
    ] = None,
    modelling: Modelling,
    roles: Roles,
    keeping: Keeping,
    reading: Reading,
    running: Running,
    telling: Telling,
) -> None:
    """Fit a mixture to DATA and save it."""
    with reporting(telling) as outcome:
        from daskem.cli import training

        job = training.Job(data, out, modelling, roles, keeping, reading, running, outcome)
        training.fit(job, components, init, align_to, effective_size)


@app.command()
@spread
def select(
    data: DataPaths,
    *,
    components: Annotated[
        str, option("The numbers to try, as in 1-9 or 2,4,8.", "LIST", "--components", "-k")
    ],
    out: Annotated[str | None, option("Where to save the best model.", "FILE")] = None,
    criterion: Annotated[str, option("bic (default), icl, aic or heldout.", "NAME")] = "bic",
    effective_size: Annotated[float | None, option("Score as if on so many rows.")] = None,
    subsample: Annotated[float | None, option("Compare on so many rows, or such a share.")] = None,
    repeats: Annotated[int, option("How often to compare. Default: 1.", min=1)] = 1,
    holdout: Annotated[float, option("The share that heldout keeps back. Default: 0.2.")] = 0.2,
    modelling: Modelling,
    roles: Roles,
    keeping: Keeping,
    reading: Reading,
    running: Running,
    telling: Telling,
) -> None:
    """Choose the number of components, and among a list of --covariance types."""
    with reporting(telling) as outcome:
        from daskem.cli import training

        job = training.Job(data, out, modelling, roles, keeping, reading, running, outcome)
        scoring = {"criterion": criterion.lower(), "effective_size": effective_size}
        splitting = {"subsample": subsample, "n_repeats": repeats, "holdout": holdout}
        training.select(job, components, scoring | splitting)


@app.command()
@spread
def update(
    model: ModelPath,
    data: DataPaths,
    *,
    out: Annotated[str | None, option("The model file to write. Default: MODEL.", "FILE")] = None,
    batch_id: Annotated[
        str | None, option("Names the batch. One that the model has seen changes nothing.", "ID")
    ] = None,
    learning_rate: Annotated[float | None, option("A constant share for each batch.")] = None,
    learning_decay: Annotated[float | None, option("Or the t-th has t^-decay.")] = None,
    overwrite: Overwrite = False,
    roles: Roles,
    reading: Reading,
    running: Running,
    telling: Telling,
) -> None:
    """Fold DATA into a saved model."""
    with reporting(telling) as outcome:
        from daskem.cli import applying

        rates = {"learning_rate": learning_rate, "learning_decay": learning_decay}
        job = applying.Job(model, data, reading, running, outcome)
        applying.update(job, roles, out or model, overwrite, batch_id, rates)


@app.command()
@spread
def predict(
    model: ModelPath,
    data: DataPaths,
    *,
    out: RowsOut,
    results: Results,
    keys: Keys = None,
    overwrite: Overwrite = False,
    reading: Reading,
    running: Running,
    telling: Telling,
) -> None:
    """Label each row of DATA with its most responsible component."""
    with reporting(telling) as outcome:
        from daskem.cli import applying

        job = applying.Job(model, data, reading, running, outcome)
        applying.predict(job, out, overwrite, keys, results)


@app.command()
@spread
def score(
    model: ModelPath,
    data: DataPaths,
    *,
    weights: Annotated[
        str | None, option("The rows' weights. Default: the model's column.", "COLUMN")
    ] = None,
    drifting: Drifting,
    reading: Reading,
    running: Running,
    telling: Telling,
) -> None:
    """Say how well a model explains DATA, and how far that has drifted from its training."""
    with reporting(telling) as outcome:
        from daskem.cli import applying

        applying.score(applying.Job(model, data, reading, running, outcome), weights, drifting)


@app.command()
@spread
def sample(
    model: ModelPath,
    *,
    rows: Annotated[int, option("How many rows.", "N", "--rows", "-n", min=1)],
    out: RowsOut,
    labels: Annotated[bool, switch("--labels", "Add the component of each row.")] = False,
    seed: Seed = None,
    overwrite: Overwrite = False,
    running: Running,
    telling: Telling,
) -> None:
    """Draw rows from a model."""
    with reporting(telling) as outcome:
        from daskem.cli import applying

        job = applying.Job(model, [], Reading(), running, outcome)
        applying.sample(job, out, overwrite, rows, labels, seed)


@app.command()
@spread
def report(
    model: ModelPath,
    data: Annotated[
        list[str] | None, Argument(metavar="[DATA]...", help="Rows to show behind the components.")
    ] = None,
    *,
    out: Annotated[str, option("The HTML file to write.", "FILE")],
    title: Annotated[str | None, option("The page's heading.", "TEXT")] = None,
    weights: Annotated[
        str | None, option("The rows' weights. Default: the model's column.", "COLUMN")
    ] = None,
    overwrite: Overwrite = False,
    reading: Reading,
    running: Running,
    telling: Telling,
) -> None:
    """Write a model's table and plots to one HTML file that needs nothing else."""
    with reporting(telling) as outcome:
        from daskem.cli import applying

        job = applying.Job(model, data or [], reading, running, outcome)
        applying.report(job, out, overwrite, title, weights)


@app.command()
@spread
def convert(
    data: DataPaths,
    *,
    out: RowsOut,
    keys: Keys = None,
    dtype: Annotated[str | None, option("float16, float32 or float64.", "TYPE")] = None,
    overwrite: Overwrite = False,
    reading: Reading,
    running: Running,
    telling: Telling,
) -> None:
    """Copy DATA to well-chunked Zarr, which is the fastest to fit."""
    with reporting(telling) as outcome:
        from daskem.cli import files

        files.convert(data, out, overwrite, keys, dtype, reading, running, outcome)


@app.command()
@spread
def info(
    path: Annotated[str, Argument(metavar="FILE", help="A model file, a checkpoint, or data.")],
    *,
    reading: Reading,
    telling: Telling,
) -> None:
    """Describe a model, a checkpoint, or how daskem reads some data."""
    with reporting(telling) as outcome:
        from daskem.cli import files

        files.info(path, reading, outcome)
