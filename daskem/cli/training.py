"""`fit` and `select`."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskem.cli.clusters import connected
from daskem.cli.continuing import continued
from daskem.cli.data import open_data, report_columns
from daskem.cli.matching import open_matched
from daskem.cli.models import build_estimator, choices_of, features, structure_of
from daskem.cli.options import Keeping, Modelling, Reading, Roles, Running, names_in
from daskem.cli.outcomes import Outcome
from daskem.cli.saving import ModelOutput
from daskem.display.summary import print_model, print_selection
from daskem.errors import ArgumentError, format_list
from daskem.estimators import MixtureSearch, SoftKMeans, load
from daskem.estimators.base import fitted_model
from daskem.io.file_table import FileTable
from daskem.io.output.checks import check_output
from daskem.io.paths import FilePath
from daskem.workflows.reports import model_report


@dataclass
class Job:
    data: Sequence[str]
    out: str | None
    modelling: Modelling
    roles: Roles
    keeping: Keeping
    reading: Reading
    running: Running
    outcome: Outcome

    def __post_init__(self) -> None:
        inputs = [FilePath.of(path) for path in (*self.data, self.modelling.spec) if path]
        if self.keeping.checkpoint is not None:  # the fit refuses a file that is no checkpoint
            checkpoint = FilePath.of(self.keeping.checkpoint)
            check_output(checkpoint, overwrite=True, is_replaceable=bool, inputs=inputs)
            inputs.append(checkpoint)
        self.output = None
        if self.out is not None:
            self.output = ModelOutput(FilePath.of(self.out), self.keeping.overwrite, inputs)

    def open(self) -> FileTable:
        choices, others = choices_of(self.modelling), [*filter(None, vars(self.roles).values())]
        sheet = features(open_data(self.data, self.reading), choices, others)
        report_columns(sheet, others, self.outcome)
        return sheet

    def estimator(self, sheet: FileTable, k: int, **changes: Any) -> Any:
        flags = vars(replace(self.modelling, family=None, spec=None, **changes))
        flags |= {"device": self.running.device}
        return build_estimator(choices_of(self.modelling), k, flags, sheet)

    def going_on(self, start: Any, k: int | None) -> tuple[Any, FileTable]:
        """Return a saved model, ready to be fitted further, and its columns of the data."""
        weights, labels = self.roles.weights, self.roles.labels
        fitted = fitted_model(start)
        sheet, _ = open_matched(
            self.data, self.reading, self.outcome, fitted, weights, [labels], training=True
        )
        if k not in (None, own := fitted.n_components):
            raise ArgumentError(
                f"The model of --init has {own} components, and not {k}. Leave -k out, or fit "
                "anew with --align-to."
            )
        return continued(start, self.modelling, self.running.device, sheet), sheet

    def run(self, estimator: Any, sheet: FileTable) -> Any:
        estimator.set_params(verbose=int(self.outcome.verbose), checkpoint=self.keeping.checkpoint)
        weights = False if self.roles.weights == "" else self.roles.weights
        return estimator.fit(sheet, sample_weight=weights, labels=self.roles.labels)

    def finish(self, estimator: Any) -> None:
        estimator.set_params(verbose=0, verbose_interval=10)
        if self.output is not None:
            self.output.save(estimator)
        self.outcome.report |= {
            "model": self.out and FilePath.of(self.out).label,
            **model_report(fitted_model(estimator)),
        }
        if self.keeping.require_convergence and not estimator.converged_:
            self.outcome.fail(4, "The fit did not converge. Raise --max-iter, or --tol.")


def fit(
    job: Job, k: int | None, init: str | None, align_to: str | None, effective_size: float | None
) -> None:
    if k is None and init is None:
        raise ArgumentError("Give the number of components with -k, or a model with --init.")
    start, reference = (None if path is None else load(path) for path in (init, align_to))
    with connected(job.running):
        if start is None:
            estimator = job.estimator(sheet := job.open(), k or 0)
        else:
            estimator, sheet = job.going_on(start, k)
        if effective_size is not None:
            if isinstance(estimator, SoftKMeans):
                raise ArgumentError("soft-kmeans has no prior. Leave --effective-size out.")
            estimator.set_params(effective_size=effective_size)
        if reference is not None and sorted(
            theirs := fitted_model(reference).inputs.display_names
        ) != sorted(sheet.columns):
            raise ArgumentError(
                f"The model of --align-to has the columns {format_list(theirs)}, but this fit has "
                f"{format_list(sheet.columns)}. Choose the same, with --columns."
            )
        job.run(estimator.set_params(verbose_interval=1), sheet).set_params(warm_start=False)
        if reference is not None:
            found = vars(estimator.align_to(reference)).items()
            job.outcome.report["alignment"] = {
                name: each.tolist() if isinstance(each, np.ndarray) else each
                for name, each in found
            }
        job.finish(estimator)
    job.outcome.show = print_model


def select(job: Job, components: str, settings: Mapping[str, Any]) -> None:
    grid: dict[str, Any] = {"n_components": _numbers(components)}
    structures = list(dict.fromkeys(map(structure_of, names_in(job.modelling.covariance))))
    with connected(job.running):
        sheet = job.open()
        each = [job.estimator(sheet, 1, covariance=name or None) for name in structures or [""]]
        if isinstance(each[0], SoftKMeans):
            raise ArgumentError("soft-kmeans has no likelihood to select by. Use another --family.")
        if len(each) > 1:
            key = "covariance_type" if hasattr(each[0], "covariance_type") else "family"
            grid[key] = [getattr(estimator, key) for estimator in each]
            if grid[key][0] == grid[key][1]:
                raise ArgumentError("The spec sets every covariance. Leave it to --covariance.")
        search = job.run(MixtureSearch(each[0], grid, **settings), sheet)
        job.finish(search.best_estimator_)
    results = search.results_
    if len(each) > 1:
        results.insert(1, "covariance", [structures[grid[key].index(v)] for v in results.pop(key)])
    table = json.loads(results.sort_values("rank").to_json(orient="records", double_precision=15))
    best = {name: table[0][name] for name in ("n_components", "covariance") if name in table[0]}
    found = {"criterion": search.criterion, "best": best, "results": table}
    job.outcome.report |= {**found, "n_passes": search.n_passes_, "seed": search.seed_}
    job.outcome.show = print_selection


def _numbers(text: str) -> list[int]:
    numbers: list[int] = []
    for part in text.split(","):
        found = re.fullmatch(r"\s*(\d{1,6})\s*(?:(?:-|\.\.|:)\s*(\d{1,6})\s*)?", part)
        if not found or not 0 < int(found[1]) <= int(found[2] or found[1]):
            raise ArgumentError(f"-k must be like 1-9 or 2,4,8, but is {text!r}.")
        numbers += range(int(found[1]), int(found[2] or found[1]) + 1)
    return sorted(set(numbers))
