"""The chart of `benchmarks.iteration`: each library's time on each workload, on a log scale."""

from matplotlib import rc_context
from matplotlib.figure import Figure

COLOURS = ("#d55e00", "#0072b2", "#009e73", "#cc79a7", "#666666")
MARKERS = "osD^v"


def draw(times, libraries, path):
    """`times` maps a workload and a type to the ms of each library that counts. Ours is first."""
    figure = Figure((8, 1.2 + 0.32 * len(times)), layout="constrained")
    axes = figure.subplots()
    for place, ms in enumerate(times.values()):
        own, *others = ms.values()
        if others:
            axes.plot([own, min(others)], [place] * 2, color="0.8", zorder=0)
            middle, lead = (own * min(others)) ** 0.5, f"{min(others) / own:.1f}×"
            axes.text(middle, place, lead, ha="center", va="center", backgroundcolor="white")
    for library, colour, marker in zip(libraries, COLOURS, MARKERS, strict=False):
        found = [ms.get(library, float("nan")) for ms in times.values()]
        axes.scatter(found, range(len(times)), c=colour, marker=marker, label=library)
    axes.set(
        xscale="log", xlabel="Milliseconds for one EM iteration", ylim=(len(times) - 0.4, -0.6)
    )
    axes.set_yticks(range(len(times)), map(", ".join, times))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(libraries), frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "daskem"}):
        figure.savefig(path, metadata={"Date": None})
