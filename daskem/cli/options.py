"""The flags that several commands share, as dataclasses in which each field is one flag."""

import csv
import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from functools import wraps
from typing import Annotated, Any, get_type_hints

from typer import Argument, Option

FAMILIES = [
    *("gaussian", "bayesian-gaussian", "soft-kmeans", "student-t", "log-normal", "exponential"),
    *("gamma", "beta", "dirichlet", "von-mises-fisher", "poisson", "negative-binomial"),
    *("bernoulli", "binomial", "categorical", "multinomial", "factor-analyzer", "regression"),
    *("weibull", "zero-inflated-poisson", "zero-inflated-negative-binomial"),
    *("hurdle-exponential", "hurdle-gamma", "hurdle-weibull", "hurdle-log-normal", "hurdle-beta"),
]


def option(text: str, metavar: str | None = None, *names: str, **settings: Any) -> Any:
    """Declare a flag with this help text. Without `names`, it is named after its parameter."""
    return Option(*names, help=text, metavar=metavar, show_default=False, **settings)


def switch(name: str, text: str) -> Any:
    """Declare a flag that takes no value, and has no `--no-` form."""
    return Option(name, help=text)


DataPaths = Annotated[
    list[str],
    Argument(
        metavar="DATA...",
        help="The data, as one or more paths, globs or URLs. The format may be CSV, Parquet, Zarr, "
        "HDF5, netCDF or .npy.",
    ),
]
ModelPath = Annotated[
    str, Argument(metavar="MODEL", help="A saved model, or the checkpoint of a fit.")
]
ModelOut = Annotated[str, option("The file in which to save the model, such as model.npz.", "FILE")]
Keys = Annotated[
    list[str] | None,
    option("Copy these columns, such as an id, to the output unchanged. Default: none.", "A,B"),
]
Seed = Annotated[
    int | None,
    option(
        "The random seed. Give the same seed to repeat a run exactly. Default: a new seed.", min=0
    ),
]
DrawSeed = Annotated[
    int | None,
    option(
        "The seed of the random draws. Default: the model's seed, or a new seed if the model "
        "was fitted without one.",
        min=0,
    ),
]
Weights = Annotated[
    str | None,
    option(
        "The column that holds each row's weight. Give '' for no weights. Default: the column "
        "that the model was fitted with, if any.",
        "COLUMN",
    ),
]
Overwrite = Annotated[
    bool,
    switch(
        "--overwrite", "Replace the output even if it is not an earlier output of the same kind."
    ),
]


