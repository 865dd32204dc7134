"""Prove that a change to daskem alters no bit of any fit.

Record with the code before the change, and compare with the code after it::

    python -m benchmarks.bits record FILE.json [NAME_PART ...]
    python -m benchmarks.bits compare FILE.json [NAME_PART ...]

Only the cases whose names contain one of the parts are run, and recording some cases keeps the
others in the file. A record holds for one type of processor and one set of library versions.
The cases whose names start with "wrapped_" have Gaussians inside a product or beside noise.
"""

import argparse
import dataclasses
import hashlib
import json
import sys
import tempfile
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
from scipy import sparse
from threadpoolctl import threadpool_limits

import daskem
from daskem import (
    BayesianGaussianMixture,
    GaussianMixture,
    Mixture,
    MixtureSearch,
    SoftKMeans,
    families,
    preprocessing,
    priors,
)

Quantities = dict[str, Any]
Case = Callable[[Path], Quantities]  # A case gets an empty folder for its files.

CASES: dict[str, Case] = {}
N_ROWS = 400
N_LARGE = 170_000  # The look-ahead needs several times the 20,000 rows of the seeding sample.
UNDOCUMENTED = {"statistics_"}  # Its layout is private, and `partial_fit` shows its values.
PER_ROW = ("predict", "predict_proba", "score_samples", "transform")


def pieces(value: Any) -> Iterator[bytes]:
    """Yield the bytes of a value, with no name of a class or of a dataclass's field."""
    if dask.is_dask_collection(value):
        value = value.compute()
    if value is None:
        yield b"none"
    elif isinstance(value, str):
        yield b"text " + value.encode()
    elif isinstance(value, np.ndarray | np.generic | int | float):
        array = np.asarray(value)
        if array.dtype.kind in "OUT":
            yield from pieces([array.shape, array.ravel().tolist()])
        else:
            yield f"{array.dtype.str} {array.shape} ".encode() + array.tobytes()
    elif isinstance(value, list | tuple | range):
        yield f"sequence {len(value)}".encode()
        for item in value:
            yield from pieces(item)
    elif isinstance(value, pd.DataFrame):
        yield from pieces([value.index.tolist(), [(k, v.to_numpy()) for k, v in value.items()]])
    elif isinstance(value, Mapping):
        yield from pieces(sorted(value.items(), key=lambda item: str(item[0])))
    elif dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
        yield from pieces([getattr(value, name) for name in names if not name.startswith("_")])
    elif hasattr(value, "__array__"):
        yield from pieces(np.asarray(value))
    elif isinstance(value, families.Family):
        yield b"a family without fields"
    else:
        raise TypeError(f"There is no rule to hash a {type(value)}.")


def digest(value: Any) -> str:
    """Return the SHA-256 of a value."""
    sha = hashlib.sha256()
    for piece in pieces(value):
        sha.update(len(piece).to_bytes(8, "little") + piece)
    return sha.hexdigest()


def attributes(model: Any, prefix: str = "") -> Quantities:
    """Return the public fitted attributes, with each field of `params_` under its position."""
    found: Quantities = {}
    for name in dir(model):
        if name.startswith("_") or not name.endswith("_") or name in UNDOCUMENTED:
            continue
        if not hasattr(model, name):
            continue
        value = getattr(model, name)
        if name == "best_estimator_":
            found |= attributes(value, f"{prefix}{name}.")
        elif name == "params_" and dataclasses.is_dataclass(value):
            for i, field in enumerate(dataclasses.fields(value)):
                found[f"{prefix}{name}[{i}]"] = getattr(value, field.name)
        else:
            found[prefix + name] = value
    return found


def observed(model: Any, X: Any) -> Quantities:
    """Return a fitted model's attributes, and what its usual methods make of X."""
    methods = [name for name in (*PER_ROW, "score", "bic") if hasattr(model, name)]
    return attributes(model) | {name: getattr(model, name)(X) for name in methods}


def case(function: Case) -> Case:
    """Register a function as the case of its name."""
    CASES[function.__name__] = function
    return function


