"""Find the levels of categorical predictors and covariates, and measure the covariates.

Each takes one pass before a new fit, and only if the model has such columns.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from daskem.core.columns.design import MAX_TERMS, Design
from daskem.core.columns.schema import TextError
from daskem.core.columns.spellings import (
    distinct_levels,
    in_preferred_order,
    number_in,
    time_in,
    warn_of_similar_levels,
)
from daskem.engine.devices.cpu import Device
from daskem.engine.reduction.runner import open_runner
from daskem.errors import DataError
from daskem.inputs.input_table import InputTable
from daskem.model.column_use import ColumnUse
from daskem.passes.designs import CountValues, FindValues, MeasureTerms, SampleValues
from daskem.passes.missing import NO_ROWS
from daskem.passes.reduction import Reduction
from daskem.workflows.evaluation import RunOptions


def complete_designs(table: InputTable, use: ColumnUse, options: RunOptions) -> InputTable:
    """Return a new fit's table with its designs' levels, and the moments of any covariates."""
    if any(design.known_levels for design in table.designs.values()):
        table = _with_found_levels(table, use, options)
    for role, design in table.designs.items():
        if len(design.terms) > MAX_TERMS:
            widest = design.names[max(design.term_columns, key=list(design.term_columns).count)]
            raise DataError(
                f"The {role} need over {MAX_TERMS:,} coefficients, which is the limit, and column "
                f"{widest!r} needs the most. Drop it if it identifies rows, or merge its levels."
            )
    if "covariates" in table.designs:
        design = table.designs["covariates"]
        measure = MeasureTerms("covariates", design, options.missing)
        table, (moments, sample) = _reduce(
            table, [measure, SampleValues("covariates", options.missing)]
        )
        if moments is None:
            raise DataError(_why_no_row_counts(table))
        covariance = moments.scatter[0] / moments.count[0]
        design = design.measured(moments.mean[0], covariance, "covariate")
        table = _with_design(table, "covariates", design.with_spreads(sample.columns))
    return table


def _with_found_levels(table: InputTable, use: ColumnUse, options: RunOptions) -> InputTable:
    """Return the table with the levels that each categorical column of its designs holds."""
    searches = [
        FindValues(role, j, options.missing)
        for role, design in table.designs.items()
        for j in design.known_levels
    ]
    table, totals = _reduce(table, searches)
    for search, found in zip(searches, totals, strict=True):
        design, j = table.designs[search.role], search.column
        name, values = design.names[j], list(found.by_code.values())
        if name not in use.categories and use.named.designs[search.role].levels[j] is None:
            _check_not_numbers(name, values)
        levels = list(design.levels)
        levels[j] = in_preferred_order(distinct_levels(values)[0], design.known_levels[j])
        if len(values) == 0:
            raise DataError(_why_no_row_counts(table))
        if len(levels[j] or ()) == 1:
            raise DataError(
                f"Column {name!r} holds only {values[0]!r}, so it has no effect. Drop it."
            )
        if not design.known_levels[j]:  # declared levels are meant as they are
            warn_of_similar_levels(name, levels[j] or ())
        table = _with_design(table, search.role, replace(design, levels=levels))
    assert table.column_roles is not None
    levels_by_position = table.column_roles.levels({})
    return table.with_levels(levels_by_position, refuses_ambiguous=not options.tolerates_invalid)


def _why_no_row_counts(table: InputTable) -> str:
    """Return the message for a table without a usable row. One more pass finds an empty column."""
    _, counts = _reduce(table, list(map(CountValues, table.role_columns)))
    for columns, n_values in zip(table.role_columns.values(), counts, strict=True):
        if n_values is not None and not n_values.all():
            return f"Column {columns[n_values.argmin()]} is empty, so no row can be used. Drop it."
    return NO_ROWS


def _check_not_numbers(name: Any, values: Sequence[Any]) -> None:
    """Refuse a column that is categorical only for its text, if it is mostly numbers or dates."""
    if len(values) <= 2:  # such as "true" and "false", which fit the same either way
        return
    words = [value for value in values if isinstance(value, str) and number_in(value) is None]
    if len(words) < len(values) / 2:
        finding = (
            f"such as {words[0]!r}, among its numbers"
            if words
            else "in which every value looks like a number"
        )
        problem = f"text, {finding}. Convert it to numbers"
    elif len(dates := list(filter(time_in, words))) > len(values) / 2:
        problem = f"dates, such as {dates[0]!r}. Convert it to the days since a start date"
    else:
        return
    raise TextError(
        f"Column {name!r} holds {problem}. If its values are levels, make it a pandas category, "
        "or name it in Regression's categorical (--categorical in a command)."
    )


def _with_design(table: InputTable, role: str, design: Design) -> InputTable:
    """Return the table with another design for one of its roles."""
    assert table.column_roles is not None
    roles = replace(table.column_roles, designs={**table.designs, role: design})
    return replace(table, column_roles=roles)


def _reduce(table: InputTable, reductions: Sequence[Reduction]) -> tuple[InputTable, list[Any]]:
    """Run one pass. Return the table, which counts that pass, and each reduction's total."""
    with open_runner(table, table.width, cache=False, device=Device()) as runner:
        totals = runner.run(reductions)
    return replace(table, n_level_passes=table.n_level_passes + runner.n_passes), totals
