"""The numbers of components in a stored warning follow a change of their order."""

import numpy as np
import pytest

from daskem.errors import format_components
from daskem.model.findings import mentioned_components, renumber


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (f"{format_components([0])} has 2 rows", "Component 1 has 2 rows"),
        (f"{format_components([0, 2])} collapsed", "Components 1 and 0 collapsed"),
        (format_components([0, 1, 2], "Centre"), "Centres 1, 2 and 0"),
        (format_components([1], "Centre"), "Centre 2"),
        ("Components 0, 1 and 2 more collapsed", "Components 1, 2 and 2 more collapsed"),
        ("In components [0, 1], 'component 0'", "In components [1, 2], 'component 0'"),
    ],
)
def test_only_the_numbers_of_components_change(before, after):
    assert renumber(before, np.array([2, 0, 1])) == after


def test_only_numbers_of_components_count_as_mentions():
    finding = "Components 0, 2 and 5 hold 3.5 in 'component 7'. Use 4 components."
    assert mentioned_components(finding) == {0, 2, 5}
