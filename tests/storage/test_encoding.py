from dataclasses import dataclass

import numpy as np
import pytest

from daskem.storage.custom import CustomClasses
from daskem.storage.encoding import Codec
from tests.storage.stored.checkpointed import Bumps


def test_a_field_that_a_record_lacks_takes_its_default():
    @dataclass
    class Step:
        size: float
        momentum: float = 0.5

    codec = Codec({"state.Step": Step})
    assert codec.decode({"$state": "Step", "fields": {"size": 4.0}}) == Step(4.0, 0.5)
    assert codec.encode(Step(2.0)) == {"$state": "Step", "fields": {"size": 2.0, "momentum": 0.5}}


@pytest.mark.parametrize("value", [np.float32(0.1), (1, [2.0]), {3: "a", (4,): None}], ids=repr)
def test_an_exact_record_keeps_every_type(value):
    codec = Codec({}, exact=True)
    assert repr(codec.decode(codec.encode(value))) == repr(value)


@pytest.mark.parametrize("name", ["PCA", "load", "np", "Absent"])
def test_a_record_names_no_class_but_those_defined_beside_the_users_family(name):
    codec = Codec({}, CustomClasses(Bumps(np.ones(1))), exact=True)
    assert vars(codec.decode({"$custom": "Totals", "fields": {"count": 2}})) == {"count": 2}
    with pytest.raises(LookupError, match=name):
        codec.decode({"$custom": name, "fields": {}})
