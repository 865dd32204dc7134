"""Conjugate priors on the components' parameters. A fit with one finds the posterior's mode."""

from daskem.families.conjugate import Beta, Dirichlet, Gamma
from daskem.families.wishart import NormalInverseWishart

__all__ = ["Beta", "Dirichlet", "Gamma", "NormalInverseWishart"]
