"""A `Product` takes sparse rows if all its parts do."""

import dask.array as da
import numpy as np
import pytest
from scipy import sparse

from daskem import Mixture
from daskem import families as f
from daskem.errors import DataError

RNG = np.random.default_rng(0)
LABELS = RNG.integers(3, size=600)
DENSE = RNG.poisson(RNG.gamma(0.4, 2, (3, 12))[LABELS]).astype(float)
DENSE[:, [0, 5]] = DENSE[:, [0, 5]] > 0
FAMILY = f.Product(
    {(7, 1, 2, 3): f.Poisson(), (0, 5): f.Bernoulli(), (4, 6, 8, 9, 10, 11): f.Multinomial()}
)


def chunked(rows):
    return da.from_array(sparse.csr_matrix(rows), chunks=(250, -1), asarray=False)


@pytest.mark.slow
@pytest.mark.parametrize(
    "make_sparse",
    [
        sparse.csr_array,
        *(pytest.param(make, marks=pytest.mark.slow) for make in (sparse.coo_matrix, chunked)),
    ],
)
def test_sparse_rows_give_the_fit_of_dense_ones_and_are_never_made_dense(monkeypatch, make_sparse):
    dense = Mixture(FAMILY, 3, random_state=0, tol=1e-10).fit(DENSE)
    X, to_dense = make_sparse(DENSE), sparse.csr_array.toarray

    def to_dense_if_few(rows, *args, **kwargs):
        assert rows.shape[0] < 50 or rows.shape[1] == 1
        return to_dense(rows, *args, **kwargs)

    monkeypatch.setattr(sparse.csr_array, "toarray", to_dense_if_few)
    model = Mixture(FAMILY, 3, random_state=0, tol=1e-10).fit(X)
    assert model.log_likelihood_ == pytest.approx(dense.log_likelihood_, rel=1e-8)
    np.testing.assert_allclose(model.score_samples(X), dense.score_samples(DENSE), atol=1e-3)
    np.testing.assert_allclose(model.predict_proba(X), model.predict_proba(DENSE), atol=1e-12)


def test_an_error_names_the_part_that_needs_dense_rows():
    family = f.Product({range(11): f.Poisson(), 11: f.Gaussian()})
    with pytest.raises(DataError, match="part 1 of the Product, Gaussian, needs dense data"):
        Mixture(family, 2).fit(sparse.csr_array(DENSE))


def test_a_bad_value_in_sparse_rows_is_found_in_its_own_column():
    X = DENSE.copy()
    X[77, 5] = 2
    with pytest.raises(DataError, match=r"needs 0 or 1, but column 5 holds 2\.0 at row 77"):
        Mixture(FAMILY, 2).fit(sparse.csr_array(X))
