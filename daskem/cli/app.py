"""The commands and their flags. Nothing heavy is imported until one runs, so `--help` is quick."""

from typing import Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperGroup

from daskem.cli.options import (
    ClusterOptions,
    ConsoleOptions,
    DataPaths,
    DrawSeed,
    DriftOptions,
    Keys,
    ModelOptions,
    ModelOut,
    ModelPath,
    OutputOptions,
    Overwrite,
    ReadOptions,
    ResultOptions,
    RoleOptions,
    SaveOptions,
    Seed,
    Weights,
    expand_option_groups,
    option,
    switch,
)
from daskem.cli.outcomes import ExitCode, command_outcome
from daskem.redaction import redacted_errors
from daskem.version import __version__

_EXIT_CODE_HELP = {
    ExitCode.DONE: "done",
    ExitCode.FAILURE: "a file or the cluster failed",
    ExitCode.BAD_USAGE: "bad usage",
    ExitCode.BAD_DATA: "bad data",
    ExitCode.NOT_CONVERGED: "no convergence, with --require-convergence",
    ExitCode.DRIFT: "drift, with --fail-on-drift",
    ExitCode.INTERRUPTED: "Ctrl-C",
    ExitCode.TERMINATED: "SIGTERM",
}


class _RedactingGroup(TyperGroup):
    """A group of commands that redacts usage errors, which quote the argument at fault."""

    def invoke(self, ctx: Any) -> Any:
        """Run the chosen command, and hide any credentials in an error that it raises."""
        with redacted_errors():
            return super().invoke(ctx)


