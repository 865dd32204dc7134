"""What the commands do."""

import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from distributed import Client

from daskem import families
from daskem.cli.models import Choice, build_estimator, may_be_text
from daskem.display.summary import print_fit
from daskem.errors import ArgumentError
from daskem.estimators import BayesianGaussianMixture, SoftKMeans
from daskem.io.model_file import is_model_file
from daskem.io.readers import Data, find_column, is_text, read_data
from daskem.io.writers import check_output, is_labels_store, labels_writer


@dataclass(frozen=True)
class Job:
    """What both commands are told."""

    data: Path
    columns: list[str] | None
    out: Path
    scheduler: str | None
    overwrite: bool
    as_json: bool


def fit(
    job: Job, choices: Sequence[Choice], k: int, flags: Mapping[str, Any], extras: Mapping[str, str]
) -> None:
    check_output(job.out, job.overwrite, is_model_file, job.data)
    if job.out.is_dir():
        raise ArgumentError(f"--out {job.out} is a folder. Name the model file to write.")
    data = _noted(read_data(job.data, job.columns, extras, partial(may_be_text, choices)))

    def position(name: str) -> int:
        return data.columns.index(find_column(job.data, data.columns, name))

    estimator = build_estimator(choices, k, flags, len(data.columns), position)
    with _connected(job.scheduler):
        estimator.set_params(verbose=1, verbose_interval=1).fit(data.rows, **data.extras)
    estimator.set_params(verbose=0, verbose_interval=10)
    if not is_text(job.data) and (job.columns or extras):
        estimator.file_columns_ = data.columns
    estimator.save(job.out)
    report = {
        "model": str(job.out),
        "n_rows": estimator.n_rows_,
        "columns": data.columns,
        "n_missing": estimator.n_missing_.tolist(),
        "n_incomplete": estimator.n_incomplete_,
        "n_omitted": estimator.n_omitted_,
        "converged": estimator.converged_,
        "n_iter": estimator.n_iter_,
        "n_passes": estimator.n_passes_,
        "seed": estimator.seed_,
        **_results(estimator),
    }
    if job.as_json:
        print(json.dumps(report))
    else:
        print_fit(report)


def _results(estimator: Any) -> dict[str, Any]:
    model = estimator._model()
    means = np.asarray(model.family.typical(model.params)).tolist()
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
    if hasattr(estimator, "family_"):
        description = f"{_name(estimator.family_)} mixture"
    else:
        kind = "Bayesian " * isinstance(estimator, BayesianGaussianMixture)
        description = f"{kind}Gaussian mixture ({estimator.covariance_type})"
    noise = {"noise_weight": estimator.noise_weight_} if model.family.n_extra else {}
    return {
        "description": description,
        "weights": estimator.weights_.tolist(),
        "means": means,
        "log_likelihood": estimator.log_likelihood_,
        **noise,
    }


def _name(family: Any) -> str:
    if isinstance(family, families.Product):
        return " × ".join(map(_name, family.members.values()))
    return type(family).__name__ + (f" {_name(family.family)}" if hasattr(family, "family") else "")


def predict(job: Job, estimator: Any, model: Path) -> None:
    write = labels_writer(job.out)
    check_output(job.out, job.overwrite, is_labels_store, job.data, model)
    names = list(getattr(estimator, "feature_names_in_", ()))
    usual = names if is_text(job.data) else getattr(estimator, "file_columns_", None)
    columns, text = job.columns or usual or None, _text_levels(estimator._model().family)
    data = _noted(read_data(job.data, columns, {}, text_levels=text))
    rows = data.rows
    if is_text(job.data) and len(data.columns) == estimator.n_features_in_:
        rows = rows.set_axis(names or range(len(data.columns)), axis=1)
    with _connected(job.scheduler):
        labels = estimator.predict(rows)
        write(labels)
    if job.as_json:
        print(json.dumps({"labels": str(job.out), "n_rows": len(labels), "columns": data.columns}))
    else:
        print(f"Wrote {len(labels):,} labels to {job.out}")


def _text_levels(family: Any) -> dict[int, bool]:
    """Say of each categorical column whether it is text, even if a file shows only numerals."""
    if isinstance(family, families.Product):
        found = ((group, _text_levels(part)) for group, part in family.parts)
        return {group[j]: text for group, own in found for j, text in own.items()}
    levels = getattr(family, "levels", ())
    return {j: any(isinstance(level, str) for level in each) for j, each in enumerate(levels)}


def _noted(data: Data) -> Data:
    for note in data.notes:
        print(note, file=sys.stderr)
    return data


@contextmanager
def _connected(address: str | None) -> Iterator[None]:
    if address is None:
        yield
        return
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ArgumentError(
            f"Cannot reach a scheduler at {address} ({error}). Check --scheduler, or leave it out "
            "to use this machine's threads."
        ) from None
    with client, client.as_current():
        yield
