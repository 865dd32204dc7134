"""What holds for every family."""

import numpy as np
import pytest
import scipy.sparse
from scipy.special import logsumexp

import daskem
from daskem import Mixture, priors
from daskem import families as f
from daskem.errors import ArgumentError, DataError
from daskem.estimators.base import fitted_model
from daskem.families.elliptical.decomposed import STRUCTURES
from daskem.families.fields import build_params, fields_of, with_fields
from daskem.model.estimates import n_free_parameters
from daskem.testing import check_family
from tests.families.catalogue import CASES, WEIGHTS
from tests.helpers import blobs, ragged

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
cases = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def fields(model, names):
    """Return the fitted fields with K as their first axis."""
    found = fields_of(model.family_, model.params_)
    return {n: np.stack(v, 1) if isinstance(v := found[n], list) else v for n in names}


def test_no_family_is_left_out():
    names = {type(case.family).__name__ for case in CASES.values()}
    not_families = {"Family", "ExponentialFamily", "Moments", "Sums"}
    # These two draw no rows, so they have their own tests.
    assert names | {"Regression", "Censored"} == set(f.__all__) - not_families


@cases
@pytest.mark.usefixtures("either_backend")
def test_it_keeps_the_rules(case):
    check_family(case.family, case.rows(300))


@pytest.mark.slow
@pytest.mark.usefixtures("compiled_backend")
@pytest.mark.parametrize("code", STRUCTURES)
@pytest.mark.parametrize("prior", [None, priors.NormalInverseWishart()], ids=["plain", "prior"])
def test_each_covariance_structure_keeps_the_rules(code, prior):
    X = blobs(300, d=4, gap=1.5)[0] @ np.triu(np.ones((4, 4)))
    check_family(f.Gaussian(code, prior=prior), X, 3)
    check_family(f.StudentT(covariance=code), X[:, :1] if prior else X, 3)


@cases
def test_the_density_is_scipys(case, device):
    X, model = case.rows(500), Mixture(case.family, 2, random_state=0, max_iter=3, device=device)
    if device not in case.family.devices:
        with pytest.raises(ArgumentError, match="has no GPU support"):
            model.fit(X)
        return
    found = fields(model.fit(X), case.truth)
    joint = [case.density(X, **{name: found[name][k] for name in found}) for k in range(2)]
    expected = logsumexp(np.transpose(joint), axis=1, b=model.weights_)
    np.testing.assert_allclose(model.score_samples(X), expected, rtol=1e-10, atol=1e-11)
    assert model.log_likelihood_ == pytest.approx(expected.sum(), rel=1e-10)


@pytest.mark.slow
@cases
def test_it_recovers_the_parameters_of_its_samples(case):
    model = Mixture(case.family, 2, random_state=0).fit(ragged(case.rows(60_000)))
    order = np.argsort(-model.weights_)
    assert model.converged_
    np.testing.assert_allclose(model.weights_[order], WEIGHTS, atol=0.01)
    for name, found in fields(model, case.truth).items():
        truth = np.array(case.truth[name])
        truth = truth.swapaxes(0, 1) if isinstance(case.family, f.Categorical) else truth
        np.testing.assert_allclose(found[order], truth, rtol=0.08, atol=0.025)


@pytest.mark.slow
@cases
def test_it_saves_loads_and_resumes(case, tmp_path):
    X = case.rows(500)
    model = Mixture(case.family, 2, random_state=0, warm_start=True).fit(X)
    model.save(tmp_path / "m.npz")
    loaded = daskem.load(tmp_path / "m.npz")
    assert loaded.predict_proba(X).tobytes() == model.predict_proba(X).tobytes()
    assert loaded.bic(X) == model.bic(X)
    np.testing.assert_array_equal(loaded.sample(50)[0], model.sample(50)[0])
    assert loaded.fit(X).history_[0] == pytest.approx(model.history_[-1], rel=1e-12)


