import numpy as np
import pytest

from daskem import Mixture, families
from daskem.core.rows import Rows
from daskem.core.statistics.base import Sums
from daskem.core.statistics.moments import Moments, Pooled
from daskem.em.driver import drive_to_end
from daskem.em.iteration.momentum import MomentumEM
from daskem.em.iteration.plain import EMState, PlainEM
from daskem.em.iteration.stopping import SmallStep
from daskem.kernels import host_backend
from daskem.model.e_step import e_step
from daskem.model.mixture import Model
from daskem.model.weight_rules import Free
from tests.helpers import blobs

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.parametrize(
    "family", [families.Gaussian("diag"), families.Gaussian("tied"), families.FactorAnalyzer(1)]
)
def test_momentum_reaches_the_optimum_of_plain_em_in_fewer_passes(family):
    rows = blobs(1500, gap=1.2)[0]
    start = Mixture(family, 3, max_iter=1, random_state=0).fit(rows)
    model = Model(start.family_, start.params_, Free(), start.weights_)
    passes = []

    def run_pass(models):
        passes.append(1)
        return [e_step(each, Rows(rows)) for each in models]

    def run(strategy):
        passes.clear()
        with host_backend("plain"):
            return drive_to_end(strategy, run_pass, EMState.start(model)).history, len(passes)

    plain = PlainEM(SmallStep(0.0), max_iter=120)
    plain_history, n_plain = run(plain)
    history, n_passes = run(MomentumEM(PlainEM(SmallStep(0.0), max_iter=50)))
    assert history[-1] >= plain_history[-1] - 1e-6
    assert n_passes < n_plain / 2
    assert np.diff(history).min() > -1e-12


@pytest.mark.parametrize(("kind", "diagonal"), [(Moments, True), (Moments, False), (Pooled, False)])
def test_moments_go_on_changing_and_stay_valid(kind, diagonal):
    rows, labels, _ = blobs(300)
    resp = np.eye(4)[labels]  # the last component is empty
    with host_backend("plain"):
        now = kind.of(rows, resp, diagonal)
        near = kind.of(rows * 0.99 + 0.1, resp * 0.9, diagonal)
        far = kind.of(10 * rows + 1, resp * [100, 1, 1, 1], diagonal)
    ahead = now.advanced(near, 0.5)
    np.testing.assert_allclose(ahead.count, now.count / 0.9**0.5)
    np.testing.assert_allclose(ahead.mean[:3], (now.mean + (now.mean - near.mean) / 2)[:3])
    np.testing.assert_allclose(ahead.variances, now.variances * 1.01, rtol=1e-3)
    ahead = now.advanced(far, 0.9)
    assert (ahead.count >= now.count / 2).all()
    assert (ahead.variances >= now.variances / 2).all()
    assert ((ahead.mean - now.mean) ** 2 <= 1.001 * now.variances).all()


def test_collinear_columns_stay_collinear():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(500, 2)) @ [[1, 0, 1], [0, 1, 1]]
    with host_backend("plain"):
        now, last = (Moments.of(rows, rng.random((500, 2)), diagonal=False) for _ in range(2))
    ahead = now.advanced(last, 0.9)
    assert np.abs(ahead.variances / now.variances - 1).max() > 0.01
    np.testing.assert_allclose(ahead.scatter @ [1, 1, -1], 0, atol=1e-9)


def test_other_statistics_go_on_in_a_line_unless_that_is_invalid():
    last, now = (Sums(np.array([count]), np.array([[total]])) for count, total in [(4, 1), (2, 3)])
    assert now.advanced(last, 0.5).total == pytest.approx(4)
    assert now.advanced(last, 1.5) is now
