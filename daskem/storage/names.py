"""The tags under which files name daskem's classes. Fields are stored under their own names.

A file can name no class but those in these tables, and in the two that list a fit's state:
`passes/stored_names.py` and `em/stored_names.py`. A class may move freely. A change to its tag or
its fields changes the format, which "Changing a format" in `docs/reference/formats.md` explains.
"""

from daskem import preprocessing, priors
from daskem.core.columns.design import Design
from daskem.core.statistics import base as statistics
from daskem.core.statistics import moments
from daskem.core.statistics.e_step_result import EStepResult
from daskem.core.statistics.ranges import Ranges
from daskem.families import exponential_family, surveys
from daskem.families.composite import censored, grouped, hurdle, noise, product, zero_inflated
from daskem.families.continuous import (
    beta,
    dirichlet,
    exponential,
    gamma,
    von_mises_fisher,
    weibull,
)
from daskem.families.discrete import (
    bernoulli,
    binomial,
    categorical,
    multinomial,
    negative_binomial,
    poisson,
)
from daskem.families.elliptical import base as elliptical
from daskem.families.elliptical import (
    cosine_kmeans,
    gaussian,
    kmeans,
    log_normal,
    student_t,
    variational,
)
from daskem.families.factors.analyzer import FactorAnalyzer
from daskem.families.factors.components import FactorParams
from daskem.families.factors.moments import FactorMoments
from daskem.families.regression.distributions import GLMParams, RegressionParams
from daskem.families.regression.family import Regression
from daskem.model import logit, mixture, quantiles, weight_rules
from daskem.model.columns.summary import ColumnSummary

#: The classes that a model file may hold, among its settings and fitted attributes.
MODEL_CLASSES: dict[str, type] = {
    "columns.Design": Design,
    "family.Bernoulli": bernoulli.Bernoulli,
    "family.Beta": beta.Beta,
    "family.Binomial": binomial.Binomial,
    "family.Categorical": categorical.Categorical,
    "family.Censored": censored.Censored,
    "family.Dirichlet": dirichlet.Dirichlet,
    "family.Exponential": exponential.Exponential,
    "family.FactorAnalyzer": FactorAnalyzer,
    "family.Gamma": gamma.Gamma,
    "family.Gaussian": gaussian.Gaussian,
    "family.Hurdle": hurdle.Hurdle,
    "family.LogNormal": log_normal.LogNormal,
    "family.Multinomial": multinomial.Multinomial,
    "family.NegativeBinomial": negative_binomial.NegativeBinomial,
    "family.Poisson": poisson.Poisson,
    "family.Product": product.Product,
    "family.Regression": Regression,
    "family.StudentT": student_t.StudentT,
    "family.VonMisesFisher": von_mises_fisher.VonMisesFisher,
    "family.Weibull": weibull.Weibull,
    "family.ZeroInflated": zero_inflated.ZeroInflated,
    "prior.Beta": priors.Beta,
    "prior.Dirichlet": priors.Dirichlet,
    "prior.Gamma": priors.Gamma,
    "prior.NormalInverseWishart": priors.NormalInverseWishart,
    "statistics.ColumnSummary": ColumnSummary,
    "statistics.FactorMoments": FactorMoments,
    "statistics.Joined": statistics.Joined,
    "statistics.LogitSums": logit.LogitSums,
    "statistics.Moments": moments.Moments,
    "statistics.Pooled": moments.Pooled,
    "statistics.Sums": statistics.Sums,
    "step.Normalize": preprocessing.Normalize,
    "step.PCA": preprocessing.PCA,
    "step.Standardize": preprocessing.Standardize,
}

#: The classes that only a checkpoint holds: the rest of a `Model`, and what it computes of rows.
STATE_CLASSES: dict[str, type] = {
    "family.CosineKMeansFamily": cosine_kmeans.CosineKMeansFamily,
    "family.Grouped": grouped.Grouped,
    "family.KMeansFamily": kmeans.KMeansFamily,
    "family.VariationalGaussian": variational.VariationalGaussian,
    "family.WithNoise": noise.WithNoise,
    "params.BetaParams": beta.BetaParams,
    "params.CategoricalParams": categorical.CategoricalParams,
    "params.DirichletParams": dirichlet.DirichletParams,
    "params.ExponentialParams": exponential.ExponentialParams,
    "params.FactorParams": FactorParams,
    "params.GLMParams": GLMParams,
    "params.GammaParams": gamma.GammaParams,
    "params.GaussianParams": elliptical.GaussianParams,
    "params.HurdleParams": hurdle.HurdleParams,
    "params.KMeansParams": kmeans.KMeansParams,
    "params.Natural": exponential_family.Natural,
    "params.NegativeBinomialParams": negative_binomial.NegativeBinomialParams,
    "params.PoissonParams": poisson.PoissonParams,
    "params.Posterior": variational.Posterior,
    "params.Probabilities": bernoulli.Probabilities,
    "params.ProductParams": product.ProductParams,
    "params.RegressionParams": RegressionParams,
    "params.StudentTParams": student_t.StudentTParams,
    "params.VonMisesFisherParams": von_mises_fisher.VonMisesFisherParams,
    "params.WeibullParams": weibull.WeibullParams,
    "params.ZeroInflatedParams": zero_inflated.ZeroInflatedParams,
    "rule.Dirichlet": weight_rules.Dirichlet,
    "rule.DirichletPosterior": weight_rules.DirichletPosterior,
    "rule.Equal": weight_rules.Equal,
    "rule.Free": weight_rules.Free,
    "rule.Logit": logit.Logit,
    "rule.PartlyFixed": weight_rules.PartlyFixed,
    "rule.StickBreaking": weight_rules.StickBreaking,
    "state.CompositeSurvey": surveys.CompositeSurvey,
    "state.DistinctValues": categorical.DistinctValues,
    "state.EStepResult": EStepResult,
    "state.GaussianSurvey": surveys.GaussianSurvey,
    "state.JoinedTotals": statistics.JoinedTotals,
    "state.Model": mixture.Model,
    "state.NoiseSurvey": surveys.NoiseSurvey,
    "state.Ranges": Ranges,
    "state.RegressionSurvey": surveys.RegressionSurvey,
    "state.Sketch": quantiles.Sketch,
}
