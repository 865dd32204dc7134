"""Times to an event, some of which are known only to exceed their value."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, cast

import numpy as np

from daskem.core.columns.schema import Schema, read_column
from daskem.core.roles import ColumnRoles
from daskem.core.rows import Rows
from daskem.core.sample import ClusteredSample
from daskem.core.statistics.base import Sums, join
from daskem.errors import ArgumentError, DataError, format_components
from daskem.families import capabilities
from daskem.families.capabilities import AnyFamily, Boundary, SeedingHints
from daskem.families.composite.base import Wrapper
from daskem.families.continuous.exponential import Exponential
from daskem.families.continuous.weibull import Weibull
from daskem.families.elliptical.log_normal import LogNormal
from daskem.families.lifetimes import Lifetime
from daskem.families.surveys import CompositeSurvey
from daskem.kernels.arrays import Array

_MIN_EVENTS = 0.5  # a component that is expected to hold fewer counts as having none


@dataclass(frozen=True)
class Censored(Wrapper):
    """Times to an event, of which some are known only to exceed the recorded value.

    Such times are censored on the right. An observed event contributes the density of `family` to
    the likelihood, and a censored time contributes the probability of lasting longer. The fields
    are those of `family`, each of shape (K, 1). Other columns of the data are ignored.

    Parameters
    ----------
    family : Weibull, Exponential or LogNormal
        The distribution of the times.
    column : name or position
        The column of the times.
    observed : name or position
        The column that holds 1 or True for an event, and 0 or False for a censored time.
    """

    family: AnyFamily
    column: Any
    observed: Any
    # The number of training rows that hold an event. `bind` fills it in.
    n_events: int = field(default=0, kw_only=True, repr=False, compare=False)

    row_roles = ("observed",)
    marginalizes = False  # a row without its time says nothing

    def __post_init__(self) -> None:
        if not isinstance(self.family, Weibull | Exponential | LogNormal):
            raise ArgumentError(
                "Censored needs a family of times: Weibull(), Exponential() or LogNormal(). It got "
                f"{self.family!r}."
            )
        for name in ("column", "observed"):
            object.__setattr__(self, name, read_column(name, getattr(self, name)))

    @property
    def support(self) -> str:  # type: ignore[override]
        """What the times must be, for error messages."""
        return "times ≥ 0" if isinstance(self.family, Exponential) else "times > 0"

    @property
    def _lifetime(self) -> Lifetime:
        """The family, with its methods for censored times."""
        return cast(Lifetime, self.family)

    def _views(self, rows: Any) -> list[Array]:
        """Return the times, (n, 1). So a start takes every time for an event."""
        return [rows.values]

    def log_density(self, params: Any, rows: Any) -> Array:
        """Return the log-density of each event, and the log-survival of each other time, (n, K)."""
        return np.where(
            rows.roles["observed"] == 1,
            self.family.log_density(params, rows.values),
            self._lifetime.log_survival(params, rows.values),
        )

    def statistics(self, params: Any, rows: Any, resp: Array) -> Any:
        """Return each component's count of events, joined with the family's statistics."""
        observed = rows.roles["observed"]
        of_times = self._lifetime.censored_statistics(params, rows.values, observed, resp)
        return join(Sums.of(observed, resp), of_times)

    def sample(self, params: Any, labels: Array, rng: np.random.Generator) -> Array:
        """Raise `NotImplementedError`, since the censoring has no distribution to draw from."""
        raise NotImplementedError(
            "Censored cannot draw rows, since it has no distribution of the censoring times. For "
            "times without censoring, call family_.family.sample(params_, labels, rng)."
        )

    def column_roles(self) -> ColumnRoles:
        """Return the times as the values to model, and the column that marks the events."""
        return ColumnRoles((self.column,), {"observed": (self.observed,)})

    def for_columns(self, schema: Schema) -> Self:
        """Return the family for the column of times, which must be numbers."""
        schema.check("the column of times of Censored", takes_sparse=False, can_share=False)
        return replace(self, family=capabilities.for_columns(self.family, schema))

    def outside_support(self, rows: Rows) -> Array | None:
        """Return a mask of the times that the family does not allow."""
        return self.family.outside_support(rows.values)

    def survey(self, rows: Any, weights: Array | None) -> CompositeSurvey:
        """Return the family's survey of the times, and the number of events."""
        of_times = capabilities.survey(self.family, rows.values, weights)
        return CompositeSurvey((of_times, int(np.count_nonzero(rows.roles["observed"]))))

    def bind(self, survey: CompositeSurvey, sample: ClusteredSample) -> Self:
        """Bind the family to the times. Refuse a table without any event."""
        of_times, n_events = survey.members
        if not n_events:
            raise DataError(
                f"Column {self.observed!r} marks no event, so every time is censored and nothing "
                "can be estimated. It must hold 1 for an event, and 0 for a censored time."
            )
        family = capabilities.bind(self.family, of_times, sample)
        return replace(self, family=family, n_events=n_events)

    def seeding_hints(self) -> SeedingHints:
        """Let the search also seed with the events apart from the censored times."""
        return SeedingHints(other_coordinates=self._coordinates_with_events)

    def _coordinates_with_events(self, points: Rows, sample: Rows) -> list[Array]:
        """Return one more space for k-means, which finds the rows that never have an event."""
        times = self.coordinates(cast(Any, points), cast(Any, sample))
        return [np.hstack([times, 2.0 * points.roles["observed"]])]  # as wide as the times are

    def diagnose(self, params: Any, stats: Any, columns: Sequence[str]) -> list[str]:
        """Name the components without events, after whatever the family finds degenerate."""
        counts, of_times = stats.parts
        events = counts.total[:, 0]
        # Weights may count rows, or be in any unit.
        event_weight = min(events.sum() / max(self.n_events, 1), 1.0)
        has_none = (events < _MIN_EVENTS * event_weight) & (counts.count > 0)
        if not has_none.any():
            return capabilities.diagnose(self.family, params, of_times, columns)
        # Such a component gains nothing by being narrow, so another is judged in its place.
        judged = np.where(has_none, events.argmax(), np.arange(len(events)))
        own = {name: x[judged] for name, x in vars(params).items() if len(x) == len(judged)}
        problems = capabilities.diagnose(
            self.family, replace(params, **own), of_times.take(judged), columns
        )
        no_events = Boundary(
            f"{format_components(np.flatnonzero(has_none))} ended with no event in column "
            f"{self.observed!r}. The times of such a component have no finite estimate. Read its "
            "weight as the share that outlives the study, and ignore its parameters, or use fewer "
            "components."
        )
        return [*problems, no_events]
