"""Compare the default fit with scikit-learn's: python -m benchmarks.optimum

Each figure is a median over the seeds: the log-likelihood per row of the fitted and of the
held-out rows, and the seconds after compilation.
"""

import argparse
import warnings

import numpy as np
import sklearn.mixture

import daskem
from benchmarks.peers import timed
from benchmarks.real_data import DATA_SETS


def measured(cls, train, test, k, seed):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        seconds, model = timed(cls(k, random_state=seed).fit, train)
    degenerate = any(each.category is daskem.errors.DegenerateFitWarning for each in caught)
    return model.score(train), model.score(test), seconds, degenerate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_sets", nargs="*", default=list(DATA_SETS))
    parser.add_argument("--seeds", type=int, default=10)
    args = parser.parse_args()
    print("Each pair is scikit-learn's, then daskem's.")
    print(
        "| Data | Rows × d, K | Fitted | Held out | Seconds | daskem degenerate |\n"
        + "|---" * 6
        + "|"
    )
    classes = sklearn.mixture.GaussianMixture, daskem.GaussianMixture
    for name in args.data_sets:
        train, test, k = DATA_SETS[name]()
        measured(classes[1], train, test, k, args.seeds)  # compiles
        found = np.array(
            [[measured(cls, train, test, k, seed) for cls in classes] for seed in range(args.seeds)]
        )
        fitted, held_out, seconds, _ = np.median(found, axis=0).T
        pairs = "{:.3f}, {:.3f} | {:.3f}, {:.3f} | {:.2f}, {:.2f}".format(
            *fitted, *held_out, *seconds
        )
        size = f"{len(train):,} × {train.shape[1]}, {k}"
        print(f"| {name} | {size} | {pairs} | {found[:, 1, 3].sum():.0f} |", flush=True)


if __name__ == "__main__":
    main()
