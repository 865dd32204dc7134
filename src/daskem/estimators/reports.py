"""A fitted model as the record that `--json` prints, and that its summaries are made from."""

from typing import Any

import numpy as np

from daskem import families
from daskem.estimators.columns import model_labels
from daskem.families.steps import undone


def columns_of(estimator: Any) -> list[str]:
    positions = getattr(estimator, "file_columns_", range(estimator._n_inputs()))
    return list(map(str, model_labels(estimator) or positions))


def describe(estimator: Any) -> dict[str, Any]:
    model = estimator._model()
    means = model.family.typical(model.params)
    return {
        "n_rows": estimator.n_rows_,
        "columns": columns_of(estimator),
        "n_missing": estimator.n_missing_.tolist(),
        "n_incomplete": estimator.n_incomplete_,
        "n_omitted": estimator.n_omitted_,
        "converged": estimator.converged_,
        "n_iter": estimator.n_iter_,
        "n_passes": estimator.n_passes_,
        "n_batches": getattr(estimator, "n_batches_", 1),
        "seed": estimator.seed_,
        "preprocess": list(map(repr, estimator._steps())),
        "means": None if means is None else np.asarray(undone(estimator._steps(), means)).tolist(),
        **estimator._results(),
    }


def name_of(family: Any) -> str:
    if isinstance(family, families.Product):
        return " × ".join(map(name_of, family.members.values()))
    return type(family).__name__ + (
        f" {name_of(family.family)}" if hasattr(family, "family") else ""
    )
