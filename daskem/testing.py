"""Check a family, yours or ours, against what daskem relies on."""

import copy
import warnings
from itertools import pairwise
from typing import Any

import cloudpickle
import numpy as np

from daskem.core.e_step_result import EStepResult
from daskem.core.rows import Rows
from daskem.core.tree import fold
from daskem.engine.blocks import plain
from daskem.estimators import Mixture
from daskem.estimators.base import fitted_model
from daskem.families import capabilities
from daskem.families.base import Family
from daskem.families.fields import fields_of
from daskem.inputs.tables import as_table
from daskem.kernels.arrays import Array, SparseRows, has_missing
from daskem.model.e_step import e_step, plain_e_step
from daskem.model.mixture import Model

__all__ = ["check_family"]


def check_family(
    family: Family[Any, Any], X: Any, n_components: int = 2, rtol: float = 1e-8
) -> None:
    """Raise `AssertionError`, with the rule that is broken, unless the family keeps them all.

    - `log_density` is (rows, K), and a row's does not depend on the other rows.
    - Chunks add up to the whole, and weights equal repeated rows.
    - `summarize` equals the plain path through `log_density` and `statistics`.
    - No method changes its inputs, and the family and its parameters pickle.
    - An M-step raises the objective (after `backtrack`, if need be) and keeps fixed fields.
    - If it says so, it takes gaps and sparse rows. If it samples, its samples are in its support.

    Parameters
    ----------
    family : Family
    X : array or DataFrame
        A few hundred rows in the family's support, in memory and with no missing values.
    n_components : int
    rtol : float
        How far results that should be equal may differ, relative to the largest of them.
    """
    estimator = Mixture(family, n_components, random_state=0, search=False, accelerate=False, tol=0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = fitted_model(estimator.set_params(max_iter=0).fit(X)).model
        rows = plain(as_table(X).values)
        rows = rows.toarray() if hasattr(rows, "toarray") else rows.astype(np.float64)
        _require(not has_missing(rows), "X must have no missing values")
        _check_e_step(model, rows, rtol)
        _check_m_step(model, rows)
        try:
            history = estimator.set_params(max_iter=15).fit(X).history_
        except ValueError as error:
            raise AssertionError(f"The objective never falls, but: {error}") from error
        _require(
            np.diff(history).min() > -rtol * (1 + abs(history[0])), "The objective never falls"
        )
        moved = history[-1] > history[0] or n_components == 1  # one may start at its optimum
        _require(moved, "EM raises the objective from the start")
        try:
            drawn = estimator.sample(200)[0]
        except NotImplementedError:
            return
        _require(np.isfinite(estimator.score(drawn)), "Samples have a finite density")


def _check_e_step(model: Model, rows: Array, rtol: float) -> None:
    family, params, log_weights = model.family, model.params, np.log(model.weights)
    before = copy.deepcopy((rows, params))

    def same(a: Any, b: Any, rule: str) -> None:
        for x, y in zip(_arrays(a), _arrays(b), strict=True):
            scale = np.abs(y[np.isfinite(y)]).max(initial=0)
            _require(x.shape == y.shape and np.allclose(x, y, rtol=0, atol=rtol * scale), rule)

    def summary(x: Array, weights: Array | None = None) -> EStepResult:
        return plain_e_step(model, Rows(x).with_roles(sample_weight=weights))

    density = family.log_density(params, rows)
    _require(density.shape == (len(rows), len(log_weights)), "log_density is (rows, K)")
    resp = model.posterior(Rows(rows))[1]
    family.statistics(params, rows, spoilt := resp.copy())
    same((rows, params, spoilt), (*before, resp), "No method changes its inputs")
    same(family.log_density(params, rows[:1]), density[:1], "A row's density ignores other rows")

    whole, cuts = summary(rows), [0, 1, len(rows) // 3, len(rows)]
    same(fold(summary(rows[a:b]) for a, b in pairwise(cuts)), whole, "Chunks add up to the whole")
    counts = 1 + np.arange(len(rows)) % 3
    weighted = summary(rows, 1.0 * counts)
    same(weighted, summary(rows.repeat(counts, axis=0)), "Weights equal repeated rows")
    same(e_step(model, Rows(rows)), whole, "summarize equals the plain path")
    same(
        e_step(model, Rows(rows, {"sample_weight": 1.0 * counts})),
        weighted,
        "summarize equals the plain path, with weights",
    )
    same(
        cloudpickle.loads(cloudpickle.dumps(model)).joint(Rows(rows)),
        model.joint(Rows(rows)),
        "It pickles",
    )

    if family.takes_sparse:
        same(e_step(model, Rows(SparseRows(rows))), whole, "Sparse rows equal dense ones")
    gappy = np.vstack([rows, np.full(rows.shape[1], np.nan)])
    if capabilities.invalid_values(family, gappy, np.isnan(gappy)) is None:
        same(
            family.log_density(params, gappy),
            np.vstack([density, 0 * log_weights]),
            "A gap adds no density",
        )
    same((rows, params), before, "No method changes its inputs")


def _check_m_step(model: Model, rows: Array) -> None:
    family, params, stats = model.family, model.params, e_step(model, Rows(rows)).stats
    before = list(map(np.copy, _arrays((params, stats))))
    for name in family.shapes(model.n_components, rows.shape[1]):
        new = family.maximize(params, stats, {name: np.ones(model.n_components, bool)})
        pairs = zip(
            _arrays(fields_of(family, new)[name]),
            _arrays(fields_of(family, params)[name]),
            strict=True,
        )
        _require(
            all(np.array_equal(*pair) for pair in pairs),
            f"maximize keeps {name!r} when it is fixed",
        )
    family.maximize(params, stats, {})
    pairs = zip(_arrays((params, stats)), before, strict=True)
    _require(all(np.array_equal(*pair) for pair in pairs), "maximize does not change its inputs")


def _arrays(value: Any) -> list[Array]:
    """List the arrays and numbers inside any parameters or statistics."""
    if isinstance(value, list | tuple):
        return [array for item in value for array in _arrays(item)]
    return (
        _arrays(list(vars(value).values())) if hasattr(value, "__dict__") else [np.asarray(value)]
    )


def _require(condition: Any, rule: str) -> None:
    if not condition:
        raise AssertionError(f"The family breaks a rule: {rule}.")
