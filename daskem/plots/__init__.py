"""Plots of a fitted model on Matplotlib's axes, and a report of them all in one HTML file."""

from importlib.util import find_spec

if find_spec("matplotlib") is None:
    raise ImportError("daskem.plots needs Matplotlib: pip install 'daskem[plots]'")

from daskem.plots.figures import convergence, criterion, density, ellipses, profiles
from daskem.plots.html_report import report

__all__ = ["convergence", "criterion", "density", "ellipses", "profiles", "report"]
