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
    ExitCode.DONE: "success",
    ExitCode.FAILURE: "a file or the Dask cluster failed",
    ExitCode.BAD_USAGE: "a wrong flag or argument",
    ExitCode.BAD_DATA: "bad or absent data",
    ExitCode.NOT_CONVERGED: "the fit did not converge (with --require-convergence)",
    ExitCode.DRIFT: "the data has drifted (with --fail-on-drift)",
    ExitCode.INTERRUPTED: "stopped by Ctrl-C",
    ExitCode.TERMINATED: "stopped by SIGTERM",
}


class _RedactingGroup(TyperGroup):
    """A group of commands that redacts usage errors, which quote the argument at fault."""

    def invoke(self, ctx: Any) -> Any:
        """Run the chosen command, and hide any credentials in an error that it raises."""
        with redacted_errors():
            return super().invoke(ctx)


app = typer.Typer(
    cls=_RedactingGroup,
    help="Find clusters in data of any size, by fitting mixture models with the EM algorithm.\n\n"
    "To fit a model:  daskem fit DATA -k 3 --out model.npz\n\n"
    "To label rows:   daskem predict model.npz DATA --out labels.csv\n\n"
    "To list a command's flags:  daskem COMMAND --help",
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
        bool,
        Option(
            "--version", callback=_print_version, is_eager=True, help="Show the version and exit."
        ),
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
        option(
            "The number of components. It is required unless you give --init.",
            "K",
            "--components",
            "-k",
            min=1,
        ),
    ] = None,
    out: ModelOut,
    init: Annotated[
        str | None,
        option(
            "Start from this saved model. The fit keeps its settings, and its components keep "
            "their numbers. Default: search for a new start.",
            "MODEL",
        ),
    ] = None,
    align_to: Annotated[
        str | None,
        option(
            "After the fit, renumber the components to match those of this saved model. The "
            "models are compared on the columns that they share.",
            "MODEL",
        ),
    ] = None,
    effective_size: Annotated[
        float | None,
        option(
            "The sample size to assume when the data is weighed against a prior. Default: the "
            "number of rows, or the sum of their weights if all are whole numbers."
        ),
    ] = None,
    model_options: ModelOptions,
    roles: RoleOptions,
    save_options: SaveOptions,
    read_options: ReadOptions,
    cluster_options: ClusterOptions,
    console_options: ConsoleOptions,
) -> None:
    """Fit a mixture model to DATA, and save it.

    The model is a mixture of K Gaussians, unless you choose another --family. The command prints a
    summary of the components. Use 'daskem predict' to label rows with the saved model.
    """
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
        str,
        option(
            "The numbers of components to try, such as 1-9 or 2,4,8.", "LIST", "--components", "-k"
        ),
    ],
    out: Annotated[
        str | None,
        option("The file in which to save the best model. Default: it is not saved.", "FILE"),
    ] = None,
    criterion: Annotated[
        str,
        option(
            "How to rank the candidates: bic, icl, aic, sabic, caic, or heldout for the "
            "likelihood of rows that are kept out of the fit. Default: bic.",
            "NAME",
        ),
    ] = "bic",
    effective_size: Annotated[
        float | None,
        option(
            "The sample size to assume in the criteria. A smaller size favours fewer components. "
            "Default: the number of rows, or the sum of their weights if all are whole numbers."
        ),
    ] = None,
    subsample: Annotated[
        float | None,
        option(
            "Compare the candidates on a random sample of about this many rows, or of this share "
            "of the rows. The winner is then fitted to all rows. Default: all rows."
        ),
    ] = None,
    repeats: Annotated[
        int,
        option(
            "How many times to compare the candidates, each time with a new seed, subsample and "
            "held-out rows. Default: 1.",
            min=1,
        ),
    ] = 1,
    holdout: Annotated[
        float,
        option(
            "With --criterion heldout: the share of the rows that is kept out of the fit. "
            "Default: 0.2."
        ),
    ] = 0.2,
    model_options: ModelOptions,
    roles: RoleOptions,
    save_options: SaveOptions,
    read_options: ReadOptions,
    cluster_options: ClusterOptions,
    console_options: ConsoleOptions,
) -> None:
    """Choose the number of components.

    The command fits a candidate model for each number in -k, and for each structure in
    --covariance. It prints the candidates from best to worst.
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
    out: Annotated[
        str | None,
        option("The file in which to save the updated model. Default: replace MODEL.", "FILE"),
    ] = None,
    batch_id: Annotated[
        str | None,
        option(
            "A name for this batch, such as its date. If the model already holds a batch of this "
            "name, it is not changed, so the command is safe to repeat. Default: none.",
            "ID",
        ),
    ] = None,
    learning_rate: Annotated[
        float | None,
        option(
            "Give each new batch this share of the model, such as 0.1, so that old batches are "
            "gradually forgotten. Default: the model's setting, which at first is to follow "
            "--learning-decay."
        ),
    ] = None,
    learning_decay: Annotated[
        float | None,
        option(
            "Without a learning rate, batch number t gets the share t^-decay if the batches are "
            "equally large. With 1, all rows count equally. Default: the model's setting, which "
            "at first is 0.6."
        ),
    ] = None,
    overwrite: Overwrite = False,
    roles: RoleOptions,
    read_options: ReadOptions,
    cluster_options: ClusterOptions,
    console_options: ConsoleOptions,
) -> None:
    """Update a saved model with a new batch of rows.

    The command blends DATA into MODEL without reading the earlier rows again, and the components
    keep their numbers. It also reports whether DATA has drifted from the earlier rows.
    """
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
    """Label each row of DATA with its most likely component.

    The output has one row for each row of DATA, and flags add further results. For a regression,
    --response writes the predicted response instead.
    """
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
    """Measure how well a model fits DATA, and check for drift.

    The command prints the log-likelihood, criteria such as BIC, and each component's share of the
    rows. It also reports whether DATA has drifted from the rows that MODEL was fitted to.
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
        list[str] | None,
        Argument(
            metavar="[DATA]...",
            help="The data that MODEL was fitted to. It is needed to compute standard errors.",
        ),
    ] = None,
    *,
    errors: Annotated[
        str | None,
        option(
            "How to compute the standard errors: hessian, sandwich or bootstrap. Default: hessian.",
            "METHOD",
        ),
    ] = None,
    replicates: Annotated[
        int | None,
        option("With --errors bootstrap: the number of resamples. Default: 100.", "N", min=2),
    ] = None,
    level: Annotated[float, option("The confidence level of the intervals. Default: 0.95.")] = 0.95,
    seed: DrawSeed = None,
    roles: RoleOptions,
    read_options: ReadOptions,
    cluster_options: ClusterOptions,
    console_options: ConsoleOptions,
) -> None:
    """Print a model's estimates and their standard errors.

    Give DATA to compute the standard errors and confidence intervals.
    """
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
        list[str],
        option(
            "The columns on which to compare the clusters. They must not be columns that the "
            "model was fitted to.",
            "A,B",
        ),
    ],
    categorical: Annotated[
        list[str] | None,
        option(
            "Treat the numbers in these variables as categories. Columns of text are always "
            "treated as categories.",
            "A,B",
        ),
    ] = None,
    model_error: Annotated[
        bool,
        option(
            "Whether the standard errors include the uncertainty of the model's own parameters. "
            "Default: --model-error."
        ),
    ] = True,
    weights: Weights = None,
    read_options: ReadOptions,
    cluster_options: ClusterOptions,
    console_options: ConsoleOptions,
) -> None:
    """Compare the clusters on columns that are not in the model.

    For each cluster, the command prints the mean of a numeric column, or the share of each level of
    a categorical column, with a 95% confidence interval. It also tests whether the clusters differ.
    The results are corrected for misclassified rows by the BCH method. DATA should be the rows that
    MODEL was fitted to.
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
        int,
        option(
            "The number of data sets to simulate. The smallest possible p-value is 1 / (N + 1). "
            "Default: 99.",
            "N",
            min=1,
        ),
    ] = 99,
    seed: DrawSeed = None,
    n_init: Annotated[
        int | None,
        option(
            "How many times each fit searches for starting values. Default: the model's setting.",
            "N",
            min=1,
        ),
    ] = None,
    out: Annotated[
        str | None,
        option(
            "The file in which to save the model that has one more component. Default: it is not "
            "saved.",
            "FILE",
        ),
    ] = None,
    overwrite: Overwrite = False,
    weights: Weights = None,
    read_options: ReadOptions,
    cluster_options: ClusterOptions,
    console_options: ConsoleOptions,
) -> None:
    """Test whether DATA needs one more component than MODEL has.

    This is the bootstrap likelihood-ratio test. The command fits both numbers of components to
    DATA, and to data sets that it simulates from the smaller model. A small p-value is evidence for
    more components.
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
            "Write each row M times, with its missing values drawn at random. A column "
            "'imputation' numbers the copies from 0. M may be up to 1,000. Default: write each "
            "row once, with no random draws.",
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

    Only the model's columns are filled in. A missing number gets its expected value given the rest
    of its row, and a missing category gets the most likely level. All other columns are copied
    unchanged, unless they are in --exclude.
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
    rows: Annotated[int, option("The number of rows to draw.", "N", "--rows", "-n", min=1)],
    output: OutputOptions,
    labels: Annotated[
        bool, switch("--labels", "Also write the component from which each row was drawn.")
    ] = False,
    seed: Seed = None,
    cluster_options: ClusterOptions,
    console_options: ConsoleOptions,
) -> None:
    """Draw random rows from a model."""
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
        list[str] | None,
        Argument(
            metavar="[DATA]...",
            help="Data to plot with the components. Without it, only the model is shown.",
        ),
    ] = None,
    *,
    out: Annotated[str, option("The HTML file to write, such as report.html.", "FILE")],
    title: Annotated[
        str | None,
        option("The heading of the page. Default: the name of the model's file.", "TEXT"),
    ] = None,
    weights: Weights = None,
    overwrite: Overwrite = False,
    read_options: ReadOptions,
    cluster_options: ClusterOptions,
    console_options: ConsoleOptions,
) -> None:
    """Write a report on a model as one HTML file."""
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
    dtype: Annotated[
        str | None,
        option(
            "Store the numbers as float16, float32 or float64. Columns in --keys keep their "
            "types. Default: a type that holds the numbers of all columns.",
            "TYPE",
        ),
    ] = None,
    read_options: ReadOptions,
    cluster_options: ClusterOptions,
    console_options: ConsoleOptions,
) -> None:
    """Copy DATA to a format that is faster to read.

    Zarr is the fastest format to fit, so give a name such as rows.zarr as --out. The command also
    writes Parquet.
    """
    with command_outcome(console_options) as outcome:
        from daskem.cli.commands.convert import run_convert
        from daskem.cli.job import Job

        job = Job(outcome, data, read_options=read_options, cluster_options=cluster_options)
        run_convert(job, output=output, keys=keys, dtype=dtype)


@app.command()
@expand_option_groups
def info(
    path: Annotated[str, Argument(metavar="FILE", help="A saved model, a checkpoint, or data.")],
    *,
    read_options: ReadOptions,
    console_options: ConsoleOptions,
) -> None:
    """Describe a saved model, a checkpoint or a data file.

    For data, the command prints the number of rows, the type of each column, and any reason why a
    fit would leave a column out.
    """
    with command_outcome(console_options) as outcome:
        from daskem.cli.commands.info import run_info
        from daskem.cli.job import Job

        run_info(Job(outcome, [path], read_options=read_options))
