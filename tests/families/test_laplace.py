"""A user's family whose density has a corner, and whose M-step needs a median."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pytest

import daskem
from daskem import Mixture, families
from daskem.core.parameters import Positive
from daskem.errors import ArgumentError, StandardErrorWarning
from daskem.testing import check_family
from tests.cli.running import run

RNG = np.random.default_rng(0)
X = np.append(RNG.laplace(0, 1, 300), RNG.laplace(30, 2, 200))[:, None]


@dataclass(frozen=True)
class Params:
    loc: np.ndarray
    scale: np.ndarray


class Laplace(families.Family):
    """It follows the manual's advice on medians."""

    params_type = Params
    exact_m_step = False

    def log_density(self, params, rows):
        return -np.abs(rows - params.loc) / params.scale - np.log(2 * params.scale)

    def statistics(self, params, rows, resp):
        distances = np.abs(rows - params.loc)
        u = resp / np.maximum(distances, params.scale / 1000)
        return np.sum([resp, resp * distances, u, u * rows], axis=1)

    def maximize(self, params, stats, fixed):
        new = {"loc": stats[3] / stats[2], "scale": stats[1] / stats[0]}
        kept = {
            name: np.where(mask, getattr(params, name), new[name]) for name, mask in fixed.items()
        }
        return Params(**new | kept)

    def initial(self, rows, resp):
        loc = np.average(rows + 0 * resp, axis=0, weights=resp)
        return Params(loc, np.average(np.abs(rows - loc), axis=0, weights=resp))

    def shapes(self, n_components, n_columns):
        return {"loc": (n_components,), "scale": (n_components,)}

    def domains(self):
        return {"scale": Positive()}


class Doubled(Laplace):
    def maximize(self, params, stats, fixed):
        return super().maximize(params, stats * [[1], [2], [1], [1]], fixed)


class Idle(Laplace):
    """It never moves the location from the mean."""

    def maximize(self, params, stats, fixed):
        return replace(super().maximize(params, stats, fixed), loc=params.loc)


class WithDictionary(Laplace):
    domains: ClassVar = {"scale": "positive"}


@pytest.mark.parametrize("method", ["hessian", "sandwich"])
def test_a_corner_gets_no_interval_and_other_errors_are_right(method):
    model = Mixture(Laplace(), 2, random_state=0).fit(X)
    with pytest.warns(StandardErrorWarning, match="not smooth.*loc of components.*bootstrap"):
        errors = model.standard_errors(X, method)
    assert errors.not_smooth.loc.all()
    assert np.isnan([errors.loc, *(end.loc for end in errors.intervals())]).all()
    assert list(errors.to_frame().flag) == ["", "not smooth", ""] * 2
    expected = model.params_.scale / np.sqrt(len(X) * model.weights_)
    np.testing.assert_allclose(errors.scale, expected, rtol=0.01 if method == "hessian" else 0.2)


def test_the_bootstrap_gives_the_error_of_a_median():
    rows = X[:300]
    model = Mixture(Laplace()).fit(rows)
    errors = model.standard_errors(rows, "bootstrap", n_replicates=30, random_state=0)
    medians = np.median(np.random.default_rng(0).choice(rows[:, 0], (500, 300)), axis=1)
    assert not errors.not_smooth.loc.any()
    assert errors.loc[0] == pytest.approx(medians.std(), rel=0.4)


@pytest.mark.parametrize(
    ("family", "rule"),
    [
        (Doubled(), "a further M-step loses"),
        (Idle(), "a small change of a parameter gains"),
        (WithDictionary(), "domains is a method"),
    ],
)
def test_check_family_tells_a_wrong_family_from_the_right_one(family, rule):
    skewed = np.abs(X)
    check_family(Laplace(), skewed)
    with pytest.raises(AssertionError, match=rule):
        check_family(family, skewed)


def test_a_file_says_that_it_needs_an_instance_of_the_family(tmp_path):
    path = tmp_path / "own.npz"
    Mixture(Laplace()).fit(X).save(path)
    with pytest.raises(ArgumentError, match="got the class Laplace"):
        daskem.load(path, family=Laplace)
    result = run(f"info {path}", 1)
    assert "Load it in Python" in " ".join(result.stderr.split())
    assert not result.stdout
