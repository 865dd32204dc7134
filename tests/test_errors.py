"""The phrases from which messages are made."""

import numpy as np
import pytest

from daskem.errors import format_components, format_count


@pytest.mark.parametrize(("n", "phrase"), [(0, "0 passes"), (1, "1 pass"), (2000, "2,000 passes")])
def test_a_noun_agrees_with_its_count(n, phrase):
    assert format_count(n, "pass", "es") == phrase


@pytest.mark.parametrize(
    ("numbers", "phrase"),
    [([2], "Component 2"), ([0, 3], "Components 0 and 3"), ([0, 1, 2], "Components 0, 1 and 2")],
)
def test_components_are_named_as_in_a_sentence(numbers, phrase):
    assert format_components(np.array(numbers)) == phrase


def test_a_long_list_of_components_is_cut():
    assert format_components(range(100), "Centre").endswith("28, 29 and 70 more")
