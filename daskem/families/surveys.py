"""The surveys of the built-in families that have several parts. Each adds over the rows."""

from dataclasses import dataclass, replace
from typing import Any, Self

from daskem.core.statistics.base import Statistics
from daskem.core.statistics.moments import Moments
from daskem.core.statistics.ranges import Ranges
from daskem.core.tree import add_optional


@dataclass(frozen=True)
class GaussianSurvey:
    """What `Gaussian` needs of all rows to set its floor, and the defaults of its prior."""

    ranges: Ranges
    moments: Moments | None  # of the complete rows, as one component; only under a prior

    def __add__(self, other: Self) -> Self:
        return type(self)(self.ranges + other.ranges, add_optional(self.moments, other.moments))


@dataclass(frozen=True)
class RegressionSurvey:
    """The moments of a regression's terms and response, in which every row counts once."""

    moments: Moments

    def __add__(self, other: Self) -> Self:
        return type(self)(self.moments + other.moments)


@dataclass(frozen=True)
class NoiseSurvey:
    """The survey of the regular components' family, and the box that the noise is uniform over."""

    regular: Any
    ranges: Ranges

    def __add__(self, other: Self) -> Self:
        return type(self)(add_optional(self.regular, other.regular), self.ranges + other.ranges)


@dataclass(frozen=True)
class CompositeSurvey:
    """The survey of each member of a composite family, or None for a member that takes none."""

    members: tuple[Any, ...]

    def __add__(self, other: Self) -> Self:
        return type(self)(tuple(map(add_optional, self.members, other.members)))


def rescale_survey(survey: Any, factor: float) -> Any:
    """Return a family's survey as if the weight of each row were `factor` times as large."""
    match survey:
        case Statistics():
            return factor * survey
        case GaussianSurvey():
            return replace(survey, moments=rescale_survey(survey.moments, factor))
        case NoiseSurvey():
            return replace(survey, regular=rescale_survey(survey.regular, factor))
        case CompositeSurvey():
            return CompositeSurvey(tuple(rescale_survey(each, factor) for each in survey.members))
    return survey  # such as ranges or levels, in which the weights play no part