def add(name: str, model: Any, X: Any, **given: Any) -> None:
    """Register the case that fits a model to X, with the given arguments of `fit`."""
    CASES[name] = lambda _: observed(model.set_params(random_state=0).fit(X, **given), X)


def random() -> np.random.Generator:
    """Return a fresh generator, so that no case's data depends on another's."""
    return np.random.default_rng(0)


def blobs(n: int = N_ROWS, seed: int = 0) -> np.ndarray:
    """Return three slightly overlapping clusters, where row i belongs to cluster i mod 3."""
    rng, group = np.random.default_rng(seed), np.arange(n) % 3
    rows = rng.normal(size=(n, 3)) * np.array([[1, 0.6, 1], [0.7, 1.2, 1], [1, 1, 0.5]])[group]
    rows[:, 1] += 0.4 * rows[:, 0]
    return rows + CENTRES[group]


def with_missing(rows: np.ndarray, fill: float = np.nan) -> np.ndarray:
    """Return the rows with a tenth of their values replaced."""
    return np.where(np.random.default_rng(1).random(rows.shape) < 0.1, fill, rows)


def two(first: Any, second: Any) -> np.ndarray:
    """Return one of two components' parameters for each row, in turns."""
    return np.array([first, second])[np.arange(N_ROWS) % 2]


def unit(rows: np.ndarray) -> np.ndarray:
    """Return the rows scaled to length 1."""
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


CENTRES = np.array([[0.0, 0, 2], [5, 3, 0], [-2, 5, 5]])
ROWS = blobs()
COUNTS = random().poisson(two([1, 20, 0.3], [12, 3, 2]))
POSITIVE = random().gamma(two([2, 20], [9, 2]), two([0.5, 0.5], [2, 0.4]))
BINARY = random().binomial(1, two([0.85] * 6, [0.2] * 6))
SUCCESSES = random().binomial(30, two([0.2, 0.7], [0.6, 0.1]))
LEVELS = np.array(list("abc"))[random().binomial(2, two([0.15] * 4, [0.8] * 4))]
FREQUENCIES = random().integers(0, 5, N_ROWS)
SURVEY = random().uniform(0.2, 3, N_ROWS)
KNOWN = np.where(np.arange(N_ROWS) < 30, np.arange(N_ROWS) % 3, -1)
FRAME = pd.DataFrame(ROWS, columns=list("xyz"))
MIXED = pd.DataFrame({"n": COUNTS[:, 0], "spent": POSITIVE[:, 0], "town": LEVELS[:, 0]})


class Spread(families.Family):
    """This is a normal about 0, whose parameters and statistics are plain arrays."""

    def initial(self, rows: Any, resp: Any) -> Any:
        return self.maximize(None, self.statistics(None, rows, resp), {})

    def log_density(self, params: Any, rows: Any) -> Any:
        return -(rows**2 / params + np.log(2 * np.pi * params)) / 2

    def statistics(self, params: Any, rows: Any, resp: Any) -> Any:
        return np.stack([resp.sum(axis=0), resp.T @ rows[:, 0] ** 2])

    def maximize(self, params: Any, stats: Any, fixed: Any) -> Any:
        return stats[1] / stats[0]

    def n_parameters(self, n_components: int, n_columns: int) -> int:
        return n_components


class InverseGaussian(families.ExponentialFamily):
    """This family of first-passage times is given by T, ln h and A alone."""

    def sufficient(self, rows: Any) -> Any:
        return np.hstack([rows, 1 / rows])

    def log_base(self, rows: Any) -> Any:
        return -np.log(2 * np.pi * rows**3).sum(axis=1) / 2

    def log_partition(self, eta: Any) -> Any:
        a, b = np.split(eta, 2, axis=1)
        return -(2 * np.sqrt(-a) * np.sqrt(-b) + np.log(-2 * b) / 2).sum(axis=1)


def sampled(family: Any, X: Any, _: Path) -> Quantities:
    """Fit two components of a family, and also draw rows from them."""
    model = Mixture(family, 2, random_state=0).fit(X)
    return observed(model, X) | {"sample": model.sample(20)}


