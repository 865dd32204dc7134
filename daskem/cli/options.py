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
        help="A table or a cube in Zarr, Parquet, .npy, HDF5, netCDF or CSV: paths, globs or URLs.",
    ),
]
ModelPath = Annotated[str, Argument(metavar="MODEL", help="A model file or a checkpoint.")]
ModelOut = Annotated[str, option("The model file to write.", "FILE")]
Keys = Annotated[
    list[str] | None, option("Columns to copy to the output, with their types.", "A,B")
]
Seed = Annotated[int | None, option("Repeats a run. Default: a new one.", min=0)]
DrawSeed = Annotated[
    int | None, option("Repeats the random draws. Default: the model's, or else a new one.", min=0)
]
Weights = Annotated[
    str | None, option("The rows' weights. Default: the model's column; '' for none.", "COLUMN")
]
Overwrite = Annotated[
    bool, switch("--overwrite", "Replace --out even if this command did not write it.")
]


@dataclass(frozen=True)
class ReadOptions:
    """Which columns and rows of DATA to read, and how."""

    columns: Annotated[
        list[str] | None, option("Columns or variables to use: names, or positions from 0.", "A,B")
    ] = None
    exclude: Annotated[list[str] | None, option("Columns or variables not to use.", "A,B")] = None
    array: Annotated[str | None, option("The array within a Zarr group or HDF5 file.", "NAME")] = (
        None
    )
    feature_dims: Annotated[
        list[str] | None,
        option("Read a cube whose cells have their features along these; '' for none.", "DIM,DIM"),
    ] = None
    allow_absent_chunks: Annotated[
        bool, switch("--allow-absent-chunks", "Read rows without a stored chunk as the fill value.")
    ] = False
    filter: Annotated[
        list[str] | None, option("Parquet rows to keep, as in 'year>=2024'. Repeat it.", "TEST")
    ] = None
    format: Annotated[str | None, option("Default: from the suffix.", "NAME")] = None
    separator: Annotated[str | None, option("Of CSV: one character, or tab.", "CHAR")] = None
    decimal: Annotated[str | None, option("The decimal mark of CSV: . or ,", "CHAR")] = None
    header: Annotated[bool | None, option("Whether CSV has a line of names.")] = None
    skip: Annotated[int | None, option("Lines above the table in CSV.", min=0)] = None
    na: Annotated[list[str] | None, option("Also a missing value. Repeat it.", "TEXT")] = None
    invalid: Annotated[
        str | None,
        option(
            "A value outside the support: raise, missing or omit. Default: a model's, or raise."
        ),
    ] = None
    text: Annotated[list[str] | None, option("Columns of CSV to keep as text.", "A,B")] = None
    encoding: Annotated[str | None, option("Of CSV. Default: utf-8.", "NAME")] = None


@dataclass(frozen=True)
class RoleOptions:
    """The columns of DATA that hold weights and known labels."""

    weights: Annotated[
        str | None,
        option("The rows' weights. Default: a saved model's column; '' for none.", "COLUMN"),
    ] = None
    labels: Annotated[
        str | None, option("Known components, as text or from 0; -1 or empty if unknown.", "COLUMN")
    ] = None


