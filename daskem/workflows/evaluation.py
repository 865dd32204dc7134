"""Run one model over one table: sum reductions over its rows, or compute a result for each row."""

import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskem.core import arguments
from daskem.core.invalid_values import InvalidCounts
from daskem.engine.devices.cpu import Device
from daskem.engine.devices.cuda import Cuda
from daskem.engine.maps.rows import RowMapper, RowOutput, RowResults, map_rows
from daskem.engine.reduction.runner import PassRunner, open_runner
from daskem.engine.schedulers import active_scheduler
from daskem.engine.table import with_chunk_sizes
from daskem.errors import ArgumentError, DataError, InvalidValuesWarning
from daskem.families.base import Family
from daskem.inputs.input_table import InputTable
from daskem.kernels.arrays import AnyArray
from daskem.model.mixture import Model
from daskem.model.size import work_per_row
from daskem.passes.missing import MISSING, NO_ROWS
from daskem.passes.reduction import Reduction
from daskem.passes.screening import INVALID, CountInvalid, RowScreen, ValueRules
from daskem.passes.validation import RowValidator
from daskem.workflows.groups.results import map_groups
from daskem.workflows.groups.table import GroupTable, NoGroupsError, group_rows

_DEVICES = {device.name: device for device in (Device(), Cuda())}


@dataclass(frozen=True)
class RunOptions:
    """How to read rows and where to compute. These may differ from one call to the next."""

    title: str  # what messages call the model
    missing: str
    invalid: str
    device: str
    feature_dims: Any
    warns_of_invalid: bool = True

    def __post_init__(self) -> None:
        arguments.choice("missing", self.missing, MISSING)
        arguments.choice("invalid", self.invalid, INVALID)
        arguments.choice("device", self.device, ("auto", *_DEVICES))

    @property
    def rules(self) -> ValueRules:
        """What missing and invalid values mean for their rows."""
        return ValueRules(self.missing, self.invalid)

    @property
    def tolerates_invalid(self) -> bool:
        """Whether an invalid value is counted, and is no error."""
        return self.invalid != "raise"

    def without_warnings(self) -> "RunOptions":
        """Return the options for a further read of rows whose invalid values another one counts."""
        return replace(self, warns_of_invalid=False)

    def device_for(self, family: Family[Any, Any], table: InputTable) -> Device:
        """Return the device to compute on, or raise if the family or the workers cannot use it."""
        device = _DEVICES[table.device if self.device == "auto" else self.device]
        if table.column_roles and device.name != "cpu":
            raise ArgumentError(
                "A model with predictors, covariates, groups or other columns that it does not "
                "model cannot run on a GPU. Use device='cpu'."
            )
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
            designs=table.designs,
            name_member=table.given.origin.name_row,
        )


def screen_for(families: Sequence[Any], table: InputTable, rules: ValueRules) -> RowScreen | None:
    """Return what takes out of a table's rows all that any of some families or steps refuses.

    It is None if an invalid value is an error.
    """
    if rules.invalid == "raise" or table.origin.is_grouped:  # groups hold only screened rows
        return None
    given = table.given
    return RowScreen(
        families=families,
        rules=rules,
        n_input_columns=len(given.schema.names),
        column_roles=given.column_roles,
        has_input_columns=table.modelled_schema.names == given.modelled_schema.names,
        is_float16=table.values.dtype == np.float16,
    )


def invalid_warnings(counts: InvalidCounts, table: InputTable) -> list[Warning]:
    """Return the warning that counts a table's invalid values by column, if it has any."""
    if not counts.n_rows:
        return []
    return [InvalidValuesWarning(counts.describe(table.given.schema.headings))]


def group_table(
    table: InputTable,
    family: Any,
    k: int,
    options: RunOptions,
    *,
    checks_names: bool = False,
    for_each_row: bool = False,
) -> GroupTable:
    """Return the table of a table's groups, for a `Grouped` family of `k` components."""
    of_rows = family.family
    options.device_for(family, table)
    validator = options.validator_for(of_rows, table, k)
    screen = screen_for([of_rows], table, options.rules)
    return group_rows(
        table, validator, screen, checks_names=checks_names, for_each_row=for_each_row
    )


def refuse_groups(model: Model, feature: str) -> None:
    """Raise `ArgumentError` if a model has groups, which this feature does not support."""
    if model.groups is not None:
        raise ArgumentError(f"{feature} is not available for a model with groups.")


