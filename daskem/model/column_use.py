"""What a model's arguments say of the columns of X: which it reads, and in which roles."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from daskem.core.columns.design import Design
from daskem.core.columns.schema import Schema
from daskem.core.roles import ColumnRoles
from daskem.errors import ArgumentError
from daskem.families import capabilities
from daskem.families.columns import categorical_levels, chosen_columns


@dataclass(frozen=True)
class ColumnUse:
    """A family and any covariates and groups, before their columns have been found in a table."""

    #: The user's argument or a fitted family. It is None for an estimator that takes none.
    family: Any
    covariates: Design | None = None
    groups: Any = None
    #: The levels of each column that the table's own types declare categorical, by its label.
    categories: Mapping[Any, Sequence[Any]] = field(default_factory=dict)

    @property
    def named(self) -> ColumnRoles:
        """The columns as the user gave them. A family that names none has no values here."""
        roles = capabilities.column_roles(self.family) or ColumnRoles((), {})
        designs = {} if self.covariates is None else {"covariates": self.covariates}
        return ColumnRoles(
            roles.values, {**roles.roles, **self.own_roles}, {**roles.designs, **designs}
        )

    @property
    def own_roles(self) -> dict[str, tuple[Any, ...]]:
        """The columns of the covariates and of the groups, which the family does not read."""
        roles = {} if self.covariates is None else {"covariates": tuple(self.covariates.names)}
        return roles if self.groups is None else roles | {"groups": (self.groups,)}

    @property
    def ignores_other_columns(self) -> bool:
        """Whether the family names all the columns that it reads."""
        return capabilities.column_roles(self.family) is not None

    def find_roles(self, schema: Schema) -> ColumnRoles | None:
        """Return the positions of the values and of each role's columns, or None if all are values.

        In a design, a column of text or of categories is categorical, whatever the user said.
        """
        if not self.ignores_other_columns and not self.own_roles:
            return None
        # Integers are labels only if all are, so each argument is looked up by itself.
        family_roles = capabilities.column_roles(self.family) or ColumnRoles((), {})
        found = iter(schema.find_all(family_roles.all_columns))
        values = tuple(islice(found, len(family_roles.values)))
        roles = {role: tuple(islice(found, len(x))) for role, x in family_roles.roles.items()}
        roles |= {role: tuple(schema.find_all(names)) for role, names in self.own_roles.items()}
        own = [j for role in self.own_roles for j in roles[role]]
        if not self.ignores_other_columns:
            values = tuple(j for j in range(len(schema.names)) if j not in own)
        if not values and not self.ignores_other_columns:
            raise ArgumentError(
                "Every column of X is used for something else, such as covariates or groups. Add "
                "the columns to be modelled."
            )
        # A column may be both a predictor and a covariate.
        of_family = [j for role, js in roles.items() if role not in self.own_roles for j in js]
        for positions in ([*values, *of_family], [*values, *own]):
            if len(set(positions)) < len(positions):
                column = schema.headings[max(positions, key=positions.count)]
                raise ArgumentError(f"The model names the column {column!r} twice. Name it once.")
        designs = {
            role: self._design_in(schema.take(roles[role]), design)
            for role, design in self.named.designs.items()
        }
        return ColumnRoles(values, roles, designs)

    def _design_in(self, columns: Schema, design: Design) -> Design:
        """Return a design under the headings of its columns, with the levels that those imply."""
        levels = list(design.levels)
        for j, heading in enumerate(columns.headings):
            if design.means is None and not levels[j]:  # a fitted design keeps its kinds of column
                is_categorical = j in columns.text or levels[j] is not None
                levels[j] = self.categories.get(heading, () if is_categorical else None)
        return replace(design, names=columns.headings, levels=levels)

    def levels(self, schema: Schema) -> dict[int, Sequence[Any]]:
        """Return the levels of each categorical column, by position. Unknown levels are empty."""
        roles = self.find_roles(schema)
        if roles is None:
            return categorical_levels(self.family, schema)
        return roles.levels(categorical_levels(self.family, roles.modelled_schema(schema)))

    def chosen_columns(self, schema: Schema) -> set[int]:
        """Return the positions of the columns that must stay in X, whatever they hold."""
        roles = None if self.ignores_other_columns else self.find_roles(schema)
        if roles is None:
            return chosen_columns(self.family, schema)
        if not all(isinstance(column, str) for column in self.named.all_columns):
            return set(range(len(schema.names)))  # to leave a column out would move the positions
        chosen = chosen_columns(self.family, roles.modelled_schema(schema))
        return {*(roles.values[j] for j in chosen), *roles.all_columns[len(roles.values) :]}
