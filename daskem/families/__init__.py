"""The mathematics of one kind of component. Pass an instance to `daskem.Mixture`."""

from daskem.families.base import Family
from daskem.families.bernoulli import Bernoulli
from daskem.families.beta import Beta
from daskem.families.binomial import Binomial
from daskem.families.categorical import Categorical
from daskem.families.dirichlet import Dirichlet
from daskem.families.exponential import Exponential
from daskem.families.exponential_family import ExponentialFamily
from daskem.families.gamma import Gamma
from daskem.families.gaussian import Gaussian
from daskem.families.hurdle import Hurdle
from daskem.families.log_normal import LogNormal
from daskem.families.multinomial import Multinomial
from daskem.families.negative_binomial import NegativeBinomial
from daskem.families.poisson import Poisson
from daskem.families.product import Product
from daskem.families.student_t import StudentT
from daskem.families.von_mises_fisher import VonMisesFisher

__all__ = [
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Dirichlet",
    "Exponential",
    "ExponentialFamily",
    "Family",
    "Gamma",
    "Gaussian",
    "Hurdle",
    "LogNormal",
    "Multinomial",
    "NegativeBinomial",
    "Poisson",
    "Product",
    "StudentT",
    "VonMisesFisher",
]