def add_families() -> None:
    """Register each family, with its priors, missing values and sparse rows."""
    f = families
    heavy = random().standard_t(4, (N_ROWS, 2)) + two([0, 0], [9, 6])
    spread = random().negative_binomial(3, two([0.6, 0.05], [0.07, 0.5]))
    shares = random().gamma(two([12, 2, 1], [2, 5, 15]))
    words = random().multinomial(20, two([0.8, 0.1, 0.1], [0.1, 0.3, 0.6]))
    directions = unit(random().normal(two([3, 4, 0], [0, -6, 8])))
    zeros = with_missing(POSITIVE, 0)
    parts = {"n": f.Poisson(), "spent": f.Gamma(), "town": f.Categorical()}
    for name, (family, X) in {
        "gaussian": (f.Gaussian(), heavy),
        "student_t": (f.StudentT(), heavy),
        "student_t_given_missing": (f.StudentT(4, "diag"), with_missing(heavy)),
        "log_normal": (f.LogNormal(), POSITIVE),
        "exponential": (f.Exponential(), random().exponential(two([0.2, 10], [5, 0.3]))),
        "exponential_prior": (f.Exponential(priors.Gamma(2, 1)), POSITIVE),
        "gamma": (f.Gamma(), POSITIVE),
        "gamma_missing": (f.Gamma(), with_missing(POSITIVE)),
        "beta": (f.Beta(), random().beta(two([1, 20], [12, 2]), 5)),
        "dirichlet": (f.Dirichlet(), shares / shares.sum(axis=1, keepdims=True)),
        "von_mises_fisher": (f.VonMisesFisher(), directions),
        "poisson": (f.Poisson(), COUNTS),
        "poisson_prior_missing": (f.Poisson(priors.Gamma()), with_missing(COUNTS)),
        "poisson_sparse": (f.Poisson(), sparse.csr_array(COUNTS)),
        "negative_binomial": (f.NegativeBinomial(), spread),
        "negative_binomial_given": (f.NegativeBinomial(0.25), spread),
        "bernoulli": (f.Bernoulli(), BINARY),
        "bernoulli_prior_sparse": (f.Bernoulli(priors.Beta()), sparse.csr_array(BINARY)),
        "binomial": (f.Binomial(30), SUCCESSES),
        "binomial_column": (f.Binomial(trials_column=2), np.c_[SUCCESSES, 30 + FREQUENCIES]),
        "multinomial": (f.Multinomial(), words),
        "multinomial_prior": (f.Multinomial(priors.Dirichlet()), words),
        "categorical": (f.Categorical(), LEVELS),
        "categorical_prior_missing": (
            f.Categorical(prior=priors.Dirichlet()),
            with_missing(BINARY),
        ),
        "hurdle": (f.Hurdle(f.Gamma()), zeros),
        "hurdle_log_normal": (f.Hurdle(f.LogNormal()), zeros),
        "product_pandas_text": (f.Product(parts), MIXED),
    }.items():
        CASES[f"family_{name}"] = partial(sampled, family, X)
    add("family_own_arrays", Mixture(Spread(), 2), random().normal(0, two([1], [9])))
    add("family_own_exponential", Mixture(InverseGaussian(), 2), random().wald(two([1], [6]), 30))
    add("family_student_t_noise", Mixture(f.StudentT(8), 2, noise=True), heavy)
    add("family_poisson_start", Mixture(f.Poisson(), 2, params_init={"rates": COUNTS[:2] + 1.0}),
        COUNTS, sample_weight=FREQUENCIES)  # fmt: skip
    product = f.Product({(2, 0): f.Gaussian(), 1: f.Poisson()})
    table = np.c_[heavy[:, 0], COUNTS[:, 0], heavy[:, 1]]
    CASES["wrapped_product"] = partial(sampled, product, table)
    CASES["wrapped_product_missing"] = partial(sampled, product, with_missing(table))
    outliers = np.r_[ROWS, random().uniform(-20, 20, (20, 3))]
    add("wrapped_noise", GaussianMixture(3, noise=True), outliers)


