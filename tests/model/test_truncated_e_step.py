"""The truncated E-step, against the plain one with the unlisted components masked out."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.special import logsumexp, softmax

from daskem import families as f
from daskem.core.columns.schema import Schema
from daskem.core.rows import Rows
from daskem.core.sample import ClusteredSample
from daskem.families import capabilities
from daskem.families.elliptical.cosine_kmeans import CosineKMeansFamily
from daskem.families.elliptical.kmeans import KMeansFamily
from daskem.families.elliptical.variational import VariationalGaussian
from daskem.kernels import host_backend
from daskem.kernels.pairs import Pairs
from daskem.model.e_step import plain_e_step
from daskem.model.mixture import Model
from daskem.model.truncation import e_step as truncated
from daskem.model.truncation.cells import CellTree
from daskem.model.truncation.shortlists import Shortlists
from daskem.model.weight_rules import Free

K, D, N, DEPTH = 9, 11, 1003, 3
slow = pytest.mark.slow
FAMILIES = [
    pytest.param(f.Gaussian("diag"), id="diag"),
    pytest.param(f.Gaussian("spherical"), id="spherical"),
    pytest.param(f.Gaussian("full"), id="full", marks=slow),
    pytest.param(f.Gaussian("tied"), id="tied", marks=slow),
    pytest.param(f.Gaussian("EEI"), id="EEI"),
    pytest.param(f.Gaussian("VEV"), id="VEV", marks=slow),
    pytest.param(VariationalGaussian("diag"), id="variational"),
    pytest.param(f.LogNormal(), id="log-normal"),
    pytest.param(KMeansFamily(beta=3.0), id="k-means"),
    pytest.param(CosineKMeansFamily(beta=0.003), id="cosine"),
    pytest.param(f.FactorAnalyzer(4), id="factors", marks=slow),
]
DTYPES = [np.float64, pytest.param(np.float32, marks=slow)]


def problem(family, dtype=np.float64, offset=10.0):
    """Return a model of overlapping clusters, their weighted rows, and cells without lists yet."""
    rng = np.random.default_rng(0)
    labels = rng.integers(K, size=N)
    rows = (offset + rng.normal(size=(K, D))[labels] + rng.normal(size=(N, D))).astype(dtype)
    exact = rows.astype(np.float64)
    with host_backend("plain"):
        family = capabilities.for_columns(family, Schema(tuple(range(D))))
        sample = ClusteredSample(exact, np.ones(N), labels)
        family = capabilities.bind(family, capabilities.survey(family, exact, None), sample)
        params = family.initial(exact, np.eye(K)[labels])
    model = Model(family, params, Free(), rng.dirichlet(np.full(K, 5)))
    tree = CellTree.of(capabilities.coordinates(family, exact, exact), np.full(D, 9.0), DEPTH)
    return model, Rows(rows, {"sample_weight": rng.uniform(0.5, 2, N)}), Shortlists(tree)


def assert_is_masked_e_step(model, shortlists, rows, is_listed):
    result = truncated.truncated_e_step(model, shortlists, rows)
    family, values, t = model.family, rows.values.astype(np.float64), model.temperature
    cells = shortlists.tree.find_cells(capabilities.coordinates(family, rows.values, rows.values))
    with host_backend("plain"):
        joint = np.where(is_listed.T[cells], model.joint(Rows(values)), -np.inf) / t
        resp = softmax(joint, axis=1) * rows.weights[:, None]
        stats = family.statistics(model.params, values, resp)
    assert result.e_step.score == pytest.approx(t * rows.weights @ logsumexp(joint, 1), rel=2e-6)
    np.testing.assert_allclose(result.e_step.counts, resp.sum(axis=0), atol=1e-3)
    by_cell = resp.T @ np.eye(2**DEPTH)[cells]
    np.testing.assert_allclose(result.cell_counts.toarray(), by_cell, atol=1e-3)
    assert type(result.e_step.stats) is type(stats)
    np.testing.assert_allclose(*stats.to_vectors([result.e_step.stats, stats]), atol=1e-5)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("family", FAMILIES)
def test_only_the_listed_components_take_part(family, dtype, monkeypatch):
    monkeypatch.setattr(truncated, "_MAX_BATCH_ROWS", 300)
    model, rows, shortlists = problem(family, dtype)
    is_listed = np.random.default_rng(1).random((K, 2**DEPTH)) < 0.4
    is_listed[0], is_listed[1] = True, False
    listed = replace(shortlists, entries=Pairs.where(is_listed))
    assert_is_masked_e_step(model, listed, rows, is_listed)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_first_pass_lists_every_component(family):
    model, rows, shortlists = problem(family)
    assert_is_masked_e_step(model, shortlists, rows, np.ones((K, 2**DEPTH), bool))


@slow
@pytest.mark.parametrize("family", [f.Gaussian("diag"), f.Gaussian("tied"), f.FactorAnalyzer(2)])
@pytest.mark.parametrize(("dtype", "offset"), [(np.float32, 1e5), (np.float64, 1e9)])
def test_an_offset_costs_no_digits(family, dtype, offset):
    model, rows, shortlists = problem(family, dtype, offset)
    is_listed = np.ones((K, 2**DEPTH), bool)
    listed = replace(shortlists, entries=Pairs.where(is_listed))
    assert_is_masked_e_step(model, listed, rows, is_listed)


def test_rows_whose_cell_lists_nothing_take_the_exact_e_step():
    model, rows, shortlists = problem(f.Gaussian("diag"))
    listed = replace(shortlists, entries=Pairs.where(np.eye(K, 2**DEPTH, 1, dtype=bool)))
    with host_backend("plain"):
        result = truncated.truncated_e_step(model, listed, rows).e_step
        assert result.score == pytest.approx(plain_e_step(model, rows).score, rel=1e-12)


@pytest.mark.parametrize("units", [np.ones(5), np.logspace(-40, 40, 5)])
def test_cells_hold_about_equally_many_new_rows(units):
    rng = np.random.default_rng(0)
    points = (1e6 + rng.normal(size=(20_000, 5))) * units
    cells = CellTree.of(points[:2000], 6 * units, depth=4).find_cells(points[2000:])
    assert np.bincount(cells, minlength=16).min() / (18_000 / 16) > 0.3
    within = sum(
        ((points[2000:] / units)[cells == c].var(0) * (cells == c).mean()) for c in range(16)
    )
    assert within.mean() < 0.7


def test_a_list_keeps_whatever_matters_to_its_cell_or_to_the_component():
    k = 200
    tree = CellTree.of(np.arange(1024.0)[:, None], np.array([1024.0]), depth=6)
    counts = np.zeros((k, 64))
    counts[0, 60:], counts[1, 63], counts[2, 60] = 1e9, 1.0, 1e9
    centres = np.linspace(100, 900, k)[:, None]
    entries = Shortlists(tree).updated(csr_array(counts), centres, n_walks=1, seed=0).entries
    listed = set(zip(entries.components.tolist(), entries.rows.tolist(), strict=True))
    assert len(listed) == len(entries.rows) < 0.05 * counts.size
    assert {(0, 60), (0, 61), (0, 62), (0, 63), (1, 63), (2, 60)} <= listed
    assert set(enumerate(tree.find_cells(centres).tolist())) <= listed
    crowded = csr_array(np.random.default_rng(0).random(counts.shape) < 0.25).astype(float)
    assert Shortlists(tree).updated(crowded, centres, n_walks=1, seed=0) is None


def test_a_subclass_with_its_own_density_is_not_truncated():
    class Shifted(f.Gaussian):
        def log_density(self, params, rows):
            return super().log_density(params, rows + 1)

    assert capabilities.is_truncatable(f.Gaussian())
    assert not capabilities.is_truncatable(Shifted())
    assert not capabilities.is_truncatable(f.StudentT())
