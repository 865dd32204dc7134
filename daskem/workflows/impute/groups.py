"""What imputation takes from a row's whole group: its responsibilities, and its draws."""

from dataclasses import replace

import pandas as pd

from daskem.core.rows import Rows
from daskem.engine.maps.rows import PROBABILITIES
from daskem.inputs.input_table import InputTable
from daskem.kernels.arrays import AnyArray, Array
from daskem.model.mixture import Model
from daskem.workflows.evaluation import RunOptions
from daskem.workflows.group_lines import group_lines
from daskem.workflows.groups.table import in_one_spelling


def responsibility_lines(model: Model, table: InputTable, options: RunOptions) -> AnyArray | None:
    """Return the `group_lines` of the responsibilities, (n, 1 + K), or None without groups."""
    if options.missing == "omit" and not options.tolerates_invalid:
        # This leaves out a row that lacks a role's column. Other faults are refused later on.
        options = replace(options, invalid="omit")
    options = replace(options, missing="marginalize").without_warnings()
    return group_lines(PROBABILITIES, model, table, options)


def group_numbers(rows: Rows) -> Array:
    """Return an integer for each row, (n,), that is the same in all rows of a group."""
    keys = in_one_spelling(rows.roles["groups"], rows.texts)[:, 0] + 0.0  # which makes −0 a 0
    # The bits of whole floats end in many zeros, which a generator's seed should not.
    return pd.util.hash_array(keys)
