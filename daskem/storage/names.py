"""The names under which model files and checkpoints store daskem's classes and their fields.

Files hold only the tags and keys of this table, so classes can be moved and renamed freely. To
rename a field, add it to its class's `keys`, with the name that it had.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from daskem import preprocessing, priors
from daskem.core import moments, sample, statistics
from daskem.core.failure import Failure
from daskem.em import criteria, fill_values, fit, selection
from daskem.em.iteration import anderson, backtracking, lookahead, plain
from daskem.families import base, exponential_family
from daskem.families.composite import hurdle, noise, product
from daskem.families.continuous import beta, dirichlet, exponential, gamma, von_mises_fisher
from daskem.families.discrete import (
    bernoulli,
    binomial,
    categorical,
    multinomial,
    negative_binomial,
    poisson,
)
from daskem.families.elliptical import (
    cosine_kmeans,
    gaussian,
    kmeans,
    log_normal,
    student_t,
    variational,
)
from daskem.families.elliptical.base import GaussianParams
from daskem.model import mixture, quantiles, weight_rules
from daskem.passes import (
    calibration,
    priority_sample,
    sample_weights,
    sampling,
    survey,
    weighted_sample,
)
from daskem.priors import NormalInverseWishart
from daskem.workflows import preprocess


@dataclass(frozen=True)
class StoredClass:
    """A dataclass, the tag that files know it by, and the keys of any fields that were renamed."""

    tag: str
    cls: Any
    keys: Mapping[str, str] = field(default_factory=dict)

    @property
    def fields_by_key(self) -> dict[str, str]:
        return {self.keys.get(each.name, each.name): each.name for each in fields(self.cls)}

    def values_of(self, instance: Any) -> dict[str, Any]:
        """Return the fields of an instance by their stored keys."""
        return {key: getattr(instance, name) for key, name in self.fields_by_key.items()}

    def build(self, values: Mapping[str, Any]) -> Any:
        """Undo `values_of`, through the constructor, so that a newer field takes its default."""
        names = self.fields_by_key
        return self.cls(**{names[key]: value for key, value in values.items()})


_TABLE = (
    StoredClass("family.Bernoulli", bernoulli.Bernoulli),
    StoredClass("family.Beta", beta.Beta),
    StoredClass("family.Binomial", binomial.Binomial),
    StoredClass("family.Categorical", categorical.Categorical),
    StoredClass("family.Centres", kmeans.KMeansFamily),
    StoredClass("family.Directions", cosine_kmeans.CosineKMeansFamily),
    StoredClass("family.Dirichlet", dirichlet.Dirichlet),
    StoredClass("family.Exponential", exponential.Exponential),
    StoredClass("family.Gamma", gamma.Gamma),
    StoredClass("family.Gaussian", gaussian.Gaussian),
    StoredClass("family.Hurdle", hurdle.Hurdle),
    StoredClass("family.LogNormal", log_normal.LogNormal),
    StoredClass("family.Multinomial", multinomial.Multinomial),
    StoredClass("family.NegativeBinomial", negative_binomial.NegativeBinomial),
    StoredClass("family.Poisson", poisson.Poisson),
    StoredClass("family.Product", product.Product),
    StoredClass("family.StudentT", student_t.StudentT),
    StoredClass("family.VariationalGaussian", variational.VariationalGaussian),
    StoredClass("family.VonMisesFisher", von_mises_fisher.VonMisesFisher),
    StoredClass("family.WithNoise", noise.WithNoise),
    StoredClass("params.BetaParams", beta.BetaParams),
    StoredClass("params.CategoricalParams", categorical.CategoricalParams),
    StoredClass("params.CentresParams", kmeans.KMeansParams),
    StoredClass("params.DirichletParams", dirichlet.DirichletParams),
    StoredClass("params.ExponentialParams", exponential.ExponentialParams),
    StoredClass("params.GammaParams", gamma.GammaParams),
    StoredClass("params.GaussianParams", GaussianParams),
    StoredClass("params.HurdleParams", hurdle.HurdleParams),
    StoredClass("params.Natural", exponential_family.Natural),
    StoredClass("params.NegativeBinomialParams", negative_binomial.NegativeBinomialParams),
    StoredClass("params.PoissonParams", poisson.PoissonParams),
    StoredClass("params.Posterior", variational.Posterior),
    StoredClass("params.Probabilities", bernoulli.Probabilities),
    StoredClass("params.ProductParams", product.ProductParams),
    StoredClass("params.StudentTParams", student_t.StudentTParams),
    StoredClass("params.VonMisesFisherParams", von_mises_fisher.VonMisesFisherParams),
    StoredClass("prior.Beta", priors.Beta),
    StoredClass("prior.Dirichlet", priors.Dirichlet),
    StoredClass("prior.Gamma", priors.Gamma),
    StoredClass("prior.NormalInverseWishart", NormalInverseWishart),
    StoredClass("step.Normalize", preprocessing.Normalize),
    StoredClass("step.PCA", preprocessing.PCA),
    StoredClass("step.Standardize", preprocessing.Standardize),
    StoredClass("rule.Dirichlet", weight_rules.Dirichlet),
    StoredClass("rule.DirichletPosterior", weight_rules.DirichletPosterior),
    StoredClass("rule.Equal", weight_rules.Equal),
    StoredClass("rule.Free", weight_rules.Free),
    StoredClass("rule.Held", weight_rules.PartlyFixed),
    StoredClass("rule.StickBreaking", weight_rules.StickBreaking),
    StoredClass("state.Calibration", calibration.Calibration),
    StoredClass("state.CalibrationSample", calibration.CalibrationSample),
    StoredClass("state.Candidacy", selection.CandidateState),
    StoredClass("state.Census", survey.RowCounts, {"texts": "words"}),
    StoredClass(
        "state.Draw", priority_sample.PrioritySample, {"keys": "tickets", "importances": "claims"}
    ),
    StoredClass("state.Drawing", sampling.DrawSample, {"spec": "lottery"}),
    StoredClass("state.Drawn", weighted_sample.WeightedSample, {"texts": "words"}),
    StoredClass("state.Failure", Failure),
    StoredClass("state.FilledRows", fill_values.FilledRows),
    StoredClass("state.FittedSteps", preprocess.FittedSteps),
    StoredClass("state.Joined", statistics.Joined),
    StoredClass("state.Lottery", priority_sample.SampleSpec),
    StoredClass("state.Model", mixture.Model),
    StoredClass("state.Moments", moments.Moments),
    StoredClass("state.Pooled", moments.Pooled),
    StoredClass("state.Preview", lookahead.SampleLookahead),
    StoredClass(
        "state.Progress",
        fit.FitState,
        {"spec": "lottery", "row_counts": "census", "lookahead": "preview"},
    ),
    StoredClass("state.Ranges", sample.Ranges),
    StoredClass("state.Retreat", backtracking.BacktrackState),
    StoredClass("state.Run", plain.EMState),
    StoredClass("state.Scouting", sampling.DrawOutliers, {"spec": "lottery"}),
    StoredClass("state.Seen", categorical.Seen),
    StoredClass("state.Several", statistics.Several),
    StoredClass("state.Sketch", quantiles.Sketch),
    StoredClass("state.Summary", base.EStepResult),
    StoredClass("state.Sums", statistics.Sums),
    StoredClass("state.Trail", anderson.AndersonState),
    StoredClass("state.Trial", criteria.CandidateScores),
    StoredClass("state.WeightTotals", sample_weights.WeightTotals),
)

BY_TAG = {stored.tag: stored for stored in _TABLE}
BY_CLASS = {stored.cls: stored for stored in _TABLE}
