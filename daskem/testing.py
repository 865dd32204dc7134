"""Test that a family follows the rules on which daskem relies."""

import copy
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import cloudpickle
import numpy as np

from daskem.core.rows import Rows
from daskem.core.tree import tree_sum
from daskem.engine.blocks import as_plain_array
from daskem.errors import ArgumentError
from daskem.estimators import Mixture
from daskem.estimators.base import fitted_model, run_options
from daskem.families import capabilities
from daskem.families.base import Family
from daskem.families.fields import fields_of
from daskem.kernels import host_backend_for
from daskem.kernels.arrays import Array, SparseRows, has_missing
from daskem.model.e_step import e_step, plain_e_step
from daskem.model.inference.coordinates import Coordinates
from daskem.model.inference.fields import column_names, is_builtin
from daskem.model.mixture import Model
from daskem.storage.custom import families_in
from daskem.workflows.tables.preparation import prediction_table

__all__ = ["check_family"]

_N_ITERATIONS = 15  # enough for a wrong M-step to lower the objective
_CONVERGENCE = {"tol": 1e-9, "max_iter": 300}
_CHANGES = (3e-2, 3e-3, 3e-4, 3e-5, 3e-6)  # of a parameter whose natural unit may be unknown
# In log-likelihood of all rows. An estimate that is off by one standard error costs 0.5.
_MAX_GAIN, _MAX_LOSS = 0.1, 1.0