@dataclass(frozen=True)
class ReadOptions:
    """Which columns and rows of DATA to read, and how."""

    columns: Annotated[
        list[str] | None,
        option(
            "Use only these columns, or these variables of a cube. If the file has no column "
            "names, give positions from 0. Default: all that are suitable, or those of the saved "
            "model.",
            "A,B",
        ),
    ] = None
    exclude: Annotated[
        list[str] | None, option("Leave out these columns, or these variables of a cube.", "A,B")
    ] = None
    array: Annotated[
        str | None,
        option(
            "The array or group to read inside a Zarr store or an HDF5 file. It is needed only if "
            "the file holds several tables.",
            "NAME",
        ),
    ] = None
    feature_dims: Annotated[
        list[str] | None,
        option(
            "Read DATA as a cube, with one row for each cell of its grid. The values along these "
            "dimensions become the columns. Give '' to make each variable one column.",
            "DIM,DIM",
        ),
    ] = None
    allow_absent_chunks: Annotated[
        bool,
        switch(
            "--allow-absent-chunks",
            "If a Zarr or HDF5 array of floats stores no chunk for some rows, read those rows as "
            "the array's fill value. Default: such rows are an error.",
        ),
    ] = False
    filter: Annotated[
        list[str] | None,
        option(
            "Keep only the rows of a Parquet or Delta table that pass this test, such as "
            "'year>=2024'. Repeat the flag to require several tests.",
            "TEST",
        ),
    ] = None
    format: Annotated[
        str | None,
        option(
            "The format of DATA: csv, parquet, zarr, hdf5 (also for netCDF) or npy. Default: the "
            "format that the file's suffix shows.",
            "NAME",
        ),
    ] = None
    separator: Annotated[
        str | None,
        option(
            "The separator of a CSV file: one character, or the word tab. Default: detected.",
            "CHAR",
        ),
    ] = None
    decimal: Annotated[
        str | None, option("The decimal mark of a CSV file: '.' or ','. Default: detected.", "CHAR")
    ] = None
    header: Annotated[
        bool | None, option("Whether a CSV file has a line of column names. Default: detected.")
    ] = None
    skip: Annotated[
        int | None,
        option(
            "The number of lines to skip above the table in a CSV file. Default: detected.", min=0
        ),
    ] = None
    na: Annotated[
        list[str] | None,
        option(
            "Treat this text or number as a missing value, besides empty cells and spellings such "
            "as NA. Repeat the flag for several values.",
            "TEXT",
        ),
    ] = None
    invalid: Annotated[
        str | None,
        option(
            "What to do with a value that the family cannot take, such as a negative count: stop "
            "with an error (raise), treat it as missing (missing), or ignore its row (omit). "
            "Default: the saved model's setting, or else raise."
        ),
    ] = None
    text: Annotated[
        list[str] | None,
        option("Read these columns of a CSV file as text, even if they look like numbers.", "A,B"),
    ] = None
    encoding: Annotated[
        str | None, option("The text encoding of a CSV file. Default: utf-8.", "NAME")
    ] = None


@dataclass(frozen=True)
class RoleOptions:
    """The columns of DATA that hold weights and known labels."""

    weights: Annotated[
        str | None,
        option(
            "The column that holds each row's weight. Give '' for no weights. Default: the column "
            "that a saved model was fitted with, or else none.",
            "COLUMN",
        ),
    ] = None
    labels: Annotated[
        str | None,
        option(
            "The column that holds a row's component where it is already known, as text or as a "
            "number from 0. An empty cell or -1 means unknown. Default: none.",
            "COLUMN",
        ),
    ] = None


