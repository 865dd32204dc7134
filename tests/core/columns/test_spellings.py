"""Which texts name the same time."""

import pytest

from daskem.core.columns.spellings import Lookup


@pytest.mark.parametrize(
    ("known", "value", "is_same"),
    [
        ("2020-03-01", "2020-03-01 00:00:00", True),
        ("2020-03-01T10:30", "2020-03-01 10:30:00.000", True),
        ("2020-03-01T10:30:00Z", "2020-03-01 12:30:00+02:00", True),
        ("2020-03-01 10:30:00.5", "2020-03-01T10:30:00.500000000", True),
        ("2020-03-01T10:30:00Z", "2020-03-01T10:30:00", False),
        ("2020-03-01 10:30:00.000000001", "2020-03-01 10:30:00.000000002", False),
        ("2020-02-30", "2020-02-30 00:00", False),
    ],
)
def test_times_match_by_their_instant_to_the_nanosecond(known, value, is_same):
    assert Lookup([known]).find(value) == ([0] if is_same else [])
