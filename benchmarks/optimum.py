"""Compare the default fit's optimum with scikit-learn's: python -m benchmarks.optimum

Each figure is a median over the seeds: the log-likelihood per row of the fitted and of the
held-out rows.
"""

import argparse
import warnings

import numpy as np
import sklearn.mixture

import daskem
from benchmarks.real_data import DATA_SETS


def measured(cls, train, test, k, seed):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = cls(k, random_state=seed).fit(train)
    degenerate = any(each.category is daskem.errors.DegenerateFitWarning for each in caught)
    return model.score(train), model.score(test), degenerate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_sets", nargs="*", default=list(DATA_SETS))
    parser.add_argument("--seeds", type=int, default=10)
    args = parser.parse_args()
    print("Each pair is scikit-learn's, then daskem's.")
    print("| Data | Rows × d, K | Fitted | Held out | daskem degenerate |\n|---|---|---|---|---|")
    for name in args.data_sets:
        train, test, k = DATA_SETS[name]()
        theirs, ours = (
            np.array([measured(cls, train, test, k, seed) for seed in range(args.seeds)])
            for cls in (sklearn.mixture.GaussianMixture, daskem.GaussianMixture)
        )
        medians = np.median([theirs, ours], axis=1).T[:2]
        pairs = " | ".join(f"{a:.3f}, {b:.3f}" for a, b in medians)
        size = f"{len(train):,} × {train.shape[1]}, {k}"
        print(f"| {name} | {size} | {pairs} | {ours[:, 2].sum():.0f} |", flush=True)


if __name__ == "__main__":
    main()
