import inspect
import json

import pytest

from daskem.families import Family
from daskem.model.weight_rules import WeightRule
from daskem.workflows.checkpoint.file import CHECKPOINT_CLASSES
from tests.helpers import STORED
from tests.storage.stored.current_format import fields_by_tag


def descendants(base):
    for cls in base.__subclasses__():
        yield cls
        yield from descendants(cls)


def test_no_tag_or_field_changes_without_a_change_of_format():
    assert fields_by_tag() == json.loads((STORED / "names.json").read_bytes())


@pytest.mark.parametrize("base", [Family, WeightRule])
def test_every_family_and_weight_rule_can_be_stored(base):
    # Another test makes a local class that poses as one of daskem's.
    top_level = [cls for cls in descendants(base) if "<locals>" not in cls.__qualname__]
    ours = [cls for cls in top_level if cls.__module__.startswith("daskem.")]
    concrete = {cls for cls in ours if not inspect.isabstract(cls)}
    parameters = {cls.params_type for cls in concrete if hasattr(cls, "params_type")}
    assert concrete
    assert concrete | parameters <= set(CHECKPOINT_CLASSES.values())
