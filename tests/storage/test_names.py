import inspect
import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from daskem.families import Family
from daskem.model.weight_rules import WeightRule
from daskem.storage.names import BY_CLASS, BY_TAG, StoredClass


def descendants(base):
    for cls in base.__subclasses__():
        yield cls
        yield from descendants(cls)


def test_no_tag_or_key_changes_without_a_change_of_format():
    pinned = json.loads((Path(__file__).parent / "stored" / "names.json").read_bytes())
    assert {tag: list(stored.fields_by_key) for tag, stored in BY_TAG.items()} == pinned


@pytest.mark.parametrize("base", [Family, WeightRule])
def test_every_family_and_weight_rule_can_be_stored(base):
    ours = [cls for cls in descendants(base) if cls.__module__.startswith("daskem.")]
    concrete = {cls for cls in ours if not inspect.isabstract(cls)}
    parameters = {cls.params_type for cls in concrete if hasattr(cls, "params_type")}
    assert concrete
    assert concrete | parameters <= BY_CLASS.keys()


def test_a_renamed_field_keeps_its_key_and_a_new_one_takes_its_default():
    @dataclass
    class Renamed:
        step_size: float
        momentum: float = 0.5

    stored = StoredClass("state.Old", Renamed, keys={"step_size": "reach"})
    assert stored.build({"reach": 4.0}) == Renamed(4.0, 0.5)
    assert stored.values_of(Renamed(2.0)) == {"reach": 2.0, "momentum": 0.5}
