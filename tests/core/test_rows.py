"""Every operation on rows keeps each role beside its values."""

import numpy as np
from xxhash import xxh3_64

from daskem.core.roles import ColumnRoles
from daskem.core.rows import Rows

NUMBERS = np.arange(6)
ROWS = Rows(
    values=np.column_stack([NUMBERS, NUMBERS]).astype(np.float32),
    roles={
        "labels": np.where(NUMBERS == 2, np.nan, NUMBERS),
        "sample_weight": NUMBERS.astype(np.float32),
        "predictors": np.column_stack([NUMBERS, -NUMBERS]),
    },
    first_row=100,
)


def test_slices_masks_and_joins_keep_the_roles_with_their_rows():
    rows = Rows.join([ROWS[4:], ROWS.select(NUMBERS % 2 == 1), ROWS[np.array([0])]])
    expected = [4, 5, 1, 3, 5, 0]
    assert rows.first_row == 104
    for array in (rows.values[:, 0], rows.weights, rows.labels, rows.roles["predictors"][:, 0]):
        assert array.tolist() == expected


def test_a_leaf_has_float64_roles_with_minus_one_for_an_unknown_label():
    leaf = ROWS.with_roles(raw_hashes=NUMBERS).leaf(1, 4)
    assert (leaf.first_row, leaf.labels.tolist()) == (101, [1, -1, 3])
    assert {name: array.dtype for name, array in leaf.roles.items()} == dict.fromkeys(
        ROWS.roles, np.float64
    )
    assert (leaf.values.dtype, leaf.max_frequency) == (np.float32, 2**24)
    assert np.isnan(ROWS.labels[2])


def test_the_digest_hashes_the_users_arrays_in_the_order_that_checkpoints_store():
    arrays = ROWS.values, ROWS.weights, ROWS.labels, ROWS.roles["predictors"]
    expected = xxh3_64(b"".join(array.tobytes() for array in arrays)).intdigest()
    assert ROWS.with_roles(residual_scores=NUMBERS, variable=NUMBERS).digest() == expected


def test_a_family_sees_the_bare_values_or_only_the_roles_that_it_asks_for():
    assert ROWS.view(()) is ROWS.values
    assert list(ROWS.view(["predictors"]).roles) == ["predictors"]


def test_columns_move_to_their_roles_in_the_order_given():
    rows = Rows(np.array([[0, 1, 2, 3]])).split_columns(ColumnRoles((2,), {"predictors": (3, 0)}))
    assert (rows.values.tolist(), rows.roles["predictors"].tolist()) == ([[2]], [[3, 0]])
