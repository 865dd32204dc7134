import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from daskem.core.statistics.base import Sums
from daskem.core.statistics.moments import Moments, Pooled

KINDS = {
    "sums": Sums.of,
    "moments": lambda rows, resp: Moments.of(rows, resp, diagonal=False),
    "diagonal moments": lambda rows, resp: Moments.of(rows, resp, diagonal=True),
    "pooled": lambda rows, resp: Pooled.of(rows, resp, diagonal=False),
}
kinds = pytest.mark.parametrize("of", KINDS.values(), ids=KINDS)


def data(seed=0, n=40):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, 3)), rng.dirichlet(np.ones(4), n)


def assert_same(a, b):
    for name, value in vars(a).items():
        np.testing.assert_allclose(value, getattr(b, name), rtol=1e-10, atol=1e-11)


@kinds
@given(seed=st.integers(0, 1000), cut=st.integers(0, 40))
def test_parts_add_up_to_the_whole(of, seed, cut):
    rows, resp = data(seed)
    assert_same(of(rows[:cut], resp[:cut]) + of(rows[cut:], resp[cut:]), of(rows, resp))


@kinds
def test_a_zero_count_is_the_identity_on_either_side(of):
    stats = of(*data())
    nothing = 0.0 * of(data(1)[0] + 1e9, data(1)[1])
    for total in (stats + nothing, nothing + stats):
        for name, value in vars(stats).items():
            np.testing.assert_array_equal(getattr(total, name), value)


@kinds
def test_scaling_is_weighting(of):
    rows, resp = data()
    assert_same(np.float64(2.5) * of(rows, resp), of(rows, 2.5 * resp))


@pytest.mark.parametrize("of", list(KINDS.values())[:-1], ids=list(KINDS)[:-1])
def test_components_can_be_merged_and_regrouped(of):
    rows, resp = data()
    stats = of(rows, resp)
    merged = type(stats).concat([stats.take([0]) + stats.take([3]), stats.take([2])])
    assert_same(merged, of(rows, np.column_stack([resp[:, 0] + resp[:, 3], resp[:, 2]])))


@kinds
def test_vectors_are_linear_and_come_back(of):
    reference, a, b = (of(*data(seed)) for seed in range(3))
    vectors = reference.to_vectors([a, b])
    assert_same(reference.from_vector(vectors.sum(axis=0)), a + b)
    assert reference.from_vector(-vectors[0]) is None


@kinds
def test_vectors_have_no_unit(of):
    def vector(units):
        reference, other = (of(data(seed)[0] * units, data(seed)[1]) for seed in range(2))
        return reference.to_vectors([other])

    np.testing.assert_allclose(vector([1e-6, 1, 1e6]), vector(1), atol=1e-12)


def test_moments_survive_a_large_offset():
    rows, resp = data(n=1000)
    moved = rows + 1e8
    stats = Moments.of(moved[:300], resp[:300], False) + Moments.of(moved[300:], resp[300:], False)
    expected = np.cov(rows.T, aweights=resp[:, 0], ddof=0)
    np.testing.assert_allclose(stats.scatter[0] / stats.count[0], expected, atol=1e-7)


@pytest.mark.parametrize("gap", [0, 30, 1e9])
def test_the_pooled_scatter_is_the_sum_of_the_scatters_at_any_distance(gap):
    rows, resp = data(n=500)
    labels = resp.argmax(axis=1)
    rows, resp = rows + gap * labels[:, None], np.eye(4)[labels]
    found = Pooled.of(rows, resp, False)
    expected = sum(np.cov(rows[labels == k].T) * (np.sum(labels == k) - 1) for k in range(4))
    np.testing.assert_allclose(found.scatter, [expected], rtol=1e-9)
    assert_same(Pooled.concat([found.take([0]), found.take([1, 2, 3])]), found)