def add_estimators() -> None:
    """Register the settings of the estimators and of the search."""
    gaussian, bayesian = partial(GaussianMixture, 3), partial(BayesianGaussianMixture, 4)
    for kind in ("full", "tied", "diag", "spherical", "VEV", "EVI", "VVE"):
        add(f"covariance_{kind}", gaussian(covariance_type=kind), ROWS)
    start = {"means_init": CENTRES + 0.5, "weights_init": [0.2, 0.3, 0.5]}
    textbook = {"accelerate": False, "tol": 0, "max_iter": 8}
    settings: dict[str, dict[str, Any]] = {
        "prior": {"prior": priors.NormalInverseWishart(), "weight_concentration_prior": 3},
        "fixed": start | {"fixed": {"means": [0], "weights": True}},
        "n_init": {"n_init": 3},
        "one_start": {"search": False},
        "random_start": {"init_params": "random_from_data", "search": False},
        "textbook": start | textbook | {"precisions_init": np.stack([np.eye(3)] * 3)},
        "standardize": {"preprocess": preprocessing.Standardize()},
        "pca": {"preprocess": [preprocessing.Standardize(), preprocessing.PCA(2, whiten=True)]},
    }
    for name, setting in settings.items():
        add(f"gaussian_{name}", gaussian(**setting), ROWS)
    add("gaussian_prior_rounded", gaussian(prior=priors.NormalInverseWishart()), ROWS.round())
    add("gaussian_collapsed", gaussian(), np.r_[ROWS[::3], ROWS[1::3], np.full((20, 3), 15.0)])
    add("gaussian_labels", gaussian(), ROWS, labels=KNOWN)
    add("gaussian_float32", gaussian(), ROWS.astype(np.float32))
    add("weights_frequency", gaussian(), ROWS, sample_weight=FREQUENCIES)
    add("weights_survey", gaussian(**settings["prior"]), ROWS, sample_weight=SURVEY)
    add("missing_full", gaussian(), with_missing(ROWS))
    add("missing_diag", gaussian(covariance_type="diag"), with_missing(ROWS))
    add("missing_omit", gaussian(missing="omit"), with_missing(ROWS))
    add("fill_undeclared", gaussian(), np.r_[ROWS, np.full((8, 3), -9999.0)])
    add("fill_masked", gaussian(), np.ma.masked_equal(with_missing(ROWS, -9999), -9999))
    add("bayesian_process", bayesian(), ROWS)
    finite = {"weight_concentration_prior_type": "dirichlet_distribution"}
    add("bayesian_diag", bayesian(covariance_type="diag", **finite), ROWS, sample_weight=SURVEY)
    for metric in ("euclidean", "cosine"):
        add(f"kmeans_soft_{metric}", SoftKMeans(3, metric=metric), ROWS)
        add(f"kmeans_hard_{metric}", SoftKMeans(3, metric=metric, beta=0), ROWS)
    add("kmeans_float32", SoftKMeans(3, beta=2.0, init=CENTRES), ROWS.astype(np.float32))
    add("kmeans_normalize", SoftKMeans(3, preprocess=preprocessing.Normalize()), ROWS)
    for criterion in ("bic", "heldout"):
        grid = {"n_components": [2, 3], "covariance_type": ["diag", "full"]}
        search = MixtureSearch(GaussianMixture(random_state=0), grid, criterion=criterion)
        add(f"search_{criterion}", search, ROWS)
    add("input_dask_array", gaussian(), da.from_array(ROWS, chunks=(150, 3)))
    add("input_pandas", gaussian(), FRAME)


add_families()
add_estimators()


def fitted(X: Any = ROWS, **settings: Any) -> GaussianMixture:
    """Return three Gaussians fitted to X."""
    return GaussianMixture(3, random_state=0, **settings).fit(X)


@case
def large_gaussian(_: Path) -> Quantities:
    """Search on a sample of lazy rows with a small far cluster, and then pass over them all."""
    rows = blobs(N_LARGE)
    rows[::3000] += 40
    model = GaussianMixture(4, random_state=0).fit(da.from_array(rows, chunks=(50_000, 3)))
    return observed(model, rows[:N_ROWS])


