"""One more component, of constant density, which takes the outliers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from daskem.core.columns.schema import Schema
from daskem.core.outliers import winsorize, winsorize_by_cluster, winsorize_lightly
from daskem.core.sample import ClusteredSample
from daskem.core.statistics.base import Sums, join
from daskem.core.statistics.e_step_result import EStepResult
from daskem.core.statistics.ranges import Ranges
from daskem.errors import ArgumentError
from daskem.families import capabilities
from daskem.families.base import Fixed
from daskem.families.capabilities import AnyFamily, SeedingHints
from daskem.families.composite.base import Wrapper, member_log_density, member_statistics
from daskem.families.elliptical.base import Elliptical
from daskem.families.factors.analyzer import FactorAnalyzer
from daskem.families.surveys import NoiseSurvey
from daskem.families.transformed import Transformed
from daskem.kernels import Batch
from daskem.kernels.arrays import Array, Learned, column_sums, has_missing


@dataclass(frozen=True)
class WithNoise(Wrapper):
    """A family's K components, followed by a uniform one, so that `log_density` is (n, K + 1).

    The parameters and their fields are the family's. The statistics are the counts of all K + 1
    components, joined with the family's statistics of its K.
    """

    family: AnyFamily
    density: float | None = None  # by default, one over the volume of `box`
    box: Learned = None  # each column's lowest and highest value, (2, d); `bind` fills it in

    takes_any_type = True

    def _views(self, rows: Array) -> list[Array]:
        """Return the rows as they are, since the only member sees all columns."""
        return [rows]

    @property
    def log_widths(self) -> Array:
        """Each column's share of −ln density, (d,), so that a missing value can drop its share."""
        widths = self.box[1] - self.box[0]
        logs = np.log(np.where(widths > 0, widths, 1.0))
        if not self.density:
            return logs
        return logs - (np.log(self.density) + logs.sum()) / len(logs)

    def initial(self, rows: Array, resp: Array) -> Any:
        """Start the regular components from their clusters, with the outliers clipped."""
        return self.family.initial(winsorize_by_cluster(rows, resp.argmax(axis=1)), resp)

    def log_density(self, params: Any, rows: Array) -> Array:
        """Return the regular components' log-densities followed by the noise's, (n, K + 1)."""
        regular = member_log_density(self.family, params, rows)
        # The kernels write and read log-densities a component at a time.
        logs = np.empty((len(rows), regular.shape[1] + 1), regular.dtype, order="F")
        logs[:, :-1] = regular
        if has_missing(rows):
            logs[:, -1] = -np.dot(~np.isnan(rows), self.log_widths)
        else:
            logs[:, -1] = -self.log_widths.sum()
        return logs

    def statistics(self, params: Any, rows: Array, resp: Array) -> Any:
        """Return the counts of all K + 1 components, joined with the regular ones' statistics."""
        regular_resp = np.ascontiguousarray(resp[:, :-1])
        regular_stats = member_statistics(self.family, params, rows, regular_resp)
        return _join_counts(column_sums(resp), regular_stats)

    def summarize(
        self, params: Any, log_weights: Array, rows: Array, weights: Array | None
    ) -> EStepResult | None:
        """Run the family's fused E-step, with the noise as one more term of its softmax."""
        batch = Batch(rows, weights, noise=float(log_weights[-1] - self.log_widths.sum()))
        result = capabilities.summarize_batch(self.family, params, log_weights[:-1], batch)
        if result is None:
            return None
        e_step = result.e_step
        return replace(e_step, stats=_join_counts(e_step.counts, e_step.stats))

    def maximize(self, params: Any, stats: Any, fixed: Fixed) -> Any:
        """Take the M-step of the regular components."""
        return super().maximize(params, stats, {name: mask[:-1] for name, mask in fixed.items()})

    def sample(self, params: Any, labels: Array, rng: np.random.Generator) -> Array:
        """Draw a row from each component in `labels`. Those of the noise are uniform in the box."""
        low, high = self.box
        rows = rng.uniform(low, high, (len(labels), len(low)))
        regular = labels < len(params.means)
        rows[regular] = self.family.sample(params, labels[regular], rng)
        return rows

    def n_parameters(self, n_components: int, n_columns: int) -> int:
        """Count the box's volume as one more parameter, as mclust does."""
        return super().n_parameters(n_components, n_columns) + 1

    def for_columns(self, schema: Schema) -> Self:
        """Return the family for these columns. Raise unless its support is all real rows."""
        is_elliptical = isinstance(self.family, Elliptical | FactorAnalyzer)
        if not is_elliptical or isinstance(self.family, Transformed):
            raise ArgumentError(
                "A noise component is uniform over a box of real numbers, so it works with "
                f"Gaussian, StudentT or FactorAnalyzer, and not with {type(self.family).__name__}. "
                "Leave it out."
            )
        return replace(self, family=capabilities.for_columns(self.family, schema))

    def survey(self, rows: Array, weights: Array | None) -> NoiseSurvey:
        """Return the family's survey of these rows, and their ranges, which become the box."""
        return NoiseSurvey(capabilities.survey(self.family, rows, weights), Ranges.of(rows))

    def bind(self, survey: NoiseSurvey, sample: ClusteredSample) -> Self:
        """Set the box from all rows' ranges, and bind the family to the sample without outliers."""
        bulk = replace(sample, rows=winsorize_by_cluster(sample.rows, sample.labels))
        family = capabilities.bind(self.family, survey.regular, bulk)
        return replace(self, family=family, box=np.stack([survey.ranges.low, survey.ranges.high]))

    def coordinates(self, points: Array, sample: Array) -> Array:
        """Return the points with their outliers clipped, for k-means."""
        return winsorize(points, sample)

    def seeding_hints(self) -> SeedingHints:
        """Return the family's hints, with lighter clipping to try and without whitened starts."""
        hints = capabilities.seeding_hints(self.family)
        return replace(hints, correlated=False, other_coordinates=winsorize_lightly)

    def typical(self, params: Any) -> Array | None:
        """Return a typical row of each regular component, (K, d)."""
        return capabilities.typical(self.family, params)

    def diagnose(self, params: Any, stats: Any, columns: Sequence[str]) -> list[str]:
        """Describe whatever is degenerate about the regular components."""
        (regular_stats,) = self._member_statistics(stats)
        return capabilities.diagnose(self.family, params, regular_stats, columns)


def _join_counts(counts: Array, regular_stats: Any) -> Any:
    """Join the counts of all K + 1 components with the statistics of the K regular ones."""
    return join(Sums(counts, total=np.zeros((len(counts), 0))), regular_stats)
