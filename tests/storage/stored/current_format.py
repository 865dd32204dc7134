"""Write the pinned names and the stored checkpoints of the current format, while it is unreleased.

Run it from the repository's root: `python -m tests.storage.stored.current_format`.
"""

import io
import json
import tempfile
import warnings
from dataclasses import fields
from pathlib import Path
from unittest.mock import patch

import numpy as np

from daskem.storage.archive import CHECKPOINT
from daskem.workflows.checkpoint.file import CHECKPOINT_CLASSES
from tests.helpers import STORED
from tests.storage.stored.checkpointed import FITS


def fields_by_tag():
    classes = sorted(CHECKPOINT_CLASSES.items())
    return {tag: [field.name for field in fields(cls)] for tag, cls in classes}


def write_names():
    lines = [f'  "{tag}": {json.dumps(names)}' for tag, names in fields_by_tag().items()]
    (STORED / "names.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def write_checkpoints():
    folder = STORED / f"checkpoint_v{CHECKPOINT.version}"
    expected = json.loads((folder / "expected.json").read_bytes())
    for path in folder.glob("*.ckpt"):
        name, _, n_passes = path.stem.rpartition("_")
        model, rows = FITS[name]()
        seed, copies, savez = expected[name]["seed"], {}, np.savez

        def keep(file, copies=copies, savez=savez, **arrays):
            savez(copy := io.BytesIO(), **arrays)
            copies[json.loads(arrays["manifest"].tobytes())["n_passes"]] = copy.getvalue()

        with (
            tempfile.TemporaryDirectory() as scratch,
            patch("numpy.savez", keep),
            patch("daskem.core.arguments.seed", return_value=seed),
        ):
            model.set_params(checkpoint=Path(scratch) / "fit.ckpt").fit(rows)
        path.write_bytes(copies[int(n_passes)])
        expected[name]["score"] = model.score(rows)
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    write_names()
    write_checkpoints()