@dataclass(frozen=True)
class ModelOptions:
    """What to fit, and how. Each flag goes to the estimator or family with such an argument."""

    family: Annotated[
        list[str] | None,
        option(
            f"The distribution of each component: {', '.join(FAMILIES)}. For a table with several "
            "kinds of columns, repeat the flag and list each family's columns, as in --family "
            "poisson:visits,orders. A family without a list takes the remaining columns. Default: "
            "gaussian.",
            "NAME[:A,B]",
        ),
    ] = None
    spec: Annotated[
        str | None,
        option(
            "A TOML file that gives each column its family and settings. Use it instead of "
            "--family.",
            "FILE",
        ),
    ] = None
    covariance: Annotated[
        str | None,
        option(
            "The covariance structure: full, tied, diag, spherical, or one of mclust's 14 codes, "
            "such as VEV. The command select takes a list, such as full,diag. Default: full, but "
            "diag for log-normal.",
            "NAME",
        ),
    ] = None
    reg_covar: Annotated[
        float | None,
        option(
            "Add this number to the diagonal of every covariance matrix. Default: add nothing, "
            "but keep each variance above a tiny floor.",
            min=0,
        ),
    ] = None
    beta: Annotated[
        float | None,
        option(
            "For soft-kmeans: how softly rows are shared among clusters, in the squared units of "
            "the data. 0 gives ordinary (hard) k-means. Default: the mean variance within the "
            "starting clusters.",
            min=0,
        ),
    ] = None
    metric: Annotated[
        str | None,
        option("For soft-kmeans: the distance, euclidean or cosine. Default: euclidean."),
    ] = None
    dof: Annotated[
        float | None,
        option("For student-t: the degrees of freedom. Default: estimated from the data."),
    ] = None
    n_factors: Annotated[
        int | None,
        option("For factor-analyzer: the number of factors in each component. Default: 1.", min=1),
    ] = None
    dispersion: Annotated[
        float | None,
        option(
            "For negative-binomial: the dispersion, where variance = mean + dispersion * mean^2. "
            "Default: estimated from the data."
        ),
    ] = None
    trials: Annotated[
        int | None, option("For binomial: the number of trials, if it is the same in every row.")
    ] = None
    trials_column: Annotated[
        str | None,
        option("For binomial: the column that holds each row's number of trials.", "COLUMN"),
    ] = None
    observed: Annotated[
        str | None,
        option(
            "For weibull, exponential or log-normal times: the column that holds 1 if the event "
            "was observed, and 0 if the time is censored. Default: no time is censored.",
            "COLUMN",
        ),
    ] = None
    predictors: Annotated[
        list[str] | None,
        option("For --family regression:RESPONSE: the columns that explain the response.", "A,B"),
    ] = None
    distribution: Annotated[
        str | None,
        option(
            "For regression: the distribution of the response, which is gaussian, poisson or "
            "binomial. Default: gaussian.",
            "NAME",
        ),
    ] = None
    offset: Annotated[
        str | None,
        option(
            "For regression: a column that is added to the linear predictor, such as the "
            "logarithm of an exposure. Default: none.",
            "COLUMN",
        ),
    ] = None
    shared: Annotated[
        list[str] | None,
        option(
            "For regression: the predictors that have the same coefficient in all components. "
            "Default: none.",
            "A,B",
        ),
    ] = None
    categorical: Annotated[
        list[str] | None,
        option(
            "Treat the numbers in these predictors or covariates as categories. Columns of text "
            "are always treated as categories.",
            "A,B",
        ),
    ] = None
    covariates: Annotated[
        list[str] | None,
        option(
            "Let the components' weights depend on these columns, by a multinomial logistic "
            "regression. Default: none.",
            "A,B",
        ),
    ] = None
    groups: Annotated[
        str | None,
        option(
            "Put all rows that have the same value in this column, such as a customer's id, into "
            "the same component. Default: none.",
            "COLUMN",
        ),
    ] = None
    unseen: Annotated[
        str | None,
        option(
            "What to do if later data holds a level (a value of a categorical column) that the "
            "fit never saw: stop (error), or treat it as a missing value (missing). Default: "
            "error."
        ),
    ] = None
    prior: Annotated[
        bool | None,
        switch(
            "--prior",
            "Put the family's conjugate prior on the parameters, which keeps small components "
            "from collapsing. Default: no prior.",
        ),
    ] = None
    weight_concentration_prior: Annotated[
        float | None,
        option(
            "The concentration of a Dirichlet prior on the components' weights. Values below 1 "
            "favour fewer components. Default: no prior, but 1/K for bayesian-gaussian."
        ),
    ] = None
    noise: Annotated[
        bool | None,
        switch("--noise", "Add one more component, of constant density, to absorb outliers."),
    ] = None
    missing: Annotated[
        str | None,
        option(
            "What to do with a row that has missing values: use its other values (marginalize), "
            "ignore the row (omit), or stop with an error (raise). Default: marginalize."
        ),
    ] = None
    standardize: Annotated[
        bool | None,
        switch("--standardize", "Before fitting, scale each column to mean 0 and variance 1."),
    ] = None
    pca: Annotated[
        float | None,
        option(
            "Before fitting, and after --standardize, keep N principal components. If N is below "
            "1, keep enough of them to explain that share of the variance. Default: no PCA.",
            "N",
        ),
    ] = None
    normalize: Annotated[
        bool | None,
        switch(
            "--normalize",
            "Before fitting, and after --standardize and --pca, scale each row to length 1.",
        ),
    ] = None
    seed: Seed = None
    n_init: Annotated[
        int | None,
        option(
            "How many times to search for starting values. The best fit is kept. Default: 1.", min=1
        ),
    ] = None
    max_iter: Annotated[
        int | None, option("The largest number of EM iterations. Default: 500.", min=0)
    ] = None
    tol: Annotated[
        float | None,
        option(
            "Stop when an iteration improves the objective, usually the log-likelihood per row, "
            "by less than this. Default: go on until almost no gain remains.",
            min=0,
        ),
    ] = None
    search: Annotated[
        bool | None,
        option(
            "Whether to compare many starting values on a sample of the rows. --no-search takes a "
            "single start. Default: --search."
        ),
    ] = None
    accelerate: Annotated[
        bool | None,
        option(
            "Whether to speed EM up by extrapolating its steps. --no-accelerate runs textbook EM. "
            "Default: --accelerate."
        ),
    ] = None
    cache: Annotated[
        bool | None,
        option(
            "Whether to keep the data in memory, instead of reading it again in every pass. "
            "Default: keep it if it fits."
        ),
    ] = None


