"""One more component, of constant density, which takes the outliers."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from daskem.core.outliers import lightly_winsorized, winsorized, winsorized_by_cluster
from daskem.core.sample import ClusteredSample, Ranges
from daskem.core.schema import Schema
from daskem.core.statistics import Several, Sums, join
from daskem.errors import ArgumentError
from daskem.families.base import Family, Fixed
from daskem.families.composite.base import Composite
from daskem.families.elliptical.base import Elliptical
from daskem.kernels.arrays import Array


@dataclass(frozen=True)
class WithNoise(Composite):
    """The family's K components and then the noise, so `log_density` is (n, K + 1).

    The parameters and their fields are the family's own.
    """

    family: Family[Any, Any]
    density: float | None = None  # by default, one over the volume of `box`
    box: Array = None  # each column's lowest and highest value, (2, d); `bind` fills it in

    centre_field = "means"
    n_extra = 1

    @property
    def members(self) -> dict[str, Family[Any, Any]]:
        return {"": self.family}

    def _split(self, named: Mapping[str, Any]) -> list[dict[str, Any]]:
        return [dict(named)]

    def _merged(self, parts: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
        return dict(*parts)

    def _views(self, rows: Array) -> list[Array]:
        return [rows]

    def _with(self, families: Sequence[Family[Any, Any]]) -> Self:
        return replace(self, family=families[0])

    def _pack(self, parts: Sequence[Any]) -> Any:
        return parts[0]

    def _unpack(self, params: Any) -> Sequence[Any]:
        return [params]

    @property
    def log_widths(self) -> Array:
        """Each column's share of −ln density, so that a gap can drop its own."""
        widths = self.box[1] - self.box[0]
        logs = np.log(np.where(widths > 0, widths, 1.0))
        return logs - (np.log(self.density) + logs.sum()) / len(logs) if self.density else logs

    def for_columns(self, schema: Schema) -> Self:
        if not isinstance(self.family, Elliptical) or self.family.positive:
            raise ArgumentError(
                "A noise component is uniform over a box of real numbers, so it goes with Gaussian "
                f"or StudentT, and not with {type(self.family).__name__}. Leave it out."
            )
        return self._with([self.family.for_columns(schema)])

    def log_density(self, params: Any, rows: Array) -> Array:
        noise = -np.dot(~np.isnan(rows), self.log_widths)
        return np.column_stack([self.family.log_density(params, rows), noise])

    def statistics(self, params: Any, rows: Array, resp: Array) -> Any:
        own = self.family.statistics(params, rows, np.ascontiguousarray(resp[:, :-1]))
        return join(Sums.of(rows[:, :0], resp), own)

    def maximize(self, params: Any, stats: Any, fixed: Fixed) -> Any:
        return self.family.maximize(params, stats.parts[1], {k: v[:-1] for k, v in fixed.items()})

    def check_fixed(self, fixed: Fixed) -> None:
        self.family.check_fixed({name: mask[:-1] for name, mask in fixed.items()})

    def n_parameters(self, n_components: int, n_columns: int) -> int:
        return self.family.n_parameters(n_components, n_columns) + 1  # mclust counts the volume

    def survey(self, rows: Array, weights: Array | None) -> Several:
        return Several((self.family.survey(rows, weights), Ranges.of(rows)))

    def bind(self, survey: Several, sample: ClusteredSample) -> Self:
        (own, ranges), bulk = (
            survey.parts,
            replace(sample, rows=winsorized_by_cluster(sample.rows, sample.labels)),
        )
        box = np.stack([ranges.low, ranges.high])
        return replace(self, family=self.family.bind(own, bulk), box=box)

    def initial(self, rows: Array, resp: Array) -> Any:
        return self.family.initial(winsorized_by_cluster(rows, resp.argmax(axis=1)), resp)

    def coordinates(self, points: Array, sample: Array) -> Array:
        return winsorized(points, sample)

    def other_coordinates(self, points: Array, sample: Array) -> list[Array]:
        return lightly_winsorized(points, sample)

    @property
    def scale_free(self) -> bool:
        return self.family.scale_free

    def sample(self, params: Any, labels: Array, rng: np.random.Generator) -> Array:
        rows = rng.uniform(self.box[0], self.box[1], (len(labels), self.box.shape[1]))
        own = labels < len(params.means)
        rows[own] = self.family.sample(params, labels[own], rng)
        return rows

    def diagnose(self, params: Any, stats: Any, columns: Sequence[str]) -> list[str]:
        return self.family.diagnose(params, stats.parts[1], columns)