@case
def large_overlapping(_: Path) -> Quantities:
    """Fit weighted clusters that overlap, and so need more passes, with two starts."""
    rows = random().normal(np.arange(N_LARGE) % 2 * 2.0)[:, None]
    model = GaussianMixture(2, covariance_type="diag", n_init=2, tol=1e-9, random_state=0)
    return observed(model.fit(rows, sample_weight=np.resize(SURVEY, N_LARGE)), rows[:N_ROWS])


@case
def large_kmeans(_: Path) -> Quantities:
    """Run hard k-means on more rows than its sample."""
    rows = blobs(N_LARGE).astype(np.float32)
    return observed(SoftKMeans(3, beta=0, random_state=0).fit(rows), rows[:N_ROWS])


@case
def warm_start(_: Path) -> Quantities:
    """Go on from a fit, with other rows."""
    return observed(fitted(warm_start=True).fit(blobs(seed=1)), ROWS)


def updated(model: Any, X: Any, _: Path) -> Quantities:
    """Give a model the rows in three batches."""
    for i, batch in enumerate(np.array_split(X, 3)):
        model.partial_fit(batch, batch_id=str(i))
    return observed(model, X)


CASES["partial_fit_gaussian"] = partial(updated, GaussianMixture(3, random_state=0), ROWS)
CASES["partial_fit_bayesian"] = partial(updated, BayesianGaussianMixture(3, random_state=0), ROWS)
CASES["partial_fit_kmeans"] = partial(updated, SoftKMeans(3, random_state=0), ROWS)
CASES["partial_fit_poisson"] = partial(
    updated, Mixture(families.Poisson(), 2, learning_rate=0.1, random_state=0), COUNTS
)


@case
def input_dask_frame(_: Path) -> Quantities:
    """Fit a Dask DataFrame of three partitions."""
    import dask.dataframe as dd

    frame = dd.from_pandas(FRAME, npartitions=3)
    return observed(fitted(frame), frame)


@case
def input_cube(_: Path) -> Quantities:
    """Fit a chunked cube with a masked cell."""
    import xarray as xr

    values = ROWS.reshape(20, 20, 3).copy()
    values[0, 0] = np.nan
    cube = xr.Dataset({"t": (("lat", "lon", "depth"), values)}, {"depth": [0, 10, 20]}).chunk(lat=8)
    model = fitted(cube, feature_dims="depth")
    return observed(model, cube) | {"original_means": model.original_means()}


@case
def input_zarr(folder: Path) -> Quantities:
    """Fit a Zarr store of three chunks."""
    da.from_array(ROWS, chunks=(150, 3)).to_zarr(str(folder / "rows.zarr"))
    table = daskem.read(str(folder / "rows.zarr"))
    return observed(fitted(table), table)


@case
def input_parquet(folder: Path) -> Quantities:
    """Fit a Parquet file that has a column of weights."""
    FRAME.assign(w=SURVEY).to_parquet(folder / "rows.parquet", row_group_size=150)
    table = daskem.read(str(folder / "rows.parquet"))
    return observed(GaussianMixture(3, random_state=0).fit(table, sample_weight="w"), table)


@case
def input_csv_fill(folder: Path) -> Quantities:
    """Fit a CSV file with a declared fill value."""
    pd.DataFrame(with_missing(ROWS, -9999), columns=list("xyz")).to_csv(
        folder / "rows.csv", index=False
    )
    table = daskem.read(str(folder / "rows.csv"), na_values=["-9999"])
    return observed(fitted(table), table)


def reloaded(model: Any, X: Any, folder: Path) -> Quantities:
    """Save and load a model, and then update it, which needs the saved statistics."""
    model.set_params(random_state=0).fit(X).save(folder / "model.npz")
    found = observed(daskem.load(folder / "model.npz"), X)
    return found | attributes(daskem.load(folder / "model.npz").partial_fit(X[:200]), "updated.")


