"""Which estimates of a model of discrete rows no amount of data could identify.

The rows themselves usually show that. But if some probabilities end at 0 or 1, holding those fixed
can make the maximum unique, as with three classes on four yes/no answers. It still says nothing of
the truth. So the same model is examined away from all boundaries, on rows that are drawn from it.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from daskem.core.parameters import Simplex
from daskem.core.rows import Rows
from daskem.core.statistics.base import per_component
from daskem.families import capabilities
from daskem.families.discrete.categorical import LevelProbabilities
from daskem.families.fields import with_fields
from daskem.kernels import host_backend
from daskem.kernels.arrays import Array
from daskem.model.anomaly import draw_from_components
from daskem.model.inference.coordinates import Coordinates
from daskem.model.inference.fields import Field, is_builtin, members_of
from daskem.model.inference.information import louis_sums
from daskem.model.mixture import Model

_MAX_OUTCOMES = 1e6  # far more possible rows than a model with standard errors has parameters
_MIN_DRAWS, _DRAWS_PER_PARAMETER = 2000, 10
_ROUNDING = 1e-12  # of an eigenvalue of the scores' outer products, for each row
_MIN_SQUARED_COSINE = 1e-8  # between an estimate's gradient and a direction that it depends on


def mark_unidentifiable(model: Model, columns: Sequence[str]) -> dict[str, Array]:
    """Return a mask of each field's entries that can change without changing any probability.

    The result is empty unless the rows have few possible values, and no covariates or groups.
    """
    family = model.family
    n_outcomes = capabilities.outcomes(family, len(columns)).total
    if n_outcomes > _MAX_OUTCOMES or model.has_covariates or not is_builtin(family):
        return {}
    fields = [field for member in members_of(model, columns) for field in member.fields.values()]
    inner = {field.name: field.public(_halfway_to_uniform(field)) for field in fields}
    model = replace(model, params=with_fields(family, model.params, inner))
    coordinates = Coordinates.of(model, columns)
    n_draws = _MIN_DRAWS + _DRAWS_PER_PARAMETER * coordinates.size
    drawn = draw_from_components(model, np.arange(n_draws) % model.n_components)
    assert drawn is not None
    rows = Rows(np.unique(drawn, axis=0))
    with host_backend("plain"), np.errstate(all="ignore"):
        sums = louis_sums(replace(coordinates, pairs=coordinates.pairs[:0]), rows)
    values, vectors = np.linalg.eigh(sums.outer[0])
    null = vectors[:, values < _ROUNDING * len(rows)]
    of_weights = coordinates.logits.jacobians(sums.logit_curvature, len(rows) * model.weights)
    return {
        each.field.name: each.variances(null) > _MIN_SQUARED_COSINE * each.variances(vectors)
        for each in coordinates.jacobians(of_weights)
    }


def _halfway_to_uniform(field: Field) -> Array:
    """Return a field's probabilities, with those that are not fixed half way to equal chances."""
    uniform: Array | float = 0.5
    if isinstance(field.domain, LevelProbabilities):
        uniform = 1 / np.repeat(field.domain.n_levels, field.domain.n_levels)
    elif isinstance(field.domain, Simplex):
        uniform = 1 / field.values.shape[1]
    values = field.values
    return np.where(per_component(field.is_fixed, values), values, (values + uniform) / 2)
