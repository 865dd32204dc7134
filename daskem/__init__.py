"""Mixture models fitted by EM on data too big for one machine."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from daskem.version import __version__ as __version__

if TYPE_CHECKING:
    from daskem import errors, families, preprocessing, priors, testing
    from daskem import plots as plots
    from daskem.display.names import fit_name
    from daskem.estimators import (
        BayesianGaussianMixture,
        GaussianMixture,
        Mixture,
        MixtureRegressor,
        MixtureSearch,
        SoftKMeans,
        load,
        read,
    )

# `plots` is public too, but needs Matplotlib, and `import *` must work without that.
__all__ = [
    "BayesianGaussianMixture",
    "GaussianMixture",
    "Mixture",
    "MixtureRegressor",
    "MixtureSearch",
    "SoftKMeans",
    "errors",
    "families",
    "fit_name",
    "load",
    "preprocessing",
    "priors",
    "read",
    "testing",
]


def __getattr__(name: str) -> Any:
    """Import a public module or name on its first use."""
    # Workers and `daskem --help` import this package, and neither should pay for scikit-learn.
    if name in ("errors", "families", "plots", "preprocessing", "priors", "testing"):
        return import_module(f"daskem.{name}")
    if name == "fit_name":
        return import_module("daskem.display.names").fit_name
    if name in __all__:
        return getattr(import_module("daskem.estimators"), name)
    raise AttributeError(f"module 'daskem' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
