"""Time one EM iteration on a GPU beside its peers: SCIPY_ARRAY_API=1 python -m benchmarks.gpu

Needs CuPy, PyTorch, torchgmm and pomegranate. The rows are on the card before any clock starts.
Each peer runs at the fastest batch size that fits, and must reach daskem's likelihood.
"""

import argparse
import gc
import statistics
import time
import warnings
from dataclasses import dataclass, replace
from functools import partial

import cupy as cp
import numpy as np
import sklearn.mixture
import torch
from sklearn.exceptions import ConvergenceWarning

import daskem
from benchmarks.torch_peers import Pomegranate, TorchGmm
from benchmarks.workloads import WORKLOADS

BATCHES = (1 << 17, 1 << 19, 1 << 21, 1 << 30)


@dataclass(frozen=True)
class Result:
    times: list[float]  # of an iteration, in seconds
    memory: int  # the most bytes in use beside the data
    likelihood: float  # per row, after one iteration
    batch: int | None = None

    @property
    def seconds(self):
        return statistics.median(self.times)

    def __str__(self):
        low, median, high = (1000 * t for t in (min(self.times), self.seconds, max(self.times)))
        batch = "" if self.batch is None else f", batches of {self.batch:,}"
        return f"{median:.1f} ms ({low:.1f}–{high:.1f}), {self.memory / 1e6:,.0f} MB{batch}"


def timed(work):
    cp.cuda.Device().synchronize()
    started = time.perf_counter()
    value = work()
    cp.cuda.Device().synchronize()
    return time.perf_counter() - started, value


def release():
    gc.collect()
    cp.get_default_memory_pool().free_all_blocks()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()


def by_difference(fit, extra, repeats):
    """Time an iteration as the difference between a longer and a shorter fit."""
    model, times = fit(2), []
    for _ in range(repeats):
        short, _ = timed(partial(fit, 1))
        long, longer = timed(partial(fit, 1 + extra))
        assert longer.n_iter_ == 1 + extra
        times.append((long - short) / extra)
    return times, model


def ours(settings, rows, repeats, extra=20, **options):
    def fit(n_iter):
        model = daskem.GaussianMixture(**settings, accelerate=False, device="cuda", **options)
        return model.set_params(max_iter=n_iter).fit(rows)

    release()
    pool = cp.get_default_memory_pool()
    before = pool.total_bytes()
    times, model = by_difference(fit, extra, repeats)
    return Result(times, pool.total_bytes() - before, model.history_[1])


def scikit_learn(settings, rows, repeats):
    given = {k: torch.as_tensor(v).to(rows) for k, v in settings.items() if k.endswith("_init")}

    def fit(n_iter):
        model = sklearn.mixture.GaussianMixture(**settings | given, init_params="random_from_data")
        with sklearn.config_context(array_api_dispatch=True, assume_finite=True):
            return model.set_params(max_iter=n_iter).fit(rows)

    release()
    try:
        times, model = by_difference(fit, 1, min(repeats, 2))
    except torch.OutOfMemoryError:
        return None
    return Result(times, torch.cuda.max_memory_allocated(), float(model.lower_bound_))


def batched(peer, settings, rows, repeats):
    def run(batch, n_steps):
        release()
        step = partial(peer(settings, rows).step, rows.split(batch))
        try:
            times, likelihoods = zip(*(timed(step) for _ in range(n_steps)), strict=True)
        except torch.OutOfMemoryError:
            return None
        memory = torch.cuda.max_memory_allocated()
        return Result(times[1:], memory, likelihoods[1], min(batch, len(rows)))

    peer(settings, rows).step([rows[: BATCHES[0]]])
    best = None
    for batch in reversed(BATCHES):  # smaller ones only as long as they get faster
        if (trial := run(batch, 2)) and best and trial.seconds > best.seconds:
            break
        best = trial or best
    return best if best.seconds > 1 else run(best.batch, 1 + repeats)


def peaks(dtype):
    """Return a large matrix product's FLOP/s and a large copy's bytes/s, read plus written."""
    matrix, array = cp.ones((8192, 8192), dtype) / 3, cp.ones(1 << 28, dtype)
    product = min(timed(lambda: matrix @ matrix)[0] for _ in range(5))
    copy = min(timed(array.copy)[0] for _ in range(5))
    return 2 * 8192**3 / product, 2 * array.nbytes / copy


def compare(name, dtype, peak, args):
    workload = replace(WORKLOADS[name], n_rows=args.rows)
    rows = workload.rows(cp, dtype)
    settings = workload.settings(rows[: workload.k].get(), 1)
    mine = ours(settings, rows, args.repeats)
    flops = workload.flops / mine.seconds
    print(f"\n{name}, {dtype}, {rows.nbytes / 1e6:,.0f} MB of data")
    print(f"  daskem: {mine}; {flops / 1e12:.1f} TFLOP/s, {flops / peak:.0%} of the peak")
    if args.streamed:
        streamed = ours(settings, rows.get(), 2, extra=4, cache=False)
        print(
            f"  streamed from the host: {streamed}; {rows.nbytes / streamed.seconds / 1e9:.1f} GB/s"
        )
    if args.alone:
        return
    peers = {
        "torchgmm": partial(batched, TorchGmm),
        "pomegranate": partial(batched, Pomegranate),
        "scikit-learn": scikit_learn,
    }
    fastest = np.inf
    for label, measure in peers.items():
        result = measure(settings, torch.from_dlpack(rows), args.repeats)
        print(f"  {label}: {result or 'out of memory'}")
        if result:
            rtol = 1e-6 if dtype == "float64" else 1e-4  # pomegranate counts in float32
            np.testing.assert_allclose(result.likelihood, mine.likelihood, rtol=rtol)
            fastest = min(fastest, result.seconds)
    print(f"  {fastest / mine.seconds:.1f}× the fastest peer")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--dtype", nargs="+", default=["float64", "float32"])
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--alone", action="store_true", help="leave the peers out")
    parser.add_argument("--streamed", action="store_true", help="also stream rows from the host")
    args = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)

    for dtype in args.dtype:
        flops, bandwidth = peaks(dtype)
        print(
            f"\n{torch.cuda.get_device_name()}, {dtype}: a matrix product reaches "
            f"{flops / 1e12:.1f} TFLOP/s, and a copy {bandwidth / 1e12:.2f} TB/s"
        )
        for name in args.workloads:
            release()
            compare(name, dtype, flops, args)


if __name__ == "__main__":
    main()
