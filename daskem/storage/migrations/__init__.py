"""Rewrite the records of earlier formats as the current one has them, before any object is made.

A step is a function that changes a record in place. The names come first, so that every other step
can use today's. See "Earlier formats" in `docs/reference/formats.md`.
"""

from collections.abc import Mapping
from typing import Any

from daskem.storage.migrations import format_2_checkpoint, format_2_model
from daskem.storage.migrations.format_2_names import rename
from daskem.storage.migrations.format_2_settings import migrate_settings


def migrate_model(record: dict[str, Any], version: int) -> None:
    """Bring the record of a model up to date, in place, from the format of this version."""
    if version <= 2:
        rename(record)
        for step in format_2_model.STEPS:
            step(record)


def migrate_checkpoint(record: dict[str, Any], settings: Mapping[str, Any]) -> None:
    """Bring the record of a checkpoint up to date, in place, for a run to resume from.

    `settings` has the record of each setting of that run.
    """
    if record["model"] is not None:
        migrate_model(record["model"], record["version"])
    if record["version"] <= 2:
        migrate_settings(record, settings)
        rename([record["settings"], record["stages"]])
        for step in format_2_checkpoint.STEPS:
            step(record)
