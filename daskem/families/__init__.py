"""The kinds of distribution that the components of a mixture can have.

Pass an instance of a family to `daskem.Mixture`. The fitted parameters are called the family's
fields, and are attributes of the mixture's `params_`. In their shapes, K is the number of
components and d is the number of columns.
"""

from daskem.core.statistics.base import Sums
from daskem.core.statistics.moments import Moments
from daskem.families.base import Family
from daskem.families.composite.censored import Censored
from daskem.families.composite.hurdle import Hurdle
from daskem.families.composite.product import Product
from daskem.families.composite.zero_inflated import ZeroInflated
from daskem.families.continuous.beta import Beta
from daskem.families.continuous.dirichlet import Dirichlet
from daskem.families.continuous.exponential import Exponential
from daskem.families.continuous.gamma import Gamma
from daskem.families.continuous.von_mises_fisher import VonMisesFisher
from daskem.families.continuous.weibull import Weibull
from daskem.families.discrete.bernoulli import Bernoulli
from daskem.families.discrete.binomial import Binomial
from daskem.families.discrete.categorical import Categorical
from daskem.families.discrete.multinomial import Multinomial
from daskem.families.discrete.negative_binomial import NegativeBinomial
from daskem.families.discrete.poisson import Poisson
from daskem.families.elliptical.gaussian import Gaussian
from daskem.families.elliptical.log_normal import LogNormal
from daskem.families.elliptical.student_t import StudentT
from daskem.families.exponential_family import ExponentialFamily
from daskem.families.factors.analyzer import FactorAnalyzer
from daskem.families.regression.family import Regression

__all__ = [
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Censored",
    "Dirichlet",
    "Exponential",
    "ExponentialFamily",
    "FactorAnalyzer",
    "Family",
    "Gamma",
    "Gaussian",
    "Hurdle",
    "LogNormal",
    "Moments",
    "Multinomial",
    "NegativeBinomial",
    "Poisson",
    "Product",
    "Regression",
    "StudentT",
    "Sums",
    "VonMisesFisher",
    "Weibull",
    "ZeroInflated",
]
