import numpy as np
import pytest

from daskem.inputs import identifiers
from daskem.inputs.identifiers import find_identifiers, is_identifier

COUNTER = np.arange(1, 41)
SCATTERED = np.random.default_rng(0).permutation(1000)[:40]


@pytest.mark.parametrize(
    "name",
    [
        *("id", "ID", "Id", "_id", "customer_id", "customerId", "CustomerID", "Customer ID"),
        *("userid", "id_kunde", "id_x", "id.1", "order_no", "OrderNo", "Nr.", "S.No", "#"),
        *("invoice number", "Kundennr", "index", "level_0", "Unnamed: 0", ("id", "")),
    ],
)
def test_distinct_whole_numbers_under_an_identifiers_name_are_one(name):
    assert is_identifier(name, [SCATTERED])
    assert is_identifier(name, [np.r_[SCATTERED, np.nan, np.nan]])
    assert not is_identifier(name, [SCATTERED + 0.5])
    assert not is_identifier(name, [SCATTERED, SCATTERED[-1:]])


@pytest.mark.parametrize(
    "name",
    [
        *("paid", "grid", "valid", "lipid", "no_of_rooms", "num_orders", "number of rooms"),
        *("price_index", "NO2", "no_x", "snr", "price_inr", "casino", "year", "id_count", 2019),
    ],
)
def test_a_counter_under_another_name_is_a_feature(name):
    assert not is_identifier(name, [COUNTER])


@pytest.mark.parametrize("name", [None, "", "Unnamed: 3"])
def test_an_unnamed_column_must_step_by_one(name):
    assert is_identifier(name, [COUNTER])
    assert is_identifier(name, np.array_split(COUNTER, 40))
    assert not is_identifier(name, [SCATTERED])
    assert not is_identifier(name, [2 * COUNTER])
    assert not is_identifier(name, [COUNTER[:3]])


def test_a_stored_index_may_start_again_in_each_file():
    assert is_identifier("Unnamed: 0", [COUNTER, COUNTER[:30]])
    assert not is_identifier(None, [np.r_[COUNTER, COUNTER]])
    assert not is_identifier("id", [COUNTER, COUNTER])


def test_wide_integers_are_compared_exactly():
    assert is_identifier("id", [2**60 + SCATTERED])


def test_some_feature_is_always_left():
    assert find_identifiers(["id", "x", "order_no"], lambda _: [COUNTER]) == [0, 2]
    assert find_identifiers(["id"], lambda _: [COUNTER]) == []
    assert find_identifiers(["id", "order_no"], lambda _: [COUNTER]) == []


def test_only_the_leading_rows_of_likely_columns_are_read(monkeypatch):
    monkeypatch.setattr(identifiers, "MAX_ROWS_CHECKED", 100)
    reads = []

    def read(position):
        for part in range(50):
            reads.append((position, part))
            yield COUNTER + 40 * part

    assert find_identifiers(["x", "id"], read) == [1]
    assert reads == [(1, 0), (1, 1), (1, 2)]
