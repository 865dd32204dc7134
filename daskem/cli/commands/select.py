"""`daskem select`."""

import json
import re
from typing import Any

from daskem.cli.commands.training import Training
from daskem.cli.family_choices import normalize_covariance
from daskem.cli.options import split_names
from daskem.display.summary import print_selection
from daskem.errors import ArgumentError
from daskem.estimators import MixtureSearch, SoftKMeans

_RANGE = re.compile(r"\s*(?P<first>\d{1,6})\s*(?:(?:-|\.\.|:)\s*(?P<last>\d{1,6})\s*)?")


def run_select(training: Training, components: str, **search_settings: Any) -> None:
    """Search over the numbers of `components` and the types in --covariance, and save the best."""
    grid: dict[str, Any] = {"n_components": _parse_numbers(components)}
    given = split_names(training.model_options.covariance)
    covariances = list(dict.fromkeys(map(normalize_covariance, given)))
    with training.job.connect():
        table = training.open_features()
        estimators = [
            training.build_estimator(table, 1, covariance=name or None)
            for name in covariances or [""]
        ]
        if isinstance(estimators[0], SoftKMeans):
            raise ArgumentError("soft-kmeans has no likelihood to select by. Use another --family.")
        # A `Mixture` holds the type of covariance within its family.
        setting = "covariance_type" if hasattr(estimators[0], "covariance_type") else "family"
        if len(estimators) > 1:
            grid[setting] = [getattr(estimator, setting) for estimator in estimators]
            if grid[setting][0] == grid[setting][1]:
                raise ArgumentError(
                    "The spec file sets every covariance type, so --covariance has nothing to "
                    "vary. Remove that setting from the file, or leave --covariance out."
                )
        search = MixtureSearch(estimators[0], grid, **search_settings)
        training.fit(search, table)
        training.save_and_report(search.best_estimator_)

    results = search.results_
    if setting in grid:
        names = [covariances[grid[setting].index(value)] for value in results.pop(setting)]
        results.insert(1, "covariance", names)
    ranked = json.loads(results.sort_values("rank").to_json(orient="records", double_precision=15))
    outcome = training.job.outcome
    outcome.report |= {
        "criterion": search.criterion,
        "best": {key: ranked[0][key] for key in ("n_components", "covariance") if key in ranked[0]},
        "results": ranked,
        "n_passes": search.n_passes_,
        "seed": search.seed_,
    }
    outcome.print_report = print_selection


def _parse_numbers(text: str) -> list[int]:
    """Return the distinct positive integers that a list such as "1-4,8" names, in order."""
    numbers: set[int] = set()
    for part in text.split(","):
        match = _RANGE.fullmatch(part)
        span = range(int(match["first"]), int(match["last"] or match["first"]) + 1) if match else ()
        if not span or 0 in span:
            raise ArgumentError(f"-k must be like 1-9 or 2,4,8, but is {text!r}.")
        numbers.update(span)
    return sorted(numbers)