def check_family(
    family: Family[Any, Any], X: Any, n_components: int = 2, rtol: float = 1e-8
) -> None:
    """Test a family on some rows, and raise an `AssertionError` that names any rule it breaks.

    The rules are these:

    - `log_density` returns one value for each row and component.
    - The density of a row does not depend on the other rows.
    - The statistics of several chunks add up to those of all their rows.
    - A row with a whole weight gives the same statistics as that many copies of the row.
    - If the family has `summarize`, it agrees with `log_density` and `statistics`.
    - No method changes its inputs, and the family and its parameters can be pickled.
    - An M-step raises the objective, after `backtrack` if necessary, and keeps fixed fields.
    - Once EM has converged, a further M-step does not lower the objective. If the family has
      `shapes`, no small change of a free parameter raises it. Built-in families skip this rule.
    - `domains` is a method, and not a dictionary.
    - If the family claims to support missing values or sparse rows, it handles them correctly.
    - If the family has `sample`, the rows that it draws have a finite log-density.

    It does not check that the density integrates to 1.

    Parameters
    ----------
    family : Family
        The family to test.
    X : array or DataFrame
        A few hundred rows that the family allows, in memory and with no missing values.
    n_components : int
        The number of components to fit during the test.
    rtol : float
        How far results that should be equal may differ, relative to the largest of them.
    """
    estimator = Mixture(family, n_components, random_state=0, search=False, accelerate=False, tol=0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = fitted_model(estimator.set_params(max_iter=0).fit(X)).model
        rows = _read_rows(estimator, X)
        _require(not has_missing(rows.values), "X must have no missing values")
        _check_domains(model)
        with host_backend_for(len(rows), rows.values.shape[1], n_components):
            _EStepCheck(model, rows, rtol).run()
            _check_m_step(model, rows)
        _check_fit(estimator, X, rtol)
        _check_samples(estimator)
        if not is_builtin(family) and model.temperature == 1:
            _check_maximum(_fit(estimator.set_params(**_CONVERGENCE), X), rows)


def _read_rows(estimator: Mixture, X: Any) -> Rows:
    """Return the rows of X that a fitted estimator sees, dense and as float64."""
    table = prediction_table(X, fitted_model(estimator), run_options(estimator))
    values = as_plain_array(table.values)
    values = values.toarray() if hasattr(values, "toarray") else values.astype(np.float64)
    return Rows(values).split_columns(table.column_roles)


@dataclass(frozen=True)
class _EStepCheck:
    """The rules for `log_density`, `statistics` and any fused E-step, on complete float64 rows."""

    model: Model
    rows: Rows
    rtol: float

    def run(self) -> None:
        """Check every rule, and that none of the calls changed the rows or the parameters."""
        inputs = self._seen, self.model.params
        before = copy.deepcopy(inputs)
        self._check_purity()
        self._check_density()
        self._check_additivity()
        self._check_other_routes()
        self._require_close(inputs, before, "No method changes its inputs")

    def _check_purity(self) -> None:
        """Check the density's shape, and that the two methods leave their arguments alone."""
        family, params = self.model.family, self.model.params
        before = copy.deepcopy((self._seen, params))
        shape = family.log_density(params, self._seen).shape
        _require(shape == (len(self.rows), self.model.n_components), "log_density is (rows, K)")
        _, resp = self.model.posterior(self.rows)
        passed = resp.copy()
        family.statistics(params, self._seen, passed)
        after = self._seen, params, passed
        self._require_close(after, (*before, resp), "No method changes its inputs")

    def _check_density(self) -> None:
        """Check that a row's density is its own, and that a row of missing values has none."""
        family, params = self.model.family, self.model.params
        density = family.log_density(params, self._seen)
        first = family.log_density(params, self._seen[:1])
        self._require_close(first, density[:1], "A row's density ignores other rows")
        empty = self.rows[:1].with_values(np.full_like(self.rows.values[:1], np.nan))
        rows = Rows.join([self.rows, empty])
        padded = rows.view(family.row_roles)
        if capabilities.invalid_values(family, padded, np.isnan(rows.values)) is None:
            expected = np.vstack([density, np.zeros(self.model.n_components)])
            actual = family.log_density(params, padded)
            self._require_close(actual, expected, "A missing value adds no density")

    def _check_additivity(self) -> None:
        """Check that the E-step adds over chunks, and that weights act as repeated rows do."""
        cuts = [0, 1, len(self.rows) // 3, len(self.rows)]
        chunks = tree_sum(plain_e_step(self.model, self.rows[a:b]) for a, b in pairwise(cuts))
        whole = plain_e_step(self.model, self.rows)
        self._require_close(chunks, whole, "Chunks add up to the whole")
        weighted = plain_e_step(self.model, self._weighted_rows)
        positions = np.arange(len(self.rows)).repeat(self._weighted_rows.weights.astype(int))
        repeated = plain_e_step(self.model, self.rows[positions])
        self._require_close(weighted, repeated, "Weights equal repeated rows")

    def _check_other_routes(self) -> None:
        """Check that the fused E-step, sparse rows and a pickled copy give the same results."""
        model, rows = self.model, self.rows
        expected = plain_e_step(model, rows)
        self._require_close(e_step(model, rows), expected, "summarize equals the plain path")
        self._require_close(
            e_step(model, self._weighted_rows),
            plain_e_step(model, self._weighted_rows),
            "summarize equals the plain path, with weights",
        )
        unpickled = cloudpickle.loads(cloudpickle.dumps(model))
        self._require_close(unpickled.joint(rows), model.joint(rows), "It pickles")
        if model.family.takes_sparse:
            sparse = e_step(model, rows.with_values(SparseRows(rows.values)))
            self._require_close(sparse, expected, "Sparse rows equal dense ones")

    @property
    def _weighted_rows(self) -> Any:
        """The rows, with weights of 1, 2 and 3 in turn."""
        return self.rows.with_roles(sample_weight=1.0 + np.arange(len(self.rows)) % 3)

    @property
    def _seen(self) -> Any:
        """The rows as the family's methods take them."""
        return self.rows.view(self.model.family.row_roles)

    def _require_close(self, actual: Any, expected: Any, rule: str) -> None:
        """Raise unless all arrays in two values agree, relative to each one's largest entry."""
        for x, y in zip(_arrays_in(actual), _arrays_in(expected), strict=True):
            tolerance = self.rtol * np.abs(y[np.isfinite(y)]).max(initial=0)
            _require(x.shape == y.shape and np.allclose(x, y, rtol=0, atol=tolerance), rule)


def _check_m_step(model: Model, rows: Rows) -> None:
    """Check that `maximize` keeps each field when it is fixed, and leaves its arguments alone."""
    family, params = model.family, model.params
    stats = e_step(model, rows).stats
    before = copy.deepcopy(_arrays_in((params, stats)))
    for name in family.shapes(model.n_components, rows.values.shape[1]):
        if name not in fields_of(family, params):  # parameters that are one array cannot be fixed
            continue
        new = family.maximize(params, stats, {name: np.ones(model.n_components, bool)})
        is_kept = _are_equal(fields_of(family, new)[name], fields_of(family, params)[name])
        _require(is_kept, f"maximize keeps {name!r} when it is fixed")
    family.maximize(params, stats, {})
    _require(_are_equal((params, stats), before), "maximize does not change its inputs")


def _fit(estimator: Mixture, X: Any) -> Mixture:
    """Fit the estimator, and report a fit that fails as a broken rule."""
    try:
        return estimator.fit(X)
    except ValueError as error:
        raise AssertionError(f"The objective never falls, but: {error}") from error


def _check_fit(estimator: Mixture, X: Any, rtol: float) -> None:
    """Fit the estimator for some iterations, and check that the objective only rises."""
    history = _fit(estimator.set_params(max_iter=_N_ITERATIONS), X).history_
    _require(np.diff(history).min() > -rtol * (1 + abs(history[0])), "The objective never falls")
    if estimator.n_components > 1:  # a single component may start at its optimum
        _require(history[-1] > history[0], "EM raises the objective from the start")


def _check_domains(model: Model) -> None:
    """Check that no family gives its fields' domains as a dictionary, which would be ignored."""
    names = {name.rpartition(".")[2] for name in fields_of(model.family, model.params)}
    for family in families_in(model.family):
        domains = getattr(family, "domains", None)
        _require(
            not (isinstance(domains, Mapping) and names & domains.keys()),
            f"domains is a method, but {type(family).__name__}.domains is a dictionary, which is "
            "ignored. Write `def domains(self)`, and return a dictionary such as "
            "{'scale': daskem.core.parameters.Positive()}",
        )


def _check_maximum(estimator: Mixture, rows: Rows) -> None:
    """Check that a converged fit is a fixed point of the M-step, and a maximum of its objective.

    Backtracking hides a wrong M-step from `_check_fit`, by shortening it until nothing is left.
    """
    if not estimator.converged_:
        return
    fitted = fitted_model(estimator)
    model = fitted.model

    def objective(params: Any) -> float:
        """Return what the M-step maximises, with the responsibilities of the fit."""
        joint = replace(model, params=params).joint(rows)
        return np.sum(resp * joint, where=resp > 0) + capabilities.penalty(model.family, params)

    rule = "EM must end at a maximum of the log-likelihood"
    advice = "Check maximize against log_density, and declare any prior in penalty"
    n, d = rows.values.shape
    with host_backend_for(n, d, model.n_components), np.errstate(all="ignore"):
        _, resp = model.posterior(rows)
        reached = objective(model.params)
        stepped = model.family.maximize(model.params, e_step(model, rows).stats, {})
        loss = reached - objective(stepped)
        _require(
            loss < _MAX_LOSS,
            f"{rule}, but a further M-step loses {loss:.3g}. {advice}",
        )
        for changed in _small_changes(model, column_names(fitted)):
            gain = objective(changed) - reached  # NaN outside the parameter's range
            _require(
                not gain > _MAX_GAIN,
                f"{rule}, but a small change of a parameter gains {gain:.3g}. {advice}",
            )


def _small_changes(model: Model, columns: list[str]) -> Iterator[Any]:
    """Yield the family's parameters after some small changes of each free one in turn."""
    try:
        coordinates = Coordinates.of(model, columns)
    except ArgumentError:  # the family does not say which changes its constraints allow
        return
    for j in range(coordinates.logits.size, coordinates.size):
        if not coordinates.is_at_limit[j]:
            for change in np.outer(_CHANGES, [1, -1]).flat:
                yield coordinates.params_at(change * (coordinates.index == j)[None])


def _check_samples(estimator: Mixture) -> None:
    """Check that a fitted estimator's samples are possible under it, if its family draws any."""
    try:
        rows, _ = estimator.sample(200)
    except NotImplementedError:
        return
    _require(np.isfinite(estimator.score(rows)), "Samples have a finite density")


def _are_equal(first: Any, second: Any) -> bool:
    """Return whether all the arrays inside two values are exactly equal."""
    pairs = zip(_arrays_in(first), _arrays_in(second), strict=True)
    return all(np.array_equal(*pair) for pair in pairs)


def _arrays_in(value: Any) -> list[Array]:
    """List the arrays and numbers inside any rows, parameters or statistics."""
    if isinstance(value, Rows):
        return [value.values, *value.roles.values()]
    if isinstance(value, list | tuple):
        return [array for item in value for array in _arrays_in(item)]
    if hasattr(value, "__dict__"):
        return _arrays_in(list(vars(value).values()))
    return [np.asarray(value)]


def _require(condition: Any, rule: str) -> None:
    """Raise `AssertionError`, naming a rule, unless its condition holds."""
    if not condition:
        raise AssertionError(f"The family breaks a rule: {rule}.")
