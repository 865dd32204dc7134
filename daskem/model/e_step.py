"""The E-step on some rows. The results of all rows, added up, are the whole E-step."""

import operator
from dataclasses import replace
from functools import reduce

import numpy as np

from daskem.core.rows import Rows
from daskem.core.statistics.base import check_addable
from daskem.core.statistics.e_step_result import EStepResult
from daskem.families import capabilities
from daskem.kernels import Batch
from daskem.kernels.arrays import Array, column_sums, namespace, tiles
from daskem.kernels.top_k import softmax
from daskem.model.mixture import Model, as_family_input


def e_step(model: Model, rows: Rows) -> EStepResult:
    """Run the E-step on rows that have no missing value and no known label.

    It takes the family's fused kernel if there is one, and otherwise the plain E-step.
    """
    if model.has_covariates:
        spans = tiles(rows.roles["covariates"], model.n_components)
        return reduce(operator.add, (_e_step_with_covariates(model, rows[tile]) for tile in spans))
    family = model.family
    family_input = rows.view(family.row_roles)
    result = capabilities.summarize(
        family, model.params, model.log_weights, family_input, rows.weights
    )
    return plain_e_step(model, rows.with_roles(labels=None)) if result is None else result


def _e_step_with_covariates(model: Model, rows: Rows) -> EStepResult:
    """Run the E-step of one tile, with each row's own log-weights as a further term of a kernel."""
    if not capabilities.is_embeddable(model.family):
        return plain_e_step(model, rows)
    batch = Batch(rows.values, rows.weights, other_logs=model.log_priors(rows))
    zeros = np.zeros(model.n_components)
    result = capabilities.summarize_batch(model.family, model.params, zeros, batch)
    if result is None:
        return plain_e_step(model, rows)
    assert result.resp is not None  # since the batch has other log-densities
    stats = model.rule.statistics(model.weights, rows, result.resp, result.e_step.stats)
    return replace(result.e_step, stats=stats)


def plain_e_step(model: Model, rows: Rows) -> EStepResult:
    """Run the textbook E-step on any rows, one cache-sized tile at a time.

    Every fused kernel is tested against it.
    """
    spans = tiles(rows.values, model.n_components)
    return reduce(operator.add, (_e_step_on_tile(model, rows[tile]) for tile in spans))


def _e_step_on_tile(model: Model, rows: Rows) -> EStepResult:
    """Find the responsibilities of a few rows, and from them their likelihood and statistics."""
    family = model.family
    family_input = as_family_input(family, rows)
    joint = family.log_density(model.params, family_input) + model.log_priors(rows)
    scores, resp = softmax(apply_labels(joint, rows.labels), model.temperature)
    weights = rows.weights_or_ones()
    resp = resp * weights[:, None]
    of_family = check_addable(family.statistics(model.params, family_input, resp))
    return EStepResult(
        weight=float(weights.sum()),
        score=float((weights * scores).sum()),
        counts=column_sums(resp),
        stats=model.rule.statistics(model.weights, rows, resp, of_family),
    )


def apply_labels(joint: Array, labels: Array | None) -> Array:
    """Set joint log-densities, (n, K), to −∞ where a row's known label rules the component out."""
    if labels is None:
        return joint
    xp = namespace(labels)
    known = labels[:, None]
    is_allowed = (known < 0) | (known == xp.arange(joint.shape[1]))
    return xp.where(is_allowed, joint, -np.inf)