@dataclass(frozen=True)
class SaveOptions:
    """What a fit keeps while it runs and when it ends."""

    checkpoint: Annotated[
        str | None,
        option(
            "Save the state of the fit in this file after every pass over the data. If the file "
            "exists, the fit resumes from it. Default: no checkpoint.",
            "FILE",
        ),
    ] = None
    require_convergence: Annotated[
        bool,
        switch(
            "--require-convergence",
            "Exit with code 4 if the fit does not converge. The model is still saved. Default: "
            "only warn.",
        ),
    ] = False
    overwrite: Overwrite = False


@dataclass(frozen=True)
class OutputOptions:
    """Where a command writes rows."""

    out: Annotated[
        str,
        option(
            "Where to write the rows. A folder such as scored/ becomes a Parquet dataset, and a "
            "name that ends in .zarr becomes a Zarr store. The workers write those in parallel. A "
            "name that ends in .parquet, .csv or .npy becomes one file. A cube keeps its grid in "
            ".zarr or .nc.",
            "PATH",
        ),
    ]
    partition_by: Annotated[
        list[str] | None,
        option(
            "Split a Parquet dataset into folders by these columns, such as day=2026-12-26/. A "
            "run replaces only the partitions for which it has input rows. Default: no "
            "partitions.",
            "A,B",
        ),
    ] = None
    overwrite: Overwrite = False


@dataclass(frozen=True)
class ResultOptions:
    """What `predict` writes beside each row's label, or in its place."""

    probabilities: Annotated[
        bool,
        switch(
            "--probabilities",
            "Also write each component's responsibility, which is the probability that the row "
            "belongs to it.",
        ),
    ] = False
    log_density: Annotated[
        bool,
        switch(
            "--log-density",
            "Also write each row's log-density. For k-means, this is the negated free energy.",
        ),
    ] = False
    top: Annotated[
        int,
        option(
            "Also write each row's M most likely components, with their probabilities. Default: 0.",
            "M",
            min=0,
        ),
    ] = 0
    percentile: Annotated[
        bool,
        switch(
            "--percentile",
            "Also write the percentage of the training rows that are at least as unusual as the "
            "row. A value near 0 marks an anomaly.",
        ),
    ] = False
    anomaly_rate: Annotated[
        float | None,
        option(
            "Also write a column 'anomaly' that flags unusual rows. The threshold is set so that "
            "about this share of ordinary rows is flagged, such as 0.001. Default: no flags.",
            "SHARE",
        ),
    ] = None
    response: Annotated[
        bool,
        switch(
            "--response",
            "For a regression: write the predicted response instead of the label. DATA then needs "
            "no column for the response.",
        ),
    ] = False
    by_component: Annotated[
        bool,
        switch("--by-component", "With --response: also write the prediction of each component."),
    ] = False


