"""Time one EM iteration beside the peers: python -m benchmarks.iteration

All get the same rows, start, precision and cores, each in a process of its own, on Linux. A peer
that is not installed, fails, or reaches another likelihood is marked, and counts in no ratio.
"""

import argparse
import multiprocessing
import os
import signal
import statistics
import warnings
from concurrent.futures import ProcessPoolExecutor, wait
from dataclasses import replace
from functools import cache

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from benchmarks.peers import CONTESTS, timed
from benchmarks.workloads import WORKLOADS, peak_mb

FASHION = replace(WORKLOADS["high"], d=50)
# Some peers add nothing to their covariances, and float32 rounds k-means' close calls either way.
AGREEMENT = {"float64": 1e-4, "float32": 1e-3}
PATIENCE = 900  # seconds, for one library on one workload


def spread(times):
    return f"{statistics.median(times):.0f} ({min(times):.0f}–{max(times):.0f})"


def problem(name):
    """Return the rows and the start. That of `fashion` is five iterations in."""
    if name != "fashion":
        return (rows := WORKLOADS[name].rows()), WORKLOADS[name].settings(rows, 1)
    from benchmarks.real_data import fashion
    from daskem import GaussianMixture

    settings = FASHION.settings(rows := fashion()[0], 5)
    model = GaussianMixture(**settings, accelerate=False).fit(rows)
    start = {f"{key}_init": getattr(model, f"{key}_") for key in ("weights", "means", "precisions")}
    return rows, settings | start


@cache
def peak_flops(dtype):
    a = np.ones((3000, 3000), dtype)
    return 2 * len(a) ** 3 / min(timed(np.dot, a, a)[0] for _ in range(3))


def measured(contest, peer, *args):
    warnings.simplefilter("ignore", ConvergenceWarning)
    times, likelihood = CONTESTS[contest][peer](*args)
    return 1000 * np.array(times), likelihood, peak_mb()


def apart(*args):
    """Measure in a process of its own, which is ended if it hangs."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        pid, result = process.submit(os.getpid).result(), process.submit(measured, *args)
        if wait([result], PATIENCE).not_done:
            os.kill(pid, signal.SIGKILL)
            raise TimeoutError
        return result.result()


def compared(contest, peers, rows, *args):
    """Return a cell for each library, and the median times of those that count."""
    cells, medians, wanted = [], {}, None
    for peer in peers:
        try:
            times, likelihood, peak = apart(contest, peer, rows, *args)
        except Exception as error:
            if wanted is None:
                raise
            cells.append(f"fails: {type(error).__name__}")
            continue
        wanted = likelihood if wanted is None else wanted
        if np.isclose(likelihood, wanted, AGREEMENT[rows.dtype.name], 0):
            medians[peer] = statistics.median(times)
            cells.append(f"{spread(times)}; {peak:,.0f}")
        else:
            cells.append(f"{spread(times)}, but reaches {likelihood:.6g} for {wanted:.6g}")
    return cells, medians


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=[*WORKLOADS, "fashion"])
    parser.add_argument("--contest", default="gaussian", choices=CONTESTS)
    parser.add_argument("--peers", nargs="+")
    parser.add_argument("--dtypes", nargs="+", default=list(AGREEMENT), choices=AGREEMENT)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--chart", help="an SVG file to draw the times in, with Matplotlib")
    args = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    peers = ["daskem", *(args.peers or list(CONTESTS[args.contest])[1:])]
    columns = ["Workload", "Type", *peers, f"Over {peers[1]}", "Over the fastest"]
    columns += ["Share of peak"] * (args.contest != "k-means")
    print("Each cell is the median ms (range); peak MB of the process that calls the library.")
    print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
    leads, times = [], {}
    for name in args.workloads:
        rows, settings = problem(name)
        for dtype in args.dtypes:
            cells, ms = compared(args.contest, peers, rows.astype(dtype), settings, args.repeats)
            times[name, dtype] = dict(ms)
            own = ms.pop("daskem")
            leads.append(min(ms.values(), default=np.nan) / own)
            share = WORKLOADS.get(name, FASHION).flops * 1000 / own / peak_flops(dtype)
            cells += [f"{ms.get(peers[1], np.nan) / own:.1f}×", f"{leads[-1]:.1f}×", f"{share:.0%}"]
            print("|", " | ".join([name, dtype, *cells][: len(columns)]), "|", flush=True)
    print(f"Geometric mean over the fastest peer: {np.exp(np.log(leads).mean()):.1f}×")
    if args.chart:
        from benchmarks.chart import draw

        draw(times, peers, args.chart)


if __name__ == "__main__":
    main()