CASES["load_gaussian"] = partial(
    reloaded, GaussianMixture(3, preprocess=preprocessing.Standardize()), FRAME
)
CASES["load_bayesian"] = partial(reloaded, BayesianGaussianMixture(3), ROWS)
CASES["load_kmeans"] = partial(reloaded, SoftKMeans(3), ROWS)
CASES["load_categorical"] = partial(reloaded, Mixture(families.Categorical(), 2), LEVELS)


@case
def checkpoint(folder: Path) -> Quantities:
    """Fit with a checkpoint, resume the finished fit, and read the checkpoint as a model."""
    path = str(folder / "fit.ckpt")
    found = observed(fitted(checkpoint=path), ROWS)
    found |= attributes(fitted(checkpoint=path), "resumed.")
    return found | attributes(daskem.load(path), "loaded.")


@case
def methods(_: Path) -> Quantities:
    """Call the other methods of a fitted Gaussian mixture."""
    model, other = fitted(), blobs(seed=1)
    given = model.condition(other[:, :1], [0])
    found = {
        "assign": dict(model.assign(other, top=2, probabilities=True, anomaly_rate=0.05)),
        "describe": model.describe(ROWS, SURVEY),
        "drift": model.drift(other + 0.5),
        "aic": model.aic(other),
        "icl": model.icl(other),
        "sample": model.sample(50),
        "sample_lazy": model.sample(50, chunks=20),
        "impute": model.impute(with_missing(other)),
        "condition": [given.mean, given.variance, given.weights, given.means, given.covariances],
    }
    second = GaussianMixture(3, means_init=model.means_[::-1], random_state=1).fit(other)
    found["align_to"] = second.align_to(model)
    return found | attributes(second, "aligned.") | attributes(model.marginal([2, 0]), "marginal.")


def run(function: Case) -> dict[str, str]:
    """Run a case, and return the hash of each quantity and of the warnings' categories."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for unrelated in (DeprecationWarning, ImportWarning, ResourceWarning):
            warnings.simplefilter("ignore", unrelated)  # These depend on which case runs first.
        hashes = {name: digest(value) for name, value in function(Path(folder)).items()}
    return hashes | {"warnings": digest(sorted(found.category.__name__ for found in caught))}


def differences(old: dict[str, str] | None, new: dict[str, str]) -> list[str]:
    """Say which quantities of a case are not as they were recorded."""
    if old is None:
        return ["the case was not recorded"]
    return [
        f"{name} {'is new' if name not in old else 'differs' if name in new else 'is gone'}"
        for name in sorted(old | new)
        if old.get(name) != new.get(name)
    ]


def main() -> int:
    """Record or compare the chosen cases, and return 1 if any differed or raised."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("action", choices=["record", "compare"])
    parser.add_argument("file", type=Path)
    parser.add_argument("parts", nargs="*", metavar="NAME_PART")
    args = parser.parse_args()
    comparing = args.action == "compare"
    if comparing and not args.file.exists():
        parser.error(f"{args.file} does not exist")
    keep = args.file.exists() and (comparing or args.parts)
    record = json.loads(args.file.read_text()) if keep else {}
    known = CASES | record if comparing else CASES
    for part in args.parts:
        if not any(part in name for name in known):
            parser.error(f"no case has {part!r} in its name")
    names = [name for name in known if any(part in name for part in args.parts or [""])]
    n_failed = 0
    with threadpool_limits(1), dask.config.set(scheduler="synchronous"):
        for name in names:
            try:
                hashes = run(CASES[name]) if name in CASES else {}
            except Exception:
                problems = [f"raised\n{traceback.format_exc()}"]
            else:
                problems = differences(record.get(name), hashes) if comparing else []
                record[name] = hashes
            n_failed += bool(problems)
            for problem in problems:
                print(f"{name}: {problem}", flush=True)
    if not comparing:
        args.file.write_text(json.dumps(record, indent=1, sort_keys=True) + "\n")
    print(f"{len(names) - n_failed} of {len(names)} cases {'agree' if comparing else 'recorded'}.")
    return int(n_failed > 0)


if __name__ == "__main__":
    sys.exit(main())
