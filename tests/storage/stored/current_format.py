"""Write the pinned names and the stored files of the current format, while it is unreleased.

Run it from the repository's root: `python -m tests.storage.stored.current_format`.
"""

import io
import json
import tempfile
import warnings
from dataclasses import fields
from pathlib import Path
from unittest.mock import patch

from sklearn.exceptions import ConvergenceWarning

import daskem
from daskem.errors import DegenerateFitWarning, GridEdgeWarning
from daskem.storage.archive import CHECKPOINT, MODEL, write_record
from daskem.workflows.checkpoint.file import CHECKPOINT_CLASSES
from tests.helpers import STORED
from tests.storage.stored.checkpointed import FITS


def fields_by_tag():
    classes = sorted(CHECKPOINT_CLASSES.items())
    return {tag: [field.name for field in fields(cls)] for tag, cls in classes}


def write_names():
    lines = [f'  "{tag}": {json.dumps(names)}' for tag, names in fields_by_tag().items()]
    (STORED / "names.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def write_models():
    """Save each stored model again. Its expected scores stay as they are."""
    for path in (STORED / f"v{MODEL.version}").glob("*.npz"):
        daskem.load(path).save(path)


def write_checkpoints():
    """Fit again what each stored checkpoint is named for, with the seed that it had."""
    folder = STORED / f"checkpoint_v{CHECKPOINT.version}"
    expected = json.loads((folder / "expected.json").read_bytes())
    for path in folder.glob("*.ckpt"):
        name, _, n_passes = path.stem.rpartition("_")
        model, rows = FITS[name]()
        with patch("daskem.core.arguments.seed", return_value=expected[name]["seed"]):
            path.write_bytes(checkpoints_by_pass(model, rows)[int(n_passes)])
        expected[name]["score"] = model.score(rows)
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


def checkpoints_by_pass(model, rows):
    """Fit a model, and return the bytes of its checkpoint after each number of passes."""
    copies = {}

    def keep(_, kind, record):
        write_record(file := io.BytesIO(), kind, record)
        copies[record["n_passes"]] = file.getvalue()

    with (
        tempfile.TemporaryDirectory() as folder,
        patch("daskem.workflows.checkpoint.file.write_archive", keep),
        patch.multiple("daskem.em.iteration.truncation", MIN_ROW_WORK=0, MIN_PASS_WORK=0),
    ):
        model.set_params(checkpoint=Path(folder) / "fit.ckpt").fit(rows)
    return copies


if __name__ == "__main__":
    for category in ConvergenceWarning, DegenerateFitWarning, GridEdgeWarning:
        warnings.simplefilter("ignore", category)
    write_names()
    write_models()
    write_checkpoints()
