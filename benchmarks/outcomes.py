"""Measure the bias of `outcomes`, how often its intervals cover the truth, and its test's size.

    python -m benchmarks.outcomes [--data-sets N] [--rows N] [--effect D] [NAME_PART ...]

Each data set has three outcomes. The first is normal, with a deviation of 1 and a mean of D times
the class's number. The second is a level, whose share is 0.3, 0.5 or 0.7. The third does not differ
between the classes. The table also has the bias of `describe`, and the coverage without the model's
own error. Of several classes, it gives the largest bias and the range of the coverages.
"""

import warnings

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from benchmarks.class_populations import Population, chosen_populations, study_parser

SHARES = np.array([0.3, 0.5, 0.7])


def one_data_set(population: Population, n_rows: int, effect: float, seed: int) -> pd.DataFrame:
    """Fit a data set, and return a row of errors and hits for each true class."""
    rng = np.random.default_rng([seed, n_rows])
    rows, classes = population.draw(rng, n_rows)
    variables = {
        "number": rng.normal(effect * classes),
        "level": np.where(rng.random(n_rows) < SHARES[classes], "yes", "no"),
        "noise": rng.normal(size=n_rows),
    }
    model = population.fit(rows, seed)
    k = model.n_components
    _, order = linear_sum_assignment(np.eye(k)[classes].T @ model.predict_proba(rows), True)
    with warnings.catch_warnings(action="ignore"):
        result = model.outcomes(rows, variables)
        as_if_known = model.outcomes(rows, variables, model_error=False)
    described = model.describe(rows, variables)["number", "mean"].to_numpy()[order]
    means = effect * np.arange(k)

    def compare(estimates: pd.DataFrame, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each class's error, and whether its interval covers the truth."""
        estimate, _, lower, upper = estimates.to_numpy()[order].T
        return estimate - truth, (lower <= truth) & (truth <= upper)

    error, covers = compare(result.estimates.loc["number"], means)
    share_error, covers_share = compare(result.estimates.loc["level[yes]"], SHARES[:k])
    return pd.DataFrame(
        {
            "entropy": model.entropy(rows),
            "describe": described - means,
            "error": error,
            "covers": covers,
            "covers_if_known": compare(as_if_known.estimates.loc["number"], means)[1],
            "share_error": share_error,
            "covers_share": covers_share,
            "rejects": result.tests.p_value["noise"] <= 0.05,
        }
    )


def measure(population: Population, n_data_sets: int, n_rows: int, effect: float) -> pd.DataFrame:
    """Return the means of `one_data_set` over many."""
    each = [one_data_set(population, n_rows, effect, seed) for seed in range(n_data_sets)]
    return pd.concat(each).groupby(level=0).mean()


def main() -> None:
    """Print the figures of the populations that the command line chooses."""
    parser = study_parser(__doc__, n_data_sets=500, n_rows=1000)
    parser.add_argument("--effect", type=float, default=1.0, help="between neighbouring classes")
    options = parser.parse_args()
    print(
        f"{'population':15} entropy  describe's bias   bias     coverage  without model's error"
        "  share's bias     coverage  test's size"
    )
    for name, population in chosen_populations(options.names).items():
        found = measure(population, options.data_sets, options.rows, options.effect)
        worst = found.abs().max()
        span = {key: f"{found[key].min():.1%}-{found[key].max():.1%}" for key in found}
        print(
            f"{name:15} {worst.entropy:7.2f} {worst['describe']:16.3f} {worst.error:6.3f} "
            f"{span['covers']:>12} {span['covers_if_known']:>22} {worst.share_error:13.3f} "
            f"{span['covers_share']:>12} {worst.rejects:12.1%}",
            flush=True,
        )


if __name__ == "__main__":
    main()
