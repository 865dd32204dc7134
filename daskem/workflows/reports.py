"""A fitted model as the record that `--json` prints, and that its summaries are made from."""

from typing import Any

import numpy as np

from daskem import families
from daskem.families import capabilities
from daskem.preprocessing import undone
from daskem.workflows.tables.columns import model_labels

_FACTS_OF_A_FIT = "n_rows", "n_incomplete", "n_omitted", "converged", "n_iter", "n_passes", "seed"


def columns_of(estimator: Any) -> list[str]:
    positions = getattr(estimator, "file_columns_", range(estimator._n_inputs()))
    return list(map(str, model_labels(estimator) or positions))


def describe(estimator: Any) -> dict[str, Any]:
    model = estimator._model()
    means = capabilities.typical(model.family, model.params)
    # A marginal, or a model whose attributes were set by hand, comes from no fit of its own.
    facts = {name: getattr(estimator, f"{name}_", None) for name in _FACTS_OF_A_FIT}
    return {
        "columns": columns_of(estimator),
        **facts,
        "n_missing": np.asarray(getattr(estimator, "n_missing_", ())).tolist(),
        "n_batches": getattr(estimator, "n_batches_", 1),
        "component_names": getattr(estimator, "component_names_", None),
        "preprocess": list(map(repr, estimator._steps())),
        "means": None if means is None else np.asarray(undone(estimator._steps(), means)).tolist(),
        **estimator._results(),
    }


def name_of(family: Any) -> str:
    if isinstance(family, families.Product):
        return " × ".join(map(name_of, capabilities.members(family)))
    return type(family).__name__ + (
        f" {name_of(family.family)}" if hasattr(family, "family") else ""
    )
