"""A base for families that are another family, applied to a function of the rows."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, Self

from daskem.core.sample import ClusteredSample
from daskem.core.statistics.e_step_result import EStepResult
from daskem.families.base import Family
from daskem.families.capabilities import SeedingHints
from daskem.kernels.arrays import Array
from daskem.kernels.pairs import Pairs


class Transformed(Family[Any, Any]):
    """Transform the rows before another family sees them.

    List this class before that family, as in `class LogNormal(Transformed, Gaussian)`. The family
    must be `Fused`, `Truncatable` and `DataScaled`, and have `seeding_hints`.
    """

    @abstractmethod
    def _transform(self, rows: Array) -> Array:
        """Return the rows as the underlying family should see them."""

    def _log_jacobians(self, transformed: Array) -> Array | None:
        """Return what the change of variables adds to each row's log-density, (n,), if anything."""
        return None

    @property
    def _underlying(self) -> Any:
        """The methods of the family that comes after this class among the bases."""
        return super()

    def initial(self, rows: Array, resp: Array) -> Any:
        """Return the underlying family's starting parameters for the transformed sample."""
        return self._underlying.initial(self._transform(rows), resp)

    def log_density(self, params: Any, rows: Array) -> Array:
        """Return the underlying log-density of the transformed rows, plus the log-Jacobian."""
        transformed = self._transform(rows)
        density = self._underlying.log_density(params, transformed)
        jacobians = self._log_jacobians(transformed)
        return density if jacobians is None else density + jacobians[:, None]

    def statistics(self, params: Any, rows: Array, resp: Array) -> Any:
        """Return the underlying family's statistics of the transformed rows."""
        return self._underlying.statistics(params, self._transform(rows), resp)

    def summarize(
        self, params: Any, log_weights: Array, rows: Array, weights: Array | None
    ) -> EStepResult | None:
        """Run the underlying fused E-step on the transformed rows, and add the log-Jacobians."""
        transformed = self._transform(rows)
        result = self._underlying.summarize(params, log_weights, transformed, weights)
        jacobians = self._log_jacobians(transformed)
        if result is None or jacobians is None:
            return result
        weighted = jacobians if weights is None else jacobians * weights
        return replace(result, score=result.score + float(weighted.sum()))

    def log_density_at(self, params: Any, rows: Array, pairs: Pairs) -> Array:
        """Return the underlying log-density of chosen pairs, plus their rows' log-Jacobians."""
        transformed = self._transform(rows)
        density = self._underlying.log_density_at(params, transformed, pairs)
        jacobians = self._log_jacobians(transformed)
        return density if jacobians is None else density + jacobians[pairs.rows]

    def statistics_at(self, params: Any, rows: Array, pairs: Pairs, resp: Array) -> Any:
        """Return the underlying family's statistics of chosen pairs of the transformed rows."""
        return self._underlying.statistics_at(params, self._transform(rows), pairs, resp)

    def survey(self, rows: Array, weights: Array | None) -> Any:
        """Return the underlying family's survey of the transformed rows."""
        return self._underlying.survey(self._transform(rows), weights)

    def bind(self, survey: Any, sample: ClusteredSample) -> Self:
        """Return the family with the settings that it takes from the transformed sample."""
        return self._underlying.bind(survey, replace(sample, rows=self._transform(sample.rows)))

    def coordinates(self, points: Array, sample: Array) -> Array:
        """Return the transformed points, for k-means."""
        return self._transform(points)

    def seeding_hints(self) -> SeedingHints:
        """Return the underlying family's hints, with correlations sought after the transform."""
        hints = self._underlying.seeding_hints()
        return replace(
            hints, correlated_blocks=lambda rows: hints.correlated_blocks(self._transform(rows))
        )
