"""Save a model to a file, and load one from a model file or a checkpoint of any format."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from daskem.errors import ModelFileError
from daskem.families.base import Family
from daskem.io.archives import read_archive, write_archive
from daskem.io.paths import FilePath, Location
from daskem.kernels.arrays import Array
from daskem.storage.archive import CHECKPOINT, MODEL
from daskem.storage.custom import ModelFamilies
from daskem.storage.encoding import Codec
from daskem.storage.migrations import migrate_model
from daskem.storage.model_record import SavedModel, decode_model, encode_model
from daskem.storage.names import MODEL_CLASSES

Built = TypeVar("Built")


def save_model(model: SavedModel, location: Location) -> None:
    """Write a model file, atomically."""
    write_archive(FilePath.of(location), MODEL, encode_model(model))


def load_model(
    location: Location,
    families: Sequence[Family[Any, Any]],
    build: Callable[[SavedModel], Built],
) -> Built:
    """Return what `build` makes of the model in a model file, or of a checkpoint's best so far.

    `families` are the user's own that the model needs. `build` should also check the model: any
    common error that it raises is reported as a fault of the file.
    """
    path = FilePath.of(location)
    archived = read_archive(path, MODEL, CHECKPOINT)
    record = archived if archived["format"] == MODEL.name else archived.get("model")
    if record is None:
        raise ModelFileError(f"{path} is a checkpoint that holds no model yet. Resume its fit.")
    codec = Codec(MODEL_CLASSES, ModelFamilies(families), make_labelled=_to_pandas)
    try:
        with np.errstate(all="ignore"):
            migrate_model(record, archived["version"])
            return build(decode_model(record, codec))
    except ModelFileError:
        raise
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ModelFileError(
            f"{path} does not hold a model that this daskem knows ({type(error).__name__}: "
            f"{error}). Upgrade daskem, or restore the file from a copy."
        ) from error


def _to_pandas(values: Array, axes: list[list[Any]]) -> pd.Series | pd.DataFrame:
    """Return values with the labels of their one axis as a Series, or of two as a DataFrame."""
    return pd.Series(values, *axes) if len(axes) == 1 else pd.DataFrame(values, *axes)
