"""Commands and flags. Nothing heavy is imported until a command runs, so `--help` is quick."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import daskem
from daskem.errors import ArgumentError, DaskemError

app = typer.Typer(
    help="Fit mixture models by EM to data of any size.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


FAMILIES = [
    *("gaussian", "bayesian-gaussian", "soft-kmeans", "student-t", "log-normal", "exponential"),
    *("gamma", "beta", "dirichlet", "von-mises-fisher", "poisson", "negative-binomial"),
    *("bernoulli", "binomial", "categorical", "multinomial"),
    *("hurdle-exponential", "hurdle-gamma", "hurdle-log-normal", "hurdle-beta"),
]


class DeviceName(StrEnum):
    CPU = "cpu"
    CUDA = "cuda"


Device = Annotated[
    DeviceName | None, Option(case_sensitive=False, help="Where the workers compute. Default: cpu.")
]
DataPath = Annotated[Path, Argument(metavar="DATA", help="A Zarr array, a .npy or a .csv file.")]
Columns = Annotated[
    str | None, Option(metavar="A,B", help="Columns to use: names, or for arrays positions from 0.")
]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="A Dask scheduler. Default: this machine's threads.")
]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace an --out that daskem does not know as its own.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object on standard output.")]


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
def fit(
    data: DataPath,
    components: Annotated[int, Option("--components", "-k", min=1, help="How many components.")],
    out: Annotated[Path, Option(help="The model file to write.")],
    family: Annotated[
        list[str] | None,
        Option(
            metavar="NAME[:A,B]",
            help=f"One of {', '.join(FAMILIES)}. Default: gaussian. For a mixed table, repeat it "
            "with each family's columns; one without a list takes the rest.",
        ),
    ] = None,
    covariance: Annotated[
        str | None, Option(help="full, tied, diag, spherical, or one of mclust's 14 codes.")
    ] = None,
    beta: Annotated[
        float | None, Option(min=0, help="For soft-kmeans; 0 is hard. Default: from the data.")
    ] = None,
    dof: Annotated[float | None, Option(help="For student-t. Default: estimated.")] = None,
    dispersion: Annotated[
        float | None, Option(help="For negative-binomial. Default: estimated.")
    ] = None,
    trials: Annotated[int | None, Option(help="For binomial: the trials of every row.")] = None,
    trials_column: Annotated[
        str | None, Option(metavar="COLUMN", help="Or those of each row.")
    ] = None,
    unseen: Annotated[
        str | None, Option(help="For categorical: a new level is an error (default), or missing.")
    ] = None,
    prior: Annotated[
        bool, Option("--prior", help="Use the family's default conjugate prior.")
    ] = False,
    noise: Annotated[bool, Option("--noise", help="Add a uniform component for outliers.")] = False,
    missing: Annotated[str | None, Option(help="marginalize (default), omit or raise.")] = None,
    columns: Columns = None,
    weights: Annotated[str | None, Option(metavar="COLUMN", help="The rows' weights.")] = None,
    labels: Annotated[
        str | None,
        Option(metavar="COLUMN", help="Known components, from 0; -1 or empty if unknown."),
    ] = None,
    seed: Annotated[int | None, Option(min=0, help="Repeats a fit. Default: a new one.")] = None,
    n_init: Annotated[int | None, Option(min=1, help="Starts to try. Default: 1.")] = None,
    max_iter: Annotated[int | None, Option(min=0, help="The most iterations to run.")] = None,
    tol: Annotated[float | None, Option(min=0, help="Stop at a smaller gain per row.")] = None,
    cache: Annotated[
        bool | None, Option(help="Keep the data in memory, or stream it. Default: by its size.")
    ] = None,
    device: Device = None,
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Fit a mixture to DATA and save it."""
    settings = {
        "covariance": covariance
        and (covariance.upper() if len(covariance) == 3 else covariance.lower()),
        "dof": dof,
        "dispersion": dispersion,
        "trials": trials,
        "trials_column": trials_column,
        "unseen": unseen,
        "prior": prior or None,
        "noise": noise or None,
        "missing": missing,
        "beta": beta,
        "random_state": seed,
        "n_init": n_init,
        "max_iter": max_iter,
        "tol": tol,
        "cache": cache,
        "device": device and device.value,
    }
    with _one_line_messages():
        from daskem.cli import commands, models

        choices = [models.Choice.parse(each, FAMILIES) for each in family or ["gaussian"]]
        job = commands.Job(data, _listed(columns), out, scheduler, overwrite, json)
        extras = _given({"sample_weight": weights, "labels": labels})
        commands.fit(job, choices, components, _given(settings), extras)


@app.command()
def predict(
    model: Annotated[Path, Argument(metavar="MODEL", help="A file that `daskem fit` wrote.")],
    data: DataPath,
    out: Annotated[Path, Option(help="Where to write the labels: .zarr, .npy or .csv.")],
    columns: Columns = None,
    device: Device = None,
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Label each row of DATA with its most responsible component."""
    with _one_line_messages():
        from daskem.cli import commands

        estimator = daskem.load(model).set_params(device=device.value if device else "auto")
        job = commands.Job(data, _listed(columns), out, scheduler, overwrite, json)
        commands.predict(job, estimator, model)


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _listed(columns: str | None) -> list[str] | None:
    return None if columns is None else [name.strip() for name in columns.split(",")]


@contextmanager
def _one_line_messages() -> Iterator[None]:
    """Show warnings and the user's mistakes without source lines or tracebacks."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say("warning", message)
            yield
    except (DaskemError, OSError) as error:
        _say("error", error)
        raise typer.Exit(2 if isinstance(error, ArgumentError) else 1) from None


def _say(kind: str, message: object) -> None:
    print(f"{kind}: {' '.join(str(message).split())}", file=sys.stderr)