class Evaluator:
    """A model and a table, with the device to compute on and what checks the rows.

    For a model with groups, `table` is that of the groups, and each reduction gets whole ones.
    If no row counts there are no groups, and the rows are evaluated as any other model's would be.
    To map such a model's results to the rows, pass `for_each_row`.
    """

    def __init__(
        self, model: Model, table: InputTable, options: RunOptions, *, for_each_row: bool = False
    ) -> None:
        self._options = options
        #: What the grouping found in the rows, which is warned of here and now.
        self.invalid_in_grouping = InvalidCounts()
        if model.groups is not None and not isinstance(table, GroupTable):
            try:
                table = group_table(
                    table, model.family, model.n_components, options, for_each_row=for_each_row
                )
                self.invalid_in_grouping = table.row_counts.invalid
            except NoGroupsError:
                model = model.without_groups()
                # As with groups, a lazy result knows the sizes of its chunks.
                table = replace(table, values=with_chunk_sizes(table.values))
        self.model = model
        self.table = table
        self.warn_of_invalid(self.invalid_in_grouping)
        self.validator = options.validator_for(model.family, table, model.n_components)
        self.screen = screen_for([model.family], table, options.rules)
        if isinstance(table, GroupTable) and options.tolerates_invalid:
            # Its rows have been screened, but a group may still be impossible.
            self.screen = RowScreen((), options.rules, len(table.given.schema.names))
        self.device = options.device_for(model.family, table)

    def open_runner(self) -> AbstractContextManager[PassRunner]:
        """Plan a single pass over the table, which therefore caches nothing."""
        k = self.model.n_components
        return open_runner(
            self.table,
            row_work=work_per_row(self.model.family, k, self.table.n_columns),
            cache=False,
            device=self.device,
            screen=self.screen and replace(self.screen, model=self.model),
            n_components=k,
        )

    def reduce(self, *reductions: Reduction) -> list[Any]:
        """Return each reduction's total over all rows, from one read. Raise if no row counts."""
        with self.open_runner() as runner:
            return self.run(runner, *reductions)

    def run(self, runner: PassRunner, *reductions: Reduction) -> list[Any]:
        """Run one pass of an open runner, and warn of invalid values. Raise if no row counts."""
        count_invalid = CountInvalid(self.validator.missing)
        *totals, counts = runner.run([*reductions, count_invalid], label="score")
        if totals[0] is None:
            causes = invalid_warnings(counts, self.table)
            raise DataError(" ".join([*map(str, causes), NO_ROWS]))
        self.warn_of_invalid(counts)
        return totals

    def map(self, output: RowOutput) -> AnyArray:
        """Return one kind of result for each row, (n, ...). It is lazy if the table is."""
        results = self.map_and_count(output)
        self.warn_of_invalid(results.invalid)
        return results.values

    def map_and_count(self, output: RowOutput) -> RowResults:
        """Return one kind of result for each row and the counts of invalid values. Do not warn."""
        if isinstance(self.table, GroupTable):
            return self.map_groups(output)
        origin = self.table.origin
        is_cube = origin.cube is not None  # whose chunks must stay whole pieces of its grid
        mapper = self.mapper(output)
        return map_rows(mapper, self.table, stays_lazy=origin.is_lazy, keeps_chunks=is_cube)

    def map_groups(self, output: RowOutput, variable: str | None = None) -> RowResults:
        """Return its group's result for each row, and count the rows of any impossible groups."""
        assert isinstance(self.table, GroupTable)
        counts = InvalidCounts()
        if self.screen is not None:
            with self.open_runner() as runner:
                (counts,) = runner.run([CountInvalid(self.validator.missing)], label="score")
        validator = self.validator if self.screen is None else None
        values = map_groups(output, self.model, self.table, validator, variable=variable)
        return RowResults(values, counts)

    def mapper(self, output: RowOutput) -> RowMapper:
        """Return the function that computes one kind of result for a block of rows."""
        mapper = RowMapper.of(output, self.model, self.table, self.validator, self.device)
        return replace(mapper, screen=self.screen)

    def warn_of_invalid(self, counts: InvalidCounts) -> None:
        """Issue the warning that counts any invalid values, unless the options say otherwise."""
        if self._options.warns_of_invalid:
            for warning in invalid_warnings(counts, self.table):
                warnings.warn(warning, stacklevel=2)
