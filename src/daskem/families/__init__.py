"""The mathematics of one kind of component. Pass an instance to `daskem.Mixture`."""

from daskem.families.base import Family
from daskem.families.bernoulli import Bernoulli
from daskem.families.exponential_family import ExponentialFamily
from daskem.families.gaussian import Gaussian
from daskem.families.poisson import Poisson

__all__ = ["Bernoulli", "ExponentialFamily", "Family", "Gaussian", "Poisson"]