@pytest.mark.slow
@cases
def test_a_fixed_field_keeps_its_bits_and_the_rest_is_best_given_it(case):
    X, start = case.rows(400, seed=1), {"params_init": case.truth, "weights_init": WEIGHTS}
    free = Mixture(case.family, 2, **start).fit(X)
    for name in case.truth:
        model = Mixture(case.family, 2, fixed={name: [1]}, tol=1e-12, **start).fit(X)
        given = fields(Mixture(case.family, 2, max_iter=0, **start).fit(X), case.truth)
        assert fields(model, [name])[name][1].tobytes() == given[name][1].tobytes()
        assert np.diff(model.history_).min() > -1e-12
        assert n_free_parameters(fitted_model(model).model, X.shape[1]) < n_free_parameters(
            fitted_model(free).model, X.shape[1]
        )
        best, family = model.score(X), model.family_
        for other, value in fields_of(family, params := model.params_).items():
            constrained = isinstance(value, list) or family.shapes(2, X.shape[1]).get(other) is None
            if (
                other != name
                and not constrained
                and not (other == "means" and value.shape == (2, 3))
            ):
                for nudge in (0.99, 1.01):
                    model.params_ = with_fields(family, params, {other: value * nudge})
                    assert model.score(X) <= best


@pytest.mark.parametrize(
    ("name", "bad"),
    [
        *((name, -1) for name in ["poisson", "negative binomial", "multinomial", "exponential"]),
        *((name, 0) for name in ["gamma", "weibull", "log-normal", "dirichlet"]),
        *[
            ("beta", 1),
            ("bernoulli", 2),
            ("binomial", 31),
            ("binomial, column", 31),
            ("hurdle", -1),
            ("zero-inflated poisson", -1),
        ],
    ],
)
def test_a_value_outside_the_support_is_placed(name, bad):
    X = CASES[name].rows(100).astype(float)
    X[61, 0] = bad
    with pytest.raises(DataError, match=f"needs .*, but column 0 holds {bad}.0 at row 61"):
        Mixture(CASES[name].family, 2).fit(ragged(X))


@pytest.mark.parametrize("name", ["dirichlet", "von mises-fisher"])
def test_a_row_of_the_wrong_size_is_placed_and_rounding_is_tolerated(name):
    X = CASES[name].rows(100)
    model = Mixture(CASES[name].family, 2).fit(np.where(abs(X) < 1e-6, 1e-6, X).astype("float16"))
    X[61] *= 1.1
    with pytest.raises(DataError, match=r"needs rows .*1( \(.*\))?, but row 61 holds \["):
        model.predict(X)


@pytest.mark.parametrize("kappa", [0.0, 5.0, 1e3, 1e6])
def test_von_mises_fisher_is_exact_at_768_dimensions(kappa):
    family, mean = f.VonMisesFisher(), np.eye(1, 768)
    params = build_params(family, {"means": mean, "concentrations": np.array([kappa])})
    # The density of the angle, integrated numerically, must be 1.
    angles = np.linspace(0, np.pi, 200_001)[1:-1]
    at_pole = family.log_density(params, mean)[0, 0]
    ring = np.log(2) + 383.5 * np.log(np.pi) - scipy.special.gammaln(383.5)
    logs = at_pole + kappa * (np.cos(angles) - 1) + 766 * np.log(np.sin(angles)) + ring
    assert logsumexp(logs) + np.log(np.pi / 200_000) == pytest.approx(0, abs=1e-7)
    if kappa > 100:
        X = family.sample(params, np.zeros(3000, int), np.random.default_rng(0))
        assert Mixture(family).fit(X).params_.concentrations == pytest.approx([kappa], rel=0.01)