app = typer.Typer(
    cls=_RedactingGroup,
    help="Fit mixture models by EM to data of any size.",
    epilog="Exit codes: " + "; ".join(f"{c} {text}" for c, text in _EXIT_CODE_HELP.items()) + ".",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(is_asked: bool) -> None:
    """Print the version and exit, if --version is given."""
    if is_asked:
        print(f"daskem {__version__}")
        raise typer.Exit


@app.callback()
def _global_options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Declare the flags that come before any command."""


@app.command()
@expand_option_groups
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
        str | None, option("Number the components as this model does, by shared columns.", "MODEL")
    ] = None,
    effective_size: Annotated[
        float | None, option("Against a prior, count the rows as this many.")
    ] = None,
    model_options: ModelOptions,
    roles: RoleOptions,
    save_options: SaveOptions,
    read_options: ReadOptions,
    cluster_options: ClusterOptions,
    console_options: ConsoleOptions,
) -> None:
    """Fit a mixture to DATA and save it."""
    with command_outcome(console_options) as outcome:
        from daskem.cli.commands.fit import run_fit
        from daskem.cli.commands.training import Training
        from daskem.cli.job import Job

        job = Job(outcome, data, read_options=read_options, cluster_options=cluster_options)
        training = Training(
            job, out, model_options=model_options, roles=roles, save_options=save_options
        )
        run_fit(
            training,
            n_components=components,
            init=init,
            align_to=align_to,
            effective_size=effective_size,
        )


@app.command()
@expand_option_groups
def select(
    data: DataPaths,
    *,
    components: Annotated[
        str, option("The numbers to try, as in 1-9 or 2,4,8.", "LIST", "--components", "-k")
    ],
    out: Annotated[str | None, option("Where to save the best model.", "FILE")] = None,
    criterion: Annotated[
        str, option("bic (default), icl, aic, sabic, caic or heldout.", "NAME")
    ] = "bic",
    effective_size: Annotated[float | None, option("Score as if on this many rows.")] = None,
    subsample: Annotated[float | None, option("Compare on this many rows, or this share.")] = None,
    repeats: Annotated[int, option("How often to compare. Default: 1.", min=1)] = 1,
    holdout: Annotated[float, option("The share that heldout keeps back. Default: 0.2.")] = 0.2,
    model_options: ModelOptions,
    roles: RoleOptions,
    save_options: SaveOptions,
    read_options: ReadOptions,
    cluster_options: ClusterOptions,
    console_options: ConsoleOptions,
) -> None:
    """Choose the number of components.

    It fits each number in -k, with each type in any list of --covariance, and ranks the candidates.
    """
    with command_outcome(console_options) as outcome:
        from daskem.cli.commands.select import run_select
        from daskem.cli.commands.training import Training
        from daskem.cli.job import Job

        job = Job(outcome, data, read_options=read_options, cluster_options=cluster_options)
        training = Training(
            job, out, model_options=model_options, roles=roles, save_options=save_options
        )
        run_select(
            training,
            components,
            criterion=criterion.lower(),
            effective_size=effective_size,
            subsample=subsample,
            n_repeats=repeats,
            holdout=holdout,
        )


@app.command()
@expand_option_groups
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
    roles: RoleOptions,
    read_options: ReadOptions,
    cluster_options: ClusterOptions,
    console_options: ConsoleOptions,
) -> None:
    """Fold DATA into a saved model."""
    with command_outcome(console_options) as outcome:
        from daskem.cli.commands.update import run_update
        from daskem.cli.job import Job

        job = Job(outcome, data, read_options=read_options, cluster_options=cluster_options)
        settings = {"learning_rate": learning_rate, "learning_decay": learning_decay}
        run_update(
            job,
            model,
            out=out or model,
            overwrite=overwrite,
            roles=roles,
            batch_id=batch_id,
            settings=settings,
        )


@app.command()
@expand_option_groups
def predict(
    model: ModelPath,
    data: DataPaths,
    *,
    output: OutputOptions,
    keys: Keys = None,
    result_options: ResultOptions,
    read_options: ReadOptions,
    cluster_options: ClusterOptions,
    console_options: ConsoleOptions,
) -> None:
    """Label each row of DATA, or predict its response."""
    with command_outcome(console_options) as outcome:
        from daskem.cli.commands.predict import run_predict
        from daskem.cli.job import Job

        job = Job(outcome, data, read_options=read_options, cluster_options=cluster_options)
        run_predict(job, model, output=output, keys=keys, wanted=result_options)


@app.command()
@expand_option_groups
def score(
    model: ModelPath,
    data: DataPaths,
    *,
    weights: Weights = None,
    drift_options: DriftOptions,
    read_options: ReadOptions,
    cluster_options: ClusterOptions,
    console_options: ConsoleOptions,
) -> None:
    """Say how well a model explains DATA.

    It prints the likelihood and the criteria, and how far DATA has drifted from the training rows.
    """
    with command_outcome(console_options) as outcome:
        from daskem.cli.commands.score import run_score
        from daskem.cli.job import Job

        job = Job(outcome, data, read_options=read_options, cluster_options=cluster_options)
        run_score(job, model, weights=weights, limits=drift_options)


@app.command()
@expand_option_groups
def summary(
    model: ModelPath,
    data: Annotated[
        list[str] | None, Argument(metavar="[DATA]...", help="The rows that MODEL was fitted to.")
    ] = None,
    *,
    errors: Annotated[
        str | None,
        option("How to find the errors: hessian (default), sandwich or bootstrap.", "METHOD"),
    ] = None,
    replicates: Annotated[
        int | None, option("How many resamples the bootstrap takes. Default: 100.", "N", min=2)
    ] = None,
    level: Annotated[float, option("The confidence level of the intervals. Default: 0.95.")] = 0.95,
    seed: DrawSeed = None,
    roles: RoleOptions,
    read_options: ReadOptions,
    cluster_options: ClusterOptions,
    console_options: ConsoleOptions,
) -> None:
    """Print the estimates and, with DATA, their standard errors."""
    with command_outcome(console_options) as outcome:
        from daskem.cli.commands.summary import run_summary
        from daskem.cli.job import Job

        job = Job(outcome, data or [], read_options=read_options, cluster_options=cluster_options)
        run_summary(
            job, model, method=errors, n_replicates=replicates, level=level, seed=seed, roles=roles
        )


@app.command()
@expand_option_groups
def outcomes(
    model: ModelPath,
    data: DataPaths,
    *,
    variables: Annotated[
        list[str], option("The columns to compare. The model must not be fitted to them.", "A,B")
    ],
    categorical: Annotated[
        list[str] | None,
        option("Variables whose numbers stand for categories. Text always does.", "A,B"),
    ] = None,
    model_error: Annotated[
        bool, option("Count the model's own uncertainty in the standard errors. Default: yes.")
    ] = True,
    weights: Weights = None,
    read_options: ReadOptions,
    cluster_options: ClusterOptions,
    console_options: ConsoleOptions,
) -> None:
    """Compare the components on columns outside the model.

    It prints each component's mean of a number, or its share of each category, with a 95% interval
    and a test that the components are equal. All are corrected for rows that are classified wrongly
    (the BCH method). DATA should be the rows that MODEL was fitted to.
    """
    with command_outcome(console_options) as outcome:
        from daskem.cli.commands.class_outcomes import run_outcomes
        from daskem.cli.job import Job

        job = Job(outcome, data, read_options=read_options, cluster_options=cluster_options)
        run_outcomes(
            job,
            model,
            variables=variables,
            categorical=categorical,
            model_error=model_error,
            weights=weights,
        )


@app.command("test")
@expand_option_groups
def likelihood_ratio_test(
    model: ModelPath,
    data: DataPaths,
    *,
    replicates: Annotated[
        int, option("How many tables to draw. p is at least 1 / (N + 1). Default: 99.", "N", min=1)
    ] = 99,
    seed: DrawSeed = None,
    n_init: Annotated[
        int | None, option("Searches for each fit's start. Default: the model's.", "N", min=1)
    ] = None,
    out: Annotated[
        str | None, option("Where to save the model with one more component.", "FILE")
    ] = None,
    overwrite: Overwrite = False,
    weights: Weights = None,
    read_options: ReadOptions,
    cluster_options: ClusterOptions,
    console_options: ConsoleOptions,
) -> None:
    """Test whether DATA needs one more component than MODEL.

    This is the bootstrap likelihood-ratio test. It fits both numbers of components to DATA, and to
    tables that it draws from the smaller fit. A low p-value speaks for more components.
    """
    with command_outcome(console_options) as outcome:
        from daskem.cli.commands.likelihood_ratio import run_test
        from daskem.cli.job import Job

        job = Job(outcome, data, read_options=read_options, cluster_options=cluster_options)
        run_test(
            job,
            model,
            n_replicates=replicates,
            seed=seed,
            n_init=n_init,
            out=out,
            overwrite=overwrite,
            weights=weights,
        )


@app.command()
@expand_option_groups
def impute(
    model: ModelPath,
    data: DataPaths,
    *,
    output: OutputOptions,
    imputations: Annotated[
        int | None,
        option(
            "Write each row this many times with random draws, numbered in a column 'imputation'.",
            "M",
            min=1,
        ),
    ] = None,
    seed: DrawSeed = None,
    read_options: ReadOptions,
    cluster_options: ClusterOptions,
    console_options: ConsoleOptions,
) -> None:
    """Copy DATA with its missing values filled in.

    In the model's columns, a missing number gets its expectation given the rest of its row, and a
    missing category the likeliest one. All other columns are copied, unless they are in --exclude.
    """
    with command_outcome(console_options) as outcome:
        from daskem.cli.commands.impute import run_impute
        from daskem.cli.job import Job

        job = Job(outcome, data, read_options=read_options, cluster_options=cluster_options)
        run_impute(job, model, output=output, n_imputations=imputations, seed=seed)


@app.command()
@expand_option_groups
def sample(
    model: ModelPath,
    *,
    rows: Annotated[int, option("How many rows.", "N", "--rows", "-n", min=1)],
    output: OutputOptions,
    labels: Annotated[bool, switch("--labels", "Add the component of each row.")] = False,
    seed: Seed = None,
    cluster_options: ClusterOptions,
    console_options: ConsoleOptions,
) -> None:
    """Draw rows from a model."""
    with command_outcome(console_options) as outcome:
        from daskem.cli.commands.sample import run_sample
        from daskem.cli.job import Job

        job = Job(outcome, cluster_options=cluster_options)
        run_sample(job, model, output=output, n_rows=rows, with_labels=labels, seed=seed)


@app.command()
@expand_option_groups
def report(
    model: ModelPath,
    data: Annotated[
        list[str] | None, Argument(metavar="[DATA]...", help="Rows to show behind the components.")
    ] = None,
    *,
    out: Annotated[str, option("The HTML file to write.", "FILE")],
    title: Annotated[str | None, option("The page's heading.", "TEXT")] = None,
    weights: Weights = None,
    overwrite: Overwrite = False,
    read_options: ReadOptions,
    cluster_options: ClusterOptions,
    console_options: ConsoleOptions,
) -> None:
    """Write a model's tables and plots to one HTML file."""
    with command_outcome(console_options) as outcome:
        from daskem.cli.commands.report import run_report
        from daskem.cli.job import Job

        job = Job(outcome, data or [], read_options=read_options, cluster_options=cluster_options)
        run_report(job, model, out=out, overwrite=overwrite, title=title, weights=weights)


@app.command()
@expand_option_groups
def convert(
    data: DataPaths,
    *,
    output: OutputOptions,
    keys: Keys = None,
    dtype: Annotated[str | None, option("float16, float32 or float64.", "TYPE")] = None,
    read_options: ReadOptions,
    cluster_options: ClusterOptions,
    console_options: ConsoleOptions,
) -> None:
    """Copy DATA to Zarr, which is the fastest to fit, or to Parquet."""
    with command_outcome(console_options) as outcome:
        from daskem.cli.commands.convert import run_convert
        from daskem.cli.job import Job

        job = Job(outcome, data, read_options=read_options, cluster_options=cluster_options)
        run_convert(job, output=output, keys=keys, dtype=dtype)


@app.command()
@expand_option_groups
def info(
    path: Annotated[str, Argument(metavar="FILE", help="A model file, a checkpoint, or data.")],
    *,
    read_options: ReadOptions,
    console_options: ConsoleOptions,
) -> None:
    """Describe a model, a checkpoint, or how daskem reads some data."""
    with command_outcome(console_options) as outcome:
        from daskem.cli.commands.info import run_info
        from daskem.cli.job import Job

        run_info(Job(outcome, [path], read_options=read_options))
