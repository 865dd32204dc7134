"""Time an iteration beside flexmix and StepMix: python -m benchmarks.regression

Each pair gets the same rows and the same start, and prints the log-likelihood per row that it
reaches. It needs R with flexmix (Debian's r-cran-flexmix), and the Python package stepmix.
"""

import argparse
import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np
from scipy.special import softmax

import daskem
from benchmarks.peers import differences, fitter, timed

K, N_PREDICTORS, N_ITEMS, N_COVARIATES = 3, 3, 10, 2
N_CHECKED, N_REPEATS = 5, 3
# flexmix starts from responsibilities, and an iteration ends with the likelihood of its M-step.
FLEXMIX = """
suppressMessages(library(flexmix))
arguments <- commandArgs(TRUE)
p <- as.integer(arguments[2]); k <- as.integer(arguments[3]); checked <- as.integer(arguments[4])
cells <- matrix(readBin(arguments[1], "double", 1e9), ncol = 1 + p + k, byrow = TRUE)
rows <- data.frame(y = cells[, 1], x = cells[, 1 + 1:p])
fit <- function(n) {
  control <- list(iter.max = n, tolerance = 0, minprior = 0)
  seconds <- system.time(
    model <- flexmix(y ~ ., rows, cluster = cells[, 1 + p + 1:k], control = control)
  )[["elapsed"]]
  stopifnot(model@iter == n)
  c(seconds, model@logLik / nrow(rows))
}
for (i in seq_len(as.integer(arguments[5]))) {
  short <- fit(1); long <- fit(checked)
  cat(sprintf("%f %.9f\\n", (long[1] - short[1]) / (checked - 1), long[2]))
}
"""


def ours(family, rows, **settings):
    plain = {"accelerate": False, "tol": 0, "weights_init": np.full(K, 1 / K)}
    fit = fitter(daskem.Mixture(family, K, **plain, **settings), rows)
    times, model = differences(fit, 20, N_REPEATS)
    return times, model.history_[N_CHECKED]


def regression(n_rows):
    rng = np.random.default_rng(0)
    x, labels = rng.normal(size=(n_rows, N_PREDICTORS)), rng.integers(K, size=n_rows)
    slopes = rng.normal(size=(K, N_PREDICTORS))
    y = rng.normal(labels + (x * slopes[labels]).sum(axis=1))
    start = {"intercepts": np.zeros(K), "coefficients": slopes / 2, "variances": np.full(K, 2.0)}
    rows = np.column_stack([y, x])
    family = daskem.families.Regression(0, range(1, 1 + N_PREDICTORS))
    own = ours(family, rows, params_init=start)

    resp = softmax(-((y[:, None] - x @ start["coefficients"].T) ** 2) / 4, axis=1)
    with tempfile.TemporaryDirectory() as folder:
        np.hstack([rows, resp]).tofile(f"{folder}/rows")
        Path(folder, "fit.R").write_text(FLEXMIX)
        sizes = map(str, (N_PREDICTORS, K, N_CHECKED, N_REPEATS))
        command = ["Rscript", f"{folder}/fit.R", f"{folder}/rows", *sizes]
        printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    times, likelihoods = np.loadtxt(printed.splitlines(), ndmin=2).T
    return own, (times, likelihoods[0])


def latent_classes(n_rows):
    from stepmix.stepmix import StepMix

    rng = np.random.default_rng(0)
    z, probs = rng.normal(size=(n_rows, N_COVARIATES)), rng.uniform(0.1, 0.9, (K, N_ITEMS))
    labels = (z @ rng.normal(size=(N_COVARIATES, K)) + rng.gumbel(size=(n_rows, K))).argmax(axis=1)
    items = (rng.random((n_rows, N_ITEMS)) < probs[labels]).astype(float)
    start = (probs + 0.5) / 2
    settings = {"covariates": range(N_COVARIATES), "params_init": {"probs": start}}
    own = ours(daskem.families.Bernoulli(), np.hstack([z, items]), **settings)

    # StepMix takes no start, so its steps are called as its own loop calls them.
    peer = StepMix(K, measurement="binary", structural="covariate", max_iter=1, progress_bar=0)
    parameters = peer.fit(items, z).get_parameters()
    parameters["weights"] = np.full(K, 1 / K)
    parameters["measurement"]["pis"] = start
    parameters["structural"]["beta"] = np.zeros((K, 1 + N_COVARIATES))
    peer.set_parameters(parameters)
    weights = np.ones(n_rows)

    def iterate():
        likelihood, log_resp = peer._e_step(items, Y=z, sample_weight=weights)
        peer._m_step(items, np.exp(log_resp), z, sample_weight=weights)
        return likelihood

    times, likelihoods = zip(*(timed(iterate) for _ in range(1 + N_CHECKED)), strict=True)
    return own, (times[-N_REPEATS:], likelihoods[N_CHECKED])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=float, default=1e6)
    n_rows = int(parser.parse_args().rows)
    warnings.simplefilter("ignore")  # that the short fits have not converged
    print(
        "| Model | Peer | daskem, ms | Peer, ms | Speed-up | Log-likelihoods |\n" + "|---" * 6 + "|"
    )
    for work, peer in ((regression, "flexmix"), (latent_classes, "StepMix")):
        (own_times, own), (peer_times, theirs) = work(n_rows)
        own_ms, peer_ms = 1000 * np.median(own_times), 1000 * np.median(peer_times)
        times = f"{own_ms:.0f} | {peer_ms:.0f} | {peer_ms / own_ms:.1f}"
        print(f"| {work.__name__} | {peer} | {times} | {own:.6f}, {theirs:.6f} |", flush=True)


if __name__ == "__main__":
    main()
