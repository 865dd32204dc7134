import copy
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

import daskem
from daskem import GaussianMixture, Mixture, SoftKMeans, families
from daskem.errors import ArgumentError, InputWarning
from daskem.preprocessing import PCA, Normalize, Standardize
from tests.estimators.kinds import kinds
from tests.families.catalogue import CASES
from tests.helpers import blobs

X, LABELS, CENTRES = blobs(gap=5)
TURNED = [2, 0, 1]


def around(*centres, **settings):
    rows = np.repeat(centres, 500, axis=0) + np.random.default_rng(0).normal(
        size=(500 * len(centres), 2)
    )
    return GaussianMixture(len(centres), means_init=centres, **settings).fit(rows)


@pytest.mark.slow
@kinds(lambda kind: kind.device == "cpu")
def test_renumbering_changes_nothing_but_the_numbers(kind, tmp_path):
    reference, model = (kind.fit(X, means=CENTRES[order]) for order in ([0, 1, 2], TURNED))
    before, found = copy.deepcopy(model), model.align_to(reference)
    assert (list(found.order), found.moved, found.new, found.vanished) == ([1, 2, 0], [], [], [])
    model.save(tmp_path / "m.npz")
    for each in (model, daskem.load(tmp_path / "m.npz")):
        np.testing.assert_array_equal(each.predict(X), reference.predict(X))
        np.testing.assert_allclose(each.score_samples(X), before.score_samples(X), 2e-3)
    np.testing.assert_array_equal(getattr(model, "labels_", model.predict(X)), model.predict(X))
    later = (kind.means(each.partial_fit(X[:500] + 0.3)) for each in (model, before))
    np.testing.assert_allclose(next(later), next(later)[found.order], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_every_family_aligns_an_independent_fit(name):
    case, rows = CASES[name], CASES[name].rows(2000)
    reference = Mixture(case.family, 2, random_state=0).fit(rows)
    model = Mixture(case.family, 2, random_state=0).fit(rows, labels=1 - reference.predict(rows))
    scores = model.score_samples(rows)
    found = model.align_to(reference)
    assert (list(found.order), found.new) == ([1, 0], [])
    assert (model.predict(rows) == reference.predict(rows)).mean() > 0.97
    np.testing.assert_allclose(model.score_samples(rows), scores)


def test_moved_new_and_vanished_components_are_reported():
    reference = around([0, 0], [20, 0], [40, 0], [60, 0])
    model = around([90, 50], [61.5, 0], [0, 0], [40, 0], [0, 70])
    found = model.align_to(reference)
    np.testing.assert_allclose(model.means_[[0, 2, 3], 0], [0, 40, 61.5], atol=0.2)
    assert (found.moved, found.new, found.vanished) == ([3], [1, 4], [1])


def test_a_smaller_model_says_which_numbers_it_cannot_keep():
    with pytest.warns(InputWarning, match=r"\[2\] have become \[0\]"):
        found = around([20, 0], [40, 0]).align_to(around([0, 0], [20, 0], [40, 0]))
    assert (list(found.order), found.vanished, found.renumbered) == ([1, 0], [0], {2: 0})


def test_models_of_other_kinds_steps_and_levels_align():
    model = GaussianMixture(3, preprocess=[Standardize(), PCA(2)], noise=True, random_state=0).fit(
        X
    )
    for order in ([0, 1, 2], TURNED):
        found = model.align_to(SoftKMeans(3, beta=0, init=CENTRES[order]).fit(X))
        np.testing.assert_allclose(model.original_means(), CENTRES[order], atol=0.2)
        assert found.new == []
    model.partial_fit(X)
    tables = [
        pd.DataFrame({"x": X[:, 0], "plan": np.array(list(v))[LABELS]}) for v in ("abc", "abz")
    ]
    family = families.Product({"x": families.Gaussian(), "plan": families.Categorical()})
    first = Mixture(family, 3).fit(tables[0], labels=LABELS)
    second = Mixture(family, 3).fit(tables[1], labels=(LABELS + 1) % 3)
    assert list(second.align_to(first).order) == [1, 2, 0]


@dataclass(frozen=True)
class Bare(families.Family):
    """It draws no rows, and its parameters are one array."""

    def initial(self, rows, resp):
        return resp.T @ rows / resp.sum(axis=0)[:, None]

    def log_density(self, params, rows):
        return -((rows[:, None] - params) ** 2).sum(axis=2) / 2

    def statistics(self, params, rows, resp):
        return np.column_stack([resp.sum(axis=0), resp.T @ rows])

    def maximize(self, params, stats, fixed):
        return stats[:, 1:] / stats[:, :1]


@pytest.mark.parametrize(
    "family", [Bare(), families.Product({(0, 1): Bare(), 2: families.Gaussian()})]
)
def test_a_family_that_draws_no_rows_aligns_by_its_parameters(family):
    reference, model = (Mixture(family, 3).fit(X, labels=(LABELS + i) % 3) for i in (0, 1))
    assert model.align_to(reference).moved == []
    np.testing.assert_array_equal(model.predict(X), reference.predict(X))


def test_what_cannot_be_aligned_is_refused_and_stays_as_it_is():
    model = around([20, 0], [0, 0], fixed={"means": [0]})
    for reference, message in [
        (around([0, 0], [20, 0]), "fixed refers to components"),
        (GaussianMixture(2).fit(X), "columns"),
        ("model.npz", "fitted model"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            model.align_to(reference)
    assert list(model.means_[0]) == [20, 0]


def table_of(seed, **others):
    """Return the clusters in columns a, b and c, and any other columns with each cluster's mean."""
    rows, labels, _ = blobs(900, gap=5, seed=seed)
    rng = np.random.default_rng(seed)
    more = {name: rng.normal(np.array(means)[labels]) for name, means in others.items()}
    return pd.DataFrame(rows, columns=[*"abc"]).assign(**more), labels


@pytest.mark.parametrize(
    "model",
    [
        GaussianMixture(3),
        SoftKMeans(3, beta=0, preprocess=Standardize()),
        GaussianMixture(3, preprocess=[Standardize(), PCA(2)]),
        SoftKMeans(3, beta=0, metric="cosine"),
        Mixture(Bare(), 3),
    ],
    ids=["gaussian", "k-means", "pca", "cosine", "no sample"],
)
def test_models_align_on_the_columns_that_they_share(model):
    before, labels = table_of(0, dropped=[9, 0, -9])
    reference = copy.deepcopy(model).fit(before, labels=labels)
    after, labels = table_of(1, added=[-9, 9, 0], noise=[0, 0, 0])
    grown = copy.deepcopy(model).fit(after[after.columns[::-1]], labels=(labels + 1) % 3)
    found = grown.align_to(reference)
    assert (list(found.order), found.columns) == ([1, 2, 0], ["c", "b", "a"])
    assert found.overlap.min() > 0.7  # of normals about one deviation apart
    assert (grown.predict(after) == labels).mean() > 0.97
    assert not grown.drift(after).drifted_columns


@pytest.mark.slow
def test_the_overlap_on_shared_columns_is_that_of_their_marginals():
    before, labels = table_of(0, dropped=[0, 40, 80])
    reference = GaussianMixture(3).fit(before, labels=labels)
    after, labels = table_of(1, added=[80, 0, 40])
    model = GaussianMixture(3).fit(after.assign(a=after.a + 2.0 * (labels == 1)), labels=labels)
    expected = model.marginal([*"abc"]).align_to(reference.marginal([*"abc"]))
    found = model.align_to(reference)
    assert found.moved == expected.moved == [1]
    np.testing.assert_allclose(found.overlap, expected.overlap, atol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("counted", [families.Poisson(), families.Multinomial()], ids=repr)
def test_levels_and_counts_align_though_columns_and_levels_were_added(counted):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.poisson(5, (len(X), 3)), columns=[*"uvw"])
    table["plan"] = np.array([*"abc"])[LABELS]
    first = families.Product({("u", "v"): counted, "plan": families.Categorical()})
    reference = Mixture(first, 3).fit(table.drop(columns="w"), labels=LABELS)
    table.loc[::50, "plan"] = "new"
    second = families.Product({("u", "v", "w"): counted, "plan": families.Categorical()})
    found = Mixture(second, 3).fit(table, labels=(LABELS + 1) % 3).align_to(reference)
    assert (list(found.order), found.columns, found.new) == ([1, 2, 0], ["u", "v", "plan"], [])


@pytest.mark.parametrize("steps", [Normalize(), None], ids=["normalized", "plain"])
def test_directions_align_though_an_added_column_changes_the_lengths(steps):
    values = 8 * np.eye(3)[LABELS] + np.random.default_rng(0).normal(size=(len(X), 3))
    table = pd.DataFrame(values, columns=[*"abc"])
    reference = SoftKMeans(3, preprocess=Normalize()).fit(table, labels=LABELS)
    model = SoftKMeans(3, preprocess=steps).fit(table.assign(d=30.0), labels=(LABELS + 1) % 3)
    found = model.align_to(reference)
    assert (list(found.order), found.new) == ([1, 2, 0], [])


def test_lines_align_though_a_predictor_was_added():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=len(X)), "z": rng.normal(100, 1, len(X))})
    table["y"] = 6 * LABELS + table.x + (1 - LABELS) * (table.z - 100) + rng.normal(size=len(X))
    reference = Mixture(families.Regression("y", ["x"]), 3).fit(table, labels=LABELS)
    model = Mixture(families.Regression("y", ["z", "x"]), 3).fit(table, labels=(LABELS + 1) % 3)
    found = model.align_to(reference)
    assert (list(found.order), found.columns) == ([1, 2, 0], ["x", "y"])


def test_models_without_a_shared_column_are_refused():
    table, labels = table_of(0)
    model = GaussianMixture(3).fit(table, labels=labels)
    reference = GaussianMixture(3).fit(table.add_prefix("old_"), labels=labels)
    with pytest.raises(ArgumentError, match=r"'a', 'b', 'c', and the reference 'old_a'.*are none"):
        model.align_to(reference)
