"""The first command and a prediction of one row, beside scikit-learn: python -m benchmarks.small"""

import compileall
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from sklearn import cluster, mixture
from sklearn.datasets import make_blobs

import daskem

SCRIPT = """
import pickle, sys
import pandas as pd
from sklearn.mixture import GaussianMixture

model = GaussianMixture(3, random_state=0).fit(pd.read_csv(sys.argv[1]))
print(model.weights_, model.means_)
with open(sys.argv[2], "wb") as file:
    pickle.dump(model, file)
"""
N_COMMANDS = 3
N_ROUNDS, N_CALLS = 15, 50


def table():
    rows = make_blobs(155, 4, centers=3, cluster_std=2.0, random_state=0)[0]
    return pd.DataFrame(rows, columns=list("abcd"))


def run(*arguments, env):
    """Return the seconds that a new Python takes, on the clock and of the processor."""

    def clocks():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return pd.Series([time.perf_counter(), usage.ru_utime + usage.ru_stime])

    before = clocks()
    subprocess.run([sys.executable, *arguments], env=env, check=True, capture_output=True)
    return clocks() - before


def first_commands():
    compileall.compile_dir(Path(daskem.__file__).parent, quiet=1)  # as an installer does
    ours, theirs = [], []
    for _ in range(N_COMMANDS):
        with tempfile.TemporaryDirectory() as folder:
            data, out = f"{folder}/rows.csv", f"{folder}/model.npz"
            table().to_csv(data, index=False)
            env = os.environ | {"NUMBA_CACHE_DIR": f"{folder}/kernels"}  # which is empty
            ours.append(run("-m", "daskem", "fit", data, "-k", "3", "--out", out, env=env))
            theirs.append(run("-c", SCRIPT, data, f"{folder}/model.pickle", env=env))
    print("| First fit of 155 × 4, s | `daskem fit` | Script | Ratio |\n" + "|---" * 4 + "|")
    medians = (pd.DataFrame(times).median() for times in (ours, theirs))
    for name, own, peer in zip(["Clock", "Processor"], *medians, strict=True):
        print(f"| {name} | {own:.2f} | {peer:.2f} | {own / peer:.2f} |", flush=True)


def microseconds(methods, row):
    """Return each method's fastest round. The rounds alternate, so that both meet the same load."""

    def one_round(method):
        started = time.thread_time()
        for _ in range(N_CALLS):
            method(row)
        return 1e6 * (time.thread_time() - started) / N_CALLS

    return pd.DataFrame([list(map(one_round, methods)) for _ in range(N_ROUNDS)]).min()


def one_row():
    print(
        "\n| One row of 4, K = 3, µs | Input | daskem | scikit-learn | Ratio |\n" + "|---" * 5 + "|"
    )
    every = "predict", "predict_proba", "score_samples"
    gaussians = daskem.GaussianMixture, mixture.GaussianMixture
    bayesians = daskem.BayesianGaussianMixture, mixture.BayesianGaussianMixture
    cases = [
        ("full", [kind(n_components=3) for kind in gaussians], every),
        ("diag", [kind(n_components=3, covariance_type="diag") for kind in gaussians], every[:1]),
        ("Bayesian", [kind(n_components=3) for kind in bayesians], every[:1]),
        ("k-means", [daskem.SoftKMeans(3, beta=0), cluster.KMeans(3)], every[:1]),
    ]
    for container, rows in ("array", table().to_numpy()), ("DataFrame", table()):
        for name, estimators, methods in cases:
            models = [each.set_params(random_state=0).fit(rows) for each in estimators]
            for method in methods:
                own, peer = microseconds([getattr(model, method) for model in models], rows[:1])
                cells = f"{container} | {own:.0f} | {peer:.0f} | {own / peer:.2f}"
                print(f"| {name}, `{method}` | {cells} |", flush=True)


if __name__ == "__main__":
    first_commands()
    one_row()
