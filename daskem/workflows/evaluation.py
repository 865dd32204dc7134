"""Run one model over one table: sum reductions over its rows, or compute a result for each row."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskem.core import arguments
from daskem.engine.devices.cpu import Device
from daskem.engine.devices.cuda import Cuda
from daskem.engine.reduction.runner import PassRunner, open_runner
from daskem.engine.row_maps import RowMapper, RowOutput, map_rows
from daskem.engine.schedulers import active_scheduler
from daskem.errors import DataError
from daskem.families.base import Family
from daskem.inputs.input_table import InputTable
from daskem.kernels.arrays import AnyArray
from daskem.model.mixture import Model
from daskem.model.size import work_per_row
from daskem.passes.missing import MISSING, NO_ROWS
from daskem.passes.reduction import Reduction
from daskem.passes.validation import RowValidator

_DEVICES = {device.name: device for device in (Device(), Cuda())}


@dataclass(frozen=True)
class RunOptions:
    """How to read rows and where to compute. These may differ from one call to the next."""

    title: str  # what messages call the model
    missing: str
    device: str
    feature_dims: Any

    def __post_init__(self) -> None:
        arguments.choice("missing", self.missing, MISSING)
        arguments.choice("device", self.device, ("auto", *_DEVICES))

    def device_for(self, family: Family[Any, Any], table: InputTable) -> Device:
        """Return the device to compute on, or raise if the family or the workers cannot use it."""
        device = _DEVICES[table.device if self.device == "auto" else self.device]
        device.check(family, table.n_columns, active_scheduler())
        return device

    def validator_for(self, family: Family[Any, Any], table: InputTable, k: int) -> RowValidator:
        """Return what checks a table's rows for a model of `k` components, noise included."""
        return RowValidator(
            family=family,
            columns=table.columns,
            missing=self.missing,
            n_components=k,
            name_row=table.origin.name_row,
            is_float16=table.values.dtype == np.float16,
            has_empty_rows=table.origin.has_empty_rows,
            role_columns=table.role_columns,
        )


class Evaluator:
    """A model and a table, with the device to compute on and the validator of the rows."""

    def __init__(self, model: Model, table: InputTable, options: RunOptions) -> None:
        self.model = model
        self.table = table
        self.validator = options.validator_for(model.family, table, model.n_components)
        self.device = options.device_for(model.family, table)

    def open_runner(self) -> AbstractContextManager[PassRunner]:
        """Plan a single pass over the table, which therefore caches nothing."""
        work = work_per_row(self.model.family, self.model.n_components, self.table.n_columns)
        return open_runner(self.table, row_work=work, cache=False, device=self.device)

    def reduce(self, *reductions: Reduction) -> list[Any]:
        """Return each reduction's total over all rows, from one read. Raise if no row counts."""
        with self.open_runner() as runner:
            totals = runner.run(reductions, label="score")
        if totals[0] is None:
            raise DataError(NO_ROWS)
        return totals

    def map(self, output: RowOutput) -> AnyArray:
        """Return one kind of result for each row, (n, ...). It is lazy if the table is."""
        origin = self.table.origin
        is_cube = origin.cube is not None  # whose chunks must stay whole pieces of its grid
        mapper = self.mapper(output)
        return map_rows(mapper, self.table, stays_lazy=origin.is_lazy, keeps_chunks=is_cube)

    def mapper(self, output: RowOutput) -> RowMapper:
        """Return the function that computes one kind of result for a block of rows."""
        return RowMapper.of(output, self.model, self.table, self.validator, self.device)