@dataclass(frozen=True)
class ModelOptions:
    """What to fit, and how. Each flag goes to the estimator or family with such an argument."""

    family: Annotated[
        list[str] | None,
        option(
            f"One of {', '.join(FAMILIES)}. Default: gaussian. For a mixed table, repeat it "
            "with each family's columns; one without a list takes the rest.",
            "NAME[:A,B]",
        ),
    ] = None
    spec: Annotated[str | None, option("Or a TOML file that maps columns to families.", "FILE")] = (
        None
    )
    covariance: Annotated[
        str | None, option("full, tied, diag, spherical, or one of mclust's 14 codes.", "NAME")
    ] = None
    reg_covar: Annotated[float | None, option("Added to covariances' diagonals.", min=0)] = None
    beta: Annotated[float | None, option("For soft-kmeans; 0 is hard.", min=0)] = None
    metric: Annotated[str | None, option("For soft-kmeans: euclidean (default) or cosine.")] = None
    dof: Annotated[float | None, option("For student-t. Default: estimated.")] = None
    n_factors: Annotated[int | None, option("For factor-analyzer. Default: 1.", min=1)] = None
    dispersion: Annotated[float | None, option("For negative-binomial. Default: estimated.")] = None
    trials: Annotated[int | None, option("For binomial: the trials of every row.")] = None
    trials_column: Annotated[
        str | None, option("For binomial: the column with each row's trials.", "COLUMN")
    ] = None
    observed: Annotated[
        str | None,
        option(
            "For censored times of weibull, exponential or log-normal: the column that holds 1 "
            "for an event, and 0 for a censored time.",
            "COLUMN",
        ),
    ] = None
    predictors: Annotated[
        list[str] | None,
        option("For --family regression:RESPONSE, the columns that explain the response.", "A,B"),
    ] = None
    distribution: Annotated[
        str | None, option("For regression: gaussian (default), poisson or binomial.", "NAME")
    ] = None
    offset: Annotated[
        str | None, option("For regression: a column to add to the linear predictor.", "COLUMN")
    ] = None
    shared: Annotated[
        list[str] | None, option("Predictors with one coefficient for all components.", "A,B")
    ] = None
    categorical: Annotated[
        list[str] | None,
        option(
            "Predictors or covariates whose numbers stand for categories. Text always does.", "A,B"
        ),
    ] = None
    covariates: Annotated[
        list[str] | None, option("Columns on which the components' weights depend.", "A,B")
    ] = None
    groups: Annotated[
        str | None, option("Rows with the same value in this column share a component.", "COLUMN")
    ] = None
    unseen: Annotated[str | None, option("What a new level is: error (default) or missing.")] = None
    prior: Annotated[bool | None, switch("--prior", "Use the family's conjugate prior.")] = None
    weight_concentration_prior: Annotated[
        float | None, option("α of the Dirichlet prior on the weights.")
    ] = None
    noise: Annotated[bool | None, switch("--noise", "Add a uniform component for outliers.")] = None
    missing: Annotated[str | None, option("marginalize (default), omit or raise.")] = None
    standardize: Annotated[bool | None, switch("--standardize", "First scale each column.")] = None
    pca: Annotated[
        float | None, option("Then keep this many principal components, or this share.", "N")
    ] = None
    normalize: Annotated[bool | None, switch("--normalize", "Then scale each row to length 1.")] = (
        None
    )
    seed: Seed = None
    n_init: Annotated[int | None, option("Searches to run. Default: 1.", min=1)] = None
    max_iter: Annotated[int | None, option("The most iterations. Default: 500.", min=0)] = None
    tol: Annotated[float | None, option("Stop at a smaller gain per row.", min=0)] = None
    search: Annotated[bool | None, option("Search for the start. Default: yes.")] = None
    accelerate: Annotated[bool | None, option("Extrapolate EM's steps. Default: yes.")] = None
    cache: Annotated[bool | None, option("Keep the data in memory. Default: if it fits.")] = None


@dataclass(frozen=True)
class SaveOptions:
    """What a fit keeps while it runs and when it ends."""

    checkpoint: Annotated[
        str | None, option("Written after every pass. The same command resumes from it.", "FILE")
    ] = None
    require_convergence: Annotated[
        bool, switch("--require-convergence", "Otherwise save the model, but exit with 4.")
    ] = False
    overwrite: Overwrite = False


@dataclass(frozen=True)
class OutputOptions:
    """Where a command writes rows."""

    out: Annotated[
        str,
        option(
            "A folder such as scored/ for a Parquet dataset, or a .zarr store, which the workers "
            "write. Or one .parquet, .csv or .npy file. A cube stays a cube in .zarr or .nc.",
            "PATH",
        ),
    ]
    partition_by: Annotated[
        list[str] | None,
        option("Write hive partitions by these columns, and keep those that get no rows.", "A,B"),
    ] = None
    overwrite: Overwrite = False


@dataclass(frozen=True)
class ResultOptions:
    """What `predict` writes beside each row's label, or in its place."""

    probabilities: Annotated[
        bool, switch("--probabilities", "Add the probability of each component.")
    ] = False
    log_density: Annotated[bool, switch("--log-density", "Add each row's log-density.")] = False
    top: Annotated[
        int, option("Add the M likeliest components, with their probabilities.", "M", min=0)
    ] = 0
    percentile: Annotated[
        bool, switch("--percentile", "Add the percentile of the anomaly score in training.")
    ] = False
    anomaly_rate: Annotated[
        float | None,
        option("Also flag the rows that are as unusual as this share in training.", "SHARE"),
    ] = None
    response: Annotated[
        bool,
        switch(
            "--response", "Write a regression's predicted response, and no label. DATA may lack it."
        ),
    ] = False
    by_component: Annotated[
        bool, switch("--by-component", "With --response, add each component's own prediction.")
    ] = False


@dataclass(frozen=True)
class DriftOptions:
    """When `score` takes the data to have drifted, and whether it then fails."""

    fail_on_drift: Annotated[
        bool, switch("--fail-on-drift", "Exit with 5 if a shift passes its limit.")
    ] = False
    max_score_shift: Annotated[float, option("Of the log-densities. Default: 0.1.", "SHARE")] = 0.1
    max_share_shift: Annotated[
        float, option("Of the components' shares, and of missing values. Default: 0.1.", "SHARE")
    ] = 0.1
    max_column_shift: Annotated[
        float, option("Of a column, in within-cluster standard deviations. Default: 0.5.", "SIZE")
    ] = 0.5
    effective_size: Annotated[float | None, option("Count the rows as this many.")] = None


@dataclass(frozen=True)
class ClusterOptions:
    """Where a command computes."""

    workers: Annotated[int | None, option("Local processes. Default: threads.", min=1)] = None
    scheduler: Annotated[
        str | None, option("A Dask scheduler's address, or its scheduler file.", "ADDRESS")
    ] = None
    device: Annotated[str | None, option("Where workers compute: cpu (default) or cuda.")] = None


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
