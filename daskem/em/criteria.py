"""Information criteria, and the scores by which the candidates of a search are compared."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from daskem.errors import DataError
from daskem.passes.calibration import Calibration

#: Each criterion, with the sign that makes a lower value better.
CRITERIA = {"bic": 1, "icl": 1, "aic": 1, "sabic": 1, "caic": 1, "heldout": -1}


def bic(log_likelihood: float, n_parameters: float, n_observations: float) -> float:
    """Return the Bayesian information criterion, −2 ln L + p ln n.

    Of the classification log-likelihood, this is the integrated completed likelihood (ICL).
    """
    return float(-2 * log_likelihood + n_parameters * np.log(n_observations))


def aic(log_likelihood: float, n_parameters: float) -> float:
    """Return Akaike's information criterion, −2 ln L + 2p."""
    return float(-2 * log_likelihood + 2 * n_parameters)


def sabic(log_likelihood: float, n_parameters: float, n_observations: float) -> float:
    """Return Sclove's sample-size adjusted BIC, −2 ln L + p ln((n + 2) / 24)."""
    return bic(log_likelihood, n_parameters, (n_observations + 2) / 24)


def caic(log_likelihood: float, n_parameters: float, n_observations: float) -> float:
    """Return Bozdogan's consistent AIC, −2 ln L + p (ln n + 1)."""
    return bic(log_likelihood, n_parameters, n_observations) + n_parameters


def relative_entropy(total_entropy: float, n_observations: float, n_components: int) -> float:
    """Return 1 − Σ −φ ln φ / (n ln K), given that sum. One component has none, and gets NaN.

    It is 1 if every row's component is certain, and 0 if all are equally likely for every row.
    """
    if n_components == 1:
        return np.nan
    return float(1 - total_entropy / (n_observations * np.log(n_components)))


@dataclass(frozen=True)
class CandidateScores:
    """How one candidate did on one set of rows. A failed one has only its `problem`."""

    problem: str = ""  # why it failed, or why its likelihood should not be compared with others
    converged: bool = False
    n_passes: int = 0
    n_parameters: float = np.nan
    weight: float = np.nan  # of all rows, as scaled: the number of observations
    weight_scale: float = 1.0  # by which the given weights were multiplied, here and below
    log_likelihood: float = np.nan
    classified: float = np.nan  # the log-likelihood of the rows with their likeliest labels
    heldout: float = np.nan  # per row
    calibration: Calibration | None = None  # if it was fitted to all rows
    # The log-likelihood per row that comes from rounded or repeated values; NaN if it is not known.
    spurious_gain: float = np.nan
    identified: bool = True
    split_entropy: float = 0.0  # of its weights, if each of two components took one value
    splits_unevenly: bool = False  # see the function of that name in `em/degeneracy.py`
    entropy: float = np.nan  # the relative one, which a checkpoint of format 2 lacks

    def scores(self, effective_size: float | None) -> dict[str, float]:
        """Return each criterion by name, as if there were `effective_size` observations."""
        n = effective_size or self.weight
        scale = n / self.weight
        return {
            "bic": bic(scale * self.log_likelihood, self.n_parameters, n),
            "icl": bic(scale * self.classified, self.n_parameters, n),
            "aic": aic(scale * self.log_likelihood, self.n_parameters),
            "sabic": sabic(scale * self.log_likelihood, self.n_parameters, n),
            "caic": caic(scale * self.log_likelihood, self.n_parameters, n),
            "heldout": self.heldout,
            "entropy": self.entropy,
            "log_likelihood": self.log_likelihood / self.weight_scale,
            "n_parameters": self.n_parameters,
        }

    def cost(self, criterion: str, effective_size: float | None) -> float:
        """Return the criterion without any gain from collapse or rounding. Lower is better."""
        gain = self.spurious_gain if self.problem else np.nan_to_num(self.spurious_gain)
        per_nat = 1.0 if criterion == "heldout" else 2 * (effective_size or self.weight)
        return CRITERIA[criterion] * self.scores(effective_size)[criterion] + per_nat * gain


def check_marker_columns(
    winner: CandidateScores,
    rivals: Sequence[CandidateScores],
    *,
    criterion: str,
    effective_size: float | None,
) -> None:
    """Raise if the winner depends on whether a column of few values is taken to mark groups.

    One Gaussian takes a 0/1 column for a measurement that correlates with the others. A rival with
    a component for each value pays for telling the two apart. If it wins once that is refunded, the
    groups differ in other columns too, and only the user knows what the column is meant for. So
    `rivals` are those to compare with a winner of one component.
    """
    ambiguous = [winner] if winner.splits_unevenly else []
    for rival in rivals:
        if rival.split_entropy > 0:
            refunded = replace(rival, spurious_gain=rival.spurious_gain - rival.split_entropy)
            if refunded.cost(criterion, effective_size) < winner.cost(criterion, effective_size):
                ambiguous.append(rival)
    if ambiguous:
        raise DataError(
            "A column with few distinct values splits the rows into groups, and the best number of "
            f"components depends on how that column is modelled. {ambiguous[0].problem}"
        )
