"""What the commands do."""

import json
import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from distributed import Client

from daskem import families
from daskem.display.summary import print_fit
from daskem.errors import ArgumentError
from daskem.estimators import GaussianMixture, Mixture, SoftKMeans
from daskem.io.model_file import is_model_file
from daskem.io.readers import Data, is_text, read_data
from daskem.io.writers import check_output, is_labels_store, labels_writer

_ESTIMATORS: dict[str, Any] = {
    "gaussian": GaussianMixture,
    "soft-kmeans": SoftKMeans,
    "poisson": lambda k: Mixture(families.Poisson(), k),
    "bernoulli": lambda k: Mixture(families.Bernoulli(), k),
}


def build_estimator(family: str, n_components: int, settings: Mapping[str, Any]) -> Any:
    estimator = _ESTIMATORS[family](n_components)
    if foreign := settings.keys() - estimator.get_params():
        flag = min(foreign).removesuffix("_type")
        raise ArgumentError(f"--{flag} does not apply to --family {family}. Leave it out.")
    return estimator.set_params(**settings)


def fit(
    estimator: Any,
    path: Path,
    columns: list[str] | None,
    weights: str | None,
    out: Path,
    scheduler: str | None,
    overwrite: bool,
    as_json: bool,
) -> None:
    check_output(out, overwrite, is_model_file, path)
    if out.is_dir():
        raise ArgumentError(f"--out {out} is a folder. Name the model file to write.")
    data = _read(path, columns, weights)
    with _connected(scheduler):
        estimator.set_params(verbose=1, verbose_interval=1)
        estimator.fit(data.rows, sample_weight=data.weights)
    # How this command ran is no setting of the model, which may be used where there is no GPU.
    estimator.set_params(verbose=0, verbose_interval=10, device="auto")
    estimator.save(out)
    report = {
        "model": str(out),
        "n_rows": estimator.n_rows_,
        "columns": data.columns,
        "converged": estimator.converged_,
        "n_iter": estimator.n_iter_,
        "n_passes": estimator.n_passes_,
        "seed": estimator.seed_,
        **_results(estimator),
    }
    if as_json:
        print(json.dumps(report))
    else:
        print_fit(report)


def _results(estimator: Any) -> dict[str, Any]:
    model = estimator._model()
    means = getattr(model.params, model.family.centre_field).tolist()
    if isinstance(estimator, SoftKMeans):
        return {
            "description": "Soft k-means" if estimator.beta_ else "Hard k-means",
            "weights": (estimator.counts_ / estimator.counts_.sum()).tolist(),
            "means": means,
            "log_likelihood": None,
            "beta": estimator.beta_,
            "free_energy": estimator.free_energy_,
            "inertia": estimator.inertia_,
        }
    kind = f" ({estimator.covariance_type})" if isinstance(estimator, GaussianMixture) else ""
    return {
        "description": f"{type(model.family).__name__} mixture{kind}",
        "weights": estimator.weights_.tolist(),
        "means": means,
        "log_likelihood": estimator.log_likelihood_,
    }


def predict(
    estimator: Any,
    model: Path,
    path: Path,
    columns: list[str] | None,
    out: Path,
    scheduler: str | None,
    overwrite: bool,
    as_json: bool,
) -> None:
    write = labels_writer(out)
    check_output(out, overwrite, is_labels_store, path, model)
    if columns is None and is_text(path) and hasattr(estimator, "feature_names_in_"):
        columns = list(estimator.feature_names_in_)
    data = _read(path, columns, None)
    with _connected(scheduler):
        labels = estimator.predict(data.rows)
        write(labels)
    if as_json:
        print(json.dumps({"labels": str(out), "n_rows": len(labels), "columns": data.columns}))
    else:
        print(f"Wrote {len(labels):,} labels to {out}")


def _read(path: Path, columns: list[str] | None, weights: str | None) -> Data:
    data = read_data(path, columns, weights)
    for note in data.notes:
        print(note, file=sys.stderr)
    return data


def _connected(address: str | None) -> AbstractContextManager[Any]:
    if address is None:
        return nullcontext()
    try:
        return Client(address)
    except (OSError, ValueError) as error:
        raise ArgumentError(
            f"Cannot reach a scheduler at {address} ({error}). Check --scheduler, or leave it out "
            "to use this machine's threads."
        ) from None