@dataclass(frozen=True)
class DriftOptions:
    """When `score` takes the data to have drifted, and whether it then fails."""

    fail_on_drift: Annotated[
        bool,
        switch(
            "--fail-on-drift",
            "Exit with code 5 if DATA has drifted, that is, if a shift is both above its limit "
            "and statistically significant. Default: only report it.",
        ),
    ] = False
    max_score_shift: Annotated[
        float,
        option(
            "The limit for a shift in the anomaly scores. The shift is the largest change in the "
            "share of the rows that lie below any score. Default: 0.1.",
            "SHARE",
        ),
    ] = 0.1
    max_share_shift: Annotated[
        float,
        option(
            "The limit for a shift in the components' shares of the rows, and for a rise in a "
            "column's share of missing, unseen or invalid values. Default: 0.1.",
            "SHARE",
        ),
    ] = 0.1
    max_column_shift: Annotated[
        float,
        option(
            "The limit for a shift in a column, in within-cluster standard deviations. Default: "
            "0.5.",
            "SIZE",
        ),
    ] = 0.5
    effective_size: Annotated[
        float | None,
        option(
            "The sample size to assume in the tests for drift. Default: the number of rows, "
            "adjusted for their weights."
        ),
    ] = None


@dataclass(frozen=True)
class ClusterOptions:
    """Where a command computes, and how to find it there."""

    workers: Annotated[
        int | None,
        option(
            "Start N worker processes on this machine. By default, the command computes on its "
            "own threads.",
            "N",
            min=1,
        ),
    ] = None
    scheduler: Annotated[
        str | None, option("A Dask scheduler's address, or its scheduler file.", "ADDRESS")
    ] = None
    device: Annotated[str | None, option("Where workers compute: cpu (default) or cuda.")] = None
    dashboard: Annotated[
        bool,
        switch(
            "--dashboard",
            "Print the address of the cluster's dashboard. With --workers, start one that only "
            "this machine's users can open.",
        ),
    ] = False
    dashboard_address: Annotated[
        str | None,
        option(
            "Start the dashboard of --workers at this address. It has no login. HOST is 127.0.0.1 "
            "unless you give another.",
            "[HOST:]PORT",
        ),
    ] = None
    name: Annotated[
        str | None,
        option("A name for this run, shown in its progress and on the dashboard.", "TEXT"),
    ] = None


@dataclass(frozen=True)
class ConsoleOptions:
    """What a command prints."""

    json: Annotated[bool, switch("--json", "Print one JSON object on standard output.")] = False
    quiet: Annotated[bool, switch("--quiet", "Show no progress.")] = False
    debug: Annotated[bool, switch("--debug", "Show an error's traceback.")] = False


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Let Typer see each field of a command's dataclass parameters as a flag by itself."""
    hints = get_type_hints(command, include_extras=True)
    groups: dict[str, Any] = {name: cls for name, cls in hints.items() if is_dataclass(cls)}
    flags: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        flags += (
            inspect.signature(groups[name]).parameters.values() if name in groups else [parameter]
        )
    flags = [flag.replace(kind=flag.KEYWORD_ONLY) for flag in flags]

    @wraps(command)
    def expanded(**given: Any) -> None:
        """Gather the flags into their dataclasses, and run the command."""
        for name, cls in groups.items():
            given[name] = cls(**{field.name: given.pop(field.name) for field in fields(cls)})
        command(**given)

    expanded.__signature__ = inspect.Signature(flags)  # type: ignore[attr-defined]
    expanded.__annotations__ = {flag.name: flag.annotation for flag in flags}
    return expanded


def split_names(given: str | list[str] | None) -> list[str]:
    """Split one or more lists at their commas. A name that holds one goes in double quotes."""
    rows = csv.reader([given] if isinstance(given, str) else given or [], skipinitialspace=True)
    return [name.strip() for row in rows for name in row]