@pytest.mark.parametrize("name", ["poisson", "bernoulli", "multinomial", "von mises-fisher"])
@pytest.mark.parametrize("kind", [scipy.sparse.csr_array, scipy.sparse.csc_matrix])
def test_sparse_chunks_equal_dense_ones(name, kind):
    case, X = CASES[name], CASES[name].rows(2000)
    model = Mixture(case.family, 2, params_init=case.truth, weights_init=WEIGHTS, tol=0, max_iter=4)
    w, model = np.arange(2000) % 3, model.set_params(accelerate=False)
    history, probabilities = model.fit(X, sample_weight=w).history_, model.predict_proba(X)
    for data in (kind(X), ragged(X).map_blocks(kind)):
        np.testing.assert_allclose(model.fit(data, sample_weight=w).history_, history, rtol=1e-11)
        np.testing.assert_allclose(np.asarray(model.predict_proba(data)), probabilities, atol=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize(
    "family", [f.Poisson(), f.Bernoulli(), f.Multinomial(), f.VonMisesFisher()], ids=repr
)
def test_sparse_rows_are_never_made_dense(family):
    n, d, rng = 100_000, 200_000, np.random.default_rng(0)  # 160 GB if dense
    labels = rng.integers(2, size=n)
    words = np.column_stack([5 * labels[:, None] + np.arange(3), rng.integers(10, d, n)])
    value = 0.5 if isinstance(family, f.VonMisesFisher) else 1
    X = scipy.sparse.csr_array((np.full(4 * n, value), words.ravel(), 4 * np.arange(n + 1)), (n, d))
    found = Mixture(family, 2, random_state=0, max_iter=3).fit(X).predict(X)
    assert (found == labels).mean() in (0, 1)


def test_a_family_that_needs_dense_rows_says_so():
    with pytest.raises(DataError, match="X is sparse, but Gaussian needs dense data"):
        daskem.GaussianMixture().fit(scipy.sparse.eye_array(5))


@pytest.mark.parametrize(
    ("family", "X", "expected"),
    [
        (f.Poisson(priors.Gamma(3, 2)), [[0], [4]], (4 + 2) / (2 + 2)),
        (f.Exponential(priors.Gamma(3, 2)), [[1], [4]], (2 + 2) / (5 + 2)),
        (f.Bernoulli(priors.Beta(3, 2)), [[0], [0]], 2 / (2 + 3)),
        (f.Binomial(5, prior=priors.Beta(3, 2)), [[1], [2]], (3 + 2) / (10 + 3)),
        (f.Multinomial(priors.Dirichlet(3)), [[0, 4], [0, 1]], 2 / (5 + 4)),
        (f.Categorical([["a", "b"]], prior=priors.Dirichlet(3)), [["b"], ["b"]], 2 / (2 + 4)),
    ],
)
def test_a_conjugate_prior_gives_the_posteriors_mode(family, X, expected):
    (value,) = vars(Mixture(family).fit(X).params_).values()
    assert np.ravel(value)[0] == pytest.approx(expected, rel=1e-12)
    name = type(family).__name__.lower()
    prior = {"prior": family.prior}
    check_family(type(family)(**vars(CASES[name].family) | prior), CASES[name].rows(100))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: f.Poisson(priors.Beta()), "priors.Gamma"),
        (lambda: priors.Beta(0.5, 1), "a must be a finite number ≥ 1"),
        (lambda: f.Binomial(), "either trials or trials_column"),
        (lambda: f.StudentT(0), "dof must be"),
        (lambda: f.Hurdle(f.Poisson()), "positive amounts"),
        (lambda: f.ZeroInflated(f.Gamma()), "family of counts"),
        (lambda: f.Censored(f.Gamma(), "time", "died"), "family of times"),
        (lambda: f.Censored(f.Weibull(), "time", np.ones(3)), "observed takes the name"),
        (lambda: f.Product({"a": "poisson"}), "columns with their families"),
        (lambda: f.Categorical(unseen="skip"), "got 'skip'"),
    ],
)
def test_a_bad_setting_is_refused_at_once(make, message):
    with pytest.raises(ArgumentError, match=message):
        make()


@pytest.mark.parametrize("kind", ["full", "diag"])
def test_student_t_survives_repeated_rows(kind):
    X = np.vstack([blobs(900, k=1)[0] + 8, np.zeros((100, 3))])
    with pytest.warns(UserWarning, match="collapsed"):
        model = Mixture(f.StudentT(covariance=kind), 2, random_state=0).fit(X)
    np.testing.assert_allclose(np.sort(model.weights_), [0.1, 0.9], atol=0.01)


@pytest.mark.filterwarnings("ignore::daskem.errors.DegenerateFitWarning")
@pytest.mark.parametrize(
    "inner", [f.Gamma(), f.Weibull(), f.Exponential(), f.LogNormal(), f.LogNormal("full")], ids=repr
)
def test_a_hurdle_takes_a_column_of_zeros(inner):
    X = np.column_stack([np.random.default_rng(0).gamma(2, size=200), np.zeros(200)])
    both, alone = (Mixture(f.Hurdle(inner)).fit(rows) for rows in (X, X[:, :1]))
    assert both.log_likelihood_ == pytest.approx(alone.log_likelihood_)


@pytest.mark.parametrize("code", ["EEV", "VEV", "EVE", "VVE", "VEE", "EVV"])
def test_rotated_structures_resolve_columns_of_any_scale(code):
    units = np.array([1e-6, 1, 1e6])
    model = daskem.GaussianMixture(3, covariance_type=code, random_state=0).fit(blobs()[0] * units)
    np.testing.assert_allclose(np.diagonal(model.covariances_, 0, 1, 2) / units**2, 1, atol=0.15)
    assert np.diff(model.history_).min() > -1e-9
