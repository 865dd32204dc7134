"""How an object appears in a record, and how to find objects there without decoding them.

An object with the tag `family.Poisson` is `{"$family": "Poisson", "fields": {"prior": ...}}`.
"""

from collections.abc import Iterator
from typing import Any


def object_record(tag: str, fields: dict[str, Any]) -> dict[str, Any]:
    """Return the record of an object with this tag, given the records of its fields."""
    kind, name = tag.split(".", 1)
    return {f"${kind}": name, "fields": fields}


def tag_of(record: Any) -> str:
    """Return the tag of the object that a record stands for, or "" if it stands for none."""
    if not (isinstance(record, dict) and len(record) == 2 and "fields" in record):
        return ""
    (key,) = record.keys() - {"fields"}
    return f"{key[1:]}.{record[key]}" if key.startswith("$") else ""


def retag(record: dict[str, Any], tag: str) -> None:
    """Make the record of an object stand for one with another tag and the same fields."""
    fields = record["fields"]
    record.clear()
    record.update(object_record(tag, fields))


def items_of(record: Any) -> list[Any]:
    """Return the records of the items of a stored list or tuple."""
    return list(record["$tuple"] if isinstance(record, dict) else record)


def product_members(product: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the records of the families in the record of a `Product`."""
    return [family for _, family in map(items_of, items_of(product["fields"]["parts"]))]


def walk(record: Any) -> Iterator[dict[str, Any]]:
    """Yield every dict in a record, the outer ones first. The caller may change each in place."""
    if isinstance(record, dict):
        yield record
        yield from walk(list(record.values()))
    elif isinstance(record, list):
        for item in record:
            yield from walk(item)


def stored_objects(record: Any) -> Iterator[dict[str, Any]]:
    """Yield the record of every object in a record, however deep it lies."""
    return filter(tag_of, walk(record))


def fields_of_all(record: Any, tag: str) -> list[dict[str, Any]]:
    """Return the fields of every object in a record that has this tag, to read or to change."""
    return [stored["fields"] for stored in walk(record) if tag_of(stored) == tag]
